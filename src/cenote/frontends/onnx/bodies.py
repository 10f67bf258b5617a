"""The function that ONNX's schema gives for an op: how an op without a converter is read."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, TypeProto, defs, helper, shape_inference

from cenote.errors import FileError
from cenote.frontends.onnx.container import all_tensors, array_of, take_arrays
from cenote.spec import Array
from cenote.support.locks import cached_property

# Shape inference reads tensors as small as a shape or a list of pads, and no others.
_MOST_READ = 64
_REFUSALS = (RuntimeError, ValueError, shape_inference.InferenceError, onnx.checker.ValidationError)


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        yield from _graphs(attribute.g)


def _usual_type(allowed: Any) -> TypeProto:
    """For a value that inference cannot reach, as one behind another domain's op."""
    name = "tensor(float)" if "tensor(float)" in allowed else max(allowed)
    if not name.startswith("tensor"):
        return TypeProto()
    return helper.make_tensor_type_proto(TensorProto.DataType.Value(name[7:-1].upper()), None)


def _bound(node: onnx.NodeProto, bindings: Mapping[str, AttributeProto]) -> onnx.NodeProto:
    """With the attributes that refer to those of its function's call filled in."""
    copy = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
    for attribute in node.attribute:
        if found := bindings.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            copy.attribute.append(found)
            copy.attribute[-1].name = attribute.name
    return copy


class Bodies:
    """For the nodes of one graph or function, whose tensors' data have been moved to `arrays`.

    `model` gives those nodes as a model. It is called only if a body needs their types.
    """

    def __init__(self, model: Callable[[], onnx.ModelProto], arrays: Sequence[Array]) -> None:
        self._model, self.arrays = model, arrays

    def within(
        self,
        function: onnx.FunctionProto,
        call: onnx.NodeProto,
        bindings: Mapping[str, AttributeProto],
        arrays: Sequence[Array],
    ) -> "Bodies":
        def model() -> onnx.ModelProto:
            pairs = zip(function.input, map(self.types.get, call.input), strict=False)
            inputs = [helper.make_value_info(name, kind) for name, kind in pairs if kind]
            graph = helper.make_graph([_bound(x, bindings) for x in function.node], "", inputs, [])
            return helper.make_model(graph, opset_imports=function.opset_import)

        return Bodies(model, arrays)

    def _with_data(self, model: onnx.ModelProto, most: float) -> onnx.ModelProto:
        whole = onnx.ModelProto()
        whole.CopyFrom(model)
        for tensor in all_tensors(whole):
            if (array := array_of(tensor, self.arrays)).size <= most:
                tensor.raw_data = array.tobytes()
        return whole

    @cached_property
    def types(self) -> dict[str, TypeProto]:
        """Most bodies depend on their inputs' types, and some on their shapes."""
        model, found = self._with_data(self._model(), _MOST_READ), {}
        with contextlib.suppress(*_REFUSALS):
            model = shape_inference.infer_shapes(model, data_prop=True)
        for graph in _graphs(model.graph):
            for item in (*graph.output, *graph.value_info, *graph.input):
                if item.type.tensor_type.elem_type or item.type.HasField("sequence_type"):
                    found[item.name] = item.type
            for tensor in graph.initializer:
                found[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        return found

    def of(
        self, node: onnx.NodeProto, bindings: Mapping[str, AttributeProto], opset: int
    ) -> tuple[onnx.FunctionProto, Sequence[Array]]:
        """The body, with the schema's defaults, and the arrays that its tensors refer to."""
        schema: Any = defs.get_schema(node.op_type, opset)
        plain = schema.function_opset_versions
        versions = [*plain, *schema.context_dependent_function_opset_versions]
        version = max((n for n in versions if n <= opset), default=min(versions))
        if version in plain:
            data = schema.get_function_with_opset_version(version)
        else:
            data = self._fitted(schema, version, _bound(node, bindings))
        holder = onnx.ModelProto(functions=[onnx.FunctionProto.FromString(data)])
        (function,) = holder.functions
        if not function.node:
            raise FileError(
                f"node {node.name or max(node.output)!r} ({node.op_type}) has inputs or attributes "
                "that its schema does not allow, or inputs whose shapes the file does not give; "
                "export the model again"
            )
        # A body computes only the results that its node names, so another stands in for the rest.
        wanted = dict(zip(function.output, node.output, strict=False))
        function.output[:] = [
            y if wanted[y] else max(wanted, key=wanted.__getitem__) for y in wanted
        ]
        function.opset_import.append(helper.make_opsetid("", version))
        defaults = (rule.default_value for rule in schema.attributes.values())
        function.attribute_proto.extend(value for value in defaults if value.type)
        return function, take_arrays(holder, None)

    def _fitted(self, schema: Any, version: int, node: onnx.NodeProto) -> bytes:
        holder = self._with_data(onnx.ModelProto(graph=onnx.GraphProto(node=[node])), math.inf)
        formals = [*schema.inputs, *schema.inputs[-1:] * len(node.input)]
        types = [
            self.types.get(name, _usual_type(formal.types)) if name else TypeProto()
            for name, formal in zip(node.input, formals, strict=False)
        ]
        with contextlib.suppress(*_REFUSALS):
            return bytes(
                schema.get_context_dependent_function_with_opset_version(
                    version,
                    holder.graph.node[0].SerializeToString(),
                    [kind.SerializeToString() for kind in types],
                )
            )
        return b""
