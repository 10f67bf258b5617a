"""Group norm and its gradient. Instance norm is the case of a group for each channel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.ops.base import Op
from cenote.ops.normalization import BatchNorm, Moments, reciprocal_deviation, require_vectors
from cenote.ops.reduction import Mean
from cenote.spec import Array, Shape, Spec, compute_dtype

if TYPE_CHECKING:
    from cenote.ops.term import Term


def _by_image(x: Term) -> Shape:
    """The shape in which one value for each image and channel meets `x`."""
    return (x.shape[0], *[1] * (x.ndim - 2), x.shape[-1])


@dataclass(frozen=True)
class Grouped(Op):
    """On images whose channels are last, and in `groups` of neighbours.

    All the work on the large tensor is by channel, so it runs on whole vectors whatever the groups.
    """

    groups: int
    epsilon: float = 1e-5

    def _statistics(self, x: Spec, *vectors: Spec) -> Spec:
        require_vectors(self, x, *vectors)
        self.require(x.ndim > 1, f"the input has shape {x.shape}; it needs a batch and channels")
        self.require(
            x.shape[-1] % self.groups == 0,
            f"num_groups={self.groups} does not divide the {x.shape[-1]} channels on the last "
            f"axis of shape {x.shape}; use a divisor",
        )
        return Spec((x.shape[0], x.shape[-1]), x.dtype)

    def _mean_array(self, x: Array) -> Array:
        """Of (N, pixels, C): each channel's group's mean, as (N, 1, C)."""
        batch, pixels, channels = x.shape
        grouped = x.reshape(batch, pixels, self.groups, channels // self.groups)
        means = Mean((1, 3)).reference(grouped)[..., 0]
        return np.repeat(means, channels // self.groups, 2)

    def _mean(self, by_channel: Term) -> Term:
        """Each value replaced by its group's mean."""
        batch, channels = by_channel.shape[0], by_channel.shape[-1]
        if self.groups == channels:
            return by_channel
        grouped = by_channel.reshape((batch, self.groups, channels // self.groups))
        return grouped.mean([2]).broadcast_to(grouped.shape).reshape(by_channel.shape)


def _as_pixels(x: Array) -> Array:
    return x.astype(np.float64).reshape(len(x), math.prod(x.shape[1:-1]), x.shape[-1])


@dataclass(frozen=True)
class GroupNorm(Grouped):
    """Each group of an image to mean 0 and variance 1, then each channel scaled and shifted.

    The results are `y`, and as (N, C) the mean and the variance of each channel's group. Only `y`
    has a gradient.
    """

    def infer(self, x: Spec, scale: Spec, bias: Spec) -> tuple[Spec, ...]:
        return x, *[self._statistics(x, scale, bias)] * 2

    def reference(self, x: Array, scale: Array, bias: Array) -> tuple[Any, ...]:
        mean = self._mean_array(pixels := _as_pixels(x))
        variance = self._mean_array((pixels - mean) ** 2)
        y = BatchNorm(self.epsilon).reference(pixels, scale, bias, mean, variance)
        return y.reshape(x.shape), mean[:, 0], variance[:, 0]

    def expand(self, x: Term, scale: Term, bias: Term) -> Sequence[Term] | None:
        if compute_dtype(x.dtype) != x.dtype:
            return None
        mean, variance = x.apply_all(Moments(tuple(range(1, x.ndim - 1))))
        if self.groups < x.shape[-1]:
            means, mean = mean, self._mean(mean)
            variance = self._mean(variance + (means - mean) * (means - mean))
        y = (x - mean) * (reciprocal_deviation(variance, self.epsilon) * scale) + bias
        return y, *(moment.reshape((x.shape[0], x.shape[-1])) for moment in (mean, variance))

    def gradient(
        self, dys: Sequence[Term], ys: Sequence[Term], x: Term, scale: Term, bias: Term
    ) -> Sequence[Term]:
        op = GroupNormGrad(self.groups, self.epsilon)
        dx, *by_image = dys[0].apply_all(op, x, scale, *ys[1:])
        return dx, *(total.sum_to(scale.shape) for total in by_image)

    def flops(self, x: Spec, *vectors: Spec) -> int:
        return 7 * x.size


@dataclass(frozen=True)
class GroupNormGrad(Grouped):
    """The gradient of `x`, and as (N, C) each image's part of the scale's and the bias's."""

    def infer(self, dy: Spec, x: Spec, scale: Spec, mean: Spec, variance: Spec) -> tuple[Spec, ...]:
        statistics = self._statistics(x, scale)
        self.require(dy == x and mean == variance == statistics, f"the operands do not fit {x}")
        return x, statistics, statistics

    def reference(self, *inputs: Array) -> tuple[Any, ...]:
        dy, x, mean, variance = map(_as_pixels, inputs[:2] + inputs[3:])
        deviation = np.sqrt(variance + self.epsilon)
        normal, scaled = (x - mean) / deviation, dy * inputs[2].astype(np.float64)
        dx = scaled - self._mean_array(scaled) - normal * self._mean_array(scaled * normal)
        return (dx / deviation).reshape(inputs[1].shape), (dy * normal).sum(1), dy.sum(1)

    def expand(
        self, dy: Term, x: Term, scale: Term, mean: Term, variance: Term
    ) -> Sequence[Term] | None:
        if compute_dtype(x.dtype) != x.dtype:
            return None
        mean = mean.reshape(_by_image(x))
        reciprocal = reciprocal_deviation(variance.reshape(mean.shape), self.epsilon)
        terms = (dy, dy * (x - mean))  # both first, so that their sums share a pass
        d_bias, weighted = (term.sum(range(1, x.ndim - 1)) for term in terms)
        d_scale, share = weighted * reciprocal, reciprocal / -math.prod(x.shape[1:-1])
        offset, slope = (self._mean(total * scale) * share for total in (d_bias, d_scale))
        dx = dy * (scale * reciprocal) + ((x - mean) * (slope * reciprocal) + offset)
        return dx, d_scale.reshape(variance.shape), d_bias.reshape(variance.shape)

    def flops(self, dy: Spec, *others: Spec) -> int:
        return 9 * dy.size
