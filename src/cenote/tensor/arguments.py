"""From NumPy-style axes, shapes and mixed operands to what ops take."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from cenote.errors import ArgumentError
from cenote.ops.free import LITERAL_DTYPES, as_dtype
from cenote.ops.logic import Cast
from cenote.sizes import as_index, hint, is_free, pinned
from cenote.spec import ALL_DTYPES, BOOL, FLOAT32, INT64, DType, Shape, is_float
from cenote.tensor.dispatch import apply, as_operand
from cenote.tensor.modes import tracer

Axes: TypeAlias = int | Sequence[int] | None

_NUMBERS = (bool, int, float)


def integers(values: Any, name: str) -> tuple[int, ...]:
    """A tuple from `n`, `(n, m)` or `((n, m),)`, the last being how `f((n, m))` gets `*args`."""
    items = values if isinstance(values, tuple | list | range) else (values,)
    if len(items) == 1 and isinstance(items[0], tuple | list | range):
        items = items[0]
    try:
        return tuple(map(as_index, items))
    except TypeError:
        raise ArgumentError(f"{name}={values!r} is not made of whole numbers; use ints") from None


def resolve_axes(axes: Axes, ndim: int, name: str) -> tuple[int, ...]:
    """Axes counted from 0, in the order given. None means all."""
    if axes is None:
        return tuple(range(ndim))
    given = integers(axes, name)
    resolved = tuple(axis % ndim for axis in given if -ndim <= axis < ndim)
    if len(set(resolved)) < len(given):
        raise ArgumentError(
            f"{name}={axes!r} does not fit an input of {ndim} axes; "
            f"use distinct axes from {-ndim} to {ndim - 1}"
        )
    return resolved


def resolve_axis(axis: int, ndim: int, name: str) -> int:
    if not hasattr(axis, "__index__"):
        raise ArgumentError(f"{name}={axis!r} is not one axis; use an int")
    return resolve_axes(axis, ndim, name)[0]


def resolve_shape(shape: Any, size: int) -> Shape:
    """A shape with its -1 worked out. `Reshape` reports one that does not fit."""
    sizes = integers(shape, "reshape: shape")
    known = -math.prod(sizes)
    if sizes.count(-1) == 1 and known > 0 and size % known == 0:
        return tuple(size // known if n == -1 else n for n in sizes)
    return sizes


def resolve_dtype(dtype: Any, name: str) -> DType:
    try:
        resolved: DType | None = None if dtype is None else np.dtype(dtype)
    except TypeError:
        resolved = None
    if resolved is None or resolved.name not in ALL_DTYPES:
        raise ArgumentError(f"{name}={dtype!r} is unknown; use one of {', '.join(ALL_DTYPES)}")
    return resolved.newbyteorder("=")


def promote(*operands: Any, floats: bool = False) -> list[Any]:
    """The operands in one dtype. Python's numbers and lists, and integers, never widen a float."""
    values = [x.item() if isinstance(x, np.generic) else hint(x) for x in operands]
    values = [x if type(x) in _NUMBERS else as_operand(x, "operand") for x in values]
    pairs = zip(values, operands, strict=True)
    dtypes = [
        FLOAT32 if isinstance(given, list | tuple) and is_float(x.dtype) else x.dtype
        for x, given in pairs
        if type(x) not in _NUMBERS
    ]
    if wide := [dtype for dtype in dtypes if is_float(dtype)]:
        common = max(wide, key=lambda dtype: dtype.itemsize)
    elif floats or any(type(x) is float for x in values):
        common = FLOAT32
    else:
        common = np.result_type(BOOL, *dtypes)
        common = INT64 if common.kind == "b" and int in map(type, values) else common
    pairs = zip(values, operands, strict=True)
    return [_free(given, common) if is_free(given) else _converted(x, common) for x, given in pairs]


def _free(number: Any, dtype: DType) -> Any:
    """While tracing, a size stays free as an operand too."""
    if (active := tracer.get()) and dtype in LITERAL_DTYPES:
        with contextlib.suppress(OverflowError):
            return active.number(as_dtype(number, dtype), dtype)
    return _converted(pinned(number), dtype)


def _converted(x: Any, dtype: DType) -> Any:
    if type(x) in _NUMBERS:
        try:
            return np.array(x, dtype)
        except OverflowError:
            raise ArgumentError(f"{x} does not fit {dtype}; convert with astype() first") from None
    if x.dtype == dtype:
        return x
    return x.astype(dtype) if isinstance(x, np.ndarray) else apply(Cast(dtype), x)
