"""Each reference against its definition, written out for one window of Python numbers."""

import math
from collections import Counter

import numpy as np
import pytest

from cenote.graph import Constant, trace
from cenote.ops import pooling as ops
from cenote.ops.base import inverse
from cenote.ops.reduction import extreme
from cenote.runtime.eager import compile_graph
from cenote.spec import Spec, is_float
from cenote.window import Axis
from tests.pooling_by_hand import DTYPES, assert_same, awkward_values, pool_by_hand, random_geometry

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
both_ways = pytest.mark.parametrize("skip_nan", [False, True])


def cases(dtype, count=6):
    rng = np.random.default_rng(DTYPES.index(dtype))
    for _ in range(count * (3 if is_float(dtype) else 1)):
        shape, window, axes = random_geometry(rng, 6)
        yield awkward_values(rng, shape, dtype), window, axes


def numbers(values):
    return [value for value in values if value == value]


@each_dtype
@both_ways
@pytest.mark.parametrize(("kind", "best"), [(ops.MaxPool, max), (ops.MinPool, min)])
def test_extrema_and_indices(kind, best, dtype, skip_nan):
    def winner(values, *_):
        if is_float(dtype) and (not numbers(values) if skip_nan else numbers(values) != values):
            return math.nan
        return best(numbers(values), default=extreme(dtype, largest=best is min))

    def index(values, indices, _):
        wanted = repr(winner(values))
        return next((i for v, i in zip(values, indices, strict=True) if repr(v) == wanted), -1)

    for x, window, axes in cases(dtype):
        expected = pool_by_hand(x, window, axes, winner, dtype)
        assert_same(kind(window, axes, skip_nan).evaluate([x]), (expected,))
        if kind is ops.MaxPool:
            both = expected, pool_by_hand(x, window, axes, index, np.int64)
            assert_same(ops.MaxPoolWithIndices(window, axes, skip_nan).evaluate([x]), both)


@each_dtype
@both_ways
def test_sums_widen_integers(dtype, skip_nan):
    def total(values, *_):
        return sum(numbers(values) if skip_nan else values)

    wide = dtype if is_float(dtype) else np.uint64 if dtype.kind == "u" else np.int64
    for x, window, axes in cases(dtype):
        expected = pool_by_hand(x, window, axes, total, wide)
        assert_same(ops.SumPool(window, axes, skip_nan).evaluate([x]), (expected,))


@each_dtype
@both_ways
@pytest.mark.parametrize(
    ("count_padding", "divisor", "empty_nan"),
    [(True, None, False), (False, None, False), (False, None, True), (True, -3, False)],
)
def test_averages(dtype, skip_nan, count_padding, divisor, empty_nan):
    def mean(values, _, padded):
        kept = numbers(values) if skip_nan else values
        count = divisor or len(kept) + (padded - len(values)) * count_padding
        return sum(kept) / count if count else math.nan if skip_nan or empty_nan else 0

    for x, window, axes in cases(dtype, 4):
        op = ops.AvgPool(window, axes, count_padding, divisor, skip_nan, empty_nan)
        expected = pool_by_hand(x, window, axes, mean, dtype if is_float(dtype) else np.float64)
        # Large sums of both signs cancel, so the error goes with the values and not the mean.
        scale = 1 if is_float(dtype) else float(x.max()) + 1
        assert_same(op.evaluate([x])[0] / scale, expected / scale, rtol=1e-13)


@each_dtype
@both_ways
@pytest.mark.parametrize(("ties", "ignore"), [("smallest", ()), ("largest", (1,)), ("first", (0,))])
def test_modes(dtype, skip_nan, ties, ignore):
    def mode(values, *_):
        # (is NaN, number) makes all NaNs one value, the largest.
        votes = Counter((True, 0) if value != value else (False, value) for value in values)
        voteless = [(False, label) for label in ignore] + [(True, 0)] * skip_nan
        labels = list(votes) if ties == "first" else sorted(votes, reverse=ties == "largest")
        is_nan, label = max(labels, key=lambda v: votes[v] * (v not in voteless), default=(0, 0))
        return math.nan if is_nan else label

    for x, window, axes in cases(dtype):
        expected = pool_by_hand(x, window, axes, mode, dtype)
        assert_same(ops.ModePool(window, axes, skip_nan, ties, ignore).evaluate([x]), (expected,))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize("p", [1, 2, 3, 0.5])
def test_lp_expands_to_its_reference(dtype, p):
    rng = np.random.default_rng(1)
    for absolute, rescale in np.ndindex(2, 2):
        shape, window, axes = random_geometry(rng)
        x = rng.integers(-120 * absolute, 120, shape).astype(dtype)
        op = ops.LpPool(window, axes, p, bool(absolute), bool(rescale))
        expanded = compile_graph(trace(op.expand, [Spec.of(x)]), "reference", 1).run([x])
        assert_same(expanded, op.evaluate([x]), rtol=1e-3 if dtype == "float16" else 1e-5)


def test_every_op_moves_with_a_transpose():
    rng = np.random.default_rng(2)
    for kind in [ops.MaxPoolWithIndices, ops.AvgPool, ops.LpPool, ops.ModePool] * 8:
        shape, window, axes = random_geometry(rng)
        order = tuple(rng.permutation(len(shape)).tolist())
        x, op = rng.integers(0, 3, shape), kind(window, axes)
        moved = op.moved(order).evaluate([x.transpose(inverse(order))])
        assert_same([y.transpose(order) for y in moved], op.evaluate([x]), rtol=1e-12)


def test_indices_outside_the_plane_are_skipped_and_the_last_duplicate_stays():
    x, indices = np.array([[1, 2, 4, 8]]), np.array([[2, -1, 2, 3]])
    assert ops.MaxUnpool((3,), (1,)).evaluate([x, indices])[0].tolist() == [[0, 0, 4]]
    assert ops.PlaneScatterAdd((3,), (1,)).evaluate([x, indices])[0].tolist() == [[0, 0, 5]]
    assert ops.PlaneGather((1,)).evaluate([x[:, :3], indices])[0].tolist() == [[4, 0, 4, 0]]


def test_ops_print_their_window_and_options():
    op = ops.AvgPool((Axis.padded(8, 2, 2),), (1,), count_padding=False)
    y = Constant(np.zeros((3, 8, 5))).apply(op)
    assert (str(op), y.node.flops) == ("avg_pool[2 stride 2, count_padding=False]", 120)
