"""Pooling that visits every cell of every window: any geometry, and best where few overlap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cenote.backends.cpu.codegen import Index, Pointer, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.pooling.folds import Fold, Folder, Running, State, attempts
from cenote.backends.cpu.kernels.pooling.layout import Pooling, floor_power_of_two
from cenote.backends.cpu.kernels.pooling.spans import Form, Span, flat_index, forms_of, read_window
from cenote.window import ceil_div

# Registers of channels that are folded side by side: they cover an addition's latency.
WAYS = 4
# A unit is at most this many windows of one row, and this many channels.
UNIT_WINDOWS = 128
UNIT_CHANNELS = 512
# With one channel, a window's rows are read as vectors if they have this many cells.
MIN_VECTOR_ROW = 4


@dataclass(frozen=True)
class DirectPool(Kernel):
    """The last block of channels overlaps the one before it, so that none needs a mask."""

    fold: Fold
    forms: tuple[Form, ...]
    lanes: int
    along_rows: bool
    """Whether the lanes hold cells of one window, not channels."""

    def __str__(self) -> str:
        return f"direct {self.fold}"

    def emit(self, k: KernelBuilder) -> None:
        spans, channels = read_window(k, self.forms), k["channels"]
        lengths = [span.length for span in spans]
        pieces = k.ceil_div(lengths[-1], UNIT_WINDOWS), k.ceil_div(channels, UNIT_CHANNELS)
        block = 1 if self.along_rows else self.lanes
        with k.units() as unit:
            outer, *row, piece, chunk = k.unravel(unit, [k["outer"], *lengths[:-1], *pieces])
            x = k["x"] + flat_index(outer, [0] * len(spans), [s.size for s in spans]) * k["x_pitch"]
            row_taps = list(map(Span.taps, spans, row))
            row_counts = list(map(Span.divisor, spans, row))
            first, low = piece * UNIT_WINDOWS, chunk * UNIT_CHANNELS
            stop = k.minimum(first + UNIT_WINDOWS, lengths[-1])
            high = k.minimum(low + UNIT_CHANNELS, channels)
            for folder in attempts(k, self.fold, self.lanes):
                with k.loop(first, stop, nonempty=True) as window:
                    taps = [*row_taps, spans[-1].taps(window)]
                    divisor = folder.divisor(*row_counts, spans[-1].divisor(window))
                    pixel = flat_index(outer, [*row, window], lengths)
                    with k.loop(low, high, block, nonempty=True) as offset:
                        channel = k.minimum(offset, channels - block)
                        state = self._fold(folder, x + channel, 0, spans, taps)
                        state = folder.across_lanes(state) if self.along_rows else state
                        folder.store(state, pixel, channel, divisor)

    def _fold(
        self,
        folder: Folder,
        x: Pointer,
        place: Index,
        spans: Sequence[Span],
        taps: Sequence[tuple[Val, Val]],
    ) -> State:
        """Each axis has its own total, which keeps the rounding error of a large window small."""
        k, lanes = folder.k, self.lanes
        if not spans:
            return folder.lift([x.load(lanes)], [place])[0]
        (span, *inner), (first, count) = spans, taps[0]
        total = Running(folder.neutral(lanes))
        if self.along_rows and not inner:
            for offset, inside in k.vectors(count, lanes):
                places = (k.iota(lanes) + (first + offset)) * span.weight + place
                (state,) = folder.lift([(x + (first + offset)).load(lanes, inside)], [places])
                state = folder.only(inside, state) if isinstance(inside, Val) else state
                total.state = folder.merge(total.state, state)
            return total.state
        stride = math.prod((other.size for other in inner), start=k["x_pitch"])
        with k.loop(count) as tap:
            cell = first + tap * span.step
            state = self._fold(
                folder, x + cell * stride, place + cell * span.weight, inner, taps[1:]
            )
            total.state = folder.merge(total.state, state)
        return total.state


def plan_direct(pooling: Pooling) -> None:
    layout = pooling.layout
    last = layout.window[-1]
    is_flat = layout.channels == 1 and pooling.is_dense and last.dilation == 1
    along_rows = is_flat and last.kernel >= MIN_VECTOR_ROW
    lanes = floor_power_of_two(min(layout.channels, WAYS * pooling.lanes))
    lanes = pooling.lanes if along_rows else lanes
    rows = layout.outer * math.prod(layout.lengths[:-1])
    pooling.call(
        DirectPool(pooling.fold, forms_of(layout.window), lanes, along_rows),
        rows * ceil_div(last.length, UNIT_WINDOWS) * ceil_div(layout.channels, UNIT_CHANNELS),
        layout.outputs * (2 * layout.taps + 10) / min(lanes, pooling.lanes),
    )


@dataclass(frozen=True)
class Dividing(Kernel):
    """From each window's sum in `x` to its mean. A unit is a row of windows."""

    fold: Fold
    forms: tuple[Form, ...]

    def emit(self, k: KernelBuilder) -> None:
        (*spans, last), folder = read_window(k, self.forms), Folder(k, self.fold)
        with k.units() as unit:
            _, *row = k.unravel(unit, [k["outer"], *(span.length for span in spans)])
            row_counts = list(map(Span.divisor, spans, row))
            with k.loop(last.length) as window, k.loop(k["channels"]) as channel:
                pixel = unit * last.length + window
                total = k["x"][pixel * k["x_pitch"] + channel]
                divisor = folder.divisor(*row_counts, last.divisor(window))
                folder.store((total,), pixel, channel, divisor)


def plan_dividing(pooling: Pooling) -> None:
    layout = pooling.layout
    rows = layout.outer * math.prod(layout.lengths[:-1])
    pooling.call(Dividing(pooling.fold, forms_of(layout.window)), rows, 8 * layout.outputs)
