"""Running sums and products. Floats run in float64, so that a long sum does not drift."""

import math
from dataclasses import dataclass, replace

from cenote.backends.cpu.codegen import Type
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.expressions import EXPRESSIONS, NUMBERS
from cenote.backends.cpu.kernels.indexing import lanes_for
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.cumulative import CumProd, CumSum, Cumulative
from cenote.sizes import surely
from cenote.spec import FLOAT64, is_float
from cenote.window import ceil_div

UNIT_COLUMNS = 512


@dataclass(frozen=True)
class Running(Kernel):
    """Along the middle of (outer, size, inner). A unit is some columns, with totals in scratch."""

    op: Cumulative
    lanes: int
    is_single: bool

    def emit(self, k: KernelBuilder) -> None:
        op, size, lanes, dtype = self.op, k["size"], self.lanes, k["x"].dtype
        inner = k.index(1) if self.is_single else k["inner"]
        wide = FLOAT64 if is_float(dtype) else dtype
        totals = k.stack(wide, 1) if self.is_single else k.scratch(wide)  # one gets a register
        with k.units() as unit:
            outer, piece = k.unravel(unit, [0, k.ceil_div(inner, UNIT_COLUMNS)])
            left = piece * UNIT_COLUMNS
            width = inner if self.is_single else k.minimum(inner - left, UNIT_COLUMNS)
            with k.loop(0, width, lanes, nonempty=True) as at:
                (totals + at).store(k.const(Type.of(wide, lanes), op.neutral))
            with k.loop(size, nonempty=True) as turn:
                row = (outer * size + (size - 1 - turn if op.reverse else turn)) * inner + left
                for at, count in k.vectors(width, lanes):
                    before = (totals + at).load(lanes)
                    element = (k["x"] + (row + at)).load(lanes, count).to(before.type)
                    after = EXPRESSIONS[type(op.combine)][2](k, op.combine, before, element)
                    (totals + at).store(after)
                    result = (before if op.exclusive else after).to(Type.of(dtype))
                    (k["y"] + (row + at)).store(result, count)


@lowers(CumSum, CumProd, dtypes=NUMBERS)
def lower_cumulative(lowering: Lowering, node: Node) -> None:
    op, x = node.op, lowering.dense(node.inputs[0])
    assert isinstance(op, Cumulative)
    size, inner = x.shape[op.axis], math.prod(x.shape[op.axis + 1 :])
    lanes = lanes_for(lowering, x.dtype, inner)
    lowering.call(
        Running(replace(op, axis=0), lanes, surely(inner, 1)),
        math.prod(x.shape[: op.axis]) * ceil_div(inner, UNIT_COLUMNS),
        4 * x.size / lanes,
        UNIT_COLUMNS * FLOAT64.itemsize,
        x=x,
        y=lowering.output(node.output),
        size=size,
        inner=inner,
    )
