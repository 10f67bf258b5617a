"""Moments, batch norm and local response norm."""

from __future__ import annotations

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
        reciprocal = reciprocal_deviation(variance, self.epsilon)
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


def require_vectors(op: Op, x: Spec, *vectors: Spec) -> None:
    op.require(is_float(x.dtype), f"the input is {x.dtype}; cast it to a float dtype")
    for vector in vectors:
        op.require(
            vector.ndim == 1 and vector.shape == x.shape[-1:],
            f"the input has shape {x.shape}, but weight or bias has shape {vector.shape}; "
            "channels belong on the last axis",
        )
    op.common_dtype(x, *vectors)


def reciprocal_deviation(variance: Term, epsilon: float) -> Term:
    return 1 / (variance + epsilon).apply(Sqrt())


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
