"""Each elementwise op as a WGSL expression. The functions are in floats.wgsl and integers.wgsl."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cenote.backends.gpu.dtypes import (
    DTYPES,
    NUMBERS,
    REALS,
    WIDE,
    literal,
    narrowed,
    register,
)
from cenote.ops import activation as act
from cenote.ops import arithmetic as arith
from cenote.ops import logic, quantized, trigonometry
from cenote.ops.elementwise import Elementwise
from cenote.spec import CODES, FLOAT32, INTEGERS, DType, is_float


def _real(value: float) -> str:
    return literal(value, FLOAT32)


def less(dtype: DType, a: str, b: str) -> str:
    if is_float(dtype):
        return f"float_less({a}, {b})"
    return f"{dtype.name}_less({a}, {b})" if register(dtype) == WIDE else f"({a} < {b})"


def _equal(dtype: DType, a: str, b: str) -> str:
    if is_float(dtype):
        return f"float_equal({a}, {b})"
    return f"all({a} == {b})" if register(dtype) == WIDE else f"({a} == {b})"


def _arithmetic(symbol: str, name: str, logical: str = "") -> Callable[..., str]:
    def spell(op: Any, dtype: DType, a: str, b: str) -> str:
        if register(dtype) == WIDE:
            return f"wide_{name}({a}, {b})"
        return f"({a} {logical if dtype.kind == 'b' else symbol} {b})"

    return spell


_add = _arithmetic("+", "add", "|")
_subtract = _arithmetic("-", "subtract")
_multiply = _arithmetic("*", "multiply", "&")


def _maximum(op: Any, dtype: DType, a: str, b: str) -> str:
    return f"larger({a}, {b})" if is_float(dtype) else f"select({a}, {b}, {less(dtype, a, b)})"


def _minimum(op: Any, dtype: DType, a: str, b: str) -> str:
    return f"smaller({a}, {b})" if is_float(dtype) else f"select({a}, {b}, {less(dtype, b, a)})"


def _negate(op: Any, dtype: DType, x: str) -> str:
    return f"(-{x})" if is_float(dtype) else _subtract(op, dtype, literal(0, dtype), x)


def _if_negative(dtype: DType, x: str, then: str) -> str:
    return f"select({x}, {then}, {less(dtype, x, literal(0, dtype))})"


def _magnitude(op: Any, dtype: DType, x: str) -> str:
    if dtype.kind in "ub":
        return x
    return f"abs({x})" if is_float(dtype) else _if_negative(dtype, x, _negate(op, dtype, x))


def _sign(op: Any, dtype: DType, x: str) -> str:
    rest = x if dtype.kind == "u" else _if_negative(dtype, x, literal(-1, dtype))
    return f"select({rest}, {literal(1, dtype)}, {less(dtype, literal(0, dtype), x)})"


def _prefix(dtype: DType) -> str:
    """What the names of the library's functions for a dtype start with."""
    return dtype.name if register(dtype) == WIDE else register(dtype)


def _divide(op: Any, dtype: DType, a: str, b: str) -> str:
    return f"({a} / {b})" if is_float(dtype) else f"{_prefix(dtype)}_divide({a}, {b})"


def _remainder(op: arith.Mod, dtype: DType, a: str, b: str) -> str:
    floors = not op.truncate and dtype.kind != "u"
    return f"{_prefix(dtype)}_{'modulo' if floors else 'remainder'}({a}, {b})"


def _clip(op: act.Clip, dtype: DType, x: str) -> str:
    low, high = op.bounds(dtype)
    x = x if low == -math.inf else _maximum(op, dtype, x, literal(low, dtype))
    return x if high == math.inf else _minimum(op, dtype, x, literal(high, dtype))


def _cast(op: logic.Cast, dtype: DType, x: str) -> str:
    source, target = register(dtype), register(op.dtype)
    if op.dtype.kind == "b":
        return f"u32(!{_equal(dtype, x, literal(0, dtype))})"
    if source == target:
        return x
    if source == WIDE:
        return f"{dtype.name}_to_float({x})" if target == "f32" else f"bitcast<{target}>({x}.x)"
    if target == WIDE:
        return f"{source}_to_wide({x})"
    if source == "f32" and op.dtype.itemsize < 4:
        return f"bitcast<{target}>(i32({x}))"  # so that a negative number wraps, as in NumPy
    return f"{target}({x})" if "f32" in (source, target) else f"bitcast<{target}>({x})"


def _spelled(text: str) -> Callable[..., str]:
    return lambda op, dtype, *operands: text.format(*operands)


