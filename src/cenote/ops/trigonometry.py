"""The circular functions from which the others follow."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cenote.ops.elementwise import FloatFunction
from cenote.spec import Array


@dataclass(frozen=True)
class Sin(FloatFunction):
    def function(self, x: Array) -> Any:
        return np.sin(x)


@dataclass(frozen=True)
class Cos(FloatFunction):
    def function(self, x: Array) -> Any:
        return np.cos(x)


@dataclass(frozen=True)
class Atan(FloatFunction):
    def function(self, x: Array) -> Any:
        return np.arctan(x)
