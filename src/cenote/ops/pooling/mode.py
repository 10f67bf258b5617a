"""Mode pooling, for label images."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from cenote.ops.pooling.base import Pool, widened
from cenote.ops.reduction import extreme
from cenote.spec import Array, DType, Spec, is_float

Ties: TypeAlias = Literal["smallest", "largest", "first"]


@dataclass(frozen=True)
class ModePool(Pool):
    """The most frequent value in each window. It has no gradient.

    Of values with as many votes, `ties` picks one. "first" is the one with the lowest index, which
    favours no label and depends on nothing outside the window.

    Padding has no vote, and a window with no input in it gives 0. All NaNs are one value, larger
    than any other. Values in `ignore`, and NaN with `skip_nan`, win only where there is no other.
    """

    skip_nan: bool = False
    ties: Ties = "smallest"
    ignore: tuple[float, ...] = ()

    def infer(self, x: Spec, /, *others: Spec) -> Spec:
        for value in self.ignore:
            self.require(
                _holds(x.dtype, value),
                f"ignore={value!r} is no {x.dtype.name} value; name a label that x can hold",
            )
        return Spec(self.pooled_shape(x), x.dtype)

    def voteless(self, dtype: DType) -> Array:
        """The values that have no vote, as an input of `dtype` holds them."""
        nan = [np.nan] if self.skip_nan and is_float(dtype) else []
        return np.array([*map(float if is_float(dtype) else int, self.ignore), *nan], dtype)

    def reference(self, x: Array) -> Array:
        values, indices = self.cells(widened(x))
        padding = np.broadcast_to(indices < 0, values.shape)
        order = np.lexsort((values, padding))  # the input's values in order, then the padding
        values, padding = (np.take_along_axis(a, order, -1) for a in (values, padding))
        repeats = np.zeros(values.shape, bool)
        repeats[..., 1:] = _same(values[..., 1:], values[..., :-1])
        taps = np.arange(values.shape[-1])
        starts = np.maximum.accumulate(np.where(repeats, 0, taps), -1)
        votes_so_far = taps + 1 - starts
        for value in widened(self.voteless(x.dtype)):
            votes_so_far[_same(values, value)] = 0
        votes_so_far[padding] = -1
        # The sort is stable, so each run of one value starts with the first of its cells.
        rank = {"smallest": taps, "largest": -taps, "first": np.take_along_axis(order, starts, -1)}
        ahead = votes_so_far == votes_so_far.max(-1, keepdims=True)
        winners = np.where(ahead, rank[self.ties], len(taps)).argmin(-1, keepdims=True)
        modes = np.take_along_axis(values, winners, -1)
        return self.from_planes(modes, self.pooled_shape(Spec.of(x)))


def _same(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | (np.isnan(a) & np.isnan(b)))


def _holds(dtype: DType, value: float) -> bool:
    """A float is rounded to the dtype, as the no-data marks of files are."""
    if not is_float(dtype):
        low, high = extreme(dtype, largest=False), extreme(dtype, largest=True)
        return bool(int(low) <= value <= int(high) and value == int(value))
    with np.errstate(over="ignore"):
        return bool(np.isinf(np.array(float(value)).astype(dtype)) == np.isinf(float(value)))
