"""Seeded cases for every op class, one module a family."""

from cenote.selftest.cases import (  # noqa: F401  (each adds its makers to the table)
    convolution,
    elementwise,
    movement,
    pooling,
    quantized,
    recurrent,
    reduction,
    sampling,
    selection,
)
from cenote.selftest.cases.table import MAKERS, Case, cases_of, graph_of

__all__ = ["MAKERS", "Case", "cases_of", "graph_of"]
