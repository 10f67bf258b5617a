"""The weight gradient: the register tile again, with the pixels as what is summed over.

A tile holds some output channels × vectors of one run of a filter, so it is stored as it is.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import Index, Pointer, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.convolution.depthwise import depthwise_gradient, slides
from cenote.backends.cpu.kernels.convolution.grouped import grouped_gradient, has_narrow_groups
from cenote.backends.cpu.kernels.convolution.layer import in_two_dimensions
from cenote.backends.cpu.kernels.convolution.operands import channel_rows
from cenote.backends.cpu.kernels.convolution.packing import Filters
from cenote.backends.cpu.kernels.convolution.pointwise import padded, windows_of
from cenote.backends.cpu.kernels.convolution.tiles import Lookahead, Tile, Totals
from cenote.backends.cpu.kernels.convolution.winograd.gradient import pays, winograd_gradient
from cenote.backends.cpu.kernels.copying import copy, fill
from cenote.backends.cpu.kernels.reduction import reduce_views
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.backends.cpu.target import cache_bytes
from cenote.graph import Node
from cenote.ops.convolution import Conv, ConvWeightGrad
from cenote.ops.reduction import Sum
from cenote.sizes import hint, require
from cenote.spec import FLOAT32, INT64, WIDE_FLOATS
from cenote.window import Window, ceil_div

# The pixels are split so that threads have work where the weight is small. Each split sums into
# a copy of the weight, and together these stay under this size.
MAX_SPLITS, MAX_PARTIAL_BYTES = 16, 1 << 20
LEAST_CHUNK, MAX_CHUNK = 96, 512
# Pixels that are a multiple of so many bytes apart share a few of the cache's sets. A copy mends
# that, and is repaid from this many outputs on.
CLASHING_BYTES, PACKED_OUTPUTS = 512, 64


@dataclass(frozen=True)
class WeightGradient(Kernel):
    """A unit is one block of one run of one group's filters, for one split of the pixels.

    A split is walked in chunks that fit the cache, and a call does all its units on each chunk.
    Meanwhile it asks for the next chunk.
    """

    tile: Tile
    packs: bool
    """Whether a unit first copies its part of x into a panel."""

    def emit(self, k: KernelBuilder) -> None:
        grid = [k["groups"], k["run_count"], k["blocks"]]
        per_split = grid[0] * grid[1] * grid[2]
        with k.loop(k.begin // per_split, k.ceil_div(k.end, per_split), nonempty=True) as split:
            begin = k.maximum(k.begin - split * per_split, 0)
            end = k.minimum(k.end - split * per_split, per_split)
            first, last = (index * k["pixels"] // k["splits"] for index in (split, split + 1))
            with k.loop(first, last, k["chunk"], nonempty=True) as pixel:
                count = k.minimum(last - pixel, k["chunk"])
                offsets = self._offsets(k, pixel, count)
                ahead = [
                    Lookahead.of(k["x"] + _corner(k, pixel + count), k["x_ahead"]),
                    Lookahead.of(k["dy"] + (pixel + count) * k["dy_pitch"], k["dy_ahead"]),
                ]
                with k.loop(begin, end, nonempty=True) as unit:
                    group, run, block = k.unravel(unit, grid)
                    column = block * self.tile.width
                    x = k["x"] + (k["runs"][run] + group * k["inputs"] + column)
                    dy = k["dy"] + (pixel * k["dy_pitch"] + group * k["outputs"])
                    filters = (split * k["groups"] + group) * k["outputs"]
                    sums = k["sums"] + (filters * k["depth"] + run * k["run_length"] + column)
                    for counts in self.tile.blocks(k, (block + 1).eq(k["blocks"])):
                        read = self._reader(k, x, offsets, count, counts)
                        self._block(k, read, dy, count, sums, pixel > first, counts, ahead)

    def _offsets(self, k: KernelBuilder, first: Val, count: Val) -> Pointer:
        """Where each window of the chunk starts in x."""
        offsets = k.scratch(INT64)
        with k.loop(count, nonempty=True) as i:
            offsets[i] = _corner(k, first + i)
        return offsets

    def _reader(
        self, k: KernelBuilder, x: Pointer, offsets: Pointer, pixels: Val, counts: Sequence[Index]
    ) -> Callable[[Val], list[Val]]:
        """What gives the block's vectors of x for each pixel of the chunk."""
        lanes, width = self.tile.lanes, self.tile.width

        def read(i: Val) -> list[Val]:
            row = x + offsets[i]
            return [(row + v * lanes).load(lanes, count) for v, count in enumerate(counts)]

        if not self.packs:
            return read
        panel = (offsets + MAX_CHUNK).cast(x.dtype)
        with k.loop(pixels, nonempty=True) as i:
            for v, vector in enumerate(read(i)):
                (panel + (i * width + v * lanes)).store(vector)
        return lambda i: [(panel + (i * width + v * lanes)).load(lanes) for v in range(len(counts))]

    def _block(
        self,
        k: KernelBuilder,
        read: Callable[[Val], list[Val]],
        dy: Pointer,
        pixels: Val,
        sums: Pointer,
        adds: Val,
        counts: Sequence[Index],
        ahead: Sequence[Lookahead],
    ) -> None:
        tile, lanes = self.tile, self.tile.lanes
        with k.loop(0, k["outputs"], tile.pixels, nonempty=True) as position:
            first = k.minimum(position, k["outputs"] - tile.pixels)
            totals: Totals = tile.totals(k, dy.dtype, [None] * len(counts))
            with k.loop(pixels, nonempty=True) as i:
                columns, slopes = read(i), dy + (first + i * k["dy_pitch"])
                for lookahead in ahead:
                    lookahead.advance()
                for p, line in enumerate(totals):
                    slope = slopes[p].splat(lanes)
                    for total, column in zip(line, columns, strict=True):
                        total.value = k.fma(slope, column, total.value)
            for p, line in enumerate(totals):
                with k.when(first + p >= position):  # an overlapping last tile must not add twice
                    for adding in k.either(adds):
                        for v, (total, count) in enumerate(zip(line, counts, strict=True)):
                            place = sums + ((first + p) * k["depth"] + v * lanes)
                            value = (
                                total.value + place.load(lanes, count) if adding else total.value
                            )
                            place.store(value, count)

    def __str__(self) -> str:
        return f"weight gradient {self.tile}"


