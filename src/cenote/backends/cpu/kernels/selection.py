"""Kernels that fill the first rows of a table and say how many."""

from dataclasses import dataclass

from cenote.backends.cpu.codegen import I32, I64, MASK, Pointer, Type, Val
from cenote.backends.cpu.codegen.heaps import Heap
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.ranking import exceeds
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.selection import NonMaxSuppression, NonZero, Unique
from cenote.spec import ALL_DTYPES, FLOAT32, INT64

_LOW_HALF = 2**32 - 1
_MOST_LANES = 16


@dataclass(frozen=True)
class TruePositions(Kernel):
    """One unit. It takes a vector of bools as bits, so a sparse mask costs only its reading."""

    def emit(self, k: KernelBuilder) -> None:
        lanes, shape, count = k.target.vector_bytes, k["shape"], k.variable(0)
        for offset, part in k.vectors(k["size"], lanes):
            bits = k.variable((k["mask"] + offset).load(lanes, part).bitcast(Type("u", lanes)))
            with k.forever() as leave_if:
                leave_if(bits.value.eq(0))
                lowest = k.call(bits.type, f"llvm.cttz.i{lanes}", bits.value, k.const(MASK, 1))
                for axis, index in enumerate(k.unravel(offset + lowest.to(I64), shape)):
                    k["table"][count.value * len(shape) + axis] = index
                bits.value &= bits.value - 1
                count.value += 1
        k["count"][0] = count.value

    def __str__(self) -> str:
        return "bit scan"


@lowers(NonZero, dtypes=["bool"])
def lower_non_zero(lowering: Lowering, node: Node) -> None:
    mask = lowering.dense(node.inputs[0])
    table, count = map(lowering.output, node.outputs)
    lowering.call(
        TruePositions(),
        1,
        mask.size,
        mask=mask,
        table=table,
        count=count,
        size=mask.size,
        shape=mask.shape,
    )


@dataclass(frozen=True)
class Distinct(Kernel):
    """One unit. It sorts the rows' positions, so that the first of equal rows leads them."""

    ascending: bool

    def emit(self, k: KernelBuilder) -> None:
        size, count = k["size"], k.variable(0)
        order, leaders, tallies = (k.scratch(INT64) + size * i for i in range(3))

        def is_later(a: Val, b: Val) -> Val:
            sign = self._compare(k, a, b)
            return (sign > 0) | (sign.eq(0) & (a > b))

        heap = Heap(order, is_later)
        with k.loop(size) as i:
            order[i], tallies[i] = i, k.index(0)
        heap.build(size)
        with k.loop(size) as i:
            order[size - 1 - i] = heap.pop(size - i)
        leader = k.variable(0)
        with k.loop(size) as i:
            is_new = i.eq(0) | self._compare(k, order[i], leader.value).ne(0)
            leaders[order[i]] = leader.value = k.select(is_new, order[i], leader.value)
            tallies[leader.value] += 1
        with k.loop(size) as i:
            row = order[i] if self.ascending else i
            with k.when(leaders[row].eq(row)):
                k["table"][count.value * 2], k["table"][count.value * 2 + 1] = row, tallies[row]
                k["inverse"][row] = count.value
                count.value += 1
            k["inverse"][row] = k["inverse"][leaders[row]]
        k["count"][0] = count.value

    def _compare(self, k: KernelBuilder, a: Val, b: Val) -> Val:
        sign, column = k.variable(0), k.variable(0)
        with k.forever() as leave_if:
            leave_if(sign.value.ne(0) | (column.value >= k["width"]))
            x, y = (k["x"][row * k["width"] + column.value] for row in (a, b))
            sign.value = exceeds(x, y).to(I64) - exceeds(y, x).to(I64)
            column.value += 1
        return sign.value

    def __str__(self) -> str:
        return "heap sort"


@lowers(Unique, dtypes=ALL_DTYPES)
def lower_unique(lowering: Lowering, node: Node) -> None:
    assert isinstance(node.op, Unique)
    x = lowering.dense(node.inputs[0])
    table, count, inverse = map(lowering.output, node.outputs)
    lowering.call(
        Distinct(node.op.ascending),
        1,
        200 * x.size,
        3 * x.shape[0] * INT64.itemsize,
        x=x,
        table=table,
        count=count,
        inverse=inverse,
        size=x.shape[0],
        width=x.shape[1],
    )


