"""Normalizations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.ops.arithmetic import Sqrt
from cenote.ops.base import Op
from cenote.ops.elementwise import Elementwise
from cenote.ops.pooling import AvgPool
from cenote.ops.reduction import Reduction
from cenote.spec import Array, Spec, compute_dtype, is_float
from cenote.window import Axis

if TYPE_CHECKING:
    from cenote.ops.term import Term


@dataclass(frozen=True)
class BatchNorm(Op):
    """Batch norm with given statistics, as in inference. Channels are the last axis."""

    epsilon: float = 1e-5

    def infer(self, x: Spec, scale: Spec, bias: Spec, mean: Spec, variance: Spec) -> Spec:
        self.require(is_float(x.dtype), f"the input is {x.dtype}; cast it to a float dtype")
        for vector in (scale, bias, mean, variance):
            self.require(
                vector.ndim == 1 and vector.shape == x.shape[-1:],
                f"the input has shape {x.shape}, but the statistics have shape {vector.shape}; "
                "channels belong on the last axis",
            )
        return Spec(x.shape, self.common_dtype(x, scale, bias, mean, variance))

    def reference(self, *inputs: Array) -> Any:
        x, scale, bias, mean, variance = (array.astype(np.float64) for array in inputs)
        return (x - mean) / np.sqrt(variance + self.epsilon) * scale + bias

    def affine(self, scale: Term, bias: Term, mean: Term, variance: Term) -> tuple[Term, Term]:
        """The factor and the offset that this op comes to."""
        factor = scale / (variance + self.epsilon).apply(Sqrt())
        return factor, bias - mean * factor

    def expand(self, x: Term, *vectors: Term) -> Sequence[Term]:
        wide = compute_dtype(x.dtype)
        factor, offset = self.affine(*(vector.astype(wide) for vector in vectors))
        return ((x.astype(wide) * factor + offset).astype(x.dtype),)

    def gradient(
        self, dy: Term, y: Term, x: Term, scale: Term, bias: Term, mean: Term, variance: Term
    ) -> Sequence[Term | None]:
        spread = (variance + self.epsilon).apply(Sqrt())
        d_scale = (dy * (x - mean)).sum_to(scale.shape) / spread
        return dy * (scale / spread), d_scale, dy.sum_to(bias.shape), None, None

    def flops(self, x: Spec, *vectors: Spec) -> int:
        return 2 * x.size


@dataclass(frozen=True)
class Moments(Reduction):
    """The mean and the biased variance. A large mean must not cost the variance its digits."""

    def infer(self, x: Spec) -> tuple[Spec, Spec]:  # type: ignore[override]
        self.require(is_float(x.dtype), f"the input is {x.dtype}; cast it to a float dtype")
        spec = super().infer(x)
        return spec, spec

    def reference(self, x: Array) -> tuple[Any, Any]:
        wide, count = x.astype(np.float64), np.float64(self.count(x.shape))
        mean = wide.sum(self.axes, keepdims=True) / count
        return mean, ((wide - mean) ** 2).sum(self.axes, keepdims=True) / count

    def gradient(self, dy: Sequence[Term], y: Sequence[Term], x: Term) -> Sequence[Term]:
        return ((dy[0] + dy[1] * 2 * (x - y[0])) / self.count(x.shape),)

    def flops(self, x: Spec) -> int:
        return 4 * x.size


@dataclass(frozen=True)
class BatchNormTraining(Op):
    """Batch norm by the batch's own statistics, and then `activation`. Channels are last.

    The results are `y`, the batch's mean and reciprocal deviation, and the running mean and
    variance moved on by `momentum`. Only `y` has a gradient. With the activation inside, neither
    pass stores the value between the two: backward computes it again from `x`.
    """

    epsilon: float = 1e-5
    momentum: float = 0.1
    activation: Elementwise | None = None

    def infer(self, x: Spec, *vectors: Spec) -> tuple[Spec, ...]:
        BatchNorm().infer(x, *vectors)
        self.require(
            x.size > x.shape[-1],
            f"an input of shape {x.shape} has too few values a channel for their variance; "
            "use a larger batch, or call eval()",
        )
        return x, *[vectors[0]] * 4

    def reference(self, *inputs: Array) -> tuple[Any, ...]:
        x, scale, bias, *running = (array.astype(np.float64) for array in inputs)
        rows = x.reshape(-1, x.shape[-1])
        mean, variance = rows.mean(0), rows.var(0)
        y = BatchNorm(self.epsilon).reference(x, scale, bias, mean, variance)
        pairs = zip(running, (mean, rows.var(0, ddof=1)), strict=True)
        moved = [(1 - self.momentum) * old + self.momentum * new for old, new in pairs]
        y = self.activation.function(y) if self.activation else y
        return y, mean, 1 / np.sqrt(variance + self.epsilon), *moved

    def expand(self, x: Term, scale: Term, bias: Term, *running: Term) -> Sequence[Term] | None:
        if compute_dtype(x.dtype) != x.dtype:
            return None  # a backend widens it first, and asks again
        moments = Moments(tuple(range(x.ndim - 1)))
        mean, variance = (value.reshape(scale.shape) for value in x.apply_all(moments))
        reciprocal = _reciprocal_deviation(variance, self.epsilon)
        count = moments.count(x.shape)
        pairs = zip(running, (mean, variance * (count / (count - 1))), strict=True)
        moved = [old * (1 - self.momentum) + new * self.momentum for old, new in pairs]
        factor = scale * reciprocal
        y = (x - mean) * factor + bias
        return y.apply(self.activation) if self.activation else y, mean, reciprocal, *moved

    def gradient(
        self, dys: Sequence[Term], ys: Sequence[Term], x: Term, scale: Term, bias: Term, *_: Term
    ) -> Sequence[Term | None]:
        dy, mean, reciprocal = dys[0], ys[1], ys[2]
        factor = scale * reciprocal
        if self.activation:
            normal = (x - mean) * factor + bias
            (dy,) = self.activation.gradient(dy, normal.apply(self.activation), normal)  # type: ignore[assignment]
        axes, terms = range(x.ndim - 1), (dy, dy * (x - mean))
        totals = [term.sum(axes) for term in terms]  # one after the other, so they share a pass
        d_bias, d_scale = totals[0].reshape(bias.shape), totals[1].reshape(scale.shape) * reciprocal
        share = factor * (-x.shape[-1] / x.spec.size)
        slope, offset = share * d_scale * reciprocal, share * d_bias
        return dy * factor + ((x - mean) * slope + offset), d_scale, d_bias, None, None

    def flops(self, x: Spec, *vectors: Spec) -> int:
        return 7 * x.size


def _require_vectors(op: Op, x: Spec, *vectors: Spec) -> None:
    op.require(is_float(x.dtype), f"the input is {x.dtype}; cast it to a float dtype")
    for vector in vectors:
        op.require(
            vector.ndim == 1 and vector.shape == x.shape[-1:],
            f"the input has shape {x.shape}, but weight or bias has shape {vector.shape}; "
            "channels belong on the last axis",
        )
    op.common_dtype(x, *vectors)


def _reciprocal_deviation(variance: Term, epsilon: float) -> Term:
    return 1 / (variance + epsilon).apply(Sqrt())


@dataclass(frozen=True)
class LayerNorm(Op):
    """Each row of the last axis to mean 0 and variance 1, then scaled and shifted."""

    epsilon: float = 1e-5

    def infer(self, x: Spec, scale: Spec, bias: Spec) -> Spec:
        _require_vectors(self, x, scale, bias)
        return x

    def reference(self, x: Array, scale: Array, bias: Array) -> Any:
        mean, variance = Moments((x.ndim - 1,)).reference(x)
        return BatchNorm(self.epsilon).reference(x, scale, bias, mean, variance)

    def expand(self, x: Term, scale: Term, bias: Term) -> Sequence[Term] | None:
        if compute_dtype(x.dtype) != x.dtype:
            return None  # a backend widens it first, and asks again
        mean, variance = x.apply_all(Moments((x.ndim - 1,)))
        return ((x - mean) * _reciprocal_deviation(variance, self.epsilon) * scale + bias,)

    def gradient(self, dy: Term, y: Term, x: Term, scale: Term, bias: Term) -> Sequence[Term]:
        return dy.apply_all(LayerNormGrad(self.epsilon), x, scale)

    def flops(self, x: Spec, *vectors: Spec) -> int:
        return 7 * x.size


@dataclass(frozen=True)
class LayerNormGrad(Op):
    """The gradients of `x`, the scale and the bias. A row's statistics are cheap to find again."""

    epsilon: float = 1e-5

    def infer(self, dy: Spec, x: Spec, scale: Spec) -> tuple[Spec, ...]:
        _require_vectors(self, x, scale)
        self.require(dy == x, f"the gradient is {dy}, and the input {x}; they must be alike")
        return x, scale, scale

    def reference(self, *inputs: Array) -> tuple[Any, ...]:
        dy, x, scale = (array.astype(np.float64) for array in inputs)
        mean, variance = Moments((x.ndim - 1,)).reference(x)
        deviation, rows = np.sqrt(variance + self.epsilon), tuple(range(x.ndim - 1))
        normal, scaled = (x - mean) / deviation, dy * scale
        shift, slope = (
            term.sum(-1, keepdims=True) / x.shape[-1] for term in (scaled, scaled * normal)
        )
        return (scaled - shift - normal * slope) / deviation, (dy * normal).sum(rows), dy.sum(rows)

    def expand(self, dy: Term, x: Term, scale: Term) -> Sequence[Term] | None:
        if compute_dtype(x.dtype) != x.dtype:
            return None
        last = (x.ndim - 1,)
        mean, variance = x.apply_all(Moments(last))
        reciprocal = _reciprocal_deviation(variance, self.epsilon)
        normal, scaled = (x - mean) * reciprocal, dy * scale
        shift, slope = (term.mean(last) for term in [scaled, scaled * normal])
        d_scale, d_bias = (term.sum_to(scale.shape) for term in [dy * normal, dy])
        return (scaled - shift - normal * slope) * reciprocal, d_scale, d_bias

    def flops(self, dy: Spec, *others: Spec) -> int:
        return 15 * dy.size


