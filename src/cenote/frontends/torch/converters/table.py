"""The table of ATen ops that cenote converts, and what their converters share."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cenote.errors import UnsupportedError
from cenote.graph import Constant
from cenote.ops import Term
from cenote.spec import DType, compute_dtype

Function = TypeVar("Function", bound=Callable[..., Any])


class Converter(NamedTuple):
    """`function` takes the op's arguments as ATen's schema has them, with terms for tensors.

    It returns a term, or several with None for those not asked for. They are cast to the dtypes
    that PyTorch inferred, the first of which it gets too if it has a parameter named `dtype`.
    """

    function: Callable[..., Any]
    takes_dtype: bool


# By the op's name, such as "add", or by that of one overload, such as "max.dim", which goes first.
CONVERTERS: dict[str, Converter] = {}


def converts(*names: str) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        converter = Converter(function, "dtype" in inspect.signature(function).parameters)
        CONVERTERS.update(dict.fromkeys(names, converter))
        return function

    return add


def lacks(what: str, condition: object = True) -> None:
    if condition:
        raise UnsupportedError(f"cenote lacks it {what}")


def as_term(value: Any, dtype: DType) -> Term:
    """A tensor or a number, in `dtype`."""
    if isinstance(value, Term):
        return value.astype(dtype)
    with np.errstate(over="ignore"):
        return Constant(np.zeros((), dtype)).lift(value)


def wide(x: Term) -> Term:
    return x.astype(compute_dtype(x.dtype))


def axes_of(dims: int | Sequence[int] | None, x: Term) -> tuple[int, ...]:
    """ATen's `dim` as sorted axes. None or an empty list means all of them."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return tuple(sorted(dim % x.ndim for dim in listed)) if x.ndim else ()


def without(x: Term, axes: Sequence[int]) -> Term:
    """`x` less these axes, which have size 1."""
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])


def channels_last(x: Term) -> Term:
    return x.transpose((0, *range(2, x.ndim), 1))


def channels_first(x: Term) -> Term:
    return x.transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))
