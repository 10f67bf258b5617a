"""The array functions. Arrays in give arrays out, and a `Tensor` in gives a `Tensor` out."""

from typing import TYPE_CHECKING

from cenote.functional import activation, convolution, movement, normalization, pooling
from cenote.functional.activation import *  # noqa: F403
from cenote.functional.convolution import *  # noqa: F403
from cenote.functional.movement import *  # noqa: F403
from cenote.functional.normalization import *  # noqa: F403
from cenote.functional.pooling import *  # noqa: F403

if not TYPE_CHECKING:  # which cannot follow this, and without it finds the names above
    __all__ = [
        name
        for module in (activation, convolution, movement, normalization, pooling)
        for name in module.__all__
    ]
