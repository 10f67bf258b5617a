"""`Quantized`: an array of 8-bit codes, with the real numbers that they stand for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cenote.errors import ArgumentError
from cenote.graph.codes import Grid
from cenote.runtime.arrays import as_array
from cenote.spec import CODES, FLOAT32, Array, DType, Shape
from cenote.tensor.arguments import resolve_axis


@dataclass(frozen=True, eq=False, init=False)
class Quantized:
    """int8 or uint8 `codes` that stand for `(codes - zero_point) * scale`. It never changes.

    With an `axis`, `scale` and `zero_point` may hold a number for each entry along it, as a
    layer's weights have for axis 0.
    """

    codes: Array
    scale: Array
    zero_point: Array
    axis: int | None

    def __init__(
        self, codes: Any, scale: Any, zero_point: Any = 0, axis: int | None = None
    ) -> None:
        array = as_array(codes, "Quantized: codes")
        if array.dtype.name not in CODES:
            raise ArgumentError(
                f"Quantized: codes is {array.dtype}; pass int8 or uint8. "
                "cenote.quant.quantize makes those from real numbers"
            )
        axis = None if axis is None else resolve_axis(axis, array.ndim, "Quantized: axis")
        grid = checked_grid("Quantized", scale, zero_point, array.dtype, array.shape, axis)
        self._hold(np.array(array, order="C"), grid, axis)

    def _hold(self, codes: Array, grid: Grid, axis: int | None) -> None:
        scale, zero = (x.ravel() if x.ndim else x for x in grid)
        for array in (codes, scale, zero):
            array.flags.writeable = False
        vars(self).update(codes=codes, scale=scale, zero_point=zero, axis=axis, _grid=grid)

    @classmethod
    def _owning(cls, codes: Array, grid: Grid, axis: int | None = None) -> Quantized:
        """For codes that nobody else holds, which need no copy."""
        result = object.__new__(cls)
        result._hold(codes, grid, axis)
        return result

    def __reduce__(self) -> tuple[object, ...]:
        return Quantized, (self.codes, self.scale, self.zero_point, self.axis)

    @property
    def shape(self) -> Shape:
        """That of the codes."""
        return tuple(self.codes.shape)

    @property
    def dtype(self) -> DType:
        """int8 or uint8."""
        return self.codes.dtype


def grid_of(x: Quantized) -> Grid:
    grid: Grid = vars(x)["_grid"]
    return grid


def code_dtype(caller: str, dtype: Any) -> DType:
    try:
        found: DType = np.dtype(dtype)
        if found.name in CODES:
            return found
    except (TypeError, ValueError):
        pass
    raise ArgumentError(f"{caller}: dtype={dtype!r} is not 8-bit; use 'int8' or 'uint8'")


def checked_grid(
    caller: str, scale: Any, zero: Any, dtype: DType, shape: Shape = (), axis: int | None = None
) -> Grid:
    """The numbers, shaped to broadcast against codes of `shape`."""

    def numbers(name: str, value: Any) -> Array:
        array = as_array(value, f"{caller}: {name}")
        if array.size == 1:
            return array.reshape(())
        if axis is None or array.shape != (shape[axis],):
            wanted = "" if axis is None else f", or {shape[axis]} for axis {axis}"
            raise ArgumentError(
                f"{caller}: {name} has shape {array.shape}; give one number{wanted}"
            )
        return array.reshape(-1, *[1] * (len(shape) - axis - 1))

    with np.errstate(over="ignore"):
        scales = np.array(numbers("scale", scale), FLOAT32)
    if not np.all((scales > 0) & np.isfinite(scales)):
        raise ArgumentError(f"{caller}: scale={scale!r}; use a finite float32 above 0")
    zeros, limits = numbers("zero_point", zero), np.iinfo(dtype)
    if zeros.dtype.kind not in "iu" or not np.all((limits.min <= zeros) & (zeros <= limits.max)):
        raise ArgumentError(
            f"{caller}: zero_point={zero!r} is no {dtype}; "
            f"use a whole number from {limits.min} to {limits.max}"
        )
    return Grid(scales, np.array(zeros, dtype))
