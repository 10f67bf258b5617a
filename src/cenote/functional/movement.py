"""Joining, padding and upsampling."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from cenote.errors import ArgumentError
from cenote.functional.layouts import is_channels_first
from cenote.ops.movement import Concat, Pad, Transpose
from cenote.ops.resize import Mode, Resize, scaled_size
from cenote.sizes import least
from cenote.spec import is_float
from cenote.tensor.arguments import resolve_axis
from cenote.tensor.dispatch import apply, as_operand
from cenote.tensor.numbers import real, whole
from cenote.tensor.spellings import takes_dim
from cenote.window import Padding, PerAxis, pad_pairs, per_axis

__all__ = ["concat", "pad", "pixel_shuffle", "upsample"]

_PAD_MODES = ("constant", "reflect", "edge", "wrap")
_UPSAMPLE_MODES: dict[str, Mode] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}


@takes_dim
def concat(arrays: Sequence[Any], axis: int = 0, *, device: str | None = None) -> Any:
    """The arrays or tensors joined along an axis that they already have."""
    if not isinstance(arrays, list | tuple) or not arrays:
        given = "empty" if isinstance(arrays, list | tuple) else f"a {type(arrays).__name__}"
        raise ArgumentError(f"concat: arrays is {given}; pass a list of one array or more")
    parts = [as_operand(x, "concat: arrays") for x in arrays]
    return apply(Concat(resolve_axis(axis, parts[0].ndim, "concat: axis")), *parts, device=device)


def pad(
    x: Any,
    pad_width: Padding,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    value: float = 0,
    *,
    device: str | None = None,
) -> Any:
    """`x` with a border, in one of `numpy.pad`'s modes.

    `pad_width` is one number for all sides, or a (before, after) pair for every axis of `x`.
    """
    x = as_operand(x, "pad: x")
    if not isinstance(mode, str) or mode not in _PAD_MODES:
        raise ArgumentError(f"pad: mode={mode!r} is unknown; use one of {_PAD_MODES}")
    # NumPy, PyTorch and pooling each read a flat list in their own way, so none is guessed.
    if isinstance(pad_width, list | tuple) and (
        len(pad_width) != x.ndim or not all(hasattr(pair, "__len__") for pair in pad_width)
    ):
        raise ArgumentError(
            f"pad: pad_width={pad_width!r} does not fit an input of shape {x.shape}; "
            f"give one number, or {x.ndim} (before, after) pairs"
        )
    pads = tuple(pad_pairs(pad_width, x.ndim, "pad: pad_width"))
    return apply(Pad(pads, mode, _fill(value, x.dtype)), x, device=device)


def _fill(value: Any, dtype: Any) -> Any:
    if is_float(dtype):
        return value if value != value else real(value, "pad: value")
    try:
        if dtype.type(value) == value:
            return int(value)
    except (OverflowError, TypeError, ValueError):
        pass
    raise ArgumentError(f"pad: value={value!r} does not fit {dtype}; use a value of that dtype")


def pixel_shuffle(x: Any, upscale_factor: int, *, device: str | None = None) -> Any:
    """(..., H, W, C × r × r) as (..., H × r, W × r, C), with the channels in PyTorch's order."""
    x, r = as_operand(x, "pixel_shuffle: x"), whole(upscale_factor, "pixel_shuffle: upscale_factor")
    if x.ndim < 3 or x.shape[-1] % (r * r):
        raise ArgumentError(
            f"pixel_shuffle: {upscale_factor=} does not fit an input of shape {x.shape}; "
            f"pass (N, H, W, C) with a multiple of {r * r} channels"
        )
    *batch, height, width, channels = x.shape
    cells = x.reshape((math.prod(batch) * height, width, channels // (r * r), r, r))
    y = apply(Transpose((0, 3, 1, 4, 2)), cells, device=device)
    return y.reshape((*batch, height * r, width * r, channels // (r * r)))


def upsample(
    x: Any,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    *,
    layout: str = "channels_last",
    device: str | None = None,
) -> Any:
    """`x` with its spatial axes resized to `size` or by `scale_factor`, as PyTorch's `interpolate`.

    `mode` is "nearest", "linear" (also spelt "bilinear" and "trilinear") or "bicubic".
    """
    x = as_operand(x, "upsample: x")
    if x.ndim < 3:
        raise ArgumentError(f"upsample: x has shape {x.shape}; it needs batch, space and channels")
    if not isinstance(mode, str) or mode not in _UPSAMPLE_MODES:
        raise ArgumentError(f"upsample: mode={mode!r} is unknown; use one of {[*_UPSAMPLE_MODES]}")
    if (size is None) == (scale_factor is None):
        raise ArgumentError(f"upsample: size={size!r}, {scale_factor=}; give exactly one of them")
    if align_corners and mode == "nearest":
        raise ArgumentError("upsample: align_corners=True means nothing to 'nearest'; leave it out")
    axes = range(2, x.ndim) if is_channels_first("upsample", layout) else range(1, x.ndim - 1)
    scales = None
    if size is not None:
        lengths: Sequence[int] = per_axis(size, len(axes), "upsample: size")
    else:
        given = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(axes)
        scales = [real(scale, "upsample: scale_factor", 0, below=True) for scale in given]
        lengths = [scaled_size(x.shape[i], scale) for i, scale in zip(axes, scales, strict=False)]
        if len(scales) != len(axes) or least(*lengths) < 1:
            raise ArgumentError(
                f"upsample: {scale_factor=} does not fit an input of shape {x.shape}; "
                f"give one number or {len(axes)}, which leave no axis empty"
            )
    op = Resize.upsampling(
        x.shape, axes, lengths, _UPSAMPLE_MODES[mode], align_corners=align_corners, scales=scales
    )
    return apply(op, x, device=device)
