"""Pooling over any axes of an array. Both layouts are just choices of `axes`.

The cells along `axes`, at one position of every other axis, make a *plane*. An *index* is a
row-major position in a plane, with the axes taken in the order that `axes` lists them.
"""

from cenote.ops.pooling.base import PlaneOp, Pool
from cenote.ops.pooling.extrema import (
    ExtremumPool,
    ExtremumPoolGrad,
    MaxPool,
    MaxPoolGrad,
    MaxPoolWithIndices,
    MinPool,
    MinPoolGrad,
)
from cenote.ops.pooling.mode import ModePool
from cenote.ops.pooling.planes import MaxUnpool, PlaneGather, PlaneScatter, PlaneScatterAdd
from cenote.ops.pooling.sums import AvgPool, AvgPoolGrad, LpPool, RoundedAvgPool, SumPool

__all__ = [
    "AvgPool",
    "AvgPoolGrad",
    "ExtremumPool",
    "ExtremumPoolGrad",
    "LpPool",
    "MaxPool",
    "MaxPoolGrad",
    "MaxPoolWithIndices",
    "MaxUnpool",
    "MinPool",
    "MinPoolGrad",
    "ModePool",
    "PlaneGather",
    "PlaneOp",
    "PlaneScatter",
    "PlaneScatterAdd",
    "Pool",
    "RoundedAvgPool",
    "SumPool",
]
