"""Buffers that carry uploads to the device.

wgpu's `write_buffer` makes one for each call, and loses the device if there is no memory for it.
These are made like any other buffer, so that running out is an error that can be survived.
"""

from collections.abc import Callable
from typing import Any

from cenote.spec import Array

CHUNK_BYTES = 8 << 20
MAX_CHUNKS = 16


class Staging:
    """A chunk is filled while it is mapped, is submitted, and is mapped again when that has run."""

    def __init__(self, create: Callable[[int], Any]) -> None:
        self._create = create
        self._filling: list[Any] = []
        self._sent: list[Any] = []
        self._free: list[tuple[Any, Any]] = []  # each with the promise of its mapping
        self._room = 0  # in the last of those that are filling

    @property
    def is_spent(self) -> bool:
        """Whether the device must catch up before more is written."""
        return not self._room and len(self._filling) + len(self._sent) >= MAX_CHUNKS

    def write(self, data: Array) -> tuple[Any, int, int]:
        """Take as many bytes as fit in a chunk. Returns it, where they start, and their number."""
        if not self._room:
            self._filling.append(self._take())
            self._room = self._filling[-1].size
        chunk, count = self._filling[-1], min(data.size, self._room)
        start = chunk.size - self._room
        self._room -= count + -count % 8
        chunk.write_mapped(data[:count], start)
        return chunk, start, count

    def _take(self) -> Any:
        if not self._free:
            return self._create(CHUNK_BYTES)
        self._free[-1][1].sync_wait()
        return self._free.pop()[0]

    def seal(self) -> None:
        """What has been written is about to be submitted."""
        self._room = 0
        while self._filling:
            self._sent.append(self._filling.pop())
            self._sent[-1].unmap()

    def recall(self) -> None:
        """Only just before a wait: wgpu's polling for a mapping would hold up a submission."""
        while self._sent:
            chunk = self._sent.pop()
            self._free.append((chunk, chunk.map_async("WRITE")))

    def release(self) -> None:
        while self._free:
            self._take().destroy()
