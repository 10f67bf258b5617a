"""Patches that Winograd's algorithm would ruin, computed again as plain sums.

The transforms mix all of a patch's pixels. So one that is not finite, or is a no-data mark which
swallows the others' digits, would spoil results whose windows do not hold it.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cenote.backends.cpu.codegen import F32, MASK, Pointer, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.convolution.epilogue import Epilogue
from cenote.backends.cpu.kernels.convolution.tiles import Tile, accumulate
from cenote.backends.cpu.kernels.convolution.winograd.kernels import locate
from cenote.spec import FLOAT32

# A unit recovers the filters once, which costs as much as three of its patches.
UNIT_PATCHES = 64
# A suspect is left alone if all its pixels are large: none has this many times another's energy.
MAX_ENERGY_RATIO = 2.0**10
# Of a filter's largest tap. What is recovered as less than this was a zero.
ROUNDING = 2.0**-20


@dataclass(frozen=True)
class Repair(Kernel):
    """A unit is a run of patches. It is rarely needed, so one kernel serves every form.

    The filters are recovered from their planes, a vector of outputs at a time into the scratch
    memory, since keeping them as well would add up to half to a model's weights.
    """

    lanes: int
    epilogue: Epilogue

    def emit(self, k: KernelBuilder) -> None:
        with k.units() as unit:
            begin = unit * UNIT_PATCHES
            end = k.minimum(begin + UNIT_PATCHES, k["patch_count"])
            found = k.variable(k.const(MASK, 0))
            with self._suspects(k, begin, end) as (patch, corner):
                k["suspects"][patch] = ruined = self._is_ruined(k, corner)
                found.value |= ruined
            with k.when(found.value), k.loop(0, k["outputs"], self.lanes, nonempty=True) as channel:
                self._recover(k, channel)
                with self._suspects(k, begin, end) as (_, corner):
                    self._compute(k, corner, channel)

    @contextlib.contextmanager
    def _suspects(self, k: KernelBuilder, begin: Val, end: Val) -> Iterator[tuple[Val, list[Val]]]:
        with k.loop(begin, end, nonempty=True) as patch, k.when(k["suspects"][patch]):
            yield patch, locate(k, patch, k["patch"])

    def _pixel(
        self, k: KernelBuilder, image: Val, result: Sequence[Val], tap: Sequence[Val]
    ) -> tuple[Val, Pointer]:
        """Whether a tap of a result's window meets the input, and where."""
        geometry = zip(result, k["strides"], tap, k["dilations"], k["before"], strict=True)
        row, column = (at * stride + n * gap - before for at, stride, n, gap, before in geometry)
        inside = row.within(k["sizes"][0]) & column.within(k["sizes"][1])
        return inside, k["x"] + k.dot([image, row, column], k["x_strides"])

    def _is_ruined(self, k: KernelBuilder, corner: Sequence[Val]) -> Val:
        least, most = k.variable(k.const(F32, math.inf)), k.variable(k.const(F32, 0))
        height, width = k["footprint"]
        with k.loop(height, nonempty=True) as row, k.loop(width, nonempty=True) as column:
            inside, pixel = self._pixel(k, corner[0], corner[1:], [row, column])
            with k.when(inside):
                squares = k.variable(k.const(F32.times(self.lanes), 0))
                for offset, count in k.vectors(k["run"], self.lanes):
                    x = (pixel + offset).load(self.lanes, count)
                    squares.value = k.fma(x, x, squares.value)
                energy = k.across_lanes(squares.value, Val.__add__)
                energy = k.minimum(energy, math.inf)  # NaN counts as infinite
                least.value = k.minimum(energy, least.value)
                most.value = k.maximum(energy, most.value)
        return ~(most.value < least.value * MAX_ENERGY_RATIO)

    def _recover(self, k: KernelBuilder, channel: Val) -> None:
        """Fill the scratch memory with (taps, inputs, lanes)."""
        block, start = k.unravel(channel, [0, k["block_width"]])
        taps, planes, lanes = k["taps"][0] * k["taps"][1], k["plane_count"], self.lanes
        zero = k.const(F32.times(lanes), 0)
        with k.loop(k["inputs"], nonempty=True) as index:
            source = k["weights"] + (block * planes * k["panel"] + index * k["block_width"] + start)
            target, largest = k.scratch(FLOAT32) + index * lanes, k.variable(zero)
            with k.loop(taps, nonempty=True) as tap:
                total = k.variable(zero)
                with k.loop(planes, nonempty=True) as plane:
                    factor = k["untransforming"][tap * planes + plane]
                    weight = (source + plane * k["panel"]).load(lanes)
                    total.value = k.fma(weight, factor, total.value)
                (target + tap * k["inputs"] * lanes).store(total.value)
                largest.value = k.maximum(k.abs(total.value), largest.value)
            with k.loop(taps, nonempty=True) as tap:
                place = target + tap * k["inputs"] * lanes
                weight = place.load(lanes)
                place.store(k.select(k.abs(weight) < largest.value * ROUNDING, zero, weight))

    def _compute(self, k: KernelBuilder, corner: Sequence[Val], channel: Val) -> None:
        tile, (image, top, left) = Tile(4, 1, self.lanes, self.lanes), corner
        (rows, columns), (down, across) = k["patch"], k["dilations"]
        count = k.first_lanes(self.lanes, k.minimum(k["outputs"] - channel, self.lanes))
        with k.loop(rows, nonempty=True) as i, k.loop(0, columns, tile.pixels, nonempty=True) as j:
            row = top + i * down
            places = [left + k.minimum(j + p, columns - 1) * across for p in range(tile.pixels)]
            totals = tile.totals(k, FLOAT32, [self.epilogue.bias(k, channel, self.lanes, count)])
            with k.loop(k["kernel"][0] * k["kernel"][1], nonempty=True) as number:
                tap = k.unravel(number, k["kernel"])
                reads = (self._pixel(k, image, [row, column], tap) for column in places)
                pixels = [pixel.where(inside, k["zeros"]) for inside, pixel in reads]
                accumulate(k, tile, totals, pixels, self._filters(k, tap), k["run"], None)
            sums = k.stack(FLOAT32, tile.pixels * self.lanes)
            for p, (total,) in enumerate(totals):
                (sums + p * self.lanes).store(total.value)
            with k.loop(k.minimum(columns - j, tile.pixels), nonempty=True) as n:
                column, result = left + (j + n) * across, (sums + n * self.lanes).load(self.lanes)
                with k.when((row < k["lengths"][1]) & (column < k["lengths"][2])):
                    pixel = k["first_pixel"] + k.dot([image, row, column], k["pixel_steps"])
                    self.epilogue.store(k, result, pixel, channel, count)

    def _filters(self, k: KernelBuilder, tap: Sequence[Val]) -> Pointer:
        """Where the layer's own tap is, among the taps and phases of the recovered filters."""
        (row, row_phase), (column, column_phase) = (
            k.unravel(n, [0, stride]) for n, stride in zip(tap, k["strides"], strict=True)
        )
        start = (row * k["taps"][1] + column) * k["inputs"]
        start += (row_phase * k["strides"][1] + column_phase) * k["run"]
        return k.scratch(FLOAT32) + k.index(start) * self.lanes

    def __str__(self) -> str:
        return "repair"
