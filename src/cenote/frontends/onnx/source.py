"""An ONNX model as a source of graphs."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import onnx

from cenote.errors import ArgumentError, FileError, UnsupportedError
from cenote.frontends.onnx.container import dtype_of, open_model, take_arrays
from cenote.frontends.onnx.conversion import Tensor, convert
from cenote.frontends.onnx.program import Parser, needed_nodes, printable, text
from cenote.frontends.onnx.writing import write
from cenote.graph import Constant, Graph, Input, Port
from cenote.passes.integers import to_integers
from cenote.spec import Array, Spec
from cenote.support.limits import require_memory
from cenote.support.spilling import spill


class OnnxSource:
    """`skeleton` is the serialized model without its tensors' data, which are in `arrays`."""

    def __init__(self, skeleton: bytes, arrays: Sequence[Array]) -> None:
        self.skeleton, self.arrays = skeleton, arrays
        model = onnx.ModelProto.FromString(skeleton)
        self._program = Parser(model, arrays).parse()
        declared = {text(item.name): item for item in model.graph.input}
        if len(set(self._program.inputs) - {""}) < len(self._program.inputs):
            raise FileError("the graph's inputs need distinct names; export the model again")
        self.inputs = tuple(_port(name, declared[name].type) for name in self._program.inputs)
        self.output_names = self._program.outputs
        self.metadata = {text(entry.key): text(entry.value) for entry in model.metadata_props}
        self.example = _example(self.inputs)
        self._known: Mapping[str, Array] = {}
        self._literal = False

    def __getstate__(self) -> dict[str, object]:
        # The program holds converters, which pickle cannot name.
        return {key: value for key, value in vars(self).items() if key != "_program"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._program = Parser(onnx.ModelProto.FromString(self.skeleton), self.arrays).parse()

    def literally(self, known: Mapping[str, Array]) -> Self:
        """This source with no example, converting to the letter of ONNX's implementation.

        It takes the inputs in `known` to have those values.
        """
        source = copy.copy(self)
        source._known, source._literal, source.example = known, True, None
        return source

    def graph(self, specs: Sequence[Spec]) -> Graph:
        inputs = [Input(spec, port.name) for port, spec in zip(self.inputs, specs, strict=True)]
        for value in inputs:
            require_memory(value.spec, f"input {value.name!r}")
        scope = {value.name: Tensor.of(value) for value in inputs}
        scope |= {name: Tensor.of(Constant(array)) for name, array in self._known.items()}
        outputs = convert(self._program, scope, literal=self._literal)
        return to_integers(Graph(inputs, [tensor.declared() for tensor in outputs]))

    def save(self, path: str | os.PathLike[str]) -> None:
        model = onnx.ModelProto.FromString(self.skeleton)
        nodes = needed_nodes(model.graph.node, self.output_names)
        ordered = onnx.GraphProto(node=nodes)  # the checker wants producers first
        model.graph.ClearField("node")
        model.graph.node.extend(ordered.node)
        write(model, self.arrays, path)


def _example(ports: Sequence[Port]) -> Sequence[Spec] | None:
    """The declared shapes with a batch of 1, if only the batch is free."""
    specs = []
    for _, shape, dtype in ports:
        if shape is None or any(isinstance(size, str) for size in shape[1:]):
            return None
        specs.append(Spec(tuple(1 if isinstance(n, str) else n for n in shape), dtype))
    return specs


def _port(name: str, kind: onnx.TypeProto) -> Port:
    if not kind.HasField("tensor_type"):
        raise UnsupportedError(f"input {name!r} is not a tensor; export with tensor inputs only")
    dtype = dtype_of(kind.tensor_type.elem_type, f"input {name!r}")
    if not kind.tensor_type.HasField("shape"):
        return Port(name, None, dtype)
    # Some exporters write a free size as -1 or 0.
    sizes = [
        size.dim_value if size.dim_value > 0 else printable(text(size.dim_param)) or "?"
        for size in kind.tensor_type.shape.dim
    ]
    return Port(name, tuple(sizes), dtype)


def read(model: str | os.PathLike[str] | onnx.ModelProto) -> OnnxSource:
    """Check a model and decode its weights. A `ModelProto` is left as it was."""
    if isinstance(model, onnx.ModelProto):
        path, proto = None, onnx.ModelProto()
        proto.CopyFrom(model)
    elif isinstance(model, str | os.PathLike):
        path = Path(model)
        proto = open_model(path)
    else:
        raise ArgumentError(
            f"model is a {type(model).__name__}; pass an onnx.ModelProto or a file's path"
        )
    try:
        Parser(proto).parse()  # so that missing ops are named before any weight is read
        arrays = take_arrays(proto, path)
        spill(arrays)
        # Protobuf frees a message's memory only as a whole, so the source parses a fresh copy.
        return OnnxSource(proto.SerializeToString(), arrays)
    except (FileError, UnsupportedError) as error:
        error.args = (f"{path}: {error}",) if path else error.args
        raise
