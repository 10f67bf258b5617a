"""ATen's ops in cenote's, one module a family. None of them imports PyTorch."""

from cenote.frontends.torch.converters import (  # noqa: F401 (each registers its converters)
    elementwise,
    indexing,
    movement,
    normalization,
    products,
    recurrent,
    reduction,
    windows,
)
from cenote.frontends.torch.converters.table import CONVERTERS

__all__ = ["CONVERTERS"]
