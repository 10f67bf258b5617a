"""A source as an ONNX model."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx
from onnx import helper

from cenote.errors import UnsupportedError
from cenote.frontends.onnx.export.native import IR_VERSION, OPSET, Native
from cenote.frontends.onnx.export.variants import BATCHES, Place, Variants, variants_of
from cenote.graph import Constant, Graph, Node, Source, Value
from cenote.spec import Array, Spec

# The name of a free size, by what it is in each variant.
_Labels: TypeAlias = Mapping[tuple[int, ...], str]


class _Writer:
    def __init__(self, graph: Graph, slopes: dict[Value, Array], batched: str) -> None:
        self.proto = onnx.GraphProto(name="cenote")
        self.arrays: list[Array] = []
        self._slopes, self._batched = slopes, batched
        self._names: dict[object, str] = {value: value.name for value in graph.inputs}

    def node(
        self, op_type: str, *inputs: str, outputs: Sequence[str] = (), **options: object
    ) -> str:
        name = f"{op_type}_{len(self.proto.node)}"
        outputs = outputs or [name]
        self.proto.node.append(helper.make_node(op_type, inputs, outputs, name, **options))  # type: ignore[arg-type]
        return outputs[0]

    def _constant(self, value: Constant) -> str:
        if value.key not in self._names:
            index = len(self.arrays)
            self._names[value.key] = f"constant_{index}"
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            tensor = self.proto.initializer.add(dims=value.shape, data_type=kind)
            tensor.name, tensor.raw_data = f"constant_{index}", str(index).encode()
            self.arrays.append(value.array())
        return self._names[value.key]

    def _growing(self, value: Constant, op_type: str) -> str:
        slope = self._slopes[value]
        if op_type == "Reshape" and np.count_nonzero(slope) == 1 and value.array().all():
            return self._constant(Constant(np.where(slope, -1, value.array())))
        batch = self.node("Shape", self._batched)
        batch = self.node("Gather", batch, self._constant(Constant(np.array(0, np.int64))))
        batch = self.node("Cast", batch, to=helper.np_dtype_to_tensor_dtype(value.dtype))
        growth = self.node("Mul", batch, self._constant(Constant(slope)))
        base = Constant(np.asarray(value.array() - slope * BATCHES[0]))
        return self.node("Add", growth, self._constant(base))

    def name_of(self, value: Value, reader: str = "") -> str:
        if not isinstance(value, Constant):
            return self._names[value]
        return self._growing(value, reader) if value in self._slopes else self._constant(value)

    def add(self, node: Node, wanted: dict[Value, str]) -> None:
        assert isinstance(node.op, Native)
        inputs = [self.name_of(x, node.op.op_type) for x in node.inputs]
        for position in node.op.omitted:
            inputs.insert(position, "")
        place = len(self.proto.node)
        outputs = [wanted.get(y, f"%{place}.{y.index}") for y in node.outputs]
        self._names.update(zip(node.outputs, outputs, strict=True))
        self.node(node.op.op_type, *inputs, outputs=outputs, **dict(node.op.attributes))
        self.proto.node[-1].name = f"{node.name or node.op.op_type}/{place}"


def _declaration(name: str, values: Sequence[Value], labels: _Labels) -> onnx.ValueInfoProto:
    shape = [
        sizes[0] if len(set(sizes)) == 1 else labels.get(sizes)
        for sizes in zip(*(value.shape for value in values), strict=True)
    ]
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(values[0].dtype), shape
    )


def export(
    source: Source, more: Mapping[str, str] | None = None
) -> tuple[onnx.ModelProto, list[Array]]:
    """The model at its example's sizes. Each tensor holds the place of its data in the list."""
    example = source.example
    if example is None:
        raise UnsupportedError("save: the model has no example input; compile it with one")
    batch = _batch_axes(example)
    variants = variants_of(source, example, batch, [])
    if len(variants.graphs) == 1 and batch:
        message = "save: the model's form depends on its batch size, so the file has the example's"
        warnings.warn(message, stacklevel=4)
    return _written(source, variants, {BATCHES: "batch"}, {**source.metadata, **(more or {})})


def export_open(source: Source, example: Sequence[Spec]) -> tuple[onnx.ModelProto, list[Array]]:
    """As `export`, but every size that the inputs leave open stays so, if one graph serves."""
    names = {
        (index, axis): size
        for index, port in enumerate(source.inputs)
        for axis, size in enumerate(port.shape or ("?",) * example[index].ndim)
        if isinstance(size, str)
    }
    batch = [place for place in _batch_axes(example) if place in names]
    # Inputs that agree on an axis in the example may have to, so those sizes change together.
    others: dict[object, list[Place]] = {}
    for index, axis in names:
        if (index, axis) not in batch:
            others.setdefault((axis, example[index].shape[axis]), []).append((index, axis))
    variants = variants_of(source, example, batch, list(others.values()))
    labels = {
        tuple(graph.inputs[index].shape[axis] for graph in variants.graphs): name
        for (index, axis), name in reversed(names.items())
        if name != "?"
    }
    return _written(source, variants, labels, source.metadata)


def _batch_axes(example: Sequence[Spec]) -> list[Place]:
    """The first input's first axis, and that of the others where it is as long."""
    return [(i, 0) for i, x in enumerate(example) if x.ndim and x.shape[:1] == example[0].shape[:1]]


def _written(
    source: Source, variants: Variants, labels: _Labels, metadata: Mapping[str, str]
) -> tuple[onnx.ModelProto, list[Array]]:
    graphs, names = variants.graphs, source.output_names
    writer = _Writer(graphs[0], variants.slopes, graphs[0].inputs[0].name)
    for node in graphs[0].nodes:
        writer.add(node, dict(zip(graphs[0].outputs, names, strict=True)))
    for name, values in zip(names, zip(*(g.outputs for g in graphs), strict=True), strict=True):
        if (found := writer.name_of(values[0])) != name:
            writer.node("Identity", found, outputs=[name])
        writer.proto.output.append(_declaration(name, values, labels))
    for inputs in zip(*(g.inputs for g in graphs), strict=True):
        writer.proto.input.append(_declaration(inputs[0].name, inputs, labels))
    model = helper.make_model(
        writer.proto,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="cenote",
    )
    helper.set_model_props(model, dict(metadata))
    return model, writer.arrays
