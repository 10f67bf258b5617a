"""Pooling, upsampling and joining codes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cenote import functional
from cenote.errors import ArgumentError
from cenote.graph.codes import Grid
from cenote.quant.array import Quantized, code_dtype, grid_of
from cenote.quant.encoding import covering, refuse_lone_zero_point, result_grid, uniform
from cenote.quant.evaluation import evaluate
from cenote.window import Padding, PerAxis


def _on_codes(
    function: Callable[..., Any],
    x: Quantized,
    device: str | None,
    *arguments: Any,
    scale: float | None = None,
    zero_point: int | None = None,
    dtype: Any = None,
    **options: Any,
) -> Quantized:
    """One of cenote's functions. Without a `scale`, the result has `x`'s codes."""
    name = f"quant.{function.__name__}"
    grid = grid_of(uniform(name, "x", x))
    if scale is None:
        refuse_lone_zero_point(name, zero_point)
        if dtype is not None and code_dtype(name, dtype) != x.dtype:
            raise ArgumentError(f"{name}: dtype={dtype!r} needs a scale; give both")
    else:
        grid = result_grid(name, x, scale, zero_point, dtype)
    settings = arguments, options
    return evaluate(name, lambda y: function(y, *arguments, **options), settings, [x], grid, device)


def max_pool(
    x: Quantized,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    ceil_mode: bool = False,
    layout: str = "channels_last",
    axes: PerAxis | None = None,
    device: str | None = None,
) -> Quantized:
    """`cenote.max_pool`. The result has `x`'s scale and zero point."""
    return _on_codes(
        *(functional.max_pool, x, device, kernel, stride, padding, dilation),
        ceil_mode=ceil_mode,
        layout=layout,
        axes=axes,
    )


def avg_pool(
    x: Quantized,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    ceil_mode: bool = False,
    layout: str = "channels_last",
    axes: PerAxis | None = None,
    count_padding: bool = True,
    scale: float | None = None,
    zero_point: int | None = None,
    dtype: Any = None,
    device: str | None = None,
) -> Quantized:
    """`cenote.avg_pool`, in `x`'s codes unless given a `scale`. Padding stands for a real 0."""
    return _on_codes(
        *(functional.avg_pool, x, device, kernel, stride, padding, dilation),
        ceil_mode=ceil_mode,
        layout=layout,
        axes=axes,
        count_padding=count_padding,
        scale=scale,
        zero_point=zero_point,
        dtype=dtype,
    )


def global_max_pool(
    x: Quantized,
    *,
    keepdims: bool = False,
    layout: str = "channels_last",
    axes: PerAxis | None = None,
    device: str | None = None,
) -> Quantized:
    """`cenote.global_max_pool`. The result has `x`'s scale and zero point."""
    function = functional.global_max_pool
    return _on_codes(function, x, device, keepdims=keepdims, layout=layout, axes=axes)


def global_avg_pool(
    x: Quantized,
    *,
    keepdims: bool = False,
    layout: str = "channels_last",
    axes: PerAxis | None = None,
    scale: float | None = None,
    zero_point: int | None = None,
    dtype: Any = None,
    device: str | None = None,
) -> Quantized:
    """`cenote.global_avg_pool`, in `x`'s codes unless given a `scale`."""
    return _on_codes(
        *(functional.global_avg_pool, x, device),
        keepdims=keepdims,
        layout=layout,
        axes=axes,
        scale=scale,
        zero_point=zero_point,
        dtype=dtype,
    )


def upsample(
    x: Quantized,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    *,
    layout: str = "channels_last",
    device: str | None = None,
) -> Quantized:
    """`cenote.upsample` to the nearest cell. The result has `x`'s scale and zero point."""
    return _on_codes(functional.upsample, x, device, size, scale_factor, layout=layout)


def concat(
    arrays: Sequence[Quantized],
    axis: int = 0,
    *,
    scale: float | None = None,
    zero_point: int | None = None,
    dtype: Any = None,
    device: str | None = None,
) -> Quantized:
    """The arrays joined along `axis`. They may differ in scale, zero point and dtype.

    Without a `scale`, the result's codes cover the ranges of all the arrays' codes, and without a
    `dtype` it is int8 if any of them is. Arrays that have the result's codes are copied exactly.
    """
    name = "quant.concat"
    if not isinstance(arrays, list | tuple) or not arrays:
        given = "is empty" if isinstance(arrays, list | tuple) else "is no list"
        raise ArgumentError(f"{name}: arrays {given}; pass a list of one Quantized or more")
    grids = [grid_of(uniform(name, f"arrays[{i}]", x)) for i, x in enumerate(arrays)]
    signed = any(x.dtype.kind == "i" for x in arrays)
    codes = code_dtype(name, ("int8" if signed else "uint8") if dtype is None else dtype)
    numbers: tuple[Any, Any] = scale, zero_point
    if scale is None:
        refuse_lone_zero_point(name, zero_point)
        numbers = covering(name, np.array([_ends(grid) for grid in grids]), codes)
    grid = result_grid(name, arrays[0], *numbers, codes)
    return evaluate(name, lambda *xs: functional.concat(xs, axis), axis, arrays, grid, device)


def _ends(grid: Grid) -> list[float]:
    limits = np.iinfo(grid.zero.dtype)
    return [(code - int(grid.zero)) * float(grid.scale) for code in (limits.min, limits.max)]
