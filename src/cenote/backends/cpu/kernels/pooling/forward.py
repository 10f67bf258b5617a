"""Rules for max, min, sum and average pooling, and the choice among their kernels."""

import math

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.cpu.kernels.pooling.direct import plan_direct, plan_dividing
from cenote.backends.cpu.kernels.pooling.folds import Fold
from cenote.backends.cpu.kernels.pooling.halving import plan_halving
from cenote.backends.cpu.kernels.pooling.layout import MANY_CHANNELS, Layout, Pooling
from cenote.backends.cpu.kernels.pooling.rolling import plan_rolling
from cenote.backends.cpu.kernels.pooling.runs import plan_runs
from cenote.backends.cpu.kernels.pooling.sliding import plan_sliding
from cenote.backends.cpu.kernels.pooling.wide import plan_wide
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.pooling import (
    AvgPool,
    MaxPool,
    MaxPoolWithIndices,
    MinPool,
    Pool,
    RoundedAvgPool,
    SumPool,
)
from cenote.ops.pooling.extrema import Selection
from cenote.sizes import least, most
from cenote.spec import (
    ALL_DTYPES,
    BOOL,
    BYTE,
    FLOAT32,
    FLOAT64,
    INT64,
    INTEGERS,
    DType,
    compute_dtype,
    is_float,
)

# Cells are in this many windows each before cutting a 3-d window into passes pays.
MIN_OVERLAP_FOR_PASSES = 28
# A float32 total that takes more terms than this in a row is kept in float64.
MAX_FLOAT32_TERMS = 1024
# The sum of this many 8- or 16-bit integers fits twice their bits, and its quotient in float32 is
# too close to the true one to pass a half.
MAX_NARROW_TAPS = 128


def plan(pooling: Pooling) -> None:
    """Each planner declines what it is not the best at."""
    planners = plan_runs, plan_sliding, _plan_rolling, plan_wide, _plan_passes
    if not any(take(pooling) for take in planners):
        plan_direct(_accurate(pooling))


def _plan_rolling(pooling: Pooling) -> bool:
    return plan_rolling(_accurate(pooling, pooling.lanes))


def _accurate(pooling: Pooling, cells_a_term: int = 1) -> Pooling:
    longest = most(*(least(a.kernel, a.size) for a in pooling.layout.window)) // cells_a_term
    if pooling.fold.kind == "sum" and pooling.fold.dtype == FLOAT32 and longest > MAX_FLOAT32_TERMS:
        return pooling._replace(fold=pooling.fold._replace(dtype=FLOAT64))
    return pooling


def _wants_passes(layout: Layout) -> bool:
    return len(layout.window) > 2 and layout.overlap >= MIN_OVERLAP_FOR_PASSES


def _plan_passes(pooling: Pooling) -> bool:
    """A wide window of three axes or more: first the last two, and then the rest.

    Callers who must save memory see the temporary in the arena's size, and go by slabs.
    """
    layout, fold = pooling.layout, pooling.fold
    if not _wants_passes(layout) or len(fold.dtypes) > 1 or not pooling.is_dense:
        return False
    planes = layout.outer * math.prod(layout.sizes[:-2])
    first = Layout(planes, layout.window[-2:], layout.weights[-2:], layout.channels)
    rest = Layout(layout.outer, layout.window[:-2], layout.weights[:-2], first.outputs // planes)
    between = pooling.lowering.temporary((first.outputs,), fold.dtype)
    plan(pooling._replace(layout=first, y=between, divisor=1.0))
    fold = fold._replace(skip_nan=fold.skip_nan and fold.is_idempotent)
    plan(pooling._replace(layout=rest, x=between, fold=fold))
    return True


def as_numbers(view: View) -> View:
    """Bools as the bytes that they are: vectors of single bits shuffle badly."""
    return view._replace(dtype=BYTE) if view.dtype == BOOL else view


def index_dtype(op: Pool) -> DType:
    return np.dtype(np.int32) if math.prod(op.sizes) < 2**31 else INT64


def selection_fold(op: Selection, dtype: DType) -> Fold:
    running = BYTE if dtype == BOOL else compute_dtype(dtype)
    skip_nan = op.skip_nan and is_float(dtype)
    return Fold.extremum(dtype, running, largest=op.largest, skip_nan=skip_nan)


def _operands(lowering: Lowering, node: Node) -> tuple[Layout, View, View]:
    op, x = node.op, node.inputs[0]
    assert isinstance(op, Pool)
    layout = Layout.of(x.shape, op.window, op.axes)
    pitched = max(op.axes) == len(x.shape) - 2 and layout.channels >= MANY_CHANNELS
    source = lowering.rows(x) if pitched else lowering.dense(x)
    return layout, source, lowering.output(node.outputs[0], pitched=pitched)


@lowers(MaxPool, MinPool, MaxPoolWithIndices, dtypes=ALL_DTYPES)
def lower_selection(lowering: Lowering, node: Node) -> None:
    op = node.op
    assert isinstance(op, Selection)
    layout, x, y = _operands(lowering, node)
    fold, indices = selection_fold(op, x.dtype), None
    if isinstance(op, MaxPoolWithIndices):
        fold, indices = fold._replace(index_dtype=index_dtype(op)), lowering.output(node.outputs[1])
    plan(Pooling(lowering, layout, fold, as_numbers(x), as_numbers(y), indices))


@lowers(SumPool, AvgPool, dtypes=ALL_DTYPES)
def lower_sum(lowering: Lowering, node: Node) -> None:
    op = node.op
    assert isinstance(op, SumPool | AvgPool)
    layout, x, y = _operands(lowering, node)
    fold = Fold("sum", compute_dtype(y.dtype), 0, op.skip_nan and is_float(x.dtype))
    pooling = Pooling(lowering, layout, fold, x, y)
    if isinstance(op, AvgPool) and op.divisor is None:
        fold = fold._replace(divisor="counted", empty_nan=op.empty_nan or op.skip_nan)
        pooling = pooling._replace(fold=fold, count_padding=op.count_padding)
    elif isinstance(op, AvgPool) and op.divisor is not None and op.divisor != 1:
        pooling = pooling._replace(fold=fold._replace(divisor="fixed"), divisor=float(op.divisor))
    plan(pooling)


@lowers(RoundedAvgPool, dtypes=[*INTEGERS, "bool"])
def lower_rounded_mean(lowering: Lowering, node: Node) -> None:
    op = node.op
    assert isinstance(op, RoundedAvgPool)
    layout, *views = _operands(lowering, node)
    x, y = map(as_numbers, views)
    fold = Fold("sum", FLOAT64, 0, divisor="counted")
    pooling = Pooling(lowering, layout, fold, x, y, count_padding=op.count_padding)
    if op.taps > MAX_NARROW_TAPS or _wants_passes(layout):  # pieces would each round a quotient
        sums = lowering.temporary(y.shape, FLOAT64)
        plan(pooling._replace(y=sums, fold=fold._replace(divisor=None)))
        plan_dividing(pooling._replace(x=sums))
    elif x.dtype.itemsize <= 2:
        narrow = pooling._replace(fold=fold._replace(dtype=np.dtype(f"i{2 * x.dtype.itemsize}")))
        if not plan_halving(narrow):
            plan(narrow)
    else:
        plan(pooling)
