"""Small windows, in registers.

The kernel walks along one axis. At each new cell it merges what the window has across the axes
before that one, once, and keeps the result for all the windows that overlap there. With many
channels it walks along a row, with channels in the lanes. With few it walks down a *strip* of
columns, and shuffles finish each window: 16 columns give 14 windows of 3, with nothing carried
from strip to strip.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cenote.backends.cpu.codegen import I64, Count, Pointer, Type, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.pooling.folds import (
    Fold,
    Folder,
    Running,
    State,
    attempts,
    shuffled,
)
from cenote.backends.cpu.kernels.pooling.layout import (
    MANY_CHANNELS,
    Pooling,
    ceil_power_of_two,
    floor_power_of_two,
)
from cenote.backends.cpu.kernels.pooling.spans import (
    Span,
    flat_index,
    forms_of,
    lanes_between,
    read_window,
)
from cenote.sizes import hint, most
from cenote.window import Axis, ceil_div

# The most loads that one step may unroll, for each register of lanes.
MAX_STEP_LOADS = 18
# With many channels, taller windows of stride 1 reload too much: the wide kernel takes them.
MAX_OVERLAPPING_ROWS = 5
MAX_KERNEL = 16
# The most registers side by side, and the least share of a strip's columns that yield windows.
MAX_WAYS = 4
MIN_STRIP_YIELD = 0.6
# About how much input a unit covers: its strips share lines, which should stay in the L1 cache.
UNIT_BYTES = 16 << 10
# A walk is at least this many windows, and this many times the cells that it rereads to start.
MIN_WALK, MIN_WALK_PER_KEPT = 16, 8
# Long rows can all fall into one set of the cache, so a walk down them stays within its ways.
MIN_WALK_DOWN = 8
UNIT_STRIPS = 32
# With many channels, inputs larger than this come from beyond the L2 cache and are prefetched.
PREFETCH_FROM_BYTES = 4 << 20


class Taps(NamedTuple):
    """What is compiled in of an axis. Sizes and pads are arguments."""

    kernel: int
    stride: int
    dilation: int

    @classmethod
    def of(cls, axis: Axis) -> Taps:
        return cls(axis.kernel, axis.stride, axis.dilation)

    @property
    def kept(self) -> int:
        """How many cells a window shares with the one before."""
        return max(self.kernel - self.stride, 0) if self.dilation == 1 else 0


class Strip(NamedTuple):
    """How the lanes of a row's piece become `windows` results of `channels` lanes each."""

    taps: Taps
    channels: int
    windows: int

    @property
    def lanes(self) -> int:
        return ceil_power_of_two(self.windows * self.channels)

    def finish(self, folder: Folder, columns: State) -> State:
        (kernel, stride, dilation), width = self.taps, columns[0].lanes
        step = dilation * self.channels
        pairs = itertools.product(range(self.windows), range(self.channels))
        starts = [window * stride * self.channels + channel for window, channel in pairs]
        unused = [-1] * (self.lanes - len(starts))

        def pick(state: State, tap: int) -> State:
            if stride == 1 and self.lanes == width:
                return shifted(state, tap)
            return shuffled(state, [start + tap * step for start in starts] + unused)

        def shifted(state: State, cells: int) -> State:
            return shuffled(state, [(lane + cells * step) % width for lane in range(width)])

        if kernel > 3 and stride < 4:
            return pick(folder.doubled(columns, kernel, shifted), 0)
        return folder.merge(*(pick(columns, tap) for tap in range(kernel)))


class _Line(NamedTuple):
    """The cells that one tap of the earlier axes meets along the walk."""

    start: Pointer
    step: Val
    place: Val


