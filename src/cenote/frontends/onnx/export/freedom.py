"""Which sizes a file can leave free.

A trace with free sizes gives a draft, and the conditions under which that is right. Wherever one
fails, the model is traced again. If it refuses those sizes, or gives what the draft gives, the
conditions of that trace are covered too. So it goes on until every size is covered. If the model
does something else, an axis is fixed at the example's size, and all starts again.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cenote.errors import ArgumentError, DeviceError, UnsupportedError
from cenote.frontends.onnx.export.drafts import Draft
from cenote.frontends.onnx.export.sameness import same_on_empty_input
from cenote.graph import Source
from cenote.sizes import hint, pinned, surely
from cenote.sizes.regions import Coverage, Point, Region, WideRecord
from cenote.spec import Spec

# For one draft. A U-Net takes about twenty, most of which end early in a refusal.
MAX_TRACES = 200
# One that covers just its own size counts as this many, since more of them seldom end the search.
_BLIND_TRACE = 10
_NEEDS_A_NUMBER = "the model's code needs it as a plain number"


class _Axis(NamedTuple):
    name: str
    is_named: bool
    places: tuple[tuple[int, int], ...]
    """Each is an input's number and one of its axes."""
    example: int


class _Trace(NamedTuple):
    draft: Draft
    record: WideRecord
    specs: Sequence[Spec]
    outputs: Sequence[Spec]
    region_of_code: Region
    """Before the graph was spelled."""


def _open_axes(source: Source, example: Sequence[Spec]) -> list[_Axis]:
    axes: list[_Axis] = []
    for index, (port, spec) in enumerate(zip(source.inputs, example, strict=True)):
        earlier = {(axis.name, axis.example): number for number, axis in enumerate(axes)}
        for place, name in enumerate(port._size_names(spec.ndim)):
            if name is None or not (size := spec.shape[place]):
                continue
            if (number := earlier.pop((name, size), None)) is None:
                axes.append(_Axis(name, name in (port.shape or ()), ((index, place),), size))
            else:
                axes[number] = axes[number]._replace(places=(*axes[number].places, (index, place)))
    return axes


def _moved(point: Point, changes: dict[int, int]) -> Point:
    return tuple(changes.get(number, size) for number, size in enumerate(point))


