"""Ops that read or write by position, or find positions."""

import math
from collections.abc import Sequence

import numpy as np

from cenote.frontends.onnx.container import dtype_of
from cenote.frontends.onnx.converters.movement import concat, sliced
from cenote.frontends.onnx.converters.operands import (
    Numbers,
    axis_of,
    build,
    counting,
    int64,
    integers,
    number,
    require,
    require_choice,
    reshaped,
)
from cenote.frontends.onnx.converters.table import converts
from cenote.frontends.onnx.converters.windows import forward_window
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.arithmetic import Add, Floor, Maximum, Minimum, Mod, Mul
from cenote.ops.elementwise import Binary
from cenote.ops.indexing import (
    ArgMax,
    ArgMin,
    Gather,
    GatherElements,
    Ravel,
    ScatterAdd,
    ScatterElements,
    TopK,
)
from cenote.sizes import span
from cenote.spec import FLOAT64, INT64, DType, is_float


@converts("Gather")
def gather(x: Term, indices: Term, *, axis: int) -> Term:
    op = Gather(axis_of(axis, x.ndim))
    shape, size = op.infer(x.spec, indices.spec).shape, x.shape[op.axis]
    if isinstance(indices, Constant) and indices.spec.size:
        positions = op.checked(indices.array(), size).ravel()
        first, last, steps = int(positions[0]), int(positions[-1]), np.diff(positions)
        step = int(steps[0]) if steps.size else 1
        # As `x[:, 0]` is exported. A slice reads no indices.
        if step and (steps == step).all() and (first < 0) == (last < 0):
            origin = size if first < 0 else 0
            kept = span(origin + first, origin + last + step, step)
            return reshaped(sliced(x, {op.axis: kept}), shape)
    return build(op, x, indices)


@converts("GatherElements")
def gather_elements(x: Term, indices: Term, *, axis: int) -> Term:
    axis = axis_of(axis, x.ndim)
    used = {other: span(indices.shape[other]) for other in _narrower(x, indices, axis)}
    return build(GatherElements(axis), sliced(x, used), indices)


def _narrower(x: Term, indices: Term, axis: int) -> list[int]:
    """The other axes on which the indices cover only the start of `x`."""
    pairs = enumerate(zip(indices.shape, x.shape, strict=False))
    return [other for other, (used, size) in pairs if other != axis and used < size]


def _without(y: Term, axis: int, keepdims: int) -> Term:
    return y if keepdims else y.reshape(y.shape[:axis] + y.shape[axis + 1 :])


@converts("ArgMax")
def arg_max(x: Term, *, axis: int, keepdims: int, select_last_index: int = 0) -> Term:
    axis = axis_of(axis, x.ndim)
    return _without(x.apply(ArgMax(axis, bool(select_last_index))), axis, keepdims)


@converts("ArgMin")
def arg_min(x: Term, *, axis: int, keepdims: int, select_last_index: int = 0) -> Term:
    axis = axis_of(axis, x.ndim)
    return _without(x.apply(ArgMin(axis, bool(select_last_index))), axis, keepdims)


@converts("TopK", ignoring=["sorted"])
def top_k(x: Term, k: Numbers, *, axis: int, largest: int = 1) -> tuple[Term, ...]:
    return x.apply_all(TopK(axis_of(axis, x.ndim), number(k, "k"), bool(largest)))


@converts("Hardmax")
def hardmax(x: Term, *, axis: int, opset: int) -> Term:
    axis = axis_of(axis, x.ndim)
    rows = x if opset >= 13 else x.reshape((*x.shape[:axis], math.prod(x.shape[axis:])))
    hits = rows.apply(ArgMax(axis)).equals(counting(rows.shape[axis], axis, rows.ndim))
    return hits.astype(x.dtype).reshape(x.shape)


def _rows(x: Term, indices: Term, batch_dims: int) -> tuple[Term, Term]:
    """`x` as (batches, rows, width), and for each element that `indices` pick, its row."""
    depth = batch_dims + sum(indices.shape[-1:])
    fits = 0 <= batch_dims < indices.ndim and depth <= x.ndim
    if not (fits and x.shape[:batch_dims] == indices.shape[:batch_dims]):
        require(False, f"indices of shape {indices.shape} do not fit {x.shape}, {batch_dims=}")
    parts = x.shape[:batch_dims], x.shape[batch_dims:depth], x.shape[depth:]
    batches, _, width = shape = tuple(map(math.prod, parts))
    count = math.prod(indices.shape[batch_dims:-1])
    rows = reshaped(build(Ravel(batch_dims, parts[1]), indices), (batches, count, 1))
    return reshaped(x, shape), rows.broadcast_to((batches, count, width))


@converts("GatherND")
def gather_nd(x: Term, indices: Term, *, batch_dims: int = 0) -> Term:
    table, rows = _rows(x, indices, batch_dims)
    shape = (*indices.shape[:-1], *x.shape[batch_dims + indices.shape[-1] :])
    return table.apply(GatherElements(1), rows).reshape(shape)


REDUCTIONS: dict[str, Binary | None] = {
    "none": None,
    "add": Add(),
    "mul": Mul(),
    "max": Maximum(),
    "min": Minimum(),
}


