"""Pooling from one stored array into another, a few tiles in memory at a time. Needs no Dask."""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from cenote.chunked.blocks import pool_block
from cenote.chunked.threads import in_lanes
from cenote.io.volumes import Volume
from cenote.ops.pooling import Pool
from cenote.spec import Array, DType, Shape
from cenote.window import Axis, Part, ceil_div, reach, split

# A tile's input and result. Larger tiles would be no faster, and Ctrl-C waits for those in hand.
TILE_BYTES = 16 << 20
# More would gain little on a disk, and each holds about three tiles' worth of memory.
MAX_LANES = 8


class Tiling:
    """`op`, which has regular windows, cut up for an input that is stored in `chunks`."""

    def __init__(self, op: Pool, shape: Shape, chunks: Shape, *itemsizes: int) -> None:
        window = {i: a for i, a in zip(op.axes, op.window, strict=True) if isinstance(a, Axis)}
        axes = [window.get(index, Axis.padded(size, 1)) for index, size in enumerate(shape)]
        self.op, self.steps = op, _steps(axes, chunks, TILE_BYTES // max(itemsizes))
        self._cuts = list(map(split, axes, self.steps))

    def __len__(self) -> int:
        return math.prod(map(len, self._cuts))

    def run(
        self, source: Volume, target: Volume, device: str, threads: int, done: Callable[[], None]
    ) -> None:
        """Fill `target`, whose chunks should be `steps`. Means are rounded if it has integers."""

        def fill(parts: Sequence[Part]) -> None:
            x = source.read(tuple(part.cells for part in parts))
            (y,) = pool_block(self.op, [parts[index] for index in self.op.axes], device, x)
            y = y if y.dtype.kind == target.dtype.kind else _rounded(y, target.dtype)
            target.write(tuple(part.windows for part in parts), y.astype(target.dtype, copy=False))

        # Padding wider than the window can shift the tiles, and two must not write to one chunk.
        pairs = zip(self._cuts, self.steps, strict=True)
        shifted = any(part.windows.start % step for cut, step in pairs for part in cut)
        lanes = 1 if shifted else min(threads, MAX_LANES)
        with contextlib.closing(in_lanes(fill, itertools.product(*self._cuts), lanes)) as tiles:
            for _ in tiles:
                done()


def _rounded(means: Array, dtype: DType) -> Array:
    """As floats, the largest 64-bit integers round up to one that would wrap around."""
    whole: Array = np.rint(means)
    if dtype.itemsize == 8:
        np.minimum(whole, np.nextafter(float(np.iinfo(dtype).max), 0), out=whole)
    return whole


def _steps(axes: Sequence[Axis], chunks: Shape, budget: int) -> Shape:
    """Windows a tile: those of one chunk, doubled along the shortest side while they fit."""
    steps = [
        min(ceil_div(max(chunk, axis.extent), axis.stride), axis.length)
        for axis, chunk in zip(axes, chunks, strict=True)
    ]
    while short := [i for i, axis in enumerate(axes) if steps[i] < axis.length]:
        index, grown = min(reversed(short), key=steps.__getitem__), list(steps)
        grown[index] = min(2 * steps[index], axes[index].length)
        if max(math.prod(map(reach, axes, grown)), math.prod(grown)) > budget:
            break
        steps = grown
    return tuple(steps)
