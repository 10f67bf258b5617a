"""Convolution and linear layers on codes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cenote import functional
from cenote.errors import ArgumentError
from cenote.graph.codes import Grid
from cenote.quant.array import Quantized, grid_of
from cenote.quant.encoding import require_quantized, result_grid, uniform
from cenote.quant.evaluation import evaluate, stored
from cenote.runtime.arrays import as_array
from cenote.spec import FLOAT32, INT32, Array, is_float
from cenote.window import Padding, PerAxis

_CLAMPS = {None: lambda y: y, "relu": functional.relu, "relu6": functional.relu6}


def conv(
    x: Quantized,
    weight: Quantized,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    scale: float,
    zero_point: int = 0,
    dtype: Any = None,
    residual: Quantized | None = None,
    activation: str | None = None,
    layout: str = "channels_last",
    device: str | None = None,
) -> Quantized:
    """`cenote.conv` with 32-bit sums. `scale`, `zero_point` and `dtype` are the result's.

    `weight` may have a scale for each output channel. `bias` is real numbers, or int32 in steps of
    `x.scale * weight.scale`. `residual` is added, and then `activation` ("relu" or "relu6")
    applied, before the one rounding. Padding stands for a real 0.
    """
    name, geometry = "quant.conv", (stride, padding, dilation, groups)
    grid = result_grid(name, uniform(name, "x", x), scale, zero_point, dtype)

    def layer(x: Any, weight: Any, bias: Any) -> Any:
        return functional.conv(x, weight, bias, *geometry, layout=layout)

    settings = geometry, layout
    return _run(name, layer, settings, x, weight, bias, residual, activation, grid, device)


def linear(
    x: Quantized,
    weight: Quantized,
    bias: Any = None,
    *,
    scale: float,
    zero_point: int = 0,
    dtype: Any = None,
    activation: str | None = None,
    device: str | None = None,
) -> Quantized:
    """`cenote.linear` with 32-bit sums. The other arguments are as in `conv`."""
    name = "quant.linear"
    grid = result_grid(name, uniform(name, "x", x), scale, zero_point, dtype)
    return _run(name, functional.linear, (), x, weight, bias, None, activation, grid, device)


def clamp_named(caller: str, activation: Any) -> Callable[..., Any]:
    if not isinstance(activation, str | None) or activation not in _CLAMPS:
        raise ArgumentError(
            f"{caller}: activation={activation!r} cannot be fused; use 'relu' or 'relu6', "
            "or call cenote.quant.activate on the result"
        )
    return _CLAMPS[activation]


def _checked_bias(caller: str, bias: Any, weight: Quantized) -> Array:
    array = np.zeros(weight.shape[:1], INT32) if bias is None else as_array(bias, f"{caller}: bias")
    if array.shape != weight.shape[:1] or not (array.dtype == INT32 or is_float(array.dtype)):
        raise ArgumentError(
            f"{caller}: bias is {array.dtype} of shape {array.shape}; "
            f"pass floats or int32 of shape {weight.shape[:1]}"
        )
    return np.array(array, INT32 if array.dtype == INT32 else FLOAT32)


def _run(
    caller: str,
    layer: Callable[..., Any],
    settings: object,
    x: Quantized,
    weight: Quantized,
    bias: Any,
    residual: Quantized | None,
    activation: str | None,
    grid: Grid,
    device: str | None,
) -> Quantized:
    require_quantized(caller, "weight", weight)
    if weight.axis and not grid_of(weight).is_uniform:
        raise ArgumentError(
            f"{caller}: weight has its scales along axis {weight.axis}; quantize it with axis=0"
        )
    clamp, offsets = clamp_named(caller, activation), _checked_bias(caller, bias, weight)

    def function(real: Any, *added: Any) -> Any:
        units = Grid(np.asarray(x.scale * weight.scale), np.zeros((), INT32))
        shift = stored(offsets, units) if offsets.dtype == INT32 else offsets
        y = layer(real, stored(weight.codes, grid_of(weight)), shift)
        if added and added[0].shape != y.shape:
            raise ArgumentError(
                f"{caller}: residual has shape {added[0].shape}; it needs the result's, {y.shape}"
            )
        return clamp(y + added[0] if added else y)

    operands = [x] if residual is None else [x, uniform(caller, "residual", residual)]
    settings = settings, activation, offsets.dtype, offsets.tobytes().hex()
    return evaluate(caller, function, settings, operands, grid, device, weight)
