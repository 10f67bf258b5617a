"""Elementwise ops: arithmetic, logic, activations and casts."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from cenote.frontends.onnx.container import dtype_of
from cenote.frontends.onnx.converters.operands import build, number, require, require_choice
from cenote.frontends.onnx.converters.table import CONVERTERS, Converter, converts
from cenote.graph import Constant
from cenote.ops import Op, Term, activation, arithmetic, logic, trigonometry
from cenote.spec import FLOAT64, DType, is_float

# ONNX ops without attributes that are one of ours. The exporter reads this the other way.
SAME_OPS: dict[str, Op] = {
    "Abs": arithmetic.Abs(),
    "Add": arithmetic.Add(),
    "And": logic.And(),
    "Atan": trigonometry.Atan(),
    "Ceil": arithmetic.Ceil(),
    "Cos": trigonometry.Cos(),
    "Div": arithmetic.Div(),
    "Equal": logic.Equal(),
    "Erf": arithmetic.Erf(),
    "Exp": arithmetic.Exp(),
    "Floor": arithmetic.Floor(),
    "Less": logic.Less(),
    "LessOrEqual": logic.LessEqual(),
    "Log": arithmetic.Log(),
    "Max": arithmetic.Maximum(),
    "Min": arithmetic.Minimum(),
    "Mul": arithmetic.Mul(),
    "Neg": arithmetic.Neg(),
    "Not": logic.Not(),
    "Or": logic.Or(),
    "PRelu": activation.PRelu(),
    "Relu": activation.Relu(),
    "Round": arithmetic.Round(),
    "Sign": arithmetic.Sign(),
    "Sin": trigonometry.Sin(),
    "Sqrt": arithmetic.Sqrt(),
    "Where": logic.Where(),
    "Xor": logic.Xor(),
}


def _chain(op: Op, /, *inputs: Term) -> Term:
    return functools.reduce(functools.partial(build, op), inputs)


def _single(op: Op, /, *inputs: Term) -> Term:
    return build(op, *inputs)


def _activation(kind: type[Op], /, x: Term, **attributes: float) -> Term:
    return x.apply(kind(**attributes))


for _kind in activation.Activation.__subclasses__():
    if _kind.onnx:
        _fields = frozenset(field.name for field in dataclasses.fields(_kind))
        CONVERTERS[_kind.onnx] = Converter(
            functools.partial(_activation, _kind), _fields, frozenset()
        )
for _name, _op in SAME_OPS.items():
    converts(_name)(functools.partial(_chain if _name in ("Max", "Min") else _single, _op))
for _name in ("And", "Not", "Or", "Xor"):
    converts(f"Bitwise{_name}")(functools.partial(_single, SAME_OPS[_name]))


@converts("Sum")
def total(*inputs: Term) -> Term:
    return _chain(arithmetic.Add(), *inputs)


@converts("Mean")
def mean(*inputs: Term) -> Term:
    return total(*inputs) / len(inputs)


@converts("Greater")
def greater(a: Term, b: Term) -> Term:
    return build(logic.Less(), b, a)


@converts("GreaterOrEqual")
def greater_or_equal(a: Term, b: Term) -> Term:
    return build(logic.LessEqual(), b, a)


@converts("Mod")
def mod(a: Term, b: Term, *, fmod: int) -> Term:
    return a.apply(arithmetic.Mod(bool(fmod)), b)


@converts("Pow")
def power(x: Term, exponent: Term) -> Term:
    scalar = isinstance(exponent, Constant) and exponent.spec.size == 1 and exponent.ndim <= x.ndim
    if scalar and (times := number(exponent, "the exponent")) in (1, 2, 3):
        return _chain(arithmetic.Mul(), *[x] * int(times))  # norms and GELU, as written out
    dtype = FLOAT64 if is_float(exponent.dtype) and not is_float(x.dtype) else x.dtype
    return (x.astype(dtype) ** exponent.astype(dtype)).astype(x.dtype)


@converts("Log1p")
def log1p(x: Term) -> Term:
    return x.apply(arithmetic.Log1p())


@converts("BitShift")
def bit_shift(x: Term, count: Term, *, direction: str) -> Term:
    """A count that is negative, or the width or more, shifts every bit out."""
    require_choice(direction, ("LEFT", "RIGHT"), "direction")
    require(x.dtype.kind in "iu", f"the input is {x.dtype}; use an integer type")
    bits, factor = 8 * x.dtype.itemsize, x.lift(2) ** count
    if direction == "LEFT":
        return (x * factor).where((count >= 0) & (count < bits), 0)
    sign = x.lift(-1).where(x < 0, 0) if x.dtype.kind == "i" else x.lift(0)
    fits = (count >= 0) & (count < bits - (x.dtype.kind == "i"))
    return (x.apply(logic.Xor(), sign) / factor).where(fits, 0).apply(logic.Xor(), sign)


@converts("Reciprocal")
def reciprocal(x: Term) -> Term:
    return 1 / x


@converts("IsNaN")
def is_nan(x: Term) -> Term:
    return x.equals(x).apply(logic.Not())


@converts("IsInf")
def is_inf(x: Term, *, detect_negative: int, detect_positive: int) -> Term:
    high, low = (math.inf if wanted else math.nan for wanted in (detect_positive, detect_negative))
    return x.equals(high) | x.equals(-low)


@converts("Cast", ignoring=["saturate", "round_mode"])  # both concern 8-bit floats only
def cast(x: Term, *, to: int, dtypes: Sequence[DType]) -> Term:
    return x.astype(dtype_of(to, "the result"))


@converts("CastLike", ignoring=["saturate", "round_mode"])
def cast_like(x: Term, like: Term, *, dtypes: Sequence[DType]) -> Term:
    return x if x.dtype == dtypes[1] else build(logic.Cast(dtypes[1]), x)


@converts("BitCast")
def bit_cast(x: Term, *, to: int, dtypes: Sequence[DType]) -> Term:
    return x.astype(dtypes[0]).apply(logic.BitCast(dtype_of(to, "the result")))


@converts("ImageScaler")
def image_scaler(x: Term, *, scale: float = 1.0, bias: Sequence[float] = (0,)) -> Term:
    """Files from before opset 10 have it, though ONNX has dropped its schema."""
    return x * scale + Constant(np.array(bias, x.dtype).reshape(-1, 1, 1))


@converts("Clip")
def clip(x: Term, min: Term | float | None = None, max: Term | float | None = None) -> Term:
    if all(isinstance(bound, Constant) for bound in (min, max) if isinstance(bound, Term)):
        low, high = number(min, "min", -math.inf), number(max, "max", math.inf)
        return x.apply(activation.Clip(low, high))
    for op, bound in ((arithmetic.Maximum(), min), (arithmetic.Minimum(), max)):
        x = x.apply(op, bound.reshape(())) if isinstance(bound, Term) else x
    return x


@converts("ThresholdedRelu")
def thresholded_relu(x: Term, *, alpha: float) -> Term:
    return x.where(x > alpha, 0)


@converts("Shrink")
def shrink(x: Term, *, bias: float, lambd: float) -> Term:
    real = x if is_float(x.dtype) else x.astype(FLOAT64)
    return (real + bias).where(real < -lambd, (real - bias).where(real > lambd, 0)).astype(x.dtype)


@converts("Selu")
def selu(x: Term, *, alpha: float, gamma: float) -> Term:
    return x.apply(activation.Elu(alpha)) * gamma


@converts("Celu")
def celu(x: Term, *, alpha: float) -> Term:
    return x.where(x > 0, ((x / alpha).apply(arithmetic.Exp()) - 1) * alpha)


@converts("Softsign")
def softsign(x: Term) -> Term:
    return x / (x.apply(arithmetic.Abs()) + 1)


@converts("Swish")
def swish(x: Term, *, alpha: float) -> Term:
    return x.apply(activation.Silu()) if alpha == 1 else x * (x * alpha).apply(activation.Sigmoid())


@converts("Gelu")
def gelu(x: Term, *, approximate: str) -> Term:
    require_choice(approximate, ("none", "tanh"), "approximate")
    return x.apply(activation.Gelu(approximate == "tanh"))
