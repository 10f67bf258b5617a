"""Weights between cenote's layouts and PyTorch's."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cenote.errors import UnsupportedError
from cenote.nn.flattening import flattened_channels
from cenote.runtime.arrays import as_array
from cenote.spec import Array, Shape

COUNTER = "num_batches_tracked"  # PyTorch's batch norm keeps one, and ours has no use for it


class Layout(NamedTuple):
    """A weight whose rows run through `channels` last in cenote, and first in PyTorch."""

    channels: int
    ours: Shape
    theirs: Shape
    has_rows: bool = True  # or else it is all one

    @property
    def rows(self) -> int:
        return self.ours[0] if self.has_rows else 1


Layouts: TypeAlias = Mapping[str, Layout]


def convolution_layouts(module: Any) -> dict[str, Layout]:
    layouts = {}
    for path, layer in module._walk():
        if layer._role == "convolution":
            rows, *kernel, channels = shape = layer.weight.shape
            layouts[f"{path}.weight".lstrip(".")] = Layout(
                channels, shape, (rows, channels, *kernel)
            )
    return layouts


def all_layouts(module: Any) -> dict[str, Layout]:
    """Also of the layers that read a flattened image, and of layer norms over a whole one."""
    layouts, channels = convolution_layouts(module), flattened_channels(module)
    for name, tensor in module.state_dict().items():
        if id(tensor) in channels:
            shape, is_linear = tensor.shape, tensor.ndim == 2
            theirs = shape if is_linear else (shape[-1], *shape[:-1])
            layouts[name] = Layout(channels[id(tensor)], shape, theirs, is_linear)
    return layouts


def _is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_pytorchs(state: Mapping[str, Any], layouts: Layouts) -> bool:
    """By the shape of a convolution's weight or, if none can tell, by what else the state holds."""
    for name, (_, ours, theirs, _) in layouts.items():
        shape = tuple(getattr(state.get(name), "shape", ()))
        if ours != theirs and shape in (ours, theirs):
            return shape == theirs
    return any(_is_torch(value) or str(name).endswith(COUNTER) for name, value in state.items())


def from_pytorch(state: Mapping[str, Any], layouts: Layouts) -> dict[str, Any]:
    """PyTorch's state in cenote's layouts. What does not fit is left to be reported."""
    converted = {
        name: value.detach().cpu() if _is_torch(value) else value
        for name, value in state.items()
        if str(name).rpartition(".")[2] != COUNTER
    }
    for name in layouts.keys() & converted.keys():
        weight, layout = as_array(converted[name], name), layouts[name]
        if weight.shape == layout.theirs:
            rows = weight.reshape(layout.rows, layout.channels, -1)
            converted[name] = rows.swapaxes(1, 2).reshape(layout.ours)
        elif weight.ndim > 2 and layout.has_rows:
            converted[name] = np.moveaxis(weight, 1, -1)
    return converted


def to_pytorch(arrays: Mapping[str, Array], layouts: Layouts) -> dict[str, Any]:
    try:
        import torch
    except ImportError:
        raise UnsupportedError("torch_state_dict needs PyTorch; run pip install torch") from None
    state = {}
    for name, array in arrays.items():
        if layout := layouts.get(name):
            rows = array.reshape(layout.rows, -1, layout.channels)
            array = rows.swapaxes(1, 2).reshape(layout.theirs)
        if array.dtype.name == "bfloat16":  # PyTorch reads no such array, but it reads the bits
            state[name] = torch.from_numpy(array.copy().view(np.int16)).view(torch.bfloat16)
        else:
            state[name] = torch.from_numpy(array.copy())
    return state
