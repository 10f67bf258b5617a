"""Ops that read or write by position."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from cenote.frontends.torch.converters.movement import slice_scatter, sliced
from cenote.frontends.torch.converters.table import as_term, converts, lacks
from cenote.ops import Order, Term
from cenote.ops.arithmetic import Add
from cenote.ops.base import inverse
from cenote.ops.elementwise import Binary
from cenote.ops.indexing import Gather, GatherElements, ScatterAdd, ScatterElements
from cenote.ops.movement import Slice
from cenote.sizes import span, surely
from cenote.spec import BOOL, INT64, Shape


@converts("index_select")
def index_select(x: Term, dim: int, index: Term) -> Term:
    return x.apply(Gather(dim % x.ndim), index.reshape((index.spec.size,)))


@converts("embedding")
def embedding(weight: Term, indices: Term, *for_the_gradient: object) -> Term:
    past = indices.lift(weight.shape[0])  # PyTorch refuses a negative index here
    return weight.apply(Gather(0), past.where(indices < 0, indices))


def _corner(x: Term, shape: Shape) -> Term:
    return x if surely(x.shape, shape) else x.apply(Slice(tuple(map(span, shape))))


@converts("gather")
def gather(x: Term, dim: int, index: Term, sparse_grad: bool = False) -> Term:
    axis = dim % x.ndim
    x = _corner(x, (*index.shape[:axis], x.shape[axis], *index.shape[axis + 1 :]))
    return x.apply(GatherElements(axis), index)


def scatter(combine: Binary | None, x: Term, dim: int, index: Term, source: Any) -> Term:
    """The index may be smaller than both `x` and the source, which may be a number."""
    for axis, size in enumerate(index.shape):
        if axis != dim % x.ndim and size != x.shape[axis]:
            part = scatter(combine, sliced(x, axis, 0, size), dim, index, source)
            return slice_scatter(x, part, axis, 0, size)
    values = as_term(source, x.dtype)
    values = _corner(values, index.shape) if values.ndim else values.broadcast_to(index.shape)
    return x.apply(ScatterElements(dim % x.ndim, combine), index, values)


converts("scatter.src", "scatter.value")(functools.partial(scatter, None))
converts("scatter_add")(functools.partial(scatter, Add()))


class _Picking(NamedTuple):
    """Advanced indexing as `positions` along one `axis` of `flat`: `x`, transposed by `order`."""

    flat: Term
    axis: int
    positions: Term
    order: Order

    @classmethod
    def of(cls, x: Term, indices: Sequence[Term | None]) -> "_Picking":
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        lacks("with a mask", any(i.dtype.kind != "i" for i in given.values()))
        axes, rows = list(given), math.prod(x.shape[axis] for axis in given)
        axis = axes[0] if axes[-1] - axes[0] < len(axes) else 0  # apart, they go in front
        rest = [other for other in range(x.ndim) if other not in given]
        order, sizes = (*rest[:axis], *axes, *rest[axis:]), [x.shape[other] for other in rest]
        positions = given[axes[0]]
        if len(given) > 1:
            positions, outside = as_term(0, INT64), as_term(False, BOOL)
            for size, index in ((x.shape[a], i.astype(INT64)) for a, i in given.items()):
                outside = outside | (index < -size) | (index >= size)
                positions = positions * size + (index + size).where(index < 0, index)
            positions = positions.lift(rows).where(outside, positions)  # so that reading it fails
        flat = x.transpose(order).reshape((*sizes[:axis], rows, *sizes[axis:]))
        return cls(flat, axis, positions, order)


@converts("index", "_unsafe_index")
def index(x: Term, indices: Sequence[Term | None]) -> Term:
    flat, axis, positions, _ = _Picking.of(x, indices)
    return flat.apply(Gather(axis), positions)


@converts("index_put", "_unsafe_index_put")
def index_put(
    x: Term, indices: Sequence[Term | None], values: Term, accumulate: bool = False
) -> Term:
    *skipped, mask = indices
    if mask and mask.dtype == BOOL and not any(skipped) and values.spec.size == 1:
        mask = mask.reshape(mask.shape + (1,) * (x.ndim - len(skipped) - mask.ndim))
        value = values.reshape(()).astype(x.dtype)
        return (x + value if accumulate else value).where(mask, x)
    flat, axis, positions, order = _Picking.of(x, indices)
    values = values.astype(x.dtype).broadcast_to(
        Gather(axis).infer(flat.spec, positions.spec).shape
    )
    if accumulate:
        flat = flat + values.apply(ScatterAdd(axis, flat.shape[axis]), positions)
    else:
        flat = _overwritten(flat, axis, positions, values)
    return flat.reshape([x.shape[axis] for axis in order]).transpose(inverse(order))


def _overwritten(x: Term, axis: int, positions: Term, values: Term) -> Term:
    count, after = positions.spec.size, x.shape[axis + 1 :]
    values = values.reshape((*x.shape[:axis], count, *after))
    positions = positions.reshape((count, *[1] * len(after))).broadcast_to(values.shape)
    return x.apply(ScatterElements(axis), positions, values)
