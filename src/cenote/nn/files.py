"""Weights in safetensors files: cenote's own, and PyTorch's. docs/training.md has the format."""

import os
from collections.abc import Iterator, Mapping

import numpy as np

from cenote.errors import ArgumentError, FileError
from cenote.io import safetensors
from cenote.nn import state
from cenote.nn.containers import Flatten, Sequential
from cenote.nn.convolution import Convolution, Linear
from cenote.nn.module import Module
from cenote.nn.normalization import BatchNorm
from cenote.spec import Array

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


def arrays_of(module: Module) -> dict[str, Array]:
    return {name: np.asarray(tensor._data) for name, tensor in module.state_dict().items()}


def save_weights(module: Module, path: str | os.PathLike[str]) -> None:
    safetensors.write(path, arrays_of(module), stamp("weights"))


def without_optimizer(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: x for name, x in arrays.items() if not name.startswith(OPTIMIZER_PREFIX)}


def load_weights(module: Module, path: str | os.PathLike[str], *, strict: bool) -> None:
    arrays, metadata = safetensors.read(path)
    arrays = without_optimizer(arrays) if kind_of(path, metadata) else from_pytorch(module, arrays)
    targets = module.state_dict()
    try:
        state.install(targets, state.matched(targets, arrays, strict=strict), assign=True)
    except ArgumentError as error:
        raise FileError(f"{os.fspath(path)}: {error}") from None


def from_pytorch(module: Module, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """PyTorch's state in the layouts of `module`. What does not fit is left to be reported."""
    converted = {n: x for n, x in arrays.items() if n.rpartition(".")[2] != "num_batches_tracked"}
    flattened = dict(_flattened_channels(module))
    for path, layer in module._walk():
        name = f"{path}.weight" if path else "weight"
        weight = converted.get(name)
        if weight is None:
            continue
        if isinstance(layer, Convolution) and weight.ndim > 2:
            converted[name] = np.moveaxis(weight, 1, -1)
        elif layer in flattened and weight.shape == layer.state_dict()["weight"].shape:
            by_channel = weight.reshape(len(weight), flattened[layer], -1)
            converted[name] = by_channel.transpose(0, 2, 1).reshape(weight.shape)
    return converted


def _in_order(module: Module) -> Iterator[Module]:
    if type(module).forward is Sequential.forward and isinstance(module, Sequential):
        for layer in module:
            yield from _in_order(layer)
    else:
        yield module


def _flattened_channels(module: Module) -> Iterator[tuple[Module, int]]:
    """Each linear layer that a Sequential feeds a flattened image, and that image's channels.

    PyTorch flattens in C, H, W order and cenote in H, W, C, so these layers' columns must move.
    """
    for chain in module.modules():
        channels, is_flat = 0, False
        for layer in _in_order(chain):
            if isinstance(layer, Convolution):
                channels, is_flat = layer.out_channels, False
            elif isinstance(layer, Flatten):
                is_flat = (layer.start_dim, layer.end_dim) == (1, -1)
            elif isinstance(layer, Linear):
                if channels and is_flat and layer.in_features % channels == 0:
                    yield layer, channels
                channels = 0
            elif any(True for _ in layer.parameters()):
                is_norm = isinstance(layer, BatchNorm) and not is_flat
                channels = layer.num_features if is_norm else 0  # type: ignore[attr-defined]
