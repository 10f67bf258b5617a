"""Comparisons, truth values, selection and conversion."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.ops.base import Op
from cenote.ops.elementwise import Binary, Elementwise
from cenote.spec import BOOL, Array, DType, Spec, is_float

if TYPE_CHECKING:
    from cenote.ops.term import Term


@dataclass(frozen=True)
class Comparison(Binary):
    def result_dtype(self, *inputs: Spec) -> DType:
        self.common_dtype(*inputs)
        return BOOL


@dataclass(frozen=True)
class Equal(Comparison):
    def function(self, a: Array, b: Array) -> Any:
        return a == b


@dataclass(frozen=True)
class Less(Comparison):
    def function(self, a: Array, b: Array) -> Any:
        return a < b


@dataclass(frozen=True)
class LessEqual(Comparison):
    def function(self, a: Array, b: Array) -> Any:
        return a <= b


@dataclass(frozen=True)
class Bitwise(Elementwise):
    """Logical on bool, and bit by bit on integers."""

    arity = 2

    def result_dtype(self, *inputs: Spec) -> DType:
        dtype = self.common_dtype(*inputs)
        self.require(not is_float(dtype), f"the input is {dtype}; use bool or an integer dtype")
        return dtype


@dataclass(frozen=True)
class And(Bitwise):
    def function(self, a: Array, b: Array) -> Any:
        return a & b


@dataclass(frozen=True)
class Or(Bitwise):
    def function(self, a: Array, b: Array) -> Any:
        return a | b


@dataclass(frozen=True)
class Xor(Bitwise):
    def function(self, a: Array, b: Array) -> Any:
        return a ^ b


@dataclass(frozen=True)
class Not(Bitwise):
    arity = 1

    def function(self, x: Array) -> Any:
        return ~x


@dataclass(frozen=True)
class Where(Elementwise):
    arity = 3

    def result_dtype(self, *inputs: Spec) -> DType:
        condition, a, b = inputs
        self.require(condition.dtype == BOOL, f"the condition is {condition.dtype}; use bool")
        return self.common_dtype(a, b)

    def function(self, condition: Array, a: Array, b: Array) -> Any:
        return np.where(condition, a, b)

    def partials(
        self, dy: Term, y: Term, condition: Term, a: Term, b: Term
    ) -> Sequence[Term | None]:
        return None, dy.where(condition, 0), dy.lift(0).where(condition, dy)


@dataclass(frozen=True)
class Cast(Elementwise):
    """As `astype`. A float beyond an integer dtype's range gives an unspecified integer."""

    dtype: DType

    def result_dtype(self, *inputs: Spec) -> DType:
        return self.dtype

    def function(self, x: Array) -> Any:
        return x.astype(self.dtype)

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy.astype(x.dtype) if is_float(x.dtype) else None,)


@dataclass(frozen=True)
class BitCast(Op):
    """The same bits as another dtype of the same width."""

    dtype: DType

    def infer(self, x: Spec) -> Spec:
        fits = x.dtype.itemsize == self.dtype.itemsize and self.dtype != BOOL
        self.require(fits, f"{x.dtype} cannot be read as {self.dtype}; use a number of its width")
        return Spec(x.shape, self.dtype)

    def reference(self, x: Array) -> Any:
        return x.view(self.dtype)


@dataclass(frozen=True)
class Copy(Elementwise):
    def function(self, x: Array) -> Any:
        return x.copy()

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy,)
