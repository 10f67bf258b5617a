"""Attention, as one op, so that a kernel need never store the scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.ops.base import Op
from cenote.ops.elementwise import broadcast
from cenote.ops.linear import MatMul
from cenote.ops.softmax import Softmax
from cenote.spec import Array, Spec, compute_dtype

if TYPE_CHECKING:
    from cenote.ops.term import Term


@dataclass(frozen=True)
class Attention(Op):
    """`softmax(queries @ keys * scale + sum(biases)) @ values`. A key is a column of `keys`."""

    scale: float = 1.0

    def infer(self, queries: Spec, keys: Spec, values: Spec, *biases: Spec) -> Spec:
        scores = MatMul().infer(queries, keys)
        Softmax(scores.ndim - 1).infer(scores)
        self.common_dtype(scores, *biases)
        shape = broadcast(self, [x.shape for x in (scores, *biases)])
        self.require(shape == scores.shape, f"a bias is larger than the scores, {scores}")
        return MatMul().infer(scores, values)

    def reference(self, queries: Array, keys: Array, values: Array, *biases: Array) -> Any:
        scores = MatMul().reference(queries, keys) * self.scale
        scores = sum((bias.astype(np.float64) for bias in biases), scores)
        return MatMul().reference(Softmax(scores.ndim - 1).reference(scores), values)

    def expand(
        self, queries: Term, keys: Term, values: Term, *biases: Term
    ) -> Sequence[Term] | None:
        if compute_dtype(queries.dtype) != queries.dtype:
            return None  # a backend widens it first, and asks again
        scores = sum(biases, queries.apply(MatMul(), keys) * self.scale)
        return (scores.apply(Softmax(scores.ndim - 1)).apply(MatMul(), values),)

    def flops(self, queries: Spec, keys: Spec, values: Spec, *biases: Spec) -> int:
        rows = math.prod(self.infer(queries, keys, values).shape[:-1])
        return rows * keys.shape[-1] * (2 * keys.shape[-2] + 2 * values.shape[-1] + 5)
