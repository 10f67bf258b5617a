"""The sizes for which a record's conditions hold, and the search for sizes that none covers."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cenote.sizes.numbers import Real, Size, Terms
from cenote.sizes.record import Bounds, Record

# A value for each of a record's free sizes.
Point: TypeAlias = tuple[int, ...]
_Array: TypeAlias = np.ndarray[Any, Any]

LARGEST = 1 << 24
# Conditions on one size repeat with the product of the strides, except where a bound is crossed.
# So this many sizes in a row, from 1 and on both sides of each crossing, show all that can happen.
_RUN = 1 << 12
_MOST_ELEMENTS = 2.0**40
_MOST_POINTS = 1 << 16

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": np.positive,
    "//": np.floor_divide,
    "max": np.maximum,
    "min": np.minimum,
    "+": np.add,
    "*": np.multiply,
    "/": np.true_divide,
    "<": lambda a, b: np.less(a, b).astype(np.int64),
    "floor": lambda real: np.floor(real).astype(np.int64),
    "float": lambda size: np.asarray(size, np.float64),
    "single": lambda real: np.asarray(real, np.float32).astype(np.float64),
}


class WideRecord(Record):
    """Leaves 1 free too. Whether a size outgrows a dtype is decided once, for all sizes.

    Until `learn`, it concludes from its conditions only that a size is large enough. So code that
    takes the same steps leaves the same expressions, even where a size turned out to be 1.
    """

    def __init__(self) -> None:
        super().__init__()
        self._learns, self._written = False, list[Any]()

    def as_text(self, number: Any) -> Any:
        """Pins nothing yet: if the code goes on to raise, the text was only its message."""
        self._written.append(number)
        return number.value

    def pin_text(self) -> None:
        for number in self._written:
            number.pin()

    def new_size(self, name: str, value: int) -> Any:
        return self._free(name, value, 1, LARGEST)

    def learn(self) -> None:
        self._learns = True
        self._answers.clear()  # they may have simpler forms now
        for terms, (low, high, _) in list(self.required.items()):
            self._require(self.size(terms, 0), low, high)

    def _require(self, number: Size, low: float, high: float) -> None:
        if self._learns:
            super()._require(number, low, high)
            return
        self._narrow(self.required, number, low, high)
        if all(factor > 0 for _, factor in number.terms):
            self._narrow(self._known, number, low, math.inf)
        elif all(factor < 0 for _, factor in number.terms):
            self._narrow(self._known, number, -math.inf, high)

    def fits(self, size: Any, low: int, high: int) -> bool:
        return bool(low <= getattr(size, "value", size) <= high)


class _Condition(NamedTuple):
    terms: Terms
    bounds: Bounds
    axes: frozenset[int]

    def met_by(self, values: _Array) -> _Array:
        low, high, holes = self.bounds
        return (low <= values) & (values <= high) & ~np.isin(values, list(holes))


def _atoms_of(operand: Any) -> list[int]:
    if type(operand) is Size:
        return [atom for atoms, _ in operand.terms for atom in atoms]
    return [operand.atom] if type(operand) is Real else []


class Region:
    """Where the conditions hold that a record has now. An *axis* is one of its free sizes."""

    def __init__(self, record: Record) -> None:
        self.point: Point = tuple(size.value for size in record.free)
        self._atoms = record.atoms
        axes: list[frozenset[int]] = []
        for kind, operands, _ in record.atoms:
            parts = (axes[atom] for operand in operands for atom in _atoms_of(operand))
            axes.append(frozenset(operands[1:] if kind == "input" else itertools.chain(*parts)))
        self.conditions = [
            _Condition(terms, bounds, frozenset().union(*(axes[a] for p, _ in terms for a in p)))
            for terms, bounds in record.required.items()
        ]

    def values(self, conditions: Sequence[_Condition], sizes: Sequence[Any]) -> list[_Array]:
        """Of each condition's expression, for a number or an array of them on each axis."""

        def total(terms: Terms, constant: int = 0) -> Any:
            return sum((math.prod(map(atom, atoms), start=n) for atoms, n in terms), constant)

        def operand(number: Any) -> Any:
            if type(number) is Size:
                return total(number.terms, number.constant)
            return atom(number.atom) if type(number) is Real else number

        @functools.cache
        def atom(index: int) -> Any:
            kind, operands, _ = self._atoms[index]
            if kind == "input":
                return np.asarray(sizes[operands[1]], np.int64)
            return _FUNCTIONS[kind](*map(operand, operands))

        with np.errstate(all="ignore"):  # where one divides by 0, an earlier one has failed
            return [total(condition.terms) for condition in conditions]

    def holds(self, sizes: Sequence[Any], only: int | None = None) -> _Array:
        """With `only`, just the conditions on that axis alone."""
        chosen = [c for c in self.conditions if only is None or c.axes == {only}]
        met = map(_Condition.met_by, chosen, self.values(chosen, sizes))
        return functools.reduce(np.logical_and, met, np.ones((), bool))

    def along(self, axis: int, sizes: _Array) -> list[Any]:
        return [sizes if number == axis else n for number, n in enumerate(self.point)]

    def telling_sizes(self, axis: int) -> _Array:
        """Those that show all that the conditions do along an axis."""
        coarse = np.arange(0, LARGEST + 1, _RUN).clip(1)
        chosen = [condition for condition in self.conditions if axis in condition.axes]
        runs = {0, (self.point[axis] - 1) // _RUN}
        values = self.values(chosen, self.along(axis, coarse))
        for (low, high, holes), value in zip((c.bounds for c in chosen), values, strict=True):
            for edge in (low - 0.5, high + 0.5, *holes):
                for run in np.flatnonzero(np.diff(value < edge))[:1].tolist():
                    runs.update(range(max(run - 1, 0), min(run + 2, LARGEST // _RUN)))
        return np.asarray(
            np.add.outer(np.array(sorted(runs)) * _RUN, np.arange(1, _RUN + 1)).ravel()
        )

    def pins(self, axis: int) -> bool:
        sizes = self.telling_sizes(axis)
        return int(self.holds(self.along(axis, sizes), axis).sum()) == 1

    def largest(self, axis: int) -> int | None:
        """None if the axis can grow far, alone or with others."""
        sizes = np.union1d(self.telling_sizes(axis), np.arange(LARGEST - _RUN, LARGEST))
        largest = int(sizes[self.holds(self.along(axis, sizes))].max(initial=self.point[axis]))
        tied = {axis}.union(*(c.axes for c in self.conditions if axis in c.axes))
        grown = [4 * n if number in tied else n for number, n in enumerate(self.point)]
        return None if largest > 64 * self.point[axis] or self.holds(grown) else largest


class Coverage:
    """Regions that are to cover all sizes from 1 to `LARGEST`.

    Along each axis, the sizes that lie in the same regions are one kind. If no condition joins
    axes, one size of each kind, in every combination, settles the question. A condition that does
    is tried on a grid of small, near and very large sizes as well.
    """

    def __init__(self, first: Region) -> None:
        self._centre, self._regions = first.point, list[Region]()
        self._sizes = [np.array([n]) for n in first.point]
        self._kinds = [np.zeros(1, np.int64) for _ in first.point]
        self.add(first)

    def add(self, region: Region) -> None:
        self._regions.append(region)
        for axis, centre in enumerate(self._centre):
            sizes, new = np.union1d(self._sizes[axis], region.telling_sizes(axis)), [region]
            if len(sizes) > len(self._sizes[axis]):
                self._sizes[axis] = sizes[np.argsort(abs(sizes - centre), kind="stable")]
                self._kinds[axis], new = np.zeros_like(sizes), self._regions
            for each in new:
                inside = each.holds(each.along(axis, self._sizes[axis]), axis)
                self._kinds[axis] = np.unique(2 * self._kinds[axis] + inside, return_inverse=True)[
                    1
                ]

    def _points(self) -> _Array:
        """As (axis, point)."""
        pairs = zip(self._sizes, self._kinds, strict=True)
        nearest = [sizes[np.unique(kinds, return_index=True)[1]] for sizes, kinds in pairs]
        grids = [_grid(nearest)]
        joined = {(c.axes, r.point) for r in self._regions for c in r.conditions if len(c.axes) > 1}
        for axes, point in joined:
            near = [point[axis] + step for axis in axes for step in (-1, 0, 1, point[axis])]
            usual = np.array([*range(1, 9), *near, *4 ** np.arange(2, 13)]).clip(1, LARGEST)
            lines = [
                np.union1d(usual, nearest[a]) if a in axes else [n] for a, n in enumerate(point)
            ]
            grid = _grid(lines)
            grids.append(grid[:, grid.prod(0, np.float64) <= _MOST_ELEMENTS])
        return np.concatenate(grids, axis=1)

    def gap(self) -> Point | None:
        """Sizes in no region. They differ from the first region's on few axes, and by little."""
        if not self._centre:
            return None
        points = self._points()
        for region in self._regions:
            points = points[:, ~region.holds(list(points))]
        if not points.size:
            return None
        distances = abs(points - np.array(self._centre)[:, None])
        best = np.lexsort((distances.sum(0), np.count_nonzero(distances, axis=0)))[0]
        return tuple(points[:, best].tolist())

    def unmet(self) -> frozenset[int]:
        """The axes of a condition that rules out one value, for which no sizes were found."""
        for region in self._regions:
            for condition in region.conditions:
                low, high, holes = condition.bounds
                if len(condition.axes) > 1 and (near := [n for n in holes if low <= n <= high]):
                    (values,) = region.values([condition], list(self._points()))
                    if not np.isin(near, values).all():
                        return condition.axes
        return frozenset()


def _grid(lines: Sequence[Any]) -> _Array:
    """Every combination as (axis, point), or a seeded choice if there are too many."""
    if math.prod(map(len, lines)) > _MOST_POINTS * len(lines):
        draw = np.random.default_rng(0)
        return np.array([draw.choice(line, _MOST_POINTS) for line in lines])
    return np.array([part.ravel() for part in np.meshgrid(*lines, indexing="ij")])
