"""The ops of the com.microsoft domain that ONNX Runtime's quantizer writes in its QLinear form.

The onnx package has no schemas for them, so their defaults stand here.
"""

from collections.abc import Sequence

from cenote.frontends.onnx.converters import layers, pooling
from cenote.frontends.onnx.converters.operands import axis_of, require
from cenote.frontends.onnx.converters.quantized import (
    dequantize,
    dequantized_bias,
    or_zero,
    quantize,
)
from cenote.frontends.onnx.converters.table import CONVERTERS, converts
from cenote.ops import Term
from cenote.ops.activation import LeakyRelu, Sigmoid
from cenote.ops.movement import Concat

Zero = Term | None


def _like(q: Term, y: Term, scale: Term, zero: Zero) -> Term:
    return quantize(y, scale, or_zero(zero, q.dtype))


def _channels_first(channels_last: int) -> None:
    require(not channels_last, "channels_last=1 is from an optimised graph; use the original file")


@converts("com.microsoft.QLinearAdd")
def add(
    a: Term, sa: Term, za: Zero, b: Term, sb: Term, zb: Zero, scale: Term, zero: Zero = None
) -> Term:
    return _like(a, dequantize(a, sa, za) + dequantize(b, sb, zb), scale, zero)


@converts("com.microsoft.QLinearMul")
def multiply(
    a: Term, sa: Term, za: Zero, b: Term, sb: Term, zb: Zero, scale: Term, zero: Zero = None
) -> Term:
    return _like(a, dequantize(a, sa, za) * dequantize(b, sb, zb), scale, zero)


@converts("com.microsoft.QLinearSigmoid")
def sigmoid(x: Term, sx: Term, zx: Zero, scale: Term, zero: Zero = None) -> Term:
    return _like(x, dequantize(x, sx, zx).apply(Sigmoid()), scale, zero)


@converts("com.microsoft.QLinearLeakyRelu")
def leaky_relu(
    x: Term, sx: Term, zx: Zero, scale: Term, zero: Zero = None, *, alpha: float = 0.01
) -> Term:
    return _like(x, dequantize(x, sx, zx).apply(LeakyRelu(float(alpha))), scale, zero)


@converts("com.microsoft.QLinearSoftmax")
def softmax(
    x: Term, sx: Term, zx: Zero, scale: Term, zero: Zero, *, opset: int, axis: int = -1
) -> Term:
    y = CONVERTERS["Softmax"].function(dequantize(x, sx, zx), axis=axis, opset=opset, literal=None)
    return _like(x, y, scale, zero)


@converts("com.microsoft.QLinearConcat")
def concat(scale: Term, zero: Term, *triples: Term, axis: int) -> Term:
    first, *rest = (dequantize(*triples[i : i + 3]) for i in range(0, len(triples), 3))
    return quantize(first.apply(Concat(axis_of(axis, first.ndim)), *rest), scale, zero)


@converts("com.microsoft.QLinearGlobalAveragePool")
def global_average_pool(
    x: Term, sx: Term, zx: Zero, scale: Term, zero: Zero, *, channels_last: int = 0
) -> Term:
    _channels_first(channels_last)
    return _like(x, pooling.global_average_pool(dequantize(x, sx, zx)), scale, zero)


@converts("com.microsoft.QLinearAveragePool")
def average_pool(
    x: Term,
    sx: Term,
    zx: Zero,
    scale: Term,
    zero: Zero = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    count_include_pad: int = 0,
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    ceil_mode: int = 0,
    channels_last: int = 0,
) -> Term:
    _channels_first(channels_last)
    y = pooling.average_pool(
        dequantize(x, sx, zx),
        auto_pad=auto_pad,
        count_include_pad=count_include_pad,
        literal=None,
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        ceil_mode=ceil_mode,
    )
    return _like(x, y, scale, zero)


@converts("com.microsoft.QGemm")
def gemm(
    a: Term,
    sa: Term,
    za: Zero,
    b: Term,
    sb: Term,
    zb: Zero,
    bias: Term | None = None,
    scale: Term | None = None,
    zero: Zero = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Term:
    y = layers.gemm(
        dequantize(a, sa, za),
        dequantize(b, sb, zb, axis=0 if transB else 1),
        dequantized_bias(bias, sa, sb),
        alpha=alpha,
        beta=alpha,  # the bias is on the scale of the product
        transA=transA,
        transB=transB,
    )
    return y if scale is None else _like(a, y, scale, zero)
