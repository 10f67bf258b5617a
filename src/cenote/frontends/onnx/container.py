"""The file itself: its protobuf, and the tensors inside it and beside it."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from onnx import TensorProto, helper, numpy_helper

from cenote.errors import FileError, NotAModelError, UnsupportedError
from cenote.spec import ALL_DTYPES, Array, DType, Spec
from cenote.support.limits import MAX_RANK, require_memory

MAX_PROTOBUF_BYTES = 2**31 - 1

_DATA_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")
_OTHER_FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    b"version https://git-lfs": "a Git LFS pointer, not the model; fetch it with `git lfs pull`",
    b"PK\x03\x04": "a zip archive or a PyTorch checkpoint; export it with torch.onnx.export",
    b"\x89HDF": "an HDF5 (Keras) file, not ONNX; convert it with tf2onnx",
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "a web page, not ONNX; download the raw file",
}


def open_model(path: Path) -> onnx.ModelProto:
    try:
        if path.exists() and not path.is_file():
            raise FileError(f"{path} is not a regular file; give the path of an .onnx file")
        if path.stat().st_size > MAX_PROTOBUF_BYTES:
            raise FileError(f"{path} is over 2 GiB, which no ONNX file is; check the path")
        content = path.read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}; check the path") from error
    return parse_model(content, str(path))


def parse_model(content: bytes, name: str) -> onnx.ModelProto:
    for start, problem in _OTHER_FORMATS.items():
        if content.startswith(start):
            raise NotAModelError(f"{name} is {problem}")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError:
        model = onnx.ModelProto()
    if model.HasField("graph") and (model.opset_import or 0 < model.ir_version < 3):
        return model
    if content[4:8] == b"TFL3":
        raise NotAModelError(f"{name} is a TensorFlow Lite file, not ONNX; convert it with tf2onnx")
    if content[4:8] == b"ORTM":
        raise NotAModelError(
            f"{name} is in ONNX Runtime's own format; use the .onnx file that it was made from"
        )
    if not content:
        raise NotAModelError(f"{name} is empty; download or export it again")
    if content.startswith(b"\x08"):  # the tag of `ir_version`, which every writer puts first
        raise NotAModelError(f"{name} is truncated or damaged; download or export it again")
    raise NotAModelError(f"{name} is not an ONNX file; give a model exported as .onnx")


def dtype_of(code: int, what: str) -> DType:
    if code == TensorProto.UNDEFINED or code not in TensorProto.DataType.values():
        raise FileError(f"{what} has the unknown element type {code}; export the model again")
    dtype = helper.tensor_dtype_to_np_dtype(code)
    if dtype.name not in ALL_DTYPES:
        raise UnsupportedError(
            f"{what} is of type {TensorProto.DataType.Name(code)}; "
            "cenote takes bools, integers of 8 bits or more, and floats of 16 or more"
        )
    return dtype


def _tensors(owner: onnx.GraphProto | onnx.FunctionProto) -> Iterator[TensorProto]:
    attributes = [attribute for node in owner.node for attribute in node.attribute]
    if isinstance(owner, onnx.GraphProto):
        yield from owner.initializer
    else:
        attributes += owner.attribute_proto
    for attribute in attributes:
        if attribute.type == attribute.TENSOR:
            yield attribute.t
        elif attribute.type == attribute.GRAPH:
            yield from _tensors(attribute.g)


def all_tensors(model: onnx.ModelProto) -> list[TensorProto]:
    return [tensor for owner in (model.graph, *model.functions) for tensor in _tensors(owner)]


def external_files_of(model: onnx.ModelProto) -> list[str]:
    tensors = (t for t in all_tensors(model) if t.data_location == TensorProto.EXTERNAL)
    return sorted({str(e.value) for t in tensors for e in t.external_data if e.key == "location"})


def take_arrays(model: onnx.ModelProto, path: Path | None) -> list[Array]:
    """Move all tensors' data out of `model`. Each keeps its place in the list instead."""
    arrays: list[Array] = []
    for tensor in all_tensors(model):
        array = _decode(tensor, path)
        array.flags.writeable = False
        for field in (*_DATA_FIELDS, "external_data", "data_location"):
            tensor.ClearField(field)
        tensor.raw_data = str(len(arrays)).encode()
        arrays.append(array)
    return arrays


def array_of(tensor: TensorProto, arrays: Sequence[Array]) -> Array:
    """The data that `take_arrays` took from this tensor."""
    return arrays[int(tensor.raw_data)]


def _decode(tensor: TensorProto, path: Path | None) -> Array:
    what = f"tensor {tensor.name!r}"
    spec = Spec(tuple(tensor.dims), dtype_of(tensor.data_type, what))
    if min(spec.shape, default=0) < 0 or spec.ndim > MAX_RANK:
        raise FileError(f"{what} has the impossible shape {spec.shape}; export the model again")
    if tensor.data_location == TensorProto.EXTERNAL:
        raw = _external_bytes(tensor, spec, path)
    elif tensor.HasField("raw_data"):
        raw = tensor.raw_data
    else:
        count = len(getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)))
        _require_size(what, spec, count * spec.dtype.itemsize)
        tensor.ClearField("segment")
        return numpy_helper.to_array(tensor)
    _require_size(what, spec, len(raw))
    array = np.frombuffer(raw, spec.dtype).reshape(spec.shape)
    # Kernels rely on a bool being 0 or 1, and a file can hold any byte.
    return np.asarray(array.view(np.uint8) != 0) if spec.dtype.kind == "b" else array


def _require_size(what: str, spec: Spec, nbytes: int) -> None:
    if nbytes != spec.nbytes:
        raise FileError(
            f"{what} has shape {spec.shape}, which takes {math.prod(spec.shape)} values, but the "
            f"file holds {nbytes / spec.dtype.itemsize:.15g}; export the model again"
        )
    require_memory(spec, what)


def _external_bytes(tensor: TensorProto, spec: Spec, model: Path | None) -> bytes:
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "")
    what = f"the external data {location!r} of tensor {tensor.name!r}"
    if model is None:
        raise FileError(f"{what} cannot be found from a model in memory; pass the file's path")
    numbers = [entries.get("offset", "0"), entries.get("length", str(spec.nbytes))]
    if "\0" in location or not all(n.isdecimal() and len(n) < 20 for n in numbers):
        raise FileError(f"{what} has a damaged address; export the model again")
    offset, length = map(int, numbers)
    _require_size(what, spec, length)
    # A model hub's cache links both files into another folder, so that one counts too.
    folders = os.path.realpath(model.parent), os.path.dirname(os.path.realpath(model))
    paths = [Path(os.path.realpath(Path(folder, location))) for folder in folders]
    inside = [path for path in paths if any(map(path.is_relative_to, folders))]
    written = PureWindowsPath(location)  # understands both kinds of separator
    if written.anchor or ".." in written.parts or paths[0] not in inside:
        raise FileError(f"{what} lies outside the model's folder; put it in {folders[0]}")
    try:
        found = next(filter(Path.is_file, inside), None)
        if found is None:
            raise FileError(f"{what} is missing; put that file in {folders[0]}")
        if offset + length > (size := found.stat().st_size):
            raise FileError(
                f"{what} ends at byte {offset + length}, but that file has {size}; it is "
                "truncated or a Git LFS pointer, so download it again"
            )
        with found.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise FileError(f"cannot read {what}: {error.strerror}; check that file") from error
