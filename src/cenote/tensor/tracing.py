"""Running Python code on stand-ins for tensors, to get the graph of what it does."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cenote.errors import ArgumentError, UnsupportedError
from cenote.graph import Constant, Graph, Input, Value, fold, named
from cenote.ops import Op
from cenote.ops.movement import Reshape
from cenote.spec import Array, Spec
from cenote.tensor import modes
from cenote.tensor.dispatch import as_operand
from cenote.tensor.tensor import Tensor


def example_spec(example: Any, name: str) -> Spec:
    if isinstance(example, Spec):
        return example
    if not hasattr(example, "shape"):
        raise ArgumentError(
            f"{name} holds a {type(example).__name__}; pass an array such as "
            "np.zeros(shape, 'float32'), or a tuple of one for each input"
        )
    operand = as_operand(example, name)
    return Spec(operand.shape, operand.dtype.newbyteorder("="))


class Traced(Tensor):
    """A tensor with a shape and a dtype, whose values come only when the model runs."""

    __slots__ = ("_seen", "_value")

    def __init__(self, value: Value, base: Traced | None = None) -> None:
        self._start(value.spec, "cpu")
        self._value, self._base = value, base
        self._seen = base._value if base is not None else None

    def _current(self) -> Value:
        """The value, which for a view follows what was done in place to its base."""
        if isinstance(self._base, Traced) and self._base._value is not self._seen:
            self._seen = self._base._value
            self._value = self._seen.reshape(self.shape)
        return self._value

    @property
    def _data(self) -> Array:  # type: ignore[override]
        if isinstance(value := self._current(), Constant):
            return value.array()
        raise UnsupportedError(
            f"compile: the code reads the values of a tensor ({self._spec}), which are not known "
            "until the model runs; use only cenote's functions on it, and branch only on shapes"
        )

    def __repr__(self) -> str:
        return f"Tensor(<traced {self._spec}>)"


class Tracer:
    """Traces any number of times, and gives each weight the same array every time.

    A tensor that the code reaches is copied when first met, so that training it later changes no
    model. Those in `owned` are not, since nobody else has them. `paths` names layers by `id`.
    """

    def __init__(self, owned: Iterable[Tensor], paths: Mapping[int, str]) -> None:
        self._owned = {id(tensor): tensor for tensor in owned}
        self._copies: dict[int, tuple[weakref.ref[Any], Array]] = {}
        self._paths = paths

    def trace(self, function: Callable[..., Any], inputs: Sequence[Input]) -> Graph:
        token = modes.tracer.set(self)
        try:
            returned = function(*map(Traced, inputs))
        finally:
            modes.tracer.reset(token)
        outputs = returned if isinstance(returned, tuple | list) else [returned]
        if not outputs or not all(isinstance(y, Tensor) for y in outputs):
            kinds = ", ".join(type(y).__name__ for y in outputs) or "nothing"
            raise ArgumentError(
                f"compile: the code returned {kinds}; return a Tensor or a tuple of them"
            )
        return Graph(inputs, [self._value_of(y) for y in outputs])

    def call(self, layer: object, forward: Callable[[], Any]) -> Any:
        """Run a layer, naming its nodes by its path."""
        with named(self._paths.get(id(layer), type(layer).__name__)):
            return forward()

    def apply_all(self, op: Op, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        values = fold(op, [self._value_of(x) for x in inputs])
        root = inputs[0]._root()
        base = root if type(op) is Reshape and isinstance(root, Traced) else None
        return tuple(Traced(value, base) for value in values)

    def apply_in_place(self, op: Op, inputs: Sequence[Tensor], name: str) -> Tensor:
        root = inputs[0]._root()
        if not isinstance(root, Traced):
            raise UnsupportedError(
                f"compile: {name} changes a tensor that does not come from the input, and a "
                "compiled model keeps no state; use the form that makes a new tensor"
            )
        (value,) = fold(op, [self._value_of(x) for x in inputs])
        root._value = value.reshape(root.shape)
        return inputs[0]

    def _value_of(self, tensor: Tensor) -> Value:
        if isinstance(tensor, Traced):
            return tensor._current()
        array = tensor._data
        if id(tensor) in self._owned and isinstance(array, np.ndarray):
            return Constant(array)
        # Known by the tensor too, since `x.data = y` gives it another array.
        copies, holders = self._copies, {id(tensor): tensor, id(array): array}
        known = [copies[key][1] for key in holders if key in copies]
        copy = known[0] if known else np.array(array)
        for key in holders.keys() - copies.keys():
            copies[key] = (weakref.ref(holders[key], functools.partial(copies.pop, key)), copy)
        return Constant(copy)
