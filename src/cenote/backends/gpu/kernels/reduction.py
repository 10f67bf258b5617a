"""Reductions, in which a workgroup shares the terms of each result."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cenote.backends.buffers import View, coalesce
from cenote.backends.gpu.dtypes import DTYPES, NUMBERS, REALS, bundle, literal, register
from cenote.backends.gpu.expressions import express
from cenote.backends.gpu.formulas import Ending, emit_terms
from cenote.backends.gpu.lowering import TURN_WORK, Lowering, lanes_for, lowers
from cenote.backends.gpu.shader import Operand
from cenote.backends.gpu.sizes import divisor, free_all
from cenote.backends.gpu.templates import fill
from cenote.graph import Node, trace_formula
from cenote.ops import Term
from cenote.ops.arithmetic import Add, Div, Maximum, Minimum, Mul
from cenote.ops.elementwise import Elementwise
from cenote.ops.fused import IDENTITY, Formula, Reduced
from cenote.ops.indexing import ArgExtremum, ArgMax, ArgMin
from cenote.ops.logic import Cast
from cenote.ops.normalization import Moments
from cenote.ops.reduction import Max, Mean, Min, Prod, Reduction, Sum, extreme
from cenote.spec import FLOAT32, INT32, INT64, DType, Shape, compute_dtype
from cenote.window import ceil_div

THREADS = 128
# An invocation folds at least this many terms before more are put to one result...
LEAST_TURNS = 4
# ...and at most this many before several workgroups are, which costs a second dispatch.
MOST_TURNS = 512
# With this many invocations a large card is busy, and sharing results gains nothing.
ENOUGH_THREADS = 1 << 16

_COMBINERS: dict[type[Reduction], Elementwise] = {
    Sum: Add(),
    Prod: Mul(),
    Max: Maximum(),
    Min: Minimum(),
}


class Terms(NamedTuple):
    """WGSL for `terms(at)`, which gives `lanes` elements of an array of (outer, count, inner)."""

    texts: Sequence[str]
    operands: Mapping[str, Operand]
    shape: Shape
    dtype: DType
    lanes: int


def gathered(axes: Sequence[int], rank: int) -> tuple[list[int], int]:
    """An order that puts `axes` side by side, and where the axes after them start in it.

    The other axes keep their order, and the last of them stay last, so loads stay coalesced.
    """
    stop = max(axes, default=rank - 1) + 1
    return [*(i for i in range(stop) if i not in axes), *axes, *range(stop, rank)], stop


def reduce(
    lowering: Lowering,
    kind: type[Reduction],
    views: Sequence[View],
    ending: Ending,
    formula: Formula = IDENTITY,
) -> None:
    """Fold a formula of views over the axes on which the ending has size 1."""
    shape = np.broadcast_shapes(*(view.shape for view in views))
    assert ending.head is not None
    dtype = compute_dtype(ending.head)
    if kind is Mean:
        count = math.prod(shape) // ending.outputs[0].size
        kind, ending = Sum, ending.after(Div(), lowering.number(count, FLOAT32), head=FLOAT32)
    if not math.prod(shape):
        lowering.map(ending.given(lowering.number(_identity(kind, dtype), dtype)))
        return
    every = coalesce([view.broadcast(shape) for view in (*views, *ending.views)])
    every = [view if view.shape else view.broadcast((1,)) for view in every]
    views, shape = every[: len(views)], every[0].shape
    kept = [range(n if stride else 1) for n, stride in zip(shape, every[-1].strides, strict=True)]
    ending = ending.on([view.select(kept) for view in every[len(views) :]])
    axes = [axis for axis, stride in enumerate(every[-1].strides) if not stride]
    if (cut := lowering.bindings.cut(every, range(len(shape)))) is None:
        fold(lowering, kind, _terms(formula, views, axes, dtype), ending)
        return
    axis, pieces = cut
    if axis not in axes:
        for piece in pieces:
            some = [view.along(axis, piece) for view in views]
            reduce(lowering, kind, some, ending.along(axis, piece), formula)
        return
    # With the pieces on the last axis, the partial results can be cut by result in their turn.
    partials = lowering.temporary((*ending.shape, len(pieces)), dtype)
    for index, piece in enumerate(pieces):
        part = Ending.into(partials.along(-1, range(index, index + 1)).reshaped(ending.shape))
        reduce(lowering, kind, [view.along(axis, piece) for view in views], part, formula)
    reduce(lowering, kind, [partials], ending.viewed(lambda v: v.reshaped((*v.shape, 1))))


def _terms(formula: Formula, views: Sequence[View], axes: Sequence[int], dtype: DType) -> Terms:
    shape = views[0].shape
    order, stop = gathered(axes, len(shape))
    count, inner = math.prod(shape[axis] for axis in axes), math.prod(shape[stop:])
    lanes = lanes_for(count if inner == 1 else inner)
    text, operands = emit_terms(formula, [view.transpose(order) for view in views], dtype, lanes)
    return Terms([text], operands, (views[0].size // (count * inner), count, inner), dtype, lanes)


def _identity(kind: type[Reduction], dtype: DType) -> float:
    return extreme(dtype, largest=kind is Min) if kind in (Max, Min) else int(kind is Prod)


def _power_of_two(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def fold(lowering: Lowering, kind: type[Reduction], terms: Terms, ending: Ending) -> None:
    """`ending` gets one result for each (outer, inner)."""
    (outer, count, inner), dtype = terms.shape, terms.dtype
    lowering.require_positions("reduce", outer * count * inner)
    lanes, run = (1, terms.lanes) if inner == 1 else (terms.lanes, 1)
    results = outer * inner
    rows = min(_power_of_two(count // (run * LEAST_TURNS)), THREADS)
    if inner > 1:  # a row of 8 neighbouring results reads whole cache lines
        rows = min(rows, THREADS // min(_power_of_two(inner // lanes), 8))
        rows = min(rows, _power_of_two(ENOUGH_THREADS * lanes // results))
    splits = ceil_div(count, rows * run * MOST_TURNS)
    partials = lowering.temporary((splits, *ending.shape), dtype) if splits > 1 else None
    finish, outputs = (Ending.into(partials) if partials else ending).emit(lanes)
    columns = THREADS // rows
    is_one_sum = (kind, dtype, rows, lanes) == (Sum, FLOAT32, THREADS, 1)
    text = fill(
        "reduce",
        CELL=register(dtype),
        PARTIAL=bundle(dtype, lanes),
        COMBINED=express(_COMBINERS[kind], [("a", dtype), ("b", dtype)], dtype),
        IDENTITY=literal(_identity(kind, dtype), dtype),
        SUBGROUPS=is_one_sum and "subgroup" in lowering.device.features,
        THREADS=THREADS,
        LANES=lanes,
        RUN=run,
        ROWS=rows,
        COLUMNS=columns,
        LEVELS=rows.bit_length() - 1,
        ROW_STEP=1 if inner == 1 else columns,
        COLUMN_STEP=rows if inner == 1 else 1,
        BY_RESULTS=divisor("results", results),
        BY_INNER=divisor("inner", inner),
        **free_all(COUNT=count, INNER=inner, RESULTS=results, SPLITS=splits),
        **free_all(SHARE=ceil_div(count, splits * run) * run),
    )
    groups = ceil_div(splits * results // lanes, columns)
    texts, work = [text, *terms.texts, finish], results * count * TURN_WORK
    lowering.dispatch("reduce", groups, texts, {**terms.operands, **outputs}, work)
    if partials:
        reduce(lowering, kind, [partials], ending)


@lowers(Mean, dtypes=REALS)
@lowers(Sum, Prod, dtypes=NUMBERS)
@lowers(Max, Min, dtypes=DTYPES)
def lower_reduction(lowering: Lowering, node: Node) -> None:
    assert isinstance(node.op, Reduction)
    reduce(lowering, type(node.op), [lowering.view(node.inputs[0])], lowering.ending(node))


@lowers(Reduced, dtypes=DTYPES)
def lower_reduced(lowering: Lowering, node: Node) -> None:
    op = node.op
    assert isinstance(op, Reduced)
    shape = op.terms.infer(*(x.spec for x in node.inputs))[0].shape
    views = [lowering.view(x).broadcast(shape) for x in node.inputs]
    for y, result in zip(node.outputs, op.terms.outputs, strict=True):
        formula = Formula(op.terms.instructions, (result,))
        reduce(lowering, type(op.reduction), views, Ending.into(lowering.output(y)), formula)


def _squared_distance(x: Term, mean: Term) -> list[Term]:
    distance = x - mean
    return [distance * distance]


@lowers(Moments, dtypes=["float32"])
def lower_moments(lowering: Lowering, node: Node) -> None:
    x, (mean, variance) = lowering.view(node.inputs[0]), map(lowering.output, node.outputs)
    reduce(lowering, Mean, [x], Ending.into(mean))
    formula = trace_formula(_squared_distance, [x.dtype] * 2)
    reduce(lowering, Mean, [x, mean], Ending.into(variance), formula)


@lowers(ArgMax, ArgMin, dtypes=DTYPES)
def lower_arg_extremum(lowering: Lowering, node: Node) -> None:
    op, x, y = node.op, lowering.view(node.inputs[0]), node.output
    assert isinstance(op, ArgExtremum)
    best, size = lowering.temporary(y.shape, x.dtype), x.shape[op.axis]
    reduce(lowering, Max if isinstance(op, ArgMax) else Min, [x], Ending.into(best))
    positions = np.arange(size, dtype=INT32).reshape(-1, *[1] * (y.ndim - op.axis - 1))
    views = [x, best, lowering.table(positions), lowering.number(-1 if op.last else size, INT32)]
    formula = trace_formula(op.candidates, [view.dtype for view in views])
    ending = lowering.ending(node).after(Cast(INT64), head=INT32)
    reduce(lowering, Max if op.last else Min, views, ending, formula)
