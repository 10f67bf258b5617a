"""The fused ops that ONNX Runtime's optimizers write. Each is taken apart, to be fused anew.

The onnx package has no schemas for them, so their defaults stand here.
"""

from collections.abc import Sequence

from onnx import TensorProto

from cenote.frontends.onnx.converters import arithmetic, layers, normalization
from cenote.frontends.onnx.converters.operands import require_choice, transposed
from cenote.frontends.onnx.converters.quantized import matmul_integer
from cenote.frontends.onnx.converters.table import converts
from cenote.ops import Op, Term
from cenote.ops import activation as act
from cenote.ops.quantized import quantized_on_its_range
from cenote.spec import FLOAT32, DType

_ACTIVATIONS: dict[str, type[Op]] = {
    "Clip": act.Clip,
    "Elu": act.Elu,
    "HardSigmoid": act.HardSigmoid,
    "LeakyRelu": act.LeakyRelu,
    "Relu": act.Relu,
    "Sigmoid": act.Sigmoid,
    "Softplus": act.Softplus,
    "Tanh": act.Tanh,
}


def _activated(y: Term, name: str, *parameters: float) -> Term:
    if not name:
        return y
    require_choice(name, _ACTIVATIONS, "activation")
    return y.apply(_ACTIVATIONS[name](*parameters))


def plus(y: Term, *terms: Term | None) -> Term:
    return sum(filter(None, terms), y)


@converts("com.microsoft.FusedConv")
def fused_conv(
    x: Term,
    weight: Term,
    bias: Term | None = None,
    addend: Term | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
) -> Term:
    y = layers.conv(
        x,
        weight,
        bias,
        auto_pad=auto_pad,
        group=group,
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        dilations=dilations,
    )
    return _activated(plus(y, addend), activation, *activation_params)


@converts("com.microsoft.FusedGemm")
def fused_gemm(
    a: Term,
    b: Term,
    c: Term | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
) -> Term:
    y = layers.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = (n for n in (activation_alpha, activation_beta) if n is not None)
    return _activated(y, activation, *given)


def _turned(x: Term, swaps: int, rows_first: int) -> Term:
    """With `rows_first`, the batch axes lie between a matrix's two."""
    if x.ndim < 2:
        return x
    *batch, rows, columns = (*range(1, x.ndim - 1), 0, x.ndim - 1) if rows_first else range(x.ndim)
    return transposed(x, (*batch, columns, rows) if swaps else (*batch, rows, columns))


@converts("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Term,
    b: Term,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Term:
    y = layers.matmul(_turned(a, transA, transBatchA), _turned(b, transB, transBatchB))
    return y if alpha == 1 else y * alpha


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Term,
    b: Term,
    a_scale: Term,
    b_scale: Term,
    a_zero: Term | None = None,
    b_zero: Term | None = None,
    bias: Term | None = None,
) -> Term:
    return plus(matmul_integer(a, b, a_zero, b_zero).astype(FLOAT32) * (a_scale * b_scale), bias)


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Term, b: Term, b_scale: Term, b_zero: Term | None = None, bias: Term | None = None
) -> Term:
    codes, scale, zero = quantized_on_its_range(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@converts("com.microsoft.QuickGelu")
def quick_gelu(x: Term, *, alpha: float = 1.702) -> Term:
    return arithmetic.swish(x, alpha=alpha)


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(x: Term, bias: Term | None = None) -> Term:
    return plus(x, bias).apply(act.Gelu())


@converts("com.microsoft.FastGelu")
def fast_gelu(x: Term, bias: Term | None = None) -> Term:
    return plus(x, bias).apply(act.Gelu(approximate=True))


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Term,
    skip: Term,
    scale: Term,
    shift: Term | None = None,
    bias: Term | None = None,
    *,
    dtypes: Sequence[DType],
    epsilon: float = 1e-12,
) -> list[Term]:
    total = plus(x, skip, bias)
    results = normalization.layer_norm(
        total, scale, shift, axis=-1, epsilon=epsilon, stash_type=TensorProto.FLOAT, dtypes=dtypes
    )
    return [*results, total.astype(dtypes[0])]
