"""The expressions and conditions that one planning leaves behind.

Whole numbers are kept as sums of products, with known bounds. That settles most comparisons for
every size, so the conditions that remain are few, and mean something.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from cenote.sizes.numbers import Atom, Real, Size, Terms
from cenote.sizes.wording import describe

# Sizes of 0 and 1 change what broadcasts and what is dense, so they get plans of their own.
# But a first axis is a batch or a count, and often 1: a plan made for more serves that if it can.
LEAST_FREE = 2
MOST_FREE = 1 << 40


class Bounds(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    holes: frozenset[int] = frozenset()


_ANY = Bounds()


def _value(number: Any) -> Any:
    return getattr(number, "value", number)


def _split(number: Any) -> tuple[Terms, int]:
    return (number.terms, number.constant) if type(number) is Size else ((), number)


def _key(number: Any) -> Any:
    """Stands for a number in a dictionary, where a recording one would be pinned."""
    if type(number) in (Size, Real):
        return (id(number),)
    return number.hex() if type(number) is float else number


def _core(terms: Terms) -> tuple[Terms, int]:
    """`terms` as a multiple of terms that share no factor, and of which the first is positive."""
    factor = math.gcd(*(n for _, n in terms)) * (1 if terms[0][1] > 0 else -1)
    return (terms if factor == 1 else tuple((atoms, n // factor) for atoms, n in terms)), factor


def _times(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


class Record:
    """While it is open, in a `with`, its numbers record. Afterwards they act as plain ones."""

    def __init__(self) -> None:
        self.is_open = True
        self.atoms: list[Atom] = []
        self.free: list[Size] = []
        self.shapes: tuple[tuple[int | None, ...], ...] = ()
        """Of the inputs, with None for each of `free`."""
        self.required: dict[Terms, Bounds] = {}
        self._known: dict[Terms, Bounds] = {}  # what is required, and what is so by construction
        self._numbers: dict[Any, Any] = {}
        self._answers: dict[Any, Any] = {}
        self._fixed: dict[int, int] = {}  # atoms that have only one value left
        self._fixed_inputs: list[str] = []
        self._named: dict[tuple[str | None, int], Size] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.is_open = False
        self._answers.clear()

    def input(self, shape: Sequence[int], names: Sequence[str | None]) -> tuple[int, ...]:
        """The next input's shape, in which each size that has a name is free."""
        self._fixed_inputs += [
            f"{name} = {n}" for n, name in zip(shape, names, strict=True) if name and n < LEAST_FREE
        ]
        earlier = dict(self._named)
        sizes = [
            self._free(name, n, LEAST_FREE if axis else 1) if name and n >= LEAST_FREE else n
            for axis, (n, name) in enumerate(zip(shape, names, strict=True))
        ]
        self.shapes += (tuple(None if type(n) is Size else n for n in sizes),)
        for axis, name in enumerate(names):
            if type(size := sizes[axis]) is Size:
                same = earlier.get((name, size.value), size)  # one name is one size, if it can be
                sizes[axis] = self._named[name, size.value] = same if same == size else size
        return tuple(sizes)

    def _free(self, name: str, value: int, low: int, high: int = MOST_FREE) -> Any:
        size = self._whole("input", (name, len(self.free)), value, -math.inf, math.inf)
        self._known[size.terms] = self.required[size.terms] = Bounds(low, high)
        self.free.append(size)
        return size

    def conditions(self) -> tuple[str, ...]:
        lines = (line for item in self.required.items() for line in describe(self.atoms, *item))
        return (*self._fixed_inputs, *lines)

    def keep_within(self, size: Any, factor: int) -> None:
        if type(size) is Size:
            self._require(size, size.value // factor, size.value * factor)

    def fits(self, size: Any, low: int, high: int) -> bool:
        """Whether a size is among the whole numbers that some dtype holds."""
        return bool(low <= size <= high)

    def as_text(self, number: Any) -> Any:
        """The plain number, for a user's code to format."""
        return number.pin()

    def is_fixed(self, size: Any) -> bool:
        low, high = self.bounds(size)
        return low == high

    # Making numbers

    def _atom(self, kind: str, operands: tuple[Any, ...], value: Any) -> tuple[int, bool]:
        """Its number, and whether it is new."""
        key = (kind, *map(_key, operands))
        if is_new := key not in self._numbers:
            self._numbers[key] = len(self.atoms)
            self.atoms.append(Atom(kind, operands, value))
        return self._numbers[key], is_new

    def _whole(
        self, kind: str, operands: tuple[Any, ...], value: int, low: float, high: float
    ) -> Any:
        if low == high:
            return value
        number, is_new = self._atom(kind, operands, value)
        if is_new:
            self._known[(((number,), 1),)] = Bounds(low, high)
        return self.size((((number,), 1),), 0)

    def _real(self, kind: str, operands: tuple[Any, ...], value: float) -> Real:
        number, is_new = self._atom(kind, operands, value)
        if is_new:
            self._numbers["real", number] = Real(self, number, value)
        real: Real = self._numbers["real", number]
        return real

    def size(self, terms: Terms, constant: int) -> Any:
        if not terms:
            return constant
        if (size := self._numbers.get((terms, constant))) is None:
            value = constant
            for atoms, factor in terms:
                value += factor * math.prod([self.atoms[atom].value for atom in atoms])
            size = self._numbers[terms, constant] = Size(self, terms, constant, value)
        return size

    def _sum(self, terms: Iterator[tuple[tuple[int, ...], int]], constant: int) -> Any:
        factors: dict[tuple[int, ...], int] = {}
        pending = list(terms)
        while pending:
            atoms, factor = pending.pop()
            if not atoms:
                constant += factor
            elif len(atoms) == 1 and (atom := self.atoms[atoms[0]]).kind == "sum":
                inner, added = _split(atom.operands[0])
                pending += [((), added * factor), *((a, n * factor) for a, n in inner)]
            else:
                factors[atoms] = factors.get(atoms, 0) + factor
        return self.size(tuple(sorted(item for item in factors.items() if item[1])), constant)

    def _product(self, size: Size) -> tuple[tuple[int, ...], int]:
        """A size as one term. A sum becomes an atom, so that products stay short and divide."""
        if len(size.terms) == 1 and not size.constant:
            return size.terms[0]
        factor = math.gcd(size.constant, *(n for _, n in size.terms))
        factor *= 1 if size.terms[0][1] > 0 else -1
        inner = self.size(tuple((a, n // factor) for a, n in size.terms), size.constant // factor)
        number, _ = self._atom("sum", (inner,), inner.value)
        self._known[(((number,), 1),)] = Bounds(*self.bounds(inner))
        return (number,), factor

    def _float(self, number: Any) -> Any:
        if type(number) is Size:
            return self._real("float", (number,), float(number.value))
        return number if type(number) is Real else float(number)

    def _unrounded(self, real: Any) -> Any:
        """The size that a float is. Exporters take sizes through floats, and back."""
        if type(real) is not Real:
            return None
        kind, operands, _ = self.atoms[real.atom]
        if kind == "*" and type(operands[1]) is float and operands[1] == -1:
            inner = self._unrounded(operands[0])
            return None if inner is None else -inner
        return operands[0] if kind == "float" else None

    def _floats(self, symbol: str, apply: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        a, b = sorted((self._float(a), self._float(b)), key=lambda x: type(x) is float)
        is_neutral = type(b) is float and b == (1 if symbol == "*" else 0)
        if is_neutral and self.atoms[a.atom].kind == "float":
            return a
        return self._real(symbol, (a, b), apply(_value(a), _value(b)))

    # Arithmetic. One operand at least is ours, and the other may be an int or a float.

    def apply(self, name: str, a: Any, b: Any) -> Any:
        """The method of that name. Layers repeat their sums, and an answer stays true."""
        key = name, _key(a), _key(b)
        if (answer := self._answers.get(key)) is None:
            answer = self._answers[key] = getattr(self, name)(a, b)
        return answer

    def add(self, a: Any, b: Any) -> Any:
        if isinstance(a, float) or isinstance(b, float):
            return self._floats("+", operator.add, a, b)
        (first, c), (second, d) = _split(a), _split(b)
        if not (first and second):
            return self.size(first or second, c + d)
        return self._sum(iter((*first, *second)), c + d)

    def subtract(self, a: Any, b: Any) -> Any:
        return a + -b

    def multiply(self, a: Any, b: Any) -> Any:
        if isinstance(a, float) or isinstance(b, float):
            return self._floats("*", operator.mul, a, b)
        a, b = (b, a) if type(a) is int else (a, b)
        if type(b) is int:
            return self.size(tuple([(atoms, n * b) for atoms, n in a.terms if b]), a.constant * b)
        (first, m), (second, n) = self._product(a), self._product(b)
        return self.size(((tuple(sorted(first + second)), m * n),), 0)

    def divide(self, a: Any, b: Any) -> Any:
        if type(b) in (int, float) and b == 1:
            return self._float(a)
        if type(b) is Size and b == 0:
            raise ZeroDivisionError("division by zero")
        a, b = self._float(a), self._float(b)
        return self._real("/", (a, b), _value(a) / _value(b))

    def quotient(self, a: Any, b: Any) -> Any:
        if isinstance(a, float) or isinstance(b, float):
            return _pin(a) // _pin(b)
        value = _value(a) // _value(b)
        if type(b) is int:
            return self._by_number(a, b) if b > 0 else -a // -b
        if b <= 0 and b < 0:  # either way it is now known not to be 0
            return -a // -b
        if type(a) is Size:
            (above, m), (below, n), left = self._product(a), self._product(b), []
            rest = list(above)
            for atom in below:
                rest.remove(atom) if atom in rest else left.append(atom)
            if len(left) < len(below):
                a, b = (
                    self._sum(iter([(tuple(rest), m)]), 0),
                    self._sum(iter([(tuple(left), n)]), 0),
                )
                return a // b
        (low, high), (least, _) = self.bounds(a), self.bounds(b)
        if low >= 0 and high < least:
            return 0
        least = max(least, 1)
        return self._whole(
            "//", (a, b), value, min(_over(low, least), 0), max(_over(high, least), 0)
        )

    def _by_number(self, a: Size, divisor: int) -> Any:
        whole = tuple((atoms, n // divisor) for atoms, n in a.terms if not n % divisor)
        rest = tuple((atoms, n) for atoms, n in a.terms if n % divisor)
        if not rest:
            return self.size(whole, a.constant // divisor)
        shared = math.gcd(divisor, *(n for _, n in rest))
        sign, divisor, constant = (
            1 if rest[0][1] > 0 else -1,
            divisor // shared,
            a.constant // shared,
        )
        if sign < 0:  # rounding down a negative is rounding up its opposite
            constant = divisor - 1 - constant
        carried, constant = divmod(constant, divisor)
        inner = self.size(tuple((atoms, sign * n // shared) for atoms, n in rest), constant)
        atom, (low, high) = self.atoms[inner.terms[0][0][0]], self.bounds(inner)
        is_nested = atom.kind == "//" and type(atom.operands[1]) is int
        if is_nested and inner.terms == ((inner.terms[0][0][:1], 1),):  # as after two strides
            above, below = atom.operands
            part = (above + constant * below) // (below * divisor)
        else:
            part = self._whole("//", (inner, divisor), inner.value // divisor, -math.inf, math.inf)
        if (low := _over(low, divisor)) == (high := _over(high, divisor)):
            part = int(low)
        self._narrow(self._known, part, low, high)
        if type(part) is Size:
            self._narrow(self._known, inner - part * divisor, 0, divisor - 1)
        return self.size(whole, 0) + sign * (part + carried)

    def remainder(self, a: Any, b: Any) -> Any:
        if isinstance(a, float) or isinstance(b, float):
            return _pin(a) % _pin(b)
        return a - a // b * b

    def floor(self, real: Real) -> Any:
        if (size := self._unrounded(real)) is not None and self.fits(size, -(2**53), 2**53):
            return size
        return self._whole("floor", (real,), math.floor(real.value), -math.inf, math.inf)

    def single(self, number: Any) -> Real:
        real: Real = self._float(number)
        if (size := self._unrounded(real)) is not None and self.fits(size, -(2**24), 2**24):
            return real
        return self._real("single", (real,), float(np.float32(real.value)))

    def most(self, a: Any, b: Any) -> Any:
        low, high = self.bounds(a - b)
        if low >= 0 or high <= 0:
            return a if low >= 0 else b
        bounds = map(max, self.bounds(a), self.bounds(b))
        result = self._whole("max", (a, b), max(_value(a), _value(b)), *bounds)
        self._narrow(self._known, result - a, 0, math.inf)
        self._narrow(self._known, result - b, 0, math.inf)
        return result

    def least(self, a: Any, b: Any) -> Any:
        low, high = self.bounds(a - b)
        if low >= 0 or high <= 0:
            return b if low >= 0 else a
        bounds = map(min, self.bounds(a), self.bounds(b))
        result = self._whole("min", (a, b), min(_value(a), _value(b)), *bounds)
        self._narrow(self._known, a - result, 0, math.inf)
        self._narrow(self._known, b - result, 0, math.inf)
        return result

    # Comparing

    def bounds(self, number: Any) -> tuple[float, float]:
        """The least and the most that it can be, wherever the conditions so far hold."""
        if type(number) is not Size:
            return number, number
        low: float = number.constant
        high = low
        for atoms, factor in number.terms:
            term: tuple[float, float] = (factor, factor)
            for atom in atoms:
                term = _times(term, self._known[(((atom,), 1),)][:2])
            low, high = low + term[0], high + term[1]
        core, factor = _core(number.terms)
        known = self._known.get(core, _ANY)[:2]
        if len(core) > 1 and (shared := [a for a in core[0][0] if all(a in p for p, _ in core)]):
            # Such as h * w - w, which is w * (h - 1).
            rest = self._sum(((_without(atoms, shared[0]), n) for atoms, n in core), 0)
            product = _times(self._known[(((shared[0],), 1),)][:2], self.bounds(rest))
            known = max(known[0], product[0]), min(known[1], product[1])
        known = _times((factor, factor), known)
        return max(low, known[0] + number.constant), min(high, known[1] + number.constant)

    def _narrow(self, facts: dict[Terms, Bounds], number: Any, low: float, high: float) -> None:
        if type(number) is not Size:
            return
        core, factor = _core(number.terms)
        low, high = low - number.constant, high - number.constant
        if factor < 0:
            low, high, factor = -high, -low, -factor
        old = facts.get(core, _ANY)
        low, high = max(old.low, -_over(-low, factor)), min(old.high, _over(high, factor))
        facts[core] = Bounds(low, high, old.holes)

    def _require(self, number: Size, low: float, high: float) -> None:
        for facts in (self._known, self.required):
            self._narrow(facts, number, low, high)
        ((first, *others), _), *more = core = _core(number.terms)[0]
        if not others and not more and self._known[core].low == self._known[core].high:
            self._fixed[first] = self.atoms[first].value

    def reduced(self, number: Any) -> Any:
        """The same number, without the atoms that conditions have fixed since it was made."""
        fixed = self._fixed
        if not fixed or type(number) is not Size:
            return number
        if not any(atom in fixed for atoms, _ in number.terms for atom in atoms):
            return number
        terms = (
            (
                tuple(a for a in atoms if a not in fixed),
                n * math.prod(fixed.get(a, 1) for a in atoms),
            )
            for atoms, n in number.terms
        )
        return self.reduced(self._sum(terms, number.constant))

    def at_most(self, a: Any, b: Any) -> bool:
        if isinstance(a, float) or isinstance(b, float):
            return not self.less(b, a) and not math.isnan(_value(a) + _value(b))
        gap = b - a
        low, high = self.bounds(gap)
        if low < 0 <= high:
            self._require(gap, *((0, math.inf) if gap.value >= 0 else (-math.inf, -1)))
        return bool(_value(gap) >= 0)

    def less(self, a: Any, b: Any) -> bool:
        if not (isinstance(a, float) or isinstance(b, float)):
            return bool(a + 1 <= b)
        if type(a) is Size and type(b) is float and math.isfinite(b):
            return bool(a < math.ceil(b))
        if type(b) is Size and type(a) is float and math.isfinite(a):
            return bool(math.floor(a) < b)
        a, b = self._float(a), self._float(b)
        return bool(self._whole("<", (a, b), int(_value(a) < _value(b)), 0, 1) >= 1)

    def equal(self, a: Any, b: Any) -> bool:
        if isinstance(a, float) or isinstance(b, float):
            return self.at_most(a, b) and self.at_most(b, a)
        gap = a - b
        low, high = self.bounds(gap)
        if low == high or not low <= 0 <= high:
            return low == high == 0
        if gap.value == 0:
            self._require(gap, 0, 0)
        elif low == 0 or high == 0:
            self._require(gap, *((1, math.inf) if low == 0 else (-math.inf, -1)))
        else:
            core, factor = _core(gap.terms)
            if not gap.constant % factor:
                old = self.required.get(core, _ANY)
                self.required[core] = old._replace(holes=old.holes | {-gap.constant // factor})
        return bool(gap.value == 0)


def _without(atoms: tuple[int, ...], atom: int) -> tuple[int, ...]:
    index = atoms.index(atom)
    return atoms[:index] + atoms[index + 1 :]


def _over(bound: float, divisor: float) -> float:
    return bound if math.isinf(bound) else bound // divisor


def _pin(number: Any) -> Any:
    return number.pin() if type(number) in (Size, Real) else number
