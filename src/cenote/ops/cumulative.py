"""Running sums and products along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from cenote.ops.arithmetic import Add, Mul
from cenote.ops.base import Op, Order
from cenote.ops.elementwise import Binary
from cenote.ops.movement import Pad, Slice
from cenote.spec import Array, Spec, is_float

if TYPE_CHECKING:
    from cenote.ops.term import Term


@dataclass(frozen=True)
class Cumulative(Op):
    """With `exclusive`, a result leaves out its own element. `reverse` starts at the end."""

    axis: int
    exclusive: bool = False
    reverse: bool = False

    combine: ClassVar[Binary]
    neutral: ClassVar[int]
    ufunc: ClassVar[np.ufunc]

    def infer(self, x: Spec) -> Spec:
        self.require_axes([self.axis], x)
        self.require(x.dtype.kind != "b", "the input is bool; cast it to a number's dtype")
        return x

    def reference(self, x: Array) -> Any:
        way = -1 if self.reverse else 1
        rows = np.moveaxis(x.astype(np.float64) if is_float(x.dtype) else x, self.axis, 0)[::way]
        start = np.full((1, *rows.shape[1:]), self.neutral, rows.dtype)
        running = self.ufunc.accumulate(np.concatenate([start, rows]), dtype=rows.dtype)
        return np.moveaxis((running[:-1] if self.exclusive else running[1:])[::way], 0, self.axis)

    def expand(self, x: Term) -> Sequence[Term]:
        """Each round doubles the number of elements that a result covers."""
        size = x.shape[self.axis]

        def shifted(y: Term, distance: int) -> Term:
            pair = (0, distance) if self.reverse else (distance, 0)
            pads = tuple(pair if axis == self.axis else (0, 0) for axis in range(y.ndim))
            y = y.apply(Pad(pads, value=self.neutral))
            return y.apply(Slice.along(y.shape, self.axis, range(pair[1], pair[1] + size)))

        y, covered = shifted(x, 1) if self.exclusive else x, 1
        while covered < size:
            y, covered = y.apply(self.combine, shifted(y, covered)), covered * 2
        return [y]

    def moved(self, order: Order) -> Op:
        return replace(self, axis=order[self.axis])

    def flops(self, x: Spec) -> int:
        return x.size


@dataclass(frozen=True)
class CumSum(Cumulative):
    combine = Add()
    neutral = 0
    ufunc = np.add


@dataclass(frozen=True)
class CumProd(Cumulative):
    combine = Mul()
    neutral = 1
    ufunc = np.multiply
