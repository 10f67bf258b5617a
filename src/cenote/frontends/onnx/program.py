"""A graph's protobuf as plain, checked, ordered Python values. This is done once a file."""

from __future__ import annotations

import functools
import graphlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, defs

from cenote.errors import FileError, UnsupportedError
from cenote.frontends.onnx.bodies import Bodies, has_body
from cenote.frontends.onnx.container import array_of, dtype_of
from cenote.frontends.onnx.converters import CONVERTERS, OLDEST_OPSET, Converter
from cenote.graph import Constant, Port
from cenote.spec import Array
from cenote.support.limits import MAX_NESTING, MAX_NODES


class Call(NamedTuple):
    """A node. An optional input or output that is left out has the name ""."""

    op_type: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    target: Converter | Program
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Program:
    """A graph, a branch or a function. `captured` names what a branch reads from outside it.

    `declared` is what a graph says of its outputs, where it says that they are tensors.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: dict[str, Constant]
    calls: tuple[Call, ...]
    captured: frozenset[str]
    declared: tuple[Port | None, ...] = ()


class _Context(NamedTuple):
    opset: int
    bindings: Mapping[str, AttributeProto]  # the attributes of the enclosing function's call
    depth: int
    bodies: Bodies | None  # None where the model is only checked


class _Schema(NamedTuple):
    version: int
    attributes: dict[str, Any]
    required_inputs: int
    max_inputs: int
    max_outputs: int
    has_body: bool


@functools.cache
def _schema(op_type: str, opset: int) -> _Schema | None:
    try:
        found = defs.get_schema(op_type, opset)
    except defs.SchemaError:
        return None
    attributes = dict(found.attributes)
    ends = found.min_input, found.max_input, found.max_output
    return _Schema(found.since_version, attributes, *ends, has_body(found))


def _by_body(op_type: str, opset: int) -> Converter | None:
    """A stand-in, so that a node is checked like any other before onnx builds its body."""
    schema = _schema(op_type, opset) if op_type.isascii() else None
    if schema is None or not schema.has_body:
        return None
    return Converter(lambda: None, frozenset(schema.attributes), frozenset())


def text(value: str | bytes) -> str:
    """A name from a file. Protobuf gives bytes where it is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def printable(name: str) -> str:
    """A name that is safe to show on a terminal."""
    return name if name.isprintable() else ascii(name)[1:-1]


def port_of(item: onnx.ValueInfoProto) -> Port:
    name, kind = text(item.name), item.type.tensor_type
    if not item.type.HasField("tensor_type"):
        raise UnsupportedError(f"input {name!r} is not a tensor; export with tensor inputs only")
    dtype = dtype_of(kind.elem_type, f"tensor {name!r}")
    if not kind.HasField("shape"):
        return Port(name, None, dtype)
    # Some exporters write a free size as -1 or 0.
    sizes = [
        size.dim_value if size.dim_value > 0 else printable(text(size.dim_param)) or "?"
        for size in kind.shape.dim
    ]
    return Port(name, tuple(sizes), dtype)


def _names(values: Sequence[str]) -> tuple[str, ...]:
    names = list(map(text, values))
    while names and not names[-1]:
        names.pop()
    return tuple(names)


def _reads(node: onnx.NodeProto) -> set[str]:
    names = set(map(text, node.input))
    for branch in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {text(item.name) for item in (*branch.input, *branch.initializer)}
        own.update(text(name) for inner in branch.node for name in inner.output)
        used = {text(item.name) for item in branch.output}.union(*map(_reads, branch.node))
        names |= used - own
    return names - {""}


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes that `outputs` depend on, producers first: in the file's order if that is so."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, map(text, node.output)):
            if producers.setdefault(name, index) != index:
                raise FileError(f"two nodes produce {name!r}; export the model again")
    sources: dict[int, list[int]] = {}
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (index := pending.pop()) not in sources:
            sources[index] = sorted(producers[x] for x in _reads(nodes[index]) if x in producers)
            pending += sources[index]
    if all(source < index for index in sources for source in sources[index]):
        return [nodes[index] for index in sorted(sources)]
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(sources).static_order()]
    except graphlib.CycleError as error:
        loop = " -> ".join(repr(nodes[i].name or nodes[i].op_type) for i in error.args[1][:8])
        raise FileError(f"the graph has a cycle, {loop}; export the model again") from None


