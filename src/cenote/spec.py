"""What is known of a value before it is computed: its shape and dtype."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
BYTE: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

# Dtypes go by name, so that bfloat16 can be listed without importing ml_dtypes.
WIDE_FLOATS = ("float32", "float64")
FLOATS = (*WIDE_FLOATS, "float16", "bfloat16")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
CODES = ("uint8", "int8")  # what quantized values are held in
ALL_DTYPES = (*FLOATS, *INTEGERS, "bool")


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and dtype.name == "bfloat16")


def compute_dtype(dtype: DType) -> DType:
    """The dtype that arithmetic is done in: 16-bit floats are widened, and rounded once after."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def format_shape(shape: tuple[object, ...]) -> str:
    return "×".join(map(str, shape)) or "scalar"


class Spec(NamedTuple):
    """A dense, row-major array's shape and dtype."""

    shape: Shape
    dtype: DType

    @classmethod
    def of(cls, array: Array) -> Spec:
        return cls(array.shape, array.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"
