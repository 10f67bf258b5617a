"""Keeping the values that backward needs safe from writes.

A write through a tensor is counted, and backward refuses to use a value that has been written
since. A write through a NumPy or DLPack alias cannot be seen, so for as long as such an alias may
exist, backward works from a copy.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from cenote.spec import Array


class Memory:
    """What a tensor shares with its views and its detached twins."""

    # Class-level defaults, because most results are never written, lent or kept.
    version = 0
    writer = ""
    aliases = 0
    _kept: weakref.ref[Kept] | None = None
    owner: weakref.ref[Any] | None = None
    """The tensor that the views of this memory were taken from."""
    source: tuple[weakref.ref[Any], tuple[Any, ...]] | None = None
    """For a slice or a transpose: the tensor that it was copied from, and by which steps."""

    @classmethod
    def foreign(cls) -> Memory:
        """For an array that the caller still holds."""
        memory = cls()
        memory.aliases = 1
        return memory

    def written(self, writer: str) -> None:
        self.version += 1
        self.writer = writer
        self._kept = None

    def keep(self, array: Array) -> Kept:
        if self.aliases:
            return Kept(array.copy(), self)
        kept = self._kept() if self._kept else None
        if kept is None:
            kept = Kept(array, self)
            self._kept = weakref.ref(kept)
        return kept

    def lend(self, array: Array) -> Array:
        """A view for the outside world. This memory counts as aliased until the view is gone."""
        if self._kept and (kept := self._kept()):
            kept.array = kept.array.copy()
        self._kept = None
        view = np.asarray(_Loan(array, self))
        return view if view.dtype == array.dtype else view.view(array.dtype)


class Kept:
    """A value held for backward, in the shape of whichever view was kept first."""

    __slots__ = ("__weakref__", "array", "memory", "version")

    def __init__(self, array: Array, memory: Memory) -> None:
        self.array, self.memory, self.version = array, memory, memory.version


class _Loan:
    """The base of a lent array, and so of every view of that."""

    def __init__(self, array: Array, memory: Memory) -> None:
        self._array, self._memory = array, memory
        self.__array_interface__ = array.__array_interface__
        memory.aliases += 1

    def __del__(self) -> None:
        self._memory.aliases -= 1
