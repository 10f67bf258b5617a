"""Dense layers on the tile of `pairs`, in any rank. Each window is first gathered into a row."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import F32, Pointer, Val
from cenote.backends.cpu.kernel import Argument, Kernel, KernelBuilder
from cenote.backends.cpu.kernels.convolution import pairs
from cenote.backends.cpu.kernels.convolution.epilogue import Epilogue, Output
from cenote.backends.cpu.kernels.convolution.layer import Layer, Method
from cenote.backends.cpu.kernels.convolution.operands import channel_rows
from cenote.backends.cpu.kernels.convolution.packing import Filters, skewed
from cenote.backends.cpu.kernels.convolution.tiles import (
    Lookahead,
    Tile,
    choose_span,
    lookahead_step,
)
from cenote.backends.cpu.lowering import Lowering
from cenote.backends.cpu.target import cache_bytes
from cenote.graph import Constant, Value
from cenote.sizes import hint
from cenote.spec import FLOAT32, INT64
from cenote.window import ceil_div

# With fewer inputs, a tap's run would be mostly a masked tail.
LEAST_INPUTS = 16
# With fewer pixels a layer waits for its weights, which are then not worth packing a second way.
LEAST_PIXELS = 32
# A thread gathers spans of its own if it has this many tiles: for weights that stay in cache, and
# for those that each thread would fetch again. With fewer, the threads share rows and split blocks.
OWN_TILES, OWN_TILES_OF_LARGE = 8, 48


@dataclass(frozen=True)
class Gathering(Kernel):
    """A unit is a tile's pixels, whose windows become normalised rows.

    After the rows comes the number of each one's pixel in the result. A last tile is filled up with
    the last pixel.
    """

    lanes: int

    def emit(self, k: KernelBuilder) -> None:
        rows, height = k["rows"], k["height"]
        places = (rows + k["row_count"] * k["pitch"]).cast(INT64)
        first = k.begin * height
        count = k.end * height - first
        self.gather(k, first, count, rows + first * k["pitch"], places + first)

    def gather(
        self, k: KernelBuilder, first: Val, count: Val, rows: Pointer, places: Pointer
    ) -> None:
        with k.loop(count, nonempty=True) as index:
            pixel = k.unravel(k.minimum(first + index, k["pixels"] - 1), k["lengths"])
            places[index] = k["first_pixel"] + k.dot(pixel, k["pixel_steps"])
            self._row(k, pixel, rows + index * k["pitch"])

    def _row(self, k: KernelBuilder, pixel: Sequence[Val], row: Pointer) -> None:
        lanes, (image, *at), zero = self.lanes, pixel, k.const(F32.times(self.lanes), 0)
        squares = pairs.Sum(k, lanes)
        with k.loop(math.prod(k["kernel"]), nonempty=True) as tap:
            offsets = k.unravel(tap, k["kernel"])
            geometry = zip(at, k["strides"], offsets, k["dilations"], k["before"], strict=True)
            cell = [index * stride + n * gap - before for index, stride, n, gap, before in geometry]
            source = k["x"] + k.dot([image, *cell], k["x_strides"])
            for index, size in zip(cell, k["sizes"], strict=True):
                source = source.where(index.within(size), k["zeros"])
            start = tap * k["inputs"]
            for offset, count in k.vectors(k["inputs"], lanes):
                x = (source + offset).load(lanes, count)
                x *= (k["input_tables"] + (start + offset)).load(lanes)
                (row + (start + offset)).store(x)  # a tail's zeros go on into the next tap's place
                squares.add(x, x)
        (row + k["depth"]).store(zero)
        halves = k["input_tables"] + k["pitch"]
        pairs.normalise(k, row, lanes, k["depth"], squares.total(), halves).store(row + k["pitch"])

    def __str__(self) -> str:
        return "gather"


@dataclass(frozen=True)
class Paired(Kernel):
    """A unit is a span of pixels, which it gathers into the scratch memory, for all channels.

    Or a call before this one has gathered all the rows, and a unit is one block of a span.
    """

    tile: Tile
    epilogue: Epilogue
    gathers: bool

    def emit(self, k: KernelBuilder) -> None:
        height, span, pitch = self.tile.pixels, k["span"], k["pitch"]
        with k.units() as unit:
            piece, block = k.unravel(unit, [0, 1 if self.gathers else k["blocks"]])
            first = piece * span
            count = k.minimum(span, k.ceil_div(k["pixels"] - first, height) * height)
            if not self.gathers:
                places = (k["rows"] + k["row_count"] * pitch).cast(INT64)
                self._multiply(k, k["rows"] + first * pitch, places + first, count, block)
            else:
                rows = k.scratch(FLOAT32)
                places = (rows + span * pitch).cast(INT64)
                Gathering(self.tile.lanes).gather(k, first, count, rows, places)
                with k.loop(k["blocks"], nonempty=True) as block:
                    self._multiply(k, rows, places, count, block)

    def _multiply(
        self, k: KernelBuilder, rows: Pointer, places: Pointer, count: Val, block: Val
    ) -> None:
        tile, pitch = self.tile, k["pitch"]
        panel, channel = k["weights"] + block * k["panel"], block * tile.width
        outputs = k["output_tables"] + 2 * channel
        ahead = Lookahead.of(panel + k["panel"], k["lookahead"])
        for counts in tile.blocks(k, (block + 1).eq(k["blocks"])):
            with k.loop(0, count, tile.pixels, nonempty=True) as first:
                starts = [rows + (first + p) * pitch for p in range(tile.pixels)]
                pixels = [places[first + p] for p in range(tile.pixels)]
                self.epilogue.prefetch(k, pixels, channel, len(counts) * tile.lanes)
                sums = pairs.multiply_rows(
                    k, tile, len(counts), starts, pitch, panel, outputs, k["depth"], ahead
                )
                totals = [[k.variable(total) for total in line] for line in sums]
                for v, bias in enumerate(self.epilogue.biases(k, channel, tile.lanes, counts)):
                    factor = (outputs + v * tile.lanes).load(tile.lanes)
                    for line in totals:
                        line[v].value = k.fma(line[v].value, factor, 0 if bias is None else bias)
                pixels = [places[first + p] for p in range(tile.pixels)]
                self.epilogue.store_tile(k, tile, totals, pixels, channel, counts)

    def __str__(self) -> str:
        return f"paired {self.tile}"


def _row_cycles(layer: Layer) -> int:
    return pairs.ROW_CYCLES + pairs.VECTOR_CYCLES * layer.vectors(layer.filters.depth)


def offers(layer: Layer) -> Iterator[Method]:
    filters = layer.filters
    if layer.is_strict or not layer.target.has_adders or not isinstance(filters.value, Constant):
        return
    if filters.dtype != FLOAT32 or filters.groups > 1 or not filters.depth:
        return
    if (
        filters.inputs < LEAST_INPUTS
        or filters.outputs <= layer.lanes
        or hint(layer.pixels) < LEAST_PIXELS
    ):
        return
    tile = pairs.paired_tile(layer.target, filters.outputs)
    if 4 * filters.depth * tile.width > 3 * cache_bytes() // 4:
        return  # it reads a panel faster than the next cache could give it
    # Starting and finishing a tile takes three operations more for each total.
    products = layer.vectors(filters.outputs) * (pairs.TIME_SHARE * filters.depth + 3)
    cycles = ceil_div(layer.pixels, tile.pixels) * tile.pixels * (products + _row_cycles(layer))
    yield Method(cycles, layer.weight_bytes, functools.partial(_lower, layer, tile, cycles))


def _packed(lowering: Lowering, filters: Filters, tile: Tile, pitch: int) -> list[View]:
    """The panels, the inputs' tables and the outputs'."""
    blocks = tile.block_count(filters.outputs)
    shapes = [(blocks, filters.depth, tile.width), (2, pitch), (blocks, 2, tile.width)]
    ends = [sum(map(math.prod, shapes[: index + 1])) for index in range(len(shapes))]

    def parts(whole: View) -> list[View]:
        spans = map(range, [0, *ends], ends)
        return [
            whole.along(0, span).reshaped(shape) for span, shape in zip(spans, shapes, strict=True)
        ]

    def write(source: View, whole: View) -> None:
        filters.write_panels(
            lowering, tile, source, parts(whole)[0].reshaped(filters.panel_shape(tile))
        )
        assert whole.buffer.array is not None
        arrays = np.split(whole.buffer.array, ends[:-1])
        pairs.balance(*map(np.reshape, arrays, shapes))

    return parts(filters.prepared(lowering, f"paired {tile.width}", (ends[-1],), write))


def _lower(
    layer: Layer, tile: Tile, cycles: float, lowering: Lowering, value: Value, output: Output
) -> None:
    filters, window, x = layer.filters, layer.window, channel_rows(lowering, value)
    flat = output.reshape((output.pixels,))
    if all(axis.is_identity for axis in window) and x.pitch is not None and flat:
        x, window, output = x.reshaped((output.pixels, filters.inputs)), (), flat
    pitch = skewed(filters.depth + 2)  # room for a vector of zeros, and for a `Row`
    weights, input_tables, output_tables = _packed(lowering, filters, tile, pitch)
    blocks, panel = weights.shape[0], filters.depth * tile.width
    threads, tiles = lowering.threads, ceil_div(output.pixels, tile.pixels)
    weight_bytes = layer.weight_bytes
    least = OWN_TILES_OF_LARGE if 2 * weight_bytes > cache_bytes() else OWN_TILES
    gathers = threads == 1 or hint(tiles) >= threads * least
    other_units = 1 if gathers else blocks
    span = choose_span(tile, output.pixels, 4 * pitch, weight_bytes, other_units, threads)
    common: dict[str, Argument] = {
        "depth": filters.depth,
        "pitch": pitch,
        "pixels": output.pixels,
        "lengths": output.shape,
        "pixel_steps": output.steps,
        "first_pixel": output.first,
    }
    reading: dict[str, Argument] = {
        "x": x,
        "x_strides": x.strides[:-1],
        "zeros": lowering.zeros(filters.inputs, FLOAT32),
        "sizes": [axis.size for axis in window],
        "kernel": [axis.kernel for axis in window],
        "strides": [axis.stride for axis in window],
        "dilations": [axis.dilation for axis in window],
        "before": [axis.before for axis in window],
        "input_tables": input_tables,
        "inputs": filters.inputs,
    }
    if not gathers:
        count = tiles * tile.pixels
        common |= {"rows": lowering.temporary((count * (pitch + 2),), FLOAT32), "row_count": count}
        work = count * _row_cycles(layer)
        lowering.call(Gathering(tile.lanes), tiles, work, height=tile.pixels, **reading, **common)
    lowering.call(
        Paired(tile, output.epilogue, gathers),
        ceil_div(output.pixels, span) * other_units,
        cycles + output.cycles,
        span * (4 * pitch + 8) if gathers else 0,
        weights=weights,
        output_tables=output_tables,
        panel=panel,
        blocks=blocks,
        span=span,
        lookahead=lookahead_step(tile, span // tile.pixels, 4 * panel),
        **(reading if gathers else {}),
        **common | output.arguments(),
    )
