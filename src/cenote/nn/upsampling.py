"""Upsampling as layers."""

from collections.abc import Sequence
from typing import Any

from cenote.functional.movement import pixel_shuffle, upsample
from cenote.nn.module import Module
from cenote.tensor import Tensor
from cenote.tensor.numbers import whole
from cenote.window import PerAxis

__all__ = ["PixelShuffle", "Upsample"]


class Upsample(Module):
    """`cenote.upsample` as a layer."""

    def __init__(
        self,
        size: PerAxis | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool = False,
    ) -> None:
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, align_corners

    def forward(self, x: Tensor) -> Any:
        return upsample(x, self.size, self.scale_factor, self.mode, self.align_corners)


class PixelShuffle(Module):
    """`cenote.pixel_shuffle` as a layer."""

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = whole(upscale_factor, "PixelShuffle: upscale_factor")

    def forward(self, x: Tensor) -> Any:
        return pixel_shuffle(x, self.upscale_factor)
