"""Reading between cells. A place's taps are found once, and vectors run along its channels."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from cenote.backends.cpu.codegen import I64, Pointer, Type, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.convolution.operands import channel_rows
from cenote.backends.cpu.kernels.copying import fill
from cenote.backends.cpu.kernels.expressions import larger
from cenote.backends.cpu.kernels.indexing import checked, fault_for, lanes_for
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.sampling import Blend, RoiAlign
from cenote.spec import WIDE_FLOATS
from cenote.window import ceil_div

UNIT_POINTS = 64
# Up to this many taps stay in registers while the channels pass.
TAP_GROUP = 4


@dataclass(frozen=True)
class Taps(Kernel):
    """A unit is some points of one image. A tap out of range reads zeros."""

    lanes: int
    group: int
    has_groups: bool

    def emit(self, k: KernelBuilder) -> None:
        points = k["points"]
        with k.units() as unit:
            image, piece = k.unravel(unit, [0, k.ceil_div(points, UNIT_POINTS)])
            x, first = k["x"] + image * k["image_pitch"], piece * UNIT_POINTS
            with k.loop(first, k.minimum(first + UNIT_POINTS, points), nonempty=True) as point:
                place = image * points + point
                self._add(k, x, place, k.index(0), resumes=False)
                if self.has_groups:
                    with k.loop(self.group, k["taps"], self.group) as tap:
                        self._add(k, x, place, tap, resumes=True)

    def _add(self, k: KernelBuilder, x: Pointer, place: Val, tap: Val, *, resumes: bool) -> None:
        y, taps = k["y"] + place * k["channels"], []
        for at in (place + (tap + i) * k["plane"] for i in range(self.group)):
            cell = k["cells"][at].to(I64)
            inside = cell.within(k["size"])
            row = (x + cell * k["pitch"]).where(inside, k["zeros"])
            taps.append((row, k.select(inside, k["weights"][at], 0)))
        for at, count in k.vectors(k["channels"], self.lanes):
            zero = k.const(Type.of(y.dtype, self.lanes), 0)
            total = (y + at).load(self.lanes, count) if resumes else zero
            for row, weight in taps:
                total = k.fma((row + at).load(self.lanes, count), weight, total)
            (y + at).store(total, count)


@lowers(Blend, dtypes=WIDE_FLOATS)
def lower_blend(lowering: Lowering, node: Node) -> None:
    x, y = channel_rows(lowering, node.inputs[0]), lowering.output(node.output)
    cells, weights = map(lowering.dense, node.inputs[1:])
    (taps, batch, points), channels = cells.shape, y.shape[-1]
    if not (x.size and taps):
        fill(lowering, 0, y)
        return
    group = math.gcd(taps, TAP_GROUP)
    lanes = lanes_for(lowering, y.dtype, channels)
    lowering.call(
        Taps(lanes, group, taps > group),
        batch * ceil_div(points, UNIT_POINTS),
        cells.size * (3 + 2 * channels / lanes),
        x=x,
        cells=cells,
        weights=weights,
        y=y,
        zeros=lowering.zeros(channels, y.dtype),
        image_pitch=x.strides[0],
        pitch=x.strides[1],
        size=x.shape[1],
        taps=taps,
        plane=batch * points,
        points=points,
        channels=channels,
    )


class Bins(NamedTuple):
    """A box along one axis: its `start`, a bin's `extent`, and the `total` of samples in a bin."""

    start: Val
    extent: Val
    total: Val
    size: Val

    def samples(self, number: Val, *, adapts: bool) -> tuple[Val, Val]:
        """The range of a bin's samples to visit. A vast box must not take a vast time.

        Adapted samples lie at least half a cell apart. Where some are left out, the nearest of
        those outside the image is not, so a maximum still meets its 0.
        """
        k = number.k
        if not adapts:
            return k.index(0), self.total.to(I64)
        edge = self.start + number.to(self.start.type) * self.extent
        first = k.intrinsic("floor", (-1 - edge) / self.extent * self.total) - 2
        low = k.minimum(k.maximum(first, 0), self.total).to(I64)
        return low, k.minimum(low + (2 * self.size + 10), self.total.to(I64))

    def taps(self, number: Val, sample: Val) -> list[tuple[Val, Val]]:
        """The cells before and after a sample, with their weights."""
        k, real = number.k, self.start.type
        place = self.start + number.to(real) * self.extent
        place += (sample.to(real) + 0.5) * self.extent / self.total
        inside, last = (place >= -1) & (place <= self.size.to(real)), self.size - 1
        place = k.minimum(k.maximum(place, 0), last.to(real))
        cell = k.minimum(place.to(I64), last)
        share = place - cell.to(real)
        pairs = (cell, 1 - share), (k.minimum(cell + 1, last), share)
        return [(cell, k.select(inside, weight, 0)) for cell, weight in pairs]


