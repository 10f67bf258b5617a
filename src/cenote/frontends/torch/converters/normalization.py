"""Batch, layer and group norm, and their gradients. 16-bit floats are computed in float32."""

import math
from collections.abc import Sequence
from typing import Any

from cenote.frontends.torch.converters.movement import select
from cenote.frontends.torch.converters.table import (
    as_term,
    channels_first,
    channels_last,
    converts,
    lacks,
    wide,
)
from cenote.ops import Term
from cenote.ops.group_norm import GroupNorm, GroupNormGrad
from cenote.ops.layer_norm import LayerNorm, LayerNormGrad
from cenote.ops.normalization import BatchNorm, BatchNormTraining, Moments, reciprocal_deviation
from cenote.spec import Shape


def _given(value: Term | None, default: float, x: Term, shape: Shape) -> Term:
    if value is None:
        return as_term(default, x.dtype).broadcast_to(shape)
    return value.astype(x.dtype).reshape(shape)


def _vectors(x: Term, *values: Term | None) -> list[Term]:
    """Scale, bias, mean and variance for `x` with channels last, with what None stands for."""
    pairs = zip(values, (1, 0, 0, 1), strict=False)
    return [_given(value, default, x, x.shape[-1:]) for value, default in pairs]


def _asked(gradients: Sequence[Term | None], mask: Sequence[bool]) -> list[Term | None]:
    return [term if wanted else None for term, wanted in zip(gradients, mask, strict=False)]


@converts("_native_batch_norm_legit_no_training")
def batch_norm_given(x: Term, *arguments: Any) -> list[Term]:
    *vectors, _, epsilon = arguments
    x = channels_last(wide(x))
    y = x.apply(BatchNorm(epsilon), *_vectors(x, *vectors))
    return [channels_first(y), *[x.lift(0).broadcast_to((0,))] * 2]


@converts("_native_batch_norm_legit_functional")
def batch_norm(x: Term, *arguments: Any) -> list[Term]:
    *vectors, training, momentum, epsilon = arguments
    if not training:
        return [*batch_norm_given(x, *vectors, momentum, epsilon), *vectors[2:]]
    x = channels_last(wide(x))
    y, *statistics = x.apply_all(BatchNormTraining(epsilon, momentum), *_vectors(x, *vectors))
    return [channels_first(y), *statistics]


@converts("_native_batch_norm_legit.no_stats")
def batch_norm_untracked(x: Term, scale: Any, bias: Any, *options: Any) -> list[Term]:
    return batch_norm(x, scale, bias, None, None, *options)[:3]


@converts("native_batch_norm_backward")
def batch_norm_backward(dy: Term, x: Term, scale: Any, *arguments: Any) -> list[Term | None]:
    running_mean, running_variance, mean, reciprocal, training, epsilon, mask = arguments
    dy, x = channels_last(wide(dy)), channels_last(wide(x))
    if training:
        scale, bias, *saved = _vectors(x, scale, None, mean, reciprocal)
        dx, *others = BatchNormTraining(epsilon).gradient([dy], [x, *saved], x, scale, bias)
    else:
        vectors = _vectors(x, scale, None, running_mean, running_variance)
        dx, *others = BatchNorm(epsilon).gradient(dy, x, x, *vectors)
    assert dx is not None
    return _asked([channels_first(dx), *others], mask)


def _rows(x: Term, shape: Shape) -> Term:
    return wide(x).reshape((*x.shape[: x.ndim - len(shape)], math.prod(shape)))


@converts("native_layer_norm")
def layer_norm(x: Term, shape: Shape, scale: Any, bias: Any, epsilon: float) -> list[Term]:
    rows = _rows(x, shape)
    y = rows.apply(LayerNorm(epsilon), *_vectors(rows, scale, bias))
    mean, variance = wide(x).apply_all(Moments(tuple(range(rows.ndim - 1, x.ndim))))  # seldom read
    return [y.reshape(x.shape), mean, reciprocal_deviation(variance, epsilon)]


@converts("native_layer_norm_backward")
def layer_norm_backward(dy: Term, x: Term, shape: Shape, *arguments: Any) -> list[Term | None]:
    """The kernel finds the statistics again, so `saving` puts epsilon in place of them."""
    _, epsilon, scale, _, mask = arguments
    lacks("without its forward op", isinstance(epsilon, Term))
    rows = _rows(x, shape)
    dx, *others = _rows(dy, shape).apply_all(LayerNormGrad(epsilon), rows, *_vectors(rows, scale))
    return _asked([dx.reshape(x.shape), *(total.reshape(shape) for total in others)], mask)


def _by_group(each_channel: Term, groups: int) -> Term:
    """ATen has a statistic once a group, and cenote for each of the group's channels."""
    batch, channels = each_channel.shape
    return select(each_channel.reshape((batch, groups, channels // groups)), 2, 0)


def _by_channel(each_group: Term, x: Term) -> Term:
    (batch, groups), channels = each_group.shape, x.shape[-1]
    column = each_group.astype(x.dtype).reshape((batch, groups, 1))
    return column.broadcast_to((batch, groups, channels // groups)).reshape((batch, channels))


@converts("native_group_norm")
def group_norm(x: Term, scale: Any, bias: Any, *arguments: Any) -> list[Term]:
    *_, groups, epsilon = arguments
    x = channels_last(wide(x))
    y, *moments = x.apply_all(GroupNorm(groups, epsilon), *_vectors(x, scale, bias))
    mean, variance = (_by_group(moment, groups) for moment in moments)
    return [channels_first(y), mean, reciprocal_deviation(variance, epsilon)]


@converts("native_group_norm_backward")
def group_norm_backward(dy: Term, x: Term, *arguments: Any) -> list[Term | None]:
    mean, reciprocal, scale, *_, groups, mask = arguments
    dy, x = channels_last(wide(dy)), channels_last(wide(x))
    (scale,), reciprocal = _vectors(x, scale), _by_channel(reciprocal, x)
    moments = _by_channel(mean, x), 1 / (reciprocal * reciprocal)  # with epsilon in it already
    dx, *by_image = dy.apply_all(GroupNormGrad(groups, 0.0), x, scale, *moments)
    return _asked([channels_first(dx), *(total.sum_to(scale.shape) for total in by_image)], mask)