@dataclass(frozen=True)
class Suppress(Kernel):
    """A unit is one class of one image. It lists the boxes that it keeps, and counts them.

    Candidates come off a heap, so only those that are looked at get sorted. Each meets a vector of
    kept boxes at a time, and most vectors are dismissed on the first axis alone.
    """

    centred: bool

    def emit(self, k: KernelBuilder) -> None:
        size, lanes = k["size"], k.target.vector_bytes // FLOAT32.itemsize
        heap = Heap(k.scratch(INT64), lambda a, b: a > b)
        columns = [(heap.items + size).cast(FLOAT32) + (size + lanes) * i for i in range(4)]
        with k.units() as unit:
            waiting, kept = k.variable(0), k.variable(0)
            with k.loop(size) as i:
                score = k["scores"][unit * size + i]
                with k.when(score > k["least"][0]):
                    heap.items[waiting.value] = (_in_order(score) << 32) | (_LOW_HALF - i)
                    waiting.value += 1
            heap.build(waiting.value)
            with k.forever() as leave_if:
                leave_if(waiting.value.eq(0) | (kept.value >= k["limit"][0]))
                box = _LOW_HALF - (heap.pop(waiting.value) & _LOW_HALF)
                waiting.value -= 1
                edges = self._edges(k, k["boxes"] + (unit // k["classes"] * size + box) * 4)
                with k.when(~self._is_covered(k, edges, columns, kept.value, lanes)):
                    for column, edge in zip(columns, edges, strict=True):
                        # Filling the vector leaves copies of this box where no other is yet.
                        (column + kept.value).store(edge.splat(lanes))
                    k["chosen"][unit * size + kept.value] = box
                    kept.value += 1
            k["counts"][unit] = kept.value

    def _edges(self, k: KernelBuilder, box: Pointer) -> list[Val]:
        """The low and the high edge on one axis, then on the other."""
        edges = []
        for a, b in ((box[0], box[2]), (box[1], box[3])):
            corners = [k.select(a < b, a, b), k.select(a < b, b, a)]
            edges += [a - b / 2, a + b / 2] if self.centred else corners
        return edges

    def _is_covered(
        self, k: KernelBuilder, box: list[Val], columns: list[Pointer], kept: Val, lanes: int
    ) -> Val:
        start, covered = k.variable(0), k.variable(k.const(MASK, 0))
        with k.forever() as leave_if:
            leave_if(covered.value | (start.value >= kept))
            other = [(column + start.value).load(lanes) for column in columns]
            with k.when(((box[0] < other[1]) & (other[0] < box[1])).any()):
                a, b = (
                    k.minimum(box[i + 1], other[i + 1]) - k.maximum(box[i], other[i])
                    for i in (0, 2)
                )
                areas = [(x[1] - x[0]) * (x[3] - x[2]) for x in (box, other)]
                ratio = a * b / (areas[0] + areas[1] - a * b)
                hits: Val = (a > 0) & (b > 0) & (ratio > k["overlap"][0])
                covered.value = hits.any()
            start.value += lanes
        return covered.value

    def __str__(self) -> str:
        return "heap and vectors"


def _in_order(score: Val) -> Val:
    """An integer that orders as the float does."""
    bits = (score + 0).bitcast(I32)  # the sum turns -0 into 0
    return (bits ^ ((bits >> 31) & (2**31 - 1))).to(I64)


@dataclass(frozen=True)
class JoinKept(Kernel):
    """One unit. It writes what `Suppress` listed for each class as one table."""

    def emit(self, k: KernelBuilder) -> None:
        count = k.variable(0)
        with k.loop(k["lists"]) as unit, k.loop(k["counts"][unit]) as i:
            row = [*k.unravel(unit, [0, k["classes"]]), k["chosen"][unit * k["size"] + i]]
            for column, index in enumerate(row):
                k["table"][count.value * 3 + column] = index
            count.value += 1
        k["count"][0] = count.value

    def __str__(self) -> str:
        return "join"


@lowers(NonMaxSuppression, dtypes=["float32"])
def lower_suppression(lowering: Lowering, node: Node) -> None:
    assert isinstance(node.op, NonMaxSuppression)
    boxes, scores, limit, overlap, least = map(lowering.dense, node.inputs)
    table, count = map(lowering.output, node.outputs)
    images, classes, size = scores.shape
    chosen = lowering.temporary(scores.shape, INT64)
    counts = lowering.temporary((images, classes), INT64)
    lowering.call(
        Suppress(node.op.centred),
        images * classes,
        100 * scores.size,
        size * INT64.itemsize + 4 * (size + _MOST_LANES) * FLOAT32.itemsize,
        boxes=boxes,
        scores=scores,
        limit=limit,
        overlap=overlap,
        least=least,
        chosen=chosen,
        counts=counts,
        classes=classes,
        size=size,
    )
    lowering.call(
        JoinKept(),
        1,
        scores.size,
        chosen=chosen,
        counts=counts,
        table=table,
        count=count,
        lists=images * classes,
        classes=classes,
        size=size,
    )
