"""Choosing, stacking and making values. Arrays in give arrays out, and any tensor a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cenote.backends.devices import place
from cenote.errors import ArgumentError, UnsupportedError
from cenote.ops.activation import Clip
from cenote.ops.arithmetic import Maximum, Minimum
from cenote.ops.logic import Cast, Equal, Where
from cenote.ops.movement import Broadcast, Concat
from cenote.spec import INT64, Spec
from cenote.tensor.arguments import promote, resolve_axis, resolve_dtype
from cenote.tensor.core import TensorCore
from cenote.tensor.dispatch import apply, as_operand
from cenote.tensor.modes import tracer
from cenote.tensor.numbers import is_real, whole
from cenote.tensor.spellings import takes_dim

__all__ = ["maximum", "minimum", "one_hot", "stack", "where", "zeros_like"]


def where(condition: Any, a: Any, b: Any, *, device: str | None = None) -> Any:
    """`a` where `condition` holds, and `b` elsewhere. All three broadcast."""
    return apply(Where(), as_operand(condition, "where: condition"), *promote(a, b), device=device)


def maximum(a: Any, b: Any, *, device: str | None = None) -> Any:
    """The larger of each pair. NaN wins, and equals share the gradient."""
    return apply(Maximum(), *promote(a, b), device=device)


def minimum(a: Any, b: Any, *, device: str | None = None) -> Any:
    """The smaller of each pair. NaN wins, and equals share the gradient."""
    return apply(Minimum(), *promote(a, b), device=device)


def clamped(x: Any, low: Any, high: Any) -> Any:
    """As PyTorch's `clamp`: a value at a bound keeps the gradient, and `high` wins over `low`."""
    if low is None and high is None:
        raise ArgumentError("clamp: min and max are both None; give one of them, or both")
    x = promote(x, *(bound for bound in (low, high) if bound is not None))[0]
    limits = -np.inf if low is None else low, np.inf if high is None else high
    if all(map(is_real, limits)) and limits[0] <= limits[1]:
        least, most = (np.asarray(limit).item() for limit in limits)
        return apply(Clip(least, most, inclusive=True), x)
    x = x if low is None else where((x >= low) | (x != x), x, low)
    return x if high is None else where((x <= high) | (x != x), x, high)


@takes_dim
def stack(arrays: Sequence[Any], axis: int = 0, *, device: str | None = None) -> Any:
    """Arrays or tensors of one shape, joined along a new axis."""
    if not isinstance(arrays, list | tuple) or not arrays:
        given = "empty" if isinstance(arrays, list | tuple) else f"a {type(arrays).__name__}"
        raise ArgumentError(f"stack: arrays is {given}; pass a list of one array or more")
    parts = promote(*arrays)
    shape = parts[0].shape
    if others := [x.shape for x in parts if x.shape != shape]:
        raise ArgumentError(
            f"stack: arrays holds shapes {shape} and {others[0]}; give them one shape, "
            "or join them along an axis that they have with cenote.concat"
        )
    axis = resolve_axis(axis, len(shape) + 1, "stack: axis")
    rows = [x.reshape((*shape[:axis], 1, *shape[axis:])) for x in parts]
    return apply(Concat(axis), *rows, device=device)


def one_hot(labels: Any, num_classes: int = -1, *, device: str | None = None) -> Any:
    """int64 rows on a new last axis, with 1 at each label. -1 classes means as many as occur."""
    labels = as_operand(labels, "one_hot: labels")
    if labels.dtype.kind not in "iu":
        raise ArgumentError(f"one_hot: labels is {labels.dtype}; pass class numbers as integers")
    count = None if num_classes == -1 else whole(num_classes, "one_hot: num_classes")
    if not tracer.get():
        values = np.asarray(labels._data if isinstance(labels, TensorCore) else labels)
        count = count or int(values.max(initial=0)) + 1
        if (wrong := values[(values < 0) | (values >= count)]).size:
            raise ArgumentError(
                f"one_hot: labels holds {wrong[0]}; use labels from 0 to {count - 1}"
            )
    elif count is None:
        raise UnsupportedError("compile: one_hot cannot see the labels; pass num_classes")
    column = labels.astype(INT64).reshape((*labels.shape, 1))
    hot = apply(Equal(), column, np.arange(count, dtype=INT64), device=device)
    return apply(Cast(INT64), hot, device=device)


def zeros_like(x: Any, *, dtype: Any = None, requires_grad: bool = False) -> Any:
    """Zeros with the shape of `x`, on its device, and of its dtype unless another is given."""
    x = as_operand(x, "zeros_like: x")
    spec = Spec(x.shape, x.dtype if dtype is None else resolve_dtype(dtype, "zeros_like: dtype"))
    if not isinstance(x, TensorCore):
        if requires_grad:
            raise ArgumentError("zeros_like: requires_grad=True needs a tensor; pass Tensor(x)")
        return np.zeros(*spec)
    if active := tracer.get():  # one zero, spread: a saved model then takes any batch
        zero = x._holding(np.zeros((), spec.dtype), Spec((), spec.dtype), "cpu")
        return active.apply_all(Broadcast(spec.shape), [zero])[0]
    zeros = x._holding(place(np.zeros(*spec), x.device), spec, x.device)
    return zeros.requires_grad_(requires_grad)
