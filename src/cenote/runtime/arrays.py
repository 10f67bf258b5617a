"""From whatever a user holds to an array that kernels can read."""

import sys
from typing import Any

import numpy as np

from cenote.errors import ArgumentError
from cenote.spec import ALL_DTYPES, Array
from cenote.support.limits import MAX_RANK, require_rank


def as_array(value: Any, name: str, masked: bool = False) -> Array:
    """`value` as a NumPy array of numbers, without a copy where it can be. Any strides.

    Only with `masked` may it be a masked array, or convert to one that hides a value.
    """
    if type(value) is np.ndarray:
        array = value
    else:
        try:
            if str(getattr(value, "dtype", "")) == "torch.bfloat16":
                return _from_torch_bfloat16(value)
            only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
            array = np.from_dlpack(value) if only_dlpack else np.asanyarray(value)
        except (TypeError, ValueError, RuntimeError, BufferError) as error:
            raise ArgumentError(
                f"NumPy cannot read {name}, of type {type(value).__name__} ({error}); "
                "pass an array in this machine's main memory"
            ) from error
        if isinstance(value, list | tuple) and array.ndim > 1:
            array = _with_masks(value, array)
        if type(array) is not np.ndarray and not (masked and np.ma.isMaskedArray(array)):
            if np.ma.isMaskedArray(value) or np.ma.is_masked(array):
                raise ArgumentError(
                    f"{name} is a masked array; "
                    f"pass numpy.ma.filled({name.rpartition(': ')[2]}[...], value) instead"
                )
            array = np.asarray(array)
    if array.dtype.char not in "?bBhHiIlLqQefd" and array.dtype.name not in ALL_DTYPES:
        raise ArgumentError(
            f"{name} has type {type(value).__name__} and dtype {array.dtype}; "
            "pass an array of floats, integers or bools"
        )
    if array.ndim > MAX_RANK:
        require_rank(array.ndim, name)
    return array


def _with_masks(items: Any, array: Array) -> Array:
    """NumPy drops the masks of the arrays in a list."""
    return np.ma.stack(items) if any(map(np.ma.is_masked, items)) else array


def as_host_array(value: Any, name: str, device: str = "cpu") -> Array:
    """`as_array` for work on `device`. A tensor on a GPU comes back only on its way to a GPU."""
    place = "cpu" if type(value) is np.ndarray else getattr(value, "device", None)
    if isinstance(place, str) and place.startswith("gpu") and not device.startswith("gpu"):
        raise ArgumentError(
            f"{name} is on {place!r}, and this runs on {device!r}; call .cpu() on it"
        )
    return as_array(value, name)


def _from_torch_bfloat16(tensor: Any) -> Array:
    """NumPy cannot import this dtype, but it can import the bits."""
    import ml_dtypes

    bits: Array = np.asarray(tensor.view(sys.modules["torch"].int16))
    return np.asarray(bits.view(np.dtype(ml_dtypes.bfloat16)))


def is_dense(array: Array) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative


def dense(array: Array) -> Array:
    """The array itself if it is row-major, aligned and in native byte order; else such a copy."""
    return array if is_dense(array) else np.array(array, array.dtype.newbyteorder("="), order="C")
