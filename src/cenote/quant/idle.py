"""Crops, pads and resizes that do nothing at the samples' size, and so were not calibrated."""

from collections.abc import Sequence
from dataclasses import dataclass

from cenote.graph import Node
from cenote.ops import Op, Term
from cenote.ops.movement import Pad, Slice
from cenote.ops.resize import Resize
from cenote.sizes import surely
from cenote.spec import Spec


@dataclass(frozen=True)
class Idle(Op):
    """`op`, whose result takes its operand's scales, as a view's does."""

    op: Op

    def infer(self, x: Spec) -> tuple[Spec, ...]:
        return self.op.results([x])

    def expand(self, x: Term) -> Sequence[Term]:
        return [x.apply(self.op)]


def may_be_idle(node: Node) -> bool:
    op, x, y = node.op, node.inputs[0], node.outputs[0]
    keeps_range = isinstance(op, Slice | Resize) or (isinstance(op, Pad) and op.value == 0)
    return keeps_range and surely(x.shape[-1], y.shape[-1])
