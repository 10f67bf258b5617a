"""Convolution in any rank, channels last, and its two adjoints.

With `x` as (N, *sizes, C), `weight` as (O, *kernel, C / groups) and `y` as (N, *lengths, O),
each of the three ops computes one of them from the other two, over the same window.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.ops.base import Op
from cenote.spec import Array, Shape, Spec, is_float
from cenote.window import Window, describe
from cenote.window.bounds import check_bounds

if TYPE_CHECKING:
    from cenote.ops.term import Term

Selection = tuple[int | slice, ...]

# A transposed convolution is planned as one convolution for each position within its stride.
MAX_PHASES = 2**16


@dataclass(frozen=True)
class Convolution(Op):
    window: Window
    groups: int = 1
    strict: bool = False
    """Whether each result must be a plain sum of its own window, whatever else would be faster."""

    @property
    def sizes(self) -> Shape:
        return tuple(axis.size for axis in self.window)

    @property
    def kernel(self) -> Shape:
        return tuple(axis.kernel for axis in self.window)

    @property
    def lengths(self) -> Shape:
        return tuple(axis.length for axis in self.window)

    def details(self) -> str:
        groups = f" groups {self.groups}" if self.groups > 1 else ""
        return describe(self.window) + groups + " strict" * self.strict

    def _check(self, role: str, spec: Spec, middle: Shape) -> None:
        self.require(is_float(spec.dtype), f"{role} is {spec.dtype}; cast it to a float dtype")
        self.require(
            spec.ndim == len(middle) + 2 and spec.shape[1:-1] == middle,
            f"{role} has shape {spec.shape}; between its first and last axes it needs {middle}",
        )

    def _check_groups(self, channels: int, role: str) -> None:
        self.require(
            self.groups >= 1 and channels % self.groups == 0,
            f"groups={self.groups} does not divide the {channels} channels of {role}; "
            f"use a divisor of {channels}",
        )

    def _check_bias(self, bias: Spec | None, channels: int) -> None:
        if bias is not None and bias.shape != (channels,):
            self.require(False, f"bias has shape {bias.shape}; it needs ({channels},)")

    def _taps(self) -> Iterator[tuple[Selection, Selection, Selection]]:
        """For each kernel position: its weights, the inputs that it meets, and their outputs."""
        per_axis = []
        for axis in self.window:
            found = []
            for tap, column in enumerate(axis.positions().T):
                (hits,) = np.nonzero((column >= 0) & (column < axis.size))
                if hits.size:
                    inputs = slice(column[hits[0]], column[hits[-1]] + 1, axis.stride)
                    found.append((tap, inputs, slice(hits[0], hits[-1] + 1)))
            per_axis.append(found)
        for choice in itertools.product(*per_axis):
            yield (
                (slice(None), *(item[0] for item in choice)),
                (slice(None), *(item[1] for item in choice)),
                (slice(None), *(item[2] for item in choice)),
            )

    def _by_group(self, x: Array) -> Array:
        """(N, *spatial, C) as float64 (N, *spatial, groups, C / groups)."""
        return x.astype(np.float64).reshape(*x.shape[:-1], self.groups, x.shape[-1] // self.groups)

    def _filters(self, weight: Array, tap: Selection) -> Array:
        """One tap of the weight, as float64 (groups, O / groups, C / groups)."""
        matrix = weight[tap].astype(np.float64)
        return matrix.reshape(self.groups, len(weight) // self.groups, weight.shape[-1])

    def _work(self, batch: int, weight: Spec) -> int:
        return 2 * batch * math.prod(self.lengths) * weight.size


def _bias_gradient(dy: Term, bias: Term | None) -> list[Term]:
    return [] if bias is None else [dy.sum_to(bias.shape)]


@dataclass(frozen=True)
class Conv(Convolution):
    def infer(self, x: Spec, weight: Spec, bias: Spec | None = None) -> Spec:
        self._check("the input", x, self.sizes)
        self._check("weight", weight, self.kernel)
        check_bounds(self.name, self.window)
        self._check_groups(x.shape[-1], "the input")
        self._check_groups(weight.shape[0], "the output")
        self.require(
            x.shape[-1] == weight.shape[-1] * self.groups,
            f"the input has {x.shape[-1]} channels, but weight with groups={self.groups} takes "
            f"{weight.shape[-1] * self.groups}; check the layout of both",
        )
        self._check_bias(bias, weight.shape[0])
        shape = (x.shape[0], *self.lengths, weight.shape[0])
        return Spec(shape, self.common_dtype(x, weight, bias))

    def reference(self, x: Array, weight: Array, bias: Array | None = None) -> Any:
        grouped = self._by_group(x)
        y = np.zeros((len(x), *self.lengths, len(weight)))
        total = y.reshape(*y.shape[:-1], self.groups, len(weight) // self.groups)
        for tap, inputs, outputs in self._taps():
            filters = self._filters(weight, tap)
            total[outputs] += np.einsum("...gc,goc->...go", grouped[inputs], filters, optimize=True)
        return y if bias is None else y + bias.astype(np.float64)

    def gradient(
        self, dy: Term, y: Term, x: Term, weight: Term, bias: Term | None = None
    ) -> Sequence[Term]:
        return [
            dy.apply(ConvTranspose(self.window, self.groups, self.strict), weight),
            x.apply(ConvWeightGrad(self.window, self.groups, self.strict), dy),
            *_bias_gradient(dy, bias),
        ]

    def flops(self, x: Spec, weight: Spec, bias: Spec | None = None) -> int:
        return self._work(x.shape[0], weight)


@dataclass(frozen=True)
class ConvTranspose(Convolution):
    """From `y`'s shape to `x`'s: transposed convolution, and `Conv`'s input gradient."""

    def infer(self, y: Spec, weight: Spec, bias: Spec | None = None) -> Spec:
        self._check("the input", y, self.lengths)
        self._check("weight", weight, self.kernel)
        self._check_groups(y.shape[-1], "the input")
        self.require(
            y.shape[-1] == weight.shape[0],
            f"the input has {y.shape[-1]} channels, but weight takes {weight.shape[0]}; "
            "check the layout of both",
        )
        self.require(
            all(size >= 1 for size in self.sizes),
            f"the output would have size {self.sizes}; use less padding",
        )
        check_bounds(self.name, self.window)
        self.require(
            math.prod(min(axis.stride, axis.size) for axis in self.window) <= MAX_PHASES,
            f"stride={tuple(axis.stride for axis in self.window)} is too large; "
            f"keep its product to {MAX_PHASES} at most",
        )
        channels = weight.shape[-1] * self.groups
        self._check_bias(bias, channels)
        return Spec((y.shape[0], *self.sizes, channels), self.common_dtype(y, weight, bias))

    def reference(self, y: Array, weight: Array, bias: Array | None = None) -> Any:
        grouped = self._by_group(y)
        x = np.zeros((len(y), *self.sizes, weight.shape[-1] * self.groups))
        total = x.reshape(*x.shape[:-1], self.groups, weight.shape[-1])
        for tap, inputs, outputs in self._taps():
            filters = self._filters(weight, tap)
            total[inputs] += np.einsum("...go,goc->...gc", grouped[outputs], filters, optimize=True)
        return x if bias is None else x + bias.astype(np.float64)

    def gradient(
        self, dx: Term, x: Term, y: Term, weight: Term, bias: Term | None = None
    ) -> Sequence[Term]:
        return [
            dx.apply(Conv(self.window, self.groups, self.strict), weight),
            dx.apply(ConvWeightGrad(self.window, self.groups, self.strict), y),
            *_bias_gradient(dx, bias),
        ]

    def flops(self, y: Spec, weight: Spec, bias: Spec | None = None) -> int:
        return self._work(y.shape[0], weight)


