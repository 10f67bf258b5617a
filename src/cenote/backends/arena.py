"""Memory planning: values that are never alive together share bytes of one arena."""

import bisect
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cenote.backends.buffers import Buffer
from cenote.sizes import hint, is_free, most


class Lifetime(NamedTuple):
    """A block that steps `first` to `last` use, both included."""

    nbytes: int
    first: int
    last: int


def lifetimes(steps: Iterable[Iterable[Buffer]]) -> dict[Buffer, Lifetime]:
    """From the buffers that each step uses."""
    found: dict[Buffer, Lifetime] = {}
    for index, buffers in enumerate(steps):
        for buffer in buffers:
            first = found[buffer].first if buffer in found else index
            found[buffer] = Lifetime(buffer.nbytes, first, index)
    return found


def assign_offsets(blocks: Sequence[Lifetime], alignment: int) -> tuple[list[int], int]:
    """Each block's offset, and the arena's size.

    The largest go first, each to the lowest gap that is free for its whole life. That is near
    the optimum for networks, and it keeps reusing the low addresses, which stay in cache.
    """
    if any(is_free(block.nbytes) for block in blocks):
        return _stack(blocks, alignment)
    offsets = [0] * len(blocks)
    placed: list[tuple[int, int, int, int]] = []  # start, end, first, last; sorted
    for index in sorted(range(len(blocks)), key=lambda index: -blocks[index].nbytes):
        nbytes, first, last = blocks[index]
        size, offset = nbytes + -nbytes % alignment, 0
        for start, end, other_first, other_last in placed:
            if other_first <= last and first <= other_last:
                if start - offset >= size:
                    break
                offset = max(offset, end)
        offsets[index] = offset
        bisect.insort(placed, (offset, offset + size, first, last))
    return offsets, max((end for _, end, _, _ in placed), default=0)


def _stack(blocks: Sequence[Lifetime], alignment: int) -> tuple[list[int], int]:
    """For free sizes: each block lies on top of those that are below it at the present sizes."""
    now, _ = assign_offsets([b._replace(nbytes=hint(b.nbytes)) for b in blocks], alignment)
    offsets, ends = [0] * len(blocks), dict[int, int]()
    for index in sorted(range(len(blocks)), key=now.__getitem__):
        nbytes, first, last = blocks[index]
        below = (
            end for i, end in ends.items() if blocks[i].first <= last and first <= blocks[i].last
        )
        offsets[index] = most(0, *below)
        ends[index] = offsets[index] - (-nbytes // alignment) * alignment
    return offsets, most(0, *ends.values())
