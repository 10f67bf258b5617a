"""Means of 8- and 16-bit integers that halve a row, as an image pyramid's do.

Two neighbours are the halves of one lane of twice the width, so shifts add them and nothing is
shuffled. The kernel goes along whole rows, as memory likes best.
"""

import functools
import itertools
import math
import operator
from dataclasses import dataclass

from cenote.backends.cpu.codegen import Type, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.pooling.folds import Fold, Folder
from cenote.backends.cpu.kernels.pooling.layout import Pooling
from cenote.backends.cpu.kernels.pooling.sliding import MAX_STEP_LOADS, Taps
from cenote.backends.cpu.kernels.pooling.spans import flat_index, forms_of, read_window
from cenote.sizes import most, surely
from cenote.window import ceil_div

# A unit is this many windows of one row. The last one takes the rest too.
UNIT_WINDOWS = 4096
# Prefetching this far along each row crosses pages, at which the core's own stops.
AHEAD_BYTES = 2048

_PAIRS = Taps(2, 2, 1)


@dataclass(frozen=True)
class HalvingPool(Kernel):
    """Every window lies inside the input, and a row has at least `lanes` of them."""

    fold: Fold
    across: tuple[Taps, ...]
    lanes: int

    def __str__(self) -> str:
        return f"halving {self.fold}, {self.lanes} windows"

    def emit(self, k: KernelBuilder) -> None:
        *across, along = read_window(k, forms_of((*self.across, _PAIRS)))
        sizes, lengths = [span.size for span in across], [span.length for span in across]
        itemsize, folder = k["x"].dtype.itemsize, Folder(k, self.fold)
        pieces = k.maximum(along.length // UNIT_WINDOWS, 1)
        with k.units() as unit:
            outer, *row, piece = k.unravel(unit, [k["outer"], *lengths, pieces])
            lines = []
            for taps in itertools.product(*(range(axis.kernel) for axis in self.across)):
                cells = [s.start(i) + t * s.step for s, i, t in zip(across, row, taps, strict=True)]
                lines.append(k["x"] + flat_index(outer, cells, sizes) * along.size)
            start, first = flat_index(outer, row, lengths) * along.length, piece * UNIT_WINDOWS
            stop = k.select(piece + 1 < pieces, first + UNIT_WINDOWS, along.length)
            with k.loop(first, stop, self.lanes, nonempty=True) as next_window:
                window = k.minimum(next_window, stop - self.lanes)
                sources = [line + window * 2 for line in lines]
                for source, lane in itertools.product(
                    sources, range(0, 2 * self.lanes, 64 // itemsize)
                ):
                    (source + (AHEAD_BYTES // itemsize + lane)).prefetch(level=2)
                sums = (self._pairs(source.load(2 * self.lanes)) for source in sources)
                folder.store((functools.reduce(operator.add, sums),), start, window, None)

    def _pairs(self, cells: Val) -> Val:
        bits = 8 * cells.type.dtype.itemsize
        both = cells.bitcast(Type.of(self.fold.dtype, self.lanes)._replace(kind=cells.type.kind))
        return (((both << bits) >> bits) + (both >> bits)).to(Type.of(self.fold.dtype))


def plan_halving(pooling: Pooling) -> bool:
    """For a mean whose running value has twice the bits of a cell."""
    layout, window = pooling.layout, pooling.layout.regular
    if window is None:
        return False
    *across, along = window
    lines, lanes = math.prod(axis.kernel for axis in across), 2 * pooling.lanes
    if not (surely(layout.channels, 1) and pooling.is_dense and Taps.of(along) == _PAIRS):
        return False
    if not all(surely(a.before, 0) and surely(a.overhang, 0) for a in window):
        return False
    pooling = pooling.with_fixed_divisor()
    if pooling.fold.divisor == "counted" or lines > MAX_STEP_LOADS or along.length < lanes:
        return False
    rows = layout.outer * math.prod(axis.length for axis in across)
    pooling.call(
        HalvingPool(pooling.fold, tuple(map(Taps.of, across)), lanes),
        rows * most(along.length // UNIT_WINDOWS, 1),
        ceil_div(layout.outputs, pooling.lanes) * (2 * lines + 4),
    )
    return True