@dataclass(frozen=True)
class ConvWeightGrad(Convolution):
    """`Conv`'s weight gradient, from its input and its output's gradient."""

    def infer(self, x: Spec, dy: Spec) -> Spec:
        self._check("the input", x, self.sizes)
        self._check("the gradient", dy, self.lengths)
        self._check_groups(x.shape[-1], "the input")
        self._check_groups(dy.shape[-1], "the output")
        self.require(x.shape[0] == dy.shape[0], f"batches of {x.shape} and {dy.shape} differ")
        shape = (dy.shape[-1], *self.kernel, x.shape[-1] // self.groups)
        return Spec(shape, self.common_dtype(x, dy))

    def reference(self, x: Array, dy: Array) -> Any:
        weight = np.zeros(self.infer(Spec.of(x), Spec.of(dy)).shape)
        x, dy = self._by_group(x), self._by_group(dy)
        for tap, inputs, outputs in self._taps():
            pixels = math.prod(x[inputs].shape[:-2])
            a, b = (part.reshape(pixels, *part.shape[-2:]) for part in (x[inputs], dy[outputs]))
            products = np.einsum("pgc,pgo->goc", a, b, optimize=True)
            weight[tap] = products.reshape(len(weight), weight.shape[-1])
        return weight

    def flops(self, x: Spec, dy: Spec) -> int:
        return self._work(x.shape[0], self.infer(x, dy))
