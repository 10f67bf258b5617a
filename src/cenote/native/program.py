"""An image in this process: loaded once, then given its sizes, then run."""

import array
import ctypes
import functools
import struct
import threading
import time
from collections.abc import Callable, Sequence

import numpy as np

from cenote.errors import ArgumentError
from cenote.native import layouts, loader, pacing, pool, threads
from cenote.native.image import Image
from cenote.spec import BYTE, INT64, Array, Shape

_NO_ARENA = np.empty(0, BYTE)
_POINTER = ctypes.c_void_p


@functools.cache
def _filler(address: int) -> Callable[[int, int, int], None]:
    return ctypes.PYFUNCTYPE(None, _POINTER, _POINTER, _POINTER)(address)


@functools.cache
def runner(address: int) -> Callable[[int, bytes], None]:
    """`enter(table, arrays)`. It releases the GIL."""
    return ctypes.CFUNCTYPE(None, _POINTER, ctypes.c_char_p)(address)


def _address(words: "array.array[int]") -> int:
    return words.buffer_info()[0]


class Loaded:
    """An image whose code can run. It makes a `Program` for any sizes that it serves."""

    def __init__(self, image: Image) -> None:
        self.image = image
        fill, enter, self.work, *kernels = loader.load([*image.runtime, *image.kernels])
        self.enter, self._fill = runner(enter), _filler(fill)
        constants = [constant.ctypes.data for constant in image.constants]
        self._addresses = array.array("q", [0, threads.pool.address, *kernels, *constants])
        self._table, self._recipe = (
            array.array("q", x.tobytes()) for x in (image.table, image.recipe)
        )
        self._results = array.array("q", bytes(8 * self._recipe[layouts.INSTRUCTION_COUNT]))
        self.pace = pacing.Pace()

    def program(self, shapes: Sequence[Shape] | None = None) -> "Program | None":
        """None if it does not serve inputs of these shapes. Without them, no size is free."""
        values = self._addresses[:]
        for given, known in zip(shapes or (), self.image.inputs, strict=False):
            if len(given) != len(known):
                return None
            for size, fixed in zip(given, known, strict=True):
                if fixed is None:
                    values.append(size)
                elif size != fixed:
                    return None
        values += self._results
        table = self._table[:]
        values[layouts.TABLE_VALUE] = _address(table)
        self._fill(_address(self._recipe), _address(values), _address(table))
        return Program(self, table) if values[layouts.TABLE_VALUE] else None


class Program:
    """A plan for one size. Its table never changes, so any number of runs can share it."""

    def __init__(self, loaded: Loaded, table: "array.array[int]") -> None:
        self.loaded, self._table, self._address = loaded, table, _address(table)
        image = loaded.image
        self.arena_bytes = table[layouts.ARENA_BYTES]
        self._threads, self._faults = table[layouts.THREADS], image.faults
        self._outputs = [(tuple(table[at.start : at.stop]), dtype) for dtype, at in image.outputs]
        self._count = 1 + len(image.inputs) + len(image.outputs) + bool(image.faults)
        # After the arrays comes room for the table of slots that `enter` makes of them.
        self._pack = struct.Struct(f"q{self._count}P{8 * (self._count + 1)}x").pack
        self.cycles, self.step_count = pacing.estimated_cycles(table), table[layouts.STEP_COUNT]
        self._pacer = None if loaded.pace.is_short(self.cycles) else pacing.Pacer(table)

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> Sequence[Array]:
        if out is None:
            out = [pool.allocate(shape, dtype) for shape, dtype in self._outputs]
        arrays = self._arrays(inputs, out)
        packed = self._pack(self._count, *map(id, arrays))
        # Only the main thread gets signals.
        if self._pacer is None or threading.current_thread() is not threading.main_thread():
            self.loaded.enter(self._address, packed)
        elif (seconds := self._pacer.run(self.loaded.enter, packed)) <= pacing.PIECE_SECONDS:
            self._pacer = None  # it proved short, so from now on it is one native call
            self.loaded.pace.learn(self.cycles, seconds)
        if self._faults:
            self._raise_any(arrays[-1])
        return out

    def _arrays(self, inputs: Sequence[Array], out: Sequence[Array]) -> list[Array]:
        if threads.pool.size < self._threads > 1:
            threads.pool.grow(self._threads, self.loaded.work)
        arena = pool.allocate((self.arena_bytes,), BYTE) if self.arena_bytes else _NO_ARENA
        if self._faults:
            return [arena, *inputs, *out, np.zeros(len(self._faults), INT64)]
        return [arena, *inputs, *out]

    def _raise_any(self, words: Array) -> None:
        for word, (message, at) in zip(words.tolist(), self._faults, strict=True):
            if word:
                raise ArgumentError(message.format(word, *self._table[at.start : at.stop]))

    def time_calls(self, inputs: Sequence[Array], spans: Sequence[range]) -> list[float]:
        """Run once, and return the seconds that each span of the calls took."""
        arrays = self._arrays(inputs, [pool.allocate(*spec) for spec in self._outputs])
        packed, table = self._pack(self._count, *map(id, arrays)), self._table
        calls = [table[at : at + layouts.STEP_WORDS] for at in pacing.step_starts(table)]
        seconds = []
        for part in [pacing.table_of(table, calls[span.start : span.stop]) for span in spans]:
            start = time.perf_counter()
            self.loaded.enter(_address(part), packed)
            seconds.append(time.perf_counter() - start)
        return seconds
