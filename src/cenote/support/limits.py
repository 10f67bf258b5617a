"""Bounds on what a call or a file may ask for, checked before anything is allocated."""

import functools
import math
import os
import sys

from cenote.errors import DeviceError, UnsupportedError
from cenote.settings import cgroup_memory
from cenote.sizes import hint
from cenote.spec import Spec

MAX_RANK = 24  # converters and windows may double it, and NumPy stops at 64
MAX_NODES = 200_000  # counted with functions expanded, which can grow exponentially
MAX_NESTING = 32
_SURELY_THERE = 1 << 20


def machine_bytes() -> int:
    """The machine's memory, or less under `ulimit` or in a container."""
    if sys.platform == "win32":
        return 2**40  # no sysconf; an allocation there fails cleanly, as nothing is overcommitted
    import resource

    caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([_installed_bytes(), *(cap for cap in caps if cap != resource.RLIM_INFINITY)])


@functools.cache
def _installed_bytes() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(installed, cgroup_memory() or installed)


class enough_memory:  # a class, as this is on the way of every call that plans
    """Within it, running out of memory is a `DeviceError`: the checks before see one array each."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, MemoryError):
            raise DeviceError(
                f"there is not enough memory for this ({str(error) or 'none is left'}); "
                "use a smaller input, or check the sizes asked for"
            ) from error


def require_rank(rank: int, what: str) -> None:
    if rank > MAX_RANK:
        raise UnsupportedError(f"{what} has {rank} axes; reshape it to {MAX_RANK} or fewer")


def require_memory(spec: Spec, what: str) -> None:
    require_rank(spec.ndim, what)
    # An empty array counts as if it were not: index tables are built along its other axes.
    needed = math.prod(filter(None, map(hint, spec.shape))) * spec.dtype.itemsize
    if needed > _SURELY_THERE and needed > machine_bytes():
        raise DeviceError(
            f"{what}, {spec}, would need {_in_gib(needed)} GiB of memory, and this process "
            f"may have {_in_gib(machine_bytes())}; "
            "use a smaller input, or check the sizes asked for"
        )


def _in_gib(nbytes: int) -> str:
    return f"{nbytes / 2**30:.1f}" if nbytes < 2**37 else f"{nbytes >> 30:,}"
