"""Saving a model as an ONNX file."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import onnx

from cenote.errors import ArgumentError
from cenote.frontends.onnx.container import MAX_PROTOBUF_BYTES, all_tensors, array_of
from cenote.frontends.onnx.program import needed_nodes, text
from cenote.frontends.onnx.source import OnnxSource
from cenote.graph import Source
from cenote.spec import Array
from cenote.support.files import replacing

_EXTERNAL_FROM = 1024  # bytes; runtimes need small tensors, such as shapes, in the file itself


def save(source: Source, path: str | os.PathLike[str]) -> None:
    """Write `source` atomically. Weights too large for one file go into a second, beside it."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"save: path is a {type(path).__name__}; pass a file name")
    if isinstance(source, OnnxSource):
        model, arrays = onnx.ModelProto.FromString(source.skeleton), source.arrays
        nodes = needed_nodes(model.graph.node, [text(item.name) for item in model.graph.output])
        ordered = onnx.GraphProto(node=nodes)  # the checker wants producers first
        model.graph.ClearField("node")
        model.graph.node.extend(ordered.node)
    else:
        from cenote.frontends.onnx.export import export

        model, arrays = export(source)
    size = model.ByteSize() + sum(array.nbytes + 16 for array in arrays)
    # The data's name is new each time, so that the old model stays whole until the new one is.
    data = Path(f"{os.path.realpath(path)}.{os.urandom(4).hex()}.data")
    try:
        if size > MAX_PROTOBUF_BYTES:
            _write_external(model, arrays, data)
        for tensor in all_tensors(model):
            if not tensor.external_data:
                tensor.raw_data = array_of(tensor, arrays).tobytes()
        with replacing(path) as temporary:
            temporary.write_bytes(model.SerializeToString())
    except BaseException:
        with contextlib.suppress(OSError):
            data.unlink()
        raise


def _write_external(model: onnx.ModelProto, arrays: Sequence[Array], data: Path) -> None:
    with replacing(data) as temporary, temporary.open("wb") as file:
        for tensor in all_tensors(model):
            if (array := array_of(tensor, arrays)).nbytes >= _EXTERNAL_FROM:
                address = {"location": data.name, "offset": file.tell(), "length": array.nbytes}
                for key, value in address.items():
                    tensor.external_data.add(key=key, value=str(value))
                tensor.data_location = tensor.EXTERNAL
                tensor.ClearField("raw_data")
                file.write(array.tobytes())
