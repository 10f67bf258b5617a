"""Ops that read by position, or find positions. A negative index counts from the end."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.ops.arithmetic import Add, Maximum, Minimum, Mul
from cenote.ops.base import Op, Order, inverse
from cenote.ops.elementwise import Binary
from cenote.ops.logic import Not
from cenote.ops.movement import Slice
from cenote.spec import INT64, Array, Shape, Spec, compute_dtype, is_float

if TYPE_CHECKING:
    from cenote.ops.term import Term

# From the index, the axis, its size and its last position.
OUT_OF_RANGE = "index {0} is outside axis {1}, of size {2}; use indices from -{2} to {3}"

_UFUNCS = {Add: np.add, Mul: np.multiply, Maximum: np.maximum, Minimum: np.minimum}


@dataclass(frozen=True)
class Indexed(Op):
    axis: int

    def _require_integers(self, indices: Spec) -> None:
        self.require(indices.dtype.kind in "iu", f"indices are {indices.dtype}; use integers")

    def _require_aligned(self, x: Spec, indices: Spec) -> None:
        self.require_axes([self.axis], x)
        self._require_integers(indices)
        a, b = ((y.ndim, y.shape[: self.axis], y.shape[self.axis + 1 :]) for y in (x, indices))
        if a != b:
            self.require(
                False, f"indices of shape {indices.shape} do not fit {x.shape} off axis {self.axis}"
            )

    def checked(self, indices: Array, size: int) -> Array:
        """The indices as int64, or an error that names the first one out of range."""
        # Python's numbers, since NumPy would fix a free size.
        if indices.size and not -size <= int(indices.min()) <= int(indices.max()) < size:
            outside = indices[(indices < -size) | (indices >= size)]
            self.require(False, OUT_OF_RANGE.format(outside[0], self.axis, size, size - 1))
        return indices.astype(INT64)


@dataclass(frozen=True)
class Gather(Indexed):
    """`numpy.take`: the axes of `indices` stand in for `axis`."""

    def infer(self, x: Spec, indices: Spec) -> Spec:
        self.require_axes([self.axis], x)
        self._require_integers(indices)
        return Spec((*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]), x.dtype)

    def reference(self, x: Array, indices: Array) -> Any:
        return x.take(self.checked(indices, x.shape[self.axis]), self.axis)

    def gradient(self, dy: Term, y: Term, x: Term, indices: Term) -> Sequence[Term | None]:
        return dy.apply(ScatterAdd(self.axis, x.shape[self.axis]), indices), None


@dataclass(frozen=True)
class ScatterAdd(Indexed):
    """The adjoint of `Gather`: zeros with `size` on `axis`, plus `updates` at `indices`."""

    size: int

    def infer(self, updates: Spec, indices: Spec) -> Spec:
        self._require_integers(indices)
        shape, stop = updates.shape, self.axis + indices.ndim
        self.require(
            stop <= updates.ndim and shape[self.axis : stop] == indices.shape,
            f"updates of shape {shape} need the indices' shape {indices.shape} at axis {self.axis}",
        )
        return Spec((*shape[: self.axis], self.size, *shape[stop:]), updates.dtype)

    def reference(self, updates: Array, indices: Array) -> Any:
        wide = updates.astype(np.float64) if is_float(updates.dtype) else updates
        y = np.zeros(self.infer(Spec.of(updates), Spec.of(indices)).shape, wide.dtype)
        places: Any = (*[slice(None)] * self.axis, self.checked(indices, self.size))
        np.add.at(y, places, wide)
        return y

    def gradient(self, dy: Term, y: Term, updates: Term, indices: Term) -> Sequence[Term | None]:
        return dy.apply(Gather(self.axis), indices), None


@dataclass(frozen=True)
class GatherElements(Indexed):
    """`numpy.take_along_axis`. On the other axes, the indices have the input's sizes."""

    def infer(self, x: Spec, indices: Spec) -> Spec:
        self._require_aligned(x, indices)
        return Spec(indices.shape, x.dtype)

    def reference(self, x: Array, indices: Array) -> Any:
        return np.take_along_axis(x, self.checked(indices, x.shape[self.axis]), self.axis)


@dataclass(frozen=True)
class ScatterElements(Indexed):
    """`numpy.put_along_axis` on a copy. Updates to one place replace it in turn, or `combine`."""

    combine: Binary | None = None

    def infer(self, x: Spec, indices: Spec, updates: Spec) -> Spec:
        self._require_aligned(x, indices)
        if updates.shape != indices.shape:
            self.require(False, f"updates of shape {updates.shape} need that of {indices.shape}")
        return Spec(x.shape, self.common_dtype(x, updates))

    def reference(self, x: Array, indices: Array, updates: Array) -> Any:
        places: list[Array] = list(np.indices(indices.shape, sparse=True))
        places[self.axis] = self.checked(indices, x.shape[self.axis])
        y = x.astype(compute_dtype(x.dtype))
        if self.combine is None:
            y[tuple(places)] = updates
        else:
            _UFUNCS[type(self.combine)].at(y, tuple(places), updates.astype(y.dtype))
        return y


