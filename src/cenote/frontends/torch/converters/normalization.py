"""Batch, layer and group norm, and their gradients. 16-bit floats are computed in float32."""

from collections.abc import Sequence
from typing import Any

from cenote.frontends.torch.converters.table import (
    as_term,
    channels_first,
    channels_last,
    converts,
    wide,
)
from cenote.ops import Term
from cenote.ops.arithmetic import Sqrt
from cenote.ops.normalization import BatchNorm, BatchNormTraining, Moments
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


def _reciprocal_deviation(variance: Term, epsilon: float) -> Term:
    return 1 / (variance + epsilon).apply(Sqrt())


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


@converts("native_layer_norm")
def layer_norm(x: Term, shape: Shape, scale: Any, bias: Any, epsilon: float) -> list[Term]:
    x = wide(x)
    mean, variance = x.apply_all(Moments(tuple(range(x.ndim - len(shape), x.ndim))))
    reciprocal = _reciprocal_deviation(variance, epsilon)
    y = (x - mean) * reciprocal
    y = y if scale is None else y * scale.astype(x.dtype)
    return [y if bias is None else y + bias.astype(x.dtype), mean, reciprocal]


@converts("native_layer_norm_backward")
def layer_norm_backward(dy: Term, x: Term, shape: Shape, *arguments: Any) -> list[Term | None]:
    *tensors, _, mask = arguments
    dy, x, axes = wide(dy), wide(x), range(x.ndim - len(shape), x.ndim)
    mean, reciprocal, scale = (term and term.astype(x.dtype) for term in tensors)

    # Built anew for each reader, so that they fuse into it and are never stored.
    def normal() -> Term:
        y: Term = (x - mean) * reciprocal
        return y

    def slope() -> Term:
        return dy if scale is None else dy * scale

    shift, tilt = [term.mean(axes) for term in (slope(), slope() * normal())]
    rows = range(axes[0])
    totals = [term.sum(rows) for term in (dy * normal(), dy)]
    dx = (slope() - shift - normal() * tilt) * reciprocal
    return _asked([dx, *(total.reshape(shape) for total in totals)], mask)


def _by_group(each_channel: Term, groups: int) -> Term:
    batch, channels = each_channel.shape[0], each_channel.shape[-1]
    return each_channel.reshape((batch, groups, channels // groups))


def _by_channel(each_group: Term, x: Term) -> Term:
    """From (N, groups) to a shape that broadcasts against `x`, with channels last."""
    batch, groups = each_group.shape[:2]
    spread = each_group.reshape((batch, groups, 1))
    spread = spread.broadcast_to((batch, groups, x.shape[-1] // groups))
    return spread.reshape((batch, *[1] * (x.ndim - 2), x.shape[-1]))


@converts("native_group_norm")
def group_norm(x: Term, scale: Any, bias: Any, *arguments: Any) -> list[Term]:
    """Each channel's moments come first, so that the large tensor keeps its channels last."""
    *_, groups, epsilon = arguments
    x = channels_last(wide(x))
    scale, bias = _vectors(x, scale, bias)
    means, variances = x.apply_all(Moments(tuple(range(1, x.ndim - 1))))
    mean, between = _by_group(means, groups).apply_all(Moments((2,)))
    reciprocal = _reciprocal_deviation(_by_group(variances, groups).mean([2]) + between, epsilon)
    y = (x - _by_channel(mean, x)) * (_by_channel(reciprocal, x) * scale) + bias
    return [channels_first(y), *(term.reshape(term.shape[:2]) for term in (mean, reciprocal))]


@converts("native_group_norm_backward")
def group_norm_backward(dy: Term, x: Term, *arguments: Any) -> list[Term | None]:
    mean, reciprocal, scale, _, _, plane, groups, mask = arguments
    dy, x = channels_last(wide(dy)), channels_last(wide(x))
    (scale,) = _vectors(x, scale)
    mean, reciprocal = (_by_channel(term.astype(x.dtype), x) for term in (mean, reciprocal))
    plain, weighted = [term.sum(range(1, x.ndim - 1)) for term in (dy, dy * (x - mean))]
    weighted = weighted * reciprocal
    shift, tilt = (
        _by_channel(_by_group(total * scale, groups).mean([2]), x) * reciprocal / plane
        for total in (plain, weighted)
    )
    dx = dy * (scale * reciprocal) - ((x - mean) * (tilt * reciprocal) + shift)
    return _asked([channels_first(dx), *(t.sum_to(scale.shape) for t in (weighted, plain))], mask)
