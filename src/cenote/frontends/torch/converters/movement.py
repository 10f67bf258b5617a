"""Ops that make tensors, or move their elements."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from cenote.frontends.torch.converters.table import as_term, axes_of, converts, without
from cenote.graph import Constant, apply
from cenote.ops import Term
from cenote.ops.free import Counting
from cenote.ops.movement import Concat, Embed, Pad, Slice
from cenote.sizes import is_free, least, length_of, most, pinned, span, surely
from cenote.spec import INT64, DType, Shape

_END = 2**63 - 1  # how ATen spells an open end


@converts("full")
def full(size: Sequence[int], value: Any, *, dtype: DType) -> Term:
    return as_term(value, dtype).broadcast_to(size)


@converts("full_like", "empty_like")
def full_like(x: Term, value: Any = 0, *, dtype: DType) -> Term:
    return full(x.shape, value, dtype=dtype)


@converts("empty", "empty_strided", "empty_permuted")
def empty(size: Sequence[int], layout: Any = None, *, dtype: DType) -> Term:
    return full(size, 0, dtype=dtype)


@converts("new_empty_strided")
def new_empty(like: Term, size: Sequence[int], stride: Any, *, dtype: DType) -> Term:
    return full(size, 0, dtype=dtype)


@converts("scalar_tensor")
def scalar_tensor(value: Any, *, dtype: DType) -> Term:
    return as_term(value, dtype)


@converts("arange")
def arange(*bounds: float, dtype: DType) -> Term:
    if not any(map(is_free, bounds)) or any(isinstance(n, float) for n in bounds):
        return Constant(np.arange(*map(pinned, bounds)))
    numbers = span(*bounds)  # type: ignore[arg-type]
    return as_term(0, INT64).apply(Counting(length_of(numbers))) * numbers.step + numbers.start


@converts("view", "_unsafe_view")
def view(x: Term, size: Sequence[int]) -> Term:
    known = math.prod(n for n in size if n >= 0)
    return x.reshape([n if n >= 0 else x.spec.size // known for n in size])


@converts("permute")
def permute(x: Term, dims: Sequence[int]) -> Term:
    return x.transpose([dim % x.ndim for dim in dims])


@converts("transpose", "t")
def transpose(x: Term, first: int = 0, second: int = -1) -> Term:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return x.transpose(order)


@converts("expand")
def expand(x: Term, size: Sequence[int], implicit: bool = False) -> Term:
    return x.broadcast_to([x.shape[i] if n < 0 else n for i, n in enumerate(size, -len(size))])


@converts("unsqueeze")
def unsqueeze(x: Term, dim: int) -> Term:
    axis = dim % (x.ndim + 1)
    return x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


@converts("squeeze")
def squeeze(x: Term, dims: int | Sequence[int] | None = None) -> Term:
    return without(x, [axis for axis in axes_of(dims, x) if dims != [] and x.shape[axis] == 1])


@converts("cat")
def cat(parts: Sequence[Term], dim: int = 0, *, dtype: DType) -> Term:
    parts = [x for x in parts if x.shape != (0,)] or parts  # those fit any shape
    first, *others = (x.astype(dtype) for x in parts)
    return first.apply(Concat(dim % first.ndim), *others) if others else first


def _bounds(size: int, start: int | None, end: int | None) -> tuple[int, int]:
    def place(index: int) -> int:
        return size if index == _END else most(index + size, 0) if index < 0 else least(index, size)

    first = 0 if start is None else place(start)
    return first, most(place(_END if end is None else end), first)


def _cut(shape: Shape, dim: int, start: int | None, end: int | None, step: int) -> Slice:
    return Slice.along(shape, dim % len(shape), span(*_bounds(shape[dim], start, end), step))


@converts("slice")
def sliced(
    x: Term, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Term:
    if step == 1 and surely(_bounds(x.shape[dim], start, end), (0, x.shape[dim])):
        return x
    return x.apply(_cut(x.shape, dim, start, end, step))


@converts("slice_backward")
def slice_backward(dy: Term, size: Shape, dim: int, start: int, end: int, step: int) -> Term:
    if surely(dy.shape, tuple(size)):
        return dy
    if step != 1:
        return dy.apply(Embed(_cut(size, dim, start, end, step).ranges, tuple(size)))
    first, last = _bounds(size[dim], start, end)
    pads = [(0, 0)] * dy.ndim
    pads[dim] = (first, size[dim] - last)
    return dy.apply(Pad(tuple(pads)))


@converts("slice_scatter")
def slice_scatter(
    x: Term, source: Term, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Term:
    if step == 1:
        first, last = _bounds(x.shape[dim], start, end)
        parts = [sliced(x, dim, 0, first), source, sliced(x, dim, last)]
        return cat([part for part in parts if part.shape[dim]] or [x], dim, dtype=x.dtype)
    placed = Embed(_cut(x.shape, dim, start, end, step).ranges, x.shape)
    inside = apply(placed, Constant(np.ones((), bool)).broadcast_to(source.shape))
    return source.astype(x.dtype).apply(placed).where(inside, x)


@converts("select")
def select(x: Term, dim: int, index: int) -> Term:
    start = index + x.shape[dim] if index < 0 else index
    return without(sliced(x, dim, start, start + 1), [dim % x.ndim])


@converts("select_scatter")
def select_scatter(x: Term, source: Term, dim: int, index: int) -> Term:
    start = index + x.shape[dim] if index < 0 else index
    return slice_scatter(x, unsqueeze(source, dim), dim, start, start + 1)


@converts("split_with_sizes")
def split(x: Term, sizes: Sequence[int], dim: int = 0) -> list[Term]:
    edges = itertools.accumulate(sizes, initial=0)
    return [sliced(x, dim, start, end) for start, end in itertools.pairwise(edges)]


@converts("flip")
def flip(x: Term, dims: Sequence[int]) -> Term:
    for axis in axes_of(dims, x) if dims else ():
        x = x.apply(Slice.along(x.shape, axis, span(x.shape[axis] - 1, -1, -1)))
    return x


@converts("roll")
def roll(x: Term, shifts: Sequence[int], dims: Sequence[int] = ()) -> Term:
    if not dims:
        return roll(x.reshape((x.spec.size,)), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        if edge := -shift % most(x.shape[dim], 1):
            x = cat([sliced(x, dim, edge), sliced(x, dim, 0, edge)], dim, dtype=x.dtype)
    return x


@converts("repeat")
def repeat(x: Term, repeats: Sequence[int]) -> Term:
    pairs = list(zip(repeats, (1,) * (len(repeats) - x.ndim) + x.shape, strict=True))
    x = x.reshape([n for _, size in pairs for n in (1, size)])
    return x.broadcast_to([n for pair in pairs for n in pair]).reshape([a * b for a, b in pairs])


Mode = Literal["constant", "reflect", "edge"]


def _padding(x: Term, pad: Sequence[int], mode: Mode, value: float = 0) -> tuple[Term, Pad]:
    """`x` less what negative pads take off, and the op that adds the others."""
    pads = [(0, 0)] * x.ndim
    for index, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        x = sliced(x, -1 - index, most(-before, 0), most(x.shape[-1 - index] + least(after, 0), 0))
        pads[-1 - index] = (most(before, 0), most(after, 0))
    return x, Pad(tuple(pads), mode, value)


def pad(mode: Mode, x: Term, pad: Sequence[int], value: float = 0) -> Term:
    x, op = _padding(x, pad, mode, value)
    return x if surely(op.pads, ((0, 0),) * x.ndim) else x.apply(op)


def pad_backward(mode: Mode, dy: Term, x: Term, pads: Sequence[int]) -> Term:
    inner, op = _padding(x, pads, mode)
    return pad("constant", op.gradient(dy, dy, inner)[0], [most(-n, 0) for n in pads])


converts("constant_pad_nd")(functools.partial(pad, "constant"))
_MODES: dict[str, Mode] = {"reflection": "reflect", "replication": "edge"}
for (_name, _mode), _rank in itertools.product(_MODES.items(), (1, 2, 3)):
    converts(f"{_name}_pad{_rank}d")(functools.partial(pad, _mode))
    converts(f"{_name}_pad{_rank}d_backward")(functools.partial(pad_backward, _mode))
