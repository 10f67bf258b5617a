"""Convolutions and matrix products."""

from collections.abc import Sequence
from dataclasses import replace

from cenote.frontends.onnx.converters.operands import (
    channels_first,
    channels_last,
    require,
    reshaped,
    transposed,
)
from cenote.frontends.onnx.converters.table import converts
from cenote.frontends.onnx.converters.windows import forward_window, transposed_window
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.convolution import Conv, Convolution, ConvTranspose
from cenote.ops.linear import Linear, MatMul
from cenote.spec import FLOAT64, is_float


def kernel_of(x: Term, weight: Term, declared: Sequence[int]) -> Sequence[int]:
    require(
        x.ndim == weight.ndim > 2 and declared in ((), weight.shape[2:]),
        f"the input {x.shape}, the weight {weight.shape} and kernel_shape={declared} do not fit",
    )
    return weight.shape[2:]


def _convolve(op: Convolution, x: Term, weight: Term, bias: Term | None) -> Term:
    operands = [channels_last(weight)] if bias is None else [channels_last(weight), bias]
    # Weights that come with each call could be handmade, and nothing looks at them in time.
    op = replace(op, strict=not isinstance(weight, Constant))
    return channels_first(channels_last(x).apply(op, *operands))


@converts("Conv")
def conv(
    x: Term,
    weight: Term,
    bias: Term | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
) -> Term:
    window = forward_window(
        x, kernel_of(x, weight, kernel_shape), strides, pads, dilations, auto_pad
    )
    return _convolve(Conv(window, group), x, weight, bias)


@converts("ConvTranspose")
def conv_transpose(
    x: Term,
    weight: Term,
    bias: Term | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Term:
    kernel = kernel_of(x, weight, kernel_shape)
    window = transposed_window(
        x, kernel, strides, pads, dilations, auto_pad, output_padding, output_shape
    )
    return _convolve(ConvTranspose(window, group), x, weight, bias)


def _summed_products(a: Term, b: Term) -> Term:
    """For wide integers, which have no tile. The products are summed as they are made."""
    shape = MatMul().infer(a.spec, b.spec).shape
    products = a.reshape((*a.shape, 1)) * b.reshape((*b.shape[:-2], 1, *b.shape[-2:]))
    return products.sum((products.ndim - 2,)).reshape(shape)


@converts("MatMul")
def matmul(a: Term, b: Term) -> Term:
    left = reshaped(a, (1, *a.shape)) if a.ndim == 1 else a
    right = reshaped(b, (*b.shape, 1)) if b.ndim == 1 else b
    y = left.apply(MatMul(), right) if is_float(a.dtype) else _summed_products(left, right)
    rows, columns = y.shape[-2:-1] * (a.ndim > 1), y.shape[-1:] * (b.ndim > 1)
    return y.reshape((*y.shape[:-2], *rows, *columns))


@converts("Gemm")
def gemm(
    a: Term, b: Term, c: Term | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Term:
    require(a.ndim >= 1 and b.ndim == 2, f"shapes {a.shape} and {b.shape} are not matrices")
    if not is_float(a.dtype) and not all(n >= 0 and n % 1 == 0 for n in (alpha, beta)):
        reals = (x.astype(FLOAT64) for x in (a, b, c) if x is not None)
        return gemm(*reals, alpha=alpha, beta=beta, transA=transA, transB=transB).astype(a.dtype)
    if transA and a.ndim > 1:
        a = transposed(a, (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2))
    if isinstance(b, Constant) and is_float(b.dtype):
        weight = b if transB else transposed(b, (1, 0))
        if c is not None and alpha == beta == 1 and c.shape == weight.shape[:1]:
            return a.apply(Linear(), weight, c)
        y = a.apply(Linear(), weight)
    else:
        y = matmul(a, transposed(b, (1, 0)) if transB else b)
    y = y if alpha == 1 else y * alpha
    return y if c is None or beta == 0 else y + (c if beta == 1 else c * beta)