class Search:
    def __init__(self, source: Source, example: Sequence[Spec]) -> None:
        self._source, self._example = source, example
        self._axes = _open_axes(source, example)
        self._centre: Point = tuple(axis.example for axis in self._axes)
        self._moves_left = 2 * len(self._axes)
        self._traces_left = MAX_TRACES
        self.reasons: list[str] = []
        """Why each axis is fixed for which the model takes other sizes too."""

    def draft(self) -> Draft:
        while True:  # each round that fails leaves fewer axes, or fewer moves
            if (trace := self._first_trace()) and self._is_open(trace) and self._covers(trace):
                return trace.draft

    # Tracing

    def _specs(self, sizes: Sequence[int]) -> list[Spec]:
        chosen = {p: n for axis, n in zip(self._axes, sizes, strict=True) for p in axis.places}
        return [
            Spec(tuple(chosen.get((index, i), n) for i, n in enumerate(x.shape)), x.dtype)
            for index, x in enumerate(self._example)
        ]

    def _free_specs(self, record: WideRecord, point: Point) -> list[Spec]:
        return self._specs(list(map(record.new_size, (axis.name for axis in self._axes), point)))

    def _traced(self, record: WideRecord, specs: Sequence[Spec]) -> _Trace:
        graph = self._source.graph(specs)
        record.pin_text()
        region = Region(record)
        names = [axis.name if axis.is_named else None for axis in self._axes]
        draft = Draft(graph, self._source.output_names, record, names)
        return _Trace(draft, record, specs, [y.spec for y in graph.outputs], region)

    def _trace(self, point: Point) -> _Trace:
        record = WideRecord()
        return self._traced(record, self._free_specs(record, point))

    def _refuses(self, point: Point) -> bool:
        try:
            self._source.graph(self._specs(point))
        except (UnsupportedError, DeviceError, MemoryError):  # these say nothing of the model
            return False
        except Exception:  # a user's code may raise anything
            return True
        return False

    # Narrowing

    def _fix(self, reasons: dict[int, str | None]) -> None:
        for number, reason in reasons.items():
            if reason:
                name, _, _, size = self._axes[number]
                self.reasons.append(f"{name} is fixed at {size}, since {reason}")
        self._restart([axis for number, axis in enumerate(self._axes) if number not in reasons])

    def _restart(self, axes: list[_Axis]) -> None:
        self._axes, self._centre = axes, tuple(axis.example for axis in axes)
        self._moves_left = 2 * len(axes)

    def _first_trace(self) -> _Trace | None:
        try:
            return self._trace(self._centre)
        except Exception as error:  # a user's code may need a real int
            if not self._axes:
                raise
            is_ours = isinstance(error, UnsupportedError)
            failure = str(error) if is_ours else f"a free size gives {error!r}"
        self._traced(WideRecord(), self._example)  # raises, if free sizes were not the cause
        numbers = range(len(self._axes))[::-1]
        self._fix({next(filter(self._traces_without, numbers), numbers[0]): failure})
        return None

    def _traces_without(self, fixed: int) -> bool:
        record = WideRecord()
        sizes = [
            axis.example if number == fixed else record.new_size(axis.name, axis.example)
            for number, axis in enumerate(self._axes)
        ]
        try:
            self._traced(record, self._specs(sizes))
        except Exception:
            return False
        return True

    def _is_open(self, trace: _Trace) -> bool:
        """Else it joins two axes that must be equal, or fixes those that cannot grow."""
        if pair := next(self._equal_axes(trace), None):
            first, second = (self._axes[number] for number in pair)
            joined = first._replace(places=first.places + second.places)
            self._restart([joined if a is first else a for a in self._axes if a is not second])
            return False
        region, reasons = Region(trace.record), dict[int, str | None]()
        for number, size in enumerate(self._centre):
            if (largest := region.largest(number)) is None:
                continue
            larger = (_moved(self._centre, {number: n}) for n in (2 * size, largest + 1))
            smaller = [_moved(self._centre, {number: size - 1})] * (
                region.pins(number) and size > 1
            )
            if all(map(self._refuses, (*larger, *smaller))):
                reasons[number] = None
            elif size > 1 and trace.region_of_code.pins(number):
                reasons[number] = _NEEDS_A_NUMBER
            elif size > 1 and trace.region_of_code.largest(number) is None:
                ops = ", ".join(trace.draft.narrowing) or "a layer"
                reasons[number] = f"ONNX has no form of {ops} that takes any size"
        if reasons:
            self._fix(reasons)
        return not reasons

    def _equal_axes(self, trace: _Trace) -> Iterator[tuple[int, int]]:
        """The same axis of two inputs. One name for both says so."""
        for a, b in itertools.combinations(range(len(self._axes)), 2):
            (first, axis), (second, other) = self._axes[a].places[0], self._axes[b].places[0]
            size, free = self._centre[a], trace.record.free
            if (
                first != second
                and axis == other
                and surely(free[a], free[b])
                and self._refuses(_moved(self._centre, {a: 2 * size, b: 3 * size}))
                and not self._refuses(_moved(self._centre, {a: 2 * size, b: 2 * size}))
            ):
                yield a, b

    # Covering

    def _covers(self, first: _Trace) -> bool:
        """Else it fixes an axis, or moves to where the model's form is more general."""
        coverage = Coverage(Region(first.record))
        self._traces_left = MAX_TRACES
        while (point := coverage.gap()) and self._traces_left > 0:
            self._traces_left -= 1
            if (region := self._harmless(first, point)) is None:
                return False
            coverage.add(region)
        if point or (unmet := coverage.unmet()):
            number = self._blamed(point) if point else max(unmet)
            self._fix(
                {number: "it could not be shown that the model's other sizes give the same graph"}
            )
            return False
        empty = (_moved(self._centre, {number: 0}) for number in range(len(self._axes)))
        if point := next((p for p in empty if not self._serves_empty(first.draft, p)), None):
            self._fix_for(point)
        return point is None

    def _blamed(self, point: Point) -> int:
        return max(n for n, size in enumerate(point) if size != self._centre[n])

    def _fix_for(self, point: Point) -> None:
        # The centre may have moved, and then the example is where the trouble is.
        number, pairs = self._blamed(point), zip(self._axes, point, self._centre, strict=True)
        where = " and ".join(f"{axis.name} is {n}" for axis, n, usual in pairs if n != usual)
        self._fix({number: f"the model does something else where {where}"})

    def _harmless(self, first: _Trace, point: Point) -> Region | None:
        """Sizes around `point` that the model refuses, or for which the first draft is right."""
        # Plain sizes go first. That has a PyTorch module traced for them, which pins free ones.
        record, is_refused = WideRecord(), self._refuses(point)
        try:
            other = self._traced(record, self._free_specs(record, point))
        except Exception:
            if is_refused:
                return self._refused(first.draft, Region(record))
        else:
            number, region = self._blamed(point), Region(record)
            if region.pins(number) and Region(first.record).pins(number):
                self._fix({number: _NEEDS_A_NUMBER})
                return None
            if _serves(first.draft, other):
                return Region(record)
            if self._moves_left and _serves(other.draft, first):
                self._centre, self._moves_left = point, self._moves_left - 1
                return None
        self._fix_for(point)
        return None

    def _refused(self, draft: Draft, region: Region) -> Region:
        """Code may refuse with no record of why, as PyTorch does when it runs on plain sizes.

        Then the file's refusal counts if it has one, and else only the sizes that were changed.
        """
        numbers = range(len(self._axes))
        if not region.holds(self._centre) and not all(map(region.pins, numbers)):
            return region
        record = WideRecord()
        try:
            draft.read(self._free_specs(record, region.point))
        except ArgumentError:
            return Region(record)
        record = WideRecord()
        sizes = map(record.new_size, (axis.name for axis in self._axes), region.point)
        for size, usual in zip(sizes, self._centre, strict=True):
            if hint(size) != usual:
                pinned(size)
        self._traces_left -= _BLIND_TRACE
        return Region(record)

    def _serves_empty(self, draft: Draft, point: Point) -> bool:
        """No trace leaves 0 free, so it is tried by itself. The file may refuse it."""
        specs = self._specs(point)
        try:
            graphs = draft.read(specs), self._source.graph(specs)
        except Exception:
            return True
        return same_on_empty_input(*graphs)


def _serves(draft: Draft, other: _Trace) -> bool:
    try:
        if not draft.serves_for(other.draft, other.specs):
            return False
    except (ArgumentError, DeviceError, UnsupportedError):  # the file refuses what the model takes
        return False
    draft.allow(other.outputs, other.record.free)  # type: ignore[arg-type]
    return True
