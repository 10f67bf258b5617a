"""Layers whose pixels are evenly spaced and need no padding: 1×1, linear, matmul, and stems."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen.dots import Dot
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.convolution.epilogue import Epilogue, Output
from cenote.backends.cpu.kernels.convolution.packing import Filters
from cenote.backends.cpu.kernels.convolution.tiles import (
    Lookahead,
    Tile,
    accumulate,
    choose_span,
    lookahead_step,
)
from cenote.backends.cpu.kernels.copying import copy, fill_around
from cenote.backends.cpu.lowering import Lowering
from cenote.sizes import hint, length_of, most, span, surely
from cenote.spec import is_float
from cenote.window import Window, ceil_div

# Weights up to this size are in cache, or arrive in time without being asked for.
LOOKAHEAD_FROM_BYTES = 32 << 10


@dataclass(frozen=True)
class Pointwise(Kernel):
    """A unit is a span of one row of pixels, for one block of one group's output channels."""

    tile: Tile
    epilogue: Epilogue
    has_taps: bool
    """Whether a pixel has several runs of inputs, at the offsets in `taps`."""
    looks_ahead: bool
    half_word: bool
    """Whether a run of bfloat16 is odd. What follows it could be NaN, which no zero cancels."""

    def emit(self, k: KernelBuilder) -> None:
        tile, stretch, depth, blocks = self.tile, k["span"], k["depth"], k["blocks"]
        *outer_sizes, width = k["lengths"]
        grid = [*outer_sizes, k.ceil_div(width, stretch), k["groups"], blocks]
        with k.units() as unit:
            *outer, piece, group, block = k.unravel(unit, grid)
            x = k["x"] + k.dot(outer, k["x_strides"][:-1]) + group * k["inputs"]
            panel = k["weights"] + k.dot(outer, k["weight_strides"])
            panel += (group * blocks + block) * k["panel"]
            row = k["first_pixel"] + k.dot(outer, k["pixel_steps"][:-1])
            channel = group * k["outputs"] + block * tile.width
            begin, end = piece * stretch, k.minimum((piece + 1) * stretch, width)
            ahead = Lookahead.of(panel + k["panel"], k["lookahead"]) if self.looks_ahead else None
            for counts in tile.blocks(k, (block + 1).eq(blocks)):
                with k.loop(begin, end, tile.pixels, nonempty=True) as position:
                    first = k.minimum(position, width - tile.pixels)
                    columns = [first + p for p in range(tile.pixels)]
                    if self.epilogue.streams:
                        pixels = [row + column * k["pixel_steps"][-1] for column in columns]
                        self.epilogue.prefetch(k, pixels, channel, len(counts) * tile.lanes)
                    totals = tile.totals(
                        k, x.dtype, self.epilogue.biases(k, channel, tile.lanes, counts)
                    )
                    with k.loop(k["tap_count"] if self.has_taps else 1, nonempty=True) as tap:
                        start = x + k["taps"][tap] if self.has_taps else x
                        rows = [start + column * k["x_strides"][-1] for column in columns]
                        weights = panel + tap * depth * tile.width
                        accumulate(
                            k, tile, totals, rows, weights, depth, ahead, half_word=self.half_word
                        )
                    pixels = [row + column * k["pixel_steps"][-1] for column in columns]
                    self.epilogue.store_tile(k, tile, totals, pixels, channel, counts)

    def __str__(self) -> str:
        return f"{'stem' if self.has_taps else 'pointwise'} {self.tile}"


