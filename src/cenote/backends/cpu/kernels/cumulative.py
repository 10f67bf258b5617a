"""Running sums and products. Floats run in float64, so that a long sum does not drift."""

import math
from dataclasses import dataclass

from cenote.backends.cpu.codegen import F64, Type
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.expressions import EXPRESSIONS, NUMBERS
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.cumulative import CumProd, CumSum, Cumulative
from cenote.window import ceil_div


@dataclass(frozen=True)
class Running(Kernel):
    """Along the middle of (outer, size, inner). A unit is one vector of `inner`."""

    op: Cumulative
    lanes: int

    def emit(self, k: KernelBuilder) -> None:
        op, size, inner, stored = self.op, k["size"], k["inner"], Type.of(k["x"].dtype, self.lanes)
        running = F64.times(self.lanes) if stored.kind == "f" else stored
        with k.units() as unit:
            outer, vector = k.unravel(unit, [0, k.ceil_div(inner, self.lanes)])
            column, total = vector * self.lanes, k.variable(k.const(running, op.neutral))
            count = k.minimum(inner - column, self.lanes) if self.lanes > 1 else None
            with k.loop(size, nonempty=True) as turn:
                at = (outer * size + (size - 1 - turn if op.reverse else turn)) * inner + column
                before, element = total.value, (k["x"] + at).load(self.lanes, count).to(running)
                total.value = EXPRESSIONS[type(op.combine)][2](k, op.combine, before, element)
                (k["y"] + at).store((before if op.exclusive else total.value).to(stored), count)


@lowers(CumSum, CumProd, dtypes=NUMBERS)
def lower_cumulative(lowering: Lowering, node: Node) -> None:
    op, x = node.op, lowering.dense(node.inputs[0])
    assert isinstance(op, Cumulative)
    size, inner = x.shape[op.axis], math.prod(x.shape[op.axis + 1 :])
    lanes = 1 if inner == 1 else lowering.target.lanes(x.dtype)
    units = math.prod(x.shape[: op.axis]) * ceil_div(inner, lanes)
    kernel = Running(type(op)(0, op.exclusive, op.reverse), lanes)
    y = lowering.output(node.output)
    lowering.call(kernel, units, 4 * units * size, x=x, y=y, size=size, inner=inner)