def _corner(k: KernelBuilder, pixel: Val) -> Val:
    return k.index(k.dot(k.unravel(pixel, k["lengths"]), k["x_strides"]))


def _dense(
    lowering: Lowering, x: View, dy: View, window: Window, groups: int, result: View
) -> None:
    corners, runs = windows_of(padded(lowering, x, window), window)
    inputs, outputs, pixels = (
        x.shape[-1] // groups,
        dy.shape[-1] // groups,
        math.prod(dy.shape[:-1]),
    )
    depth = len(runs) * inputs
    if window and groups == 1 and window[-1].dilation == 1:
        runs = runs[:: window[-1].kernel]  # the taps of a kernel's row lie side by side
    run_length = depth // len(runs)
    corners = corners.reshape((pixels, x.shape[-1])) or corners
    tile = Tile.choose(lowering.target, x.dtype, outputs, run_length)
    taken, itemsize = hint(x.size) // hint(pixels), x.dtype.itemsize
    packs = outputs >= PACKED_OUTPUTS and hint(corners.strides[-2]) * itemsize % CLASHING_BYTES == 0
    chunk = cache_bytes() // 4 // ((taken + dy.shape[-1]) * itemsize)
    chunk = min(max(chunk, LEAST_CHUNK), MAX_CHUNK)
    splits = max(min(MAX_SPLITS, MAX_PARTIAL_BYTES // result.spec.nbytes, hint(pixels) // chunk), 1)
    require(pixels >= splits)
    share = ceil_div(pixels, splits)
    chunk = ceil_div(share, ceil_div(share, chunk))
    sums = result if splits == 1 else lowering.temporary((splits, *result.shape), x.dtype)
    units = groups * len(runs) * tile.block_count(run_length)
    steps = units * ceil_div(outputs, tile.pixels)  # for each pixel
    lowering.call(
        WeightGradient(tile, packs),
        splits * units,
        pixels * dy.shape[-1] * len(runs) * ceil_div(run_length, tile.lanes),
        MAX_CHUNK * (INT64.itemsize + packs * tile.width * itemsize),
        x=corners,
        x_strides=corners.strides[:-1],
        lengths=corners.shape[:-1],
        dy=dy,
        dy_pitch=dy.pitch or 0,
        sums=sums,
        runs=lowering.words(runs),
        run_count=len(runs),
        run_length=run_length,
        groups=groups,
        blocks=tile.block_count(run_length),
        inputs=inputs,
        outputs=outputs,
        depth=depth,
        pixels=pixels,
        splits=splits,
        chunk=chunk,
        x_ahead=ceil_div(taken, steps),
        dy_ahead=ceil_div(dy.shape[-1], steps),
    )
    if splits > 1:
        reduce_views(lowering, Sum, [sums], [result.reshaped((1, *result.shape))])


def _add_bands(lowering: Lowering, partial: View, width: int, result: View) -> None:
    """`partial` is (bands, a group's outputs and then the taps, channels)."""
    total = lowering.temporary((1, *partial.shape[1:]), result.dtype)
    reduce_views(lowering, Sum, [partial], [total])
    taps, groups = math.prod(result.shape[1:-1]), result.shape[0] // width
    by_group = total.reshaped((width, taps, groups, width)).transpose((2, 0, 1, 3))
    copy(lowering, by_group, result.reshaped(by_group.shape))


@lowers(ConvWeightGrad, dtypes=WIDE_FLOATS)
def lower_weight_gradient(lowering: Lowering, node: Node) -> None:
    op, (x, dy), result = node.op, node.inputs, lowering.output(node.output)
    assert isinstance(op, ConvWeightGrad)
    slopes, window = lowering.rows(dy), in_two_dimensions(op.window)
    conv = Conv(op.window, op.groups)
    if x.spec.size == 0:
        fill(lowering, 0, result)
    elif op.groups == x.shape[-1] == dy.shape[-1] > 1 and slides(window):
        images = channel_rows(lowering, x).reshaped(
            (x.shape[0], *(a.size for a in window), op.groups)
        )
        slopes = slopes.reshaped((x.shape[0], *(a.length for a in window), op.groups))
        _add_bands(lowering, depthwise_gradient(lowering, images, slopes, window), 1, result)
    elif has_narrow_groups(lowering.target, filters := Filters.of(node.output, conv), op.window):
        partial = grouped_gradient(lowering, lowering.view(x), slopes, op.window, filters.inputs)
        _add_bands(lowering, partial, filters.inputs, result)
    elif (x.dtype, op.groups, op.strict) == (FLOAT32, 1, False) and pays(
        lowering.target, x.shape[0], op.window, x.shape[-1], dy.shape[-1]
    ):
        winograd_gradient(lowering, channel_rows(lowering, x), slopes, op.window, result)
    else:
        _dense(lowering, lowering.view(x), slopes, op.window, op.groups, result)
