"""A spelled graph as ONNX's nodes. A free number becomes arithmetic on the inputs' shapes."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from cenote.frontends.onnx.export.native import Native
from cenote.graph import Constant, Graph, Node, Value
from cenote.ops.free import Literal
from cenote.sizes import bounds, is_free, plainest
from cenote.spec import FLOAT32, FLOAT64, INT64, DType

_OP_TYPES = {"+": "Add", "*": "Mul", "/": "Div", "max": "Max", "min": "Min"}


class Nodes:
    """`proto` has no declarations, and each tensor in it holds its place in `constants`."""

    def __init__(self, graph: Graph, output_names: Sequence[str]) -> None:
        self.proto = onnx.GraphProto(name="cenote")
        self.constants: list[Constant] = []
        self._inputs = graph.inputs
        self._names: dict[object, str] = {value: value.name for value in graph.inputs}
        wanted = dict(zip(graph.outputs, output_names, strict=True))
        for node in graph.nodes:
            self._add(node, wanted)
        for name, value in zip(output_names, graph.outputs, strict=True):
            if (found := self._name_of(value)) != name:
                self.proto.node.append(helper.make_node("Identity", [found], [name], name))

    def _name_of(self, value: Value) -> str:
        if not isinstance(value, Constant):
            return self._names[value]
        if value.key not in self._names:
            index = len(self.constants)
            self._names[value.key] = f"constant_{index}"
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            tensor = self.proto.initializer.add(dims=value.shape, data_type=kind)
            tensor.name, tensor.raw_data = f"constant_{index}", str(index).encode()
            self.constants.append(value)
        return self._names[value.key]

    def _add(self, node: Node, wanted: dict[Value, str]) -> None:
        if isinstance(op := node.op, Literal):
            self._names[node.output] = self._literal(op, node.output.dtype)
            return
        assert isinstance(op, Native)
        inputs = list(map(self._name_of, node.inputs))
        for position in op.omitted:
            inputs.insert(position, "")
        place = len(self.proto.node)
        outputs = [wanted.get(y, f"%{place}.{y.index}") for y in node.outputs]
        self._names.update(zip(node.outputs, outputs, strict=True))
        name = f"{node.name or op.op_type}/{place}"
        self.proto.node.append(
            helper.make_node(op.op_type, inputs, outputs, name, **dict(op.attributes))
        )

    # Numbers. Each is a vector of one element: a size in int64, and a real in float64.

    def _node(self, op_type: str, *inputs: str, **options: Any) -> str:
        key = (op_type, inputs, *options.items())
        if key not in self._names:
            name = self._names[key] = f"{op_type}_{len(self.proto.node)}"
            self.proto.node.append(helper.make_node(op_type, inputs, [name], name, **options))
        return self._names[key]

    def _vector(self, numbers: Sequence[Any], dtype: DType = INT64) -> str:
        return self._name_of(Constant(np.array(numbers, dtype)))

    def _cast(self, name: str, dtype: DType) -> str:
        return self._node("Cast", name, to=helper.np_dtype_to_tensor_dtype(dtype))

    def _literal(self, op: Literal, dtype: DType) -> str:
        numbers = [plainest(n) if isinstance(n, int) else n for n in op.numbers]
        if not any(map(is_free, numbers)):
            return self._name_of(Constant(np.array(numbers, dtype).reshape(op.shape)))
        parts: list[str] = []
        for are_free, run in itertools.groupby(numbers, is_free):
            if are_free:
                names = map(self._number, run)
                parts += (n if dtype in (INT64, FLOAT64) else self._cast(n, dtype) for n in names)
            else:
                parts.append(self._vector(list(run), dtype))
        name = self._node("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
        if not op.shape:
            return self._node("Squeeze", name, self._vector([0]))
        return name if len(op.shape) == 1 else self._node("Reshape", name, self._vector(op.shape))

    def _number(self, number: Any) -> str:
        if isinstance(number, float):
            if is_free(number):
                return self._atom(number.record, number.atom)  # type: ignore[attr-defined]
            return self._vector([number], FLOAT64)
        if not is_free(number := plainest(number)):
            return self._vector([number])
        addends = []
        for atoms, factor in number.terms:
            factors = [self._atom(number.record, atom) for atom in atoms]
            addends.append(self._chain("Mul", factors, factor, 1))
        return self._chain("Add", addends, number.constant, 0)

    def _chain(self, op_type: str, names: list[str], constant: int, neutral: int) -> str:
        name, *others = names if constant == neutral else [*names, self._vector([constant])]
        for other in others:
            name = self._node(op_type, name, other)
        return name

    def _atom(self, record: Any, index: int) -> str:
        if ("atom", index) not in self._names:
            self._names["atom", index] = self._computed(record, *record.atoms[index][:2])
        return self._names["atom", index]

    def _computed(self, record: Any, kind: str, operands: tuple[Any, ...]) -> str:
        if kind == "input":
            size = record.free[operands[1]]
            name, axis = next(
                (x.name, axis) for x in self._inputs for axis, n in enumerate(x.shape) if n is size
            )
            return self._node("Gather", self._node("Shape", name), self._vector([axis]))
        a, *others = map(self._number, operands)
        match kind:
            case "sum":
                return a
            case "float":
                return self._cast(a, FLOAT64)
            case "single":
                return self._cast(self._cast(a, FLOAT32), FLOAT64)
            case "floor":
                return self._cast(self._node("Floor", a), INT64)
            case "<":
                return self._cast(self._node("Less", a, *others), INT64)
            case "//":
                if bounds(operands[0])[0] < 0:  # Div rounds towards zero, and Mod is Python's
                    a = self._node("Sub", a, self._node("Mod", a, *others))
                return self._node("Div", a, *others)
        return self._node(_OP_TYPES[kind], a, *others)
