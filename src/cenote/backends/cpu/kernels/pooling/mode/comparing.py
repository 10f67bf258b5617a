"""Small windows: each cell is compared with all the later ones, for a register of windows at once.

A label's first cell so collects all its votes, and its other cells fewer, which does no harm.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cenote.backends.cpu.codegen import Pointer, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.pooling.mode.ballots import Ballots, Election
from cenote.backends.cpu.kernels.pooling.sliding import Taps
from cenote.backends.cpu.kernels.pooling.spans import Span, flat_index, forms_of, read_window
from cenote.spec import BYTE

# A unit is at most this many windows of one row.
UNIT_WINDOWS = 4096
# Prefetching this far along each row crosses pages, at which the core's own stops.
AHEAD_BYTES = 2048
# Where a cell of the padding starts from. With every vote of a window, it stays below -1.
_ABSENT = -64


class _Cell(NamedTuple):
    keys: Val
    is_present: Val


class _Line(NamedTuple):
    """The row that one tap of the earlier axes meets; any row, if that is in the padding."""

    start: Pointer
    is_present: Val


@dataclass(frozen=True)
class ComparingMode(Kernel):
    """Lanes hold `windows` windows of `channels` each. Those at a row's ends go one at a time."""

    election: Election
    axes: tuple[Taps, ...]
    windows: int
    channels: int

    def __str__(self) -> str:
        return f"mode by comparing, {self.windows} windows"

    def emit(self, k: KernelBuilder) -> None:
        ballots, (*across, along) = Ballots(k, self.election), read_window(k, forms_of(self.axes))
        kernel, stride, dilation = self.axes[-1]
        # The windows for which all that a strip loads is in the input.
        low = k.ceil_div(along.before, stride)
        high = (along.size + along.before) // stride - (kernel - 1) * dilation // stride
        grid = [k["outer"], *(s.length for s in across), k.ceil_div(along.length, UNIT_WINDOWS)]
        pixel_bytes = self.channels * k["x"].dtype.itemsize
        with k.units() as unit:
            outer, *row, piece = k.unravel(unit, grid)
            lines = self._lines(k, outer, row, across, along)
            y = k["y"] + flat_index(outer, row, grid[1:-1]) * along.length * self.channels
            first = piece * UNIT_WINDOWS
            stop = k.minimum(first + UNIT_WINDOWS, along.length)
            left, right = k.maximum(first, low), k.minimum(stop, high)
            fits = right - left >= self.windows
            left, right = k.select(fits, left, stop), k.select(fits, right, stop)
            with k.loop(left, right, self.windows) as next_window:
                window = k.minimum(next_window, right - self.windows)
                for line in lines.values():
                    ahead = (line.start + along.start(window) * self.channels).cast(BYTE)
                    for byte in range(0, self.windows * stride * pixel_bytes, 64):
                        (ahead + (AHEAD_BYTES + byte)).prefetch(level=2)
                strip = self._strip(ballots, along.start(window))
                ballots.write(y + window * self.channels, self._elect(ballots, lines, strip))
            with k.loop(first, stop - (right - left)) as number:
                window = k.select(number < left, number, number + (right - left))
                single = self._single(ballots, along, window)
                ballots.write(y + window * self.channels, self._elect(ballots, lines, single))

    def _lines(
        self, k: KernelBuilder, outer: Val, row: Sequence[Val], across: Sequence[Span], along: Span
    ) -> dict[tuple[int, ...], _Line]:
        lines, sizes = {}, [span.size for span in across]
        for taps in itertools.product(*(range(axis.kernel) for axis in self.axes[:-1])):
            cells = [s.start(i) + tap * s.step for s, i, tap in zip(across, row, taps, strict=True)]
            is_present = functools.reduce(operator.and_, map(Val.within, cells, sizes), outer >= 0)
            line = k.select(is_present, flat_index(outer, cells, sizes), 0)
            lines[taps] = _Line(k["x"] + line * along.size * self.channels, is_present)
        return lines

    def _strip(self, ballots: Ballots, start: Val) -> Callable[[_Line, int], _Cell]:
        (_, stride, dilation), channels = self.axes[-1], self.channels
        pairs = itertools.product(range(self.windows), range(channels))
        picks = [window * stride * channels + channel for window, channel in pairs]

        def read(line: _Line, tap: int) -> _Cell:
            steps, phase = divmod(tap * dilation, stride)  # taps of one step share their load
            cells = line.start + (start + steps * stride) * channels
            keys = ballots.read(cells, len(picks) * stride)
            keys = keys.shuffle([pick + phase * channels for pick in picks])
            return _Cell(keys, line.is_present)

        return read

    def _single(self, ballots: Ballots, along: Span, window: Val) -> Callable[[_Line, int], _Cell]:
        def read(line: _Line, tap: int) -> _Cell:
            cell = along.start(window) + tap * along.step
            inside = cell.within(along.size)
            cells = line.start + ballots.k.select(inside, cell, 0) * self.channels
            return _Cell(ballots.read(cells, self.channels), line.is_present & inside)

        return read

    def _elect(
        self,
        ballots: Ballots,
        lines: dict[tuple[int, ...], _Line],
        read: Callable[[_Line, int], _Cell],
    ) -> Val:
        k, counts = ballots.k, ballots.type._replace(kind="i")
        taps = sorted(
            itertools.product(*(range(axis.kernel) for axis in self.axes)),
            key=lambda tap: [tap[axis] for axis in self.election.order],
        )
        assert math.prod(axis.kernel for axis in self.axes) < -_ABSENT - 1
        cells = [read(lines[tap[:-1]], tap[-1]) for tap in taps]
        weights = [cell.is_present.to(counts) for cell in cells]
        lanes = cells[0].keys.lanes
        best, most = k.const(ballots.type.times(lanes), 0), k.const(counts.times(lanes), -1)
        for number, (keys, is_present) in enumerate(cells, 1):
            votes = k.select(is_present, k.const(counts, 1), _ABSENT).splat(lanes)
            for other, weight in zip(cells[number:], weights[number:], strict=True):
                votes += k.select(keys.eq(other.keys), weight, 0)
            votes = ballots.valid(votes, keys)
            best = k.select(ballots.beats(votes, keys, most, best), keys, best)
            most = k.maximum(votes, most)
        return best
