"""Ops that read by position, or find positions."""

import math

import numpy as np

from cenote.errors import UnsupportedError
from cenote.frontends.onnx.converters.movement import sliced
from cenote.frontends.onnx.converters.operands import (
    Numbers,
    axis_of,
    build,
    int64,
    known,
    number,
    require,
    require_choice,
    reshaped,
)
from cenote.frontends.onnx.converters.table import converts
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.arithmetic import Add, Floor, Maximum, Minimum, Mul
from cenote.ops.base import inverse
from cenote.ops.indexing import ArgMax, ArgMin, Gather, TopK, axis_first, flat_positions
from cenote.ops.logic import Not
from cenote.spec import FLOAT64, INT64, Spec, is_float
from cenote.support.limits import require_memory


@converts("Gather")
def gather(x: Term, indices: Term, *, axis: int) -> Term:
    op = Gather(axis_of(axis, x.ndim))
    shape, size = op.infer(x.spec, indices.spec).shape, x.shape[op.axis]
    if isinstance(indices, Constant) and indices.spec.size:
        positions = op.checked(indices.array(), size).ravel() % size
        steps = np.diff(positions)
        step = int(steps[0]) if steps.size else 1
        if step and (steps == step).all():  # as `x[:, 0]` is exported; a slice reads no indices
            kept = range(positions[0], positions[-1] + step, step)
            return reshaped(sliced(x, {op.axis: kept}), shape)
    return build(op, x, indices)


@converts("GatherElements")
def gather_elements(x: Term, indices: Term, *, axis: int) -> Term:
    order = axis_first(x.ndim, axis_of(axis, x.ndim))
    x, indices = x.transpose(order), indices.transpose(order)
    require(
        all(a <= b for a, b in zip(indices.shape[1:], x.shape[1:], strict=True)),
        f"the indices are larger than the input off axis={axis}",
    )
    flat = x.reshape((x.spec.size,)).apply(Gather(0), flat_positions(indices, x.shape))
    return flat.transpose(inverse(order))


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
    return x.apply_all(TopK(axis_of(axis, x.ndim), int(number(k, "k")), bool(largest)))


def _counting(size: int, axis: int, ndim: int) -> Term:
    require_memory(Spec((size,), INT64), "its result")
    return int64(np.arange(size).reshape(size, *[1] * (ndim - axis - 1)))


@converts("Hardmax")
def hardmax(x: Term, *, axis: int, opset: int) -> Term:
    axis = axis_of(axis, x.ndim)
    rows = x if opset >= 13 else x.reshape((*x.shape[:axis], math.prod(x.shape[axis:])))
    hits = rows.apply(ArgMax(axis)).equals(_counting(rows.shape[axis], axis, rows.ndim))
    return hits.astype(x.dtype).reshape(x.shape)


@converts("GatherND")
def gather_nd(x: Term, indices: Term, *, batch_dims: int = 0) -> Term:
    depth = batch_dims + indices.shape[-1]
    require(
        0 <= batch_dims < indices.ndim and depth <= x.ndim,
        f"indices of shape {indices.shape} with batch_dims={batch_dims} do not fit {x.shape}",
    )
    rows, indices = math.prod(x.shape[:depth]), indices.astype(INT64)
    position, outside = int64(0), Constant(np.array(False))
    for axis, size in enumerate(x.shape[:depth]):
        if axis < batch_dims:
            index = _counting(size, axis, indices.ndim)
        else:
            column = axis - batch_dims
            index = sliced(indices, {indices.ndim - 1: range(column, column + 1)})
            outside = outside | (index < -size) | (index < size).apply(Not())
        position = position * size + (index + size).where(index < 0, index)
    flat = int64(rows).where(outside, position).reshape(indices.shape[:-1])  # so Gather raises
    return x.reshape((rows, *x.shape[depth:])).apply(Gather(0), flat)


_COMBINERS = {"add": Add(), "mul": Mul(), "max": Maximum(), "min": Minimum()}
_MOST_REPEATS = 64  # each costs a pass over the whole tensor


@converts("ScatterND")
def scatter_nd(x: Term, indices: Term, updates: Term, *, reduction: str = "none") -> Term:
    """PyTorch exports `x[..., :2] = y` so. With known indices, each row can gather its update."""
    require_choice(reduction, ("none", "mean", *_COMBINERS), "reduction")
    sizes, row = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    require_memory(Spec(sizes, INT64), "its table")
    count = math.prod(indices.shape[:-1])
    columns = known(indices, "indices", math.inf).reshape(count, len(sizes)).T
    targets = np.zeros(count, INT64)
    for axis, (column, size) in enumerate(zip(columns, sizes, strict=True)):
        targets = targets * size + Gather(axis).checked(column, size) % size
    updates, pending = updates.reshape((count, *row)), np.arange(count)
    if reduction == "mean":
        shares = np.bincount(targets, minlength=math.prod(sizes)) + 1
        total = scatter_nd(x.astype(FLOAT64), indices, updates.astype(FLOAT64), reduction="add")
        mean = total / Constant(shares.reshape(sizes + (1,) * len(row)).astype(FLOAT64))
        return (mean if is_float(x.dtype) else mean.apply(Floor())).astype(x.dtype)
    for _ in range(_MOST_REPEATS):
        if not pending.size:
            return x
        sources = np.full(math.prod(sizes), -1)
        np.maximum.at(sources, targets[pending], pending)
        new = updates.apply(Gather(0), int64(sources.reshape(sizes)))
        hit = Constant((sources >= 0).reshape(sizes + (1,) * len(row)))
        if reduction == "none":
            return new.where(hit, x)
        x = x.apply(_COMBINERS[reduction], new).where(hit, x)
        pending = np.setdiff1d(pending, sources)
    raise UnsupportedError(f"it updates one place {_MOST_REPEATS} times or more")
