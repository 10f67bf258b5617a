"""Work that is too large for one machine's memory or cores, done a chunk at a time.

Dask is optional and slow to import, so the modules that need it load on first use.
"""

import sys
from typing import Any

from cenote.errors import ArgumentError
from cenote.runtime.arrays import as_array


def is_lazy(value: Any) -> bool:
    """Whether this is a Dask array. Whoever holds one has imported Dask."""
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def check_lazy(x: Any, name: str, masked: bool = False) -> Any:
    """The Dask array itself, if its sizes are known and its chunks are arrays of numbers."""
    if any(size != size for size in x.shape):
        raise ArgumentError(
            f"{name} is a Dask array of shape {x.shape}, with unknown sizes; "
            f"pass {name}.compute_chunk_sizes()"
        )
    as_array(x._meta, name, masked)
    return x
