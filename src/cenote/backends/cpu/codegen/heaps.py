"""A binary heap of int64 items in a kernel's own memory."""

from collections.abc import Callable
from typing import NamedTuple

from cenote.backends.cpu.codegen.pointers import Pointer
from cenote.backends.cpu.codegen.values import Val


class Heap(NamedTuple):
    """`above(a, b)` says whether item `a` belongs nearer the top than item `b`."""

    items: Pointer
    above: Callable[[Val, Val], Val]

    def build(self, size: Val) -> None:
        with self.items.k.loop(size // 2) as i:
            self._sink(size // 2 - 1 - i, size)

    def replace_top(self, item: Val, size: Val) -> None:
        self.items[0] = item
        self._sink(self.items.k.index(0), size)

    def pop(self, size: Val) -> Val:
        """Take the top from a heap of `size` items, which leaves one fewer."""
        top = self.items[0]
        self.replace_top(self.items[size - 1], size - 1)
        return top

    def _sink(self, start: Val, size: Val) -> None:
        k, items = self.items.k, self.items
        parent = k.variable(start)
        with k.forever() as leave_if:
            left = parent.value * 2 + 1
            leave_if(left >= size)
            right = k.minimum(left + 1, size - 1)
            child = k.select(self.above(items[right], items[left]), right, left)
            leave_if(~self.above(items[child], items[parent.value]))
            items[child], items[parent.value] = items[parent.value], items[child]
            parent.value = child
