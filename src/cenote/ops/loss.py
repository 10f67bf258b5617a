"""Losses. Each includes its reduction, so that it is one call forward and one backward."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.ops.activation import Clip, Relu, Sigmoid, Softplus
from cenote.ops.arithmetic import Abs, Exp, Log, Sign
from cenote.ops.base import Op
from cenote.ops.elementwise import broadcast
from cenote.ops.logic import Copy
from cenote.ops.softmax import LogSoftmax
from cenote.spec import INT64, Array, Spec, is_float

if TYPE_CHECKING:
    from cenote.ops.term import Term

REDUCTIONS = ("mean", "sum", "none")


@dataclass(frozen=True)
class Loss(Op):
    reduction: str = "mean"

    def _result(self, losses: Spec) -> Spec:
        self.require(is_float(losses.dtype), f"the input is {losses.dtype}; cast it to floats")
        self.require(
            self.reduction in REDUCTIONS,
            f"reduction={self.reduction!r} is unknown; use one of {REDUCTIONS}",
        )
        return losses if self.reduction == "none" else Spec((), losses.dtype)

    def _averaged(self, value: Any, count: Any) -> Any:
        return value / count if self.reduction == "mean" else value

    def _reduce_array(self, losses: Array, count: Any) -> Any:
        return losses if self.reduction == "none" else self._averaged(losses.sum(), count)

    def _reduce(self, losses: Term, count: Term | int) -> Any:
        return losses if self.reduction == "none" else self._averaged(losses.sum_to(()), count)


@dataclass(frozen=True)
class PairLoss(Loss):
    """A loss for each element and its target. Subclasses give it in NumPy and in terms.

    Any further operands are weights that broadcast to the input, and have no gradient.
    """

    def function(self, x: Array, target: Array, *weights: Array) -> Any:
        raise NotImplementedError

    def losses(self, x: Term, target: Term, *weights: Term) -> Term:
        raise NotImplementedError

    def slopes(self, x: Term, target: Term, *weights: Term) -> tuple[Term, Term]:
        raise NotImplementedError

    def infer(self, x: Spec, target: Spec, *weights: Spec) -> Spec:
        for weight in weights:
            self.require(
                broadcast(self, [x.shape, weight.shape]) == x.shape,
                f"the input has shape {x.shape} and pos_weight {weight.shape}; give one a class",
            )
        self.require(
            x.shape == target.shape,
            f"the input has shape {x.shape} and the target {target.shape}; reshape one to match",
        )
        return self._result(Spec(x.shape, self.common_dtype(x, target, *weights)))

    def reference(self, x: Array, *others: Array) -> Any:
        losses = self.function(*(array.astype(np.float64) for array in (x, *others)))
        return self._reduce_array(losses, x.size)

    def expand(self, x: Term, *others: Term) -> Sequence[Term]:
        return (self._reduce(self.losses(x, *others), x.spec.size),)

    def gradient(
        self, dy: Term, y: Term, x: Term, target: Term, *weights: Term
    ) -> Sequence[Term | None]:
        share = self._averaged(dy, x.spec.size)
        return [
            *(slope * share for slope in self.slopes(x, target, *weights)),
            *[None] * len(weights),
        ]


@dataclass(frozen=True)
class MseLoss(PairLoss):
    def function(self, x: Array, target: Array, *weights: Array) -> Any:
        return (x - target) ** 2

    def losses(self, x: Term, target: Term, *weights: Term) -> Term:
        error = x - target
        return error * error

    def slopes(self, x: Term, target: Term, *weights: Term) -> tuple[Term, Term]:
        return (x - target) * 2, (target - x) * 2


@dataclass(frozen=True)
class SmoothL1Loss(PairLoss):
    """The error's magnitude, rounded off to a parabola within `beta` of 0."""

    beta: float = 1.0

    def function(self, x: Array, target: Array, *weights: Array) -> Any:
        size = np.abs(x - target)
        return np.where(size < self.beta, size * size / (2 * self.beta), size - self.beta / 2)

    def losses(self, x: Term, target: Term, *weights: Term) -> Term:
        size = (x - target).apply(Abs())
        if not self.beta:
            return size
        return (size * size * (0.5 / self.beta)).where(size < self.beta, size - self.beta / 2)

    def slopes(self, x: Term, target: Term, *weights: Term) -> tuple[Term, Term]:
        error = x - target
        slope = (error / self.beta).apply(Clip(-1.0, 1.0)) if self.beta else error.apply(Sign())
        return slope, -slope


@dataclass(frozen=True)
class BinaryCrossEntropy(PairLoss):
    """As in PyTorch, a logarithm stops at -100 and the slope's divisor at 1e-12."""

    def function(self, x: Array, target: Array, *weights: Array) -> Any:
        yes, no = np.maximum(np.log(x), -100), np.maximum(np.log1p(-x), -100)
        return -(target * yes + (1 - target) * no)

    def _logarithms(self, x: Term) -> list[Term]:
        return [p.apply(Log()).apply(Clip(-100.0)) for p in (x, 1 - x)]

    def losses(self, x: Term, target: Term, *weights: Term) -> Term:
        yes, no = self._logarithms(x)
        return (target - 1) * no - target * yes

    def slopes(self, x: Term, target: Term, *weights: Term) -> tuple[Term, Term]:
        yes, no = self._logarithms(x)
        return (x - target) / (x * (1 - x)).apply(Clip(1e-12)), no - yes


