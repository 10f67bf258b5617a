"""Wide windows of one or two axes, at a cost that barely depends on their size.

Down the rows it is van Herk's method, as a queue of two stacks. Rows before `middle` are kept as
suffix totals, and those after it as one prefix total, so a window is one merge. When a window
starts past `middle`, the suffixes are built anew. Nothing is ever subtracted, so sums do not
drift and a NaN stays in its own windows.

Each merged row then streams through log2(width) stages, each of which merges the stream with a
delayed copy of itself. Short delays are shuffles of registers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from cenote.backends.cpu.codegen import Count, Index, Pointer, Val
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
    Layout,
    Pooling,
    floor_power_of_two,
)
from cenote.backends.cpu.kernels.pooling.spans import (
    Form,
    Span,
    forms_of,
    lanes_between,
    read_window,
)
from cenote.sizes import hint, least, most
from cenote.spec import BYTE
from cenote.window import Axis, ceil_div

# Below this many windows a cell, visiting every tap is as quick.
MIN_OVERLAP = 4
# Registers side by side.
WAYS = 2
# The suffix rows of a tile should stay in the L2 cache, beside the input rows that they came from.
SUFFIX_BYTES = 192 << 10
MAX_LINE_BYTES = 8 << 10
# A tile spans at least this many kernels each way, as neighbours both read the cells between them.
TILE_KERNELS_ACROSS, TILE_KERNELS_DOWN = 4, 8
MIN_TILE_ROWS = 64
# One axis with this many channels is taken as rows of single cells: no log factor, and in order.
CHANNELS_AS_ROW = 256


@dataclass(frozen=True)
class WidePool(Kernel):
    fold: Fold
    rows: Form | None
    """None if a window has just one row, in the input."""
    width: int
    dilation: int
    channels: int | None
    """If the lanes run along the row, a pixel's channels. Otherwise they are a block of those."""
    strided: bool
    lanes: int

    def __str__(self) -> str:
        return f"wide {self.fold}"

    def emit(self, k: KernelBuilder) -> None:
        down, across = read_window(k, [self.rows or "plain", *forms_of([self])])
        height, width, blocks, phases = k["tile"]
        grid = [k["outer"], k.ceil_div(down.length, height), k.ceil_div(across.length, width)]
        with k.units() as unit:
            outer, band, piece, block = k.unravel(unit, [*grid, blocks])
            first, stop = band * height, k.minimum((band + 1) * height, down.length)
            for folder in attempts(k, self.fold, self.lanes):
                tile = _Tile(self, folder, (down, across), outer, piece * width, block)
                if self.rows is None:
                    with k.loop(first, stop, nonempty=True) as row:
                        tile.stream(row, functools.partial(tile.read, down.start(row)))
                    continue
                # Dilated windows share rows only with those a whole number of `phases` away.
                with k.loop(first, k.minimum(first + phases, stop), nonempty=True) as start:
                    tile.queue(start, stop, phases)


