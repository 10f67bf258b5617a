"""An ONNX model as a source of graphs."""

import copy
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Self

import onnx

from cenote.errors import ArgumentError, FileError, UnsupportedError
from cenote.frontends.onnx.bodies import Bodies
from cenote.frontends.onnx.container import (
    dtype_of,
    external_files_of,
    open_model,
    parse_model,
    take_arrays,
)
from cenote.frontends.onnx.conversion import graph_of
from cenote.frontends.onnx.program import Parser, Program, needed_nodes, port_of, text
from cenote.frontends.onnx.staging import PartSource, cut
from cenote.frontends.onnx.writing import write
from cenote.graph import Graph, Input, Port, Source
from cenote.ports import Details
from cenote.runtime.steps import Block, Known
from cenote.spec import Array, Spec
from cenote.support.limits import require_memory
from cenote.support.spilling import spill


class OnnxSource:
    """`skeleton` is the serialized model without its tensors' data, which are in `arrays`."""

    steps: Block | None
    """How it runs, if that is in stages."""

    def __init__(self, skeleton: bytes, arrays: Sequence[Array]) -> None:
        self.skeleton, self.arrays = skeleton, arrays
        self.external_files: Sequence[str] = ()
        model = onnx.ModelProto.FromString(skeleton)
        self._parse(model)
        declared = {text(item.name): item for item in model.graph.input}
        if len(set(self._program.inputs) - {""}) < len(self._program.inputs):
            raise FileError("the graph's inputs need distinct names; export the model again")
        self.inputs = tuple(port_of(declared[name]) for name in self._program.inputs)
        self.output_names = self._program.outputs
        self.metadata = {text(entry.key): text(entry.value) for entry in model.metadata_props}
        self.details = _details(model, self._program, arrays)
        self.example = _example(self.inputs)
        self._literal = False

    def _parse(self, model: onnx.ModelProto) -> None:
        self._program = Parser(model, self.arrays).parse()
        self.steps, self._parts = cut(self._program) or (None, [])

    def __getstate__(self) -> dict[str, object]:
        # Programs hold converters, which pickle cannot name.
        parsed = ("_program", "_parts", "steps")
        return {key: value for key, value in vars(self).items() if key not in parsed}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._parse(onnx.ModelProto.FromString(self.skeleton))

    def literally(self) -> Self:
        """This source with no example, converting to the letter of ONNX's implementation."""
        source = copy.copy(self)
        source._literal, source.example = True, None
        return source

    def overriding(self, names: Collection[str]) -> "OnnxSource":
        """The model in which these of `details.overridable` are inputs, and not constants."""
        model = onnx.ModelProto.FromString(self.skeleton)
        kept = [tensor for tensor in model.graph.initializer if text(tensor.name) not in names]
        others = onnx.GraphProto(initializer=kept)
        model.graph.ClearField("initializer")
        model.graph.initializer.extend(others.initializer)
        return OnnxSource(model.SerializeToString(), self.arrays)

    def graph(self, specs: Sequence[Spec]) -> Graph:
        if self.steps:
            raise UnsupportedError(
                "this needs a model that is one graph, and this one runs in stages, as its shapes "
                "or branches depend on its data; cut off its post-processing with "
                "onnx.utils.extract_model"
            )
        inputs = [Input(spec, port.name) for port, spec in zip(self.inputs, specs, strict=True)]
        for value in inputs:
            require_memory(value.spec, f"input {value.name!r}")
        return graph_of(self._program, inputs, inputs, literal=self._literal)

    def part(self, number: int, inputs: Sequence[Port], known: Sequence[Known]) -> Source:
        return PartSource(self._parts[number], inputs, known, self._literal)

    def save(self, path: str | os.PathLike[str], more: Mapping[str, str] | None = None) -> None:
        model = onnx.ModelProto.FromString(self.skeleton)
        nodes = needed_nodes(model.graph.node, self.output_names)
        ordered = onnx.GraphProto(node=nodes)  # the checker wants producers first
        model.graph.ClearField("node")
        model.graph.node.extend(ordered.node)
        if more:
            onnx.helper.set_model_props(model, {**self.metadata, **more})
        write(model, self.arrays, path)


def _details(model: onnx.ModelProto, program: Program, arrays: Sequence[Array]) -> Details:
    graph = model.graph
    about = {
        "producer_name": text(model.producer_name),
        "graph_name": text(graph.name),
        "domain": text(model.domain),
        "description": text(model.doc_string),
        "graph_description": text(graph.doc_string),
        "version": model.model_version,
    }
    outputs, sequences = list(program.declared), []
    inference = Bodies(lambda: model, arrays)
    for index, item in enumerate(graph.output):
        # People expose a value by adding only its name to the outputs.
        if not item.type.ListFields() and (found := inference.types.get(item.name)):
            item = onnx.ValueInfoProto(name=item.name, type=found)
            if found.tensor_type.elem_type:  # its shape may rest on stale notes in the file
                outputs[index] = port_of(item)._replace(shape=None)
        if code := item.type.sequence_type.elem_type.tensor_type.elem_type:
            sequences.append(name := text(item.name))
            outputs[index] = Port(name, None, dtype_of(code, f"output {name!r}"))
    # Before version 4 of the format, every initializer had to be listed as an input.
    listed = {text(item.name) for item in graph.input} if model.ir_version >= 4 else set()
    overridable = [Port(name, *x.spec) for name, x in program.constants.items() if name in listed]
    return Details(tuple(outputs), tuple(sequences), tuple(overridable), about)


def _example(ports: Sequence[Port]) -> Sequence[Spec] | None:
    """The declared shapes with a batch of 1, if only the batch is free."""
    specs = []
    for _, shape, dtype in ports:
        if shape is None or any(isinstance(size, str) for size in shape[1:]):
            return None
        specs.append(Spec(tuple(1 if isinstance(n, str) else n for n in shape), dtype))
    return specs


def read(model: str | os.PathLike[str] | bytes | onnx.ModelProto) -> OnnxSource:
    """Check a model and decode its weights. A `ModelProto` is left as it was."""
    if isinstance(model, onnx.ModelProto):
        path, proto = None, onnx.ModelProto()
        proto.CopyFrom(model)
    elif isinstance(model, bytes):
        path, proto = None, parse_model(model, "the model in memory")
    elif isinstance(model, str | os.PathLike):
        path = Path(model)
        proto = open_model(path)
    else:
        raise ArgumentError(
            f"model is a {type(model).__name__}; pass an onnx.ModelProto, its bytes or a path"
        )
    try:
        Parser(proto).parse()  # so that missing ops are named before any weight is read
        external_files = external_files_of(proto)
        arrays = take_arrays(proto, path)
        spill(arrays)
        # Protobuf frees a message's memory only as a whole, so the source parses a fresh copy.
        source = OnnxSource(proto.SerializeToString(), arrays)
        source.external_files = external_files
        return source
    except (FileError, UnsupportedError) as error:
        error.args = (f"{path}: {error}",) if path else error.args
        raise