@dataclass(frozen=True)
class GroupNorm(Op):
    """Each group of an image's channels, which are last, to mean 0 and variance 1, then scaled.

    The results are `y`, and each group's mean and variance as (N, groups). Only `y` has a gradient.
    All the work on the large tensor is by channel, so it runs on whole vectors whatever the groups.
    """

    groups: int
    epsilon: float = 1e-5

    def infer(self, x: Spec, scale: Spec, bias: Spec) -> tuple[Spec, ...]:
        _require_vectors(self, x, scale, bias)
        self.require(x.ndim > 1, f"the input has shape {x.shape}; it needs a batch and channels")
        self.require(
            x.shape[-1] % self.groups == 0,
            f"num_groups={self.groups} does not divide the {x.shape[-1]} channels on the last "
            f"axis of shape {x.shape}; use a divisor",
        )
        return x, *[Spec((x.shape[0], self.groups), x.dtype)] * 2

    def reference(self, x: Array, scale: Array, bias: Array) -> tuple[Any, ...]:
        batch, *sizes, channels = x.shape
        grouped = x.reshape(batch, math.prod(sizes), self.groups, channels // self.groups)
        mean, variance = Moments((1, 3)).reference(grouped)
        normal = ((grouped - mean) / np.sqrt(variance + self.epsilon)).reshape(x.shape)
        y = normal * scale.astype(np.float64) + bias.astype(np.float64)
        return y, mean.reshape(batch, self.groups), variance.reshape(batch, self.groups)

    def _grouped(self, by_channel: Term) -> Term:
        batch, *_, channels = by_channel.shape
        return by_channel.reshape((batch, self.groups, channels // self.groups))

    def _by_channel(self, by_group: Term, x: Term) -> Term:
        batch, *sizes, channels = x.shape
        repeated = by_group.reshape((batch, self.groups, 1))
        repeated = repeated.broadcast_to((batch, self.groups, channels // self.groups))
        return repeated.reshape((batch, *[1] * len(sizes), channels))

    def expand(self, x: Term, scale: Term, bias: Term) -> Sequence[Term] | None:
        if compute_dtype(x.dtype) != x.dtype:
            return None
        means, variances = map(self._grouped, x.apply_all(Moments(tuple(range(1, x.ndim - 1)))))
        mean, variance = means, variances
        if self.groups < x.shape[-1]:
            mean, between = means.apply_all(Moments((2,)))
            variance = variances.mean([2]) + between
        factor = self._by_channel(_reciprocal_deviation(variance, self.epsilon), x) * scale
        y = (x - self._by_channel(mean, x)) * factor + bias
        return y, *(moment.reshape(moment.shape[:2]) for moment in (mean, variance))

    def gradient(
        self, dys: Sequence[Term], ys: Sequence[Term], x: Term, scale: Term, bias: Term
    ) -> Sequence[Term]:
        dy, axes = dys[0], range(1, x.ndim - 1)
        mean = self._by_channel(ys[1], x)
        reciprocal = self._by_channel(_reciprocal_deviation(ys[2], self.epsilon), x)
        terms = (dy, dy * (x - mean))
        plain, weighted = (term.sum(axes) for term in terms)  # in a row, so they share a pass
        weighted, share = weighted * reciprocal, -1 / max(math.prod(x.shape[1:-1]), 1)
        offset, slope = (
            self._by_channel(self._grouped(total * scale).mean([2]), x) * reciprocal * share
            for total in (plain, weighted)
        )
        dx = dy * (scale * reciprocal) + ((x - mean) * (slope * reciprocal) + offset)
        return dx, weighted.sum_to(scale.shape), plain.sum_to(bias.shape)

    def flops(self, x: Spec, *vectors: Spec) -> int:
        return 7 * x.size


@dataclass(frozen=True)
class LocalResponseNorm(Op):
    """`x / (k + alpha * m) ** beta`, where `m` is the mean square of `size` channels around x.

    An even window has its odd channel before the centre, as in PyTorch.
    """

    axis: int
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    def infer(self, x: Spec) -> Spec:
        self.require(is_float(x.dtype), f"the input is {x.dtype}; cast it to a float dtype")
        self.require_axes([self.axis], x)
        return x

    def _mean(self, channels: int, *, mirrored: bool = False) -> AvgPool:
        before, after = self.size // 2, (self.size - 1) // 2
        pads = (after, before) if mirrored else (before, after)
        return AvgPool((Axis.padded(channels, self.size, pads=pads),), (self.axis,))

    def reference(self, x: Array) -> Any:
        wide = x.astype(np.float64)
        (mean,) = self._mean(x.shape[self.axis]).evaluate([wide * wide])
        return wide / (self.k + self.alpha * mean) ** self.beta

    def _base(self, x: Term) -> Term:
        return (x * x).apply(self._mean(x.shape[self.axis])) * self.alpha + self.k

    def expand(self, x: Term) -> Sequence[Term]:
        return (x * self._base(x) ** -self.beta,)

    def gradient(self, dy: Term, y: Term, x: Term) -> Sequence[Term]:
        base = self._base(x)
        direct = dy * base**-self.beta
        spread = (direct * x / base).apply(self._mean(x.shape[self.axis], mirrored=True))
        return (direct - x * spread * (2 * self.alpha * self.beta),)

    def flops(self, x: Spec) -> int:
        return (self.size + 5) * x.size
