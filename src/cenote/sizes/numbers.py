"""`Size` and `Real`: Python's operators on numbers that record. `Record` does the algebra."""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from cenote.sizes.record import Record

# A sum of products: each product is some atoms, by their numbers, and a whole factor.
Terms: TypeAlias = tuple[tuple[tuple[int, ...], int], ...]


class Atom(NamedTuple):
    """What the algebra does not look into. Its operands are older than it."""

    kind: str
    operands: tuple[Any, ...]
    value: Any


def _arithmetic(name: str, plain: Callable[[Any, Any], Any], *, swapped: bool = False) -> Any:
    def method(self: Number, other: Any) -> Any:
        record = self.record
        if type(other) is not int and getattr(other, "record", None) is not record:
            if isinstance(other, np.ndarray | np.floating):  # which keep their own dtypes
                return plain(other, self.pin()) if swapped else plain(self.pin(), other)
            if not isinstance(other, numbers.Real):
                return NotImplemented
            other = int(other) if isinstance(other, numbers.Integral) else float(other)
        a, b = (other, self) if swapped else (self, other)
        if not record.is_open:
            return plain(getattr(a, "value", a), getattr(b, "value", b))
        a, b = record.reduced(a), record.reduced(b)
        if type(a) in (int, float) and type(b) in (int, float):
            return plain(a, b)
        return record.apply(name, a, b)

    return method


def _pinning(function: Callable[..., Any], *, swapped: bool = False) -> Any:
    def method(self: Number, *others: Any) -> Any:
        return function(*others, self.pin()) if swapped else function(self.pin(), *others)

    return method


class Number:
    __slots__ = ("record", "value")
    __array_priority__ = 100  # or a NumPy integer on the left would ask for our number

    record: Record
    value: Any

    def pin(self) -> Any:
        """The plain number, which the plan then requires."""
        if self.record.is_open:
            self.record.equal(self, self.value)
        return self.value

    __add__ = _arithmetic("add", operator.add)
    __radd__ = _arithmetic("add", operator.add, swapped=True)
    __sub__ = _arithmetic("subtract", operator.sub)
    __rsub__ = _arithmetic("subtract", operator.sub, swapped=True)
    __mul__ = _arithmetic("multiply", operator.mul)
    __rmul__ = _arithmetic("multiply", operator.mul, swapped=True)
    __truediv__ = _arithmetic("divide", operator.truediv)
    __rtruediv__ = _arithmetic("divide", operator.truediv, swapped=True)
    __floordiv__ = _arithmetic("quotient", operator.floordiv)
    __rfloordiv__ = _arithmetic("quotient", operator.floordiv, swapped=True)
    __mod__ = _arithmetic("remainder", operator.mod)
    __rmod__ = _arithmetic("remainder", operator.mod, swapped=True)
    __eq__ = _arithmetic("equal", operator.eq)
    __lt__ = _arithmetic("less", operator.lt)
    __gt__ = _arithmetic("less", operator.lt, swapped=True)
    __le__ = _arithmetic("at_most", operator.le)
    __ge__ = _arithmetic("at_most", operator.le, swapped=True)
    __hash__ = _pinning(hash)
    __float__ = _pinning(float)
    __round__ = _pinning(round)
    __pow__ = _pinning(pow)
    __rpow__ = _pinning(pow, swapped=True)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.pin(), dtype)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self.value), (self.pin(),)

    def __deepcopy__(self, memo: object) -> Any:
        return self

    def _shown(self) -> Any:
        """Our own text is only for messages. A user's code might compute with it."""
        reader = sys._getframe(2).f_globals.get("__name__", "")
        return self.value if reader.startswith("cenote.") else self.record.as_text(self)

    def __repr__(self) -> str:
        return repr(self._shown())

    def __format__(self, form: str) -> str:
        return format(self._shown(), form)


class Size(Number):
    """A whole number: `terms + constant`. Equal expressions are one object."""

    __slots__ = ("constant", "terms")

    def __init__(self, record: Record, terms: Terms, constant: int, value: int) -> None:
        self.record, self.terms, self.constant, self.value = record, terms, constant, value

    # `isinstance(size, int)` holds, but C code cannot read the number without asking.
    __class__ = int  # type: ignore[assignment]

    __index__ = __int__ = _pinning(int)
    __and__ = __rand__ = _pinning(operator.and_)
    __or__ = __ror__ = _pinning(operator.or_)
    __xor__ = __rxor__ = _pinning(operator.xor)
    __rlshift__ = _pinning(operator.lshift, swapped=True)
    __rrshift__ = _pinning(operator.rshift, swapped=True)
    bit_length = _pinning(int.bit_length)
    __floor__ = __ceil__ = __trunc__ = Number.__pos__

    def __invert__(self) -> Any:
        return -1 - self

    def __lshift__(self, bits: int) -> Any:
        return self * (1 << bits)

    def __rshift__(self, bits: int) -> Any:
        return self // (1 << bits)


class Real(Number):
    """A float, with the rounding that Python gives each step."""

    __slots__ = ("atom",)

    def __init__(self, record: Record, atom: int, value: float) -> None:
        self.record, self.atom, self.value = record, atom, value

    __class__ = float  # type: ignore[assignment]

    is_integer = _pinning(float.is_integer)

    def __floor__(self) -> Any:
        return self.record.floor(self) if self.record.is_open else math.floor(self.value)

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def __trunc__(self) -> Any:
        return math.ceil(self) if self < 0 else math.floor(self)

    def __int__(self) -> int:
        return operator.index(math.trunc(self))
