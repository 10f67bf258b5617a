"""Correcting layers: their weights are rounded afresh, and their results' moments restored.

A layer is corrected on what the corrected layers before it give. The samples go through the
network side by side, a layer at a time, so each layer runs just twice a sample.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from cenote.graph import Graph, Input, Node, Value, apply_all
from cenote.ops.quantized import Dequantize
from cenote.quant.calibration import Moments, values_of
from cenote.quant.network import Key, Network, maker, variables
from cenote.quant.recipe import Recipe, layer_operands
from cenote.quant.rounding import rounded
from cenote.quant.samples import Samples
from cenote.quant.weights import Weights
from cenote.spec import Array

# The memory for the samples' activations. More samples than fit in it add little to a mean.
MAX_HELD_BYTES = 192 << 20
MAX_HELD_SAMPLES = 256
MAX_GAIN = 1.05
# Below this share of the means' power, a variance is only float32's rounding.
LEAST_VARIANCE = 1e-9


def capacity(graph: Graph) -> int:
    """How many samples can go side by side. About three values are alive at once, as bytes."""
    largest = max(y.spec.size for node in graph.nodes for y in node.outputs)
    each = max(3 * largest, sum(x.spec.nbytes for x in graph.inputs))
    return min(max(MAX_HELD_BYTES // each, 1), MAX_HELD_SAMPLES)


def _is_decoding(node: Node | None) -> bool:
    return node is not None and isinstance(node.op, Dequantize)


class _Front:
    """Samples of one shape, part of the way through the quantized network."""

    def __init__(self, network: Network, recipe: Recipe, samples: Samples) -> None:
        graph = network.graph(samples.specs)
        new, values = recipe.translate(graph), values_of(graph)
        self._graph = Graph(graph.inputs, [new.get(y, y) for y in graph.outputs])
        self.layers = {key: _layer_behind(new[values[key]]) for key in recipe.weights}
        self.operands: dict[Node, list[Value]] = {}
        """The corrected weight and bias of each layer."""
        self._network, self._done = network, set[Node | None]([None])
        self._held: list[dict[Value, Array]] = [
            dict(zip(graph.inputs, sample, strict=True)) for sample in samples
        ]

    def inputs(self, key: Key) -> list[Array]:
        """The codes that a layer reads, for each sample."""
        codes = maker(self.layers[key].inputs[0]).inputs[0]
        if codes not in self._held[0]:
            self._advance(codes)
        return [held[codes] for held in self._held]

    def measure(self, key: Key, operands: Sequence[Value], moments: Moments) -> None:
        """Add each sample's result of a layer with these operands."""
        layer = self.layers[key]
        decoding = maker(layer.inputs[0])
        x = Input(decoding.inputs[0].spec)
        y = x.apply(decoding.op, *decoding.inputs[1:]).apply(layer.op, *operands)
        executable = self._network.compile(Graph([x], Moments.probe(y)))
        for codes in self.inputs(key):
            moments.add(*executable.run([codes]))

    def _is_needed(self, value: Value) -> bool:
        return any(
            self._is_needed(user.output) if user and _is_decoding(user) else user not in self._done
            for user in self._graph.users[value]
        )

    def _advance(self, goal: Value) -> None:
        """Compute `goal`, and keep of all else just what later layers need, as codes."""
        nodes, pending = set[Node](), [goal]
        while pending:
            value = pending.pop()
            if value not in self._held[0] and value.node and value.node not in nodes:
                nodes.add(value.node)
                pending += (
                    variables(value.node)
                    if value.node not in self.operands
                    else value.node.inputs[:1]
                )
        inputs = {value: Input(value.spec) for value in self._held[0]}
        new: dict[Value, Value] = dict(inputs)
        for node in sorted(nodes, key=lambda node: node.serial):
            operands = [new.get(x, x) for x in node.inputs]
            operands[1:] = self.operands.get(node, operands[1:])
            new.update(zip(node.outputs, apply_all(node.op, *operands), strict=True))
        self._done |= nodes
        kept = [y for y in new if not _is_decoding(y.node) and self._is_needed(y)]
        fresh = [y for y in kept if y not in inputs]
        executable = self._network.compile(Graph(list(inputs.values()), [new[y] for y in fresh]))
        for index, held in enumerate(self._held):
            held.update(zip(fresh, executable.run([held[x] for x in inputs]), strict=True))
            self._held[index] = {y: held[y] for y in kept}


def _layer_behind(y: Value) -> Node:
    """The layer that gives `y`, perhaps by way of codes."""
    return maker(maker(maker(y).inputs[0]).inputs[0] if _is_decoding(y.node) else y)


def _corrected(weights: Weights, wanted: Moments, found: Moments, factors: Array) -> Weights:
    """`wanted` is of the float layer, before its channels were multiplied by `factors`.

    Clipping leaves a layer's whole input a little weaker. A bias cannot undo that: it would move
    ReLU's threshold, weaken the result further, and in a ResNet-50 run away within ten layers.
    So one gain for all channels first restores their spread. Their means would not tell it: a
    weaker input takes GELU's mean further from 0, which runs away too.
    """
    mean, power = wanted.mean * factors, found.variance.sum()
    spread = (wanted.variance * factors**2).sum()
    varies = LEAST_VARIANCE * (mean @ mean) < min(spread, power) and spread + power < math.inf
    gain = min(max(math.sqrt(spread / power), 1 / MAX_GAIN), MAX_GAIN) if varies else 1.0
    return Weights(weights.codes, weights.scales * gain, mean - (found.mean - weights.bias) * gain)


def correct_layers(
    network: Network,
    recipe: Recipe,
    layers: Mapping[Key, Node],
    moments: Mapping[Key, Moments],
    samples: Samples,
) -> dict[Key, Weights]:
    """`layers` are the equalised float ones, and `moments` those of the originals on `samples`."""
    fronts = [_Front(network, recipe, group) for group in samples.by_shape()]
    corrected = {}
    for key, weights in recipe.weights.items():
        grid = recipe.grids[network.keys[recipe.placement.layers[key].inputs[0]]]
        inputs = [x for front in fronts for x in front.inputs(key)]
        weights = rounded(layers[key], weights, inputs, grid.zero)
        operands, found = layer_operands(weights, grid), Moments()
        for front in fronts:
            front.measure(key, operands, found)
        factors = recipe.factors.get(key, np.ones(()))
        corrected[key] = _corrected(weights, moments[key], found, factors)
        for front in fronts:
            front.operands[front.layers[key]] = layer_operands(corrected[key], grid)
    return corrected
