"""Saving a model as an ONNX file."""

import contextlib
import glob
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
    final = Path(os.path.realpath(path))
    # The data's name is new each time, so that the old model stays whole until the new one is.
    data = Path(f"{final}.{os.urandom(4).hex()}.data")
    leftovers = [data]
    with contextlib.suppress(OSError):
        leftovers += _data_of(final)
    try:
        if size > MAX_PROTOBUF_BYTES:
            _write_external(model, arrays, data)
        for tensor in all_tensors(model):
            if not tensor.external_data:
                tensor.raw_data = array_of(tensor, arrays).tobytes()
        with replacing(path) as temporary:
            temporary.write_bytes(model.SerializeToString())
        leftovers.remove(data)
    finally:
        # Only the file can say which model won: Ctrl-C may come just after the rename.
        with contextlib.suppress(OSError):
            for leftover in set(leftovers).difference(_data_of(final)):
                leftover.unlink(missing_ok=True)


def _data_of(model: Path) -> list[Path]:
    """The file of weights that `write` made for the model now at this path, if any.

    Others with such a name belong to models that have been renamed.
    """
    found = list(model.parent.glob(f"{glob.escape(model.name)}.{'[0-9a-f]' * 8}.data"))
    content = model.read_bytes() if found and model.is_file() else b""
    return [path for path in found if os.fsencode(path.name) in content]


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
