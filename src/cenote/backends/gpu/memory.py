"""Device memory. Buffers are used again, which also lets their bind groups be."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from cenote.backends.arena import Lifetime

# WebGPU's alignment for the start of a binding.
ALIGNMENT = 256
MAX_IDLE_BYTES = 512 << 20


@functools.lru_cache(4096)
def size_class(nbytes: int) -> int:
    """The size that is allocated: at most an eighth more, so that near sizes share buffers."""
    step = max(ALIGNMENT, 1 << max(nbytes.bit_length() - 4, 0))
    return max(nbytes + -nbytes % step, ALIGNMENT)


def assign_slots(lifetimes: Sequence[Lifetime]) -> tuple[list[int], list[int]]:
    """Each value's buffer, and the buffers' sizes. Values that are never alive together share one.

    One arena would not do: a dispatch may not bind a buffer both read-only and writable.
    """
    slots = [0] * len(lifetimes)
    tenants: list[list[Lifetime]] = []
    for index in sorted(range(len(lifetimes)), key=lambda index: -lifetimes[index].nbytes):
        _, first, last = lifetime = lifetimes[index]
        free = (
            slot
            for slot, others in enumerate(tenants)
            if all(other.last < first or last < other.first for other in others)
        )
        slots[index] = next(free, len(tenants))
        if slots[index] == len(tenants):
            tenants.append([])
        tenants[slots[index]].append(lifetime)
    return slots, [others[0].nbytes for others in tenants]


class Block:
    """A buffer on loan, until the last reference to this goes.

    The queue runs in order, so the next borrower may have it while earlier work is unfinished.
    """

    __slots__ = ("__weakref__", "_returns", "buffer", "serial")

    def __init__(self, serial: int, buffer: Any, returns: deque[tuple[int, Any]] | None) -> None:
        self.serial, self.buffer, self._returns = serial, buffer, returns

    def discard(self) -> None:
        """Keep this buffer from being lent again."""
        self._returns = None

    def __del__(self) -> None:
        if self._returns is not None:
            self._returns.append((self.serial, self.buffer))


class Pool:
    """Lends the oldest idle buffer of a size, so that equal runs get the very same buffers."""

    def __init__(
        self, create: Callable[[int], Any], largest: int, before_release: Callable[[], object] = int
    ) -> None:
        """`before_release` must submit any work that names an idle buffer."""
        self._before_release = before_release
        self._create, self._largest = create, largest - largest % ALIGNMENT
        self._serials = itertools.count()
        self._returns: deque[tuple[int, Any]] = deque()  # a finalizer may run in any thread
        self._idle: dict[int, list[tuple[int, Any]]] = defaultdict(list)
        self._idle_bytes = 0

    def take(self, nbytes: int) -> Block:
        size = min(size_class(nbytes), self._largest)
        if self._returns:
            self._collect()
        if idle := self._idle.get(size):
            self._idle_bytes -= size
            return Block(*heapq.heappop(idle), self._returns)
        if self._idle_bytes > MAX_IDLE_BYTES:
            self.release()
        return Block(next(self._serials), self._create(size), self._returns)

    def exact(self, nbytes: int) -> Block:
        """A buffer that is freed, not kept, afterwards: for weights."""
        return Block(next(self._serials), self._create(max(nbytes + -nbytes % 16, 16)), None)

    def release(self) -> None:
        """Free the idle buffers, though bind groups may still name them."""
        self._before_release()
        self._collect()
        for _, buffer in itertools.chain(*self._idle.values()):
            buffer.destroy()
        self._idle.clear()
        self._idle_bytes = 0

    def _collect(self) -> None:
        while self._returns:
            serial, buffer = self._returns.popleft()
            heapq.heappush(self._idle[size := buffer.size], (serial, buffer))
            self._idle_bytes += size
