"""Rules for ops that move elements. Most only make a view."""

from cenote.backends.gpu.dtypes import DTYPES
from cenote.backends.gpu.lowering import Lowering, lowers
from cenote.backends.placement import parts, viewed
from cenote.graph import Node
from cenote.ops.logic import BitCast
from cenote.ops.movement import Broadcast, Concat, Embed, Pad, Reshape, Slice, Transpose


@lowers(Reshape, Transpose, Slice, Broadcast, dtypes=DTYPES)
def lower_view(lowering: Lowering, node: Node) -> None:
    view, y = lowering.view(node.inputs[0]), node.output
    lowering.bind(y, viewed(node, view) or lowering.dense(view).reshaped(y.shape))


@lowers(BitCast, dtypes=DTYPES)
def lower_bit_cast(lowering: Lowering, node: Node) -> None:
    view = lowering.view(node.inputs[0])
    if view.buffer in lowering.halved or view.buffer.array is not None:  # not there as its bits
        source, view = view, lowering.temporary(view.shape, view.dtype)
        lowering.copy(source, view)
    lowering.bind(node.output, view._replace(dtype=node.output.dtype))


@lowers(Concat, dtypes=DTYPES)
def lower_concat(lowering: Lowering, node: Node) -> None:
    assert isinstance(node.op, Concat)
    whole = lowering.output(node.output)
    for value, part in zip(node.inputs, parts(whole, node, node.op.axis), strict=True):
        home = lowering.home(value)
        if home is None or not home.same_as(part):
            lowering.copy(lowering.view(value), part)


@lowers(Embed, dtypes=DTYPES)
def lower_embed(lowering: Lowering, node: Node) -> None:
    assert isinstance(node.op, Embed)
    y = lowering.output(node.output)
    lowering.fill(0, y)
    lowering.copy(lowering.view(node.inputs[0]), y.select(node.op.ranges))


@lowers(Pad, dtypes=DTYPES)
def lower_pad(lowering: Lowering, node: Node) -> None:
    op, x, y = node.op, lowering.view(node.inputs[0]), lowering.output(node.output)
    assert isinstance(op, Pad)
    box = list(op.interior(x.shape))
    if op.mode == "constant":
        lowering.fill(op.value, y)
    lowering.copy(x, y.select(box))
    for axis, size in enumerate(x.shape):  # each axis extends what the earlier ones made
        if op.mode != "constant" and any(op.pads[axis]):
            filled = y.select(box)
            box[axis] = range(y.shape[axis])
            for target, source in op.runs(axis, size):
                lowering.copy(filled.along(axis, source), y.select(box).along(axis, target))
