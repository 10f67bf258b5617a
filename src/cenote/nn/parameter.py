"""`Parameter`: a tensor that a module trains."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cenote.spec import FLOAT32, Array, Shape, Spec
from cenote.tensor import Tensor, no_grad
from cenote.tensor.memory import Memory
from cenote.tensor.random import stream


class Parameter(Tensor):
    """A trainable copy of `data`. Assigned to a module's attribute, it joins its `parameters()`."""

    __slots__ = ("_recipe",)
    _recipe: tuple[int, float]

    def __init__(self, data: Any, requires_grad: bool = True, device: str | None = None) -> None:
        with no_grad():
            super().__init__(data, requires_grad, device)
        self._data, self._memory = self._data.copy(), Memory()

    @classmethod
    def _uniform(cls, shape: Shape, fan_in: int) -> Self:
        """PyTorch's default initialisation, drawn on first use, as weights are often loaded first.

        The key is taken now, so the values do not depend on when that is.
        """
        parameter = object.__new__(cls)
        parameter._start(Spec(shape, FLOAT32), "cpu")
        parameter._requires_grad = True
        parameter._recipe = (stream.next_key(), 1 / math.sqrt(fan_in))
        return parameter

    def _draw(self) -> Array:
        key, bound = self._recipe
        values = np.random.Generator(np.random.PCG64(key)).random(self.shape, np.float32)
        values *= 2 * bound
        values -= bound
        return values

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # Python comes here for a slot that is still empty, so drawn values cost no check.
            if name != "_data":
                return object.__getattribute__(self, name)  # which raises, with any hint
            self._data = self._draw()
            return self._data
