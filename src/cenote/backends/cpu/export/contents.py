"""Many images as one run of machine code and one of read-only data. What is equal is there once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cenote.backends.cpu.export.systems import System
from cenote.errors import UnsupportedError
from cenote.native import cache, layouts
from cenote.native.image import Code, Image, Runtime
from cenote.native.loader import PAGE
from cenote.native.pool import ALIGNMENT
from cenote.spec import BYTE, INT64, Array

ANY_SIZE = -1
# Code reaches its data by a signed 32-bit offset, and the rest of the program needs room too.
MOST_BYTES = 1_900_000_000


class Row(NamedTuple):
    """A plan, as the object's list of them has it. An array is given by its offset in the data."""

    processor: int
    threads: int
    sizes: int
    """For each size that a call gives, the one that the plan needs, or `ANY_SIZE`."""
    table: int
    table_words: int
    recipe: int
    kernels: int
    """Their offsets in the code."""
    kernel_count: int
    constants: int
    """Their offsets in the data."""
    constant_count: int
    extents: int
    """Where the table holds each size of each output."""
    fault_count: int


class Contents:
    def __init__(self, system: System) -> None:
        self.rows: list[Row] = []
        self.code = bytearray()
        self.runtime: Runtime | None = None
        self.arrays: dict[int, Array] = {}
        """As bytes, by their offsets."""
        self.data_bytes = self.weight_bytes = 0
        # What the largest plans need.
        self.table_words = self.value_words = self.fault_words = 0
        self.arena_bytes = 0
        """Of the plans for the usual sizes."""
        self._code_alignment = PAGE if system.arch == "aarch64" else ALIGNMENT
        self._entries: dict[tuple[bytes, int], int] = {}
        self._offsets: dict[bytes, int] = {}

    def add_code(self, code: Code) -> int:
        """The offset of its entry."""
        if (key := (code.text, code.entry)) not in self._entries:
            self.code += bytes(-len(self.code) % self._code_alignment)
            self._entries[key] = len(self.code) + code.entry
            self.code += code.text
        return self._entries[key]

    def add_array(self, array: Array) -> int:
        assert array.flags.c_contiguous
        raw = array.reshape(-1).view(BYTE)
        if (key := cache.digest([raw.data])) not in self._offsets:
            self._offsets[key], self.arrays[self.data_bytes] = self.data_bytes, raw
            self.data_bytes += max(raw.size + -raw.size % ALIGNMENT, ALIGNMENT)
        return self._offsets[key]

    def add_words(self, numbers: Sequence[int] | Sequence[Row]) -> int:
        return self.add_array(np.array(numbers, INT64))

    def add_plan(self, image: Image, processor: int, threads: int, sizes: Sequence[int]) -> None:
        """Of the plans that fit a run, the one that was added first runs."""
        before, self.runtime = self.data_bytes, image.runtime
        constants = [self.add_array(array) for array in image.constants]
        self.weight_bytes += self.data_bytes - before
        if self.data_bytes > MOST_BYTES:
            raise UnsupportedError(
                f"the packed weights take over {MOST_BYTES / 1e9} GB, which is all that an object "
                "can hold; name one cpu, as each has its own, or quantize the model"
            )
        if ANY_SIZE not in sizes:
            self.arena_bytes = max(self.arena_bytes, int(image.table[layouts.ARENA_BYTES]))
        row = Row(
            processor,
            threads,
            self.add_words(sizes),
            self.add_array(image.table),
            image.table.size,
            self.add_array(image.recipe),
            self.add_words([self.add_code(code) for code in image.kernels]),
            len(image.kernels),
            self.add_words(constants),
            len(constants),
            self.add_words([at for output in image.outputs for at in output.extents]),
            len(image.faults),
        )
        self.rows.append(row)
        values = image.recipe[layouts.GIVEN_COUNT] + image.recipe[layouts.INSTRUCTION_COUNT]
        self.table_words = max(self.table_words, row.table_words)
        self.value_words = max(self.value_words, int(values))
        self.fault_words = max(self.fault_words, row.fault_count)
