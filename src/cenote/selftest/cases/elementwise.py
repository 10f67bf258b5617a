"""Elementwise ops and formulas. Inputs are finite and in the domain, as WGSL defines no more."""

from typing import Any

import numpy as np

from cenote.graph import Value, apply
from cenote.ops import activation as act
from cenote.ops import arithmetic as arith
from cenote.ops import logic, trigonometry
from cenote.ops.fused import Formula
from cenote.ops.random import Dropout, Noise, Uniform
from cenote.selftest.cases.table import Cases, case, makes
from cenote.selftest.drawing import Rng, between, random_array
from cenote.spec import Array, Shape, is_float

SHAPE = (3, 5, 37)
KINKS = (0, 0.5, -0.5, 1, 1.5, 2.5, 3, -3, 6)
VARIANTS = (
    act.Clip(0, 6),
    act.Elu(0.5),
    act.Gelu(approximate=True),
    act.HardSigmoid(0.2),
    arith.Mod(truncate=True),
)


def _values(rng: Rng, shape: Shape, dtype: str) -> Array:
    x = random_array(rng, shape, dtype)
    if is_float(x.dtype):
        x = (x.astype(np.float64) * 3).astype(dtype)
        x.reshape(-1)[: len(KINKS)] = KINKS[: x.size]
    return x


def _forms(kind: Any) -> list[Any]:
    return [kind(), *(op for op in VARIANTS if type(op) is kind)]


@makes(act.Clip, act.Relu, *act.Activation.__subclasses__())
@makes(arith.Abs, arith.Ceil, arith.Erf, arith.Exp, arith.Floor, arith.Neg, arith.Round, arith.Sign)
@makes(logic.Copy, logic.Not, trigonometry.Atan, trigonometry.Cos, trigonometry.Sin)
def _unary(kind: Any, rng: Rng, dtype: str) -> Cases:
    for op in _forms(kind):
        yield case(op, _values(rng, SHAPE, dtype))
        yield case(op, _values(rng, (3,), dtype))


@makes(arith.Log, arith.Log1p, arith.Sqrt)
def _of_positive_numbers(kind: Any, rng: Rng, dtype: str) -> Cases:
    yield case(kind(), between(rng, 0.01, 40, SHAPE, dtype))
    yield case(kind(), between(rng, 1e-4, 1e-3, SHAPE, dtype))


@makes(act.PRelu, arith.Add, arith.Maximum, arith.Minimum, arith.Mul, arith.Sub)
@makes(logic.And, logic.Equal, logic.Less, logic.LessEqual, logic.Or, logic.Xor)
def _binary(kind: Any, rng: Rng, dtype: str) -> Cases:
    for left, right in ((SHAPE, SHAPE), (SHAPE, SHAPE[-1:]), ((3, 1, 37), (5, 1))):
        yield case(kind(), _values(rng, left, dtype), _values(rng, right, dtype))


@makes(arith.Div, arith.Mod)
def _division(kind: Any, rng: Rng, dtype: str) -> Cases:
    signs = rng.choice([1] if dtype.startswith("u") else [-1, 1], SHAPE)
    divisors = (between(rng, 1, 9, SHAPE) * signs).astype(dtype)
    for op in _forms(kind):
        yield case(op, _values(rng, SHAPE, dtype), divisors)


@makes(arith.Pow)
def _power(kind: Any, rng: Rng, dtype: str) -> Cases:
    yield case(kind(), between(rng, 0.5, 5, SHAPE, dtype), between(rng, 0, 4, SHAPE, dtype))
    yield case(lambda x: x**3, _values(rng, SHAPE, dtype))


@makes(logic.Where)
def _selection(kind: Any, rng: Rng, dtype: str) -> Cases:
    for values in ("float32", "int32"):
        choices = random_array(rng, SHAPE, values), random_array(rng, (5, 1), values)
        yield case(kind(), random_array(rng, SHAPE, dtype), *choices, exact=True)


@makes(logic.Cast)
def _cast(kind: Any, rng: Rng, dtype: str) -> Cases:
    x = (between(rng, 0, 100, SHAPE) * (rng.random(SHAPE) < 0.8)).astype(dtype)
    for result in ("float32", "int32", "uint8", "bool"):
        yield case(kind(np.dtype(result)), x, exact=True)


@makes(Formula)
def _formula(kind: Any, rng: Rng, dtype: str) -> Cases:
    def chain(a: Value, b: Value, c: Value) -> list[Any]:
        inner = apply(arith.Maximum(), a * b, c)
        return [inner + a, inner.where(a < c, b)]

    shapes = (SHAPE, SHAPE[-1:], (3, 5, 1))
    yield case(chain, *(_values(rng, shape, dtype) for shape in shapes))
    if is_float(np.dtype(dtype)):  # squeeze and excite
        x, gate = _values(rng, (2, 5, 7, 19), dtype), _values(rng, (2, 1, 1, 19), dtype)
        yield case(
            lambda x, gate: (x * gate.apply(act.HardSigmoid()) + 1).apply(act.Relu()), x, gate
        )


@makes(Uniform)
def _uniform(kind: Any, rng: Rng, dtype: str) -> Cases:
    yield case(kind((3, 4001)), np.array([2**32 - 5, 7], dtype), exact=True)


@makes(Noise)
def _noise(kind: Any, rng: Rng, dtype: str) -> Cases:
    def two_draws_differ_by_a_third(key: Value) -> Any:
        a, b = (key.apply(kind((4001,))) for _ in range(2))
        return ((a - b).apply(arith.Abs()).mean((0,)) * 3).apply(arith.Round())

    yield case(two_draws_differ_by_a_third, np.zeros(2, dtype), exact=True)


@makes(Dropout)
def _dropout(kind: Any, rng: Rng, dtype: str) -> Cases:
    for shared in ((), (1,)):
        yield case(kind(0.3, shared), _values(rng, SHAPE, dtype), random_array(rng, (2,), "uint32"))
