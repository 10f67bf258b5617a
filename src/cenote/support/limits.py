"""Bounds on what a call or a file may ask for, checked before anything is allocated."""

import functools
import math
import os
import sys

from cenote.errors import DeviceError, UnsupportedError
from cenote.spec import Spec

MAX_RANK = 24  # converters and windows may double it, and NumPy stops at 64
MAX_NODES = 200_000  # counted with functions expanded, which can grow exponentially
MAX_NESTING = 32


@functools.cache
def machine_bytes() -> int:
    if sys.platform == "win32":
        return 2**40  # no sysconf; an allocation there fails cleanly, as nothing is overcommitted
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_rank(rank: int, what: str) -> None:
    if rank > MAX_RANK:
        raise UnsupportedError(f"{what} has {rank} axes; reshape it to {MAX_RANK} or fewer")


def require_memory(spec: Spec, what: str) -> None:
    require_rank(spec.ndim, what)
    # An empty array counts as if it were not: index tables are built along its other axes.
    needed = math.prod(filter(None, spec.shape)) * spec.dtype.itemsize
    if needed > machine_bytes():
        raise DeviceError(
            f"{what}, {spec}, would need {needed >> 30:,} GiB of memory, and this machine has "
            f"{machine_bytes() / 2**30:.0f}; use a smaller input, or check the sizes asked for"
        )
