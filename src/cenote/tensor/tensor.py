"""`Tensor`: an array that remembers how it was computed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, Self

from cenote.backends.registry import place
from cenote.errors import ArgumentError, GradientError, UnsupportedError
from cenote.ops import Op, activation, arithmetic, logic, movement, reduction
from cenote.ops.indexing import ArgMax
from cenote.spec import BOOL, FLOAT32, INT64, Array, Spec
from cenote.tensor.arguments import (
    Axes,
    integers,
    promote,
    resolve_axes,
    resolve_axis,
    resolve_dtype,
    resolve_shape,
)
from cenote.tensor.core import TensorCore, check_device, storage_of
from cenote.tensor.dispatch import apply, apply_in_place, move
from cenote.tensor.indexing import index_errors, select
from cenote.tensor.modes import no_grad, recording, tracer
from cenote.tensor.products import matmul
from cenote.tensor.spellings import takes_dim

_Operator = Callable[["Tensor", Any], "Tensor"]


def _operator(op: Op, *, swapped: bool = False) -> _Operator:
    floats = isinstance(op, arithmetic.Div)

    def method(self: Tensor, other: Any) -> Tensor:
        pair = [other, self] if swapped else [self, other]
        if floats or not (isinstance(other, Tensor) and other._spec.dtype == self._spec.dtype):
            pair = promote(*pair, floats=floats)
        result: Tensor = apply(op, *pair)
        return result

    return method


def _assignment(op: Op, symbol: str) -> _Operator:
    def method(self: Tensor, other: Any) -> Tensor:
        same, other = promote(self, other, floats=isinstance(op, arithmetic.Div))
        if same is not self and same.dtype.kind != self.dtype.kind:
            raise ArgumentError(
                f"{symbol}: the result is {same.dtype}, which does not fit into {self.dtype}; "
                f"write x = x {symbol[0]} y"
            )
        apply_in_place(op, self, other.astype(self.dtype), name=symbol)
        return self

    return method


def _function(op: Op, doc: str, *, floats: bool = True) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        result: Tensor = apply(op, *promote(self, floats=floats))
        return result

    method.__name__, method.__doc__ = op.name, doc
    return method


class Tensor(TensorCore):
    """An array with reverse-mode autograd.

    `data` is anything that NumPy or DLPack can read. Row-major data is shared, not copied, and
    Python floats become float32. `device` defaults to that of `data`. Operators broadcast, and
    methods follow NumPy's names.
    """

    __slots__ = ()
    _grad: Tensor | None

    @staticmethod
    def _holding(array: Array, spec: Spec, device: str) -> Tensor:
        tensor = object.__new__(Tensor)
        tensor._data = array
        tensor._start(spec, device)
        return tensor

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients since it was last set to None."""
        return self._grad

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if gradient is None:
            self._grad = None
            return
        array = storage_of(gradient, "grad")
        if Spec.of(array) != self._spec:
            raise ArgumentError(f"grad is {Spec.of(array)}; it must be {self._spec}, or None")
        self._grad = self._holding(place(array.copy(), self._device), self._spec, self._device)

    def _apply(self, op: Op) -> Tensor:
        result: Tensor = apply(op, self)
        return result

    __add__ = __radd__ = _operator(arithmetic.Add())
    __mul__ = __rmul__ = _operator(arithmetic.Mul())
    __sub__ = _operator(arithmetic.Sub())
    __rsub__ = _operator(arithmetic.Sub(), swapped=True)
    __truediv__ = _operator(arithmetic.Div())
    __rtruediv__ = _operator(arithmetic.Div(), swapped=True)
    __rpow__ = _operator(arithmetic.Pow(), swapped=True)
    __lt__ = _operator(logic.Less())
    __le__ = _operator(logic.LessEqual())
    __gt__ = _operator(logic.Less(), swapped=True)
    __ge__ = _operator(logic.LessEqual(), swapped=True)
    __and__ = __rand__ = _operator(logic.And())
    __or__ = __ror__ = _operator(logic.Or())
    __iadd__ = _assignment(arithmetic.Add(), "+=")
    __isub__ = _assignment(arithmetic.Sub(), "-=")
    __imul__ = _assignment(arithmetic.Mul(), "*=")
    __itruediv__ = _assignment(arithmetic.Div(), "/=")
    __neg__ = _function(arithmetic.Neg(), "`-x`.", floats=False)
    __invert__ = _function(logic.Not(), "`~x`.", floats=False)
    __abs__ = abs = _function(arithmetic.Abs(), "The magnitude of each element.", floats=False)
    exp = _function(arithmetic.Exp(), "e to the power of each element.")
    log = _function(arithmetic.Log(), "The natural logarithm of each element.")
    sqrt = _function(arithmetic.Sqrt(), "The square root of each element.")
    tanh = _function(activation.Tanh(), "The hyperbolic tangent of each element.")
    sigmoid = _function(activation.Sigmoid(), "`1 / (1 + exp(-x))` of each element.")
    relu = _function(activation.Relu(), "`max(x, 0)` of each element.", floats=False)
    clone = _function(logic.Copy(), "A copy, through which gradients flow.", floats=False)
    _power, _equals = _operator(arithmetic.Pow()), _operator(logic.Equal())

    def __pow__(self, exponent: Any) -> Tensor:
        return self * self if type(exponent) is int and exponent == 2 else self._power(exponent)

    pow = __pow__

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None or isinstance(other, str) else self._equals(other)

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None or isinstance(other, str) else ~self._equals(other)

    __hash__ = object.__hash__

    def __matmul__(self, other: Any) -> Tensor:
        result: Tensor = matmul(*promote(self, other))
        return result

    def __rmatmul__(self, other: Any) -> Tensor:
        result: Tensor = matmul(*promote(other, self))
        return result

    def __getitem__(self, key: Any) -> Tensor:
        result: Tensor = select(self, key)
        return result

    def __setitem__(self, key: Any, values: Any) -> None:
        if tracer.get():
            raise UnsupportedError(
                "compile: x[...] = y cannot be traced; use concat, pad or a mask"
            )
        tracked = self.requires_grad or (isinstance(values, Tensor) and values.requires_grad)
        if tracked and recording.get():
            raise GradientError(
                "x[...] = y has no gradient; do it under cenote.no_grad(), "
                "or build the result with concat, pad or a mask"
            )
        with index_errors(self.shape):
            self._overwrite(storage_of(values, "the assigned value"), "x[...] = y", key)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def detach(self) -> Tensor:
        """A tensor that shares this one's memory and has no history."""
        with no_grad():
            return self.reshape(self.shape)

    @property
    def data(self) -> Tensor:
        """`detach()`. Assigning to it copies the values in, with no history."""
        return self.detach()

    @data.setter
    def data(self, values: Any) -> None:
        self.detach().copy_(values)

    def copy_(self, values: Any) -> Self:
        """`x[...] = values`, and return this tensor."""
        self[...] = values
        return self

    fill_ = copy_

    def zero_(self) -> Self:
        """`x[...] = 0`, and return this tensor."""
        return self.copy_(0)

    def contiguous(self) -> Self:
        """This tensor, since every tensor is row-major."""
        return self

    def cpu(self) -> Tensor:
        """`to("cpu")`."""
        return self.to("cpu")

    def float(self) -> Tensor:
        """`astype("float32")`."""
        return self.astype(FLOAT32)

    def long(self) -> Tensor:
        """`astype("int64")`."""
        return self.astype(INT64)

    def to(self, device: str) -> Self | Tensor:
        """This tensor on `device`: a copy if that is to or from a GPU. Gradients flow back."""
        device = check_device(device)
        return self if device == self._device else move(self, device)

    def astype(self, dtype: Any) -> Tensor:
        """The values in another dtype, or this tensor if it has that one."""
        wanted = resolve_dtype(dtype, "astype: dtype")
        return self if wanted == self.dtype else self._apply(logic.Cast(wanted))

    def reshape(self, *shape: Any) -> Tensor:
        """A view in another shape, in which one size may be -1."""
        return self._apply(movement.Reshape(resolve_shape(shape, self._spec.size)))

    view = reshape

    @takes_dim
    def flatten(self, start_axis: int = 0, end_axis: int = -1) -> Tensor:
        """A view with the axes from `start_axis` to `end_axis` merged."""
        shape = self.shape or (1,)
        start = resolve_axis(start_axis, len(shape), "flatten: start_axis")
        stop = resolve_axis(end_axis, len(shape), "flatten: end_axis") + 1
        if stop <= start:
            raise ArgumentError(f"flatten: start_axis={start_axis} is after {end_axis}; swap them")
        merged = (*shape[:start], math.prod(shape[start:stop]), *shape[stop:])
        return self._apply(movement.Reshape(merged))

    @takes_dim
    def squeeze(self, axis: Axes = None) -> Tensor:
        """A view without those of the given axes that have size 1."""
        axes = resolve_axes(axis, self.ndim, "squeeze: axis")
        return self.reshape([n for i, n in enumerate(self.shape) if n != 1 or i not in axes])

    @takes_dim
    def unsqueeze(self, axis: int) -> Tensor:
        """A view with a new axis of size 1."""
        index = resolve_axis(axis, self.ndim + 1, "unsqueeze: axis")
        return self.reshape(*self.shape[:index], 1, *self.shape[index:])

    def permute(self, *axes: Any) -> Tensor:
        """A copy with its axes in the given order, or reversed."""
        order = resolve_axes(axes or range(self.ndim)[::-1], self.ndim, "transpose: axes")
        return self._apply(movement.Transpose(order))

    def transpose(self, *axes: Any) -> Tensor:
        """`permute`, as in NumPy. Two of more axes change places, as in PyTorch."""
        if len(axes) != 2:
            return self.permute(*axes)
        first, second = resolve_axes(axes, self.ndim, "transpose: axes")
        if self.ndim == 2 and first < second:
            raise ArgumentError(
                f"transpose{axes} swaps a matrix's axes in PyTorch, and keeps them in NumPy; "
                "write x.T to swap them, or use permute"
            )
        order = list(range(self.ndim))
        order[first], order[second] = second, first
        return self.permute(order)

    @property
    def T(self) -> Tensor:
        """`transpose()`."""
        return self.transpose()

    def broadcast_to(self, *shape: Any) -> Tensor:
        """A copy in which axes of size 1 are repeated to fill `shape`."""
        return self._apply(movement.Broadcast(integers(shape, "broadcast_to: shape")))

    def _reduce(self, kind: Callable[[Any], Op], axis: Axes, keepdims: bool) -> Tensor:
        axes = tuple(sorted(resolve_axes(axis, self.ndim, f"{kind(()).name}: axis")))
        result = self._apply(kind(axes) if axes else logic.Copy())
        return result if keepdims else result.squeeze(axes)

    @takes_dim
    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The sum over `axis`, or over everything. Bools and integers add up as int64."""
        wide = self.astype(INT64) if self.dtype == BOOL or self.dtype.kind in "iu" else self
        return wide._reduce(reduction.Sum, axis, keepdims)

    @takes_dim
    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The mean over `axis`, or over everything. That of bools or integers is float32."""
        floats: Tensor = promote(self, floats=True)[0]
        return floats._reduce(reduction.Mean, axis, keepdims)

    @takes_dim
    def prod(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The product over `axis`, or over everything."""
        return self._reduce(reduction.Prod, axis, keepdims)

    @takes_dim
    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The largest value over `axis`, or over everything. Ties share the gradient."""
        return self._reduce(reduction.Max, axis, keepdims)

    @takes_dim
    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The smallest value over `axis`, or over everything. Ties share the gradient."""
        return self._reduce(reduction.Min, axis, keepdims)

    @takes_dim
    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The position of the first largest value along `axis`, or in the flattened tensor."""
        if axis is None:
            return self.flatten().argmax(0).reshape((1,) * self.ndim if keepdims else ())
        index = resolve_axis(axis, self.ndim, "argmax: axis")
        result = self._apply(ArgMax(index))
        return result if keepdims else result.squeeze(index)

    @takes_dim
    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The position of the first smallest value along `axis`, or in the flattened tensor."""
        values = self.detach()
        is_least = (values == values.min(axis, keepdims=True)) | (values != values)
        return is_least.astype(INT64).argmax(axis, keepdims)
