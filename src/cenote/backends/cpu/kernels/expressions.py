"""Each elementwise op on values in registers. Maps, reductions and epilogues all use these."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from cenote.backends.cpu.codegen import F32, I32, Builder, Type, Val, angles
from cenote.backends.cpu.codegen import functions as fn
from cenote.backends.cpu.codegen.halves import rounded_to
from cenote.graph.graph import spelled_out
from cenote.ops import activation as act
from cenote.ops import arithmetic as arith
from cenote.ops import logic, quantized, trigonometry
from cenote.ops.elementwise import Elementwise
from cenote.ops.fused import Formula
from cenote.spec import ALL_DTYPES, CODES, FLOAT32, FLOATS, INTEGERS, DType, Spec

_ROUNDER = 1.5 * 2**23


def _is_float(x: Val) -> bool:
    return x.type.kind == "f"


def larger(a: Val, b: Val) -> Val:
    """The maximum, in which NaN wins."""
    best = a.k.maximum(a, b)
    return a.k.select(a.is_nan(), a, best) if _is_float(a) else best


def smaller(a: Val, b: Val) -> Val:
    best = a.k.minimum(a, b)
    return a.k.select(a.is_nan(), a, best) if _is_float(a) else best


def _safe_divisor(b: Val) -> Val:
    """The processor traps on a divisor of 0, and on -1 under the most negative number."""
    return b.k.select(b.eq(0) | b.eq(-1) if b.type.kind == "i" else b.eq(0), 1, b)


def _divide(k: Builder, op: Any, a: Val, b: Val) -> Val:
    if _is_float(a):
        return a / b
    quotient = a // _safe_divisor(b)
    return k.select(
        b.eq(0), 0, k.select(b.eq(-1), -a, quotient) if a.type.kind == "i" else quotient
    )


def _remainder(k: Builder, op: arith.Mod, a: Val, b: Val) -> Val:
    rest = fn.fmod(a, b) if _is_float(a) else a % _safe_divisor(b)
    if op.truncate:
        return rest
    rest = k.select(rest.ne(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)
    return k.intrinsic("copysign", rest, b) if _is_float(a) else rest  # for the sign of a zero


def _power(k: Builder, op: Any, a: Val, b: Val) -> Val:
    if _is_float(a):
        return fn.power(a, b)
    result, base, rest = k.variable(k.const(a.type, 1)), k.variable(a), k.variable(k.abs(b))
    with k.loop(a.type.bits):  # square and multiply
        result.value = k.select((rest.value & 1).ne(0), result.value * base.value, result.value)
        base.value *= base.value
        rest.value >>= 1
    return k.select((b >= 0) | k.abs(a).eq(1), result.value, 0)


def _sign(k: Builder, op: Any, x: Val) -> Val:
    return k.select(x > 0, 1, k.select(x < 0, -1, x))


def _clip(k: Builder, op: act.Clip, x: Val) -> Val:
    low, high = op.low, op.high
    if not _is_float(x):
        span = 1 << x.type.bits
        least = -span // 2 if x.type.kind == "i" else 0
        low, high = (min(max(bound, least), least + span - 1) for bound in (low, high))
    x = x if low == -math.inf else k.maximum(low, x)
    return x if high == math.inf else k.minimum(high, x)


def _gate(k: Builder, op: act.HardSigmoid, x: Val) -> Val:
    return k.minimum(1, k.maximum(0, k.fma(x, op.alpha, op.beta)))


def _gelu(k: Builder, op: act.Gelu, x: Val) -> Val:
    if op.approximate:  # (1 + tanh(u)) / 2 is the sigmoid of 2u
        scale = 2 * act.GELU_SCALE
        return x * fn.sigmoid(x * k.fma(x * x, scale * act.GELU_CUBIC, scale))
    return x * fn.normal_share(x)


def _cast(k: Builder, op: logic.Cast, x: Val) -> Val:
    type = Type.of(op.dtype)
    if _is_float(x) and type.kind != "f" and 1 < type.bits < 32:
        x = x.to(Type("i", 32))  # so that a negative number wraps, as it does in NumPy
    return x.to(F32).to(type) if x.type.bits == 1 and type.kind == "f" else x.to(type)


class _Exact(Val):
    """A small integer that is also at hand as the float `near + offset`, with a fixed offset."""

    __slots__ = ("near", "offset")

    def __init__(self, value: Val, near: Val, offset: Val) -> None:
        super().__init__(value.k, value.type, value.text)
        self.near, self.offset = near, offset


def _real(x: Val) -> Val:
    return x.near + x.offset if isinstance(x, _Exact) else x.to(F32)


def _saturate(k: Builder, x: Val, zero: Val) -> Val:
    least = -128 if zero.type.kind == "i" else 0
    offset = zero.to(I32)
    low, high = ((limit - offset).to(F32) for limit in (least, least + 255))
    # Adding this rounds half to even, and leaves the integer in the lowest bits.
    rounded = k.minimum(k.maximum(x, low), high) + _ROUNDER
    codes = rounded.bitcast(I32).to(zero.type) + zero
    return _Exact(codes, rounded, offset.to(F32) - _ROUNDER)


def _center(k: Builder, op: Any, q: Val, zero: Val) -> Val:
    centered = q.to(I32) - zero.to(I32)
    return _Exact(centered, q.near, q.offset - zero.to(F32)) if isinstance(q, _Exact) else centered


def _requantize_sum(
    k: Builder, op: Any, a: Val, a_factor: Val, b: Val, b_factor: Val, zero: Val
) -> Val:
    return _saturate(k, _real(a) * a_factor + _real(b) * b_factor, zero)


NUMBERS = (*FLOATS, *INTEGERS)
_BITS = (*INTEGERS, "bool")

# For each op: the dtypes that it takes, its rough cost in instructions, and its code.
EXPRESSIONS: dict[type[Elementwise], tuple[Sequence[str], int, Callable[..., Val]]] = {
    arith.Add: (ALL_DTYPES, 1, lambda k, op, a, b: a | b if a.type.bits == 1 else a + b),
    arith.Sub: (NUMBERS, 1, lambda k, op, a, b: a - b),
    arith.Mul: (ALL_DTYPES, 1, lambda k, op, a, b: a * b),
    arith.Div: (NUMBERS, 8, _divide),
    arith.Mod: (NUMBERS, 64, _remainder),
    arith.Pow: (NUMBERS, 160, _power),
    arith.Maximum: (ALL_DTYPES, 3, lambda k, op, a, b: larger(a, b)),
    arith.Minimum: (ALL_DTYPES, 3, lambda k, op, a, b: smaller(a, b)),
    arith.Neg: (NUMBERS, 1, lambda k, op, x: -x),
    arith.Abs: (ALL_DTYPES, 1, lambda k, op, x: k.abs(x)),
    arith.Sign: (NUMBERS, 4, _sign),
    arith.Floor: (FLOATS, 1, lambda k, op, x: k.intrinsic("floor", x)),
    arith.Ceil: (FLOATS, 1, lambda k, op, x: k.intrinsic("ceil", x)),
    arith.Round: (FLOATS, 1, lambda k, op, x: k.intrinsic("roundeven", x)),
    arith.Sqrt: (FLOATS, 10, lambda k, op, x: k.intrinsic("sqrt", x)),
    arith.Exp: (FLOATS, 20, lambda k, op, x: fn.exp(x)),
    arith.Log: (FLOATS, 30, lambda k, op, x: fn.log(x)),
    arith.Log1p: (FLOATS, 42, lambda k, op, x: fn.log1p(x)),
    arith.Erf: (FLOATS, 36, lambda k, op, x: fn.erf(x)),
    trigonometry.Sin: (FLOATS, 90, lambda k, op, x: angles.sin(x)),
    trigonometry.Cos: (FLOATS, 90, lambda k, op, x: angles.cos(x)),
    trigonometry.Atan: (FLOATS, 30, lambda k, op, x: angles.atan(x)),
    logic.Equal: (ALL_DTYPES, 1, lambda k, op, a, b: a.eq(b)),
    logic.Less: (ALL_DTYPES, 1, lambda k, op, a, b: a < b),
    logic.LessEqual: (ALL_DTYPES, 1, lambda k, op, a, b: a <= b),
    logic.And: (_BITS, 1, lambda k, op, a, b: a & b),
    logic.Or: (_BITS, 1, lambda k, op, a, b: a | b),
    logic.Xor: (_BITS, 1, lambda k, op, a, b: a ^ b),
    logic.Not: (_BITS, 1, lambda k, op, x: ~x),
    logic.Where: (("bool",), 1, lambda k, op, condition, a, b: k.select(condition, a, b)),
    logic.Cast: (ALL_DTYPES, 2, _cast),
    logic.Copy: (ALL_DTYPES, 0, lambda k, op, x: x),
    act.Relu: (ALL_DTYPES, 1, lambda k, op, x: k.maximum(0, x)),
    act.Clip: (ALL_DTYPES, 2, _clip),
    act.PRelu: (NUMBERS, 2, lambda k, op, x, slope: k.select(x < 0, x * slope, x)),
    act.Elu: (FLOATS, 20, lambda k, op, x: k.select(x > 0, x, fn.expm1(x) * op.alpha)),
    act.Sigmoid: (FLOATS, 24, lambda k, op, x: fn.sigmoid(x)),
    act.Tanh: (FLOATS, 26, lambda k, op, x: fn.tanh(x)),
    act.HardSigmoid: (FLOATS, 3, _gate),
    act.Gelu: (FLOATS, 26, _gelu),
    quantized.Quantize: (("float32",), 14, lambda k, op, x, s, z: _saturate(k, x / s, z)),
    quantized.Requantize: (("int32",), 7, lambda k, op, x, m, z: _saturate(k, _real(x) * m, z)),
    quantized.RequantizeSum: (("int32",), 10, _requantize_sum),
    quantized.Center: (CODES, 2, _center),
    quantized.Dequantize: (
        (*CODES, "int32"),
        4,
        lambda k, op, q, s, z: (q.to(I32) - z.to(I32)).to(F32) * s,
    ),
}


def _spelled_out(k: Builder, op: Elementwise, x: Val) -> Val:
    formula, numbers = spelled_out(op, x.type.dtype)
    inputs = [x, *(k.const(x.type, number) for number in numbers)]
    return emit_formula(k, formula, inputs, [x.type.dtype] * len(inputs))[0]


def cost(formula: Formula) -> int:
    return sum(EXPRESSIONS[type(op)][1] for op, _ in formula.instructions)


for _kind in act.Activation.__subclasses__():
    if _kind not in EXPRESSIONS:
        EXPRESSIONS[_kind] = (FLOATS, cost(spelled_out(_kind(), FLOAT32)[0]), _spelled_out)


def emit_formula(
    k: Builder, formula: Formula, inputs: Sequence[Val], dtypes: Sequence[DType]
) -> list[Val]:
    """The formula's outputs. Scalars stay scalar until they meet a vector."""

    def apply(op: Elementwise, operands: list[tuple[Val, DType]]) -> tuple[Val, DType]:
        dtype = op.result_dtype(*(Spec((), dtype) for _, dtype in operands))
        lanes = max(value.lanes for value, _ in operands)
        values = (value.splat(lanes) for value, _ in operands)
        return rounded_to(EXPRESSIONS[type(op)][2](k, op, *values), dtype), dtype

    return [value for value, _ in formula.run(list(zip(inputs, dtypes, strict=True)), apply)]


def widest(formula: Formula, dtypes: Sequence[DType]) -> DType:
    """The dtype that decides how many lanes a formula can work on at once."""
    specs = formula.walk([Spec((), d) for d in dtypes], lambda op, operands: op.infer(*operands))
    return max((spec.dtype for spec in specs), key=lambda dtype: Type.of(dtype).bits)
