"""Weights between cenote's layouts and PyTorch's."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from cenote.spec import Array, Shape


class Layout(NamedTuple):
    """A weight whose rows run through `channels` last in cenote, and first in PyTorch."""

    channels: int
    ours: Shape
    theirs: Shape

    def from_pytorch(self, weight: Array) -> Array:
        return weight.reshape(len(weight), self.channels, -1).swapaxes(1, 2).reshape(self.ours)


Layouts: TypeAlias = Mapping[str, Layout]


def from_pytorch(arrays: Mapping[str, Array], layouts: Layouts) -> dict[str, Array]:
    """PyTorch's state in cenote's layouts. What does not fit is left to be reported."""
    converted = {n: x for n, x in arrays.items() if n.rpartition(".")[2] != "num_batches_tracked"}
    for name, layout in layouts.items():
        if (weight := arrays.get(name)) is None:
            continue
        if weight.shape == layout.theirs:
            converted[name] = layout.from_pytorch(weight)
        elif weight.ndim > 2:
            converted[name] = weight.transpose(0, *range(2, weight.ndim), 1)
    return converted
