"""Arrays for results and arenas, from blocks that are used again.

Fresh memory from the system costs a page fault every 4 KB, which is more than most kernels spend
on those bytes. So when the last array on a block dies, the block waits for the next request.
"""

import math
import weakref
from collections import Counter, deque

import numpy as np

from cenote.errors import DeviceError
from cenote.spec import BYTE, Array, DType, Shape
from cenote.support.limits import machine_bytes

ALIGNMENT = 64
# Below this, malloc recycles memory by itself and is quicker about it.
POOLED_FROM = 32 << 10
# Waiting blocks go back to the system, the longest unused first, beyond this total,
MAX_IDLE_BYTES = 512 << 20
# and when a new block would bring all blocks to this multiple of the most ever in use at once.
MAX_GROWTH = 1.5
# A training step frees all that it saved, and the next asks for the same. So a block that is needed
# again after it went back raises that total, up to this size and this share of the memory.
MAX_RAISED_BYTES, MAX_RAISED_SHARE = 8 << 30, 0.25


class _Lease(weakref.ref[Array]):
    __slots__ = ("block",)
    block: memoryview


def _size_class(nbytes: int) -> int:
    step = 1 << (nbytes.bit_length() - 4)  # eight sizes an octave: at most 12% is wasted
    return nbytes + -nbytes % step


class _Pool:
    """Lock-free: a block can come back in any thread, at any moment of garbage collection."""

    def __init__(self) -> None:
        self._idle: dict[int, deque[memoryview]] = {}
        self._leases: dict[int, _Lease] = {}
        self._idle_bytes = 0  # a race may put this off; `_trim` counts afresh
        self._peak = 0
        self._room = MAX_IDLE_BYTES
        self._shed = Counter[int]()  # by size, the blocks that there was no room for

    def take(self, nbytes: int) -> Array:
        block = self._waiting_block(nbytes) or self._new_block(_size_class(nbytes))
        # NumPy points every view at `owner`, as its own base is no array. It dies last.
        owner = np.frombuffer(block, BYTE, nbytes)
        lease = _Lease(owner, self._give_back)
        lease.block = block
        self._leases[id(lease)] = lease
        return owner

    def _waiting_block(self, nbytes: int) -> memoryview | None:
        size = _size_class(nbytes)
        while size < 1.5 * nbytes:
            try:
                block = self._idle[size].pop()  # the latest is the likeliest to be in cache
            except (KeyError, IndexError):
                size = _size_class(size + 1)
            else:
                self._idle_bytes -= size
                return block
        return None

    def _new_block(self, size: int) -> memoryview:
        in_use = size + sum(len(lease.block) for lease in list(self._leases.values()))
        self._trim(int(MAX_GROWTH * max(self._peak, in_use)) - in_use)
        block = aligned_bytes(size).data
        self._peak = max(self._peak, in_use)
        if self._shed[size] > 0:
            self._shed[size] -= 1
            most = min(MAX_RAISED_BYTES, int(MAX_RAISED_SHARE * machine_bytes()))
            self._room += size if self._room + size <= most else 0
        return block

    def _give_back(self, lease: _Lease) -> None:
        del self._leases[id(lease)]
        size = len(lease.block)
        blocks = self._idle.pop(size, None) or deque()
        blocks.append(lease.block)
        self._idle[size] = blocks  # last in the dict, as the most recently used
        self._idle_bytes += size
        if self._idle_bytes > self._room:
            self._shed.update(self._trim(self._room))

    def _trim(self, allowed: int) -> list[int]:
        """The sizes of the blocks that went."""
        sizes, gone = list(self._idle.items()), []
        total = sum(size * len(blocks) for size, blocks in sizes)
        for size, blocks in sizes:
            while total > allowed and blocks:
                try:
                    blocks.popleft()
                except IndexError:  # another thread took it first
                    break
                total -= size
                gone.append(size)
        self._idle_bytes = total
        return gone


_pool = _Pool()


def aligned_bytes(nbytes: int) -> Array:
    try:
        raw = np.empty(nbytes + ALIGNMENT, BYTE)
    except (MemoryError, ValueError) as error:
        raise DeviceError(
            f"this needs a block of {nbytes / 2**30:,.1f} GiB, which the machine does not have; "
            "use a smaller input or batch"
        ) from error
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + nbytes]


def allocate(shape: Shape, dtype: DType) -> Array:
    """An uninitialised array; aligned to a cache line unless it is small."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < POOLED_FROM:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _pool.take(nbytes))


def allocate_constant(shape: Shape, dtype: DType) -> Array:
    """An uninitialised, aligned array that will be kept for long, so is not worth pooling."""
    return np.ndarray(shape, dtype, aligned_bytes(math.prod(shape) * dtype.itemsize))
