"""Reading quantized values out of a graph: which integers lie behind a float, on what scale."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cenote.graph import Constant, Value, apply, fold
from cenote.graph.values import Folded
from cenote.ops.movement import Reshape, Transpose
from cenote.ops.quantized import Center, Dequantize
from cenote.spec import CODES, FLOAT32, INT32, Array


class Grid(NamedTuple):
    """The real numbers that codes stand for. Both arrays broadcast against the codes."""

    scale: Array
    zero: Array

    @classmethod
    def of(cls, scale: Value, zero: Value) -> Grid | None:
        if not (isinstance(scale, Constant) and isinstance(zero, Constant)):
            return None
        grid = cls(scale.array(), zero.array())
        return grid if np.all((grid.scale > 0) & np.isfinite(grid.scale)) else None

    @property
    def is_uniform(self) -> bool:
        return self.scale.ndim == self.zero.ndim == 0

    @property
    def operands(self) -> tuple[Constant, Constant]:
        return Constant(self.scale), Constant(self.zero)

    def same_as(self, other: Grid) -> bool:
        return all(
            a.dtype == b.dtype and np.array_equal(a, b) for a, b in zip(self, other, strict=True)
        )


class Coded(NamedTuple):
    """A float value as 8-bit codes or as 32-bit sums."""

    integers: Value
    grid: Grid

    @classmethod
    def behind(cls, value: Value) -> Coded | None:
        maker = value if isinstance(value, Folded) else value.node
        if maker is None:
            return None
        if isinstance(maker.op, Dequantize):
            integers, scale, zero = maker.inputs
            grid = Grid.of(scale, zero)
            return cls(integers, grid) if grid and integers.shape == value.shape else None
        if isinstance(value, Folded) and isinstance(value.op, Reshape | Transpose):
            return cls._moved(value)
        return None

    @classmethod
    def _moved(cls, value: Folded) -> Coded | None:
        """A stored weight, in the layout that its layer reads."""
        source = value.inputs[0]
        if value.depth > 8 or (stored := cls.behind(source)) is None:
            return None
        spread = (np.broadcast_to(numbers, source.shape) for numbers in stored.grid)
        grid = Grid(*(_unspread(value.op.reference(numbers)) for numbers in spread))
        return cls(fold(value.op, [stored.integers])[0], grid)

    @classmethod
    def sums(cls, integers: Value, scale: Array) -> Coded:
        return cls(integers, Grid(np.asarray(scale, FLOAT32), np.zeros((), INT32)))

    @property
    def is_plain(self) -> bool:
        """Eight bits, with one scale and zero point throughout."""
        return self.integers.dtype.name in CODES and self.grid.is_uniform

    def centered(self) -> Value:
        """int32, with 0 for zero."""
        zero = Constant(self.grid.zero)
        if self.integers.dtype != INT32:
            return apply(Center(), self.integers, zero)
        return self.integers - zero if self.grid.zero.any() else self.integers

    def real(self) -> Value:
        return apply(Dequantize(), self.integers, *self.grid.operands)


def _unspread(numbers: Array) -> Array:
    """The smallest array that broadcasts to this view."""
    least = numbers[tuple(slice(None if stride else 1) for stride in numbers.strides)]
    return np.array(least.reshape(()) if least.size == 1 else least)


def per_output(numbers: Array, shape: tuple[int, ...]) -> Array | None:
    """One number for each entry of a weight's first axis, if they vary along no other."""
    numbers = numbers.reshape((1,) * (len(shape) - numbers.ndim) + numbers.shape)
    rows = numbers.reshape(len(numbers), -1)
    return np.broadcast_to(rows[:, 0], shape[:1]) if (rows == rows[:, :1]).all() else None
