"""Memory as a plan sees it: buffers, and strided views into them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cenote.sizes import hint, is_free, length_of, matches, span, surely
from cenote.spec import Array, DType, Shape, Spec


@dataclass(eq=False, slots=True)
class Buffer:
    """A constant if it has an `array`; otherwise an input, an output or part of the arena."""

    nbytes: int
    array: Array | None = None


@dataclass(eq=False, slots=True, kw_only=True)
class Words(Buffer):
    """A few 8-byte numbers that follow from free sizes. They lie in the plan's own table."""

    numbers: Sequence[float]


def dense_strides(shape: Shape) -> Shape:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


class View(NamedTuple):
    """Elements of a buffer. `offset` and `strides` count elements."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def new(cls, spec: Spec) -> View:
        return cls(Buffer(spec.nbytes), spec.dtype, spec.shape, dense_strides(spec.shape))

    @classmethod
    def of(cls, array: Array) -> View:
        """A view of a constant, with the strides that it has."""
        if not (array.flags.aligned and array.dtype.isnative):
            array = np.array(array, array.dtype.newbyteorder("="))
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return cls(Buffer(array.nbytes, array), array.dtype, array.shape, strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    @property
    def is_dense(self) -> bool:
        flat = self.reshape((self.size,))
        return flat is not None and flat.has_dense_rows

    @property
    def has_dense_rows(self) -> bool:
        """Whether neighbours along the last axis are neighbours in memory."""
        if not self.shape or surely(self.strides[-1], 1):
            return True
        return hint(self.shape[-1]) <= 1 and self.shape[-1] <= 1  # "no" is safe at any size

    @property
    def pitch(self) -> int | None:
        """The distance between rows, if all rows are dense and evenly spaced."""
        rows = self.reshape((math.prod(self.shape[:-1]), *self.shape[-1:]))
        return rows.strides[0] if rows is not None and self.has_dense_rows else None

    def same_as(self, other: View) -> bool:
        return (self.buffer, self.offset, self.shape) == (
            other.buffer,
            other.offset,
            other.shape,
        ) and all(
            a == b or n == 1
            for n, a, b in zip(self.shape, self.strides, other.strides, strict=True)
        )

    def transpose(self, order: Sequence[int]) -> View:
        return self._replace(
            shape=tuple(self.shape[axis] for axis in order),
            strides=tuple(self.strides[axis] for axis in order),
        )

    def select(self, ranges: Sequence[range]) -> View:
        """The positions in `ranges`, one range an axis."""
        pairs = list(zip(ranges, self.strides, strict=True))
        return self._replace(
            shape=tuple(map(length_of, ranges)),
            strides=tuple(r.step * stride for r, stride in pairs),
            offset=self.offset + sum(r.start * stride for r, stride in pairs),
        )

    def along(self, axis: int, kept: range) -> View:
        axis %= len(self.shape)
        return self.select([kept if i == axis else span(n) for i, n in enumerate(self.shape)])

    def broadcast(self, shape: Shape) -> View:
        axes = zip(self.shape, self.strides, shape[len(shape) - len(self.shape) :], strict=False)
        strides = (s if (is_free(n) and n == new) or n != 1 else 0 for n, s, new in axes)
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(self.shape)), *strides))

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in another shape, or None where that would take a copy."""
        if surely(self.size, 0):
            return self._replace(shape=shape, strides=dense_strides(shape))
        if surely(shape, self.shape) and any(map(is_free, shape)):
            return self
        old = [(n, s) for n, s in zip(self.shape, self.strides, strict=True) if not surely(n, 1)]
        strides, stride, room = [], 1, 1  # `room` elements are left in the current even run
        for size in reversed(shape):
            while (is_free(size) and old and _divides(room, size)) or room % size:
                length, step = old.pop()
                if surely(room, 1):
                    stride = step
                elif not matches(step, stride * room):
                    return None
                room *= length
            strides.append(stride)
            stride, room = stride * size, room // size
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

    def reshaped(self, shape: Shape) -> View:
        """`reshape`, where the caller knows that it takes no copy."""
        view = self.reshape(shape)
        assert view is not None, f"strides {self.strides} of {self.shape} do not allow {shape}"
        return view


def _divides(part: int, whole: int) -> bool:
    """Whether `whole` is `part` times something, at every size, and not just `part`."""
    return surely(whole % part, 0) and not surely(part, whole)


def coalesce(views: Sequence[View]) -> list[View]:
    """Views of one shape with as few axes as all of them allow. Axes of size 1 are dropped."""
    sizes: list[int] = []
    columns: list[tuple[int, ...]] = []
    for axis, size in enumerate(views[0].shape):
        column = tuple(view.strides[axis] for view in views)
        if surely(size, 1):
            continue
        if columns and all(surely(a, b * size) for a, b in zip(columns[-1], column, strict=True)):
            sizes[-1] *= size
            columns[-1] = column
        else:
            sizes.append(size)
            columns.append(column)
    return [
        view._replace(shape=tuple(sizes), strides=tuple(column[i] for column in columns))
        for i, view in enumerate(views)
    ]
