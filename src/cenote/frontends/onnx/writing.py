"""Saving a model as an ONNX file."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import onnx

from cenote.frontends.onnx.container import MAX_PROTOBUF_BYTES, all_tensors, array_of
from cenote.spec import Array
from cenote.support.files import replacing

_EXTERNAL_FROM = 1024  # bytes; runtimes need small tensors, such as shapes, in the file itself


def write(model: onnx.ModelProto, arrays: Sequence[Array], path: str | os.PathLike[str]) -> None:
    """Write atomically. Weights too large for one file go into a second, beside it."""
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
