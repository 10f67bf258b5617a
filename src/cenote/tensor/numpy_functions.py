"""NumPy's functions on a tensor that needs a gradient: ours keep it, and the others warn.

On any other tensor they work on its values, as on an array.
"""

import contextlib
import itertools
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from cenote.errors import ArgumentError
from cenote.ops import Op, activation, arithmetic
from cenote.ops.movement import Concat, Pad
from cenote.spec import Array, is_float
from cenote.tensor.arguments import promote, resolve_axes, resolve_axis
from cenote.tensor.callers import converter
from cenote.tensor.core import TensorCore
from cenote.tensor.dispatch import apply
from cenote.tensor.functions import clamped, stack, where
from cenote.tensor.modes import recording
from cenote.tensor.products import matmul


def _applying(op: Op) -> Callable[..., Any]:
    return lambda *operands: apply(op, *promote(*operands))


_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.absolute: abs,
    np.add: _applying(arithmetic.Add()),
    np.divide: _applying(arithmetic.Div()),
    np.exp: _applying(arithmetic.Exp()),
    np.fabs: abs,
    np.log: _applying(arithmetic.Log()),
    np.log1p: _applying(arithmetic.Log1p()),
    np.matmul: lambda a, b: matmul(*promote(a, b)),
    np.maximum: _applying(arithmetic.Maximum()),
    np.minimum: _applying(arithmetic.Minimum()),
    np.multiply: _applying(arithmetic.Mul()),
    np.negative: operator.neg,
    np.positive: lambda x: x.clone(),
    np.power: _applying(arithmetic.Pow()),
    np.reciprocal: lambda x: 1 / x,
    np.remainder: _applying(arithmetic.Mod()),
    np.sqrt: _applying(arithmetic.Sqrt()),
    np.square: lambda x: x * x,
    np.subtract: _applying(arithmetic.Sub()),
    np.tanh: _applying(activation.Tanh()),
}


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Any:
    parts = promote(*arrays)
    return apply(Concat(resolve_axis(axis, parts[0].ndim, "axis")), *parts)


def _dot(a: Any, b: Any) -> Any:
    a, b = promote(a, b)
    if b.ndim > 2:
        raise ArgumentError("this is no matmul")
    return matmul(a, b)


def _expand_dims(a: Any, axis: Any) -> Any:
    return a.reshape(np.expand_dims(np.broadcast_to(False, a.shape), axis).shape)


def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: float = 0) -> Any:
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise ArgumentError("cenote lacks this mode")
    pads = tuple(map(tuple, np.broadcast_to(pad_width, (array.ndim, 2)).tolist()))
    return apply(Pad(pads, mode, float(constant_values)), array)


def _splitting(function: Callable[..., Any]) -> Callable[..., Any]:
    def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
        parts = function(np.broadcast_to(False, ary.shape), indices_or_sections, axis)
        return list(ary.split([part.shape[axis] for part in parts], axis))

    return split


def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    first, second = resolve_axes((axis1, axis2), a.ndim, "axes")
    return a.permute([{first: second, second: first}.get(i, i) for i in range(a.ndim)])


def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    axis = resolve_axis(axis, arr.ndim, "axis")
    shape = [*arr.shape[:axis], np.shape(indices)[axis], *arr.shape[axis + 1 :]]
    return arr.gather(axis, np.broadcast_to(indices, shape))


