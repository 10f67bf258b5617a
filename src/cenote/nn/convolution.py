"""Convolutions and the linear layer. Weights start as PyTorch's do, from `cenote.manual_seed`."""

import math
from typing import Any, ClassVar

from cenote.errors import ArgumentError
from cenote.functional.convolution import conv, conv_transpose, linear
from cenote.functional.movement import pad
from cenote.nn.checks import require_channels
from cenote.nn.module import Module
from cenote.nn.parameter import Parameter
from cenote.spec import Shape
from cenote.tensor import Tensor
from cenote.tensor.numbers import whole
from cenote.window import PADDING_NAMES, Padding, PerAxis, make_window, pad_pairs, per_axis

__all__ = [
    "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d", "Linear",
]  # fmt: skip

_PAD_MODES: dict[str, Any] = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


def _initial(shape: Shape, biases: int, bias: bool) -> tuple[Parameter, Parameter | None]:
    fan_in = math.prod(shape[1:])
    weight = Parameter._uniform(shape, fan_in)
    return weight, Parameter._uniform((biases,), fan_in) if bias else None


class Linear(Module):
    """`cenote.linear`, with `weight` as (out_features, in_features)."""

    _role = "linear"
    # For a zoo layer whose columns stay in PyTorch's C, H, W order: the (H, W, C) that it reads.
    _pytorch_image: Shape | None = None

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features = whole(in_features, "Linear: in_features")
        self.out_features = whole(out_features, "Linear: out_features")
        shape = (self.out_features, self.in_features)
        self.weight, self.bias = _initial(shape, self.out_features, bias)

    def forward(self, x: Tensor) -> Any:
        return linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}" + ", bias=False" * (self.bias is None)


class Convolution(Module):
    _rank: ClassVar[int]
    _transposed: ClassVar[bool] = False
    _role = "convolution"
    padding_mode = "zeros"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        name = type(self).__name__
        self.in_channels = whole(in_channels, f"{name}: in_channels")
        self.out_channels = whole(out_channels, f"{name}: out_channels")
        self.kernel_size = per_axis(kernel_size, self._rank, f"{name}: kernel_size")
        self.stride = per_axis(stride, self._rank, f"{name}: stride")
        self.padding = self._checked_padding(padding)
        modes = ["zeros"] if self._transposed else [*_PAD_MODES]
        if padding_mode not in modes:
            raise ArgumentError(f"{name}: {padding_mode=} is unknown here; use one of {modes}")
        self.padding_mode = padding_mode
        self.dilation = per_axis(dilation, self._rank, f"{name}: dilation")
        self.groups = whole(groups, f"{name}: groups")
        if in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"{name}: {groups=} does not divide {in_channels=} and {out_channels=}; "
                f"use a divisor of {math.gcd(in_channels, out_channels)}"
            )
        last, first = (self.in_channels, self.out_channels)[:: -1 if self._transposed else 1]
        shape = (first, *self.kernel_size, last // self.groups)
        self.weight, self.bias = _initial(shape, self.out_channels, bias)

    def _checked_padding(self, padding: Padding) -> Padding:
        if isinstance(padding, str) and padding in PADDING_NAMES and not self._transposed:
            return padding
        pairs = tuple(pad_pairs(padding, self._rank, f"{type(self).__name__}: padding"))
        is_even = all(before == after for before, after in pairs)
        return tuple(before for before, _ in pairs) if is_even else pairs

    def forward(self, x: Tensor) -> Any:
        require_channels(self, x, (self._rank,), self.in_channels)
        padding = self.padding
        if self.padding_mode != "zeros":
            geometry = (self.kernel_size, self.stride, padding, self.dilation)
            window = make_window(type(self).__name__, x.shape[1:-1], *geometry)
            pads = [(0, 0), *((axis.before, axis.after) for axis in window), (0, 0)]
            x, padding = pad(x, pads, _PAD_MODES[self.padding_mode]), 0
        return conv(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        words = [f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"]
        for name, usual in {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1}.items():
            if (value := getattr(self, name, usual)) not in (usual, (usual,) * self._rank):
                words.append(f"{name}={value!r}")
        words += [f"padding_mode={self.padding_mode!r}"] * (self.padding_mode != "zeros")
        words += [f"groups={self.groups}"] * (self.groups > 1)
        return ", ".join(words + ["bias=False"] * (self.bias is None))


class TransposedConvolution(Convolution):
    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        padding_mode: str = "zeros",
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            padding_mode,
        )
        name = f"{type(self).__name__}: output_padding"
        self.output_padding = per_axis(output_padding, self._rank, name, least=0)

    def forward(self, x: Tensor) -> Any:
        require_channels(self, x, (self._rank,), self.in_channels)
        geometry = (self.stride, self.padding, self.output_padding, self.dilation)
        return conv_transpose(x, self.weight, self.bias, *geometry, self.groups)


class Conv1d(Convolution):
    """`cenote.conv` on (N, L, C), with `weight` as (out, kernel, in / groups)."""

    _rank = 1


class Conv2d(Convolution):
    """`cenote.conv` on (N, H, W, C), with `weight` as (out, *kernel, in / groups)."""

    _rank = 2


class Conv3d(Convolution):
    """`cenote.conv` on (N, D, H, W, C), with `weight` as (out, *kernel, in / groups)."""

    _rank = 3


class ConvTranspose1d(TransposedConvolution):
    """`cenote.conv_transpose` on (N, L, C), with `weight` as (in, kernel, out / groups)."""

    _rank = 1


class ConvTranspose2d(TransposedConvolution):
    """`cenote.conv_transpose` on (N, H, W, C), with `weight` as (in, *kernel, out / groups)."""

    _rank = 2


class ConvTranspose3d(TransposedConvolution):
    """`cenote.conv_transpose` on (N, D, H, W, C), with `weight` as (in, *kernel, out / groups)."""

    _rank = 3
