"""A stage's tasks as a program of their own."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from types import MappingProxyType

import numpy as np

from cenote.frontends.onnx.conversion import graph_of
from cenote.frontends.onnx.converters.operands import build, int64
from cenote.frontends.onnx.converters.table import converter_of
from cenote.frontends.onnx.program import Call, Program
from cenote.frontends.onnx.staging.flow import Task, Wire
from cenote.graph import Constant, Graph, Input, Port, Value
from cenote.ops import Term
from cenote.ops.logic import Cast
from cenote.ops.movement import Broadcast, Reshape
from cenote.runtime.steps import Known
from cenote.spec import INT64, Shape, Spec


class PartSource:
    """A stage's program as a source. The program's last inputs are the `known` values.

    In their place, the source's `inputs` end with an empty array for each free number among them.
    """

    metadata: Mapping[str, str] = MappingProxyType({})
    example = None

    def __init__(
        self, program: Program, inputs: Sequence[Port], known: Sequence[Known], literal: bool
    ) -> None:
        self._program, self._known, self._literal = program, known, literal
        self.inputs, self.output_names = inputs, program.outputs

    def graph(self, specs: Sequence[Spec]) -> Graph:
        inputs = [Input(spec, port.name) for port, spec in zip(self.inputs, specs, strict=True)]
        count = len(self._program.inputs) - len(self._known)
        lengths = (spec.shape[0] for spec in specs[count:])
        values = [*inputs[:count], *(_constant(known, lengths) for known in self._known)]
        return graph_of(self._program, inputs, values, literal=self._literal)


def _constant(known: Known, lengths: Iterator[int]) -> Value:
    (shape, dtype), numbers = known
    if isinstance(numbers, bytes):
        return Constant(np.frombuffer(numbers, dtype).reshape(shape))
    value = build(Reshape(shape), int64([next(lengths) if n is None else n for n in numbers]))
    return value if dtype == INT64 else build(Cast(dtype), value)


def likeness(program: Program) -> Hashable:
    """Equal for two programs from `PartWriter` that compute the same."""
    constants = [(name, x.key) for name, x in program.constants.items()]
    calls = [
        (call.inputs, call.outputs, _key(call.target), *map(_key, call.attributes.items()))
        for call in program.calls
    ]
    return program.inputs, program.outputs, *constants, *calls


def _key(item: object) -> Hashable:
    if isinstance(item, tuple):
        return tuple(map(_key, item))
    return (
        item.key if isinstance(item, Constant) else id(item) if isinstance(item, Program) else item
    )


def _zeros(shape: Shape, like: Term) -> Term:
    return build(Broadcast(shape), Constant(np.zeros((), like.dtype)))


_HOLLOW = converter_of(lambda x: _zeros((*x.shape, 0), x))
_SOLID = converter_of(lambda x: _zeros(x.shape[:-1], x))


class PartWriter:
    """Names each value by the order in which it appears, so that like stages come out the same.

    A `hollow` wire is one of which no other stage reads more than the shape. It travels as an array
    with one more axis, of length 0.
    """

    def __init__(self, offered: Collection[Wire], hollow: Collection[Wire]) -> None:
        self._offered, self._hollow = offered, hollow
        self._names: dict[Wire, str] = {}
        self._constants: dict[str, Constant] = {}
        self._calls: list[Call] = []
        self._known_names: list[str] = []
        self._input_names: list[str] = []
        self.name = ""
        self.inputs: list[Wire] = []
        self.known: list[Wire] = []
        self.outputs: list[Wire] = []

    def add(self, task: Task) -> None:
        if not self.known:  # so it is named after the first node that a value steers
            self.name = task.call.name
        inputs = tuple(self._name(x) if x else "" for x in task.operands)
        outputs = tuple(map(self._name, task.results))
        self._calls.append(task.call._replace(inputs=inputs, outputs=outputs))

    def finish(self, outputs: Collection[Wire]) -> Program:
        constants = [y for y in outputs if y not in self._names]
        self.outputs = [y for y in (*self._names, *constants) if y in outputs]
        names = [self._name(y) for y in self.outputs]
        for index, wire in enumerate(self.outputs):
            if wire in self._hollow:
                name = names[index] = f"{names[index]} hollow"
                self._calls.append(Call("Shape", name, (self._name(wire),), (name,), _HOLLOW, {}))
        inputs = *self._input_names, *self._known_names
        return Program(inputs, tuple(names), self._constants, tuple(self._calls), frozenset())

    def _name(self, wire: Wire) -> str:
        if wire in self._names:
            return self._names[wire]
        name = self._names[wire] = str(len(self._names))
        if isinstance(wire.origin, Constant):
            self._constants[name] = wire.origin
        elif isinstance(wire.origin, Wire):
            self.known.append(wire.origin)
            self._known_names.append(name)
        elif wire in self._offered:
            self.inputs.append(wire)
            self._input_names.append(f"{name} hollow" if wire in self._hollow else name)
            if wire in self._hollow:
                self._calls.append(Call("Shape", name, (f"{name} hollow",), (name,), _SOLID, {}))
        return name
