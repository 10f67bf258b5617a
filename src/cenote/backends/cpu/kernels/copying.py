"""Copying between views of any strides. A change of layout is transposed in registers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cenote.backends.buffers import View, coalesce
from cenote.backends.cpu.calling import Caller
from cenote.backends.cpu.codegen import Count, Pointer, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.mapping import UNIT_ELEMENTS, map_views, step_class
from cenote.ops.fused import IDENTITY
from cenote.sizes import hint, is_free, length_of, span, surely
from cenote.window import ceil_div

# Up to this many channels, such as an image's colours, are woven together without a full tile.
FEW = 4
# Lower ranks are filled up to this one, so that they share a kernel.
USUAL_RANK = 4


def transposed(rows: Sequence[Val]) -> list[Val]:
    """The columns of a square of vectors: each round swaps blocks across the diagonal."""
    rows, size = list(rows), len(rows)
    for bit in (1 << n for n in range(size.bit_length() - 1)):
        low = [lane - bit + size if lane & bit else lane for lane in range(size)]
        for i in (i for i in range(size) if not i & bit):
            a, b = rows[i], rows[i + bit]
            rows[i], rows[i + bit] = a.shuffle(low, b), a.shuffle([n + bit for n in low], b)
    return rows


def pick_lanes(sources: Sequence[Val], picks: Sequence[int]) -> Val:
    """Lanes from the sources laid end to end."""
    lanes, result = sources[0].lanes, sources[0]
    result = result.shuffle([pick if pick < lanes else -1 for pick in picks])
    for number, source in enumerate(sources[1:], 1):
        merged = [lanes + p % lanes if p // lanes == number else i for i, p in enumerate(picks)]
        result = result.shuffle(merged, source)
    return result


@dataclass(frozen=True)
class Transposition(Kernel):
    """`y[..., i, j] = x[..., i, j]`, where `x` is dense along `i` and `y` along `j`."""

    lanes: int
    few_rows: int = 0
    """The size of `i`, if it is small and `x` is dense over both axes."""
    few_columns: int = 0
    """The size of `j`, if it is small and `y` is dense over both axes."""

    def emit(self, k: KernelBuilder) -> None:
        *outer_sizes, height, width = k["shape"]
        unit_rows, unit_columns = k["unit"]
        grid = [*outer_sizes, k.ceil_div(height, unit_rows), k.ceil_div(width, unit_columns)]
        with k.units() as unit:
            *outer, band, piece = k.unravel(unit, grid)
            corner = [*outer, band * unit_rows, piece * unit_columns]
            x, y = (k[name] + k.dot(corner, k[f"{name}_strides"]) for name in "xy")
            rows = k.minimum(height - corner[-2], unit_rows)
            columns = k.minimum(width - corner[-1], unit_columns)
            if self.few_columns:
                self._weave(k, x, y, rows)
            elif self.few_rows:
                self._unweave(k, x, y, columns)
            else:
                self._tiles(k, x, y, rows, columns)

    def _tiles(self, k: KernelBuilder, x: Pointer, y: Pointer, rows: Val, columns: Val) -> None:
        x_step, y_step, lanes = k["x_strides"][-1], k["y_strides"][-2], self.lanes
        staged = k.stack(x.dtype, lanes * lanes)  # so that edges are loops, not code
        with k.loop(0, rows, lanes) as i, k.loop(0, columns, lanes) as j:
            source, target = x + (i + j * x_step), y + (j + i * y_step)
            height, width = k.minimum(rows - i, lanes), k.minimum(columns - j, lanes)
            is_whole = (height + width).eq(2 * lanes)
            with k.when(~is_whole), k.loop(width, nonempty=True) as column:
                (staged + column * lanes).store((source + column * x_step).load(lanes, height))
            start, step = source.where(is_whole, staged), k.select(is_whole, x_step, lanes)
            tile = transposed([(start + n * step).load(lanes) for n in range(lanes)])
            start, step = target.where(is_whole, staged), k.select(is_whole, y_step, lanes)
            for n, row in enumerate(tile):
                (start + n * step).store(row)
            with k.when(~is_whole), k.loop(height, nonempty=True) as line:
                (target + line * y_step).store((staged + line * lanes).load(lanes), width)

    def _woven_count(self, k: KernelBuilder, count: Count, left: Val, vector: int) -> Count:
        """How much of each woven vector is in use, when `left` elements are in all of them."""
        if count is None:
            return None
        return k.minimum(k.maximum(left - vector * self.lanes, 0), self.lanes)

    def _weave(self, k: KernelBuilder, x: Pointer, y: Pointer, length: Val) -> None:
        lanes, few = self.lanes, self.few_columns
        for i, count in k.vectors(length, lanes):
            planes = [(x + (i + j * k["x_strides"][-1])).load(lanes, count) for j in range(few)]
            for v in range(few):
                picks = [n % few * lanes + n // few for n in range(v * lanes, (v + 1) * lanes)]
                used = self._woven_count(k, count, (length - i) * few, v)
                (y + (i * few + v * lanes)).store(pick_lanes(planes, picks), used)

    def _unweave(self, k: KernelBuilder, x: Pointer, y: Pointer, length: Val) -> None:
        lanes, few = self.lanes, self.few_rows
        for j, count in k.vectors(length, lanes):
            used = [self._woven_count(k, count, (length - j) * few, v) for v in range(few)]
            woven = [(x + (j * few + v * lanes)).load(lanes, used[v]) for v in range(few)]
            for i in range(few):
                plane = pick_lanes(woven, range(i, few * lanes, few))
                (y + (j + i * k["y_strides"][-2])).store(plane, count)

    def __str__(self) -> str:
        return "transpose"


def _transpose(lowering: Caller, x: View, y: View) -> None:
    x, y = (view.broadcast((1,) * (USUAL_RANK - len(y.shape)) + y.shape) for view in (x, y))
    *outer, height, width = y.shape
    lanes = min(lowering.target.lanes(x.dtype), 16)
    if not is_free(width) and width <= FEW and y.strides[-2] == width:
        kernel, unit = Transposition(lanes, few_columns=width), (UNIT_ELEMENTS, width)
    elif not is_free(height) and height <= FEW and x.strides[-1] == height:
        kernel, unit = Transposition(lanes, few_rows=height), (height, UNIT_ELEMENTS)
    else:
        kernel, unit = Transposition(lanes), (64, 64)
    lowering.call(
        kernel,
        math.prod(outer) * ceil_div(height, unit[0]) * ceil_div(width, unit[1]),
        y.size / lanes * 8,
        x=x,
        y=y,
        x_strides=x.strides,
        y_strides=y.strides,
        shape=y.shape,
        unit=unit,
    )


def copy(lowering: Caller, source: View, destination: View) -> None:
    """Copy, with broadcasting, unless the two are the same memory. The dtypes are equal."""
    if surely(destination.size, 0) or source.same_as(destination):
        return
    bits = np.dtype(f"u{source.dtype.itemsize}")  # one kernel for each width, and NaNs stay whole
    order = sorted(range(len(destination.shape)), key=lambda i: -abs(hint(destination.strides[i])))
    views = (source.broadcast(destination.shape), destination)
    x, y = coalesce([view._replace(dtype=bits).transpose(order) for view in views])
    last = len(y.shape) - 1
    steps = list(map(step_class, x.strides))
    if last > 0 and surely(y.strides[-1], 1) and steps[-1] not in (0, 1) and 1 in steps:
        dense = steps.index(1)
        order = [*(axis for axis in range(last) if axis != dense), dense, last]
        _transpose(lowering, x.transpose(order), y.transpose(order))
    else:
        map_views(lowering, IDENTITY, [x], [y])


def fill(lowering: Caller, value: float, destination: View) -> None:
    copy(lowering, lowering.table(np.array(value, destination.dtype)), destination)


def fill_around(lowering: Caller, value: float, whole: View, inside: Sequence[range]) -> None:
    """Fill what lies outside a box of unit steps."""
    for axis, kept in enumerate(inside):
        for border in (span(kept.start), span(kept.stop, whole.shape[axis])):
            if not surely(length_of(border), 0):
                fill(lowering, value, whole.along(axis, border))
        whole = whole.along(axis, kept)
