"""The best `k` of each row, through a heap that has the worst of them on top."""

import math
from dataclasses import dataclass

from cenote.backends.cpu.codegen import Val
from cenote.backends.cpu.codegen.heaps import Heap
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.indexing import TopK
from cenote.spec import ALL_DTYPES, INT64


def exceeds(a: Val, b: Val) -> Val:
    """`a > b`, where NaN is larger than any number."""
    return (a > b) | (a.is_nan() & ~b.is_nan()) if a.type.kind == "f" else a > b


@dataclass(frozen=True)
class Best(Kernel):
    """A unit is one row. The heap holds positions, and most elements only meet its top."""

    largest: bool

    def emit(self, k: KernelBuilder) -> None:
        count, step = k["count"], k["inner"]
        with k.units() as unit:
            outer, inner = k.unravel(unit, [0, step])
            row = k["x"] + (outer * k["size"] * step + inner)

            def beats(i: Val, j: Val) -> Val:
                a, b = row[i * step], row[j * step]
                return exceeds(a, b) if self.largest else exceeds(b, a)

            heap = Heap(k.scratch(INT64), lambda i, j: beats(j, i) | (~beats(i, j) & (i > j)))
            with k.loop(count, nonempty=True) as i:
                heap.items[i] = i
            heap.build(count)
            with k.loop(count, k["size"]) as i, k.when(beats(i, heap.items[0])):
                heap.replace_top(i, count)
            with k.loop(count, nonempty=True) as taken:
                worst = heap.pop(count - taken)
                place = (outer * count + count - 1 - taken) * step + inner
                k["positions"][place], k["values"][place] = worst, row[worst * step]

    def __str__(self) -> str:
        return "heap"


@lowers(TopK, dtypes=ALL_DTYPES)
def lower_top(lowering: Lowering, node: Node) -> None:
    op, x = node.op, lowering.dense(node.inputs[0])
    assert isinstance(op, TopK)
    values, positions = map(lowering.output, node.outputs)
    lowering.call(
        Best(op.largest),
        x.size // x.shape[op.axis],
        3 * x.size + 200 * values.size,
        op.k * INT64.itemsize,
        x=x,
        values=values,
        positions=positions,
        size=x.shape[op.axis],
        inner=math.prod(x.shape[op.axis + 1 :]),
        count=op.k,
    )
