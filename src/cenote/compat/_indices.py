"""The ways that frameworks count the position of a maximum.

Ops give a *plane index*: the row-major position in one channel's unpadded input. A numbering turns
that into its framework's form, for NumPy arrays, Dask arrays and Tensors alike.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cenote.ops.arithmetic import Div
from cenote.ops.pooling import Pool
from cenote.spec import INT64, Array, DType, Shape
from cenote.support.locks import cached_property
from cenote.tensor import Tensor
from cenote.tensor.dispatch import apply
from cenote.window import Axis, Window

# Converting takes several temporaries, so a larger array is converted in place, a block at a time.
BLOCK_CELLS = 1 << 15

# From a table that broadcasts to all the indices, to its part for those being converted.
Cut: TypeAlias = Callable[[Array], Array]


def _unravel(indices: Any, sizes: Sequence[int]) -> list[Any]:
    """The coordinates of row-major `indices`, which must not be negative."""
    coordinates = []
    for size in reversed(sizes[1:]):
        quotient = _divided(indices, size)
        coordinates.append(indices - quotient * size)
        indices = quotient
    return [indices, *reversed(coordinates)]


def _ravel(coordinates: Sequence[Any], sizes: Sequence[int]) -> Any:
    indices = coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=True):
        indices = indices * size + coordinate
    return indices


def _divided(x: Any, divisor: int) -> Any:
    if divisor == 1:
        return x
    return apply(Div(), x, divisor) if isinstance(x, Tensor) else x // divisor


def _along(values: Array, axis: int, ndim: int) -> Array:
    return values.reshape(-1, *[1] * (ndim - axis - 1))


def _blocks(shape: Shape) -> Iterator[tuple[int | slice, ...]]:
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= BLOCK_CELLS)
    step = BLOCK_CELLS // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))


def _cut(shape: Shape, block: tuple[int | slice, ...], table: Array) -> Array:
    return np.broadcast_to(table, shape)[block]


@dataclass(frozen=True)
class PlaneIndex:
    """PyTorch's, Caffe's and Paddle's numbering, which is cenote's own."""

    op: Pool
    shape: Shape
    dtype: DType = INT64

    def __str__(self) -> str:
        return "the row-major position in one channel's unpadded input"

    def convert(self, indices: Any, cut: Cut) -> Any:
        return indices

    def __call__(self, values: Any, indices: Any) -> tuple[Any, Any]:
        is_large = isinstance(indices, np.ndarray) and indices.size > BLOCK_CELLS
        if is_large and type(self) is not PlaneIndex:
            for block in _blocks(indices.shape):
                cut = functools.partial(_cut, indices.shape, block)
                indices[block] = self.convert(indices[block], cut)
        else:
            indices = self.convert(indices, lambda table: table)
        return values, indices if self.dtype == INT64 else indices.astype(self.dtype)


class MaxPoolWithArgmax(NamedTuple):
    """The results of `max_pool_with_argmax`, by TensorFlow's names."""

    output: Any
    argmax: Any


@dataclass(frozen=True)
class InterleavedIndex(PlaneIndex):
    """TensorFlow's numbering: a position in one channels-last image, or in the whole batch."""

    with_batch: bool = False

    def __str__(self) -> str:
        batch = " + batch·H·W·C" if self.with_batch else ""
        return f"(row·W + column)·C + channel{batch}"

    @cached_property
    def offsets(self) -> Array:
        batch = np.arange(self.shape[0]) * (math.prod(self.shape[1:]) * self.with_batch)
        return np.asarray(_along(batch, 0, len(self.shape)) + np.arange(self.shape[-1]))

    def convert(self, indices: Any, cut: Cut) -> Any:
        return indices * self.shape[-1] + cut(self.offsets)

    def __call__(self, values: Any, indices: Any) -> MaxPoolWithArgmax:
        return MaxPoolWithArgmax(*super().__call__(values, indices))


@dataclass(frozen=True)
class FlatIndex(PlaneIndex):
    """ONNX's numbering: a position in the whole channels-first array."""

    column_major: bool = False

    def __str__(self) -> str:
        order = "column" if self.column_major else "row"
        return f"the {order}-major position in the plane + (batch·C + channel)·plane size"

    @cached_property
    def offsets(self) -> Array:
        planes = np.arange(math.prod(self.shape[:2])) * math.prod(self.op.sizes)
        return planes.reshape(*self.shape[:2], *[1] * len(self.op.sizes))

    def convert(self, indices: Any, cut: Cut) -> Any:
        if self.column_major:
            sizes = self.op.sizes
            indices = _ravel(_unravel(indices, sizes)[::-1], sizes[::-1])
        return indices + cut(self.offsets)


@dataclass(frozen=True)
class WindowIndex(PlaneIndex):
    """Qualia's numbering: which tap of its own window. One with no input in it gives 0."""

    def __str__(self) -> str:
        return "the row-major number of the tap within its own window"

    @cached_property
    def starts(self) -> list[Array]:
        return [
            _along(np.arange(axis.length) * axis.stride - axis.before, index, len(self.shape))
            for index, axis in zip(self.op.axes, self.op.window, strict=True)
            if isinstance(axis, Axis)
        ]

    @cached_property
    def live(self) -> Array | None:
        """1 for each window with some input in it and 0 for the rest, if there are any."""
        has_input = [axis.divisors(False) > 0 for axis in self.op.window]
        table = functools.reduce(np.multiply.outer, has_input)
        return None if table.all() else table.astype(INT64)

    def convert(self, indices: Any, cut: Cut) -> Any:
        places = zip(_unravel(indices, self.op.sizes), self.starts, self.op.window, strict=True)
        taps = [_divided(place - cut(start), axis.dilation) for place, start, axis in places]
        indices = _ravel(taps, [axis.kernel for axis in self.op.window])
        return indices if self.live is None else indices * cut(self.live)


def padded_plane_indices(taps: Any, window: Window) -> Any:
    """From `WindowIndex`'s numbers to plane indices in the input together with its pads."""
    coordinates = _unravel(taps, [axis.kernel for axis in window])
    places = [
        tap * axis.dilation + _along(np.arange(axis.length) * axis.stride, index, len(window))
        for index, (tap, axis) in enumerate(zip(coordinates, window, strict=True))
    ]
    return _ravel(places, [axis.before + axis.size + axis.after for axis in window])
