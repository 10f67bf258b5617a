"""Eager tensors, reverse-mode autograd, and tracing to a graph."""

import importlib
import sys
from types import ModuleType
from typing import NoReturn

from cenote.tensor.modes import no_grad
from cenote.tensor.random import manual_seed
from cenote.tensor.tensor import Tensor

__all__ = ["Tensor", "manual_seed", "no_grad"]


class _Package(ModuleType):
    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        """This package has the name of PyTorch's commonest function."""
        raise TypeError("cenote.tensor is no function; use cenote.Tensor(data)")

    def __reduce__(self) -> tuple[object, ...]:
        return importlib.import_module, (__name__,)  # as cloudpickle does for a plain module


sys.modules[__name__].__class__ = _Package
