"""Sum, average and Lp pooling.

Floats keep their dtype; 16-bit ones are summed in float32 and rounded once. As in NumPy, integers
and bools sum to 64-bit integers, and their averages and norms are float64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cenote.ops.activation import Clip
from cenote.ops.arithmetic import Abs, Round, Sign, Sqrt
from cenote.ops.pooling.base import Pool, widened
from cenote.ops.reduction import extreme
from cenote.spec import FLOAT64, INT64, Array, DType, Spec, compute_dtype, is_float

if TYPE_CHECKING:
    from cenote.ops.term import Term


def _mean_dtype(dtype: DType) -> DType:
    return dtype if is_float(dtype) else FLOAT64


def _without_nan(x: Array) -> Array:
    return np.where(np.isnan(x), 0, x)


@dataclass(frozen=True)
class SumPool(Pool):
    """The sum of each window. `skip_nan` takes NaN as 0."""

    skip_nan: bool = False

    def infer(self, x: Spec, /, *others: Spec) -> Spec:
        dtype = np.dtype(np.uint64) if x.dtype.kind == "u" else INT64
        return Spec(self.pooled_shape(x), x.dtype if is_float(x.dtype) else dtype)

    def reference(self, x: Array) -> Array:
        x = widened(x.astype(self.infer(Spec.of(x)).dtype))
        return self.reduce(_without_nan(x) if self.skip_nan else x, np.add, 0)

    def gradient(self, dy: Term, y: Term, x: Term) -> Sequence[Term]:
        return AvgPool(self.window, self.axes, divisor=1, skip_nan=self.skip_nan).gradient(dy, y, x)


@dataclass(frozen=True)
class Averaging(Pool):
    """An op with a divisor for each window.

    That is `divisor` if it is given; else the number of taps in the input and, with
    `count_padding`, in its pads. Taps that rounding up pushed past the pads never count.
    """

    count_padding: bool = True
    divisor: int | None = None

    def divisors(self, ndim: int) -> Array:
        """The divisors, shaped to broadcast against a result of `ndim` axes."""
        if self.divisor is not None:
            return np.full((1,) * ndim, self.divisor, np.float64)
        counts = [axis.divisors(self.count_padding).astype(np.float64) for axis in self.window]
        table = functools.reduce(np.multiply.outer, counts)
        return self.from_planes(table, self.resized((1,) * ndim, self.lengths))


@dataclass(frozen=True)
class AvgPool(Averaging):
    """Each window's sum over its divisor.

    `skip_nan` leaves NaN out of the sum, and out of the count unless `divisor` is given.
    A count of 0 gives 0, or NaN with `empty_nan` or `skip_nan`.
    """

    skip_nan: bool = False
    empty_nan: bool = False

    def infer(self, x: Spec, /, *others: Spec) -> Spec:
        self.require(self.divisor != 0, "divisor=0 cannot divide; use another number or None")
        return Spec(self.pooled_shape(x), _mean_dtype(x.dtype))

    def reference(self, x: Array) -> Array:
        x, divisors = x.astype(np.float64), self.divisors(x.ndim)
        if self.skip_nan and self.divisor is None:
            divisors = divisors - self.reduce(np.isnan(x).astype(np.float64), np.add, 0)
        total = self.reduce(_without_nan(x) if self.skip_nan else x, np.add, 0)
        empty = np.nan if self.skip_nan or self.empty_nan else 0
        return np.where(divisors == 0, empty, total / divisors)

    def gradient(self, dy: Term, y: Term, x: Term) -> Sequence[Term]:
        adjoint = AvgPoolGrad(self.window, self.axes, self.count_padding, self.divisor)
        if not self.skip_nan:
            return (dy.apply(adjoint),)
        present = x.equals(x)
        if self.divisor is None:
            # The share of each window's divisor that is left once its NaNs are taken out.
            plain = AvgPool(self.window, self.axes, self.count_padding)
            wide = compute_dtype(x.dtype)
            if self.count_padding:
                counts = x.constant(plain.divisors(x.ndim).astype(wide))
                absent = (1 - present.astype(wide)).apply(SumPool(self.window, self.axes))
                share = (counts - absent) / counts
            else:
                share = present.astype(wide).apply(plain)
            dy = (dy.astype(wide) / share).where(share > 0, 0)
        return (dy.apply(adjoint).astype(x.dtype).where(present, 0),)


@dataclass(frozen=True)
class RoundedAvgPool(Pool):
    """`AvgPool`'s mean in the input's dtype. For integers and bools, halves are rounded to even."""

    count_padding: bool = True

    @property
    def average(self) -> AvgPool:
        return AvgPool(self.window, self.axes, self.count_padding)

    def reference(self, x: Array) -> Array:
        means = self.average.reference(x)
        return means if is_float(x.dtype) else np.minimum(np.rint(means), largest_mean(x.dtype))

    def expand(self, x: Term) -> Sequence[Term]:
        means = x.apply(self.average)
        if is_float(x.dtype):
            return (means,)
        return (means.apply(Round()).apply(Clip(-math.inf, largest_mean(x.dtype))).astype(x.dtype),)


def largest_mean(dtype: DType) -> float:
    """As floats, the largest 64-bit integers round up to one that would wrap around."""
    top = extreme(dtype, largest=True)
    return float(top) if float(top) == top else math.nextafter(top, 0)


@dataclass(frozen=True)
class AvgPoolGrad(Averaging):
    """The adjoint of `AvgPool`: each cell sums `dy` over the divisor of the windows it is in."""

    def infer(self, dy: Spec, /, *others: Spec) -> Spec:
        self.require_plane(dy, self.lengths)
        return Spec(self.resized(dy.shape, self.sizes), dy.dtype)

    def reference(self, dy: Array) -> Array:
        dy = dy.astype(np.float64) / self.divisors(dy.ndim)
        for index, axis in zip(self.axes, self.window, strict=True):
            dy = np.moveaxis(dy, index, 0)
            dx = np.zeros((axis.size, *dy.shape[1:]))
            for share, start, count in zip(dy, *axis.spans(), strict=True):
                dx[start :: axis.dilation][:count] += share
            dy = np.moveaxis(dx, 0, index)
        return dy

    def gradient(self, ddx: Term, dx: Term, dy: Term) -> Sequence[Term]:
        return (ddx.apply(AvgPool(self.window, self.axes, self.count_padding, self.divisor)),)


def _power(x: Term, exponent: float) -> Term:
    if exponent == 0.5:
        return x.apply(Sqrt())
    return x if exponent == 1 else x * x if exponent == 2 else x**exponent


@dataclass(frozen=True)
class LpPool(Pool):
    """`sum(|x| ** p) ** (1 / p)`, or without `absolute`, `sum(x ** p) ** (1 / p)`.

    `rescale` is PyTorch's rule: the sum of a window that rounding up cut short is scaled to the
    whole kernel. Where the result is 0, so is the gradient.
    """

    p: float = 2.0
    absolute: bool = True
    rescale: bool = False

    def infer(self, x: Spec, /, *others: Spec) -> Spec:
        usable = math.isfinite(self.p) and self.p != 0
        self.require(usable, f"p={self.p} has no norm; use a finite number other than 0")
        return Spec(self.pooled_shape(x), _mean_dtype(x.dtype))

    @property
    def average(self) -> AvgPool:
        """The op that, times `scale`, sums the powers."""
        return AvgPool(self.window, self.axes, divisor=None if self.rescale else 1)

    @property
    def scale(self) -> int:
        return self.taps if self.rescale else 1

    def reference(self, x: Array) -> Array:
        x = x.astype(np.float64)
        powers = (np.abs(x) if self.absolute else x) ** self.p
        return np.asarray((self.average.reference(powers) * float(self.scale)) ** (1 / self.p))

    def expand(self, x: Term) -> Sequence[Term]:
        dtype = _mean_dtype(x.dtype)
        x = x.astype(compute_dtype(dtype))
        total = _power(x.apply(Abs()) if self.absolute else x, self.p).apply(self.average)
        return (_power(total * self.scale if self.rescale else total, 1 / self.p).astype(dtype),)

    def gradient(self, dy: Term, y: Term, x: Term) -> Sequence[Term]:
        dtype = x.dtype
        dy, y, x = (term.astype(compute_dtype(dtype)) for term in (dy, y, x))
        shares = y.lift(0).where(y.equals(0), dy * self.scale / _power(y, self.p - 1))
        (spread,) = self.average.gradient(shares, y, x)
        if self.absolute and self.p != 2:
            magnitude = x.apply(Abs())
            slope = (_power(magnitude, self.p - 1) * x.apply(Sign())).where(magnitude > 0, x)
        else:
            slope = _power(x, self.p - 1)
        return ((spread * slope).astype(dtype),)
