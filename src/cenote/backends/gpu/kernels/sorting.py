"""TopK: a merge sort of positions, in which no run keeps more than the best `k`.

Every element finds its own place, so the time does not depend on the order of the input.
"""

import math

from cenote.backends.buffers import View
from cenote.backends.gpu.dtypes import DTYPES
from cenote.backends.gpu.kernels.ranks import emit_ranks
from cenote.backends.gpu.lowering import Lowering, lowers
from cenote.backends.gpu.shader import Operand
from cenote.backends.gpu.sizes import divisor, free_all
from cenote.backends.gpu.templates import fill
from cenote.graph import Node
from cenote.ops.indexing import TopK
from cenote.spec import INT32
from cenote.window import ceil_div

# The first runs are this long. Within one, counting those ahead is cheaper than five merges.
FIRST_WIDTH = 32


@lowers(TopK, dtypes=DTYPES)
def lower_top(lowering: Lowering, node: Node) -> None:
    op, views = node.op, [lowering.view(node.inputs[0]), *map(lowering.output, node.outputs)]
    assert isinstance(op, TopK)
    # The runs, whose last may be nearly empty, must fit a binding too.
    shape = views[0].shape
    room = lowering.temporary((*shape[: op.axis], 2 * math.prod(shape[op.axis :])), INT32)
    for x, y, positions, _ in lowering.bindings.boxes([*views, room], range(op.axis)):
        _sort(lowering, op, x, y, positions)


def _sort(lowering: Lowering, op: TopK, x: View, y: View, positions: View) -> None:
    size, inner = x.shape[op.axis], math.prod(x.shape[op.axis + 1 :])
    lines = x.size // size
    order = fill(
        "top_order",
        LARGEST=op.largest,
        BY_INNER=divisor("inner", inner),
        **free_all(SIZE=size, INNER=inner),
    )
    shared, operands = [order, emit_ranks(x.dtype, nan_is_largest=True)], {"x": Operand(x)}

    def step(name: str, count: int, turns: int, numbers: dict[str, str], **more: Operand) -> None:
        text = fill(f"top_{name}", BY_COUNT=divisor("count", count), **numbers)
        lowering.each(name, lines * count, 1, [text, *shared], operands | more, turns)

    def new_runs(width: int) -> tuple[View, dict[str, str]]:
        """Room for the runs of a width, as (line, run, rank)."""
        runs = lowering.temporary((lines, ceil_div(size, width), min(width, size, op.k)), INT32)
        return runs, free_all(RUNS=runs.shape[1], KEPT=runs.shape[2])

    width = FIRST_WIDTH
    runs, numbers = new_runs(width)
    step("rank", size, width, numbers | {"WIDTH": f"{width}u"}, runs=Operand(runs, mode="write"))
    while width < size:
        (_, count, kept), halves = runs.shape, Operand(runs)
        runs, numbers = new_runs(2 * width)
        numbers |= free_all(WIDTH=width, HALF=kept, SLOTS=count * kept)
        numbers["BY_HALF"] = divisor("half", kept)
        merged = Operand(runs, mode="write")
        step("merge", count * kept, kept.bit_length(), numbers, halves=halves, runs=merged)
        width *= 2
    results = {"y": Operand(y, mode="write"), "positions": Operand(positions, mode="write")}
    step("take", op.k, 0, free_all(KEPT=op.k), runs=Operand(runs), **results)
