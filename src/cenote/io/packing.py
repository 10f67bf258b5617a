"""How a file's attributes say that values are missing or packed, by the CF conventions."""

import base64
import math
import struct
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from cenote.errors import ArgumentError, FileError
from cenote.spec import DType, is_float

MARK_KEYS = ("_FillValue", "missing_value")
PACKING_KEYS = ("scale_factor", "add_offset", "_Unsigned")


class Packing(NamedTuple):
    """A stored value is missing if it is one of `marks`, else `x * scale + offset`."""

    marks: tuple[float, ...] = ()
    scale: Any = None
    offset: Any = None
    unsigned: bool = False
    """NetCDF 3 has only signed types."""

    @classmethod
    def of(cls, attributes: Mapping[str, Any], dtype: DType) -> "Packing":
        marks = [mark for key in MARK_KEYS for mark in _numbers(attributes, key)]
        scale, offset = (next(iter(_numbers(attributes, key)), None) for key in PACKING_KEYS[:2])
        if scale in (None, 1) and offset in (None, 0):
            scale = offset = None
        unsigned = dtype.kind == "i" and str(attributes.get("_Unsigned")).lower() == "true"
        if unsigned:
            marks = [int(mark) % 256**dtype.itemsize for mark in marks if math.isfinite(mark)]
        packing = cls((), scale, offset, unsigned)
        return packing._replace(marks=held_by(packing.stored(dtype), marks))

    @property
    def scales(self) -> bool:
        return self.scale is not None or self.offset is not None

    def stored(self, dtype: DType) -> DType:
        return np.dtype(f"u{dtype.itemsize}") if self.unsigned else dtype

    def unpack(self, x: Any) -> Any:
        """An array's true values, lazily if it is lazy. Where they are scaled, NaN is missing."""
        x = x.astype(self.stored(x.dtype)) if self.unsigned else x
        if not self.scales:
            return x
        factors = [np.asarray(n).dtype for n in (self.scale, self.offset) if n is not None]
        dtype = np.result_type(x.dtype, np.float32, *factors)
        values = np.where(marked(x, self.marks), dtype.type(np.nan), x.astype(dtype))
        scale = 1 if self.scale is None else self.scale
        return values * dtype.type(scale) + dtype.type(self.offset or 0)

    @property
    def unpacked_marks(self) -> tuple[float, ...]:
        return (math.nan,) if self.scales else self.marks


def attributes_of(array: Any) -> dict[str, Any]:
    """Those that `Packing` reads, of a Zarr array, an HDF5 dataset or a DataArray."""
    held = array.attrs
    attributes = {key: held[key] for key in (*MARK_KEYS, *PACKING_KEYS) if key in held}
    # In Zarr's format 2, xarray keeps `_FillValue` as the array's own. Microscopy's writers name
    # their axes as xarray does, but leave that at 0, which is data.
    names = held.get("_ARRAY_DIMENSIONS")
    if names and (fill := getattr(array, "fill_value", None)) is not None:
        is_image = fill == 0 and len(held) == 1 and set(names) <= set("tczyx")
        if not is_image:
            attributes.setdefault("_FillValue", fill)
    return attributes


def _numbers(attributes: Mapping[str, Any], key: str) -> list[Any]:
    value = attributes.get(key)
    try:
        if isinstance(value, str):  # JSON has no NaN, so xarray writes a float's bytes
            is_bytes = value.endswith("=")
            return (
                list(struct.unpack("<d", base64.b64decode(value))) if is_bytes else [float(value)]
            )
        numbers = np.ravel([] if value is None else value)
        return list(numbers if numbers.dtype.kind in "biuf" else numbers.astype(float))
    except (ValueError, TypeError, struct.error) as error:
        raise FileError(f"the attribute {key}={value!r} is not a number; correct it") from error


def held_by(dtype: DType, marks: Iterable[Any]) -> tuple[float, ...]:
    """The marks that an array of `dtype` can hold, as it holds them, each once."""
    held: dict[str, float] = {}
    for mark in (mark.item() if isinstance(mark, np.generic) else mark for mark in marks):
        if is_float(dtype):
            with np.errstate(over="ignore"):
                value = float(np.array(float(mark)).astype(dtype))
            if math.isinf(value) == math.isinf(mark):
                held[repr(value)] = math.nan if math.isnan(value) else value
        elif dtype.kind in "biu":
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            if low <= mark <= high and mark == int(mark):
                held[repr(int(mark))] = int(mark)
    return tuple(held.values())


def with_nodata(packing: Packing, nodata: Any, dtype: DType, name: str) -> Packing:
    """`nodata` is a stored value, and comes before the marks that the file has."""
    dtype = packing.stored(dtype)
    is_whole = isinstance(nodata, int | np.integer) and not isinstance(nodata, bool)
    usable = isinstance(nodata, float | np.floating) or (is_whole and abs(int(nodata)) < 2**1000)
    if not (usable and (held_by(dtype, [nodata]) or math.isnan(nodata))):
        raise ArgumentError(
            f"{name}{nodata!r} is no {dtype.name} value; give one that the input can hold"
        )
    return packing._replace(marks=held_by(dtype, [nodata, *packing.marks]))


def marked(x: Any, marks: Iterable[float]) -> Any:
    """Where `x` holds one of `marks`, which come from `held_by`."""
    found = None
    for mark in marks:
        here = np.isnan(x) if math.isnan(mark) else x == x.dtype.type(mark)
        found = here if found is None else found | here
    return np.zeros_like(x, bool) if found is None else found
