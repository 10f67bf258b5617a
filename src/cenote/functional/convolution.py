"""Convolution and matrix products."""

import functools
from typing import Any

import numpy as np

from cenote.backends import get_backend
from cenote.chunked import is_lazy
from cenote.errors import ArgumentError, UnsupportedError
from cenote.functional.layouts import from_channels_last, to_channels_last
from cenote.functional.operands import as_input
from cenote.ops.convolution import Conv, Convolution, ConvTranspose
from cenote.ops.linear import Linear
from cenote.passes.exactness import is_handmade
from cenote.sizes import any_free
from cenote.spec import Shape, is_float
from cenote.tensor import Tensor
from cenote.tensor.dispatch import apply, as_operand
from cenote.tensor.products import matmul
from cenote.window import Axis, Padding, PerAxis, make_window, pad_pairs, per_axis

__all__ = ["conv", "conv_transpose", "linear", "matmul"]

_LINEAR = Linear()


def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: str = "channels_last",
    device: str | None = None,
    precision: str = "float32",
) -> Any:
    """Convolution (strictly, cross-correlation) over any number of spatial axes.

    `x` is (N, *spatial, C) and `weight` (out, *kernel, C / groups). With "channels_first" they are
    (N, C, *spatial) and (out, C / groups, *kernel). `padding` is a number, one number or one
    (before, after) pair an axis, "valid", "same" or "same_lower". A Dask `x` gives a lazy result.
    With `precision="strict"`, every result is a plain sum of its own window, which can be slower.
    """
    x, weight = _operands("conv", x, weight, layout, device)
    strict = _is_strict("conv", precision, weight)
    arguments = (x.shape[1:-1], weight.shape[1:-1], stride, padding, dilation, groups, strict)
    try:
        op = (_conv_op.__wrapped__ if any_free(x.shape) else _conv_op)(*arguments)
    except TypeError:  # a list or an array is no key for the cache
        op = _conv_op.__wrapped__(*arguments)
    return from_channels_last(_convolve(op, x, weight, bias, device), layout, device)


def conv_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: str = "channels_last",
    device: str | None = None,
    precision: str = "float32",
) -> Any:
    """Transposed convolution: the adjoint of `conv` with the same weight and arguments.

    `weight` is (C, *kernel, out / groups), or (C, out / groups, *kernel) with "channels_first".
    `padding` is cut from the result, and `output_padding` is added at the end of each axis.
    `precision` is as in `conv`.
    """
    name = "conv_transpose"
    x, weight = _operands(name, x, weight, layout, device)
    rank = x.ndim - 2
    geometry = zip(
        x.shape[1:-1],
        per_axis(weight.shape[1:-1], rank, f"{name}: kernel"),
        per_axis(stride, rank, f"{name}: stride"),
        per_axis(dilation, rank, f"{name}: dilation"),
        pad_pairs(padding, rank, f"{name}: padding"),
        extras := per_axis(output_padding, rank, f"{name}: output_padding", least=0),
        strict=True,
    )
    window = tuple(Axis.transposed(*axis) for axis in geometry)
    if any(n >= max(axis.stride, axis.dilation) for n, axis in zip(extras, window, strict=True)):
        raise ArgumentError(
            f"{name}: output_padding={output_padding!r} is too large; "
            f"keep it below stride={stride!r} or dilation={dilation!r}"
        )
    (groups,) = per_axis(groups, 1, f"{name}: groups")
    op = ConvTranspose(window, groups, _is_strict(name, precision, weight))
    return from_channels_last(_convolve(op, x, weight, bias, device), layout, device)


def linear(x: Any, weight: Any, bias: Any = None, *, device: str | None = None) -> Any:
    """`x @ weight.T + bias`, with `x` as (..., in) and `weight` as (out, in)."""
    return apply(_LINEAR, x, weight, *_optional(bias), device=device)


def _convolve(op: Convolution, x: Any, weight: Any, bias: Any, device: str | None) -> Any:
    if not is_lazy(x):
        return apply(op, x, weight, *_optional(bias), device=device)
    from cenote.chunked import windows

    weights = [weight, *(as_operand(value, "bias") for value in _optional(bias))]
    if any(isinstance(value, Tensor) for value in weights):
        raise ArgumentError(
            f"{op.name}: x is a Dask array, which has no gradients, but weight or bias is a "
            "Tensor; pass their .numpy(), or compile the network and use cenote.map_batches"
        )
    get_backend(device := "cpu" if device is None else device)
    return windows.convolve(op, x, weights, device)


def _is_strict(caller: str, precision: str, weight: Any) -> bool:
    """A call's plan serves any weights, so this is the one place that can look at them."""
    if not isinstance(precision, str) or precision not in ("float32", "strict"):
        raise ArgumentError(
            f"{caller}: precision={precision!r} is unknown; use 'float32' or 'strict'"
        )
    try:
        array = weight._data if isinstance(weight, Tensor) else weight
    except UnsupportedError:  # a compiled model computes them, and they could be anything
        return True
    is_floats = isinstance(array, np.ndarray) and is_float(array.dtype)
    return precision == "strict" or (is_floats and is_handmade(array))


def _optional(bias: Any) -> tuple[Any, ...]:
    return () if bias is None else (bias,)


def _operands(caller: str, x: Any, weight: Any, layout: str, device: str | None) -> tuple[Any, Any]:
    x, weight = as_input(x, "x"), as_operand(weight, "weight")
    if x.ndim < 3 or weight.ndim != x.ndim:
        raise ArgumentError(
            f"{caller}: x has shape {x.shape} and weight {weight.shape}; they need the same number "
            "of axes, at least 3. A single image needs a batch axis: x[None]"
        )
    return to_channels_last(caller, x, layout, device), to_channels_last(
        caller, weight, layout, device
    )


@functools.lru_cache(maxsize=1024, typed=True)
def _conv_op(
    sizes: Shape, kernel: Shape, stride: Any, padding: Any, dilation: Any, groups: Any, strict: bool
) -> Conv:
    window = make_window("conv", sizes, kernel, stride, padding, dilation)
    return Conv(window, per_axis(groups, 1, "conv: groups")[0], strict)
