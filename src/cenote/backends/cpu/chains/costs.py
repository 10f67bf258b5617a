"""Whether a chain pays, and in bands of what size."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from cenote.backends.cpu.chains.links import (
    layer_of,
    row_axis,
)
from cenote.backends.cpu.codegen.dots import Dot
from cenote.backends.cpu.kernels.convolution.layer import Layer as Convolution
from cenote.backends.cpu.kernels.convolution.methods import cheapest
from cenote.backends.cpu.kernels.convolution.packing import Filters
from cenote.backends.cpu.target import BYTES_PER_CYCLE, Target, cache_bytes
from cenote.graph import Constant, Node
from cenote.ops.convolution import Conv
from cenote.spec import FLOAT32
from cenote.window import Axis, ceil_div

# The figures here are for AMD's Zen 5, which does two vector multiply-adds in a cycle.
PRODUCTS_A_CYCLE = 2
# What a layer costs in each band before it does any work, and what a wait for all threads costs.
CALL_CYCLES = 600
BARRIER_CYCLES = 3000
# A smaller share of the time is within the model's error, and not worth the planning.
LEAST_SAVING = 0.22


class Layer(NamedTuple):
    """What the cost model knows of a link. Sizes are for the whole batch."""

    axis: Axis | None
    height: int
    cycles: float
    reads: int
    writes: int
    weights: int
    patch_rows: int

    @classmethod
    def of(cls, node: Node, target: Target) -> Layer:
        op, y, lanes = layer_of(node.op), node.output, target.lanes(FLOAT32)
        reads = sum(x.spec.nbytes for x in node.inputs if not isinstance(x, Constant))
        cycles, weights, patch_rows = 2 * y.spec.size / lanes, 0, 1
        if isinstance(op, Conv):
            weight = node.inputs[1]
            dot = Dot.BYTES if weight.dtype.itemsize == 1 else Dot.PLAIN
            filters = Filters.of(weight, op)._replace(dot=dot)
            method = cheapest(Convolution(target, filters, op.window, y.shape[0], op.strict))
            cycles += method.cycles / PRODUCTS_A_CYCLE
            weights, patch_rows = method.weight_bytes, method.patch_rows
        return cls(row_axis(op), y.shape[1], cycles, reads, y.spec.nbytes, weights, patch_rows)


class Cut(NamedTuple):
    saving: float
    images: int
    rows: int


def missed_share(live_bytes: float) -> float:
    """The share of a layer's traffic that goes past the core's cache."""
    return min(max(2 * live_bytes / cache_bytes() - 1, 0), 1)


def _cycles(
    layers: Sequence[Layer], mean: bool, batch: int, images: int, rows: int, threads: int
) -> float:
    """The time of a chain in bands."""
    bands = ceil_div(layers[-1].height, rows)
    weights = sum(layer.weights for layer in layers)
    unit, live = 0.0, [0.0]
    for layer in reversed(layers):
        computed = ceil_div(rows, layer.patch_rows) * layer.patch_rows
        share = images / batch * min(rows, layer.height) / layer.height
        unit += layer.cycles * images / batch * min(computed, layer.height) / layer.height
        live.append((layer.reads + layer.writes) * share)
        if layer.axis:
            rows = (rows - 1) * layer.axis.stride + layer.axis.extent
    between = (sum(live) - live[1] / 2 - live[-1] / 2) * missed_share(max(live))
    unit += (between + weights * missed_share(max(live) + weights)) / BYTES_PER_CYCLE
    unit += CALL_CYCLES * (len(layers) + mean)
    turns = ceil_div(ceil_div(batch, images) * bands, threads)
    return unit * turns + BARRIER_CYCLES * (threads > 1)


def _cycles_apart(layers: Sequence[Layer], mean: bool, threads: int) -> float:
    """The time of the same layers one after another, but for what a chain reads and writes too."""
    missed = [
        missed_share((layer.reads + layer.writes) / threads + layer.weights) for layer in layers
    ]
    moved = sum(layers[i].writes * (a + b) for i, (a, b) in enumerate(itertools.pairwise(missed)))
    moved += sum(layer.weights * share for layer, share in zip(layers, missed, strict=True))
    moved += mean * layers[-1].writes * missed[-1]
    work = sum(layer.cycles for layer in layers) + moved / BYTES_PER_CYCLE
    return work / threads + BARRIER_CYCLES * (threads > 1) * (len(layers) + mean)


def best_cut(layers: Sequence[Layer], mean: bool, batch: int, threads: int) -> Cut:
    height = layers[-1].height
    heights = {ceil_div(height, bands) for bands in (2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128)}
    heights |= {rows for rows in (2, 4, 8, 12, 16, 20, 28) if rows < height}
    cuts = [(1, rows) for rows in sorted(heights)]
    cuts += [(images, height) for images in (1, 2, 4, 8, 16) if images < batch]
    apart = _cycles_apart(layers, mean, threads) * (1 - LEAST_SAVING)
    return max(Cut(apart - _cycles(layers, mean, batch, *cut, threads), *cut) for cut in cuts)
