"""Sums, products and activations of codes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cenote import functional
from cenote.errors import ArgumentError
from cenote.ops.quantized import Dequantize, Lookup, Quantize
from cenote.quant.array import Quantized, code_dtype, grid_of
from cenote.quant.encoding import covering, refuse_lone_zero_point, result_grid, uniform
from cenote.quant.evaluation import evaluate
from cenote.quant.layers import clamp_named
from cenote.runtime.arrays import as_array
from cenote.spec import FLOAT32, Array
from cenote.tensor.dispatch import apply

_ACTIVATIONS = [
    name
    for name in functional.activation.__all__
    if name not in ("clip", "prelu") and not name.endswith(("_", "softmax"))
]


def add(
    a: Quantized,
    b: Quantized,
    *,
    scale: float,
    zero_point: int = 0,
    dtype: Any = None,
    activation: str | None = None,
    device: str | None = None,
) -> Quantized:
    """`a + b`, broadcast, then "relu" or "relu6" if asked, rounded once to the codes given."""
    name = "quant.add"
    operands, clamp = [uniform(name, "a", a), uniform(name, "b", b)], clamp_named(name, activation)
    grid = result_grid(name, a, scale, zero_point, dtype)
    return evaluate(name, lambda a, b: clamp(a + b), activation, operands, grid, device)


def multiply(
    a: Quantized,
    b: Quantized,
    *,
    scale: float,
    zero_point: int = 0,
    dtype: Any = None,
    device: str | None = None,
) -> Quantized:
    """`a * b`, broadcast, rounded once to the codes given."""
    name = "quant.multiply"
    operands = [uniform(name, "a", a), uniform(name, "b", b)]
    grid = result_grid(name, a, scale, zero_point, dtype)
    return evaluate(name, lambda a, b: a * b, (), operands, grid, device)


def activate(
    x: Quantized,
    function: str | Callable[[Array], Any],
    *,
    scale: float | None = None,
    zero_point: int | None = None,
    dtype: Any = None,
    device: str | None = None,
) -> Quantized:
    """An elementwise function, exactly, by a table of its 256 results.

    `function` is the name of one of cenote's activations, such as "silu", or any function of a
    float32 array. Without a `scale`, the result's codes cover all that it can give.
    """
    name = "quant.activate"
    every = np.arange(256, dtype=np.uint8).view(uniform(name, "x", x).dtype)
    results = _results(name, function, Dequantize().evaluate([every, *grid_of(x)])[0])
    numbers: tuple[Any, Any] = scale, zero_point
    if scale is None:
        refuse_lone_zero_point(name, zero_point)
        numbers = covering(name, results, x.dtype if dtype is None else code_dtype(name, dtype))
    grid = result_grid(name, x, *numbers, dtype)
    (table,) = Quantize().evaluate([results, *grid])
    return Quantized._owning(apply(Lookup(), x.codes, table, device=device), grid)


def hardswish(
    x: Quantized,
    *,
    scale: float | None = None,
    zero_point: int | None = None,
    dtype: Any = None,
    device: str | None = None,
) -> Quantized:
    """`activate(x, "hardswish")`."""
    return activate(x, "hardswish", scale=scale, zero_point=zero_point, dtype=dtype, device=device)


def _results(caller: str, function: Any, numbers: Array) -> Array:
    if callable(function):
        results = as_array(function(numbers), f"{caller}: function's result")
    elif isinstance(function, str) and function in _ACTIVATIONS:
        results = getattr(functional, function)(numbers, device="reference")
    else:
        raise ArgumentError(
            f"{caller}: function={function!r} is unknown; "
            f"pass a function of an array, or one of {', '.join(_ACTIVATIONS)}"
        )
    if results.shape != numbers.shape:
        raise ArgumentError(
            f"{caller}: function gives shape {results.shape} for 256 numbers; "
            "pass one that works on each element alone"
        )
    return results.astype(FLOAT32)
