"""A value that ops can be applied to. Gradients and graph rewrites are written in terms."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from cenote.ops import arithmetic, logic, movement, reduction
from cenote.ops.base import Op
from cenote.ops.free import LITERAL_DTYPES, Literal, as_dtype
from cenote.sizes import is_free, surely
from cenote.spec import Array, DType, Shape, Spec


class Term(ABC):
    """Operators build ops. A Python number beside a term takes the term's dtype."""

    __slots__ = ()
    spec: Spec

    @abstractmethod
    def apply_all(self, op: Op, *others: Term) -> tuple[Term, ...]:
        """Every result of `op(self, *others)`."""

    @abstractmethod
    def constant(self, array: Array) -> Term:
        """A term of the same kind as this one that holds `array`."""

    def apply(self, op: Op, *others: Term | float) -> Self:
        """The one result of `op(self, *others)`."""
        (result,) = self.apply_all(op, *map(self.lift, others))
        return result  # type: ignore[return-value]

    def lift(self, value: Term | float) -> Term:
        if isinstance(value, Term):
            return value
        if is_free(value) and self.dtype in LITERAL_DTYPES:
            literal = Literal((as_dtype(value, self.dtype),), ())
            return self.constant(np.zeros((), self.dtype)).apply(literal)
        return self.constant(np.array(value, self.dtype))

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    def __add__(self, other: Term | float) -> Self:
        return self.apply(arithmetic.Add(), other)

    def __sub__(self, other: Term | float) -> Self:
        return self.apply(arithmetic.Sub(), other)

    def __mul__(self, other: Term | float) -> Self:
        return self.apply(arithmetic.Mul(), other)

    def __truediv__(self, other: Term | float) -> Self:
        return self.apply(arithmetic.Div(), other)

    def __pow__(self, other: Term | float) -> Self:
        return self.apply(arithmetic.Pow(), other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Term:
        return self.lift(other) - self

    def __rtruediv__(self, other: float) -> Term:
        return self.lift(other) / self

    def __neg__(self) -> Self:
        return self.apply(arithmetic.Neg())

    def __lt__(self, other: Term | float) -> Self:
        return self.apply(logic.Less(), other)

    def __le__(self, other: Term | float) -> Self:
        return self.apply(logic.LessEqual(), other)

    def __gt__(self, other: Term | float) -> Term:
        return self.lift(other).apply(logic.Less(), self)

    def __ge__(self, other: Term | float) -> Term:
        return self.lift(other).apply(logic.LessEqual(), self)

    def __and__(self, other: Term) -> Self:
        return self.apply(logic.And(), other)

    def __or__(self, other: Term) -> Self:
        return self.apply(logic.Or(), other)

    def equals(self, other: Term | float) -> Self:
        return self.apply(logic.Equal(), other)

    def where(self, condition: Term, otherwise: Term | float) -> Term:
        """This term where `condition` holds, and `otherwise` elsewhere."""
        return condition.apply(logic.Where(), self, self.lift(otherwise))

    def astype(self, dtype: DType) -> Self:
        return self if dtype == self.dtype else self.apply(logic.Cast(dtype))

    def reshape(self, shape: Sequence[int]) -> Self:
        return (
            self if surely(tuple(shape), self.shape) else self.apply(movement.Reshape(tuple(shape)))
        )

    def transpose(self, order: Sequence[int]) -> Self:
        if tuple(order) == tuple(range(self.ndim)):
            return self
        return self.apply(movement.Transpose(tuple(order)))

    def broadcast_to(self, shape: Sequence[int]) -> Self:
        return (
            self
            if surely(tuple(shape), self.shape)
            else self.apply(movement.Broadcast(tuple(shape)))
        )

    def sum(self, axes: Sequence[int]) -> Self:
        """The sum over `axes`, which stay with size 1."""
        return self.apply(reduction.Sum(tuple(axes))) if axes else self

    def mean(self, axes: Sequence[int]) -> Self:
        """The mean over `axes`, which stay with size 1."""
        return self.apply(reduction.Mean(tuple(axes))) if axes else self

    def sum_to(self, shape: Shape) -> Self:
        """Undo broadcasting from `shape`, as a gradient must."""
        aligned = (1,) * (self.ndim - len(shape)) + shape
        return self.sum([i for i, n in enumerate(aligned) if n != self.shape[i]]).reshape(shape)
