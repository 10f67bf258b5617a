"""Groups too narrow to fill a register tile, as in ResNeXt and RegNet, and their weight gradient.

A vector holds whole groups, and each lane multiplies its own input channel, with no broadcast.
Between passes over the taps the sums rotate within each group, so that every output's sum
visits every input of its group.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import Pointer, Type, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.convolution.epilogue import Epilogue, Output, fetch
from cenote.backends.cpu.kernels.convolution.packing import Filters, skewed
from cenote.backends.cpu.kernels.convolution.pointwise import padded, windows_of
from cenote.backends.cpu.kernels.convolution.tiles import Tile
from cenote.backends.cpu.kernels.copying import copy, fill
from cenote.backends.cpu.lowering import Lowering
from cenote.backends.cpu.target import Target
from cenote.spec import is_float
from cenote.window import Window, ceil_div

# Sums that a pixel keeps side by side, a rotation apart. Each input that is loaded meets them all.
WAYS = 2
# A unit is about this many pixels, over which one vector's weights stay in the first-level cache.
UNIT_PIXELS = 64
# The gradient stores a whole filter for each unit, so its units are longer.
GRADIENT_PIXELS = 512
# Each tap that it sums at a time takes a general register.
MOST_TAPS = 9


@dataclass(frozen=True)
class Grouped(Kernel):
    """A unit is a band of rows for one vector of channels. The last vector overlaps."""

    width: int
    """Channels in a group."""
    pixels: int
    lanes: int
    epilogue: Epilogue

    def _rotated(self, total: Val, steps: int) -> Val:
        lanes = range(self.lanes)
        return total.shuffle([n - n % self.width + (n + steps) % self.width for n in lanes])

    def emit(self, k: KernelBuilder) -> None:
        *outer_sizes, width = k["lengths"]
        band, lanes, tile = k["band"], self.lanes, Tile(self.pixels, 1, self.lanes, self.lanes)
        with k.units() as unit:
            piece, vector = k.unravel(unit, [0, k.ceil_div(k["channels"], lanes)])
            channel = k.minimum(vector * lanes, k["channels"] - lanes)
            zero = k.const(Type.of(k["x"].dtype, lanes), 0)
            with k.loop(piece * band, k.minimum((piece + 1) * band, k["rows"])) as number:
                outer = k.unravel(number, outer_sizes)
                x = k["x"] + k.dot(outer, k["x_strides"][:-1]) + channel
                row = k["first_pixel"] + k.dot(outer, k["pixel_steps"][:-1])
                with k.loop(0, width, self.pixels, nonempty=True) as position:
                    first = k.minimum(position, width - self.pixels)
                    columns = [first + p for p in range(self.pixels)]
                    if self.epilogue.streams:
                        self._fetch_next_band(k, x, row, columns, channel)
                    sums = [[k.variable(zero) for _ in range(WAYS)] for _ in columns]
                    with k.loop(self.width // WAYS, nonempty=True) as turn:
                        for total in (total for line in sums for total in line):
                            total.value = self._rotated(total.value, WAYS)
                        with k.loop(k["tap_count"], nonempty=True) as tap:
                            slot = (turn * k["tap_count"] + tap) * WAYS
                            weights = [
                                (k["weights"] + ((slot + way) * k["pitch"] + channel)).load(lanes)
                                for way in range(WAYS)
                            ]
                            start = x + k["taps"][tap]
                            for column, line in zip(columns, sums, strict=True):
                                value = (start + column * k["x_strides"][-1]).load(lanes)
                                for total, weight in zip(line, weights, strict=True):
                                    total.value = k.fma(value, weight, total.value)
                    bias = self.epilogue.bias(k, channel, lanes, None)
                    for total, *others in sums:
                        for way, other in enumerate(others, 1):
                            total.value += self._rotated(other.value, way)
                        total.value = total.value if bias is None else total.value + bias
                    pixels = [row + column * k["pixel_steps"][-1] for column in columns]
                    totals = [line[:1] for line in sums]
                    self.epilogue.store_tile(k, tile, totals, pixels, channel, [lanes])

    def _fetch_next_band(
        self, k: KernelBuilder, x: Pointer, row: Val, columns: Sequence[Val], channel: Val
    ) -> None:
        last_tap = x + k["taps"][k["tap_count"] - 1]
        for cell in ([k["band"], column] for column in columns):
            fetch(last_tap + k.dot(cell, k["x_strides"][-2:]), 1)
            pixel = row + k.dot(cell, k["pixel_steps"][-2:])
            self.epilogue.prefetch(k, [pixel], channel, 1, level=2)

    def __str__(self) -> str:
        return f"grouped {self.pixels}×{self.lanes}"


@dataclass(frozen=True)
class GroupedGradient(Kernel):
    """A unit sums a band of rows, for one vector of inputs, into `partial[band, output, tap]`.

    Each group's lanes all take the slope of one of its outputs.
    """

    width: int
    taps: int
    """How many it sums at a time. The last of such runs overlaps."""
    lanes: int

    def emit(self, k: KernelBuilder) -> None:
        *outer_sizes, length = k["lengths"]
        band, lanes, zero = k["band"], self.lanes, k.const(Type.of(k["x"].dtype, self.lanes), 0)
        firsts = [lane - lane % self.width for lane in range(lanes)]
        with (
            k.units() as unit,
            k.loop(0, k["tap_count"], self.taps, nonempty=True) as position,
            k.loop(0, self.width, WAYS, nonempty=True) as output,
        ):
            piece, vector = k.unravel(unit, [0, k.ceil_div(k["channels"], lanes)])
            channel = k.minimum(vector * lanes, k["channels"] - lanes)
            tap = k.minimum(position, k["tap_count"] - self.taps)
            starts = [k["x"] + (k["taps"][tap + n] + channel) for n in range(self.taps)]
            sums = [[k.variable(zero) for _ in range(WAYS)] for _ in starts]
            with k.loop(piece * band, k.minimum((piece + 1) * band, k["rows"])) as row:
                corner = k.dot(k.unravel(row, outer_sizes), k["x_strides"][:-1])
                dy = k["dy"] + (row * length * k["dy_pitch"] + channel + output)
                with k.loop(length, nonempty=True) as column:
                    near = (dy + column * k["dy_pitch"]).load(lanes, firsts[-1] + WAYS)
                    slopes = [near.shuffle([n + way for n in firsts]) for way in range(WAYS)]
                    offset = corner + column * k["x_strides"][-1]
                    for start, line in zip(starts, sums, strict=True):
                        x = (start + offset).load(lanes)
                        for total, slope in zip(line, slopes, strict=True):
                            total.value = k.fma(x, slope, total.value)
            for n, line in enumerate(sums):
                for way, total in enumerate(line):
                    slot = (piece * self.width + output + way) * k["tap_count"] + tap + n
                    (k["partial"] + (slot * k["channels"] + channel)).store(total.value)

    def __str__(self) -> str:
        return f"grouped gradient {self.taps}×{self.lanes}"


def has_narrow_groups(target: Target, filters: Filters, window: Window) -> bool:
    if not (window and filters.depth and is_float(filters.dtype)):
        return False
    lanes, width = target.lanes(filters.dtype), filters.inputs
    fits = width == filters.outputs and width >= WAYS and lanes % width == 0
    return fits and filters.groups > 1 and filters.groups * width >= lanes


def _by_rotation(lowering: Lowering, filters: Filters) -> View:
    """(turns, *kernel, ways, channels), where a channel is an input. Rows have spare room."""
    width, kernel, channels = filters.inputs, filters.shape[2:-1], filters.groups * filters.inputs
    pitch = skewed(channels)

    def write(source: View, packed: View) -> None:
        fill(lowering, 0, packed.along(-1, range(channels, pitch)))
        group, output, *taps, _ = source.strides
        for turn, way in np.ndindex(width // WAYS, WAYS):
            shift = width - (turn + 1) * WAYS + way  # how far this sum has yet to rotate
            row = packed.along(0, range(turn, turn + 1)).along(-2, range(way, way + 1))
            row = row.along(-1, range(channels)).reshaped((*kernel, filters.groups, width))
            for inputs, lag in ((range(shift, width), shift), (range(shift), shift - width)):
                diagonal = source._replace(
                    shape=row.shape,
                    strides=(*taps, group, output + source.strides[-1]),
                    offset=source.offset - lag * output,
                )
                copy(lowering, diagonal.along(-1, inputs), row.along(-1, inputs))

    return filters.prepared(lowering, "by rotation", (width // WAYS, *kernel, WAYS, pitch), write)


def _windows(lowering: Lowering, x: View, window: Window) -> tuple[View, list[int]]:
    # A tile reads one line of each pixel, and those must not all fall into one set of the cache.
    return windows_of(padded(lowering, x, window, pitch=skewed(x.shape[-1])), window)


def grouped(lowering: Lowering, x: View, filters: Filters, window: Window, output: Output) -> None:
    corners, taps = _windows(lowering, x, window)
    *outer, width = output.shape
    lanes, weights = lowering.target.lanes(x.dtype), _by_rotation(lowering, filters)
    pixels = Tile.choose(lowering.target, x.dtype, width, WAYS * lanes).pixels
    rows, band, vectors = (
        math.prod(outer),
        ceil_div(UNIT_PIXELS, width),
        ceil_div(x.shape[-1], lanes),
    )
    lowering.call(
        Grouped(filters.inputs, pixels, lanes, output.epilogue),
        ceil_div(rows, band) * vectors,
        output.pixels * vectors * filters.depth + output.cycles,
        x=corners,
        x_strides=corners.strides[:-1],
        weights=weights,
        pitch=weights.shape[-1],
        taps=lowering.words(taps),
        tap_count=len(taps),
        channels=x.shape[-1],
        rows=rows,
        band=band,
        **output.arguments(),
    )


def grouped_gradient(lowering: Lowering, x: View, dy: View, window: Window, width: int) -> View:
    """Partial sums, as (bands, a group's outputs, taps, channels)."""
    corners, taps = _windows(lowering, x, window)
    *outer, length, channels = dy.shape
    lanes, rows = lowering.target.lanes(x.dtype), math.prod(outer)
    band, vectors = ceil_div(GRADIENT_PIXELS, length), ceil_div(channels, lanes)
    most_taps = min((lowering.target.registers - WAYS - 2) // WAYS, MOST_TAPS)
    run = ceil_div(len(taps), ceil_div(len(taps), most_taps))
    partial = lowering.temporary((ceil_div(rows, band), width, len(taps), channels), x.dtype)
    lowering.call(
        GroupedGradient(width, run, lanes),
        partial.shape[0] * vectors,
        rows * length * vectors * width * len(taps),
        x=corners,
        x_strides=corners.strides[:-1],
        lengths=dy.shape[:-1],
        dy=dy,
        dy_pitch=dy.pitch or 0,
        partial=partial,
        taps=lowering.words(taps),
        tap_count=len(taps),
        channels=channels,
        rows=rows,
        band=band,
    )
    return partial