@dataclass(frozen=True)
class SlidingPool(Kernel):
    fold: Fold
    across: tuple[Taps, ...]
    along: Taps
    strip: Strip | None
    lanes: int
    prefetched: int
    """How many of the last lines are fetched `ahead`."""

    def __str__(self) -> str:
        return f"sliding {self.fold}, {self.lanes} {'columns' if self.strip else 'channels'}"

    def emit(self, k: KernelBuilder) -> None:
        axes = (*self.across, self.along, *([self.strip.taps] if self.strip else []))
        spans = [
            span._replace(
                kernel=k.index(taps.kernel),
                stride=k.index(taps.stride),
                dilation=k.index(taps.dilation),
            )
            for span, taps in zip(read_window(k, forms_of(axes)), axes, strict=True)
        ]
        rank, (group, walk, strips) = len(self.across), k["unit"]
        along, lengths = spans[rank], [span.length for span in spans]
        padding = k.stack(k["x"].dtype, self.lanes)
        if self.across:
            padding.store(k.const(Type.of(padding.dtype, self.lanes), self.fold.identity))
        grid = [k.ceil_div(along.length, walk), k.ceil_div(strips, UNIT_STRIPS)]
        with k.units() as unit:
            batch, *row, band, piece = k.unravel(unit, [k["outer"], *lengths[:rank], *grid])
            windows = band * walk, k.minimum((band + 1) * walk, along.length)
            outers = batch * group, k.minimum((batch + 1) * group, k["outer"])
            numbers = piece * UNIT_STRIPS, k.minimum((piece + 1) * UNIT_STRIPS, strips)
            row_counts = list(map(Span.divisor, spans, row))
            for folder in attempts(k, self.fold, self.lanes):
                with k.loop(*numbers, nonempty=True) as number:
                    lanes = (
                        _Columns(folder, self.lanes, number, self.strip, spans[-1], numbers[1])
                        if self.strip
                        else _Channels(folder, self.lanes, number)
                    )
                    with k.loop(*outers, nonempty=True) as outer:
                        lines = list(self._lines(folder, spans, outer, row, lanes.offset, padding))
                        for window, state in self._walk(folder, along, windows, lines, lanes):
                            pixel = flat_index(outer, [*row, window], lengths[: rank + 1])
                            lanes.store(state, pixel, [*row_counts, along.divisor(window)])

    def _lines(
        self,
        folder: Folder,
        spans: Sequence[Span],
        outer: Val,
        row: Sequence[Val],
        offset: Val,
        padding: Pointer,
    ) -> Iterator[_Line]:
        k, rank = folder.k, len(self.across)
        sizes = [span.size for span in spans]
        step = math.prod(sizes[rank + 1 :], start=k["x_pitch"])
        for taps in itertools.product(*(range(axis.kernel) for axis in self.across)):
            cells = [s.start(i) + tap * s.step for s, i, tap in zip(spans, row, taps, strict=False)]
            start = k["x"] + (flat_index(outer, [*cells, 0], sizes[: rank + 1]) * step + offset)
            line = _Line(start, step, k.index(k.dot(cells, [s.weight for s in spans[:rank]])))
            for cell, size in zip(cells, sizes, strict=False):
                inside = cell.within(size)
                line = _Line(
                    line.start.where(inside, padding),
                    k.select(inside, line.step, 0),
                    k.select(inside, line.place, folder.no_index),
                )
            yield line

    def _walk(
        self,
        folder: Folder,
        span: Span,
        windows: tuple[Val, Val],
        lines: Sequence[_Line],
        lanes: _Channels,
    ) -> Iterator[tuple[Val, State]]:
        """Yields inside the loop. It starts early, so that filling the registers takes no code."""
        k, (first, stop), taps = folder.k, windows, self.along
        low = k.minimum(k.maximum(span.start(first), 0), span.size)
        slots = [Running(folder.neutral(self.lanes)) for _ in range(taps.kept)]

        def read(cell: Val) -> State:
            merged = Running(folder.neutral(self.lanes))
            with k.when((cell - low).within(span.size - low)):
                sources = [line.start + cell * line.step for line in lines]
                places = [line.place + cell * span.weight for line in lines]
                for source in sources[len(sources) - self.prefetched :]:
                    for lane in range(0, self.lanes, 64 // source.dtype.itemsize):
                        (source + k["ahead"] + lane).prefetch(level=2)
                merged.state = folder.merge(*folder.lift(lanes.load(sources), places))
            return merged.state

        def delayed(state: State, rounds: int) -> State:
            return folder.history(state, [slots.pop() for _ in range(rounds)])[0]

        with k.loop(first - ceil_div(taps.kept, taps.stride), stop, nonempty=True) as window:
            start = span.start(window)
            cells = [read(start + tap * taps.dilation) for tap in range(taps.kept, taps.kernel)]
            if taps.stride == 1 and taps.kept > 2:
                cells = [folder.doubled(cells[0], taps.kernel, delayed)]
            else:
                cells = [*(slot.state for slot in slots), *cells]
                for slot, state in zip(slots, cells[len(cells) - taps.kept :], strict=True):
                    slot.state = state
            with k.when(window >= first):
                yield window, folder.merge(*cells)


class _Channels:
    """Lanes that hold a block of channels. The last block overlaps the one before it."""

    def __init__(self, folder: Folder, lanes: int, number: Val) -> None:
        self.folder, self.lanes = folder, lanes
        self.offset = folder.k.minimum(number * lanes, folder.k["channels"] - lanes)

    def load(self, sources: Sequence[Pointer]) -> list[Val]:
        return [source.load(self.lanes) for source in sources]

    def store(self, state: State, pixel: Val, counts: Sequence[Val]) -> None:
        self.folder.store(state, pixel, self.offset, self.folder.divisor(*counts))


class _Columns(_Channels):
    """Lanes that hold a strip of columns."""

    def __init__(
        self, folder: Folder, lanes: int, number: Val, strip: Strip, span: Span, stop: Val
    ) -> None:
        k, channels = folder.k, strip.channels
        self.folder, self.lanes, self.strip, self.span = folder, lanes, strip, span
        self.first = number * strip.windows
        start = span.start(self.first)
        self.offset = start * channels
        self.inside = lanes_between(k, lanes, -self.offset, span.size * channels - self.offset)
        self.is_inside = (start >= 0) & (self.offset + lanes <= span.size * channels)
        # Spare lanes may be stored where this unit's later strips will write over them.
        room = (k.minimum(stop * strip.windows, span.length) - self.first) * channels
        self.has_room = room >= strip.lanes
        self.wanted = lanes_between(k, strip.lanes, 0, room)

        def pixels(count: int) -> Val:
            return k.vector(I64, [lane // channels for lane in range(count)])

        self.places = (pixels(lanes) + start) * span.weight
        self.counts = span.divisor(pixels(strip.lanes) + self.first).to(Type.of(folder.fold.dtype))

    def _masks(self, needless: Val, mask: Val) -> Iterator[Count]:
        """Masks are free with AVX-512. Elsewhere they are worth a branch."""
        k = self.folder.k
        if k.target.name == "avx512":
            yield mask
        else:
            yield from (None if whole else mask for whole in k.either(needless))

    def load(self, sources: Sequence[Pointer]) -> list[Val]:
        zero = self.folder.k.const(Type.of(sources[0].dtype, self.lanes), 0)
        cells = Running((zero,) * len(sources))
        for mask in self._masks(self.is_inside, self.inside):
            cells.state = tuple(source.load(self.lanes, mask) for source in sources)
        return list(cells.state)

    def store(self, state: State, pixel: Val, counts: Sequence[Val]) -> None:
        folder = self.folder
        if folder.fold.is_idempotent:  # masked lanes are 0, which suits a sum
            state = folder.only(self.inside, state, self.places)
        state, divisor = self.strip.finish(folder, state), folder.divisor(*counts, self.counts)
        for mask in self._masks(self.has_room, self.wanted):
            folder.store(state, pixel * self.span.length + self.first, 0, divisor, mask)


def _choose_strip(axis: Axis, pooling: Pooling) -> tuple[Strip, int] | None:
    """The strip and its lanes: the fewest that hold the whole row, or else that waste little."""
    channels, register = pooling.layout.channels, pooling.lanes
    roomy = pooling.lowering.target.registers > 16
    widths = [register << n for n in range(MAX_WAYS.bit_length())]
    fits = {w: (w // channels - axis.extent) // axis.stride + 1 for w in widths}
    usable = [w for w in widths if fits[w] > 1]
    if not usable:
        return None

    def first_of(suits: Callable[[int], bool], default: int) -> int:
        return next(filter(suits, usable), default)

    least = max(axis.stride * register * (2 if axis.stride > 1 and roomy else 1), 8)
    usual = first_of(
        lambda w: w >= least and fits[w] * axis.stride * channels >= MIN_STRIP_YIELD * w, usable[-1]
    )
    width = first_of(
        lambda w: fits[w] >= hint(axis.length) and w <= max(usual, 2 * register), usual
    )
    windows = min(fits[width], max(ceil_power_of_two(hint(axis.length)), register))
    return Strip(Taps.of(axis), channels, windows), width


def _choose_block(pooling: Pooling, along: Taps, lines: int) -> int:
    """Channels side by side: each register of them keeps its cells and a probe, and loads lines."""
    needed = (along.kept + 2) * len(pooling.fold.dtypes) + 2
    ways = min(pooling.lowering.target.registers // needed, MAX_WAYS, 32 // lines)
    ways = max(min(ways, MAX_WAYS // len(pooling.fold.dtypes)), 1)
    return floor_power_of_two(min(pooling.layout.channels, ways * pooling.lanes))


def plan_sliding(pooling: Pooling) -> bool:
    has_columns = pooling.layout.channels < MANY_CHANNELS
    layout = pooling.layout if pooling.fold.index_dtype else pooling.layout.stacked()
    layout = layout.with_rank(1 + has_columns)
    window, channels, itemsize = layout.regular, layout.channels, pooling.x.dtype.itemsize
    if window is None or max(axis.kernel for axis in window) > MAX_KERNEL:
        return False
    *across, axis = window[: len(window) - has_columns]
    along, lines = Taps.of(axis), math.prod(axis.kernel for axis in across)
    loads = lines * (along.kernel - along.kept)
    if loads > MAX_STEP_LOADS or any(a.kernel > MAX_OVERLAPPING_ROWS * a.stride for a in across):
        return False
    strip, prefetched = None, 0
    if has_columns:
        if (choice := _choose_strip(window[-1], pooling)) is None:
            return False
        strip, lanes = choice
        strips, cell = ceil_div(window[-1].length, strip.windows), window[-1].size * channels
    else:
        if hint(axis.length) == 1:  # nothing to share
            return False
        lanes = _choose_block(pooling, along, loads)
        strips, cell = ceil_div(channels, lanes), pooling.pitch(pooling.x)

    # A broadcast's pitch is 0, and a reversed view's is negative.
    cell_bytes = min(abs(hint(cell)) or hint(channels), UNIT_STRIPS * lanes) * itemsize * lines
    shortest = max(MIN_WALK_DOWN if has_columns else MIN_WALK, MIN_WALK_PER_KEPT * along.kept)
    walk = max(UNIT_BYTES // (cell_bytes * axis.stride), shortest)
    walk = ceil_div(axis.length, most(axis.length // walk, 1))
    group = 1 if across else max(UNIT_BYTES // max(cell_bytes * hint(axis.size), 1), 1)
    if has_columns:  # what the next unit will read
        prefetched, ahead = lines, cell * (axis.size * group if group > 1 else walk * axis.stride)
        ahead = UNIT_STRIPS * lanes // 4 if hint(strips) > UNIT_STRIPS else ahead
    else:
        ahead = cell * (axis.size * across[-1].stride if across else walk * axis.stride)
        if hint(strips) > 1 and hint(layout.inputs) * itemsize > PREFETCH_FROM_BYTES:
            prefetched = min(across[-1].stride, across[-1].kernel) if across else 1
    rows = math.prod(a.length for a in across)
    units = ceil_div(layout.outer, group) * rows * ceil_div(axis.length, walk)
    steps = layout.outer * rows * axis.length * strips
    pooling = pooling._replace(layout=layout).with_fixed_divisor()
    pooling.call(
        SlidingPool(pooling.fold, tuple(map(Taps.of, across)), along, strip, lanes, prefetched),
        units * ceil_div(strips, UNIT_STRIPS),
        steps * ceil_div(lanes, pooling.lanes) * (2 * loads + 4) * len(pooling.fold.dtypes),
        unit=(group, walk, strips),
        ahead=ahead,
    )
    return True
