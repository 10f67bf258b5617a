"""`cenote.load`: from an ONNX file or a zoo name to a `Model`."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING, Any

from cenote.backends.devices import check_placement
from cenote.errors import ArgumentError
from cenote.runtime.kept import keep
from cenote.runtime.model import Model
from cenote.spec import FLOAT32, Spec
from cenote.support.collecting import seldom_collecting

if TYPE_CHECKING:  # running a saved plan imports no graph
    from onnx import ModelProto

    from cenote.graph import Savable

_PHOTO = Spec((1, 224, 224, 3), FLOAT32)
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt")


def load(
    source: str | os.PathLike[str] | bytes | ModelProto,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "float32",
    *,
    weights: str | os.PathLike[str] | None = "pretrained",
) -> Model:
    """Compile an ONNX model (a file, its bytes or a `ModelProto`), or one of the zoo by name.

    A file's model takes the layout that the file declares; a zoo model takes (N, H, W, 3).
    `weights` is for zoo models, and is as in `cenote.zoo.create`.
    """
    check_placement(device, threads, precision)
    return Model(read_source(source, weights, device), device, threads, precision)


def read_source(
    source: str | os.PathLike[str] | bytes | ModelProto,
    weights: str | os.PathLike[str] | None,
    device: str = "",
) -> Savable:
    """For the CPU, it goes through the plan cache. Otherwise it is the caller's own."""
    onnx = sys.modules.get("onnx")
    if isinstance(source, bytes | bytearray | memoryview) or (
        onnx and isinstance(source, onnx.ModelProto)
    ):
        _require_onnx("the model", weights)
        return _in_memory(source, device)
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(
            f"load: source is a {type(source).__name__}; pass an ONNX file's path or bytes, a "
            "ModelProto or a zoo name. cenote.compile takes modules"
        )
    name = os.fspath(source)
    file: str | os.PathLike[str] | None
    if names_a_file(source):
        _require_onnx(name, weights)
        kind, file, read = "onnx", name, functools.partial(_read_onnx, name)
    else:
        from cenote.zoo.hub import locate

        file = None if weights is None else locate(name, weights)
        kind, read = name, functools.partial(_build, name, file)
    return keep(kind, file, read) if device == "cpu" and file is not None else read()


def names_a_file(source: str | os.PathLike[str]) -> bool:
    """Zoo names are bare words. A file that is called by one needs its folder: "./resnet18"."""
    if not isinstance(source, str) or any(mark in source for mark in "./\\"):
        return True
    from cenote.zoo import names

    return source not in names() and os.path.isfile(source)


def _require_onnx(path: str, weights: object) -> None:
    if path.lower().endswith(_WEIGHT_SUFFIXES):
        raise ArgumentError(
            f"{path} holds weights, not a whole model; pass an ONNX file, or a zoo name with "
            "a safetensors file as weights= (or --weights)"
        )
    if weights != "pretrained":
        raise ArgumentError(
            f"weights were given, but {path} holds its own; leave them out, or name a zoo model"
        )


def _in_memory(model: Any, device: str) -> Savable:
    if isinstance(model, bytes | bytearray | memoryview):
        content = bytes(model)
    else:
        try:
            content = model.SerializeToString()
        except Exception:  # over 2 GiB, for which each version of protobuf has its own error
            return _read_onnx(model)
    read = functools.partial(_read_onnx, content)
    return keep("onnx bytes", content, read) if device == "cpu" else read()


@seldom_collecting()
def _read_onnx(model: str | bytes | ModelProto) -> Savable:
    from cenote.frontends.onnx import read

    return read(model)


def _build(name: str, weights: str | os.PathLike[str] | None) -> Savable:
    from cenote.compiling import module_source
    from cenote.zoo.creation import create_described

    module, metadata = create_described(name, weights)
    return module_source(module, [_PHOTO], metadata=metadata, copy=False)
