"""Values that follow from free sizes: constants in all but that the plan does not know them yet.

The operand of each op here is any scalar, and only gives the dtype.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.ops import arithmetic, logic, movement, reduction
from cenote.ops.base import Op
from cenote.ops.indexing import Gather
from cenote.sizes import fits, is_free, least, most, single
from cenote.spec import BOOL, FLOAT32, FLOAT64, INT32, INT64, Array, DType, Shape, Spec

if TYPE_CHECKING:
    from cenote.ops.term import Term

LITERAL_DTYPES = (INT64, INT32, FLOAT32, FLOAT64)


@dataclass(frozen=True)
class Counting(Op):
    """0, 1, 2 and so on."""

    length: int

    def infer(self, like: Spec) -> Spec:
        return Spec((self.length,), like.dtype)

    def reference(self, like: Array) -> Any:
        return np.arange(int(self.length))

    def expand(self, like: Term) -> Sequence[Term]:
        return [like.constant(self.reference(np.zeros(())).astype(like.dtype))]


@dataclass(frozen=True)
class Literal(Op):
    """These numbers, each exactly of the dtype."""

    numbers: tuple[Any, ...]
    shape: Shape

    def infer(self, like: Spec) -> Spec:
        return Spec(self.shape, like.dtype)

    def reference(self, like: Array) -> Any:
        return np.array([np.asarray(n) for n in self.numbers], like.dtype).reshape(self.shape)

    def expand(self, like: Term) -> Sequence[Term]:
        return [like.constant(self.reference(np.zeros((), like.dtype)))]


def objects(numbers: Sequence[Any], shape: Shape) -> Array:
    """An array of them as they are. `numpy.array` would ask each for its number."""
    array = np.empty(len(numbers), object)
    for index, number in enumerate(numbers):
        array[index] = number
    return array.reshape(shape)


def as_dtype(number: Any, dtype: DType) -> Any:
    """As a cast would give it."""
    if dtype == BOOL:
        return bool(number)
    if dtype.kind == "f":
        return single(number) if dtype == FLOAT32 else number * 1.0
    whole = math.trunc(number)
    if not fits(whole, np.iinfo(dtype).min, np.iinfo(dtype).max):
        raise OverflowError
    return whole


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        return a / b
    return a // b if (a >= 0) == (b > 0) else -(-a // b)


def _larger(a: Any, b: Any) -> Any:
    return max(a, b) if isinstance(a, float) else most(a, b)


def _smaller(a: Any, b: Any) -> Any:
    return min(a, b) if isinstance(a, float) else least(a, b)


_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    arithmetic.Add(): operator.add,
    arithmetic.Sub(): operator.sub,
    arithmetic.Mul(): operator.mul,
    arithmetic.Div(): _divide,
    arithmetic.Mod(): operator.mod,
    arithmetic.Neg(): operator.neg,
    arithmetic.Abs(): abs,
    arithmetic.Floor(): math.floor,
    arithmetic.Ceil(): math.ceil,
    arithmetic.Maximum(): _larger,
    arithmetic.Minimum(): _smaller,
    logic.Equal(): operator.eq,
    logic.Less(): operator.lt,
    logic.LessEqual(): operator.le,
    logic.Where(): lambda condition, yes, no: yes if condition else no,
    logic.Copy(): operator.pos,
}
_FOLDS: dict[type[Op], Callable[[Any, Any], Any]] = {
    reduction.Sum: operator.add,
    reduction.Prod: operator.mul,
    reduction.Max: _larger,
    reduction.Min: _smaller,
}
_MOVES = (movement.Reshape, movement.Transpose, movement.Broadcast, movement.Concat, movement.Slice)


def evaluate_freely(op: Op, inputs: Sequence[Array], result: Spec) -> list[Any] | None:
    """The result's numbers, for operands of objects. None if only NumPy can tell."""
    if result.dtype not in (*LITERAL_DTYPES, BOOL):
        return None
    if isinstance(op, _MOVES):
        moved = op.reference(*inputs)
        return (
            moved.ravel().tolist() if inputs[0].ndim or result.ndim else inputs[0].ravel().tolist()
        )
    if isinstance(op, Gather) and not any(map(is_free, inputs[1].flat)):
        places = np.arange(inputs[0].size).reshape(inputs[0].shape)
        chosen = np.ravel(op.reference(places, inputs[1].astype(INT64)))
        return inputs[0].ravel()[chosen].tolist()  # type: ignore[no-any-return]
    try:
        if type(op) in _FOLDS and result.size == 1 and result.dtype.kind == "i":
            return [as_dtype(functools.reduce(_FOLDS[type(op)], inputs[0].flat), result.dtype)]
        known = (function for kind, function in _FUNCTIONS.items() if kind == op)
        if function := operator.pos if isinstance(op, logic.Cast) else next(known, None):
            operands = zip(*(np.broadcast_to(x, result.shape).flat for x in inputs), strict=True)
            return [as_dtype(function(*each), result.dtype) for each in operands]
    except (ArithmeticError, ValueError):  # NumPy has an answer for these
        pass
    return None
