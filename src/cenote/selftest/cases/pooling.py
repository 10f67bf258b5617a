"""The pooling family and its gradients."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from cenote.ops import pooling as ops
from cenote.selftest.cases.table import Cases, case, makes
from cenote.selftest.drawing import (
    Pooling,
    Rng,
    awkward,
    few_labels,
    laid_out,
    random_array,
    random_pooling,
    square,
)
from cenote.spec import is_float
from cenote.window import Axis


def _poolings(rng: Rng) -> Iterator[tuple[Pooling, bool]]:
    """Layers as networks have them and random ones, each with a flag for an op's option."""
    yield laid_out(square((9, 12), 3, 2, 1, "ceil"), 19), False
    yield laid_out(square((9, 21), 2, 2, 0), 1, 9), False
    yield laid_out((Axis.whole(7), Axis.whole(5)), 8), False
    for flag in (False, True, True):
        yield random_pooling(rng), flag


@makes(ops.MaxPool, ops.MinPool, ops.MaxPoolWithIndices)
def _selection(kind: Any, rng: Rng, dtype: str) -> Cases:
    for (window, axes, shape), skip_nan in _poolings(rng):
        yield case(kind(window, axes, skip_nan), awkward(rng, shape, dtype, 0.03), exact=True)


@makes(ops.ModePool)
def _modes(kind: Any, rng: Rng, dtype: str) -> Cases:
    rules = itertools.cycle(["smallest", "first", "largest"])
    for ((window, axes, shape), skips), ties in zip(_poolings(rng), rules, strict=False):
        x = few_labels(rng, shape, dtype)
        ignore = (x.flat[0].item(),) if skips else ()
        yield case(kind(window, axes, skips, ties, ignore), x, exact=True)


@makes(ops.SumPool, ops.AvgPool)
def _sums(kind: Any, rng: Rng, dtype: str) -> Cases:
    for (window, axes, shape), skip_nan in _poolings(rng):
        x = random_array(rng, shape, dtype)
        if is_float(x.dtype):
            x[rng.random(shape) < 0.02] = np.nan
        options = {"count_padding": bool(rng.random() < 0.5)} if kind is ops.AvgPool else {}
        yield case(kind(window, axes, skip_nan=skip_nan, **options), x)


@makes(ops.RoundedAvgPool)
def _rounded_means(kind: Any, rng: Rng, dtype: str) -> Cases:
    for (window, axes, shape), count_padding in _poolings(rng):
        yield case(kind(window, axes, count_padding), random_array(rng, shape, dtype))


@makes(ops.LpPool)
def _norms(kind: Any, rng: Rng, dtype: str) -> Cases:
    for (window, axes, shape), cubes in _poolings(rng):
        yield case(kind(window, axes, 3.0 if cubes else 2.0), random_array(rng, shape, dtype))


@makes(ops.MaxPoolGrad, ops.MinPoolGrad)
def _selection_gradient(kind: Any, rng: Rng, dtype: str) -> Cases:
    for (window, axes, shape), skip_nan in _poolings(rng):
        op = kind(window, axes, skip_nan)
        dy = random_array(rng, op.resized(shape, op.lengths), dtype)
        yield case(op, dy, awkward(rng, shape, dtype))


@makes(ops.AvgPoolGrad)
def _average_gradient(kind: Any, rng: Rng, dtype: str) -> Cases:
    for (window, axes, shape), overridden in _poolings(rng):
        op = kind(window, axes, bool(rng.random() < 0.5), 3 if overridden else None)
        yield case(op, random_array(rng, op.resized(shape, op.lengths), dtype))


@makes(ops.PlaneGather, ops.PlaneScatterAdd, ops.MaxUnpool)
def _planes(kind: Any, rng: Rng, dtype: str) -> Cases:
    """Indices repeat, and some lie outside the plane."""
    for axes in ((2, 3), (1, 2), (3, 0)):
        x = random_array(rng, (2, 3, 4, 70), dtype)
        op = kind(axes) if kind is ops.PlaneGather else kind((5, 7), axes)
        indices = np.asarray(rng.integers(-3, 40, x.shape))
        indices.flat[:2] = 2**63 - 1, -(2**63)
        yield case(op, x, indices, exact=kind is not ops.PlaneScatterAdd)
