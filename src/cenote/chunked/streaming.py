"""Pooling from one stored array into another, a few tiles in memory at a time. Needs no Dask."""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from cenote.chunked.threads import in_lanes
from cenote.io.volume import Volume, within
from cenote.ops.pooling import Pool
from cenote.spec import Array, Shape
from cenote.window import Axis, Part, ceil_div, reach, split

# A tile's input and result. Larger tiles would be no faster, and Ctrl-C waits for those in hand.
TILE_BYTES = 16 << 20
# Chunks for viewers get thinner where a tile of whole ones would be larger than this.
MAX_TILE_BYTES = 64 << 20
# More would gain little on a disk, and each holds about three tiles' worth of memory.
MAX_LANES = 8


class Tiling:
    """`op`, which has regular windows, cut up for an input that is stored in `chunks`.

    A tile's result is one chunk of the target, or with `grain` a whole number of those.
    """

    def __init__(
        self, op: Pool, shape: Shape, chunks: Shape, itemsize: int, grain: Shape | None = None
    ) -> None:
        self._op, self._axes = op, axes_of(op, shape)
        least = map(_least_step, self._axes, chunks, grain or itertools.repeat(None))
        self.steps = _grown(self._axes, list(least), TILE_BYTES // itemsize)
        self._cuts = list(map(split, self._axes, self.steps))

    def __len__(self) -> int:
        return math.prod(map(len, self._cuts))

    def run(
        self,
        source: Volume,
        target: Volume,
        pool: Callable[[Pool, Array], Array],
        threads: int,
        done: Callable[[], None],
        copy: Volume | None = None,
    ) -> None:
        """Fill `target` with `pool`'s results, and `copy` with the input, from one reading."""

        def fill(parts: Sequence[Part]) -> None:
            box = cells = tuple(part.cells for part in parts)
            if copy is not None:
                share = tuple(map(_share, self._axes, parts))
                pairs = zip(cells, share, strict=True)
                box = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs)
            x = source.read(box)
            if copy is not None and x[within(share, box)].size:
                copy.write(share, x[within(share, box)])
            op = replace(self._op, window=tuple(parts[index].axis for index in self._op.axes))
            target.write(tuple(part.windows for part in parts), pool(op, x[within(cells, box)]))

        # Padding wider than the window can shift the tiles, and two must not write to one chunk.
        pairs = zip(self._cuts, self.steps, strict=True)
        shifted = any(part.windows.start % step for cut, step in pairs for part in cut)
        lanes = 1 if shifted else min(threads, MAX_LANES)
        with contextlib.closing(in_lanes(fill, itertools.product(*self._cuts), lanes)) as tiles:
            for _ in tiles:
                done()


def axes_of(op: Pool, shape: Shape) -> list[Axis]:
    """A window for every axis of the input."""
    window = {i: a for i, a in zip(op.axes, op.window, strict=True) if isinstance(a, Axis)}
    return [window.get(index, Axis.identity(size)) for index, size in enumerate(shape)]


def _share(axis: Axis, part: Part) -> slice:
    """The input cells that this part answers for. The last also has those that no window reads."""
    stop = axis.size if part.windows.stop == axis.length else part.windows.stop * axis.stride
    return slice(min(part.windows.start * axis.stride, axis.size), min(stop, axis.size))


def choose_grain(axes: Sequence[Axis], chunks: Shape, wanted: Shape, itemsize: int) -> Shape:
    """Chunks near those `wanted` that line up with the input's, so that none is decoded twice."""
    sizes = list(wanted)
    while True:
        grain = tuple(map(_aligned, axes, chunks, sizes))
        tile = list(map(reach, axes, map(_least_step, axes, chunks, grain)))
        thick = [i for i, size in enumerate(sizes) if size > 1 and tile[i] > 2 * chunks[i]]
        if math.prod(tile) * itemsize <= MAX_TILE_BYTES or not thick:
            return grain
        sizes[max(thick, key=lambda i: tile[i] / chunks[i])] //= 2


def _aligned(axis: Axis, chunk: int, wanted: int) -> int:
    if wanted == 1 or chunk >= axis.size:
        return wanted
    near = range(wanted // 4 * 2 + 2, 2 * wanted, 2)
    fitting = [size for size in near if size * axis.stride % chunk == 0 or chunk % size == 0]
    return min(fitting, key=lambda size: abs(size - wanted), default=wanted)


def _least_step(axis: Axis, chunk: int, grain: int | None) -> int:
    """The windows of one chunk of the input, rounded up to whole chunks of the result."""
    step = ceil_div(max(chunk, axis.extent), axis.stride)
    if grain is not None:
        step, exact = (
            ceil_div(step, grain) * grain,
            math.lcm(chunk, grain * axis.stride) // axis.stride,
        )
        step = exact if step <= exact <= 2 * step else step
    return min(step, axis.length)


def _grown(axes: Sequence[Axis], steps: list[int], budget: int) -> Shape:
    """Windows a tile: `steps`, doubled along the shortest side while they fit."""
    while short := [i for i, axis in enumerate(axes) if steps[i] < axis.length]:
        index, grown = min(reversed(short), key=steps.__getitem__), list(steps)
        grown[index] = min(2 * steps[index], axes[index].length)
        if max(math.prod(map(reach, axes, grown)), math.prod(grown)) > budget:
            break
        steps = grown
    return tuple(steps)
