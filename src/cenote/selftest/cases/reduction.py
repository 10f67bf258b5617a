"""Reductions and searches, and the normalisations and losses that are built on them."""

from typing import Any

import numpy as np

from cenote.ops import loss
from cenote.ops.activation import Relu
from cenote.ops.attention import Attention
from cenote.ops.cumulative import CumProd, CumSum
from cenote.ops.fused import Reduced
from cenote.ops.group_norm import GroupNorm, GroupNormGrad
from cenote.ops.indexing import ArgMax, ArgMin, TopK
from cenote.ops.layer_norm import LayerNorm, LayerNormGrad
from cenote.ops.normalization import BatchNorm, BatchNormTraining, LocalResponseNorm, Moments
from cenote.ops.reduction import Max, Mean, Min, Prod, Sum
from cenote.ops.softmax import LogSoftmax, Softmax
from cenote.selftest.cases.table import Cases, case, makes
from cenote.selftest.drawing import Rng, awkward, between, random_array
from cenote.spec import Array, is_float

SHAPE = (3, 70, 19)
AXES = ((0, 1), (2,), (0, 2), (0, 1, 2))


def _terms(rng: Rng, dtype: str) -> Array:
    """Floats lie near 1, so that sums do not cancel and products do not overflow."""
    if is_float(np.dtype(dtype)):
        return between(rng, 0.75, 1.25, SHAPE, dtype)
    return random_array(rng, SHAPE, dtype)


@makes(Sum, Mean, Moments)
def _sums(kind: Any, rng: Rng, dtype: str) -> Cases:
    for axes in AXES:
        yield case(kind(axes), _terms(rng, dtype))


@makes(Prod)
def _products(kind: Any, rng: Rng, dtype: str) -> Cases:
    for axis in (0, 2):
        yield case(kind((axis,)), _terms(rng, dtype))


@makes(Max, Min)
def _extremes(kind: Any, rng: Rng, dtype: str) -> Cases:
    for axes in AXES:
        yield case(kind(axes), random_array(rng, SHAPE, dtype), exact=True)


@makes(Reduced)
def _fused_sums(kind: Any, rng: Rng, dtype: str) -> Cases:
    for axes in AXES[:3]:
        a, b = _terms(rng, dtype), _terms(rng, dtype)
        yield case(lambda a, b, axes=axes: [term.sum(axes) for term in (a, a * b)], a, b)


@makes(ArgMax, ArgMin)
def _positions(kind: Any, rng: Rng, dtype: str) -> Cases:
    for axis in range(3):
        yield case(kind(axis, last=axis == 1), awkward(rng, SHAPE, dtype))


@makes(TopK)
def _ranking(kind: Any, rng: Rng, dtype: str) -> Cases:
    for axis, count, largest in ((1, 17, True), (2, 5, True), (0, 3, False)):
        yield case(kind(axis, count, largest), awkward(rng, SHAPE, dtype), exact=True)


@makes(Softmax, LogSoftmax)
def _softmax(kind: Any, rng: Rng, dtype: str) -> Cases:
    for axis in range(3):  # far from zero, where a plain exponential overflows
        yield case(kind(axis), between(rng, 190, 210, SHAPE, dtype))


@makes(BatchNorm, BatchNormTraining)
def _batch_norm(kind: Any, rng: Rng, dtype: str) -> Cases:
    op = kind(activation=Relu()) if kind is BatchNormTraining else kind()
    vectors = between(rng, 0.5, 2, (4, SHAPE[-1]), dtype)
    yield case(op, between(rng, -1, 3, SHAPE, dtype), *vectors)


@makes(LayerNorm, LayerNormGrad)
def _layer_norm(kind: Any, rng: Rng, dtype: str) -> Cases:
    for shape in (SHAPE, (3, 131)):
        x, dy = between(rng, -1, 3, (2, *shape), dtype)
        scale, bias = between(rng, 0.5, 2, (2, shape[-1]), dtype)
        yield case(kind(), *((x, scale, bias) if kind is LayerNorm else (dy, x, scale)))


@makes(GroupNorm, GroupNormGrad)
def _group_norm(kind: Any, rng: Rng, dtype: str) -> Cases:
    for groups in (3, 18):
        x, dy = between(rng, -1, 3, (2, 2, 5, 7, 18), dtype)
        scale, bias = between(rng, 0.5, 2, (2, 18), dtype)
        statistics = GroupNorm(groups).evaluate([x, scale, bias])[1:]
        yield case(
            kind(groups), *((x, scale, bias) if kind is GroupNorm else (dy, x, scale, *statistics))
        )


@makes(Attention)
def _attention(kind: Any, rng: Rng, dtype: str) -> Cases:
    shapes = ((2, 37, 9), (2, 9, 101), (1, 101, 7), (37, 101), (2, 1, 101))
    yield case(kind(0.3), *(between(rng, -1, 2, shape, dtype) for shape in shapes))


@makes(LocalResponseNorm)
def _local_response_norm(kind: Any, rng: Rng, dtype: str) -> Cases:
    for axis, size in ((2, 5), (1, 4)):
        yield case(kind(axis, size, alpha=0.5), random_array(rng, SHAPE, dtype))


@makes(loss.MseLoss, loss.SmoothL1Loss, loss.BinaryCrossEntropy, loss.BinaryCrossEntropyWithLogits)
def _pair_loss(kind: Any, rng: Rng, dtype: str) -> Cases:
    for reduction in ("mean", "none"):
        yield case(kind(reduction), *between(rng, 0.02, 0.98, (2, *SHAPE), dtype))


@makes(loss.CrossEntropy, loss.NllLoss)
def _cross_entropy(kind: Any, rng: Rng, dtype: str) -> Cases:
    logits, labels = random_array(rng, (7, 19), dtype), rng.integers(-1, 19, 7)
    yield case(kind(), logits, labels)
    yield case(kind("none", 0.1), logits, labels, between(rng, 0.5, 2, (19,), dtype))


@makes(CumSum, CumProd)
def _running(kind: Any, rng: Rng, dtype: str) -> Cases:
    x = random_array(rng, (3, 4, 21), dtype)
    for op in (kind(2, reverse=True), kind(1, exclusive=True)):
        yield case(op, x)