def _opset(owner: onnx.ModelProto | onnx.FunctionProto, default: int) -> int:
    versions = [entry.version for entry in owner.opset_import if entry.domain in ("", "ai.onnx")]
    opset: int = max(versions, default=default)
    if not 1 <= opset <= defs.onnx_opset_version():
        raise UnsupportedError(
            f"the model uses opset {opset}, and the installed onnx package knows 1 to "
            f"{defs.onnx_opset_version()}; upgrade that package, or export with an older opset"
        )
    return opset


def _constant(tensor: onnx.TensorProto, context: _Context) -> Constant:
    return Constant(array_of(tensor, context.bodies.arrays) if context.bodies else np.zeros(()))


class Parser:
    """Without `arrays` it only checks the model, which is quick and touches no weights."""

    def __init__(self, model: onnx.ModelProto, arrays: Sequence[Array] | None = None) -> None:
        self._model = model
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._bodies = None if arrays is None else Bodies(lambda: model, arrays)
        self._lacking: Counter[str] = Counter()
        self._count = 0

    def parse(self) -> Program:
        context = _Context(_opset(self._model, 1), {}, 0, self._bodies)
        program = self._graph(self._model.graph, context)
        if any(op.startswith("com.microsoft.nchwc.") for op in self._lacking):
            raise UnsupportedError(
                "ONNX Runtime has laid this model out for one processor (com.microsoft.nchwc); "
                "use the file that it was optimized from"
            )
        if self._lacking:
            listed = ", ".join(f"{op} (×{count})" for op, count in self._lacking.most_common())
            raise UnsupportedError(
                f"the model uses ops that cenote does not import: {listed}; export it without "
                f"them, with opset {OLDEST_OPSET} or later, or cut the graph before them with "
                "onnx.utils.extract_model"
            )
        if not program.outputs:
            raise FileError("the graph has no outputs; export the model again")
        _require_closed(program)
        return program

    def _graph(self, graph: onnx.GraphProto, context: _Context) -> Program:
        if graph.sparse_initializer:
            self._lacking["sparse initializer"] += len(graph.sparse_initializer)
        constants = {text(t.name): _constant(t, context) for t in graph.initializer}
        inputs = [text(item.name) for item in graph.input if text(item.name) not in constants]
        outputs = [text(item.name) for item in graph.output]
        program = self._program(inputs, outputs, constants, graph.node, context)
        declared = [port_of(y) if y.type.tensor_type.elem_type else None for y in graph.output]
        return replace(program, declared=tuple(declared))

    def _program(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: dict[str, Constant],
        nodes: Sequence[onnx.NodeProto],
        context: _Context,
    ) -> Program:
        self._count += len(nodes) + 1
        if context.depth > MAX_NESTING or self._count > MAX_NODES:
            raise FileError(
                f"the graph expands to over {MAX_NODES} nodes or {MAX_NESTING} levels, as a cycle "
                "of functions would; export the model again"
            )
        context = context._replace(depth=context.depth + 1)
        calls, read, made = [], set(outputs), {*inputs, *constants}
        for node in needed_nodes(nodes, outputs):
            read |= _reads(node)
            made.update(filter(None, map(text, node.output)))
            if call := self._call(node, context):
                calls.append(call)
        return Program(
            tuple(inputs), tuple(outputs), constants, tuple(calls), frozenset(read - made)
        )

    def _call(self, node: onnx.NodeProto, context: _Context) -> Call | None:
        op_type, inputs, outputs = text(node.op_type), _names(node.input), _names(node.output)
        name = printable(text(node.name) or next(filter(None, outputs)))
        given = {}
        for attribute in node.attribute:
            bound = attribute.ref_attr_name
            if not bound or bound in context.bindings:
                given[text(attribute.name)] = context.bindings[bound] if bound else attribute
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            body = self._function(function, node, given, context)
            return Call(printable(op_type), name, inputs, outputs, body, {})
        standard = node.domain in ("", "ai.onnx")
        op_type = op_type if standard else f"{text(node.domain)}.{op_type}"
        converter = CONVERTERS.get(op_type) or _by_body(op_type, context.opset)
        if converter is None:
            self._lacking[printable(op_type)] += 1
            return None
        call = Call(op_type, name, inputs, outputs, converter, {})
        if unknown := given.keys() - converter.parameters - converter.ignored:
            self._lacking[printable(f"{op_type} with {', '.join(sorted(unknown))}")] += 1
            return None
        if not (standard and defs.has(op_type)):  # it has no schema to check against
            for key in sorted(given.keys() & converter.parameters):
                call.attributes[key] = self._value(given[key], context)
            return call
        # ONNX Runtime's optimizer writes it into files from before ONNX had it.
        opset = max(context.opset, 17) if op_type == "LayerNormalization" else context.opset
        schema, oldest = _schema(op_type, opset), _schema(op_type, max(opset, OLDEST_OPSET))
        if schema is None or oldest is None or schema.version != oldest.version:
            self._lacking[f"{op_type} of opset {context.opset}"] += 1
            return None
        _require_ends(call, schema)
        call.attributes.update(self._attributes(call, converter, schema, given, context))
        if op_type in CONVERTERS or context.bodies is None:
            return call
        function, arrays = context.bodies.of(node, context.bindings, context.opset)
        body = self._function(function, node, given, context, arrays)
        return call._replace(target=body, attributes={})

    def _function(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        given: dict[str, AttributeProto],
        context: _Context,
        arrays: Sequence[Array] | None = None,
    ) -> Program:
        """`arrays` are the function's own, if it is not from the file."""
        bindings = {item.name: item for item in function.attribute_proto} | given
        if bodies := context.bodies:
            bodies = bodies.within(
                function, node, bindings, bodies.arrays if arrays is None else arrays
            )
        inner = _Context(_opset(function, context.opset), bindings, context.depth, bodies)
        ends = _names(function.input), _names(function.output)
        body = self._program(*ends, {}, function.node, inner)
        _require_closed(body)
        return body

    def _attributes(
        self,
        call: Call,
        converter: Converter,
        schema: _Schema,
        given: Mapping[str, AttributeProto],
        context: _Context,
    ) -> dict[str, Any]:
        """The converter's keyword arguments. Defaults are the schema's, as they vary by opset."""
        values: dict[str, Any] = {"opset": context.opset, "outputs": len(call.outputs)}
        values = {key: values[key] for key in values.keys() & converter.parameters}
        for key in sorted((given.keys() | schema.attributes.keys()) & converter.parameters):
            rule = schema.attributes.get(key)
            if key not in given and rule and not rule.required:
                if rule.default_value.type:
                    values[key] = self._value(rule.default_value, context)
            elif key in given and rule and given[key].type == int(rule.type):
                values[key] = self._value(given[key], context)
            else:
                raise FileError(
                    f"node {call.name!r} ({call.op_type}): attribute {key} is missing or does not "
                    f"fit opset {context.opset}; export the model again"
                )
        return values

    def _value(self, attribute: AttributeProto, context: _Context) -> Any:
        match attribute.type:
            case AttributeProto.TENSOR:
                return _constant(attribute.t, context)
            case AttributeProto.GRAPH:
                return self._graph(attribute.g, context)
            case AttributeProto.STRING:
                return text(attribute.s)
            case AttributeProto.STRINGS:
                return tuple(map(text, attribute.strings))
            case AttributeProto.INT:
                return attribute.i
            case AttributeProto.FLOAT:
                return attribute.f
        return tuple(attribute.ints if attribute.type == AttributeProto.INTS else attribute.floats)


def _require_ends(call: Call, schema: _Schema) -> None:
    variadic = schema.max_inputs > MAX_NODES
    optional = {"Loop": 2, "Scan": int(schema.version == 8)}.get(call.op_type, 0)  # they come first
    required = call.inputs[optional : None if variadic else schema.required_inputs]
    optional_roi = call.op_type == "Resize" and call.inputs[:1] != ("",)  # exporters leave it out
    if (
        not schema.required_inputs <= max(len(call.inputs), optional) <= schema.max_inputs
        or not (all(required) or optional_roi)
        or len(call.outputs) > schema.max_outputs
    ):
        raise FileError(
            f"node {call.name!r} ({call.op_type}) has inputs {call.inputs} and outputs "
            f"{call.outputs}, which that op does not take; export the model again"
        )


def _require_closed(program: Program) -> None:
    if program.captured:
        raise FileError(
            f"the graph reads {min(program.captured)!r}, which nothing in it produces; "
            "export the model again"
        )
