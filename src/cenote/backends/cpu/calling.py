"""Making kernel calls on views, for code that needs to know nothing of a graph."""

from cenote.backends.buffers import View
from cenote.backends.cpu.kernel import Argument, Call, Kernel
from cenote.backends.cpu.target import Target
from cenote.native import pool
from cenote.spec import Array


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
        if units:
            self._add(Call(kernel, units, cycles, scratch, arguments))

    def _add(self, call: Call) -> None:
        self.calls.append(call)

    def table(self, array: Array) -> View:
        """A constant that the rule has worked out, such as offsets or divisors."""
        stored = pool.allocate_constant(array.shape, array.dtype)
        stored[...] = array
        return View.of(stored)
