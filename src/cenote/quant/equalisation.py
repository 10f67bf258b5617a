"""Channel equalisation: one scale serves a whole value, so its channels should span alike.

A positive factor a channel passes unchanged through ReLU, pooling and residual sums. The layers
before those multiply by it and the layers after them divide by it, which changes no float result.
A product with a constant that runs in float, such as a layer norm's, can multiply by it too.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cenote.graph import Constant, Graph, Node, Value, apply_all, fold, rewrite
from cenote.ops.activation import LeakyRelu, Relu
from cenote.ops.arithmetic import Add, Mul
from cenote.ops.movement import Reshape, Transpose
from cenote.ops.pooling import AvgPool, MaxPool
from cenote.ops.reduction import Mean
from cenote.ops.resize import Resize
from cenote.quant.calibration import Survey
from cenote.quant.network import VIEWS, Groups, Key, array_of, keys_of, variables
from cenote.quant.placement import Placement, is_layer
from cenote.sizes import hint
from cenote.spec import FLOAT32, Array

# A channel that the samples hardly woke may wake later, so none grows by more than this.
MAX_GAIN = 32.0
# The slack is 1 for a map of this many pixels, but is held within the bounds. Chosen on the errors
# of near ties in ResNet-18 and ResNet-50, where any one slack for all maps did worse.
AMPLE_PIXELS = 56 * 56
SLACK_BOUNDS = 1.5, 8.0


class Family(NamedTuple):
    """Values that must have the same factors, and the layers that read them."""

    members: list[Key]
    readers: list[Node]


def _carried(node: Node) -> Sequence[Value]:
    """The operands whose factors are the result's too."""
    op, y = node.op, node.outputs[0]
    operands: Sequence[Value] = ()
    spatial = isinstance(op, MaxPool | AvgPool | Mean | Resize) and y.ndim - 1 not in op.axes
    if spatial or isinstance(op, Relu | LeakyRelu | Reshape | Add):
        operands = node.inputs
    elif isinstance(op, Mul):  # the factors stay out of a gate or a constant
        operands = [max(variables(node), key=lambda x: x.spec.size)]
    fits = all(x.shape[-1:] == y.shape[-1:] and not isinstance(x, Constant) for x in operands)
    return operands if fits else ()


def _last_layers(graph: Graph) -> list[Node]:
    """Each channel that these read answers to a few classes, which the samples may not hold."""
    feeding: set[Node | None] = set()
    for node in reversed(graph.nodes):
        if is_layer(node) or node in feeding:
            feeding.update(x.node for x in node.inputs)
    return [node for node in graph.nodes if is_layer(node) and node not in feeding]


def families_of(graph: Graph, placement: Placement) -> list[Family]:
    keys, groups, layers = keys_of(graph), Groups(), set(placement.layers.values())
    fixed = [*graph.inputs, *(y for y in graph.outputs if y in keys)]
    for node in (node for node in graph.nodes if node not in layers):
        carried, others = _carried(node), variables(node)
        if keys[node.outputs[0]] in placement.affine and not isinstance(node.op, VIEWS):
            if isinstance(node.op, Mul):
                fixed += others
                continue
            carried = variables(node)
        for x in carried:
            groups.join(keys[x], keys[node.output])
            others.remove(x)
        fixed += others if carried else [*others, *node.outputs]
    fixed += (node.inputs[0] for node in _last_layers(graph))
    barred = {groups.leader(keys[x]) for x in fixed}
    families: dict[Key, Family] = {}
    for key in dict.fromkeys(keys.values()):
        if (leader := groups.leader(key)) not in barred:
            families.setdefault(leader, Family([], [])).members.append(key)
    for node in placement.layers.values():
        if family := families.get(groups.leader(keys[node.inputs[0]])):
            family.readers.append(node)
    return list(families.values())


def _relative(x: Array, axis: int | None = None) -> Array:
    largest = x.max(axis, keepdims=True)
    return np.asarray(x / np.where(largest > 0, largest, 1))