def _comparison(spell: Callable[[DType, str, str], str]) -> Callable[..., str]:
    return lambda op, dtype, a, b: f"u32({spell(dtype, a, b)})"


def _at_most(dtype: DType, a: str, b: str) -> str:
    return f"float_at_most({a}, {b})" if is_float(dtype) else f"!{less(dtype, b, a)}"


_BITS = (*INTEGERS, "bool")

# For each op: the dtypes that it takes, and its code from the op, that dtype and the operands.
EXPRESSIONS: dict[type[Elementwise], tuple[Sequence[str], Callable[..., str]]] = {
    arith.Add: (DTYPES, _add),
    arith.Sub: (NUMBERS, _subtract),
    arith.Mul: (DTYPES, _multiply),
    arith.Div: (NUMBERS, _divide),
    arith.Mod: (NUMBERS, _remainder),
    arith.Pow: (NUMBERS, lambda op, dtype, a, b: f"{_prefix(dtype)}_power({a}, {b})"),
    arith.Maximum: (DTYPES, _maximum),
    arith.Minimum: (DTYPES, _minimum),
    arith.Neg: (NUMBERS, _negate),
    arith.Abs: (DTYPES, _magnitude),
    arith.Sign: (NUMBERS, _sign),
    arith.Floor: (REALS, _spelled("floor({})")),
    arith.Ceil: (REALS, _spelled("ceil({})")),
    arith.Round: (REALS, _spelled("round({})")),
    arith.Sqrt: (REALS, _spelled("square_root({})")),
    arith.Exp: (REALS, _spelled("exponential({})")),
    arith.Log: (REALS, _spelled("logarithm({})")),
    arith.Log1p: (REALS, _spelled("log1p({})")),
    arith.Erf: (REALS, _spelled("erf({})")),
    trigonometry.Sin: (REALS, _spelled("sine({})")),
    trigonometry.Cos: (REALS, _spelled("sine_after(abs({}), 1u)")),
    trigonometry.Atan: (REALS, _spelled("arctangent({})")),
    logic.Equal: (DTYPES, _comparison(_equal)),
    logic.Less: (DTYPES, _comparison(less)),
    logic.LessEqual: (DTYPES, _comparison(_at_most)),
    logic.And: (_BITS, _spelled("({} & {})")),
    logic.Or: (_BITS, _spelled("({} | {})")),
    logic.Xor: (_BITS, _spelled("({} ^ {})")),
    logic.Not: (_BITS, lambda op, dtype, x: f"({x} ^ 1u)" if dtype.kind == "b" else f"(~{x})"),
    logic.Where: (("bool",), _spelled("select({2}, {1}, {0} != 0u)")),
    logic.Cast: (DTYPES, _cast),
    logic.Copy: (DTYPES, _spelled("{}")),
    act.Relu: (DTYPES, lambda op, dtype, x: _clip(act.Clip(0), dtype, x)),
    act.Clip: (DTYPES, _clip),
    act.PRelu: (
        NUMBERS,
        lambda op, dtype, x, slope: _if_negative(dtype, x, _multiply(op, dtype, x, slope)),
    ),
    act.Elu: (REALS, lambda op, dtype, x: f"elu({x}, {_real(op.alpha)})"),
    act.Sigmoid: (REALS, _spelled("sigmoid({})")),
    act.Tanh: (REALS, _spelled("tangent({})")),
    act.HardSigmoid: (
        REALS,
        lambda op, dtype, x: f"hardsigmoid({x}, {_real(op.alpha)}, {_real(op.beta)})",
    ),
    act.HardSwish: (REALS, _spelled("hardswish({})")),
    quantized.Quantize: (("float32",), _spelled("{} / {}")),
    quantized.Requantize: (("int32",), _spelled("f32({}) * {}")),
    quantized.RequantizeSum: (("int32",), _spelled("f32({}) * {} + f32({}) * {}")),
    quantized.Center: (CODES, _spelled("(i32({}) - i32({}))")),
    quantized.Dequantize: ((*CODES, "int32"), _spelled("(f32(i32({0}) - i32({2})) * {1})")),
}


def express(op: Elementwise, operands: Sequence[tuple[str, DType]], result: DType) -> str:
    """The op on named values, each with its dtype."""
    text = EXPRESSIONS[type(op)][1](op, operands[0][1], *(name for name, _ in operands))
    if isinstance(op, quantized.Encoding):  # the table has the real number that is encoded
        low, zero = _real(np.iinfo(result).min), operands[-1][0]
        return f"{register(result)}(to_code({text}, f32({zero}), {low}))"
    return narrowed(text, result)
