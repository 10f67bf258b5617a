"""Running Python code on stand-ins for tensors, to get the graph of what it does."""

from __future__ import annotations

import copy
import functools
import itertools
import math
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cenote.errors import ArgumentError, UnsupportedError
from cenote.graph import Constant, Graph, Input, Value, fold, named
from cenote.graph.values import literal
from cenote.ops import Op
from cenote.ops.movement import Reshape
from cenote.sizes import any_free
from cenote.spec import Array, DType, Spec
from cenote.tensor import modes
from cenote.tensor.dispatch import as_operand
from cenote.tensor.spellings import Size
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


class _FreeSize:
    """`x.size(0)` pins no size. Any other use takes the number of elements, and pins that."""

    __class__ = int  # type: ignore[assignment]
    __call__ = Size.__call__

    def __init__(self, spec: Spec) -> None:
        self.shape = spec.shape


def _of_count(size: _FreeSize, name: str) -> Any:
    return getattr(int(math.prod(size.shape)), name)


for _name in vars(int).keys() - {"__doc__", "__getattribute__", "__new__"}:
    setattr(_FreeSize, _name, property(functools.partial(_of_count, name=_name)))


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

    @property
    def size(self) -> Any:
        return _FreeSize(self._spec) if any_free(self.shape) else super().size

    def __repr__(self) -> str:
        return f"Tensor(<traced {self._spec}>)"


class Tracer:
    """Traces any number of times, and gives each weight the same array every time.

    A tensor that the code reaches is copied when first met, so that training it later changes no
    model. Those in `owned` are not, since nobody else has them. `paths` names layers by `id`.

    An array that the code makes anew each time, such as `w[None]`, is known only by its place among
    those met. It gets its first values again, unless it depends on the input's shape.
    """

    def __init__(self, owned: Iterable[Tensor], paths: Mapping[int, str]) -> None:
        self._owned = {id(tensor): tensor for tensor in owned}
        self._copies: dict[int, tuple[weakref.ref[Any], Array]] = {}
        self._paths = paths
        self._example: Sequence[Input] | None = None
        self._first: list[Array] = []  # what the code brought into the example's trace
        self._met: list[Array] = []
        self._replaced: Collection[int] = ()

    def trace(self, function: Callable[..., Any], inputs: Sequence[Input]) -> Graph:
        graph, met = self._attempt(function, inputs)
        if self._example is None:
            self._example, self._first = inputs, met
        if not self._changed(met):
            return graph
        # Either the shape made the difference, or time did. The example's shape tells which.
        now = self._attempt(function, self._example)[1]
        if not (changed := self._changed(now)):
            return graph
        if not len(met) == len(now) == len(self._first) or not all(
            _same(now[i], met[i]) and Spec.of(now[i]) == Spec.of(self._first[i]) for i in changed
        ):
            raise ArgumentError(
                "compile: the code reads arrays that have changed since it was compiled; "
                "compile it again, or give it copies that nothing else changes"
            )
        return self._attempt(function, inputs, changed)[0]

    def _changed(self, met: Sequence[Array]) -> set[int]:
        pairs = enumerate(itertools.zip_longest(self._first, met))
        return {place for place, (then, now) in pairs if then is not now}

    def _attempt(
        self, function: Callable[..., Any], inputs: Sequence[Input], replaced: Collection[int] = ()
    ) -> tuple[Graph, list[Array]]:
        """A graph, and the arrays that the code brought in. Those `replaced` are the first ones."""
        twin = copy.copy(self)  # other threads may be tracing too
        twin._met, twin._replaced = [], replaced
        graph = twin._run(function, inputs)
        for key, (source, _) in list(self._copies.items()):
            if source() is None:
                self._copies.pop(key, None)
        return graph, twin._met

    def _run(self, function: Callable[..., Any], inputs: Sequence[Input]) -> Graph:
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

    def number(self, value: float, dtype: DType) -> Tensor:
        return Traced(literal([value], Spec((), dtype)))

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
        kept, place = self._copy_of(tensor), len(self._met)
        if place < len(self._first) and (
            place in self._replaced or _same(kept, self._first[place])
        ):
            kept = self._first[place]
        self._met.append(kept)
        return Constant(kept)

    def _copy_of(self, tensor: Tensor) -> Array:
        """Known by the tensor as well as by its array, since `x.data = y` gives it another."""
        holders = tensor, tensor._data
        entries = ((holder, self._copies.get(id(holder))) for holder in holders)
        kept = next((entry[1] for x, entry in entries if entry and entry[0]() is x), None)
        # In the first trace nothing is stale yet, and the code may fill one buffer twice.
        if kept is None or (self._example is None and not _same(kept, np.asarray(tensor._data))):
            kept = np.array(tensor._data)
        self._copies.update({id(holder): (weakref.ref(holder), kept) for holder in holders})
        return kept


def _same(a: Array, b: Array) -> bool:
    return a is b or (Spec.of(a) == Spec.of(b) and a.tobytes() == b.tobytes())
