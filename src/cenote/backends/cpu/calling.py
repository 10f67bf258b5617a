"""Making kernel calls on views, for code that needs to know nothing of a graph."""

from collections.abc import Sequence

import numpy as np

from cenote.backends.buffers import View, Words
from cenote.backends.cpu.kernel import Argument, Call, Kernel
from cenote.backends.cpu.target import Target
from cenote.native import pool
from cenote.sizes import is_free, surely
from cenote.spec import INT64, Array, DType


class Caller:
    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self.calls: list[Call] = []

    def call(
        self, kernel: Kernel, units: int, cycles: float, scratch: int = 0, /, **arguments: Argument
    ) -> None:
        """Run `units` units of a kernel, which cost about `cycles` in all.

        Each thread gets `scratch` bytes. The kernel finds each argument as `k[name]`.
        """
        if not surely(units, 0):
            self._add(Call(kernel, units, cycles, scratch, arguments))

    def _add(self, call: Call) -> None:
        self.calls.append(call)

    def table(self, array: Array) -> View:
        """A constant that the rule has worked out, such as offsets or divisors."""
        stored = pool.allocate_constant(array.shape, array.dtype)
        stored[...] = array
        return View.of(stored)

    def words(self, numbers: Sequence[float], dtype: DType = INT64) -> View:
        """A `table` of a few int64 or float64 numbers, any of which may be free."""
        if not any(map(is_free, numbers)):
            return self.table(np.array(numbers, dtype))
        return View(Words(8 * len(numbers), numbers=numbers), dtype, (len(numbers),), (1,))
