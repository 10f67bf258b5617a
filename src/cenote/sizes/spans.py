"""`range`, for ends that may be free."""

from collections.abc import Iterator
from typing import Any

from cenote.sizes.choices import as_index, is_free, least, most


class Span:
    """Its ends, its step and `length_of` record. All else that a range can do pins them."""

    __slots__ = ("start", "step", "stop")
    __class__ = range  # type: ignore[assignment]

    def __init__(self, start: int, stop: int, step: int) -> None:
        self.start, self.stop, self.step = start, stop, step

    def _pinned(self) -> range:
        return range(self.start, self.stop, self.step)

    def __len__(self) -> int:
        return int(length_of(self))

    def __bool__(self) -> bool:
        return length_of(self) > 0

    def __iter__(self) -> Iterator[int]:
        return iter(self._pinned())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) or not -length_of(self) <= index < length_of(self):
            return self._pinned()[index]
        return self.start + (index + length_of(self) if index < 0 else index) * self.step

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, range) or (length := length_of(self)) != length_of(other):
            return False
        same_step = self.step == other.step or length == 1
        return (self.start == other.start and same_step) or not length

    def __hash__(self) -> int:
        return hash(self._pinned())

    def __repr__(self) -> str:
        return f"range({self.start}, {self.stop}, {self.step})"


def span(start: int, stop: int | None = None, step: int = 1) -> range:
    start, stop = (0, start) if stop is None else (start, stop)
    if is_free(start) or is_free(stop) or is_free(step):
        return Span(start, stop, step)  # type: ignore[return-value]
    return range(start, stop, step)


def length_of(positions: Any) -> int:
    """`len` of a range or a span."""
    if type(positions) is range:
        return len(positions)
    return most(-((positions.start - positions.stop) // positions.step), 0)


def sliced(size: int, part: slice) -> range:
    """`range(size)[part]`."""
    if not any(map(is_free, (size, part.start, part.stop))):
        return range(size)[part]
    step = range(1)[:: part.step].step
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(end: Any, default: int) -> int:
        if end is None:
            return default
        end = as_index(end)
        return least(most(end + size if end < 0 else end, low), high)

    first, last = (low, high) if step > 0 else (high, low)
    return span(clamped(part.start, first), clamped(part.stop, last), step)
