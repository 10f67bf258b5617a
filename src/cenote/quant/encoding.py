"""Between real numbers and codes."""

from __future__ import annotations

from typing import Any

import numpy as np

from cenote.errors import ArgumentError
from cenote.graph.codes import Grid
from cenote.ops.quantized import Dequantize, Quantize
from cenote.quant.array import Quantized, checked_grid, code_dtype, grid_of
from cenote.quant.evaluation import evaluate
from cenote.quant.ranges import LEAST_SCALE, STEPS
from cenote.runtime.arrays import as_host_array
from cenote.spec import FLOAT32, Array, DType
from cenote.tensor.arguments import resolve_axis
from cenote.tensor.dispatch import apply


def quantize(
    x: Any,
    scale: Any = None,
    zero_point: Any = None,
    *,
    dtype: Any = "uint8",
    axis: int | None = None,
    device: str | None = None,
) -> Quantized:
    """`saturate(round_half_even(x / scale) + zero_point)`, in float32. NaN gives the least code.

    Without a `scale`, the codes cover `x`'s range, or with an `axis` that of each entry along it:
    uint8 with whatever zero point suits, and int8 from -127 to 127 around 0, as weights need.
    """
    name = "quant.quantize"
    with np.errstate(over="ignore"):
        array = as_host_array(x, f"{name}: x", device or "cpu").astype(FLOAT32, copy=False)
    axis = None if axis is None else resolve_axis(axis, array.ndim, f"{name}: axis")
    codes = code_dtype(name, dtype)
    if scale is None:
        refuse_lone_zero_point(name, zero_point)
        scale, zero_point = covering(name, array, codes, axis, symmetric=codes.kind == "i")
    zero_point = 0 if zero_point is None else zero_point
    grid = checked_grid(name, scale, zero_point, codes, array.shape, axis)
    return Quantized._owning(apply(Quantize(), array, *grid, device=device), grid, axis)


def dequantize(x: Quantized, *, device: str | None = None) -> Array:
    """`(codes - zero_point) * scale`, in float32."""
    require_quantized("quant.dequantize", "x", x)
    y: Array = apply(Dequantize(), x.codes, *grid_of(x), device=device)
    return y


def requantize(
    x: Quantized, scale: float, zero_point: int = 0, *, dtype: Any = None, device: str | None = None
) -> Quantized:
    """The same numbers in other codes. `dtype` is `x`'s unless given."""
    name = "quant.requantize"
    grid = result_grid(name, uniform(name, "x", x), scale, zero_point, dtype)
    return evaluate(name, lambda real: real, (), [x], grid, device)


def require_quantized(caller: str, name: str, x: object) -> None:
    if not isinstance(x, Quantized):
        raise ArgumentError(
            f"{caller}: {name} has type {type(x).__name__}; pass what cenote.quant.quantize "
            "returns, or cenote.quant.Quantized(codes, scale, zero_point)"
        )


def uniform(caller: str, name: str, x: Quantized) -> Quantized:
    """`x`, which must have one scale and one zero point."""
    require_quantized(caller, name, x)
    if not grid_of(x).is_uniform:
        raise ArgumentError(
            f"{caller}: {name} has a scale for each entry of axis {x.axis}, which only a layer's "
            "weight may; quantize it without `axis`"
        )
    return x


def refuse_lone_zero_point(caller: str, zero_point: object) -> None:
    if zero_point is not None:
        raise ArgumentError(f"{caller}: zero_point={zero_point!r} needs a scale; give both")


def result_grid(caller: str, x: Quantized, scale: Any, zero_point: Any, dtype: Any) -> Grid:
    codes = x.dtype if dtype is None else code_dtype(caller, dtype)
    return checked_grid(caller, scale, 0 if zero_point is None else zero_point, codes)


def covering(
    caller: str, x: Array, dtype: DType, axis: int | None = None, *, symmetric: bool = False
) -> tuple[Array, Array]:
    """The scale and zero point whose codes reach every number in `x`, and 0."""
    axes = tuple(index for index in range(x.ndim) if index != axis)
    low, high = (np.asarray(end(x, axes, initial=0), np.float64) for end in (np.min, np.max))
    if not np.isfinite(high - low).all():
        raise ArgumentError(f"{caller}: no range covers NaN or infinity; give a scale")
    if symmetric:
        return np.maximum(np.maximum(-low, high) / 127, LEAST_SCALE), np.zeros((), dtype)
    scale = np.maximum((high - low) / STEPS, LEAST_SCALE)
    return scale, np.rint(-low / scale).astype(int) + np.iinfo(dtype).min
