"""Rules for elementwise ops and formulas."""

from cenote.backends.buffers import View
from cenote.backends.cpu.kernels.expressions import EXPRESSIONS
from cenote.backends.cpu.kernels.mapping import map_views, step_class
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node, Value
from cenote.ops.elementwise import Elementwise
from cenote.ops.fused import Formula
from cenote.sizes import surely
from cenote.spec import ALL_DTYPES


def streamable(lowering: Lowering, value: Value) -> View:
    """A view whose rows load as vectors: transposing first is much cheaper than gathering."""
    view = lowering.view(value)
    strides = [
        stride for size, stride in zip(view.shape, view.strides, strict=True) if not surely(size, 1)
    ]
    return lowering.dense(value) if strides and step_class(strides[-1]) is None else view


@lowers(Formula, dtypes=ALL_DTYPES)
def lower_formula(lowering: Lowering, node: Node) -> None:
    formula = Formula.single(node.op) if isinstance(node.op, Elementwise) else node.op
    assert isinstance(formula, Formula)
    inputs = [streamable(lowering, value) for value in node.inputs]
    map_views(lowering, formula, inputs, [lowering.output(y, pitched=True) for y in node.outputs])


for _op, _expression in EXPRESSIONS.items():
    lowers(_op, dtypes=_expression[0])(lower_formula)
