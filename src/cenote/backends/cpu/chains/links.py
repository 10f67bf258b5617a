"""The layers that can run on a band of rows, and how their rows depend on each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from cenote.graph import Constant, Node
from cenote.ops import Op
from cenote.ops.convolution import Conv
from cenote.ops.elementwise import Elementwise
from cenote.ops.fused import Formula, parts_of
from cenote.ops.layer_norm import LayerNorm
from cenote.ops.pooling import AvgPool, MaxPool, Pool
from cenote.ops.quantized import ConvInteger, Lookup
from cenote.window import Axis
from cenote.window.parts import inner_cuts

T = TypeVar("T")


class Link(NamedTuple):
    op: Op
    operands: tuple[int | None, ...]
    """Each is one of the chain's inputs, or None for the result of the link before."""


def layer_of(op: Op) -> Op:
    op = parts_of(op).head
    return op.conv if isinstance(op, ConvInteger) else op


def row_axis(op: Op) -> Axis | None:
    """How a link's rows come from its first operand's, if not one for one."""
    head = layer_of(op)
    axis = head.window[0] if isinstance(head, Conv | Pool) else None
    return axis if isinstance(axis, Axis) else None


def with_rows(op: Any, axis: Axis) -> Any:
    if (head := parts_of(op).head) is not op:
        return replace(op, head=with_rows(head, axis))
    if isinstance(op, ConvInteger):
        return ConvInteger(with_rows(op.conv, axis))
    layer: Any = op
    return replace(layer, window=(axis, *layer.window[1:]))


def weights_of(op: Op, inputs: Sequence[T]) -> Sequence[T]:
    """The operands after the first that are not images, whatever their shape."""
    head, operands, _, _ = parts_of(op, inputs)
    return (
        operands[1:]
        if head is not op or isinstance(op, Conv | ConvInteger | Lookup | LayerNorm)
        else ()
    )


def can_link(node: Node) -> bool:
    op, y = layer_of(node.op), node.outputs[0]
    if len(node.outputs) > 1 or y.ndim != 4 or not y.spec.size or not node.inputs[0].spec.size:
        return False
    if not all(isinstance(x, Constant) for x in weights_of(node.op, node.inputs)):
        return False
    if isinstance(op, Conv) or (isinstance(op, MaxPool | AvgPool) and op.axes == (1, 2)):
        axis = row_axis(op)  # every band must meet the input
        return axis is not None and inner_cuts(axis) == range(1, axis.length) and axis.before >= 0
    return isinstance(op, Elementwise | Formula | Lookup | LayerNorm)
