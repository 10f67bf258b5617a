"""Working with sizes in ways that leave no condition, or only the one that is meant."""

import functools
import operator
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from cenote.sizes.numbers import Real, Size

N = TypeVar("N", int, float)


def is_free(number: object) -> bool:
    return type(number) is Size or type(number) is Real


def any_free(shape: Iterable[object]) -> bool:
    """If so, it must stay out of caches: hashing it would pin it."""
    return Size in map(type, shape)


def as_index(number: Any) -> int:
    """`operator.index`, which would pin it."""
    return number if type(number) is Size else operator.index(number)  # type: ignore[return-value]


def hint(number: N) -> N:
    """The number in this run, for a choice that is right at every size and affects only speed."""
    return number.value if is_free(number) else number  # type: ignore[attr-defined]


def pinned(number: N) -> N:
    """The plain number. The plan then serves no other."""
    return number.pin() if is_free(number) else number  # type: ignore[attr-defined]


def surely(a: Any, b: Any) -> bool:
    """Whether two numbers or shapes are equal at every size. For a short cut that may be missed."""
    if type(a) is int is type(b):
        return a == b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(surely, a, b))
    gap = a - b
    return bool(gap.record.bounds(gap) == (0, 0) if type(gap) is Size else gap == 0)


def matches(a: int, b: int) -> bool:
    """`a == b`, for where "no" is safe at every size. Only "yes" leaves a condition."""
    return hint(a) == hint(b) and a == b


def bounds(number: Any) -> tuple[float, float]:
    """The least and the most that it can be, as far as is known without a new condition."""
    return number.record.bounds(number) if type(number) is Size else (number, number)


def plainest(number: int) -> int:
    """The plain number if it can be no other, and else as it is."""
    low, high = bounds(number)
    return int(low) if low == high else number


def fits(number: Any, low: int, high: int) -> bool:
    """`low <= number <= high`, where those are the limits of a dtype."""
    if type(number) is Size:
        return number.record.fits(number, low, high)
    return bool(low <= number <= high)


def _pairwise(name: str, plain: Any, numbers: tuple[Any, ...]) -> Any:
    free = [n for n in numbers if type(n) is Size and n.record.is_open]
    if not free:
        return plain(numbers)
    fixed = [int(n) for n in numbers if not (type(n) is Size and n.record.is_open)]
    apply = functools.partial(free[0].record.apply, name)
    return functools.reduce(apply, [*free, plain(fixed)] if fixed else free)


def least(*numbers: int) -> int:
    """`min`, which would record which one it was."""
    return _pairwise("least", min, numbers)  # type: ignore[no-any-return]


def most(*numbers: int) -> int:
    return _pairwise("most", max, numbers)  # type: ignore[no-any-return]


def clamped_parts(number: Any) -> list[int]:
    """If it is a result of `least` or `most`, all that went into that."""
    if type(number) is not Size:
        return []
    kind, operands, _ = number.record.atoms[number.terms[0][0][0]]
    parts = operands if kind in ("min", "max") else ()
    return [*parts, *(inner for part in parts for inner in clamped_parts(part))]


def single(number: Any) -> Any:
    """Rounded to float32, as a Python float."""
    if is_free(number) and number.record.is_open:
        return number.record.single(number)
    return float(np.float32(number))


def require(holds: bool) -> None:
    """Marks a comparison that is made for the condition that it leaves."""
    assert holds
