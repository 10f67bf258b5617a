"""Reductions of a formula's values, so that a dot product or a variance takes one pass."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cenote.backends.buffers import View, coalesce
from cenote.backends.cpu.codegen import Count, Pointer, Type, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.copying import fill
from cenote.backends.cpu.kernels.elementwise import streamable
from cenote.backends.cpu.kernels.expressions import NUMBERS, cost, emit_formula, larger, smaller
from cenote.backends.cpu.kernels.mapping import load_along, map_views, step_class
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.elementwise import broadcast
from cenote.ops.fused import IDENTITY, Formula
from cenote.ops.reduction import Max, Mean, Min, Prod, Reduction, Sum, extreme
from cenote.sizes import hint, is_free, surely
from cenote.spec import ALL_DTYPES, FLOATS, DType, compute_dtype
from cenote.window import ceil_div

_COMBINE: dict[type[Reduction], Callable[[Val, Val], Val]] = {
    Sum: lambda a, b: a + b,
    Prod: lambda a, b: a * b,
    Max: larger,
    Min: smaller,
}

# Longer runs are cut into pieces whose results are reduced in turn. That gives threads their
# work, and keeps the rounding error of a sum from growing with its length.
PIECE_ROWS = 512
PIECE_COLUMNS = 8192
# A unit takes at most this many columns, whose totals then stay in the first-level cache.
UNIT_COLUMNS = 1024
# Terms that are combined with each other before the total, to cover an addition's latency.
WAYS = 4


def _identity(kind: type[Reduction], dtype: DType) -> float:
    return {Sum: 0, Prod: 1}[kind] if kind in (Sum, Prod) else extreme(dtype, largest=kind is Min)


@dataclass(frozen=True)
class Reduce(Kernel):
    """The inputs are (*outer, reduced, columns), and each output (*outer, pieces, columns).

    With `along_rows` there is one column, and the vectors run along the reduced axis.
    """

    kind: type[Reduction]
    formula: Formula
    lanes: int
    steps: tuple[int | None, ...]
    along_rows: bool
    averages: bool

    def emit(self, k: KernelBuilder) -> None:
        *outer_sizes, length, width = k["shape"]
        grid = [*outer_sizes, k.ceil_div(length, k["piece"]), k.ceil_div(width, UNIT_COLUMNS)]
        with k.units() as unit:
            *outer, piece, strip = k.unravel(unit, grid)
            first, left = piece * k["piece"], strip * UNIT_COLUMNS
            pairs = zip(k["inputs"], k["strides"], strict=True)
            starts = [pointer + k.dot([*outer, first, left], strides) for pointer, strides in pairs]
            targets = [y + k.dot([*outer, piece, left], k["y_strides"]) for y in k["outputs"]]
            count = k.minimum(length - first, k["piece"])
            if self.along_rows:
                self._row(k, starts, targets, count)
            else:
                self._columns(k, starts, targets, count, k.minimum(width - left, UNIT_COLUMNS))

    def _neutral(self, k: KernelBuilder) -> Val:
        dtype = k["outputs"][0].dtype
        return k.const(Type.of(dtype, self.lanes), _identity(self.kind, dtype))

    def _combined(self, terms: Sequence[Val]) -> Val:
        if len(terms) == 1:
            return terms[0]
        half = len(terms) // 2
        return _COMBINE[self.kind](self._combined(terms[:half]), self._combined(terms[half:]))

    def _terms(
        self, k: KernelBuilder, places: Sequence[tuple[Sequence[Pointer], Val]], count: Count
    ) -> list[Val]:
        """Each output of the formula, combined over some (rows of the inputs, offset) pairs."""
        strides = [strides[-2 if self.along_rows else -1] for strides in k["strides"]]
        dtypes = [pointer.dtype for pointer in k["inputs"]]
        results = []
        for rows, offset in places:
            values = [
                load_along(row, step, stride, offset, self.lanes, count)
                for row, step, stride in zip(rows, self.steps, strides, strict=True)
            ]
            results.append(emit_formula(k, self.formula, values, dtypes))
        return [self._combined(terms).splat(self.lanes) for terms in zip(*results, strict=True)]

    def _store(self, k: KernelBuilder, target: Pointer, total: Val, count: Count) -> None:
        target.store(total / k["divisor"].to(total.type) if self.averages else total, count)

    def _row(
        self, k: KernelBuilder, starts: Sequence[Pointer], targets: Sequence[Pointer], length: Val
    ) -> None:
        totals = [k.variable(self._neutral(k)) for _ in targets]

        def add(offsets: Sequence[Val], count: Count) -> None:
            terms = self._terms(k, [(starts, offset) for offset in offsets], count)
            for total, term in zip(totals, terms, strict=True):
                term = k.select(count, term, self._neutral(k)) if isinstance(count, Val) else term
                total.value = self._combined([total.value, term])

        unrolled = length & -(WAYS * self.lanes)
        with k.loop(0, unrolled, WAYS * self.lanes) as offset:
            add([offset + way * self.lanes for way in range(WAYS)], None)
        for offset, count in k.vectors(length - unrolled, self.lanes):
            add([unrolled + offset], count)
        for target, total in zip(targets, totals, strict=True):
            self._store(k, target, k.across_lanes(total.value, _COMBINE[self.kind]), None)

    def _columns(
        self,
        k: KernelBuilder,
        starts: Sequence[Pointer],
        targets: Sequence[Pointer],
        length: Val,
        width: Val,
    ) -> None:
        """A few whole rows at a time, so that memory is read in order."""
        scratch = k.scratch(compute_dtype(targets[0].dtype))
        totals = [scratch + index * UNIT_COLUMNS for index in range(len(targets))]
        with k.loop(0, width, self.lanes, nonempty=True) as offset:
            for total in totals:
                (total + offset).store(self._neutral(k))
        unrolled = length & -WAYS
        for begin, end, ways in ((0, unrolled, WAYS), (unrolled, length, 1)):
            with k.loop(begin, end, ways) as row:
                pairs = list(zip(starts, k["strides"], strict=True))
                rows = [[p + (row + way) * s[-2] for p, s in pairs] for way in range(ways)]
                for offset, count in k.vectors(width, self.lanes):
                    terms = self._terms(k, [(pointers, offset) for pointers in rows], count)
                    for place, term in zip(
                        (total + offset for total in totals), terms, strict=True
                    ):
                        place.store(self._combined([place.load(self.lanes), term]))
        for offset, count in k.vectors(width, self.lanes):
            for target, total in zip(targets, totals, strict=True):
                self._store(k, target + offset, (total + offset).load(self.lanes), count)


def _reduce_axis(
    lowering: Lowering,
    kind: type[Reduction],
    formula: Formula,
    inputs: Sequence[View],
    outputs: Sequence[View],
    divisor: int,
) -> None:
    *outer, length, width = shape = inputs[0].shape
    y = outputs[0]
    along_rows, lanes = surely(width, 1), lowering.target.lanes(y.dtype)
    steps = tuple(step_class(x.strides[-2 if along_rows else -1]) for x in inputs)
    lowering.call(
        Reduce(kind, formula, lanes, steps, along_rows, not surely(divisor, 1)),
        math.prod(outer) * y.shape[-2] * ceil_div(width, UNIT_COLUMNS),
        math.prod(shape) / lanes * (cost(formula) / 2 + 2 * len(inputs)) + 20 * math.prod(outer),
        0 if along_rows else len(outputs) * UNIT_COLUMNS * compute_dtype(y.dtype).itemsize,
        inputs=inputs,
        outputs=outputs,
        strides=[x.strides for x in inputs],
        y_strides=y.strides,
        shape=shape,
        piece=ceil_div(length, y.shape[-2]),
        divisor=divisor * 1.0,
    )


def reduce_views(
    lowering: Lowering,
    kind: type[Reduction],
    inputs: Sequence[View],
    outputs: Sequence[View],
    formula: Formula = IDENTITY,
    *,
    in_pieces: bool = True,
) -> None:
    """Reduce each result of `formula(*inputs)` over the axes where the outputs have size 1.

    The outputs are dense, and alike in shape and dtype.
    """
    shape, dtype = broadcast(formula, [x.shape for x in inputs]), outputs[0].dtype
    count = math.prod(shape) // outputs[0].size
    if count == 0:
        for y in outputs:
            fill(lowering, math.nan if kind is Mean else _identity(kind, dtype), y)
        return
    if surely(count, 1):
        map_views(lowering, formula, inputs, outputs)
        return
    divisor, kind = (count, Sum) if kind is Mean else (1, kind)
    views = coalesce([view.broadcast(shape) for view in (*inputs, *outputs)])
    # The innermost reduced axis goes first, and what is left is a smaller problem of this kind.
    axis = max(i for i, stride in enumerate(views[-1].strides) if surely(stride, 0))
    if axis == len(views[-1].shape) - 1:
        views = [view.reshaped((*view.shape, 1)) for view in views]
    last = len(views[-1].shape) - 1
    views = [view.transpose([*range(axis), *range(axis + 1, last), axis, last]) for view in views]
    *outer, length, width = views[-1].shape
    piece = PIECE_COLUMNS if surely(width, 1) else PIECE_ROWS
    pieces = ceil_div(length, piece)
    # A network's maps pass the length of one piece at many sizes, and none should cost a plan.
    if is_free(length) and (piece == PIECE_COLUMNS or not in_pieces):
        rounds = kind not in (Max, Min)
        pieces = 1 if hint(length) <= piece and (not rounds or length <= piece) else pieces
    step, pairs = (*outer, pieces, width), zip(views[-1].shape, views[-1].strides, strict=True)
    kept = tuple(1 if surely(stride, 0) else size for size, stride in pairs)
    inputs, outputs = views[: len(inputs)], [y._replace(shape=kept) for y in views[len(inputs) :]]
    if all(map(surely, kept, step)):
        _reduce_axis(lowering, kind, formula, inputs, outputs, divisor)
        return
    partials = [lowering.temporary(step, compute_dtype(dtype)) for _ in outputs]
    _reduce_axis(lowering, kind, formula, inputs, partials, divisor)
    each = Formula((), tuple(range(len(outputs))))
    reduce_views(lowering, kind, partials, outputs, each, in_pieces=not is_free(pieces))


@lowers(Mean, dtypes=FLOATS)
@lowers(Sum, Prod, dtypes=NUMBERS)
@lowers(Max, Min, dtypes=ALL_DTYPES)
def lower_reduction(lowering: Lowering, node: Node) -> None:
    assert isinstance(node.op, Reduction)
    x = streamable(lowering, node.inputs[0])
    reduce_views(lowering, type(node.op), [x], [lowering.output(node.output)])
