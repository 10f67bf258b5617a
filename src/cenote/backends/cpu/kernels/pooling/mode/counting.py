"""Wide windows: one pass counts each label's cells.

Labels that lie close together index an array of counters. Others go into a hash table, which
starts small enough for the L1 cache and grows only if a window has many.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cenote.backends.cpu.codegen import I64, MASK, U64, Index, Pointer, Type, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.pooling.layout import ceil_power_of_two
from cenote.backends.cpu.kernels.pooling.mode.ballots import Ballots, Election
from cenote.backends.cpu.kernels.pooling.spans import Form, Span, flat_index, read_window
from cenote.spec import BYTE, INT64, DType

# A unit is at most this many windows of one row.
UNIT_WINDOWS = 64
# Each label has this many counters, used in turn, so that an increment need not await the last.
WAYS = 4
# The array spans at most this many labels, and no more than a window has cells: all are scanned.
MAX_SPAN = 1 << 14
# The hash table starts with 2**FIRST_BITS slots, and takes more bits when a quarter are in use.
FIRST_BITS, MORE_BITS = 9, 3
_GOLDEN = 0x9E3779B97F4A7C15


class Room(NamedTuple):
    """What a thread's scratch memory holds at most."""

    span: int
    bits: int
    labels: int

    @classmethod
    def of(cls, taps: int, dtype: DType) -> Room:
        labels = min(taps, 256**dtype.itemsize)
        slots = max(ceil_power_of_two(labels + labels // 2 + 1), 1 << FIRST_BITS)
        return cls(min(labels, MAX_SPAN), slots.bit_length() - 1, labels)

    def nbytes(self, key: DType, counter: DType) -> int:
        table = (key.itemsize + counter.itemsize) << self.bits
        return table + 8 * self.labels + WAYS * self.span * counter.itemsize


@dataclass(frozen=True)
class CountingMode(Kernel):
    election: Election
    forms: tuple[Form, ...]
    run: int
    """Neighbours that are read as one vector, and counted at once if they are equal."""
    counter: DType

    def __str__(self) -> str:
        return "mode by counting"

    def emit(self, k: KernelBuilder) -> None:
        spans, channels = read_window(k, self.forms), k["channels"]
        ballots, lengths = Ballots(k, self.election), [span.length for span in spans]
        table = _Table(ballots, self.counter)
        grid = [k["outer"], *lengths[:-1], k.ceil_div(lengths[-1], UNIT_WINDOWS)]
        with k.units() as unit:
            outer, *row, piece = k.unravel(unit, grid)
            row_taps, first = list(map(Span.taps, spans, row)), piece * UNIT_WINDOWS
            stop = k.minimum(first + UNIT_WINDOWS, lengths[-1])
            with k.loop(first, stop, nonempty=True) as number, k.loop(channels) as channel:
                taps = [*row_taps, spans[-1].taps(number)]
                window = _Window(ballots, spans, taps, outer, channel, self.run)
                least, greatest = window.bounds()
                # With no cells the bounds are crossed. Unsigned, their distance cannot overflow.
                reach = (greatest - least).to(least.type._replace(kind="u")).to(U64)
                tally = _Tally(ballots, self.counter, k.select(least.eq(greatest), least, 0))
                with k.when(least < greatest):
                    for are_close in k.either(reach < k["room"][0].to(U64)):
                        if are_close:
                            _count_close(window, tally, table.end, least, reach.to(I64) + 1)
                        else:
                            table.count(window, tally)
                at = flat_index(outer, [*row, number], lengths) * channels + channel
                ballots.write(k["y"] + at, tally.best.value)


class _Window(NamedTuple):
    ballots: Ballots
    spans: Sequence[Span]
    taps: Sequence[tuple[Val, Val]]
    outer: Val
    channel: Val
    run: int

    @contextlib.contextmanager
    def cells(self, axes: Sequence[int]) -> Iterator[Pointer]:
        """Loops over the taps along `axes`, at the first tap of the others."""
        k, cell = self.ballots.k, [first for first, _ in self.taps]
        with contextlib.ExitStack() as loops:
            for axis in axes:
                cell[axis] += (
                    loops.enter_context(k.loop(self.taps[axis][1])) * self.spans[axis].step
                )
            pixel = flat_index(self.outer, cell, [span.size for span in self.spans])
            yield k["x"] + (pixel * k["channels"] + self.channel)

    def runs(self) -> Iterator[tuple[Pointer, int]]:
        """Yields inside the loops: whole runs of each row, and then its other cells."""
        k, count = self.ballots.k, self.taps[-1][1]
        whole = count & -self.run if self.run > 1 else 0
        with self.cells(range(len(self.spans) - 1)) as row:
            if self.run > 1:
                with k.loop(0, whole, self.run) as tap:
                    yield row + tap, self.run
            with k.loop(whole, count) as tap:
                yield row + tap * (k["channels"] * self.spans[-1].step), 1

    def bounds(self) -> tuple[Val, Val]:
        """The least key and the greatest."""
        k, type = self.ballots.k, self.ballots.type
        top = (1 << (type.bits - (type.kind == "i"))) - 1
        widths = {1, self.run}
        lows = {lanes: k.variable(k.const(type.times(lanes), top)) for lanes in widths}
        highs = {lanes: k.variable(k.const(type.times(lanes), ~top)) for lanes in widths}
        for cells, lanes in self.runs():
            keys = self.ballots.read(cells, lanes)
            lows[lanes].value = k.minimum(lows[lanes].value, keys)
            highs[lanes].value = k.maximum(highs[lanes].value, keys)
        return (
            k.minimum(k.across_lanes(lows[self.run].value, k.minimum), lows[1].value),
            k.maximum(k.across_lanes(highs[self.run].value, k.maximum), highs[1].value),
        )

    def visit(self, add: Callable[[Val, int, int], None], *, unroll: bool) -> None:
        """`add(key, votes, way)` for all the cells."""
        k, read = self.ballots.k, self.ballots.read
        for cells, lanes in self.runs():
            if lanes == 1:
                add(read(cells), 1, 0)
                continue
            # The next window's cells. With a stream for each row, the core would not foresee them.
            for lane in range(0, lanes, 64 // cells.dtype.itemsize):
                (cells + (self.taps[-1][1] + lane)).prefetch(level=2)
            first = read(cells)
            for differ in k.either(read(cells, lanes).ne(first).any()):
                if not differ:
                    add(first, lanes, 0)
                elif unroll:
                    for lane in range(lanes):
                        add(read(cells + lane), 1, lane % WAYS)
                else:
                    with k.loop(lanes, nonempty=True) as at:
                        add(read(cells + at), 1, 0)


class _Tally:
    """The best of the labels that were offered."""

    def __init__(self, ballots: Ballots, counter: DType, default: Val) -> None:
        k, self.ballots = ballots.k, ballots
        self.best, self.most = k.variable(default), k.variable(k.const(Type.of(counter), -1))
        self._is_tied = k.variable(k.const(MASK, 0))

    def offer(self, key: Val, cells: Val) -> None:
        k, most = self.ballots.k, self.most.value
        votes = k.select(cells > 0, self.ballots.valid(cells, key), -2)
        wins = self.ballots.beats(votes, key, most, self.best.value)
        self._is_tied.value = votes.eq(most) | (self._is_tied.value & ~wins)
        self.best.value, self.most.value = (
            k.select(wins, key, self.best.value),
            k.maximum(votes, most),
        )

    def settle(self, window: _Window, cells_of: Callable[[Val], Val]) -> None:
        """Counting keeps no order, so a tie that goes to the first label takes another look."""
        k, election = self.ballots.k, self.ballots.election
        if election.ties != "first":
            return
        with (
            k.when(self._is_tied.value),
            k.forever() as leave_if,
            window.cells(election.order) as x,
        ):
            self.best.value = key = self.ballots.read(x)
            leave_if(self.ballots.valid(cells_of(key), key).eq(self.most.value))


def _count_close(window: _Window, tally: _Tally, memory: Pointer, least: Val, span: Val) -> None:
    k, counters = window.ballots.k, memory.cast(tally.most.type.dtype)
    with k.loop(span, nonempty=True) as number:
        (counters + number * WAYS).store(k.const(tally.most.type.times(WAYS), 0))
    # The product may wrap around, and then so does the sum that it goes into.
    origin = counters + -least.to(I64) * WAYS

    def add(key: Val, votes: int, way: int) -> None:
        (origin + way)[key.to(I64) * WAYS] += votes

    def cells_of(key: Val) -> Val:
        return k.across_lanes((origin + key.to(I64) * WAYS).load(WAYS), Val.__add__)

    window.visit(add, unroll=True)
    with k.loop(span, nonempty=True) as number:
        key = least + number.to(least.type)
        tally.offer(key, cells_of(key))
    tally.settle(window, cells_of)


class _Table:
    """Open addressing. A slot is free if its count is 0, which holds for all between windows."""

    def __init__(self, ballots: Ballots, counter: DType) -> None:
        self.k = k = ballots.k
        _, self._most_bits, labels = k["room"]
        slots = k.index(1) << self._most_bits
        self._counts = k.scratch(counter)
        self._keys = (self._counts + slots).cast(ballots.type.dtype)
        self._used = (self._keys + slots).cast(INT64)
        self.end = (self._used + labels).cast(BYTE)
        self._bits, self._zero = k.variable(0), k.const(Type.of(counter), 0)

    def _resize(self, bits: Index) -> None:
        self._bits.value = self.k.minimum(bits, self._most_bits)
        with self.k.loop(0, self.k.index(1) << self._bits.value, 8, nonempty=True) as slot:
            (self._counts + slot).store(self._zero.splat(8))

    def _find(self, key: Val) -> Val:
        k, bits = self.k, self._bits.value
        slot = k.variable(((key.to(U64) * _GOLDEN) >> (64 - bits).to(U64)).to(I64))
        with k.forever() as leave_if:
            leave_if(self._counts[slot.value].eq(0))
            leave_if(self._keys[slot.value].eq(key))
            slot.value = (slot.value + 1) & ((k.index(1) << bits) - 1)
        return slot.value

    def count(self, window: _Window, tally: _Tally) -> None:
        k, used = self.k, self.k.variable(0)
        with k.when(self._bits.value.eq(0)):
            self._resize(FIRST_BITS)

        def add(key: Val, votes: int, way: int) -> None:
            slot = self._find(key)
            cells = self._counts[slot]
            with k.when(cells.eq(0)):
                bits = self._bits.value
                grow_if((used.value >> (bits - 2)).ne(0) & (bits < self._most_bits))
                self._keys[slot], self._used[used.value] = key, slot
                used.value += 1
            self._counts[slot] = cells + votes

        with k.forever() as finish_if:
            with k.forever() as grow_if:
                window.visit(add, unroll=False)
                finish_if(k.const(MASK, 1))
            self._resize(self._bits.value + MORE_BITS)  # and the window starts over
            used.value = k.index(0)
        with k.loop(used.value) as number:
            slot = self._used[number]
            tally.offer(self._keys[slot], self._counts[slot])
        tally.settle(window, lambda key: self._counts[self._find(key)])
        with k.loop(used.value) as number:
            self._counts[self._used[number]] = self._zero
