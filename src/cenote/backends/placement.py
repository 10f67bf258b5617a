"""Where values should be written so that they need no copy afterwards."""

from collections.abc import Sequence

from cenote.backends.buffers import View
from cenote.graph import Graph, Node, Value
from cenote.ops.base import inverse
from cenote.ops.movement import Broadcast, Concat, Reshape, Slice, Transpose
from cenote.sizes import hint, length_of, span, surely


def choose_homes(graph: Graph, outputs: Sequence[View]) -> dict[Value, View]:
    """The final place of each value that is an output or a part of a concatenation.

    It works from the outputs back. So in DenseNet, the last concatenation of a block lays out
    all the parts, and each earlier one finds its own side by side already.
    """
    homes: dict[Value, View] = {}

    def offer(value: Value, home: View | None) -> None:
        if home is not None and value.node is not None:
            homes.setdefault(value, home)

    for value, output in zip(graph.outputs, outputs, strict=True):
        offer(value, output)
    for node in reversed(graph.nodes):
        offer(node.outputs[0], _around_slices(graph, node.outputs[0], homes))
        home, op = homes.get(node.outputs[0]), node.op
        if isinstance(op, Concat):
            home = home or _adjoining(node, op.axis, homes) or View.new(node.output.spec)
            homes[node.output] = home
            for value, part in zip(node.inputs, parts(home, node, op.axis), strict=True):
                offer(value, part)
        elif home is not None and isinstance(op, Reshape):
            offer(node.inputs[0], home.reshape(node.inputs[0].shape))
        elif home is not None and isinstance(op, Transpose):
            before = home.transpose(inverse(op.order))
            offer(node.inputs[0], before if before.pitch is not None else None)
    return homes


def viewed(node: Node, x: View) -> View | None:
    """The result of an op that only moves `x`; None for a reshape that needs it dense first."""
    match node.op:
        case Transpose(order):
            return x.transpose(order)
        case Slice(ranges):
            return x.select(ranges)
        case Broadcast(shape):
            return x.broadcast(shape)
    return x.reshape(node.output.shape)


def parts(whole: View, concat: Node, axis: int) -> list[View]:
    """Where each input of a concatenation lies in its result."""
    views, start = [], 0
    for value in concat.inputs:
        views.append(whole.along(axis, span(start, start + value.shape[axis])))
        start += value.shape[axis]
    return views


def _adjoining(concat: Node, axis: int, homes: dict[Value, View]) -> View | None:
    if (first := homes.get(concat.inputs[0])) is None:
        return None
    whole = first._replace(shape=concat.output.shape)
    pairs = zip(concat.inputs, parts(whole, concat, axis), strict=True)
    return whole if all(x in homes and homes[x].same_as(part) for x, part in pairs) else None


def _tile(pieces: Sequence[range], size: int) -> bool:
    """Whether they hold each position once, in order."""
    start = 0
    for piece in pieces:
        length = length_of(piece)
        if not surely(piece.start, start) or not (piece.step == 1 or surely(length, 1)):
            return False
        start += length
    return surely(start, size)


def _around_slices(graph: Graph, value: Value, homes: dict[Value, View]) -> View | None:
    """Where a value lies if it is split into pieces whose homes are side by side, in order."""
    pieces = [
        (user.op.ranges, homes[user.output])
        for user in graph.users[value]
        if user and isinstance(user.op, Slice) and user.output in homes
    ]
    for axis, size in enumerate(value.shape if pieces else ()):
        pieces.sort(key=lambda piece: hint(piece[0][axis].start))
        whole = pieces[0][1]._replace(shape=value.shape)
        if (
            _tile([ranges[axis] for ranges, _ in pieces], size)
            and all(whole.along(axis, ranges[axis]).same_as(home) for ranges, home in pieces)
            and all(whole.select(ranges).same_as(home) for ranges, home in pieces)
        ):
            return whole
    return None
