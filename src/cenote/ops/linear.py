"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.ops.base import Op
from cenote.ops.convolution import ConvTranspose, ConvWeightGrad
from cenote.ops.elementwise import broadcast
from cenote.spec import Array, Spec, is_float

if TYPE_CHECKING:
    from cenote.ops.term import Term


def _product(a: Array, b: Array) -> Any:
    return a.astype(np.float64) @ b.astype(np.float64) if is_float(a.dtype) else a @ b


@dataclass(frozen=True)
class Linear(Op):
    """`x @ weight.T + bias`, with `x` as (..., in) and `weight` as (out, in)."""

    strict: bool = False
    """As a convolution's."""

    def infer(self, x: Spec, weight: Spec, bias: Spec | None = None) -> Spec:
        self.require(is_float(x.dtype), f"the input is {x.dtype}; cast it to a float dtype")
        self.require(
            weight.ndim == 2 and x.shape[-1:] == weight.shape[1:],
            f"the input has shape {x.shape} and weight {weight.shape}; "
            "the last axes of the two must be equal",
        )
        if bias is not None and bias.shape != weight.shape[:1]:
            self.require(False, f"bias has shape {bias.shape}; it needs {weight.shape[:1]}")
        return Spec((*x.shape[:-1], weight.shape[0]), self.common_dtype(x, weight, bias))

    def reference(self, x: Array, weight: Array, bias: Array | None = None) -> Any:
        y = _product(x, weight.T)
        return y if bias is None else y + bias.astype(np.float64)

    def gradient(
        self, dy: Term, y: Term, x: Term, weight: Term, bias: Term | None = None
    ) -> Sequence[Term]:
        # A linear layer is a convolution over no spatial axes.
        rows = math.prod(x.shape[:-1])
        flat_x, flat_dy = x.reshape((rows, x.shape[-1])), dy.reshape((rows, dy.shape[-1]))
        gradients = [
            flat_dy.apply(ConvTranspose(()), weight).reshape(x.shape),
            flat_x.apply(ConvWeightGrad(()), flat_dy),
        ]
        return gradients if bias is None else [*gradients, dy.sum_to(bias.shape)]

    def flops(self, x: Spec, weight: Spec, bias: Spec | None = None) -> int:
        return 2 * x.size * weight.shape[0]


@dataclass(frozen=True)
class MatMul(Op):
    """`a @ b` for operands of two axes or more; the axes before the last two broadcast."""

    def infer(self, a: Spec, b: Spec) -> Spec:
        self.require(
            min(a.ndim, b.ndim) >= 2 and a.shape[-1] == b.shape[-2],
            f"shapes {a.shape} and {b.shape} do not multiply; "
            "the first's last axis must equal the second's last but one",
        )
        batch = broadcast(self, [a.shape[:-2], b.shape[:-2]])
        return Spec((*batch, a.shape[-2], b.shape[-1]), self.common_dtype(a, b))

    def reference(self, a: Array, b: Array) -> Any:
        return _product(a, b)

    def gradient(self, dy: Term, y: Term, a: Term, b: Term) -> Sequence[Term]:
        def swapped(x: Term) -> Term:
            return x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))

        return (
            dy.apply(self, swapped(b)).sum_to(a.shape),
            swapped(a).apply(self, dy).sum_to(b.shape),
        )

    def flops(self, a: Spec, b: Spec) -> int:
        return 2 * self.infer(a, b).size * a.shape[-1]
