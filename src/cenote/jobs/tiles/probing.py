"""Asking a model for its graph at sizes of our choosing. Nothing is compiled or run."""

from collections.abc import Iterable, Iterator, Mapping

from cenote.errors import CenoteError
from cenote.graph import Graph
from cenote.jobs.tiles.reach import Reach
from cenote.runtime.planner import Planner
from cenote.spec import Shape, Spec

# Sides that most networks take, and that leave several cells after all their strides; by the
# number of spatial axes. The whole array's may be too large even to ask about.
_SIDES = {1: (1 << 16, 6**6), 2: (1024, 864, 256), 3: (256, 216, 64)}


class Prober:
    """Starts from a `shape` that the model takes, and varies one axis at a time."""

    def __init__(self, planner: Planner, whole: Spec) -> None:
        self._planner, self._dtype = planner, whole.dtype
        declared = planner.source.inputs[0].shape or ("",) * whole.ndim
        self.fixed = {axis: n for axis, n in enumerate(declared) if not isinstance(n, str)}
        self._graphs: dict[Shape, Graph] = {}
        if len(declared) != whole.ndim:
            self._graph(whole.shape)  # for the refusal that a call would get
        self.shape = self._first_taken(self._guesses(whole.shape))

    def _guesses(self, whole: Shape) -> Iterator[Shape]:
        """The channels are second or last, and there the array's own size must stay."""
        for side in _SIDES.get(len(whole) - 2, _SIDES[3]):
            for channels in sorted(
                {1, len(whole) - 1} & set(range(len(whole))), key=whole.__getitem__
            ):
                guess = {0: 1, channels: whole[channels]} | self.fixed
                yield tuple(guess.get(axis, side) for axis in range(len(whole)))
        yield from (spec.shape for spec in self._planner.source.example or ())
        yield tuple(self.fixed.get(axis, size) for axis, size in enumerate(whole))

    def _first_taken(self, shapes: Iterable[Shape]) -> Shape:
        for shape in shapes:
            try:
                self._graph(shape)
            except CenoteError as error:
                refusal = error
            else:
                return shape
        raise refusal

    def _graph(self, shape: Shape) -> Graph:
        if shape not in self._graphs:
            self._graphs[shape] = self._planner.graph([Spec(shape, self._dtype)])
        return self._graphs[shape]

    def _shape(self, sizes: Mapping[int, int]) -> Shape:
        return tuple(sizes.get(axis, size) for axis, size in enumerate(self.shape))

    def graph(self, sizes: Mapping[int, int]) -> Graph:
        return self._graph(self._shape(sizes))

    def reach(self, axis: int, size: int | None = None) -> Reach:
        return Reach(self.graph({axis: size or self.shape[axis]}), axis)

    def require_fixed(self, whole: Shape, axes: Iterable[int]) -> None:
        """Refuse the array as a call would, if the model takes another size on one of `axes`."""
        if any(self.fixed.get(axis, whole[axis]) != whole[axis] for axis in axes):
            self._graph(whole)

    def takes(self, axis: int, size: int) -> bool:
        try:
            self.graph({axis: size})
        except CenoteError:
            return False
        return True

    def taken(self, axis: int, least: int, tries: int) -> int:
        """The first of so many sizes, from `least` up, that the model takes."""
        return self._first_taken(self._shape({axis: least + more}) for more in range(tries))[axis]