@dataclass(frozen=True)
class Ravel(Indexed):
    """Rows of indices, on axes of these `sizes` from `axis` on, as row-major positions."""

    sizes: Shape

    def infer(self, indices: Spec) -> Spec:
        self._require_integers(indices)
        self.require(indices.shape[-1:] == (len(self.sizes),), "each size needs one index")
        return Spec(indices.shape[:-1], INT64)

    def reference(self, indices: Array) -> Any:
        flat = np.zeros(indices.shape[:-1], INT64)
        for column, size in enumerate(self.sizes):
            op = replace(self, axis=self.axis + column)
            flat = flat * size + op.checked(indices[..., column], size) % size
        return flat

    def expand(self, indices: Term) -> Sequence[Term]:
        """Each index looks up its own offset, which also checks it."""
        shape, flat = indices.shape[:-1], indices.constant(np.zeros((), INT64))
        for column, size in enumerate(self.sizes):
            index = indices.apply(Slice.along(indices.shape, len(shape), range(column, column + 1)))
            offsets = np.arange(size, dtype=INT64) * math.prod(self.sizes[column + 1 :])
            table = indices.constant(offsets.reshape(*[1] * (self.axis + column), size))
            flat = flat + table.apply(Gather(self.axis + column), index).reshape(shape)
        return [flat.broadcast_to(shape)]


def axis_first(ndim: int, axis: int) -> Order:
    return (axis, *range(axis), *range(axis + 1, ndim))


def flat_positions(indices: Term, shape: Shape) -> Term:
    """Turn indices on the first axis of `shape`, one for each place on the others, into flat ones.

    An index is out of range afterwards exactly if it was before.
    """
    plane = math.prod(shape[1:])
    places = np.arange(plane).reshape(shape[1:])[tuple(map(slice, indices.shape[1:]))]
    bounded = indices.astype(INT64)
    past = bounded.lift(shape[0])
    bounded = past.where(bounded < -shape[0], bounded.where(bounded < shape[0], past))
    return bounded * plane + indices.constant(np.array(places, INT64))


@dataclass(frozen=True)
class Search(Op):
    axis: int

    def _shape(self, x: Spec, count: int) -> Shape:
        self.require_axes([self.axis], x)
        self.require(
            0 <= count <= x.shape[self.axis],
            f"axis {self.axis} of shape {x.shape} does not hold {count} elements to choose",
        )
        return (*x.shape[: self.axis], count, *x.shape[self.axis + 1 :])

    def moved(self, order: Order) -> Op:
        return replace(self, axis=order[self.axis])


@dataclass(frozen=True)
class ArgExtremum(Search):
    """The first extreme's position, or with `last` the last's. NaN wins; the axis stays, as 1."""

    last: bool = False

    def infer(self, x: Spec) -> Spec:
        return Spec(self._shape(x, 1), INT64)

    @staticmethod
    def candidates(x: Term, best: Term, position: Term, nowhere: Term) -> list[Term]:
        """For kernels, which find `best` first and then reduce these."""
        return [position.where(x.equals(best) | x.equals(x).apply(Not()), nowhere)]

    def _find(self, function: Any, x: Array) -> Any:
        x = x.astype(compute_dtype(x.dtype), copy=False)
        if not self.last:
            return function(x, self.axis, keepdims=True)
        return x.shape[self.axis] - 1 - function(np.flip(x, self.axis), self.axis, keepdims=True)

    def gradient(self, dy: Term, y: Term, x: Term) -> Sequence[None]:
        return (None,)


@dataclass(frozen=True)
class ArgMax(ArgExtremum):
    def reference(self, x: Array) -> Any:
        return self._find(np.argmax, x)


@dataclass(frozen=True)
class ArgMin(ArgExtremum):
    def reference(self, x: Array) -> Any:
        return self._find(np.argmin, x)


@dataclass(frozen=True)
class TopK(Search):
    """The `k` best values, best first, and their positions.

    Among equals the lower position comes first. NaN counts as larger than any number.
    """

    k: int
    largest: bool = True

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        shape = self._shape(x, self.k)
        return Spec(shape, x.dtype), Spec(shape, INT64)

    def reference(self, x: Array) -> tuple[Array, Array]:
        keys = x.astype(compute_dtype(x.dtype), copy=False)
        if self.largest:
            backwards = np.argsort(np.flip(keys, self.axis), self.axis, kind="stable")
            ranking = x.shape[self.axis] - 1 - np.flip(backwards, self.axis)
        else:
            ranking = np.argsort(keys, self.axis, kind="stable")
        positions = ranking.take(np.arange(self.k), self.axis)
        return np.take_along_axis(x, positions, self.axis), positions

    def gradient(self, dy: Sequence[Term], y: Sequence[Term], x: Term) -> Sequence[Term]:
        order = axis_first(x.ndim, self.axis)
        shape = tuple(x.shape[axis] for axis in order)
        positions = flat_positions(y[1].transpose(order), shape)
        flat = dy[0].transpose(order).apply(ScatterAdd(0, x.spec.size), positions)
        return (flat.reshape(shape).transpose(inverse(order)),)
