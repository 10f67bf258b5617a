"""Resize and Upsample."""

import math
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from cenote.frontends.onnx.converters.operands import (
    Numbers,
    axes_of,
    integers,
    numbers,
    require,
    require_choice,
)
from cenote.frontends.onnx.converters.table import converts
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.activation import Clip
from cenote.ops.arithmetic import Round
from cenote.ops.resize import Coordinates, Mode, Resize, Sampling, Tie
from cenote.sizes import fits, hint, is_free, most, single, surely
from cenote.spec import FLOAT32, FLOAT64, is_float

_COORDINATES = tuple(name for name in get_args(Coordinates) if name != "pytorch_nearest")


def _by_scales(shape: Sequence[int], scales: Sequence[float]) -> list[Sampling]:
    require(
        len(scales) == len(shape) and all(0 < scale < math.inf for scale in scales),
        f"scales={scales} needs one positive number for each of {len(shape)} axes",
    )
    return [
        Sampling(n, scaled_length(n, scale), scale) for n, scale in zip(shape, scales, strict=True)
    ]


def scaled_length(size: int, scale: float) -> int:
    """The product is rounded to float32 first, as in ONNX Runtime: 10 * 0.7f is then 7, not 6."""
    if not is_free(scale) and scale == int(scale) and fits(size * int(scale), 0, 2**24):
        return size * int(scale)
    return math.floor(single(size * scale)) if hint(size * scale) < 2**63 else 2**63


def _by_sizes(shape: Sequence[int], sizes: Sequence[int], policy: str) -> list[Sampling]:
    require_choice(policy, ("stretch", "not_larger", "not_smaller"), "keep_aspect_ratio_policy")
    require(len(sizes) == len(shape), f"sizes={sizes} needs a number for each of {len(shape)} axes")
    pairs = zip(sizes, shape, strict=True)
    scales = [1.0 if surely(new, old) else most(new, 1) / most(old, 1) for new, old in pairs]
    if policy == "stretch":
        return list(map(Sampling, shape, sizes, scales))
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [Sampling(size, int(size * scale + 0.5), scale) for size in shape]


def _keeps_length(s: Sampling) -> bool:
    # Where a free ratio comes to 1 the op copies, so one graph serves whether it does or not.
    copies = is_free(s.scale) and not s.coordinates.startswith("tf_") and s.mode != "cubic"
    if copies and s.scale is most(s.length, 1) / most(s.size, 1):
        return surely(s.length, s.size)
    return (s.length, s.region) == (s.size, (0, 1))


def _resample(x: Term, samplings: dict[int, Sampling]) -> Term:
    samplings = {
        axis: s for axis, s in sorted(samplings.items()) if not _keeps_length(s) or s.scale != 1
    }
    # As in ONNX Runtime and PyTorch, a scale too near 1 to change any size changes nothing.
    if all(map(_keeps_length, samplings.values())):
        return x
    op = Resize(tuple(samplings.values()), tuple(samplings))
    if op.is_nearest or is_float(x.dtype):
        return x.apply(op)
    smooth, limits = x.astype(FLOAT32 if x.dtype.itemsize < 4 else FLOAT64), np.iinfo(x.dtype)
    return smooth.apply(op).apply(Round()).apply(Clip(limits.min, limits.max)).astype(x.dtype)


@converts("Upsample")
def upsample(x: Term, scales: Numbers, *, mode: Any) -> Term:
    mode = "linear" if mode == "bilinear" else mode
    require_choice(mode, ("nearest", "linear"), "mode")
    samplings = [
        s._replace(mode=mode, coordinates="asymmetric", tie="ceil" if s.scale < 1 else "floor")
        for s in _by_scales(x.shape, numbers(scales, "scales"))
    ]
    return _resample(x, dict(enumerate(samplings)))


@converts("Resize")
def resize(
    x: Term,
    roi: Numbers = None,
    scales: Numbers = None,
    sizes: Numbers = None,
    *,
    opset: int,
    mode: Any,
    coordinate_transformation_mode: Any = None,
    nearest_mode: Any = None,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Term:
    if opset == 10:
        return upsample(x, roi, mode=mode)  # its inputs were (X, scales)
    require_choice(mode, get_args(Mode), "mode")
    require_choice(coordinate_transformation_mode, _COORDINATES, "coordinate_transformation_mode")
    require_choice(nearest_mode, get_args(Tie), "nearest_mode")
    require(abs(cubic_coeff_a) < 1e6, f"cubic_coeff_a={cubic_coeff_a} is far from the usual -0.75")
    chosen = axes_of(axes, x.ndim) or range(x.ndim)
    shape = [x.shape[axis] for axis in chosen]
    if lengths := integers(sizes, "sizes"):
        plain = _by_sizes(shape, lengths, keep_aspect_ratio_policy)
    else:
        plain = _by_scales(shape, numbers(scales, "scales"))
    cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    corners = numbers(roi, "roi") if cropping else (0,) * len(shape) + (1,) * len(shape)
    require(
        len(corners) == 2 * len(shape) and all(abs(corner) < 1e9 for corner in corners),
        f"roi={corners} needs a start and an end for each of {len(shape)} axes",
    )
    style = (mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a, bool(antialias))
    regions = zip(corners[: len(shape)], corners[len(shape) :], strict=True)
    samplings = {
        axis: Sampling(s.size, s.length, s.scale, *style, bool(exclude_outside), region)
        for axis, s, region in zip(chosen, plain, regions, strict=True)
    }
    y = _resample(x, samplings)
    for axis, sampling in samplings.items() if cropping else ():
        centres = sampling.centres().reshape(-1, *[1] * (x.ndim - axis - 1))
        if not (inside := (centres >= 0) & (centres <= sampling.size - 1)).all():
            y = y.where(Constant(inside), extrapolation_value)
    return y
