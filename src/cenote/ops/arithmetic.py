"""Arithmetic and the elementary functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.ops.elementwise import Binary, Elementwise, FloatFunction
from cenote.spec import Array, is_float

if TYPE_CHECKING:
    from cenote.ops.term import Term


@dataclass(frozen=True)
class Add(Binary):
    def function(self, a: Array, b: Array) -> Any:
        return a + b

    def partials(self, dy: Term, y: Term, a: Term, b: Term) -> Sequence[Term | None]:
        return dy, dy


@dataclass(frozen=True)
class Sub(Binary):
    def function(self, a: Array, b: Array) -> Any:
        return a - b

    def partials(self, dy: Term, y: Term, a: Term, b: Term) -> Sequence[Term | None]:
        return dy, -dy


@dataclass(frozen=True)
class Mul(Binary):
    def function(self, a: Array, b: Array) -> Any:
        return a * b

    def partials(self, dy: Term, y: Term, a: Term, b: Term) -> Sequence[Term | None]:
        return dy * b, dy * a


@dataclass(frozen=True)
class Div(Binary):
    """Integers divide toward zero, and a zero divisor gives 0."""

    def function(self, a: Array, b: Array) -> Any:
        if is_float(a.dtype):
            return a / b
        return (a - np.fmod(a, b)) // b

    def partials(self, dy: Term, y: Term, a: Term, b: Term) -> Sequence[Term | None]:
        return dy / b, -dy * (a / b / b)


@dataclass(frozen=True)
class Mod(Binary):
    """The remainder with the divisor's sign, or with `truncate` the dividend's."""

    truncate: bool = False

    def function(self, a: Array, b: Array) -> Any:
        return np.fmod(a, b) if self.truncate else np.mod(a, b)

    def partials(self, dy: Term, y: Term, a: Term, b: Term) -> Sequence[Term | None]:
        return dy, -dy * ((a - y) / b).apply(Round())


@dataclass(frozen=True)
class Pow(Binary):
    def function(self, a: Array, b: Array) -> Any:
        if is_float(a.dtype):
            # As C's `pow`. NumPy takes a square root for a scalar 0.5, which differs at -inf.
            return np.where((b == 0.5) & ((a == -np.inf) | (a == 0)), np.abs(a), a**b)
        # A negative power of an integer is 0, except for 1 and -1.
        return np.where((b >= 0) | (np.abs(a) == 1), a ** np.abs(b), 0)

    def partials(self, dy: Term, y: Term, a: Term, b: Term) -> Sequence[Term | None]:
        zero = dy.lift(0)
        return (
            zero.where(b.equals(0), dy * b * a ** (b - 1)),
            zero.where(a.equals(0) & (b >= 0), dy * y * a.apply(Log())),
        )


@dataclass(frozen=True)
class Maximum(Binary):
    """NaN wins, and equal operands share the gradient."""

    def function(self, a: Array, b: Array) -> Any:
        return np.maximum(a, b)

    def partials(self, dy: Term, y: Term, a: Term, b: Term) -> Sequence[Term | None]:
        share, zero = (dy * 0.5).where(a.equals(b), dy), dy.lift(0)
        return zero.where(a < b, share), zero.where(b < a, share)


@dataclass(frozen=True)
class Minimum(Binary):
    """NaN wins, and equal operands share the gradient."""

    def function(self, a: Array, b: Array) -> Any:
        return np.minimum(a, b)

    def partials(self, dy: Term, y: Term, a: Term, b: Term) -> Sequence[Term | None]:
        return Maximum().partials(dy, y, b, a)


@dataclass(frozen=True)
class Neg(Elementwise):
    def function(self, x: Array) -> Any:
        return -x

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (-dy,)


@dataclass(frozen=True)
class Abs(Elementwise):
    def function(self, x: Array) -> Any:
        return np.abs(x)

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy * x.apply(Sign()),)


@dataclass(frozen=True)
class Sign(Elementwise):
    def function(self, x: Array) -> Any:
        return np.sign(x)


@dataclass(frozen=True)
class Floor(FloatFunction):
    def function(self, x: Array) -> Any:
        return np.floor(x)


@dataclass(frozen=True)
class Ceil(FloatFunction):
    def function(self, x: Array) -> Any:
        return np.ceil(x)


@dataclass(frozen=True)
class Round(FloatFunction):
    """To the nearest whole number, and a tie to the even one."""

    def function(self, x: Array) -> Any:
        return np.rint(x)


@dataclass(frozen=True)
class Sqrt(FloatFunction):
    def function(self, x: Array) -> Any:
        return np.sqrt(x)

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy / (y * 2),)


@dataclass(frozen=True)
class Exp(FloatFunction):
    def function(self, x: Array) -> Any:
        return np.exp(x)

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy * y,)


@dataclass(frozen=True)
class Log(FloatFunction):
    def function(self, x: Array) -> Any:
        return np.log(x)

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy / x,)


@dataclass(frozen=True)
class Log1p(FloatFunction):
    def function(self, x: Array) -> Any:
        return np.log1p(x)

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy / (x + 1),)


@dataclass(frozen=True)
class Erf(FloatFunction):
    def function(self, x: Array) -> Any:
        return np.vectorize(math.erf, otypes=[np.float64])(x)

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy * (-(x * x)).apply(Exp()) * (2 / math.sqrt(math.pi)),)
