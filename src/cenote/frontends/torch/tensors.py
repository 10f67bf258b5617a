"""Tensors as arrays and back, in the same memory."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from cenote.ops import Order
from cenote.runtime.arrays import as_array
from cenote.spec import Array


def array_of(tensor: Any) -> Array:
    try:
        return tensor.numpy()  # type: ignore[no-any-return]
    except (RuntimeError, TypeError):  # it needs a gradient, or is bfloat16
        return as_array(tensor.detach().resolve_neg(), "tensor")


def tensor_of(array: Array) -> Any:
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


@functools.lru_cache(maxsize=4096)
def memory_order(shape: Sequence[int], strides: Sequence[int]) -> Order:
    """The axes from the outermost in memory to the innermost.

    An axis of size 1 lies nowhere, so it goes where it would be with channels first or last.
    """
    axes = range(len(shape))
    long = sorted((axis for axis in axes if shape[axis] > 1), key=lambda axis: -strides[axis])
    for order in (tuple(axes), (*axes[:1], *axes[2:], *axes[1:2])):
        if [axis for axis in order if axis in long] == long:
            return order
    return (*(axis for axis in axes if axis not in long), *long)
