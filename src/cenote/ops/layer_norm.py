"""Layer norm and its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.ops.base import Op
from cenote.ops.normalization import BatchNorm, Moments, reciprocal_deviation, require_vectors
from cenote.spec import Array, Spec, compute_dtype

if TYPE_CHECKING:
    from cenote.ops.term import Term


@dataclass(frozen=True)
class LayerNorm(Op):
    """Each row of the last axis to mean 0 and variance 1, then scaled and shifted."""

    epsilon: float = 1e-5

    def infer(self, x: Spec, scale: Spec, bias: Spec) -> Spec:
        require_vectors(self, x, scale, bias)
        return x

    def reference(self, x: Array, scale: Array, bias: Array) -> Any:
        mean, variance = Moments((x.ndim - 1,)).reference(x)
        return BatchNorm(self.epsilon).reference(x, scale, bias, mean, variance)

    def expand(self, x: Term, scale: Term, bias: Term) -> Sequence[Term] | None:
        if compute_dtype(x.dtype) != x.dtype:
            return None  # a backend widens it first, and asks again
        mean, variance = x.apply_all(Moments((x.ndim - 1,)))
        return ((x - mean) * reciprocal_deviation(variance, self.epsilon) * scale + bias,)

    def gradient(self, dy: Term, y: Term, x: Term, scale: Term, bias: Term) -> Sequence[Term]:
        return dy.apply_all(LayerNormGrad(self.epsilon), x, scale)

    def flops(self, x: Spec, *vectors: Spec) -> int:
        return 7 * x.size


@dataclass(frozen=True)
class LayerNormGrad(Op):
    """The gradients of `x`, the scale and the bias. A row's statistics are cheap to find again."""

    epsilon: float = 1e-5

    def infer(self, dy: Spec, x: Spec, scale: Spec) -> tuple[Spec, ...]:
        require_vectors(self, x, scale)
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
        reciprocal = reciprocal_deviation(variance, self.epsilon)
        normal, scaled = (x - mean) * reciprocal, dy * scale
        shift, slope = (term.mean(last) for term in [scaled, scaled * normal])
        d_scale, d_bias = (term.sum_to(scale.shape) for term in [dy * normal, dy])
        return (scaled - shift - normal * slope) * reciprocal, d_scale, d_bias

    def flops(self, dy: Spec, *others: Spec) -> int:
        return 15 * dy.size