@dataclass(frozen=True)
class BinaryCrossEntropyWithLogits(PairLoss):
    """A weight, if there is one, is that of the positive examples."""

    def function(self, x: Array, target: Array, *weights: Array) -> Any:
        positive = target * weights[0] if weights else target
        return positive * np.logaddexp(-x, 0) + (1 - target) * np.logaddexp(x, 0)

    def losses(self, x: Term, target: Term, *weights: Term) -> Term:
        if weights:
            return target * weights[0] * (-x).apply(Softplus()) + (1 - target) * x.apply(Softplus())
        return x.apply(Relu()) - x * target + (-x.apply(Abs())).apply(Softplus())

    def slopes(self, x: Term, target: Term, *weights: Term) -> tuple[Term, Term]:
        if weights:
            d_x = (1 - target) * x.apply(Sigmoid()) - target * weights[0] * (-x).apply(Sigmoid())
            return d_x, weights[0] * (-x).apply(Softplus()) - x.apply(Softplus())
        return x.apply(Sigmoid()) - target, -x


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Classes are the last axis. `target` is int64 labels, or probabilities like the logits.

    A label that is no class counts for nothing, in the mean's divisor too. `weight` is per class.
    """

    smoothing: float = 0.0

    def _logarithm(self, ndim: int) -> Op:
        return LogSoftmax(ndim - 1)

    def infer(self, logits: Spec, target: Spec, weight: Spec | None = None) -> Spec:
        self.require(
            logits.ndim and (target == Spec(logits.shape[:-1], INT64) or target == logits),
            f"the logits are {logits} and the labels {target}; classes belong on the last axis, "
            f"so give integer labels of shape {logits.shape[:-1]} or probabilities like the logits",
        )
        if weight is not None and weight.shape != logits.shape[-1:]:
            self.require(False, f"weight has shape {weight.shape}; it needs {logits.shape[-1:]}")
        return self._result(Spec(logits.shape[:-1], self.common_dtype(logits, weight)))

    def reference(self, logits: Array, target: Array, weight: Array | None = None) -> Any:
        classes, is_soft = logits.shape[-1], is_float(target.dtype)
        hot = (target if is_soft else target[..., None] == np.arange(classes)).astype(np.float64)
        weights = 1.0 if weight is None else weight.astype(np.float64)
        counted = 1.0 if is_soft else hot.sum(-1, keepdims=True)
        wanted = weights * ((1 - self.smoothing) * hot + counted * self.smoothing / classes)
        logarithms = self._logarithm(logits.ndim).reference(logits)
        losses = -np.where(wanted == 0, 0, wanted * logarithms).sum(-1)
        return self._reduce_array(losses, losses.size if is_soft else (hot * weights).sum())

    def _wanted(self, logits: Term, target: Term, weight: Term | None) -> tuple[Term, Term | int]:
        """How much each logarithm counts, and the divisor of the mean."""
        classes, even = logits.shape[-1], logits.lift(self.smoothing / max(logits.shape[-1], 1))
        count: Term | int = logits.spec.size // max(classes, 1)
        hot = target
        if target.dtype == INT64:
            labels = target.reshape((*target.shape, 1))
            hot = labels.equals(labels.constant(np.arange(classes, dtype=INT64)))
            hot = hot.astype(logits.dtype)
            even = even.where((labels >= 0) & (labels < classes), 0)
            count = (hot if weight is None else hot * weight).sum_to(())
        wanted = hot * (1 - self.smoothing) + even if self.smoothing else hot
        return (wanted if weight is None else wanted * weight), count

    def expand(self, logits: Term, target: Term, weight: Term | None = None) -> Sequence[Term]:
        last = logits.ndim - 1
        wanted, count = self._wanted(logits, target, weight)
        logarithms = logits.apply(self._logarithm(logits.ndim))
        terms = logits.lift(0).where(wanted.equals(0), -wanted * logarithms)
        return (self._reduce(terms.sum([last]).reshape(logits.shape[:-1]), count),)

    def gradient(
        self, dy: Term, y: Term, logits: Term, target: Term, weight: Term | None = None
    ) -> Sequence[Term | None]:
        last = logits.ndim - 1
        wanted, count = self._wanted(logits, target, weight)
        logarithms = logits.apply(LogSoftmax(last))
        total = wanted.sum([last])
        share = self._averaged(dy.reshape((*dy.shape, 1)), count)
        # An ignored row's softmax may be NaN, and a batch of only such rows has a count of 0.
        d_logits = dy.lift(0).where(
            total.equals(0), (logarithms.apply(Exp()) * total - wanted) * share
        )
        d_target = logarithms * share * (self.smoothing - 1)
        d_target = d_target if weight is None else d_target * weight
        gradients = [d_logits, None if target.dtype == INT64 else d_target]
        return gradients if weight is None else [*gradients, None]


@dataclass(frozen=True)
class NllLoss(CrossEntropy):
    """For labels, and an input that is the logarithms of probabilities already."""

    def _logarithm(self, ndim: int) -> Op:
        return Copy()

    def gradient(
        self, dy: Term, y: Term, logits: Term, target: Term, weight: Term | None = None
    ) -> Sequence[Term | None]:
        wanted, count = self._wanted(logits, target, weight)
        share = self._averaged(dy.reshape((*dy.shape, 1)), count)
        d_logits = dy.lift(0).where(wanted.equals(0), -wanted * share)
        return [d_logits, None] if weight is None else [d_logits, None, None]
