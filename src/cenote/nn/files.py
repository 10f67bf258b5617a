"""Weights in safetensors files: cenote's own, and PyTorch's. docs/training.md has the format."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from cenote.errors import ArgumentError, FileError
from cenote.io import safetensors
from cenote.nn.pytorch import all_layouts, from_pytorch
from cenote.nn.state import install, matched
from cenote.spec import Array
from cenote.tensor import Tensor

FORMAT_KEY, VERSION_KEY = "cenote.format", "cenote.version"
VERSION = 1
# In a checkpoint, the names that are not the module's start with this.
OPTIMIZER_PREFIX = "optimizer/"


def stamp(kind: str) -> dict[str, str]:
    return {FORMAT_KEY: kind, VERSION_KEY: str(VERSION)}


def kind_of(path: str | os.PathLike[str], metadata: Mapping[str, str]) -> str | None:
    """ "weights", "checkpoint", or None for a file that cenote did not write."""
    if FORMAT_KEY not in metadata:
        return None
    kind, version = metadata[FORMAT_KEY], metadata.get(VERSION_KEY, "")
    if kind not in ("weights", "checkpoint") or version not in map(str, range(1, VERSION + 1)):
        raise FileError(
            f"{os.fspath(path)} has format {kind!r}, version {version!r}, and this release reads "
            f"weights and checkpoints up to version {VERSION}; upgrade cenote"
        )
    return kind


def arrays_of(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: np.asarray(tensor._data) for name, tensor in tensors.items()}


def save_weights(tensors: Mapping[str, Tensor], path: str | os.PathLike[str]) -> None:
    safetensors.write(path, arrays_of(tensors), stamp("weights"))


def without_optimizer(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: x for name, x in arrays.items() if not name.startswith(OPTIMIZER_PREFIX)}


def load_weights(module: Any, path: str | os.PathLike[str], *, strict: bool) -> None:
    arrays, metadata = safetensors.read(path)
    is_ours, targets = kind_of(path, metadata), module.state_dict()
    arrays = without_optimizer(arrays) if is_ours else from_pytorch(arrays, all_layouts(module))
    try:
        install(targets, matched(targets, arrays, strict=strict), assign=True)
    except ArgumentError as error:
        raise FileError(f"{os.fspath(path)}: {error}") from None
