"""The pooling family. An invocation has one window, in four channels where they lie together."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cenote.backends.buffers import View
from cenote.backends.gpu.dtypes import DTYPES, REALS, bundle, literal
from cenote.backends.gpu.expressions import express
from cenote.backends.gpu.formulas import Ending
from cenote.backends.gpu.kernels.ranks import emit_ranks
from cenote.backends.gpu.kernels.reduction import reduce
from cenote.backends.gpu.kernels.windows import Sliding
from cenote.backends.gpu.lowering import Lowering, lanes_for, lowers
from cenote.backends.gpu.shader import Operand
from cenote.backends.gpu.templates import fill
from cenote.graph import Node
from cenote.ops import pooling as ops
from cenote.ops.arithmetic import Add, Div
from cenote.ops.logic import Cast
from cenote.ops.pooling.extrema import ExtremumPool, Selection
from cenote.ops.pooling.sums import Averaging
from cenote.ops.reduction import Max, Min, Sum, extreme
from cenote.spec import FLOAT32, INT32, INT64, DType, compute_dtype, is_float
from cenote.window import Axis

# Past this many taps, pooling an axis at a time repays the extra pass over memory.
WIDE_WINDOW = 32


def _pieces(
    lowering: Lowering, op: ops.Pool, views: Sequence[View], *, whole_planes: bool = False
) -> Iterator[tuple[list[View], Sliding, int]]:
    """The views in pieces that fit a binding, each with its geometry and its lanes."""
    shape = views[0].shape
    axes = [axis for axis in range(len(shape)) if not (whole_planes and axis in op.axes)]
    for piece, sliding in Sliding(shape, op.window, op.axes).pieces(lowering, views, axes):
        yield piece, sliding, lanes_for(math.prod(sliding.shape[max(op.axes) + 1 :]))


def _is_global(op: ops.Pool) -> bool:
    return all(axis.size and axis == Axis.whole(axis.size) for axis in op.window)


def _is_wide(op: ops.Pool) -> bool:
    return op.taps > WIDE_WINDOW and sum(axis.kernel > 1 for axis in op.window) > 1


def _last_axis(lowering: Lowering, op: ops.Pool, x: View, dtype: DType) -> View:
    """Room for `x` pooled along the window's last axis only."""
    shape = list(x.shape)
    shape[op.axes[-1]] = op.window[-1].length
    return lowering.temporary(tuple(shape), dtype)


def _select(lowering: Lowering, op: Selection, x: View, y: View | None, at: View | None) -> None:
    """Write each window's winner to `y`, and its index to `at`."""
    skips = op.skip_nan and is_float(x.dtype)
    empty = math.nan if skips else extreme(x.dtype, largest=not op.largest)
    ranks = emit_ranks(x.dtype, nan_is_largest=op.largest != skips)
    for (cells, *results), sliding, lanes in _pieces(lowering, op, [x, *filter(None, (y, at))]):
        text = fill(
            "pool_select",
            HEAD=bundle(x.dtype, lanes),
            POSITIONS=bundle(INT32, lanes),
            EMPTY=literal(empty, x.dtype),
            LARGEST=op.largest,
            VALUES=y is not None,
            INDICES=at is not None,
            LANES=lanes,
            TAPS=sliding.spelled_taps,
        )
        texts, operands = [text, ranks, sliding.cell_of()], {"x": Operand(cells, lanes)}
        if y:
            operands["y"] = Operand(results[0], lanes, "write")
        if at:
            lowering.require_positions("select", math.prod(op.sizes))
            finish, more = Ending.into(results[-1]).after(Cast(at.dtype), head=INT32).emit(lanes)
            texts, operands = [*texts, sliding.index_of(), finish], operands | more
        lowering.each("select", results[0].size, lanes, texts, operands, op.taps)


@lowers(ops.MaxPool, ops.MinPool, dtypes=DTYPES)
def lower_extremum_pool(lowering: Lowering, node: Node) -> None:
    op, x, y = node.op, lowering.view(node.inputs[0]), lowering.output(node.output)
    assert isinstance(op, ExtremumPool)
    if _is_global(op) and not op.skip_nan:
        reduce(lowering, Max if op.largest else Min, [x], Ending.into(y))
        return
    while _is_wide(op) and x.size:
        between = _last_axis(lowering, op, x, x.dtype)
        _select(lowering, replace(op, window=op.window[-1:], axes=op.axes[-1:]), x, between, None)
        op, x = replace(op, window=op.window[:-1], axes=op.axes[:-1]), between
    _select(lowering, op, x, y, None)


@lowers(ops.MaxPoolWithIndices, dtypes=DTYPES)
def lower_pool_with_indices(lowering: Lowering, node: Node) -> None:
    assert isinstance(node.op, Selection)
    y, indices = map(lowering.output, node.outputs)
    assert indices.dtype == INT64
    _select(lowering, node.op, lowering.view(node.inputs[0]), y, indices)


