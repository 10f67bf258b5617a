"""Channels last from end to end.

Convolutions are channels last by definition, so a channels-first source wraps each in two
transposes. This pass lets every transpose sink through the ops that can work in any layout,
until it meets its inverse and both vanish.
"""

import math
from collections.abc import Callable, Sequence

from cenote.graph import Constant, Graph, Node, Value, apply_all, rewrite
from cenote.ops import Order
from cenote.ops.base import inverse
from cenote.ops.movement import Reshape, Transpose
from cenote.ops.resize import Resize
from cenote.passes.constants import reshaped, transposed
from cenote.sizes import hint, matches, surely


def sink_transposes(
    graph: Graph, reshape: Callable[[Value, tuple[int, ...]], Value] | None = None
) -> Graph:
    """`reshape` makes each reshape, and may move its operand's transpose past it."""
    made: dict[tuple[Value, Order], Value] = {}

    def transpose(value: Value, order: Order) -> Value:
        if value.node and isinstance(value.node.op, Transpose):
            earlier = value.node.op.order
            value, order = value.node.inputs[0], tuple(earlier[axis] for axis in order)
        if (value, order) not in made:
            made[value, order] = _moved_back(value, order) or transposed(value, order)
        return made[value, order]

    def rule(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if isinstance(node.op, Transpose):
            return [transpose(inputs[0], node.op.order)]
        if isinstance(node.op, Reshape):
            return [(reshape or merged_reshape)(inputs[0], node.op.shape)]
        if _enlarges_an_output(graph, node):
            return None
        rank = node.outputs[0].ndim
        order = _pending_order(inputs, rank)
        if order is None or (moved := node.op.moved(order)) is None:
            return None
        aligned = (reshaped(x, (1,) * (rank - x.ndim) + x.shape) if x.ndim else x for x in inputs)
        operands = [transpose(x, inverse(order)) if x.ndim else x for x in aligned]
        return [transpose(y, order) for y in apply_all(moved, *operands)]

    return rewrite(graph, rule)


def _moved_back(value: Value, order: Order) -> Value | None:
    """A plain reshape, if `order` undoes a transpose whose axes have only been merged since.

    That is how a transformer's tokens come from a convolution: (N, C, H × W), then transposed.
    """
    moved = value.node.inputs[0].node if value.node and isinstance(value.node.op, Reshape) else None
    if moved is None or not isinstance(moved.op, Transpose) or not value.spec.size:
        return None
    source, merged = moved.inputs[0], []
    axes = [axis for axis in moved.op.order if not surely(source.shape[axis], 1)]
    for size in value.shape:
        sizes = [math.prod(source.shape[a] for a in axes[:n]) for n in range(len(axes) + 1)]
        # A free batch that is 1 just now also matches the product of no axes.
        fitting = (n for fits in (surely, matches) for n, s in enumerate(sizes) if fits(s, size))
        count = next(fitting, None)
        if count is None:
            return None
        merged.append(axes[:count])
        del axes[:count]
    found = [axis for place in order for axis in merged[place]]
    return (
        merged_reshape(source, tuple(value.shape[i] for i in order))
        if found == sorted(found)
        else None
    )


def _enlarges_an_output(graph: Graph, node: Node) -> bool:
    """As a segmenter's last layer does. Past it a transpose would only have more to move."""
    y = node.outputs[0]
    grows = isinstance(node.op, Resize) and hint(y.spec.size) > 2 * hint(node.inputs[0].spec.size)
    return grows and graph.users[y] == [None]


def _pending_order(inputs: Sequence[Value], rank: int) -> Order | None:
    """The transpose to sink, if that saves moving more elements than it makes others move."""
    votes: dict[Order | None, int] = {None: 0}
    for x in inputs:
        op = x.node.op if x.node else None
        order = op.order if isinstance(op, Transpose) and x.ndim == rank else None
        if order is not None or not isinstance(x, Constant):
            votes[order] = votes.get(order, 0) + hint(x.spec.size)
    return max(reversed(votes), key=votes.__getitem__)


def merged_reshape(value: Value, shape: tuple[int, ...]) -> Value:
    """A reshape, past earlier reshapes and past transposes that only move axes of size 1."""
    while node := value.node:
        source = node.inputs[0]
        if isinstance(node.op, Transpose):
            long_axes = [axis for axis in node.op.order if not surely(source.shape[axis], 1)]
            if long_axes != sorted(long_axes):
                break
        elif not isinstance(node.op, Reshape):
            break
        value = source
    return reshaped(value, shape)
