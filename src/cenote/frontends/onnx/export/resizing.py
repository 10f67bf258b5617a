"""ONNX's Resize where it reads the same cells with the same weights, and else tables."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cenote.frontends.onnx.converters.operands import counting, int64
from cenote.frontends.onnx.converters.resize import scaled_length
from cenote.frontends.onnx.export.native import native
from cenote.frontends.onnx.export.tables import computed
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.arithmetic import Floor, Minimum
from cenote.ops.base import inverse
from cenote.ops.indexing import Gather
from cenote.ops.resize import Resize, Sampling
from cenote.sizes import any_free, bounds, hint, is_free, most, plainest, surely
from cenote.spec import FLOAT32, INT64

# What ONNX Runtime's Resize takes.
_SMOOTH_DTYPES, _NEAREST_DTYPES = ("float32", "float16"), ("int32", "int8", "uint8")


def _whole_factor(s: Sampling) -> int | None:
    factor = hint(s.length) // max(hint(s.size), 1)
    is_whole = factor and surely(s.length, s.size * factor)
    return factor if is_whole and s.scale == factor else None


def _is_ratio(s: Sampling) -> bool:
    """Whether the scale is the one that ONNX derives from `sizes`."""
    return s.scale == most(s.length, 1) / most(s.size, 1)


def _scale(s: Sampling) -> float | None:
    """The number for `scales`, if one gives this sampling at every size."""
    if factor := _whole_factor(s):
        return factor
    if is_free(s.scale) or float(np.float32(s.scale)) != s.scale:
        return None
    lengths = math.floor(s.size * s.scale), scaled_length(s.size, s.scale)
    return s.scale if any(surely(s.length, length) for length in lengths) else None


def _has_no_stray_ties(s: Sampling) -> bool:
    """Whether multiplying by the rounded reciprocal finds the cells that dividing does."""
    if scale := _scale(s):
        is_even = scale % 1 == 0 or math.frexp(scale)[0] == 0.5
        # A reciprocal that was rounded down leaves some multiples just short of their cell.
        return is_even and scale * float(np.float32(1 / scale)) >= 1 - 2**-25
    # Back up a stride of 2, as in a feature pyramid. Near ties first differ at a length of 4,189.
    low, high = bounds(s.length - 2 * s.size)
    return low >= -1 and high <= 1 and _is_ratio(s)


def _options(s: Sampling) -> dict[str, Any] | None:
    """The attributes under which every runtime reads the same cells."""
    coordinates = s.coordinates
    if coordinates == "pytorch_nearest":
        if not _has_no_stray_ties(s):
            return None
        coordinates = "asymmetric"
    if s.antialias or s.exclude_outside or coordinates.startswith("tf_") or s.cubic != -0.75:
        return None
    is_fixed = not any_free(map(plainest, (s.size, s.length)))
    if s.mode == "nearest" and is_fixed and not _whole_factor(s):
        return None  # runtimes break ties their own way, and here a table is a constant
    return {"mode": s.mode, "coordinate_transformation_mode": coordinates, "nearest_mode": s.tie}


def _native(x: Term, samplings: dict[int, Sampling], options: dict[str, Any]) -> Term | None:
    y = Resize(tuple(samplings.values()), tuple(samplings)).infer(x.spec)
    unused = Constant(np.zeros(0, FLOAT32))
    scales = [_scale(samplings[axis]) if axis in samplings else 1 for axis in range(x.ndim)]
    if None not in scales:
        return native("Resize", y, x, unused, Constant(np.array(scales, FLOAT32)), **options)
    if all(map(_is_ratio, samplings.values())):
        return native("Resize", y, x, unused, unused, int64(y.shape), **options)
    return None


def _as_images(x: Term, samplings: dict[int, Sampling], options: dict[str, Any]) -> Term | None:
    """Runtimes interpolate along the last two of four axes, so those are what they are given."""
    if options["mode"] == "nearest" or (x.ndim == 4 and min(samplings) >= 2):
        return _native(x, samplings, options)
    axes: Sequence[int] = sorted(samplings)
    for chosen in (axes[start : start + 2] for start in range(0, len(axes), 2)):
        order = (*(axis for axis in range(x.ndim) if axis not in chosen), *chosen)
        moved = x.transpose(order)
        front, plane = moved.shape[: -len(chosen)], moved.shape[-len(chosen) :]
        # Between two transposes, ONNX Runtime would move the channels to where its cubic fails.
        count = len(front) if options["mode"] == "cubic" else 1
        leading = (math.prod(front[:count]), math.prod(front[count:]), *[1] * (2 - len(chosen)))
        parts = dict(enumerate((samplings[axis] for axis in chosen), len(leading)))
        if (y := _native(moved.reshape((*leading, *plane)), parts, options)) is None:
            return None
        x = y.reshape((*front, *y.shape[len(leading) :])).transpose(inverse(order))
    return x


def _tabled(x: Term, axis: int, s: Sampling) -> Term:
    if s.coordinates == "pytorch_nearest" and (s.mode, s.tie) == ("nearest", "floor"):
        at = counting(plainest(s.length), 0, 1, FLOAT32)
        cells = (at * (1 / s.scale)).apply(Floor()).astype(INT64)
        return x.apply(Gather(axis), computed(cells.apply(Minimum(), plainest(s.size - 1))))
    ((_, indices, weights),) = Resize((s,), (axis,)).tables()
    if s.mode == "nearest":
        return x.apply(Gather(axis), int64(indices[:, 0]))
    shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
    factors = weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1)).astype(x.dtype)
    return (
        (x.apply(Gather(axis), int64(indices)) * Constant(factors)).sum((axis + 1,)).reshape(shape)
    )


def spell_resize(op: Resize, x: Term) -> Term:
    samplings = dict(zip(op.axes, op.samplings, strict=True))
    first, *others = map(_options, op.samplings)
    is_readable = x.dtype.name in _SMOOTH_DTYPES + _NEAREST_DTYPES * op.is_nearest
    is_alike = all(options == first for options in others)
    if is_readable and is_alike and first and (y := _as_images(x, samplings, first)):
        return y
    for axis, sampling in samplings.items():
        x = _tabled(x, axis, sampling)
    return x
