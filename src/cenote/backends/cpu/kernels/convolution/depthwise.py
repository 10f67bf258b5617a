"""Depthwise convolution in two dimensions, and its weight gradient.

One vector of channels slides along a row with its filter in registers. Each input column is
loaded once and goes into all the outputs whose windows hold it, so padding is just a column
that is skipped, or a row that reads zeros.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import I32, Pointer, Type, Val
from cenote.backends.cpu.codegen.dots import Dot, byte_inputs
from cenote.backends.cpu.kernel import Argument, Kernel, KernelBuilder
from cenote.backends.cpu.kernels.convolution.epilogue import Epilogue, Output, fetch
from cenote.backends.cpu.kernels.convolution.packing import Filters
from cenote.backends.cpu.lowering import Lowering
from cenote.backends.cpu.target import cache_bytes
from cenote.sizes import hint, least, most
from cenote.window import Axis, Window, ceil_div

# Each row of the kernel takes a general register for its address.
MAX_KERNEL = 7
# Each phase of a dilated row is a call of its own.
MAX_PHASES = 8


def _has_long_phases(axis: Axis) -> bool:
    return (
        axis.stride == 1
        and hint(least(axis.size, axis.length)) >= 4 * axis.dilation <= 4 * MAX_PHASES
    )


def slides(window: Window, *, in_phases: bool = False) -> bool:
    return (
        len(window) == 2
        and (window[1].dilation == 1 or (in_phases and _has_long_phases(window[1])))
        and window[1].stride <= window[1].kernel
        and all(1 <= axis.kernel <= MAX_KERNEL for axis in window)
    )


@dataclass(frozen=True)
class Sliding(Kernel):
    """Step `t` takes in the last `stride` columns of window `t`, which completes it."""

    height: int
    width: int
    stride: int
    lanes: int

    @property
    def open_windows(self) -> int:
        return ceil_div(self.width, self.stride)

    def channel(self, k: KernelBuilder, vector: Val) -> Val:
        """The last vector overlaps the one before it, so that none needs a mask."""
        return k.minimum(vector * self.lanes, k["channels"] - self.lanes)

    def input_rows(self, k: KernelBuilder, image: Val, row: Val, channel: Val) -> list[Pointer]:
        rows = []
        for tap in range(self.height):
            at = row * k["row_stride"] - k["before"][0] + tap * k["row_dilation"]
            start = k["x"] + k.dot([image, at], k["x_strides"][:2]) + channel
            rows.append(start.where(at.within(k["sizes"][0]), k["zeros"]))
        return rows

    def fetch_below(self, k: KernelBuilder, image: Val, row: Val, step: Val, channel: Val) -> None:
        """Ask for what this step will take in on the next row. It reads too little of each pixel
        for the processor to foresee that."""
        top = (row + 1) * k["row_stride"] - k["before"][0]
        for tap, column in itertools.product(
            range(self.height)[-self.stride :], range(self.stride)
        ):
            cell = [image, top + tap * k["row_dilation"], step * self.stride + column]
            fetch(k["x"] + k.dot(cell, k["x_strides"]) + channel, 1)

    def meetings(
        self, k: KernelBuilder, rows: Sequence[Pointer], step: Val
    ) -> Iterator[tuple[Val, int, int]]:
        """Each input of a step, with each tap that it meets and how many windows ahead that is."""
        for last in range(self.width - self.stride, self.width):
            column = step * self.stride + (last - k["before"][1])
            with k.when(column.within(k["sizes"][1])):
                offset = column * k["x_strides"][2]
                for row, start in enumerate(rows):
                    x = (start + offset).load(self.lanes)
                    for ahead, tap in enumerate(range(last, -1, -self.stride)):
                        yield x, row * self.width + tap, ahead


@dataclass(frozen=True)
class Depthwise(Sliding):
    """A unit is a band of rows of one image, for one vector of channels."""

    epilogue: Epilogue
    dot: Dot

    def emit(self, k: KernelBuilder) -> None:
        images, height, width = k["lengths"]
        band, zero = k["band"], k.const(Type.of(k["weights"].dtype, self.lanes), 0)
        meetings = self.meetings if k["x"].dtype == k["weights"].dtype else self.byte_meetings
        grid = [images, k.ceil_div(height, band), k.ceil_div(k["channels"], self.lanes)]
        with k.units() as unit:
            image, piece, vector = k.unravel(unit, grid)
            channel = self.channel(k, vector)
            taps = range(ceil_div(self.height, self.dot.group) * self.width)
            weights = [
                (k["weights"] + (channel + tap * k["channels"])).load(self.lanes) for tap in taps
            ]
            bias = self.epilogue.bias(k, channel, self.lanes, None)
            fresh = zero if bias is None else bias
            with k.loop(piece * band, k.minimum((piece + 1) * band, height), nonempty=True) as row:
                rows = self.input_rows(k, image, row, channel)
                first = k["first_pixel"] + k.dot([image, row], k["pixel_steps"][:2])
                totals = [k.variable(fresh) for _ in range(self.open_windows)]
                with k.loop(1 - self.open_windows, width, nonempty=True) as step:
                    totals[-1].value = fresh
                    if self.epilogue.streams:
                        self.fetch_below(k, image, row, step, channel)
                        below = first + k.dot([1, step], k["pixel_steps"][1:])
                        self.epilogue.prefetch(k, [below], channel, 1, level=2)
                    for x, tap, ahead in meetings(k, rows, step):
                        totals[ahead].value = self.dot.add(totals[ahead].value, x, weights[tap])
                    with k.when(step >= 0):
                        pixel = first + step * k["pixel_steps"][2]
                        self.epilogue.store(k, totals[0].value, pixel, channel, None)
                    for total, following in itertools.pairwise(totals):
                        total.value = following.value

    def byte_meetings(
        self, k: KernelBuilder, rows: Sequence[Pointer], step: Val
    ) -> Iterator[tuple[Val, int, int]]:
        """`meetings` for uint8: a word holds several rows, and padding holds the zero point."""
        group, bits = self.dot.group, 32 // self.dot.group
        padding = (k["zero"] * sum(1 << bits * n for n in range(group))).to(I32).splat(self.lanes)
        signs = self.dot is Dot.BYTES and byte_inputs(k.target).kind == "i"
        for last in range(self.width - self.stride, self.width):
            column = step * self.stride + (last - k["before"][1])
            words = [k.variable(padding) for _ in rows[::group]]
            with k.when(column.within(k["sizes"][1])):
                offset = column * k["x_strides"][2]
                for row, start in enumerate(rows):
                    x = (start + offset).load(self.lanes).to(I32) << bits * (row % group)
                    words[row // group].value = x | words[row // group].value if row % group else x
            for row, word in enumerate(words):
                x = word.value ^ 0x80808080 if signs else word.value
                for ahead, tap in enumerate(range(last, -1, -self.stride)):
                    yield x, row * self.width + tap, ahead

    def __str__(self) -> str:
        return f"depthwise {self.lanes}{self.dot.label}"


@dataclass(frozen=True)
class DepthwiseGradient(Sliding):
    """A unit sums a band of rows, counted through all images, into `partial[band, tap]`."""

    def emit(self, k: KernelBuilder) -> None:
        images, height, width = k["lengths"]
        band, zero = k["band"], k.const(Type.of(k["x"].dtype, self.lanes), 0)
        with k.units() as unit:
            piece, vector = k.unravel(unit, [0, k.ceil_div(k["channels"], self.lanes)])
            channel = self.channel(k, vector)
            totals = [k.variable(zero) for _ in range(self.height * self.width)]
            end = k.minimum((piece + 1) * band, images * height)
            with k.loop(piece * band, end, nonempty=True) as line:
                image, row = k.unravel(line, [images, height])
                rows = self.input_rows(k, image, row, channel)
                dy = k["dy"] + (line * width * k["dy_pitch"] + channel)
                slopes = [k.variable(zero) for _ in range(self.open_windows)]
                with k.loop(1 - self.open_windows, width, nonempty=True) as step:
                    self.fetch_below(k, image, row, step, channel)
                    fetch(dy + (width + step) * k["dy_pitch"], 1)
                    newest = step + (self.open_windows - 1)
                    source = (dy + newest * k["dy_pitch"]).where(newest < width, k["zeros"])
                    slopes[-1].value = source.load(self.lanes)
                    for x, tap, ahead in self.meetings(k, rows, step):
                        totals[tap].value = k.fma(x, slopes[ahead].value, totals[tap].value)
                    for slope, following in itertools.pairwise(slopes):
                        slope.value = following.value
            for tap, total in enumerate(totals):
                place = (piece * len(totals) + tap) * k["channels"] + channel
                (k["partial"] + place).store(total.value)

    def __str__(self) -> str:
        return f"depthwise gradient {self.lanes}"


def _shared(
    lowering: Lowering, x: View, window: Window, zero: int = 0
) -> tuple[tuple[int, int, int, int], dict[str, Argument]]:
    """The fields of `Sliding`, and the arguments that its methods read."""
    rows, columns = window
    channels = x.shape[-1]
    lanes = min(
        lowering.target.vector_bytes // max(x.dtype.itemsize, 4), 1 << (channels.bit_length() - 1)
    )
    return (rows.kernel, columns.kernel, columns.stride, lanes), {
        "x": x,
        "x_strides": x.strides[:3],
        "zeros": lowering.zeros(columns.size * x.strides[2] + lanes, x.dtype, zero),
        "channels": channels,
        "sizes": (rows.size, columns.size),
        "before": (rows.before, columns.before),
        "row_stride": rows.stride,
        "row_dilation": rows.dilation,
    }


def _band(x: View, window: Window) -> int:
    """Rows a unit: few enough that the next vector finds the cache lines that the two share."""
    row_bytes = math.prod(x.shape[2:]) * x.dtype.itemsize * window[0].stride
    return least(most(cache_bytes() // 8 // most(row_bytes, 1), 2), 8)


def depthwise(
    lowering: Lowering, x: View, filters: Filters, window: Window, output: Output, zero: int
) -> None:
    fields, arguments = _shared(lowering, x, window, zero)
    images, height, _ = output.shape
    vectors, bands = ceil_div(output.channels, fields[-1]), ceil_div(height, _band(x, window))
    band = ceil_div(height, bands)
    lowering.call(
        Depthwise(*fields, output.epilogue, filters.dot),
        images * ceil_div(height, band) * vectors,
        output.pixels * vectors * (filters.depth + 4) + output.cycles,
        weights=filters.planar().by_tap(lowering),
        zero=zero,
        band=band,
        **arguments,
        **output.arguments(),
    )


def depthwise_gradient(lowering: Lowering, x: View, dy: View, window: Window) -> View:
    """Partial sums, as (bands, *kernel, channels)."""
    fields, arguments = _shared(lowering, x, window)
    images, height, width, channels = dy.shape
    band = most(_band(x, window), ceil_div(128, width))  # long enough to pay for its stores
    bands, vectors = ceil_div(images * height, band), ceil_div(channels, fields[-1])
    partial = lowering.temporary((bands, *fields[:2], channels), x.dtype)
    lowering.call(
        DepthwiseGradient(*fields),
        bands * vectors,
        images * height * width * vectors * (fields[0] * fields[1] + 4),
        dy=dy,
        dy_pitch=dy.pitch or 0,
        partial=partial,
        lengths=dy.shape[:3],
        band=band,
        **arguments,
    )
    return partial