def _weight_spans(layer: Node) -> Array:
    """How much of the weights' codes each input channel takes up."""
    weight, groups = abs(array_of(layer.inputs[1])), getattr(layer.op, "groups", 1)
    spans = _relative(weight.reshape(len(weight), -1, weight.shape[-1]).max(1), axis=1)
    return _relative(np.sqrt((spans.reshape(groups, -1, weight.shape[-1]) ** 2).mean(1)).ravel())


def _bounded(spans: Array) -> Array:
    return np.clip(spans, 1 / MAX_GAIN, 1)


def _slack(readers: Sequence[Node]) -> float:
    """Channels within this factor of the widest are left alone.

    Later inputs can take a channel well past its peak in the samples, the more so the smaller the
    map: those are the late ones, whose channels answer to few things.
    """
    pixels = max(math.prod(layer.inputs[0].shape[1:-1]) for layer in readers)
    return float(np.clip(math.sqrt(AMPLE_PIXELS / pixels), *SLACK_BOUNDS))


def choose_factors(families: Sequence[Family], found: Survey) -> dict[Key, Array]:
    """A dense layer's weights take on the spread that its input loses, so the two meet halfway.

    A depthwise layer has a scale for each input channel, and takes on all of it for free.
    """
    factors = {}
    for members, readers in families:
        peaks = [np.maximum(-found.lows[k], found.highs[k]) for k in members if k in found.lows]
        if not peaks:
            continue
        spans = np.max([_relative(peak) for peak in peaks], axis=0)
        spans = np.where(spans > 0, spans, 1)
        if dense := [_weight_spans(layer) for layer in readers if layer.inputs[1].shape[-1] > 1]:
            slack = _slack(readers)
            gains = np.sqrt(_bounded(np.max(dense, axis=0) * slack) / _bounded(spans * slack))
        else:
            gains = 1 / _bounded(spans)
        factors.update(dict.fromkeys(members, gains.astype(FLOAT32)))
    return factors


def _axes_after_channels(graph: Graph) -> dict[Value, int]:
    """Before a layer, that is 0. But with other sizes, a transpose may have sunk further down."""
    counts: dict[Value, int] = {}
    for node in (node for node in reversed(graph.nodes) if node.inputs):
        x, y = node.inputs[0], node.outputs[0]
        count = 0 if is_layer(node) else counts.get(y, 0)
        if count and count >= y.ndim:
            continue
        if isinstance(node.op, Transpose) and y.ndim:
            count = x.ndim - 1 - node.op.order[-1 - count]
        elif isinstance(node.op, Reshape):
            inner = hint(math.prod(y.shape[-1 - count :]))
            wider = (n for n in range(x.ndim) if hint(math.prod(x.shape[-1 - n :])) == inner)
            count = next(wider, 0)
        counts.update(dict.fromkeys(variables(node), count))
    return counts


def equalised(graph: Graph, placement: Placement, factors: Mapping[Key, Array]) -> Graph:
    keys, trailing = keys_of(graph), _axes_after_channels(graph)

    def times(value: Value, factor: Array) -> Value:
        return fold(Mul(), [value, Constant(factor)])[0]

    def rule(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value]:
        key = keys[node.outputs[0]]
        if key in placement.affine and key in factors and not isinstance(node.op, VIEWS):
            factor = factors[key].reshape(-1, *[1] * trailing.get(node.output, 0))
            inputs = tuple(times(x, factor) if isinstance(x, Constant) else x for x in inputs)
        if key not in placement.layers or isinstance(node.op, VIEWS):
            return apply_all(node.op, *inputs)
        x, weight, *bias = inputs
        middle = (1,) * (weight.ndim - 2)
        if (before := factors.get(keys[node.inputs[0]])) is not None:
            by_group = (1 / before).reshape(-1, *middle, weight.shape[-1])
            repeats = weight.shape[0] // len(by_group) if len(by_group) > 1 else 1
            weight = times(weight, by_group.repeat(repeats, axis=0))
        if (after := factors.get(key)) is not None:
            weight = times(weight, after.reshape(-1, *middle, 1))
            bias = [times(b, after) for b in bias]
        return apply_all(node.op, x, weight, *bias)

    return rewrite(graph, rule)