class _Tile:
    """Some windows of some rows. `at` counts lanes from the tile's first column in the input."""

    def __init__(
        self,
        kernel: WidePool,
        folder: Folder,
        spans: tuple[Span, Span],
        outer: Val,
        first: Val,
        block: Val,
    ) -> None:
        k, (self.down, across), lanes = folder.k, spans, kernel.lanes
        self.kernel, self.folder, self.k, self.lanes = kernel, folder, k, lanes
        self.across, self.outer, self.first = across, outer, first
        self.per_pixel = per_pixel = kernel.channels or lanes
        self.channel = 0 if kernel.channels else k.minimum(block * lanes, k["channels"] - lanes)
        self.count = k.minimum(k["tile"][1], across.length - first)
        self.column = k.maximum(across.start(first), 0)
        reach = (kernel.width - 1) * kernel.dilation - self.column
        end = across.start(first + self.count - 1) + reach + 1
        self.lead = (across.start(first) + reach) * per_pixel  # where the first window is complete
        self.length = end * per_pixel
        self.filled = k.minimum(end, across.size - self.column) * per_pixel

        # Lines of scratch: these four, one for each long delay, and then the suffixes.
        self.neutral, self.prefix, self.results, self.counts = range(4)
        self.delay_lines = 2 * _stages(kernel.width)
        self.suffixes = 4 + self.delay_lines
        with k.loop(0, k["line"], lanes, nonempty=True) as at:
            self.put(self.neutral, at, folder.neutral(lanes))
            if kernel.channels and kernel.fold.divisor == "counted" and not kernel.strided:
                windows = k.maximum(k.iota(lanes) + (at - self.lead), 0) // per_pixel + first
                counts = folder.divisor(across.divisor(windows))
                assert counts is not None
                self.put(self.counts, at, (counts,) * len(kernel.fold.dtypes))

    def _parts(self, line: Index, at: Index) -> Iterator[Pointer]:
        k, dtypes = self.k, self.kernel.fold.dtypes
        widest = max(dtype.itemsize for dtype in dtypes)
        for part, dtype in enumerate(dtypes):
            start = k.scratch(BYTE) + (line * len(dtypes) + part) * k["line"] * widest
            yield start.cast(dtype) + at

    def get(self, line: Index, at: Index, lanes: int | None = None) -> State:
        return tuple(part.load(lanes or self.lanes) for part in self._parts(line, at))

    def put(self, line: Index, at: Index, state: State) -> None:
        for part, value in zip(self._parts(line, at), state, strict=True):
            part.store(value)

    def read(self, row: Val, at: Val) -> State:
        k, folder, lanes = self.k, self.folder, self.lanes
        pixel = (self.outer * self.down.size + row) * self.across.size + self.column
        x = k["x"] + (pixel * k["x_pitch"] + self.channel)
        place = row * self.down.weight + self.column * self.across.weight
        if not self.kernel.channels:
            step = at >> (lanes.bit_length() - 1)
            cell = (x + step * k["x_pitch"]).load(lanes)
            return folder.lift([cell], [place + step * self.across.weight])[0]
        places = place + (k.iota(lanes) + at) // self.per_pixel * self.across.weight
        state = Running(folder.neutral(lanes))
        for whole in k.either(at + lanes <= self.filled):
            inside = None if whole else lanes_between(k, lanes, 0, self.filled - at)
            (lifted,) = folder.lift([(x + at).load(lanes, inside)], [places])
            state.state = lifted if inside is None else folder.only(inside, lifted)
        return state.state

    def _extend(self, source: Val, row: Val, target: Index) -> None:
        with self.k.loop(0, self.filled, self.lanes, nonempty=True) as at:
            self.put(target, at, self.folder.merge(self.get(source, at), self.read(row, at)))

    def queue(self, first: Val, stop: Val, phases: Val) -> None:
        k, folder, step = self.k, self.folder, self.down.step
        middle, following, prefix = k.variable(-1), k.variable(0), k.variable(self.neutral)

        def suffix(rows: Val) -> Val:
            return k.select(rows > 0, rows + (self.suffixes - 1), self.neutral)

        with k.loop(first, stop, phases, nonempty=True) as window:
            top, count = self.down.taps(window)
            last = top + (count - 1) * step
            with k.when(top > middle.value):
                middle.value = following.value = last
                prefix.value = k.index(self.neutral)
                with k.loop(1, count) as rows:
                    self._extend(suffix(rows - 1), last - rows * step, suffix(rows))
            with k.loop(following.value, last, step) as row:
                self._extend(prefix.value, row, self.prefix)
                prefix.value = k.index(self.prefix)
            earlier, later = suffix((middle.value - top) // step), prefix.value
            has_new_row = following.value <= last

            def merged(at: Val) -> State:
                total = Running(self.get(later, at))
                with k.when(has_new_row):
                    total.state = folder.merge(total.state, self.read(last, at))
                    self.put(self.prefix, at, total.state)
                return folder.merge(self.get(earlier, at), total.state)

            self.stream(window, merged)
            following.value, prefix.value = last + step, k.index(self.prefix)

    def stream(self, row: Val, columns: Callable[[Val], State]) -> None:
        """Finish one row of windows, given the merged rows of each column."""
        k, folder, kernel, lanes = self.k, self.folder, self.kernel, self.lanes
        registers = ceil_div(
            lanes * sum(d.itemsize for d in kernel.fold.dtypes), k.target.vector_bytes
        )
        slots = [
            Running(folder.neutral(lanes)) for _ in range((k.target.registers - 8) // registers)
        ]
        lines = iter(range(self.suffixes - self.delay_lines, self.suffixes))
        pixel = (self.outer * self.down.length + row) * self.across.length + self.first
        row_count, done = self.down.divisor(row), k.variable(0)

        def delayed(state: State, cells: int) -> State:
            vectors, rest = divmod(cells * kernel.dilation * self.per_pixel, lanes)
            depth = vectors + (rest > 0)
            if depth <= len(slots):
                older, newer = folder.history(state, [slots.pop() for _ in range(depth)])[:2]
            else:
                self.put(line := next(lines), at, state)
                starts = at - depth * lanes, at - (depth - 1) * lanes
                older, newer = (
                    self.get(k.select(start < 0, self.neutral, line), k.maximum(start, 0))
                    for start in starts
                )
            return shuffled(older, range(lanes - rest, 2 * lanes - rest), newer) if rest else older

        def store_window(state: State, number: Val, channel: Index) -> None:
            divisor = folder.divisor(row_count, self.across.divisor(self.first + number))
            folder.store(state, pixel + number, channel, divisor)

        with k.loop(0, self.length, lanes, nonempty=True) as at:
            column = Running(folder.neutral(lanes))
            with k.when(at < self.filled):
                column.state = columns(at)
            state = folder.doubled(column.state, kernel.width, delayed)
            if not kernel.channels:
                with k.when(at.eq(self.lead + done.value * self.across.stride * lanes)):
                    store_window(state, done.value, self.channel)
                    done.value += 1
            elif kernel.strided:
                self.put(self.results, at, state)
            else:
                divisor = folder.divisor(row_count, self.get(self.counts, at)[0])
                for mask in self._wanted(at - self.lead):
                    folder.store(state, pixel, at - self.lead, divisor, mask)
        if kernel.channels and kernel.strided:
            with k.loop(self.count, nonempty=True) as number:
                at = self.lead + number * self.across.stride * kernel.channels
                for channel in range(kernel.channels):
                    store_window(self.get(self.results, at + channel, 1), number, channel)

    def _wanted(self, offset: Val) -> Iterator[Count]:
        k, total = self.k, self.count * self.per_pixel
        for whole in k.either(offset.within(k.maximum(total - self.lanes + 1, 0))):
            yield None if whole else lanes_between(k, self.lanes, -offset, total - offset)


def _stages(width: int) -> int:
    return (width - 1).bit_length()


def _always_meets_input(axis: Axis) -> bool:
    return most(axis.before, axis.overhang) < axis.extent and axis.dilation <= axis.size


def plan_wide(pooling: Pooling) -> bool:
    layout, fold = pooling.layout, pooling.fold
    if len(layout.window) > 2 or layout.overlap < MIN_OVERLAP:
        return False
    if len(layout.window) == 1 and layout.channels >= CHANNELS_AS_ROW and pooling.is_dense:
        window = (*layout.window, Axis.identity(layout.channels))
        layout = Layout(layout.outer, window, (*layout.weights, 0), 1)
    layout = layout.with_rank(2)
    if layout.regular is None or not all(map(_always_meets_input, layout.regular)):
        return False
    (down, across), channels = layout.regular, layout.channels
    lanes, is_flat = pooling.lanes * WAYS // len(fold.dtypes), channels < MANY_CHANNELS
    lanes = lanes if is_flat else floor_power_of_two(min(lanes, channels))
    per_pixel, blocks = (channels, 1) if is_flat else (lanes, ceil_div(channels, lanes))
    lane_bytes = len(fold.dtypes) * max(dtype.itemsize for dtype in fold.dtypes)

    suffixes = least(down.kernel, down.size)
    columns = min(SUFFIX_BYTES // hint(suffixes), MAX_LINE_BYTES) // (per_pixel * lane_bytes)
    width = ceil_div(max(columns, TILE_KERNELS_ACROSS * across.extent), across.stride)
    width = ceil_div(across.length, ceil_div(across.length, width))
    height = max(ceil_div(TILE_KERNELS_DOWN * down.extent, down.stride), MIN_TILE_ROWS)
    height = 1 if down.kernel == 1 and hint(across.length) > hint(width) else height
    height = ceil_div(down.length, ceil_div(down.length, height))
    # An odd number of vectors, so that the lines fall into different cache sets.
    line = (
        ceil_div(((width - 1) * across.stride + across.extent) * per_pixel, lanes) // 2 * 2 + 1
    ) * lanes
    kernel = WidePool(
        fold,
        None if down.kernel == 1 else forms_of([down])[0],
        across.kernel,
        across.dilation,
        channels if is_flat else None,
        is_flat and across.stride > 1,
        lanes,
    )
    pooling._replace(layout=layout).call(
        kernel,
        layout.outer * ceil_div(down.length, height) * ceil_div(across.length, width) * blocks,
        layout.inputs / pooling.lanes * 16 * len(fold.dtypes),
        (4 + 2 * _stages(across.kernel) + suffixes) * line * lane_bytes,
        tile=(height, width, blocks, down.dilation // math.gcd(down.dilation, down.stride)),
        line=line,
    )
    return True
