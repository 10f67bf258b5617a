"""Which roundings the outputs' noise comes from, and what to leave in float to be rid of them."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from cenote.graph import Graph, Value
from cenote.quant.calibration import values_of
from cenote.quant.equalisation import equalised
from cenote.quant.network import VIEWS, Key, Network, keys_of, maker
from cenote.quant.placement import is_affine, is_layer, origins_of, place
from cenote.quant.recipe import Recipe, layer_operands, on_grid
from cenote.quant.samples import Samples
from cenote.quant.slopes import slopes_of
from cenote.quant.weights import quantize_weights

# Each step works out the whole effect of this many of the likeliest cures.
CANDIDATES = 6
# What each result costs in float, in operations, besides a layer's products. A layer's are stored
# at four times the size; other ops mostly join the layer before them.
LAYER_FLOPS, OP_FLOPS = 64, 16
# Even the smallest op is another step, or a longer one. This is a share of the network's work.
STEP_COST = 0.0005
# About the share of a value's noise that is left once its channels can be equalised.
EQUALISED = 0.25


class Rounding(NamedTuple):
    key: Key
    of_weights: bool


def blame(network: Network, recipe: Recipe, samples: Samples) -> dict[Rounding, float]:
    """The power that each rounding adds to the outputs: its errors times the slopes there."""
    base = equalised(network.base, recipe.placement, recipe.factors)
    layers, keys, operands = values_of(base), keys_of(base), {}
    for key, weights in recipe.weights.items():
        # Not the corrected scales and bias: those make up for other layers, which are exact here.
        layer = maker(layers[key])
        grid = recipe.grids[keys[layer.inputs[0]]]
        own = quantize_weights(layer, grid.scale)._replace(codes=weights.codes)
        operands[key] = layer_operands(own, grid)

    def probe(graph: Graph) -> list[Value]:
        level = equalised(graph, recipe.placement, recipe.factors)
        values, slopes = values_of(level), slopes_of(level)
        pairs = [(values[key], on_grid(values[key], grid)) for key, grid in recipe.grids.items()]
        for key, coded in operands.items():
            layer = maker(values[key])
            pairs.append((layer.output, layer.inputs[0].apply(layer.op, *coded)))
        # On a plain background all pixels of a channel err alike, so they are summed first. A
        # corrected bias undoes that only for inputs with as much background as the samples.
        moves = [((coded - x) * slopes[x]).sum(range(x.ndim - 1)) for x, coded in pairs]
        return [(move * move).sum(range(move.ndim)) for move in moves]

    found = [[y.item() for y in ys] for ys in network.run(samples, probe)]
    roundings = [Rounding(k, False) for k in recipe.grids] + [Rounding(k, True) for k in operands]
    return dict(zip(roundings, np.nan_to_num(found, posinf=0).sum(0).tolist(), strict=True))


class Cure(NamedTuple):
    keys: list[Key]
    """The ops to leave in float."""
    cost: float
    """Their share of the network's work."""
    noise: float
    """The share of the noise that it leaves, of what the cures before it left."""


class _Ops:
    """What each op costs in float, and which ops want a value as codes."""

    def __init__(self, network: Network) -> None:
        keys, self.readers, work = network.keys, dict[Key, list[Key]](), dict[Key, int]()
        for node in (node for node in network.base.nodes if not isinstance(node.op, VIEWS)):
            key, size = keys[node.outputs[0]], node.outputs[0].spec.size
            work[key] = node.flops + LAYER_FLOPS * size if is_layer(node) else OP_FLOPS * size
            for x in {keys[x] for x in node.inputs if x in keys}:
                self.readers.setdefault(x, []).append(key)
        total = sum(work.values())
        self.costs = {key: flops / total + STEP_COST for key, flops in work.items()}
        self.tables = {
            keys[y]: self.readers[keys[origin]]
            for y, origin in origins_of(network.base).items()
            if is_affine(maker(y))
        }
        """For a value that a table scales, the ops that start that table."""

    def cost(self, keys: list[Key]) -> float:
        return sum(map(self.costs.__getitem__, keys))

    def cures(self, rounding: Rounding) -> list[list[Key]]:
        key, of_weights = rounding
        return [[key]] if of_weights else [self.readers.get(key, []), self.tables.get(key, [])]


def cures(
    network: Network, powers: dict[Rounding, float], excluded: Collection[Key]
) -> Iterator[Cure]:
    """Each in turn takes away the most noise for its cost, until one layer is left in int8."""
    ops, floats = _Ops(network), dict.fromkeys(excluded, "noisy")
    affine = place(network.base, floats).affine

    def without(keys: list[Key]) -> dict[Rounding, float]:
        placement = place(network.base, floats | dict.fromkeys(keys, "noisy"))
        kinds, levelled = (placement.leaders, placement.layers), placement.affine - affine
        return {
            rounding: power * (EQUALISED if rounding.key in levelled else 1)
            for rounding, power in powers.items()
            if rounding.key in kinds[rounding.of_weights]
        }

    left = without([])
    while True:
        likely = [
            (power / ops.cost(keys), keys)
            for rounding, power in left.items()
            for cure in ops.cures(rounding)
            if (keys := [key for key in cure if key not in floats])
        ]
        tried = ((keys, without(keys)) for _, keys in sorted(likely, reverse=True))
        options = ((keys, rest) for keys, rest in tried if any(r.of_weights for r in rest))
        if not (best := list(itertools.islice(options, CANDIDATES))):
            return
        now = sum(left.values())
        keys, left = max(best, key=lambda o: (now - sum(o[1].values())) / ops.cost(o[0]))
        floats |= dict.fromkeys(keys, "noisy")
        yield Cure(keys, ops.cost(keys), sum(left.values()) / now if now else 1)
