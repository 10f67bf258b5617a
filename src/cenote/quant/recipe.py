"""All that calibration decided, and how it turns a float graph of any size into a QDQ graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cenote.graph import Constant, Graph, Node, Value, apply, apply_all, named
from cenote.ops.quantized import Dequantize, Quantize
from cenote.quant.equalisation import equalised
from cenote.quant.network import VIEWS, Key, keys_of
from cenote.quant.placement import Placement
from cenote.quant.ranges import Grid
from cenote.quant.weights import Weights
from cenote.spec import FLOAT32, Array


def _by_channel(codes: Array, scales: Array) -> Value:
    shape = (len(codes), *[1] * (codes.ndim - 1))
    zero = np.zeros((), codes.dtype)
    return apply(Dequantize(), *map(Constant, (codes, scales.reshape(shape), zero)))


def layer_operands(weights: Weights, grid: Grid) -> list[Value]:
    """The weight and the bias of a layer whose input lies on `grid`."""
    bias = weights.bias_codes(grid.scale)
    return [_by_channel(weights.codes, weights.scales), _by_channel(*bias)]


def on_grid(x: Value, grid: Grid) -> Value:
    operands = Constant(np.array(grid.scale, FLOAT32)), Constant(np.array(grid.zero, np.uint8))
    return x.apply(Quantize(), *operands).apply(Dequantize(), *operands)


@dataclass(frozen=True)
class Recipe:
    placement: Placement
    factors: dict[Key, Array]
    grids: dict[Key, Grid]
    weights: dict[Key, Weights]

    def translate(self, graph: Graph) -> dict[Value, Value]:
        """What stands for each value of `graph`, though with its channels times `factors`."""
        level = equalised(graph, self.placement, self.factors)
        keys, new = keys_of(level), dict[Value, Value]()
        for x in level.inputs:  # a view of an input is quantized in its stead
            only_viewed = all(user and isinstance(user.op, VIEWS) for user in level.users[x])
            with named(x.name):
                new[x] = x if only_viewed else self._held(x, keys[x])
        for node in level.nodes:
            with named(node.name):
                operands = self._operands(node, [new.get(x, x) for x in node.inputs], keys)
                for old, y in zip(node.outputs, apply_all(node.op, *operands), strict=True):
                    new[old] = self._held(y, keys[old])
        return dict(zip(keys_of(graph), new.values(), strict=True))

    def graph(self, graph: Graph) -> Graph:
        new = self.translate(graph)
        return Graph(graph.inputs, [new.get(y, y) for y in graph.outputs])

    def _held(self, x: Value, key: Key) -> Value:
        return on_grid(x, self.grids[key]) if key in self.grids else x

    def _operands(self, node: Node, given: list[Value], keys: dict[Value, Key]) -> Sequence[Value]:
        key = keys[node.outputs[0]]
        if key not in self.weights or isinstance(node.op, VIEWS):
            return given
        return [given[0], *layer_operands(self.weights[key], self.grids[keys[node.inputs[0]]])]
