"""`Tensor`: an array that remembers how it was computed."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from cenote.backends.devices import place
from cenote.errors import ArgumentError, GradientError, UnsupportedError
from cenote.ops import Op, activation, arithmetic, logic, movement, reduction
from cenote.ops.indexing import ArgMax, TopK
from cenote.ops.normalization import Moments
from cenote.ops.softmax import Softmax
from cenote.sizes import is_free, most, span
from cenote.spec import BOOL, FLOAT32, INT64, Array, Spec
from cenote.support.habits import add_habits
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
from cenote.tensor.dispatch import apply, apply_all, apply_in_place, move
from cenote.tensor.functions import clamped, where
from cenote.tensor.indexing import gather, index_errors, select, split
from cenote.tensor.memory import Memory
from cenote.tensor.modes import no_grad, recording, tracer
from cenote.tensor.numbers import real, whole
from cenote.tensor.numpy_functions import after_ufunc, before_conversion, call
from cenote.tensor.pieces import piece, warn_if_piece
from cenote.tensor.products import matmul
from cenote.tensor.spellings import HABITS, also_takes, takes_dim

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


class Ranked(NamedTuple):
    values: Tensor
    indices: Tensor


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

    def _zero_grad(self, set_to_none: bool) -> None:
        if set_to_none:
            self._grad = None
        elif self._grad is not None:
            self._grad.zero_()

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

    def square(self) -> Tensor:
        """`x * x`."""
        return self * self

    def clamp(self, min: Any = None, max: Any = None) -> Tensor:
        """The values limited to a range, whose ends are numbers, tensors or None."""
        result: Tensor = clamped(self, min, max)
        return result

    @takes_dim
    def softmax(self, axis: int = -1) -> Tensor:
        """`exp(x)`, scaled to sum to 1 along `axis`."""
        return self._apply(Softmax(resolve_axis(axis, self.ndim, "softmax: axis")))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        before_conversion(self, sys._getframe(1))
        return super().__array__(dtype, copy)

    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: bool = False) -> Any:
        return after_ufunc(self, array, context, return_scalar)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not all(issubclass(kind, Tensor | np.ndarray) for kind in types):
            return NotImplemented
        return call(function, args, kwargs)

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
        self._assign(key, values)

    def _assign(self, key: Any, values: Any) -> Self:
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
        warn_if_piece(self)
        return self

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def detach(self) -> Tensor:
        """A tensor that shares this one's memory and has no history."""
        with no_grad():
            return self.reshape(self.shape)

    @property
    def data(self) -> Tensor:
        """`detach()`. Assigning to it gives this tensor a copy of the values, in new memory."""
        return self.detach()

    @data.setter
    def data(self, values: Any) -> None:
        if (
            isinstance(values, Tensor)
            and values._memory is self._memory
            and values._spec == self._spec
        ):
            return  # as after `x.data -= y`
        new = self._holding(place(np.empty(*self._spec), self._device), self._spec, self._device)
        new._assign(..., values.detach() if isinstance(values, Tensor) else values)
        if self._base is not None:  # it stops being a view, so it needs a history of its own
            twin = self.clone()
            self._base, self._origin, self._requires_grad = None, twin._origin, twin._requires_grad
        self._data, self._memory = new._data, Memory()

    def copy_(self, values: Any) -> Self:
        """`x[...] = values`, and return this tensor."""
        return self._assign(..., values)

    fill_ = copy_

    def zero_(self) -> Self:
        """`x[...] = 0`, and return this tensor."""
        return self._assign(..., 0)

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
        return self.reshape([n for i, n in enumerate(self.shape) if i not in axes or n != 1])

    @takes_dim
    def unsqueeze(self, axis: int) -> Tensor:
        """A view with a new axis of size 1."""
        index = resolve_axis(axis, self.ndim + 1, "unsqueeze: axis")
        return self.reshape(*self.shape[:index], 1, *self.shape[index:])

    def permute(self, *axes: Any) -> Tensor:
        """A copy with its axes in the given order, or reversed."""
        order = resolve_axes(axes or range(self.ndim)[::-1], self.ndim, "transpose: axes")
        result: Tensor = piece(movement.Transpose(order), self)
        return result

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

    @takes_dim
    @also_takes(split_size="sizes")
    def split(self, sizes: Any, axis: int = 0) -> tuple[Tensor, ...]:
        """Pieces along `axis`: of one size, which the last may fall short of, or of a list's."""
        return split(self, sizes, resolve_axis(axis, self.ndim, "split: axis"))

    @takes_dim
    def chunk(self, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
        """At most `chunks` pieces along `axis`, all of one size but the last."""
        axis, count = resolve_axis(axis, self.ndim, "chunk: axis"), whole(chunks, "chunk: chunks")
        return split(self, -(-self.shape[axis] // count) or [0] * count, axis)

    def flip(self, *axes: Any, dims: Axes = None) -> Tensor:
        """A copy in reverse order along the given axes, or along all."""
        flipped = resolve_axes(axes or dims, self.ndim, "flip: axes")
        ranges = (
            span(n - 1, -1, -1) if i in flipped else span(n) for i, n in enumerate(self.shape)
        )
        return self._apply(movement.Slice(tuple(ranges)))

    @takes_dim
    def gather(self, axis: int, index: Any) -> Tensor:
        """For each element of `index`, this tensor's at the same place, but at that on `axis`."""
        result: Tensor = gather(self, resolve_axis(axis, self.ndim, "gather: axis"), index)
        return result

    @takes_dim
    def topk(self, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> Ranked:
        """`(values, indices)` of the `k` largest along `axis`, or smallest. They are sorted."""
        op = TopK(
            resolve_axis(axis, self.ndim, "topk: axis"), whole(k, "topk: k", 0), bool(largest)
        )
        return Ranked(*apply_all(op, self))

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
    def var(
        self,
        axis: Axes = None,
        unbiased: bool = True,
        keepdims: bool = False,
        *,
        correction: Any = None,
    ) -> Tensor:
        """The variance. As in PyTorch it divides by n - 1, or by n - `correction`."""
        if isinstance(axis, bool):  # PyTorch's `x.var(False)`
            return self.var(None, axis, keepdims, correction=correction)
        lost = int(bool(unbiased)) if correction is None else real(correction, "var: correction")
        axes = tuple(sorted(resolve_axes(axis, self.ndim, "var: axis")))
        count, floats = math.prod(self.shape[i] for i in axes), promote(self, floats=True)[0]
        result: Tensor = apply_all(Moments(axes), floats)[1]
        if lost and is_free(count) and isinstance(lost, int):  # one form for every count
            result = result / (most(count - lost, 0) / count)
        elif lost:
            result = result * (count / (count - lost) if count > lost else math.inf)
        return result if keepdims else result.squeeze(axes)

    @takes_dim
    def std(
        self,
        axis: Axes = None,
        unbiased: bool = True,
        keepdims: bool = False,
        *,
        correction: Any = None,
    ) -> Tensor:
        """The square root of `var`. Where it is 0, so is the gradient."""
        variance = self.var(axis, unbiased, keepdims, correction=correction)
        result: Tensor = where(variance == 0, 0, variance).sqrt()
        return result

    @takes_dim
    def any(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Whether some element is not zero, over `axis` or over everything."""
        return self.astype(BOOL)._reduce(reduction.Max, axis, keepdims)

    @takes_dim
    def all(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Whether no element is zero, over `axis` or over everything."""
        return self.astype(BOOL)._reduce(reduction.Min, axis, keepdims)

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


add_habits(Tensor, HABITS)