def _spread(name: str) -> Callable[..., Any]:
    def spread(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
        return getattr(a, name)(axis, keepdims=keepdims, correction=ddof)

    return spread


# Each takes the arguments that cenote can serve, under NumPy's names.
_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.array_split: _splitting(np.array_split),
    np.broadcast_to: lambda array, shape: array.broadcast_to(shape),
    np.clip: lambda a, a_min=None, a_max=None, *, min=None, max=None: clamped(
        a, min if a_min is None else a_min, max if a_max is None else a_max
    ),
    np.concatenate: _concatenate,
    np.copy: lambda a: a.clone(),
    np.dot: _dot,
    np.expand_dims: _expand_dims,
    np.pad: _pad,
    np.ravel: lambda a: a.flatten(),
    np.split: _splitting(np.split),
    np.stack: stack,
    np.std: _spread("std"),
    np.swapaxes: _swapaxes,
    np.take_along_axis: _take_along_axis,
    np.var: _spread("var"),
    np.where: lambda condition, x, y: where(np.asarray(condition, bool), x, y),
}
# NumPy does these by a tensor's own methods and attributes.
_BY_METHODS = {
    *(np.amax, np.amin, np.argmax, np.argmin, np.max, np.mean, np.min, np.prod, np.sum),
    *(np.flip, np.moveaxis, np.reshape, np.rollaxis, np.squeeze, np.transpose),
    *(np.ndim, np.shape, np.size),
}
_READ_NO_VALUES = {np.empty_like, np.full_like, np.ones_like, np.zeros_like}
# These compute floats, and convert a tensor without asking it: `array.dot` and a ufunc's `outer`
# always, and the others if it is in a list.
_UNASKED = {
    *("dot", "outer", "inner", "tensordot", "einsum", "norm", "clip", "diff", "sort"),
    *("sum", "prod", "mean", "average", "median", "var", "std", "max", "min", "amax", "amin"),
    *("cumsum", "cumprod", "nansum", "nanmean", "nanmax", "nanmin"),
}


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        return itertools.chain.from_iterable(map(_leaves, value))
    return iter((value,))


def _needs_gradient(values: Any) -> bool:
    tensors = (x for x in _leaves(values) if isinstance(x, TensorCore))
    return recording.get() and any(x.requires_grad for x in tensors)


def _as_arrays(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_arrays, value))
    return np.asarray(value) if isinstance(value, TensorCore) else value


def _warn(name: str, stacklevel: int) -> None:
    warnings.warn(
        f"{name} drops the gradient of a tensor, since cenote does not have it in this form; "
        "use cenote's functions, or pass x.detach() if no gradient is wanted",
        stacklevel=stacklevel + 1,
    )


def _warn_if_floats(result: Any, name: str) -> None:
    if any(is_float(x.dtype) for x in _leaves(result) if isinstance(x, np.ndarray | np.generic)):
        _warn(name, stacklevel=4)


def before_conversion(tensor: TensorCore, caller: FrameType) -> None:
    """`np.asarray(x)` asks for the values alone, but `array.dot(x)` does not mean to."""
    if _needs_gradient(tensor):
        name, depth = converter(caller)
        if name in _UNASKED:
            _warn(f"NumPy's {name}", stacklevel=3 + depth)


def after_ufunc(tensor: TensorCore, array: Array, context: Any, is_scalar: bool) -> Any:
    """What a ufunc returns. `__array_ufunc__` could not tell it from `array * tensor`."""
    ufunc, operands, _ = context or (None, [tensor], 0)
    if is_float(array.dtype) and _needs_gradient(operands):
        if ufunc in _UFUNCS and len(operands) == ufunc.nin:
            return _UFUNCS[ufunc](*operands).astype(array.dtype)
        _warn_if_floats(array, f"numpy.{ufunc.__name__}" if ufunc else "this NumPy function")
    return array[()] if is_scalar else array


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    def numpys(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return np.empty(0).__array_function__(function, (), args, kwargs)

    if function in _BY_METHODS:
        return numpys(args, kwargs)
    is_needed = _needs_gradient([*args, *kwargs.values()])
    if is_needed and function in _FUNCTIONS:
        with contextlib.suppress(ArgumentError, TypeError):  # then NumPy does it, or says why not
            return _FUNCTIONS[function](*args, **kwargs)
    result = numpys(_as_arrays(args), {key: _as_arrays(value) for key, value in kwargs.items()})
    if is_needed and function not in _READ_NO_VALUES:
        _warn_if_floats(result, f"{function.__module__}.{function.__name__}")
    return result
