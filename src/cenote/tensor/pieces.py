"""Slices and transposes, which are views in PyTorch and copies here.

Each remembers where it came from, so that a write meant for that tensor is not silently lost.
"""

import warnings
from typing import Any

import numpy as np

from cenote.errors import UnsupportedError
from cenote.ops import Op
from cenote.spec import Array
from cenote.tensor.core import TensorCore
from cenote.tensor.dispatch import apply
from cenote.tensor.modes import tracer

# A loop that cuts a piece from a piece must not carry its whole past along.
_MAX_STEPS = 8


def piece(op: Op, x: TensorCore) -> Any:
    y = apply(op, x)
    origin, steps = x._memory.source or (None, ())
    if not origin or origin() is None or len(steps) == _MAX_STEPS:
        origin, steps = x._owner(), ()
    y._memory.source = origin, (*steps, (x.shape, op))
    return y


def write_through(x: TensorCore, values: Array, writer: str) -> None:
    """Give `x` these values, and also the part of the tensor that it was copied from."""
    if tracer.get():
        raise UnsupportedError(f"compile: {writer} cannot be traced; call it before compiling")
    x._overwrite(values, writer)
    if x._memory.source and (origin := x._memory.source[0]()) is not None:
        places = np.arange(origin._spec.size)
        for shape, op in x._memory.source[1]:
            places = op.reference(places.reshape(shape))
        whole = np.array(origin._data)
        whole.put(places, np.asarray(x._data))
        origin._overwrite(whole, writer)


def warn_if_piece(x: TensorCore) -> None:
    if x._memory.source and x._memory.source[0]() is not None:
        warnings.warn(
            "this changes a copy: a slice or a transpose is no view in cenote, so the tensor that "
            "it came from stays as it was. Assign to that one, as in x[1:] = 0, or take a clone() "
            "if the copy is what you mean",
            stacklevel=4,
        )