@dataclass(frozen=True)
class Regions(Kernel):
    """A unit is one row of a box's bins."""

    half_pixel: bool
    adapts: bool
    averages: bool

    def emit(self, k: KernelBuilder) -> None:
        (batch, height, width, channels), (rows, columns) = k["shape"], k["bins"]
        with k.units() as unit:
            box, row = k.unravel(unit, [0, rows])
            image, exists = checked(k["images"][box], batch, k["fault"])
            x = k["x"] + image * height * width * k["pitch"]
            down = self._bins(k, k["boxes"] + (box * 4 + 1), rows, height)
            across = self._bins(k, k["boxes"] + box * 4, columns, width)
            with k.when(exists), k.loop(columns, nonempty=True) as column:
                y = k["y"] + (unit * columns + column) * channels
                self._bin(k, x, y, (down, row), (across, column))

    def _bins(self, k: KernelBuilder, corner: Pointer, bins: Val, size: Val) -> Bins:
        real, shift = Type.of(corner.dtype), 0.5 * self.half_pixel
        start, end = (corner[index] * k["scale"].to(real) - shift for index in (0, 2))
        extent = (end - start if self.half_pixel else k.maximum(end - start, 1)) / bins.to(real)
        adapted = k.select((extent > 0) & (extent < 2.0**62), k.intrinsic("ceil", extent), 0)
        return Bins(start, extent, adapted if self.adapts else k["samples"].to(real), size)

    def _bin(self, k: KernelBuilder, x: Pointer, y: Pointer, *axes: tuple[Bins, Val]) -> None:
        (down, row), (across, column), lanes = *axes, k.target.lanes(y.dtype)
        (top, bottom), (left, right) = (a.samples(number, adapts=self.adapts) for a, number in axes)
        initial = k.const(Type.of(y.dtype), 0)
        if not self.averages:
            initial = k.select((top < bottom) & (left < right), -math.inf, initial)
        for at, count in k.vectors(k["shape"][3], lanes):
            (y + at).store(initial.splat(lanes), count)
        share = 1 / (down.total * across.total) if self.averages else 1
        with k.loop(top, bottom) as i, k.loop(left, right) as j:
            pairs = itertools.product(down.taps(row, i), across.taps(column, j))
            taps = [
                (x + (line * across.size + cell) * k["pitch"], a * b * share)
                for (line, a), (cell, b) in pairs
            ]
            for at, count in k.vectors(k["shape"][3], lanes):
                total = (y + at).load(lanes, count)
                for start, weight in taps:
                    tap = (start + at).load(lanes, count)
                    total = (
                        k.fma(tap, weight, total) if self.averages else larger(total, tap * weight)
                    )
                (y + at).store(total, count)


@lowers(RoiAlign, dtypes=WIDE_FLOATS)
def lower_roi_align(lowering: Lowering, node: Node) -> None:
    op, x, y = node.op, lowering.rows(node.inputs[0]), lowering.output(node.output)
    assert isinstance(op, RoiAlign)
    boxes, images = map(lowering.dense, node.inputs[1:])
    lowering.call(
        Regions(op.half_pixel, not op.samples, op.mode == "avg"),
        y.shape[0] * op.bins[0],
        math.prod(y.shape[:3]) * (op.samples or 2) ** 2 * (30 + y.shape[3] / 2),
        x=x,
        boxes=boxes,
        images=images,
        y=y,
        fault=fault_for(lowering, node, 0, x.shape[0]),
        shape=x.shape,
        pitch=x.pitch or 0,
        bins=op.bins,
        samples=op.samples,
        scale=float(op.scale),
    )
