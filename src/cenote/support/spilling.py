"""Weights as a file gave them, kept out of memory once they are packed.

A model needs them again only to be saved or planned anew. They wait in a temporary file of our
own, since the user's could be overwritten meanwhile.
"""

import contextlib
import mmap
import shutil
import tempfile
import weakref
from collections.abc import Iterable

import numpy as np

from cenote.spec import Array

# Smaller models are not worth a file, nor smaller arrays a page fault.
LEAST_TOTAL_BYTES = 32 << 20
LEAST_ARRAY_BYTES = 64 << 10

_mappings: set[weakref.ref[mmap.mmap]] = set()


def spill(arrays: list[Array]) -> None:
    """Replace large arrays by read-only equals on disk. With no room there, they stay."""
    large = [i for i, array in enumerate(arrays) if array.nbytes >= LEAST_ARRAY_BYTES]
    total = sum(arrays[i].nbytes for i in large)
    if total < LEAST_TOTAL_BYTES or not hasattr(mmap, "MADV_DONTNEED"):
        return
    try:
        if shutil.disk_usage(tempfile.gettempdir()).free < 4 * total:
            return
        mapping, offsets = _write(arrays[i] for i in large)
    except OSError:
        return
    _mappings.add(weakref.ref(mapping, _mappings.discard))
    for i, offset in zip(large, offsets, strict=True):
        arrays[i] = np.ndarray(arrays[i].shape, arrays[i].dtype, mapping, offset)


def _write(arrays: Iterable[Array]) -> tuple[mmap.mmap, list[int]]:
    with tempfile.TemporaryFile() as file:
        offsets = []
        for array in arrays:
            file.write(bytes(-file.tell() % 64))
            offsets.append(file.tell())
            file.write(array.reshape(-1).view(np.uint8).data)
        file.flush()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), offsets


def release() -> None:
    """Give back the pages that have been read. They return when they are read again."""
    for reference in list(_mappings):
        if (mapping := reference()) is not None:
            with contextlib.suppress(OSError):  # a process that locks its memory keeps them
                mapping.madvise(mmap.MADV_DONTNEED)
