"""Constants, shapes and control flow: what is settled when the plan is made."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from cenote.frontends.onnx.converters.operands import (
    Numbers,
    axes_of,
    build,
    channels_first,
    channels_last,
    counting,
    int64,
    integers,
    number,
    require,
    reshaped,
)
from cenote.frontends.onnx.converters.random import draws
from cenote.frontends.onnx.converters.table import converts
from cenote.graph import Constant, Value
from cenote.ops import Term
from cenote.ops.movement import Broadcast, Reshape, Transpose
from cenote.sizes import is_free, most, surely
from cenote.spec import FLOAT32, FLOAT64, INT64, Shape, Spec, is_float
from cenote.support.limits import require_memory

Branch = TypeVar("Branch")


@converts("Constant")
def constant(
    *,
    value: Term | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
) -> Term:
    if value is not None:
        return value
    if (whole := value_ints if value_int is None else value_int) is not None:
        return int64(whole)
    real = value_floats if value_float is None else value_float
    require(real is not None, "it has no value")
    return Constant(np.array(real, FLOAT32))


@converts("ConstantOfShape")
def constant_of_shape(shape: Numbers, *, value: Term | None = None) -> Term:
    fill = Constant(np.zeros((), FLOAT32)) if value is None else reshaped(value, ())
    return build(Broadcast(integers(shape, "the shape")), fill)


@converts("Range", ignoring=["stash_type"])
def arange(start: Numbers, limit: Numbers, delta: Numbers) -> Term:
    assert isinstance(start, Term)
    first, stop, step = number(start, "start"), number(limit, "limit"), number(delta, "delta")
    require(step != 0, "delta=0 never reaches the limit")
    count = math.ceil((stop - first) / step) if is_float(start.dtype) else -((first - stop) // step)
    count, wide = most(count, 0), FLOAT64 if is_float(start.dtype) else INT64
    require_memory(Spec((count,), wide), "its result")
    if any(map(is_free, (count, first, step))):
        steps: Term = counting(count, 0, 1, wide) * step + first
        return steps.astype(start.dtype)
    values = np.arange(count, dtype=wide)
    values *= step
    values += first
    return Constant(values.astype(start.dtype, copy=False))


@converts("Shape")
def shape_of(x: Term, *, start: int = 0, end: int | None = None) -> Term:
    return int64(x.shape[start:end])


@converts("Size")
def size_of(x: Term) -> Term:
    return int64(x.spec.size)


@converts("If")
def choose(condition: Numbers, *, then_branch: Branch, else_branch: Branch) -> Branch:
    return then_branch if number(condition, "the condition") else else_branch


@converts("Identity")
def identity(x: Term) -> Term:
    return x


@converts("Dropout")
def dropout(
    x: Term,
    ratio: Numbers = None,
    training_mode: Numbers = None,
    *,
    seed: int | None = None,
    opset: int,
) -> list[Term]:
    rate = number(ratio, "ratio", 0.5) if number(training_mode, "training_mode", False) else 0
    if rate == 0:
        one = Constant(np.ones((), bool if opset >= 10 else x.dtype))
        return [x, build(Broadcast(x.shape), one)]
    if seed is None:
        mask: Term = draws(x.shape, None) >= rate
    else:  # ONNX's own implementation draws this same mask on every run
        mask = Constant(np.asarray(np.random.RandomState(seed).uniform(size=x.shape) >= rate))
    return [(x / (1 - rate)).where(mask, 0), mask]


def _channel_shuffle(x: Term, shape: Shape) -> Term | None:
    """ShuffleNet's Reshape, Transpose and Reshape, with channels last like their neighbours."""
    swap = x.node if isinstance(x, Value) else None
    split = swap.inputs[0].node if swap and swap.op == Transpose((0, 2, 1, 3, 4)) else None
    if not (split and isinstance(split.op, Reshape) and surely(split.inputs[0].shape, shape)):
        return None
    n, groups, size, h, w = split.op.shape
    if shape != (n, groups * size, h, w):
        return None
    grouped = channels_last(split.inputs[0]).reshape((n, h, w, groups, size))
    return channels_first(grouped.transpose((0, 1, 2, 4, 3)).reshape((n, h, w, groups * size)))


@converts("Reshape")
def reshape(x: Term, shape: Numbers, *, allowzero: int = 0) -> Term:
    asked = integers(shape, "the shape")
    copies = {} if allowzero else dict(enumerate(x.shape))
    sizes = [copies.get(axis, 0) if size == 0 else size for axis, size in enumerate(asked)]
    if sizes.count(-1) == 1 and (others := -math.prod(sizes)) > 0 and x.spec.size % others == 0:
        sizes[sizes.index(-1)] = x.spec.size // others
    require(
        all(size >= 0 for size in sizes) and math.prod(sizes) == x.spec.size,
        f"an input of shape {x.shape} does not fit the shape {asked}; "
        "use an input size that the model was exported for",
    )
    return _channel_shuffle(x, tuple(sizes)) or reshaped(x, sizes)


@converts("Flatten")
def flatten(x: Term, *, axis: int) -> Term:
    require(abs(axis) <= x.ndim, f"axis={axis} is out of range for shape {x.shape}")
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def squeeze(x: Term, axes: Numbers = None) -> Term:
    dropped = axes_of(axes, x.ndim) or [axis for axis, size in enumerate(x.shape) if size == 1]
    require(
        all(x.shape[axis] == 1 for axis in dropped),
        f"axes={dropped} of shape {x.shape} must have size 1; check the input's size",
    )
    return reshaped(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@converts("Unsqueeze")
def unsqueeze(x: Term, axes: Numbers = None) -> Term:
    ndim = x.ndim + len(integers(axes, "axes"))
    added, sizes = set(axes_of(axes, ndim)), iter(x.shape)
    return reshaped(x, [1 if axis in added else next(sizes) for axis in range(ndim)])
