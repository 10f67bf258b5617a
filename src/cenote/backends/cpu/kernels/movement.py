"""Rules for ops that move elements. Most only make a view."""

from cenote.backends.buffers import View
from cenote.backends.cpu.kernels.copying import copy, fill, fill_around
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.backends.placement import parts, viewed
from cenote.graph import Node
from cenote.ops.logic import BitCast
from cenote.ops.movement import Broadcast, Concat, Embed, Pad, Reshape, Slice, Transpose
from cenote.sizes import span
from cenote.spec import ALL_DTYPES


@lowers(Reshape, Transpose, Slice, Broadcast, dtypes=ALL_DTYPES)
def lower_view(lowering: Lowering, node: Node) -> None:
    (x,), y = node.inputs, node.output
    lowering.bind(y, viewed(node, lowering.view(x)) or lowering.dense(x).reshaped(y.shape))


@lowers(BitCast, dtypes=ALL_DTYPES)
def lower_bit_cast(lowering: Lowering, node: Node) -> None:
    lowering.bind(node.output, lowering.view(node.inputs[0])._replace(dtype=node.output.dtype))


@lowers(Concat, dtypes=ALL_DTYPES)
def lower_concat(lowering: Lowering, node: Node) -> None:
    whole = lowering.home(node.output)
    assert whole is not None
    assert isinstance(node.op, Concat)
    lowering.bind(node.output, whole)
    for value, part in zip(node.inputs, parts(whole, node, node.op.axis), strict=True):
        home = lowering.home(value)
        if home is None or not home.same_as(part):
            copy(lowering, lowering.view(value), part)


@lowers(Embed, dtypes=ALL_DTYPES)
def lower_embed(lowering: Lowering, node: Node) -> None:
    assert isinstance(node.op, Embed)
    y = lowering.output(node.output, pitched=True)
    fill(lowering, 0, y)
    copy(lowering, lowering.view(node.inputs[0]), y.select(node.op.ranges))


@lowers(Pad, dtypes=ALL_DTYPES)
def lower_pad(lowering: Lowering, node: Node) -> None:
    op, x = node.op, lowering.view(node.inputs[0])
    assert isinstance(op, Pad)
    y = lowering.output(node.output, pitched=True)
    box = list(op.interior(x.shape))
    copy(lowering, x, y.select(box))
    if op.mode == "constant":
        fill_around(lowering, op.value, y, box)
        return
    for axis, size in enumerate(x.shape):  # each axis extends what the earlier ones made
        box[axis] = span(y.shape[axis])
        if any(op.pads[axis]):
            _extend(lowering, op, axis, size, y.select(box))


def _extend(lowering: Lowering, op: Pad, axis: int, size: int, y: View) -> None:
    """Up to a period on each side comes from the input, and any more by doubling what is there."""
    (before, after), period = op.pads[axis], op.period(size)
    near = (before, after) if op.mode == "edge" else (min(before, period), min(after, period))
    start, stop = before - near[0], before + size + near[1]
    inside, part = (y.along(axis, span(*ends)) for ends in ((before, before + size), (start, stop)))
    for target, source in Pad((near,), op.mode).runs(0, size):
        copy(lowering, inside.along(axis, source), part.along(axis, target))
    while start or stop < y.shape[axis]:
        shift = (stop - start) // period * period
        left, right = min(shift, start), min(shift, y.shape[axis] - stop)
        for first, count, step in ((start - left, left, shift), (stop, right, -shift)):
            there = y.along(axis, range(first + step, first + step + count))
            copy(lowering, there, y.along(axis, range(first, first + count)))
        start, stop = start - left, stop + right
