"""Reading an input that is more than its values: one that is masked, packed, stored or named."""

import math
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from cenote.chunked import check_lazy, is_lazy
from cenote.errors import ArgumentError
from cenote.functional.pooling.arguments import flag
from cenote.functional.pooling.missing import Rules, is_masked
from cenote.functional.pooling.named import is_named
from cenote.io.packing import Packing, attributes_of, held_by, with_nodata
from cenote.runtime.arrays import as_array
from cenote.spec import is_float
from cenote.tensor import Tensor


def read_input(
    held: Any, nodata: Any, min_count: Any, keep_dtype: Any, in_memory: bool
) -> tuple[Any, Rules | None]:
    """An array, a tensor or a Dask array, and its rules unless it is pooled as it is."""
    keep_dtype = flag("pooling", "keep_dtype", keep_dtype)
    if isinstance(held, Tensor):
        if nodata is None and min_count is None and (not keep_dtype or is_float(held.dtype)):
            return held, None
        raise ArgumentError(
            "nodata, min_count and keep_dtype are for arrays; with a Tensor, use skip_nan, "
            "or pass x.numpy()"
        )
    is_count = isinstance(min_count, numbers.Integral) and not isinstance(min_count, bool)
    if min_count is not None and not (is_count and min_count >= 0):
        raise ArgumentError(f"min_count={min_count!r} is no count; give a whole number from 0")
    named = is_named(held)
    x = held.data if named else held
    x = check_lazy(x, "x", masked=True) if is_lazy(x) else _as_array(x, in_memory)
    x = x.compute() if in_memory and named and is_lazy(x) else x
    has_attributes = isinstance(getattr(held, "attrs", None), Mapping)
    packing = Packing.of(attributes_of(held), x.dtype) if has_attributes else Packing()
    if nodata is not None:
        packing = with_nodata(packing, nodata, x.dtype, "nodata=")
    x, marks = packing.unpack(x), packing.unpacked_marks
    if named:  # xarray's own mark
        marks = held_by(x.dtype, [*marks, math.nan])
    if not (marks or keep_dtype or min_count is not None or is_masked(x)):
        return x, None
    is_plain_nan = named and nodata is None and all(map(math.isnan, marks))
    return x, Rules(
        marks,
        None if min_count is None else int(min_count),
        keep_dtype,
        prefers_nan=nodata is None and not named,
        sums_nothing=is_plain_nan,
    )


def _as_array(x: Any, in_memory: bool) -> Any:
    is_stored = bool(isinstance(x, getattr(sys.modules.get("zarr"), "Array", ())))
    if in_memory or not is_stored or not x.size:
        return as_array(x, "x", masked=True)
    as_array(np.empty(0, x.dtype), "x")
    try:
        import dask.array as da
    except ImportError:
        raise ArgumentError(
            "x is a Zarr array, which is pooled lazily; install Dask with: "
            "pip install 'cenote[dask]', or pass x[...]"
        ) from None
    return da.from_array(x, name=False)
