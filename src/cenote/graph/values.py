"""Values and nodes. They never change: applying an op to values makes new ones."""

from __future__ import annotations

import itertools
import weakref
from collections import Counter
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import Any, cast

import numpy as np

from cenote.ops import Op, Term
from cenote.ops.free import Literal, evaluate_freely, objects
from cenote.ops.movement import Reshape, Transpose
from cenote.ops.quantized import Dequantize
from cenote.sizes import is_free
from cenote.spec import Array, Spec

_current_name: ContextVar[str] = ContextVar("node name", default="")
_serial_numbers = itertools.count()

# Up to this size a constant is known by its contents, and a folded one is computed at once.
SMALL_BYTES = 256


class named:  # a class, as a generator would cost more than most of what the block does
    """Give the nodes made in this block a name: a layer's path, or an ONNX node's name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._token = _current_name.set(self._name)

    def __exit__(self, *_: object) -> None:
        _current_name.reset(self._token)


class Value(Term):
    """Result number `index` of `node`; inputs and constants have no node."""

    __slots__ = ("__weakref__", "index", "node", "spec")

    def __init__(self, spec: Spec, node: Node | None = None, index: int = 0) -> None:
        self.spec, self.node, self.index = spec, node, index

    def apply_all(self, op: Op, *others: Term) -> tuple[Value, ...]:
        return apply_all(op, self, *others)

    def constant(self, array: Array) -> Constant:
        return Constant(array)

    def __repr__(self) -> str:
        return f"<{self.node.op.name if self.node else type(self).__name__.lower()} {self.spec}>"


class Input(Value):
    __slots__ = ("name",)

    def __init__(self, spec: Spec, name: str = "input") -> None:
        super().__init__(spec)
        self.name = name


class _Identity:
    """Compares arrays by identity, and keeps them alive so that the identity stays theirs."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __hash__(self) -> int:
        return id(self.array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.array is self.array


class Constant(Value):
    """A value known when the plan is made. Its array must not change afterwards.

    `key` is equal for constants made the same way from the same array objects. That is how
    plans for different input sizes share their packed weights.
    """

    __slots__ = ("_array", "key")

    def __init__(self, array: Array) -> None:
        super().__init__(Spec.of(array))
        self._array = array
        small = array.nbytes <= SMALL_BYTES
        self.key: Hashable = (self.spec, array.tobytes()) if small else _Identity(array)

    def array(self) -> Array:
        return self._array


class Folded(Constant):
    """Computed each time it is asked for: a weight is asked once, to be packed, and let go."""

    __slots__ = ("depth", "inputs", "op")

    def __init__(self, spec: Spec, op: Op, inputs: Sequence[Constant], index: int) -> None:
        Value.__init__(self, spec, None, index)
        self.op, self.inputs = op, inputs
        self.depth: int = 1 + max(map(_depth, inputs))
        self.key = _Recipe((op, index, *(x.key for x in inputs)))

    def array(self) -> Array:
        steps = self._steps()
        readers = Counter(x for step in steps if isinstance(step, Folded) for x in step.inputs)
        arrays: dict[Constant, Array] = {}
        for step in steps:
            if not isinstance(step, Folded):
                arrays[step] = step.array()
                continue
            arrays[step] = step.op.evaluate([arrays[x] for x in step.inputs])[step.index]
            readers.subtract(step.inputs)
            for x in {x for x in step.inputs if not readers[x]}:
                del arrays[x]
        return arrays[self]

    def _steps(self) -> list[Constant]:
        """Operands before their readers, and the deepest first, so that few wait at a time."""
        done: dict[Constant, None] = {}
        pending: list[Constant] = [self]
        while pending:  # not recursive: a file may chain thousands of ops on a constant
            last = pending[-1]
            operands = last.inputs if isinstance(last, Folded) else ()
            if missing := [x for x in operands if x not in done]:
                pending += sorted(missing, key=_depth)
            else:
                done[pending.pop()] = None
        return list(done)


def _depth(constant: Constant) -> int:
    return constant.depth if isinstance(constant, Folded) else 0


class _Recipe:
    """A tuple that is hashed once, however deep the recipes in it."""

    def __init__(self, parts: tuple[Any, ...]) -> None:
        self.parts, self.hash = parts, hash(parts)
        self.steps: int = min(1 + sum(p.steps for p in parts if isinstance(p, _Recipe)), 64)

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        # Very long recipes are not worth comparing; their results just go unshared.
        return isinstance(other, _Recipe) and self.steps < 64 and other.parts == self.parts


class Node:
    """One application of an op. Sorting nodes by `serial` puts producers before consumers.

    A value holds its node, and a node its results only weakly. With a circle between them, a
    dropped graph and its weights would wait for the collector, which large arrays do not hurry.
    """

    __slots__ = ("_results", "_specs", "inputs", "name", "op", "serial")

    def __init__(self, op: Op, inputs: Sequence[Value], specs: Sequence[Spec] = ()) -> None:
        self._specs = specs or op.results([x.spec for x in inputs])
        self._results: list[weakref.ref[Value] | None] = [None] * len(self._specs)
        self.op, self.inputs = op, tuple(inputs)
        self.name, self.serial = _current_name.get(), next(_serial_numbers)

    @property
    def outputs(self) -> tuple[Value, ...]:
        if len(self._specs) == 1:
            return (self._result(0),)
        return tuple(map(self._result, range(len(self._specs))))

    def _result(self, index: int) -> Value:
        """Made anew if nothing holds it, since then nothing can tell the difference."""
        reference = self._results[index]
        if reference is None or (value := reference()) is None:
            value = Value(self._specs[index], self, index)
            self._results[index] = weakref.ref(value)
        return value

    def reading(self, inputs: tuple[Value, ...]) -> Node:
        """The same op on other values of the same specs, which need no second check."""
        return self if inputs == self.inputs else Node(self.op, inputs, self._specs)

    @property
    def output(self) -> Value:
        assert len(self._specs) == 1
        return self._result(0)

    @property
    def flops(self) -> int:
        return self.op.flops(*(x.spec for x in self.inputs))


def apply_all(op: Op, *inputs: Term) -> tuple[Value, ...]:
    return Node(op, cast("Sequence[Value]", inputs)).outputs


def apply(op: Op, *inputs: Term) -> Value:
    (value,) = apply_all(op, *inputs)
    return value


def _shows_codes(op: Op, inputs: Sequence[Constant]) -> bool:
    """A quantized weight stays a recipe however small, so that its layer can find the codes."""
    moves = isinstance(op, Reshape | Transpose) and isinstance(inputs[0], Folded)
    return moves or isinstance(op, Dequantize)


def literal(numbers: Sequence[Any], spec: Spec) -> Value:
    """A constant, or the nearest thing to one if any of the numbers is free."""
    if any(map(is_free, numbers)):
        return apply(Literal(tuple(numbers), spec.shape), Constant(np.zeros((), spec.dtype)))
    return Constant(np.array(numbers, spec.dtype).reshape(spec.shape))


def literal_numbers(value: Value) -> Array | None:
    """What a `literal` with free numbers holds, as objects."""
    op = value.node.op if value.node else None
    return objects(op.numbers, op.shape) if isinstance(op, Literal) else None


def _fold_freely(op: Op, inputs: Sequence[Value], result: Spec) -> tuple[Value] | None:
    """Arithmetic on shapes, where some of their sizes are free."""
    arrays = [literal_numbers(x) for x in inputs]
    if all(x is None for x in arrays) or any(map(is_free, result.shape)):
        return None
    for index, x in enumerate(inputs):
        if isinstance(x, Constant) and max(x.spec.nbytes, result.nbytes) <= SMALL_BYTES:
            arrays[index] = x.array().astype(object)
    known = [x for x in arrays if x is not None]
    numbers = evaluate_freely(op, known, result) if len(known) == len(inputs) else None
    return None if numbers is None else (literal(numbers, result),)


def fold(op: Op, inputs: Sequence[Value]) -> tuple[Value, ...]:
    """`apply_all`, except that constant operands give constant results."""
    constants = [x for x in inputs if isinstance(x, Constant)]
    if len(constants) < len(inputs) or not op.is_pure or isinstance(op, Literal):
        results = apply_all(op, *inputs)
        return _fold_freely(op, inputs, results[0].spec) or results
    specs = op.results([x.spec for x in inputs])
    if any(is_free(size) for spec in specs for size in spec.shape):
        return apply_all(op, *inputs)
    small = all(spec.nbytes <= SMALL_BYTES for spec in (*specs, *(x.spec for x in inputs)))
    if small and not _shows_codes(op, constants):
        return tuple(map(Constant, op.evaluate([x.array() for x in constants])))
    return tuple(Folded(spec, op, constants, index) for index, spec in enumerate(specs))
