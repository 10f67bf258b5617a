"""Undoing what ATen's spelling of a network would cost, before the usual passes see it."""

from collections.abc import Sequence

from cenote.graph import Graph, Input, Node, Value, apply, named, rewrite
from cenote.ops import Term
from cenote.ops.base import inverse
from cenote.ops.linear import Linear
from cenote.ops.movement import Reshape, Transpose
from cenote.passes.constants import fold_constants
from cenote.passes.layout import merged_reshape, sink_transposes
from cenote.sizes import hint, matches, surely
from cenote.spec import Shape


def graph_of(inputs: Sequence[Input], outputs: Sequence[Term]) -> Graph:
    """An output that lies in another order than its own comes from a `Transpose`."""
    graph = _unflatten_linears(fold_constants(Graph(inputs, outputs)))
    return sink_transposes(graph, _reshape_as_it_lies)


def _unflatten_linears(graph: Graph) -> Graph:
    """ATen flattens a linear layer's input, and no epilogue could join it past the way back."""

    def rule(node: Node, operands: tuple[Value, ...]) -> list[Value] | None:
        layer, shape = operands[0].node, node.outputs[0].shape
        if (
            isinstance(node.op, Reshape)
            and layer
            and isinstance(layer.op, Linear)
            and len(graph.users[node.inputs[0]]) == 1
            and surely(shape[-1:], layer.output.shape[-1:])
        ):
            x, *weights = layer.inputs
            with named(layer.name):
                return [apply(layer.op, x.reshape((*shape[:-1], x.shape[-1])), *weights)]
        return None

    return rewrite(graph, rule)


def _groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes, before and after a reshape, that hold the same elements."""
    olds, news = (
        [axis for axis, n in enumerate(shape) if not matches(n, 1)] for shape in (old, new)
    )
    groups = []
    while olds:
        before, after = [olds.pop(0)], [news.pop(0)]
        have, want = old[before[0]], new[after[0]]
        while not matches(have, want):
            if hint(have) < hint(want):
                before.append(olds.pop(0))
                have *= old[before[-1]]
            else:
                after.append(news.pop(0))
                want *= new[after[-1]]
        groups.append((before, after))
    return groups


def _reshape_as_it_lies(value: Value, shape: Shape) -> Value:
    """Splitting or shuffling the channels, or flattening an image, leaves the channels last.

    That holds for any reshape which joins only axes that are neighbours in memory.
    """
    node = value.node
    if not node or not isinstance(node.op, Transpose) or not value.spec.size:
        return merged_reshape(value, shape)
    place = node.op.order  # of each axis, in memory
    groups = sorted(_groups(value.shape, shape), key=lambda group: place[group[0][0]])
    olds, news = ([axis for group in groups for axis in group[side]] for side in (0, 1))
    places = [at for before, _ in groups for at in sorted(place[axis] for axis in before)]
    if news == sorted(news) or places != sorted(places):
        return merged_reshape(value, shape)
    for axis in (axis for axis in range(len(shape)) if axis not in news):  # of size 1
        news.insert(news.index(axis - 1) + 1 if axis else 0, axis)
    long = iter(place[axis] for axis in olds)
    source = node.inputs[0].transpose([next(long) if i in places else i for i in range(value.ndim)])
    return merged_reshape(source, tuple(shape[axis] for axis in news)).transpose(
        inverse(tuple(news))
    )
