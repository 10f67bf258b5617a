"""A convolution as the cost model sees it, and what each method of computing it offers.

Costs are in cycles of a core that does one vector multiply-add in each. That is AMD's Zen 4 with
AVX-512, where the constants here and in the methods were measured.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from cenote.backends.cpu.kernels.convolution.epilogue import Output
from cenote.backends.cpu.kernels.convolution.packing import Filters
from cenote.backends.cpu.lowering import Lowering
from cenote.backends.cpu.target import BYTES_PER_CYCLE, Target
from cenote.graph import Value
from cenote.sizes import hint
from cenote.window import Axis, Window, ceil_div


def in_two_dimensions(window: Window) -> Window:
    """A signal is an image of one row."""
    return (Axis.whole(1), *window) if len(window) == 1 else window


class Layer(NamedTuple):
    target: Target
    filters: Filters
    window: Window
    images: int
    is_strict: bool = False
    """Whether each result must be a plain sum of its own window."""
    in_bfloat16: bool = False
    """Whether float32 operands may be rounded to that."""
    zero: int = 0
    """What padding holds."""

    @property
    def pixels(self) -> int:
        return self.images * math.prod(axis.length for axis in self.window)

    @property
    def lanes(self) -> int:
        return self.target.lanes(self.filters.dtype)

    @property
    def weight_bytes(self) -> int:
        return math.prod(self.filters.shape) * self.filters.value.dtype.itemsize

    def vectors(self, channels: int) -> int:
        return ceil_div(channels, self.lanes)


class Method(NamedTuple):
    """One way to compute a layer. The cheapest is taken, and chains plan with its figures."""

    cycles: float
    """With the weights in cache, and without the epilogue."""
    weight_bytes: int
    """As they are packed."""
    lower: Callable[[Lowering, Value, Output], None]
    patch_rows: int = 1
    """How many rows of the result it computes at once, wanted or not."""

    @property
    def cost(self) -> float:
        """With the weights in memory. Fetching them overlaps the work, though not wholly."""
        cycles, streaming = hint(self.cycles), hint(self.weight_bytes) / BYTES_PER_CYCLE
        return max(cycles, streaming) + min(cycles, streaming) / 4
