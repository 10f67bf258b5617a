"""The rules that turn each op into dispatches. Importing a module registers its rules."""

from cenote.backends.gpu.kernels import (
    convolution,
    elementwise,
    indexing,
    movement,
    pooling,
    reduction,
    sorting,
)

__all__ = ["convolution", "elementwise", "indexing", "movement", "pooling", "reduction", "sorting"]
