"""Quantization. A QLinear op is its float op between Dequantize and Quantize, like any in a QDQ
file, and one pass then moves both forms onto integers.
"""

import math
from collections.abc import Sequence

import numpy as np

from cenote.frontends.onnx.container import dtype_of
from cenote.frontends.onnx.converters import layers
from cenote.frontends.onnx.converters.operands import (
    axis_of,
    build,
    channels_first,
    channels_last,
    require,
    reshaped,
    transposed,
)
from cenote.frontends.onnx.converters.table import converts
from cenote.frontends.onnx.converters.windows import forward_window
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.activation import Clip
from cenote.ops.arithmetic import Mul, Round
from cenote.ops.convolution import Conv
from cenote.ops.logic import Cast
from cenote.ops.movement import Slice
from cenote.ops.quantized import (
    Center,
    ConvInteger,
    Dequantize,
    Quantize,
    linear_integer,
    quantized_on_its_range,
)
from cenote.spec import CODES, FLOAT32, FLOAT64, INT32, DType, is_float

UINT8 = np.dtype(np.uint8)


def _aligned(numbers: Term, x: Term, axis: int, block: int = 0) -> Term:
    """Scales or zero points, shaped to broadcast against `x`."""
    if numbers.spec.size == 1:
        return reshaped(numbers, ())
    axis = axis_of(axis, x.ndim)
    if block <= 0:
        fits = numbers.shape == (x.shape[axis],)
        require(fits, f"scales of shape {numbers.shape} do not fit axis {axis} of {x.shape}")
        return reshaped(numbers, (*numbers.shape, *[1] * (x.ndim - axis - 1)))
    before, count, after = x.shape[:axis], math.ceil(x.shape[axis] / block), x.shape[axis + 1 :]
    fits = numbers.shape == (*before, count, *after)
    require(fits, f"scales of shape {numbers.shape} do not fit {x.shape} in blocks of {block}")
    block = min(block, x.shape[axis])
    spread = numbers.reshape((*before, count, 1, *after))
    spread = spread.broadcast_to((*before, count, block, *after))
    return spread.reshape((*before, count * block, *after)).apply(Slice(tuple(map(range, x.shape))))


def or_zero(zero: Term | None, dtype: DType) -> Term:
    return Constant(np.zeros((), dtype)) if zero is None else zero


# "saturate" only concerns 8-bit floats.
@converts("QuantizeLinear", "com.microsoft.QuantizeLinear", ignoring=["saturate"])
def quantize(
    x: Term,
    scale: Term,
    zero: Term | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Term:
    zero = or_zero(zero, dtype_of(output_dtype, "output_dtype") if output_dtype else UINT8)
    require(zero.dtype.kind in "iu", f"the zero point is {zero.dtype}; use an integer type")
    scale, zero = (_aligned(numbers, x, axis, block_size) for numbers in (scale, zero))
    if precision and (dtype := dtype_of(precision, "precision")) != FLOAT32:
        require(is_float(dtype), f"precision is {dtype}; use a float type")
        x, scale = (x.astype(dtype) / scale.astype(dtype)).apply(Round()), scale.lift(1)
    x, scale = x.astype(FLOAT32), scale.astype(FLOAT32)
    if zero.dtype.name in CODES:
        return build(Quantize(), x, scale, zero)
    limits = np.iinfo(zero.dtype)
    shifted = (x / scale).apply(Round()) + zero.astype(FLOAT32)
    return shifted.apply(Clip(limits.min, limits.max)).astype(zero.dtype)


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    q: Term,
    scale: Term,
    zero: Term | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Term:
    require(q.dtype.kind in "iu", f"the input is {q.dtype}; use an integer type")
    scale, zero = (_aligned(n, q, axis, block_size) for n in (scale, or_zero(zero, q.dtype)))
    if q.dtype.name not in CODES:
        q, zero = q.astype(INT32), zero.astype(INT32)
    y = build(Dequantize(), q, scale, zero)
    return y.astype(dtype_of(output_dtype, "output_dtype")) if output_dtype else y


@converts("DynamicQuantizeLinear")
def dynamic_quantize(x: Term) -> list[Term]:
    return quantized_on_its_range(x)


def dequantized_bias(bias: Term | None, x_scale: Term, weight_scale: Term) -> Term | None:
    return bias and dequantize(bias, build(Mul(), x_scale, weight_scale), axis=-1)


@converts("QLinearConv")
def qlinear_conv(
    x: Term,
    x_scale: Term,
    x_zero: Term,
    weight: Term,
    weight_scale: Term,
    weight_zero: Term,
    y_scale: Term,
    y_zero: Term,
    bias: Term | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
) -> Term:
    y = layers.conv(
        dequantize(x, x_scale, x_zero),
        dequantize(weight, weight_scale, weight_zero, axis=0),
        dequantized_bias(bias, x_scale, weight_scale),
        auto_pad=auto_pad,
        group=group,
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        dilations=dilations,
    )
    return quantize(y, y_scale, y_zero)


def _by_matrix_axis(numbers: Term, matrix: Term, axis: int) -> Term:
    """One number, one for each row or column, or an array that is shaped to broadcast already."""
    return numbers if numbers.ndim > 1 else _aligned(numbers, matrix, axis)


@converts("QLinearMatMul")
def qlinear_matmul(
    a: Term,
    a_scale: Term,
    a_zero: Term,
    b: Term,
    b_scale: Term,
    b_zero: Term,
    y_scale: Term,
    y_zero: Term,
) -> Term:
    left = build(Dequantize(), a, *(_by_matrix_axis(n, a, -2) for n in (a_scale, a_zero)))
    right = build(Dequantize(), b, *(_by_matrix_axis(n, b, -1) for n in (b_scale, b_zero)))
    return quantize(layers.matmul(left, right), y_scale, y_zero, axis=-2)


def _operands(x: Term, zero: Term | None, weight: Term, weight_zero: Term | None) -> list[Term]:
    """`weight` has its outputs first, and `weight_zero` one number or one for each of them."""
    weight_zero = _aligned(or_zero(weight_zero, weight.dtype), weight, 0)
    if weight.dtype == UINT8 or not isinstance(weight_zero, Constant) or weight_zero.array().any():
        weight = build(Cast(np.dtype(np.int16)), build(Center(), weight, weight_zero))
    bias = Constant(np.zeros(weight.shape[0], INT32))
    return [weight, bias, or_zero(zero, x.dtype)]


@converts("ConvInteger")
def conv_integer(
    x: Term,
    weight: Term,
    x_zero: Term | None = None,
    weight_zero: Term | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
) -> Term:
    kernel = layers.kernel_of(x, weight, kernel_shape)
    conv = Conv(forward_window(x, kernel, strides, pads, dilations, auto_pad), group)
    operands = _operands(x, x_zero, channels_last(weight), weight_zero)
    return channels_first(channels_last(x).apply(ConvInteger(conv), *operands))


@converts("MatMulInteger")
def matmul_integer(
    a: Term, b: Term, a_zero: Term | None = None, b_zero: Term | None = None
) -> Term:
    if a.ndim and b.ndim == 2 and (a_zero is None or a_zero.spec.size == 1):
        return linear_integer(a, *_operands(a, a_zero, transposed(b, (1, 0)), b_zero))
    left = a.apply(Center(), _by_matrix_axis(or_zero(a_zero, a.dtype), a, -2))
    right = b.apply(Center(), _by_matrix_axis(or_zero(b_zero, b.dtype), b, -1))
    return layers.matmul(left.astype(FLOAT64), right.astype(FLOAT64)).astype(INT32)  # exact