def multiply(
    lowering: Lowering,
    x: View,
    filters: Filters,
    output: Output,
    *,
    taps: Sequence[int] = (0,),
    batched: bool = False,
    runs_along_row: bool = False,
) -> None:
    """`x` is (*output.shape, inputs). If `batched`, each row of pixels has filters of its own."""
    *outer, width = output.shape
    tile = Tile.choose(lowering.target, x.dtype, width, filters.outputs, filters.dot)
    tile, inputs = tile.for_runs(lowering.target, filters.depth // len(taps)), filters.inputs
    half_word = filters.dot is Dot.HALVES and filters.depth // len(taps) % 2 == 1
    filters = filters.in_words(lowering, joined=runs_along_row and filters.dot is not Dot.PLAIN)
    weights = filters.panels(lowering, tile)
    groups, blocks = 1 if batched else filters.groups, tile.block_count(filters.outputs)
    panel, itemsize = filters.depth * tile.width, weights.dtype.itemsize
    other_units, weight_bytes = (
        math.prod(outer) * groups * blocks,
        groups * blocks * panel * itemsize,
    )
    stretch = choose_span(
        tile, width, x.shape[-1] * x.dtype.itemsize, weight_bytes, other_units, lowering.threads
    )
    step = lookahead_step(tile, stretch // tile.pixels, panel * itemsize)
    products = output.pixels * groups * ceil_div(filters.outputs, tile.lanes) * filters.depth
    looks_ahead = hint(weight_bytes) > LOOKAHEAD_FROM_BYTES
    lowering.call(
        Pointwise(tile, output.epilogue, len(taps) > 1, looks_ahead, half_word),
        other_units * ceil_div(width, stretch),
        products + output.cycles + weight_bytes / 8,
        x=x,
        x_strides=x.strides[:-1],
        weights=weights,
        weight_strides=weights.broadcast((*outer, *weights.shape[-3:])).strides[:-3]
        if batched
        else [0] * len(outer),
        taps=lowering.words(taps) if len(taps) > 1 else (),
        tap_count=len(taps),
        depth=filters.depth // len(taps),
        inputs=inputs,
        panel=panel,
        groups=groups,
        blocks=blocks,
        outputs=filters.outputs,
        span=stretch,
        lookahead=step,
        **output.arguments(),
    )


def padded(
    lowering: Lowering, x: View, window: Window, zero: int = 0, slack: int = 0, pitch: int = 0
) -> View:
    """`x` from the first window's first tap on, with zeros wherever a tap leaves it.

    It is dense, unless a copy is given a `pitch` for its pixels.
    """
    spare = [span(most(-axis.before, 0), axis.size) for axis in window]
    x = x.select([span(x.shape[0]), *spare, span(x.shape[-1])])
    fits = all(surely(most(axis.before, axis.overhang), 0) for axis in window)
    if fits and x.is_dense and not slack:
        return x
    inside = [
        span(most(a.before, 0), most(a.before, 0) + length_of(r))
        for a, r in zip(window, spare, strict=True)
    ]
    sizes = [
        most(r.stop, a.before + a.size + a.overhang) for a, r in zip(window, inside, strict=True)
    ]
    whole = lowering.temporary((x.shape[0], *sizes, pitch or x.shape[-1]), x.dtype, slack)
    whole = whole.along(-1, span(x.shape[-1]))
    box = [span(x.shape[0]), *inside, span(x.shape[-1])]
    fill_around(lowering, zero, whole, box)
    copy(lowering, x, whole.select(box))
    return whole


def windows_of(x: View, window: Window) -> tuple[View, list[int]]:
    """For a `padded` x: each window's first pixel, and the offsets of its taps from there."""
    pairs = list(zip(window, x.strides[1:-1], strict=True))
    taps = [0]
    for axis, stride in pairs:
        taps = [
            start + tap * axis.dilation * stride for start in taps for tap in range(axis.kernel)
        ]
    corners = x._replace(
        shape=(x.shape[0], *(axis.length for axis in window), x.shape[-1]),
        strides=(x.strides[0], *(axis.stride * stride for axis, stride in pairs), 1),
    )
    return corners, taps


def stem(
    lowering: Lowering, x: View, filters: Filters, window: Window, output: Output, zero: int
) -> None:
    """With few channels, a kernel's whole row must be one run. That takes a padded copy.

    The copy reads any strides, so it is also where a channels-first input changes its layout.
    """
    run = filters.inputs * window[-1].kernel
    slack = 0 if is_float(x.dtype) else -run % filters.dot.group  # it meets weights of zero
    corners, taps = windows_of(padded(lowering, x, window, zero, slack), window)
    rows = taps[:: window[-1].kernel]
    multiply(lowering, corners, filters, output, taps=rows, runs_along_row=True)