@lowers(ops.ModePool, dtypes=DTYPES)
def lower_mode_pool(lowering: Lowering, node: Node) -> None:
    op, x, y = node.op, lowering.view(node.inputs[0]), lowering.output(node.output)
    assert isinstance(op, ops.ModePool)
    voteless = [f"is_same(key, key_of({literal(v, x.dtype)}))" for v in op.voteless(x.dtype)]
    for (cells, modes), sliding, _ in _pieces(lowering, op, [x, y]):
        text = fill(
            "pool_mode",
            HEAD=bundle(x.dtype, 1),
            TAPS=sliding.spelled_taps,
            IS_VOTELESS=" | ".join(voteless) or "false",
            SMALLEST=op.ties == "smallest",
            LARGEST=op.ties == "largest",
        )
        texts = [text, emit_ranks(x.dtype, nan_is_largest=True), sliding.cell_of()]
        turns = op.taps * (op.taps + 5) // 2
        lowering.produce("mode", Ending.into(modes), 1, texts, turns, x=Operand(cells))


def _divisors(lowering: Lowering, op: Averaging, y: View) -> View:
    return lowering.table(op.divisors(len(y.shape)).astype(FLOAT32)).broadcast(y.shape)


def _sum(
    lowering: Lowering, op: ops.SumPool | ops.AvgPool, x: View, y: View, divisors: View | None
) -> None:
    dtype, skips = compute_dtype(y.dtype), op.skip_nan and is_float(x.dtype)
    value = express(Cast(dtype), [("value", x.dtype)], dtype)
    average = op if isinstance(op, ops.AvgPool) and divisors else None
    for (cells, sums, *counts), sliding, lanes in _pieces(
        lowering, op, [x, y, *filter(None, [divisors])]
    ):
        text = fill(
            "pool_sum",
            HEAD=bundle(dtype, lanes),
            ADDED=express(Add(), [("sum", dtype), (value, dtype)], dtype),
            EMPTY=literal(math.nan if average and (skips or average.empty_nan) else 0, FLOAT32),
            AVERAGES=average is not None,
            SKIPS_NAN=skips,
            DISCOUNTS_NAN=skips and average is not None and average.divisor is None,
            LANES=lanes,
            TAPS=sliding.spelled_taps,
        )
        operands = {"x": Operand(cells, lanes)}
        if counts:
            operands["divisors"] = Operand(counts[0], lanes)
        texts = [text, sliding.cell_of()]
        lowering.produce("sum", Ending.into(sums), lanes, texts, op.taps, **operands)


@lowers(ops.SumPool, dtypes=DTYPES)
@lowers(ops.AvgPool, dtypes=REALS)
def lower_sum_pool(lowering: Lowering, node: Node) -> None:
    op, x, y = node.op, lowering.view(node.inputs[0]), lowering.output(node.output)
    assert isinstance(op, ops.SumPool | ops.AvgPool)
    divisors = _divisors(lowering, op, y) if isinstance(op, ops.AvgPool) else None
    if _is_global(op) and is_float(x.dtype) and not op.skip_nan:
        ending = Ending.into(y)
        reduce(
            lowering, Sum, [x], ending.after(Div(), divisors, head=FLOAT32) if divisors else ending
        )
        return
    while _is_wide(op) and x.size and not op.skip_nan:
        between = _last_axis(lowering, op, x, compute_dtype(y.dtype))
        _sum(lowering, ops.SumPool(op.window[-1:], op.axes[-1:]), x, between, None)
        op, x = replace(op, window=op.window[:-1], axes=op.axes[:-1]), between
    _sum(lowering, op, x, y, divisors)


@lowers(ops.MaxPoolGrad, ops.MinPoolGrad, ops.AvgPoolGrad, dtypes=REALS)
def lower_pool_gradient(lowering: Lowering, node: Node) -> None:
    op, dy, dx = node.op, lowering.view(node.inputs[0]), lowering.output(node.output)
    assert isinstance(op, Averaging | Selection)
    if isinstance(op, Averaging):
        notes = _divisors(lowering, op, dy)
    else:
        notes = lowering.temporary(dy.shape, INT32)
        _select(lowering, op, lowering.view(node.inputs[1]), None, notes)
    pieces = _pieces(lowering, op, [dx, dy, notes], whole_planes=True)
    for (cells, slopes, marks), sliding, lanes in pieces:
        head, averages = bundle(FLOAT32, lanes), isinstance(op, Averaging)
        turns = sliding.spelled_turns
        text = fill("pool_spread", HEAD=head, AVERAGES=averages, LANES=lanes, TURNS=turns)
        texts = [text, sliding.window_of(), sliding.index_of()]
        operands = {"dy": Operand(slopes, lanes), "notes": Operand(marks, lanes)}
        lowering.produce("spread", Ending.into(cells), lanes, texts, sliding.turns, **operands)
