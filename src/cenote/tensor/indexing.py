"""`tensor[key]`, with NumPy's meaning, and other ways to pick elements, as slices and gathers."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cenote.errors import ArgumentError
from cenote.ops.indexing import Gather
from cenote.ops.movement import Slice
from cenote.runtime.arrays import as_array
from cenote.sizes import as_index, hint, length_of, sliced, span
from cenote.spec import INT64, Array, Shape
from cenote.tensor.core import TensorCore
from cenote.tensor.dispatch import apply, as_operand
from cenote.tensor.functions import where
from cenote.tensor.modes import tracer
from cenote.tensor.numbers import whole
from cenote.tensor.pieces import piece


class IndexingError(ArgumentError, IndexError):
    """Also what NumPy raises."""


@contextlib.contextmanager
def index_errors(shape: Shape) -> Iterator[None]:
    """Pass NumPy's complaint about a key on as cenote's."""
    try:
        yield
    except ArgumentError:
        raise
    except (IndexError, TypeError, ValueError) as error:
        raise IndexingError(f"cannot index a tensor of shape {shape}: {error}") from None


def select(x: Any, key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    is_basic = all(map(_is_basic, parts))
    parts = tuple(part if _is_basic(part) else _as_indices(part) for part in parts)
    with index_errors(x.shape):
        if is_basic:
            try:
                ranges, shape = _ranges(parts, x.shape)
            finally:  # NumPy checks the rest, and words the error
                np.broadcast_to(False, tuple(map(hint, x.shape)))[tuple(map(_hinted, parts))]
            return piece(Slice(ranges), x).reshape(shape)
        if len(parts) == 1 and parts[0].dtype.kind in "iu" and x.ndim:
            return apply(Gather(0), x, np.arange(len(x))[parts[0]])  # whole rows, as for a batch
        return apply(Gather(0), x.flatten(), _flat_positions(parts, x.shape))


def _is_basic(part: Any) -> bool:
    if isinstance(part, bool):
        return False
    return part is None or part is ... or isinstance(part, int | np.integer | slice)


def _as_indices(part: Any) -> Array:
    if isinstance(part, list) and not part:
        return np.zeros(0, np.int64)
    return np.asarray(part._data) if isinstance(part, TensorCore) else as_array(part, "the index")


def _hinted(part: Any) -> Any:
    return (
        slice(hint(part.start), hint(part.stop), part.step) if type(part) is slice else hint(part)
    )


def _ranges(parts: tuple[Any, ...], shape: Shape) -> tuple[tuple[range, ...], Shape]:
    """What a basic key keeps of each axis, and the result's shape."""
    gap = next((index for index, part in enumerate(parts) if part is ...), len(parts))
    named = sum(part is not None and part is not ... for part in parts)
    ranges: list[range] = []
    result = []
    for part in (*parts[:gap], *[slice(None)] * (len(shape) - named), *parts[gap + 1 :]):
        if part is None:
            result.append(1)
        elif isinstance(part, slice):
            ranges.append(sliced(shape[len(ranges)], part))
            result.append(length_of(ranges[-1]))
        else:
            position = as_index(part) + (shape[len(ranges)] if part < 0 else 0)
            if not 0 <= position < shape[len(ranges)]:  # here, so that a free size records it
                raise IndexError
            ranges.append(span(position, position + 1))
    return tuple(ranges), tuple(result)


def _flat_positions(parts: tuple[Any, ...], shape: Shape) -> Array:
    """Indexes a stretched ruler for each axis, so that the work is of the result's size."""
    positions = np.broadcast_to(np.int64(0), shape)[parts]
    for ruler, size in zip(np.indices(shape, sparse=True), shape, strict=True):
        positions = positions * size + np.broadcast_to(ruler, shape)[parts]
    return np.asarray(positions)


def split(x: Any, sizes: Any, axis: int) -> tuple[Any, ...]:
    length = x.shape[axis]
    if isinstance(sizes, list | tuple):
        stops = list(itertools.accumulate(whole(n, "split: sizes", 0) for n in sizes))
        if stops[-1:] != [length]:
            raise ArgumentError(
                f"split: {sizes=} does not fit axis {axis} of shape {x.shape}; "
                f"give sizes that add up to {length}"
            )
    else:
        step = whole(sizes, "split: sizes")
        stops = [*(step * n for n in range(1, -(-length // step))), length]
    bounds = itertools.pairwise([0, *stops])
    return tuple(piece(Slice.along(x.shape, axis, span(*pair)), x) for pair in bounds)


def gather(x: Any, axis: int, index: Any) -> Any:
    index, length = as_operand(index, "gather: index"), x.shape[axis]
    pairs = enumerate(zip(index.shape, x.shape, strict=False))
    too_long = any(n > size for i, (n, size) in pairs if i != axis)
    if index.dtype.kind not in "iu" or index.ndim != x.ndim or too_long:
        raise IndexingError(
            f"gather: index is {index.dtype} of shape {index.shape}; give integers with the axes "
            f"of shape {x.shape}, and no longer than those except on axis {axis}"
        )
    strides = [math.prod(x.shape[i + 1 :]) for i in range(x.ndim)]
    rulers = enumerate(np.indices(index.shape, INT64, sparse=True))
    starts = sum((ruler * strides[i] for i, ruler in rulers if i != axis), np.int64(0))
    if tracer.get() and isinstance(index, TensorCore):  # a wrong one must fail when the model runs
        wide: Any = index
        wide = wide.astype(INT64)
        places = where((wide >= 0) & (wide < length), wide * strides[axis] + starts, x.numel())
    else:
        values = _as_indices(index)
        if (wrong := values[(values < 0) | (values >= length)]).size:
            raise IndexingError(
                f"gather: index holds {wrong[0]}, but axis {axis} of shape {x.shape} has "
                f"positions from 0 to {length - 1}; use those"
            )
        places = values.astype(INT64) * strides[axis] + starts
    return apply(Gather(0), x.flatten(), places)
