"""MXNet's quantized arrays: codes with no zero point, and a range that their largest stands for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cenote.errors import ArgumentError
from cenote.graph.codes import Grid
from cenote.ops.pooling import AvgPool, Pool
from cenote.quant.array import Quantized
from cenote.quant.evaluation import evaluate
from cenote.quant.ranges import LEAST_SCALE
from cenote.quant.spatial import concat
from cenote.runtime.arrays import as_array, dense
from cenote.spec import CODES, FLOAT32, Array, DType
from cenote.tensor.dispatch import apply


class Ranged(NamedTuple):
    """Codes, and the two ends of their range as float32 arrays of shape (1,)."""

    output: Array
    min_output: Array
    max_output: Array

    @classmethod
    def checked(cls, caller: str, names: Sequence[str], *values: Any) -> Ranged:
        codes, *ends = (as_array(x, f"{caller}: {n}") for n, x in zip(names, values, strict=True))
        if codes.dtype.name not in CODES:
            raise ArgumentError(f"{caller}: {names[0]} is {codes.dtype}; pass int8 or uint8")
        with np.errstate(over="ignore"):
            ends = [np.array(end, FLOAT32).ravel() for end in ends]
        for name, end, given in zip(names[1:], ends, values[1:], strict=True):
            if end.size != 1 or not np.isfinite(end).all():
                raise ArgumentError(f"{caller}: {name}={given!r}; give one finite number")
        return cls(dense(codes), *ends)


def _on_scale(codes: Array, scale: float) -> Quantized:
    grid = Grid(np.array(scale, FLOAT32), np.zeros((), codes.dtype))
    return Quantized._owning(codes.view(), grid)


def _writable(x: Quantized) -> Array:
    x.codes.flags.writeable = True
    return x.codes


def pooled(caller: str, x: Ranged, op: Pool) -> Ranged:
    if isinstance(op, AvgPool) and op.count_padding:
        op = replace(op, divisor=op.taps)  # unlike in floats, even where "full" overhangs the pads
    codes = _on_scale(x.output, 1)
    grid = Grid(codes.scale, codes.zero_point)
    y = evaluate(caller, lambda real: apply(op, real), op, [codes], grid, None)
    return x._replace(output=_writable(y))


def _steps_a_unit(dtype: DType, low: Array, high: Array) -> Array:
    """MXNet puts the range's end half a step past the last code."""
    reach = np.maximum(np.maximum(abs(low), abs(high)), np.float32(LEAST_SCALE))
    return np.asarray(np.float32(np.iinfo(dtype).max + 0.5) / reach)


def joined(parts: Sequence[Ranged], axis: int) -> Ranged:
    low = np.min([x.min_output for x in parts], axis=0, initial=0)
    high = np.max([x.max_output for x in parts], axis=0, initial=0)
    dtype = np.dtype("int8" if any(x.output.dtype.kind == "i" for x in parts) else "uint8")
    steps = _steps_a_unit(dtype, low, high)
    ratios = (steps / _steps_a_unit(codes.dtype, *ends) for codes, *ends in parts)
    arrays = [
        _on_scale(x.output, max(ratio.item(), LEAST_SCALE))
        for x, ratio in zip(parts, ratios, strict=True)
    ]
    return Ranged(_writable(concat(arrays, axis, scale=1, dtype=dtype)), low, high)