@converts("ScatterElements", "Scatter")
def scatter_elements(
    x: Term, indices: Term, updates: Term, *, axis: int, reduction: str = "none"
) -> Term:
    require_choice(reduction, (*REDUCTIONS, "mean"), "reduction")
    axis = axis_of(axis, x.ndim)
    for other in _narrower(x, indices, axis):
        edge = indices.shape[other]
        used, rest = (sliced(x, {other: r}) for r in (span(edge), span(edge, x.shape[other])))
        used = scatter_elements(used, indices, updates, axis=axis, reduction=reduction)
        return concat(used, rest, axis=other)
    if reduction != "mean":
        return x.apply(ScatterElements(axis, REDUCTIONS[reduction]), indices, updates)
    adding, one = ScatterElements(axis, Add()), Constant(np.ones((), FLOAT64))
    shares = one.broadcast_to(x.shape).apply(adding, indices, one.broadcast_to(updates.shape))
    mean = x.astype(FLOAT64).apply(adding, indices, updates.astype(FLOAT64)) / shares
    return (mean if is_float(x.dtype) else mean.apply(Floor())).astype(x.dtype)


@converts("ScatterND")
def scatter_nd(x: Term, indices: Term, updates: Term, *, reduction: str = "none") -> Term:
    table, rows = _rows(x, indices, 0)
    y = scatter_elements(table, rows, updates.reshape(rows.shape), axis=1, reduction=reduction)
    return y.reshape(x.shape)


def _on_axis(vector: Term, axis: int, ndim: int) -> Term:
    return vector.astype(INT64).reshape((vector.spec.size, *[1] * (ndim - axis - 1)))


@converts("TensorScatter")
def tensor_scatter(
    cache: Term, update: Term, starts: Term | None = None, *, axis: int, mode: str
) -> Term:
    require_choice(mode, ("linear", "circular"), "mode")
    axis = axis_of(axis, cache.ndim)
    places = counting(update.shape[axis], axis, cache.ndim)
    places = places + _on_axis(starts, 0, cache.ndim) if starts else places
    places = places.apply(Mod(), int64(cache.shape[axis])) if mode == "circular" else places
    return cache.apply(ScatterElements(axis), places.broadcast_to(update.shape), update)


@converts("ReverseSequence")
def reverse_sequence(x: Term, lengths: Term, *, batch_axis: int, time_axis: int) -> Term:
    require({batch_axis, time_axis} == {0, 1} and x.ndim > 1, "its axes must be the first two")
    steps, ends = (
        counting(x.shape[time_axis], time_axis, x.ndim),
        _on_axis(lengths, batch_axis, x.ndim),
    )
    sources = (ends - 1 - steps).where(steps < ends, steps)
    return x.apply(GatherElements(time_axis), sources.broadcast_to(x.shape))


@converts("OneHot")
def one_hot(
    indices: Term, depth: Numbers, values: Term, *, axis: int, dtypes: Sequence[DType]
) -> Term:
    size, axis = int(number(depth, "depth")), axis_of(axis, indices.ndim + 1)
    require(size > 0 and values.shape == (2,), f"it needs a depth over 0, not {size}, and 2 values")
    chosen = indices.astype(INT64).reshape((*indices.shape[:axis], 1, *indices.shape[axis:]))
    hits = (chosen + size).where(chosen < 0, chosen).equals(counting(size, axis, chosen.ndim))
    off, on = (sliced(values, {0: range(i, i + 1)}) for i in (0, 1))
    return on.where(hits, off).astype(dtypes[2])


@converts("EyeLike")
def eye_like(x: Term, *, k: int, dtypes: Sequence[DType], dtype: int = 0) -> Term:
    require(x.ndim == 2, f"the input has shape {x.shape}; it needs 2 axes")
    rows, columns = (counting(size, axis, 2) for axis, size in enumerate(x.shape))
    return (columns - rows).equals(k).astype(dtype_of(dtype, "the result") if dtype else dtypes[0])


@converts("Col2Im")
def columns_to_image(
    x: Term,
    image_shape: Numbers,
    block_shape: Numbers,
    *,
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
) -> Term:
    """The blocks are added into place, an axis at a time."""
    sizes, kernel = integers(image_shape, "image_shape"), integers(block_shape, "block_shape")
    image = x.lift(0).broadcast_to((1, 1, *sizes))
    window, rank = forward_window(image, kernel, strides, pads, dilations, ""), len(sizes)
    lengths, taps = [axis.length for axis in window], math.prod(kernel)
    if not (x.ndim == 3 and x.shape[1] % taps == 0 and x.shape[2] == math.prod(lengths)):
        require(False, f"shape {x.shape} does not hold {lengths} blocks of {kernel}")
    y = x.reshape((x.shape[0], x.shape[1] // taps, *kernel, *lengths))
    y = y.transpose((0, 1, *(2 + i + half for i in range(rank) for half in (0, rank))))
    for index, axis in enumerate(window, 2):
        cells = (
            counting(axis.kernel, 0, 2) * axis.dilation + counting(axis.length, 1, 2) * axis.stride
        )
        y = y.apply(ScatterAdd(index, axis.before + axis.size + axis.after), cells)
        y = sliced(y, {index: span(axis.before, axis.before + axis.size)})
    return y
