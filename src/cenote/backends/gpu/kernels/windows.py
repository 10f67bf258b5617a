"""WGSL functions that say which cells a window holds, and which windows hold a cell.

Positions are row-major, and -1 stands for none.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cenote.backends.buffers import View, dense_strides
from cenote.backends.gpu.lowering import Lowering
from cenote.backends.gpu.sizes import divisor, free
from cenote.errors import UnsupportedError
from cenote.spec import Shape
from cenote.window import AdaptiveAxis, Part, PoolAxis, ceil_div, split

# A wider pooling window is most likely global or adaptive, and differs for each input size.
MAX_FIXED_KERNEL = 11


class Sliding(NamedTuple):
    """`window[i]` slides along `axes[i]` of an input of `shape`."""

    shape: Shape
    window: Sequence[PoolAxis]
    axes: Sequence[int]
    plane: Shape = ()
    """If this is a piece: the sizes of the whole plane, in which it starts at the index `first`."""
    first: int = 0

    def pieces(
        self, lowering: Lowering, views: Sequence[View], axes: Sequence[int]
    ) -> Iterator[tuple[list[View], Sliding]]:
        """The input and then views of the result's shape, cut along `axes` to fit a binding."""
        for piece, sliding in self._cut(lowering, views, axes):
            if sliding.shape == self.shape and sliding.window == self.window:
                yield piece, sliding
            else:
                yield from sliding.pieces(lowering, piece, axes)

    def _cut(
        self, lowering: Lowering, views: Sequence[View], axes: Sequence[int]
    ) -> Iterator[tuple[list[View], Sliding]]:
        if (cut := lowering.bindings.cut(views, axes)) is None:
            yield list(views), self
            return
        axis, ranges = cut
        if axis not in self.axes:
            for kept in ranges:
                yield [view.along(axis, kept) for view in views], self._resized(axis, len(kept))
            return
        whole = self.window[self.axes.index(axis)]
        for part in split(whole, ceil_div(whole.length, len(ranges))):
            cells, windows = range(whole.size)[part.cells], range(whole.length)[part.windows]
            results = [view.along(axis, windows) for view in views[1:]]
            yield [views[0].along(axis, cells), *results], self._part(axis, part)

    def _resized(self, axis: int, size: int) -> Sliding:
        return self._replace(shape=(*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def _part(self, axis: int, part: Part) -> Sliding:
        number, plane = self.axes.index(axis), self._whole_plane
        return self._resized(axis, part.axis.size)._replace(
            window=(*self.window[:number], part.axis, *self.window[number + 1 :]),
            plane=plane,
            first=self.first + part.cells.start * dense_strides(plane)[number],
        )

    @property
    def _whole_plane(self) -> Shape:
        return self.plane or tuple(axis.size for axis in self.window)

    @property
    def result(self) -> Shape:
        lengths = {index: axis.length for index, axis in zip(self.axes, self.window, strict=True)}
        return tuple(lengths.get(index, size) for index, size in enumerate(self.shape))

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.window)

    @property
    def turns(self) -> int:
        """How many windows may hold one cell."""
        return math.prod(map(_turns, self.window))

    @property
    def spelled_taps(self) -> str:
        return self._count("taps", self.taps)

    @property
    def spelled_turns(self) -> str:
        return self._count("turns", self.turns)

    @property
    def _grows(self) -> bool:
        """Whether its windows seem to grow with the input. Others' loops are unrolled."""
        return any(isinstance(a, AdaptiveAxis) or a.kernel > MAX_FIXED_KERNEL for a in self.window)

    def _count(self, name: str, count: int) -> str:
        return free(name, count) if self._grows else f"{count}u"

    def cell_of(self) -> str:
        """`cell_of(point_of(at), tap)`: where in the input the window at `at` has that tap."""
        taps = tuple(axis.kernel for axis in self.window)
        places = list(map(_cell, self._spelled_axes()))
        return self._function("cell_of", self.result, self.shape, taps, places)

    def window_of(self) -> str:
        """`window_of(point_of(at), turn)`: over the `turns`, each window that holds that cell."""
        turns, places = tuple(map(_turns, self.window)), list(map(_window, self._spelled_axes()))
        return self._function("window_of", self.shape, self.result, turns, places)

    def index_of(self) -> str:
        """`index_of(at)`: a cell's position in its plane."""
        lines = _digits("at", "i", _by_size("cells", self.shape))
        steps = zip(self.axes, dense_strides(self._whole_plane), strict=True)
        terms = [f"i{index} * {_signed(f'plane_step{index}', step)}" for index, step in steps]
        total = " + ".join([_signed("plane_first", self.first), *terms])
        return _braced("index_of(at: u32) -> i32", [*lines, f"return {total};"])

    def _spelled_axes(self) -> Iterator[_Spelled]:
        for number, axis in enumerate(self.window):
            yield _Spelled(axis, f"axis{number}", self._grows)

    def _function(
        self, name: str, source: Shape, target: Shape, counts: Shape, places: list[tuple[str, str]]
    ) -> str:
        """On each sliding axis, a place and a condition from the position `i` and the turn `j`.

        `point_of` does the dividing, so that it can be done once for all the turns.
        """
        if max(map(_largest_number, self.window), default=0) >= 2**31:
            raise UnsupportedError(
                "device='gpu': this window's positions are past the limit of 32-bit integers; "
                "use a smaller input, or device='cpu'"
            )
        digits = ", ".join(f"i{index}" for index in range(len(source)))
        parting = [*_digits("at", "i", _by_size("source", source)), f"return Point({digits});"]
        lines = _digits("turn", "j", _by_size("turn", counts) if self._grows else counts)
        lines += ["var found = 0;", "var exists = true;"]
        for index, size in enumerate(target):
            bound = _signed(f"target{index}", size)
            if index not in self.axes:
                lines.append(f"found = found * {bound} + point[{index}];")
                continue
            number = self.axes.index(index)
            place, condition = places[number]
            lines += [
                "{",
                f"    let i = point[{index}];",
                f"    let j = j{number};",
                f"    let place = {place};",
                f"    exists &= (u32(place) < u32({bound})) & ({condition});",
                f"    found = found * {bound} + place;",
                "}",
            ]
        lines.append("return select(-1, found, exists);")
        return "\n\n".join(
            [
                f"alias Point = array<i32, {len(source)}>;",
                _braced("point_of(at: u32) -> Point", parting),
                _braced(f"{name}(point: Point, turn: u32) -> i32", lines),
            ]
        )


class _Spelled(NamedTuple):
    """An axis's numbers in WGSL."""

    axis: PoolAxis
    name: str
    grows: bool

    def number(self, field: str, *, fixed: bool = False) -> str:
        value = getattr(self.axis, field)
        return f"({value})" if fixed and not self.grows else _signed(f"{self.name}_{field}", value)

    def over(self, dividend: str, field: str) -> str:
        """A quotient of a number that is not negative."""
        by = divisor(f"{self.name}_by_{field}", getattr(self.axis, field))
        return f"i32(quotient(u32({dividend}), {by}))"


def _signed(name: str, value: int) -> str:
    return f"bitcast<i32>({free(name, value)})"


def _braced(signature: str, lines: Sequence[str]) -> str:
    return "\n    ".join([f"fn {signature} {{", *lines]) + "\n}"


def _by_size(name: str, shape: Shape) -> list[str]:
    return [divisor(f"{name}{index}", size) for index, size in enumerate(shape)]


def _digits(number: str, prefix: str, bases: Sequence[int | str]) -> list[str]:
    """Lines that name a number's digits, of which the first is not reduced."""
    lines, rest = [], number
    for index in range(len(bases) - 1, 0, -1):
        base, above = bases[index], f"{prefix}_above{index}"
        if isinstance(base, str):
            lines.append(f"let {above} = quotient({rest}, {base});")
            lines.append(f"let {prefix}{index} = i32({rest} - {above} * {base}.x);")
        else:
            lines.append(f"let {above} = {rest} / {max(base, 1)}u;")
            lines.append(f"let {prefix}{index} = i32({rest} % {max(base, 1)}u);")
        rest = above
    return [*lines, f"let {prefix}0 = i32({rest});"]


def _largest_number(axis: PoolAxis) -> int:
    if isinstance(axis, AdaptiveAxis):
        return (axis.size + 2) * (axis.length + 2)
    return axis.length * axis.stride + axis.extent + abs(axis.before) + axis.size


def _cell(spelled: _Spelled) -> tuple[str, str]:
    if isinstance(spelled.axis, AdaptiveAxis):
        size, length = spelled.number("size"), spelled.number("length")
        return spelled.over(
            f"i * {size}", "length"
        ) + " + j", f"place * {length} < (i + 1) * {size}"
    stride, dilation = (spelled.number(field, fixed=True) for field in ("stride", "dilation"))
    return f"i * {stride} + j * {dilation} - {spelled.number('before')}", "true"


def _turns(axis: PoolAxis) -> int:
    if isinstance(axis, AdaptiveAxis):
        return ceil_div(axis.length, axis.size) + 1
    return ceil_div(axis.kernel, axis.stride) if axis.dilation == 1 else axis.kernel


def _window(spelled: _Spelled) -> tuple[str, str]:
    if isinstance(spelled.axis, AdaptiveAxis):
        size, length = spelled.number("size"), spelled.number("length")
        return spelled.over(
            f"i * {length}", "size"
        ) + " + j", f"place * {size} < (i + 1) * {length}"
    padded, stride = f"i + {spelled.number('before')}", spelled.number("stride", fixed=True)
    if spelled.axis.dilation == 1:
        kernel = spelled.number("kernel", fixed=True)
        return f"({padded}) / {stride} - j", f"u32({padded} - place * {stride}) < u32({kernel})"
    start = f"{padded} - j * {spelled.number('dilation', fixed=True)}"
    return f"({start}) / {stride}", f"place * {stride} == {start}"
