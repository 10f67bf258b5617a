"""Convolution in general: any rank, stride, dilation, groups and padding, with no copy.

A tile takes the next pixels wherever they lie, across rows and images. For each tap it gets one
pointer a pixel, which points at zeros where the tap is padding.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import MASK, Index, Pointer, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.convolution.epilogue import Epilogue, Output
from cenote.backends.cpu.kernels.convolution.packing import Filters
from cenote.backends.cpu.kernels.convolution.tiles import (
    MAX_PIXELS,
    Lookahead,
    Tile,
    Totals,
    accumulate,
    choose_span,
    lookahead_step,
)
from cenote.backends.cpu.lowering import Lowering
from cenote.spec import INT64
from cenote.window import Window, ceil_div


@dataclass(frozen=True)
class Direct(Kernel):
    """A unit is a span of pixels, for one block of one group's output channels."""

    tile: Tile
    epilogue: Epilogue
    depthwise: bool

    def emit(self, k: KernelBuilder) -> None:
        tile, span, blocks, total = self.tile, k["span"], k["blocks"], k["pixels"]
        with k.units() as unit:
            piece, group, block = k.unravel(unit, [0, k["groups"], blocks])
            channel = group * k["outputs"] + block * tile.width
            x = k["x"] + (channel if self.depthwise else group * k["inputs"])
            panel = k["weights"] + (group * blocks + block) * k["panel"]
            ahead = Lookahead.of(panel + k["panel"], k["lookahead"])
            begin, end = piece * span, k.minimum((piece + 1) * span, total)
            for counts in tile.blocks(k, (block + 1).eq(blocks)):
                with k.loop(begin, end, tile.pixels, nonempty=True) as position:
                    places = self._locate(k, k.minimum(position, total - tile.pixels))
                    totals = tile.totals(
                        k, x.dtype, self.epilogue.biases(k, channel, tile.lanes, counts)
                    )
                    with k.loop(k["tap_count"]) as tap:
                        inside, rows = self._rows(k, x, places, tap)
                        weights = panel + tap * k["tap_stride"]
                        with k.when(inside | k["zero"].ne(0)):
                            if self.depthwise:
                                self._per_channel(k, totals, rows, weights, counts)
                            else:
                                accumulate(k, tile, totals, rows, weights, k["depth"], ahead)
                    pixels = [places[MAX_PIXELS + p] for p in range(tile.pixels)]
                    self.epilogue.store_tile(k, tile, totals, pixels, channel, counts)

    def _locate(self, k: KernelBuilder, first: Val) -> Pointer:
        """A table with a column a pixel: its offset in x, its row in y, and its window's corner."""
        lengths = k["lengths"]
        places = k.stack(INT64, (len(lengths) + 1) * MAX_PIXELS)
        indices = [k.variable(index) for index in k.unravel(first, lengths)]
        with k.loop(MAX_PIXELS, nonempty=True) as p:
            image, *at = (index.value for index in indices)
            corner = [i * s - b for i, s, b in zip(at, k["strides"], k["before"], strict=True)]
            pixel = k["first_pixel"] + k.dot([image, *at], k["pixel_steps"])
            for row, value in enumerate([k.dot([image, *corner], k["x_strides"]), pixel, *corner]):
                places[p + row * MAX_PIXELS] = k.index(value)
            carry = (p < self.tile.pixels - 1).to(first.type)  # spare columns repeat the last pixel
            for axis, index in reversed(list(enumerate(indices))):
                following = index.value + carry
                wraps = following.eq(lengths[axis]) if axis else k.const(MASK, 0)
                index.value, carry = k.select(wraps, 0, following), wraps.to(first.type)
        return places

    def _rows(
        self, k: KernelBuilder, x: Pointer, places: Pointer, tap: Val
    ) -> tuple[Val, list[Pointer]]:
        """Whether the tap meets the input for any pixel, and where each pixel reads."""
        entry = k["taps"] + tap * (len(k["sizes"]) + 1)
        inside = k.const(MASK.times(MAX_PIXELS), 1)
        for axis, size in enumerate(k["sizes"]):
            corners = (places + (axis + 2) * MAX_PIXELS).load(MAX_PIXELS)
            inside &= (corners + entry[axis + 1]).within(size)
        rows = (x + entry[0] + places.load(MAX_PIXELS)).where(inside, k["zeros"])
        return inside.any(), [rows.lane(p) for p in range(self.tile.pixels)]

    def _per_channel(
        self,
        k: KernelBuilder,
        totals: Totals,
        rows: Sequence[Pointer],
        weights: Pointer,
        counts: Sequence[Index],
    ) -> None:
        lanes = self.tile.lanes
        for v, count in enumerate(counts):
            weight = (weights + v * lanes).load(lanes, count)
            for row, line in zip(rows, totals, strict=True):
                x = (row + v * lanes).load(lanes, count)
                line[v].value = self.tile.dot.add(line[v].value, x, weight)

    def __str__(self) -> str:
        return f"{'direct depthwise' if self.depthwise else 'direct'} {self.tile}"


def direct(
    lowering: Lowering,
    x: View,
    filters: Filters,
    window: Window,
    output: Output,
    zero: int = 0,
) -> None:
    depthwise, inputs = filters.is_depthwise, filters.inputs
    groups, outputs = (1, filters.groups) if depthwise else (filters.groups, filters.outputs)
    tile = Tile.choose(lowering.target, x.dtype, output.pixels, outputs, filters.dot)
    tile = tile.for_runs(lowering.target, inputs)
    filters = filters if depthwise else filters.in_words(lowering)
    blocks, itemsize = tile.block_count(outputs), x.dtype.itemsize
    weights = filters.by_tap(lowering) if depthwise else filters.panels(lowering, tile)
    panel = tile.width if depthwise else filters.depth * tile.width
    pixel_bytes = x.shape[-1] * itemsize * math.prod(min(a.stride, a.kernel) for a in window)
    span = choose_span(
        tile, output.pixels, pixel_bytes, weights.spec.nbytes, groups * blocks, lowering.threads
    )
    taps = list(itertools.product(*(range(0, a.kernel * a.dilation, a.dilation) for a in window)))
    offsets = (sum(map(operator.mul, tap, x.strides[1:-1])) for tap in taps)
    entries = [n for offset, tap in zip(offsets, taps, strict=True) for n in (offset, *tap)]
    lowering.call(
        Direct(tile, output.epilogue, depthwise),
        ceil_div(output.pixels, span) * groups * blocks,
        output.pixels * groups * ceil_div(outputs, tile.lanes) * filters.depth + output.cycles,
        x=x,
        x_strides=x.strides[:-1],
        zeros=lowering.zeros(max(filters.inputs * tile.dot.group, tile.width), x.dtype, zero),
        zero=zero,
        inputs=inputs,
        weights=weights,
        taps=lowering.words(entries),
        tap_count=len(taps) if filters.inputs else 0,
        tap_stride=outputs if depthwise else filters.inputs * tile.width,
        sizes=[axis.size for axis in window],
        strides=[axis.stride for axis in window],
        before=[axis.before for axis in window],
        depth=filters.inputs,
        panel=panel,
        groups=groups,
        blocks=blocks,
        outputs=outputs,
        pixels=output.pixels,
        span=span,
        lookahead=lookahead_step(tile, span // tile.pixels, panel * weights.dtype.itemsize),
        **output.arguments(),
    )
