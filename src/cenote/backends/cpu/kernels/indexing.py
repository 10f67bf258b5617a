"""Reading and adding at positions that only the run knows."""

import math
from dataclasses import dataclass

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import I64, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.copying import fill
from cenote.backends.cpu.kernels.mapping import UNIT_ELEMENTS, map_views
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.fused import Formula
from cenote.ops.indexing import Indexed, ScatterAdd
from cenote.ops.logic import Cast
from cenote.sizes import most
from cenote.spec import ALL_DTYPES, FLOAT64, is_float
from cenote.window import ceil_div

_LARGEST = 2**63 - 1


def checked_position(k: KernelBuilder, index: Val, size: Val) -> tuple[Val, Val]:
    """Where an index points, and whether that is inside. If not, `k["fault"]` gets the index."""
    if index.type.kind == "u" and index.type.bits == 64:
        index = k.minimum(index, _LARGEST)
    index = index.to(I64)
    position = k.select(index < 0, index + size, index)
    inside = position.within(size)
    with k.when(~inside):
        k["fault"].store(index)
    return position, inside


def index_fault(lowering: Lowering, op: Indexed, size: int) -> View:
    message = f"{op.name}: index {{}} is outside axis {op.axis}, of size {{}}; "
    return lowering.fault(message + "use indices from {} to {}", size, -size, size - 1)


@dataclass(frozen=True)
class Take(Kernel):
    """From (outer, size, inner) to (outer, count, inner). A unit is a piece of one count."""

    lanes: int

    def emit(self, k: KernelBuilder) -> None:
        piece, count, inner = k["piece"], k["count"], k["inner"]
        with k.units() as unit:
            outer, part = k.unravel(unit, [0, k.ceil_div(count, piece)])
            with k.loop(part * piece, k.minimum((part + 1) * piece, count)) as number:
                position, inside = checked_position(k, k["indices"][number], k["size"])
                x = k["x"] + (outer * k["size"] + position) * inner
                y = k["y"] + (outer * count + number) * inner
                with k.when(inside):
                    for offset, used in k.vectors(inner, self.lanes):
                        (y + offset).store((x + offset).load(self.lanes, used), used)


@dataclass(frozen=True)
class AddAt(Kernel):
    """The reverse of `Take`, onto zeros. A unit is a piece of one inner axis, for all indices."""

    lanes: int

    def emit(self, k: KernelBuilder) -> None:
        piece, count, inner = k["piece"], k["count"], k["inner"]
        with k.units() as unit:
            outer, part = k.unravel(unit, [0, k.ceil_div(inner, piece)])
            with k.loop(count) as number:
                position, inside = checked_position(k, k["indices"][number], k["size"])
                x = k["x"] + ((outer * count + number) * inner + part * piece)
                y = k["y"] + ((outer * k["size"] + position) * inner + part * piece)
                with k.when(inside):
                    for offset, used in k.vectors(
                        k.minimum(inner - part * piece, piece), self.lanes
                    ):
                        total = (y + offset).load(self.lanes, used)
                        term = (x + offset).load(self.lanes, used).to(total.type)
                        (y + offset).store(total | term if y.dtype == bool else total + term, used)

    def __str__(self) -> str:
        return "add at"


def take(lowering: Lowering, node: Node) -> None:
    op, (x, indices) = node.op, map(lowering.dense, node.inputs)
    assert isinstance(op, Indexed)
    outer, size, inner = (
        math.prod(x.shape[: op.axis]),
        x.shape[op.axis],
        math.prod(x.shape[op.axis + 1 :]),
    )
    op.require(size, f"axis {op.axis} is empty, so every index is outside it")
    bits = np.dtype(f"u{x.dtype.itemsize}")
    piece = most(UNIT_ELEMENTS // inner, 1)
    lowering.call(
        Take(lowering.target.lanes(bits) if inner > 1 else 1),
        outer * ceil_div(indices.size, piece),
        outer * indices.size * (4 + inner / 8),
        x=x._replace(dtype=bits),
        y=lowering.output(node.output)._replace(dtype=bits),
        indices=indices,
        fault=index_fault(lowering, op, size),
        size=size,
        count=indices.size,
        inner=inner,
        piece=piece,
    )


@lowers(ScatterAdd, dtypes=ALL_DTYPES)
def lower_scatter_add(lowering: Lowering, node: Node) -> None:
    op, (x, indices), y = node.op, map(lowering.dense, node.inputs), lowering.output(node.output)
    assert isinstance(op, ScatterAdd)
    outer, inner = math.prod(y.shape[: op.axis]), math.prod(y.shape[op.axis + 1 :])
    # One place may get any number of terms, so they are summed in the widest type.
    widens = is_float(y.dtype) and y.dtype != FLOAT64
    sums = lowering.temporary(y.shape, FLOAT64) if widens else y
    fill(lowering, 0, sums)
    lowering.call(
        AddAt(lowering.target.lanes(sums.dtype) if inner > 1 else 1),
        outer * ceil_div(inner, UNIT_ELEMENTS),
        outer * indices.size * (4 + inner / 4),
        x=x,
        y=sums,
        indices=indices,
        fault=index_fault(lowering, op, op.size),
        size=op.size,
        count=indices.size,
        inner=inner,
        piece=UNIT_ELEMENTS,
    )
    if widens:
        map_views(lowering, Formula.single(Cast(y.dtype)), [sums], [y])
