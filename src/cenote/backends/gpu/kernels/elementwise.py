"""Rules for ops that work an element at a time."""

from cenote.backends.gpu.dtypes import DTYPES, REALS, bundle
from cenote.backends.gpu.expressions import EXPRESSIONS
from cenote.backends.gpu.formulas import Ending
from cenote.backends.gpu.lowering import Lowering, lanes_for, lowers
from cenote.backends.gpu.shader import Operand
from cenote.backends.gpu.sizes import free
from cenote.backends.gpu.templates import fill
from cenote.graph import Node
from cenote.ops.activation import Activation
from cenote.ops.elementwise import Elementwise
from cenote.ops.fused import Formula
from cenote.ops.quantized import Lookup
from cenote.ops.random import MIX_ROUNDS, Uniform
from cenote.spec import CODES


@lowers(*Activation.__subclasses__(), dtypes=REALS)
@lowers(Formula, dtypes=DTYPES)
def lower_formula(lowering: Lowering, node: Node) -> None:
    formula = Formula.single(node.op) if isinstance(node.op, Elementwise) else node.op
    assert isinstance(formula, Formula)
    operands = [lowering.view(x).broadcast(node.outputs[0].shape) for x in node.inputs]
    lowering.map(Ending(formula, None, operands, [lowering.output(y) for y in node.outputs]))


for _op, _expression in EXPRESSIONS.items():
    lowers(_op, dtypes=_expression[0])(lower_formula)


@lowers(Lookup, dtypes=CODES)
def lower_lookup(lowering: Lowering, node: Node) -> None:
    codes, table = map(lowering.view, node.inputs)
    for (x,), ending in lowering.bindings.split([codes], lowering.ending(node), len(codes.shape)):
        lanes = lanes_for(x.size)
        text = fill("lookup", HEAD=bundle(table.dtype, lanes), LANES=lanes)
        lowering.produce("table", ending, lanes, [text], x=Operand(x, lanes), table=Operand(table))


@lowers(Uniform, dtypes=["uint32"])
def lower_uniform(lowering: Lowering, node: Node) -> None:
    key, y = Operand(lowering.view(node.inputs[0])), lowering.output(node.output)
    y = y.reshape((y.size,)) or y
    rounds = (f"bits = (bits ^ (bits >> {shift}u)) * {factor:#x}u;" for shift, factor in MIX_ROUNDS)
    mix, first = "\n    ".join(rounds), 0
    lowering.require_positions("uniform", y.size)
    for rows in lowering.bindings.pieces([y]):
        part = y.along(0, rows)
        lanes = lanes_for(part.size)
        head, start = bundle(y.dtype, lanes), free("first", first)
        text = fill("uniform", ROUNDS=mix, HEAD=head, LANES=lanes, FIRST=start)
        lowering.produce("uniform", Ending.into(part), lanes, [text], key=key)
        first += part.size
