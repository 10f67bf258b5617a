"""Telling whether the weights that a plan has packed are still what they were."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cenote.frontends.torch.tensors import array_of, memory_order
from cenote.spec import Array

# PyTorch counts the writes to a tensor, but not those through `.data` or NumPy, nor batch norm's to
# its statistics. So values are compared too. Reading all of them would take as long as the network
# does: vectors are compared whole, and anything else at this many places.
SAMPLES = 16


def _sample(array: Array) -> Array:
    flat = array.transpose(memory_order(array.shape, array.strides))
    if not flat.flags.c_contiguous:  # then a line of it, since flattening would copy
        flat = flat[(0,) * (flat.ndim - 1)] if flat.size else flat
    flat = flat.reshape(-1)
    step = 1 if array.ndim <= 1 else flat.size // SAMPLES | 1
    return flat[::step].view(f"u{array.itemsize}")


class Watch:
    """Holds arrays on the tensors' memory, which keeps their addresses from being used again."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._addresses: list[int] = []
        self._state: object = None
        self.has_changed(tensors)

    def _follow(self, tensors: Sequence[Any]) -> None:
        self.arrays = list(map(array_of, tensors))
        self._counted = [not tensor.is_inference() for tensor in tensors]
        samples = list(map(_sample, self.arrays))
        sizes = {sample.itemsize for sample in samples}
        self._samples = [[s for s in samples if s.itemsize == size] for size in sizes]

    def has_changed(self, tensors: Sequence[Any]) -> bool:
        """Since it was last asked."""
        addresses = [tensor.data_ptr() for tensor in tensors]
        if addresses != self._addresses:
            self._follow(tensors)
            self._addresses, self._state = addresses, None
        versions = [tensor._version for tensor in itertools.compress(tensors, self._counted)]
        values = [np.concatenate(samples).tobytes() for samples in self._samples]
        before, self._state = self._state, (versions, values)
        return before != self._state
