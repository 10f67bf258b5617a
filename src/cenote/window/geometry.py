"""Where each window lies along one axis. A window of any rank is a tuple of these."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from cenote.sizes import least, most, surely
from cenote.spec import Array, format_shape

# "ceil_drop" rounds up, then drops a last window that would start past the input.
Rounding: TypeAlias = Literal["floor", "ceil", "ceil_drop"]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


class Axis(NamedTuple):
    """Window `i` of `length` has taps at `i * stride - before + j * dilation`, `j < kernel`.

    `before` and `after` are the pads that were asked for. Rounding up can push the last window
    past `after`; the taps out there belong neither to the input nor to its padding.
    """

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    length: int

    @classmethod
    def padded(
        cls,
        size: int,
        kernel: int,
        stride: int = 1,
        dilation: int = 1,
        pads: tuple[int, int] = (0, 0),
        rounding: Rounding = "floor",
    ) -> Axis:
        """The axis for explicit pads. Its length is below 1 if the window does not fit."""
        room = size + sum(pads) - (dilation * (kernel - 1) + 1)
        length = (room // stride if rounding == "floor" else ceil_div(room, stride)) + 1
        if rounding == "ceil_drop":
            length -= least(most((length - 1) * stride - size - pads[0] + 1, 0), 1)
        return cls(size, kernel, stride, dilation, *pads, length)

    @classmethod
    def same(
        cls, size: int, kernel: int, stride: int = 1, dilation: int = 1, *, lower: bool = False
    ) -> Axis:
        """TensorFlow's SAME: an odd cell of padding goes at the end, or with `lower` the start."""
        length = ceil_div(size, stride)
        total = most((length - 1) * stride + dilation * (kernel - 1) + 1 - size, 0)
        before = ceil_div(total, 2) if lower else total // 2
        return cls(size, kernel, stride, dilation, before, total - before, length)

    @classmethod
    def whole(cls, size: int) -> Axis:
        """One window over everything: global pooling."""
        return cls(size, size, 1, 1, 0, 0, 1)

    @classmethod
    def identity(cls, size: int) -> Axis:
        """A window of one cell at every cell."""
        return cls(size, 1, 1, 1, 0, 0, size)

    @classmethod
    def transposed(
        cls,
        length: int,
        kernel: int,
        stride: int = 1,
        dilation: int = 1,
        pads: tuple[int, int] = (0, 0),
        extra: int = 0,
    ) -> Axis:
        """The axis with `length` windows and the smallest input, plus `extra` cells at its end."""
        size = (length - 1) * stride + dilation * (kernel - 1) + 1 - sum(pads) + extra
        return cls(size, kernel, stride, dilation, *pads, length)

    @property
    def extent(self) -> int:
        """The distance that one window covers, gaps included."""
        return self.dilation * (self.kernel - 1) + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input."""
        return most((self.length - 1) * self.stride + self.extent - self.before - self.size, 0)

    @property
    def is_identity(self) -> bool:
        is_plain = self.kernel == self.stride == 1 and self.before == 0
        return is_plain and surely(self.length, self.size)

    def can_give(self, length: int) -> bool:
        """Whether this input, kernel and padding have `length` windows, rounded either way."""
        geometry = self.size, self.kernel, self.stride, self.dilation, (self.before, self.after)
        return Axis.padded(*geometry).length <= length <= Axis.padded(*geometry, "ceil").length

    def starts(self) -> Array:
        """The position of each window's first tap."""
        return np.arange(self.length) * self.stride - self.before

    def positions(self) -> Array:
        """Each tap's position, as (length, kernel). Those outside `range(size)` are padding."""
        return np.add.outer(self.starts(), np.arange(self.kernel) * self.dilation)

    def spans(self, low: int = 0, high: int | None = None) -> tuple[Array, Array]:
        """Each window's first tap in the input, or in `range(low, high)`, and how many it has."""
        high = self.size if high is None else high
        starts = self.starts()
        first = np.maximum(-((starts - low) // self.dilation), 0)
        stop = np.minimum(-((starts - high) // self.dilation), self.kernel)
        return starts + first * self.dilation, np.maximum(stop - first, 0)

    def divisors(self, count_padding: bool) -> Array:
        """Each window's number of taps in the input, or in the input and its pads."""
        if count_padding:
            return self.spans(-self.before, self.size + self.after)[1]
        return self.spans()[1]


class AdaptiveAxis(NamedTuple):
    """Window `i` covers `floor(i * size / length)` up to `ceil((i + 1) * size / length)`."""

    size: int
    length: int

    @classmethod
    def fit(cls, size: int, length: int) -> PoolAxis:
        """The adaptive axis, as a regular one where the windows come out even."""
        if size % length == 0:
            return Axis.padded(size, size // length, size // length)
        return cls(size, length)

    def bounds(self) -> tuple[Array, Array]:
        """Where each window starts and stops."""
        edges = np.arange(self.length + 1) * self.size
        return edges[:-1] // self.length, -(-edges[1:] // self.length)

    @property
    def kernel(self) -> int:
        """The widest window."""
        narrowest, rest = divmod(self.size, self.length)
        # Window i starts (i * rest % length) / length of a cell past a cell's edge.
        return narrowest + ceil_div(self.length - math.gcd(rest, self.length) + rest, self.length)

    @property
    def dilation(self) -> int:
        return 1

    def positions(self) -> Array:
        """As `Axis.positions`; narrower windows are filled up with -1."""
        starts, stops = self.bounds()
        positions = np.add.outer(starts, np.arange(self.kernel))
        return np.where(positions < stops[:, None], positions, -1)

    def spans(self) -> tuple[Array, Array]:
        """As `Axis.spans`."""
        starts, stops = self.bounds()
        return starts, stops - starts

    def divisors(self, count_padding: bool) -> Array:
        return self.spans()[1]


PoolAxis: TypeAlias = Axis | AdaptiveAxis
Window: TypeAlias = tuple[Axis, ...]


def plane_taps(window: Sequence[PoolAxis]) -> Array:
    """The row-major position of each window's cells in the input, as (window, tap).

    Windows and taps are in row-major order too. Windows with fewer cells have -1 in the gaps.
    """
    places = np.zeros((1, 1), np.int64)
    for axis in window:
        starts, counts = axis.spans()
        taps = np.arange(max(counts.max(), 1))
        inner = np.where(taps < counts[:, None], starts[:, None] + taps * axis.dilation, -1)
        outer, inner = places[:, None, :, None], inner[None, :, None, :]
        places = np.where((outer < 0) | (inner < 0), -1, outer * axis.size + inner)
        places = places.reshape(len(places) * axis.length, -1)
    return places


def describe(window: Sequence[PoolAxis]) -> str:
    """A short text, such as "3×3 stride 2×2 pad 1+1,1+1", that leaves the defaults out."""
    axes = [axis for axis in window if isinstance(axis, Axis)]
    if len(axes) < len(window):
        return f"adaptive to {format_shape(tuple(axis.length for axis in window))}"
    words = [format_shape(tuple(axis.kernel for axis in axes))]
    for field in ("stride", "dilation"):
        values = tuple(getattr(axis, field) for axis in axes)
        if any(value != 1 for value in values):
            words.append(f"{field} {format_shape(values)}")
    if any(axis.before or axis.after for axis in axes):
        words.append("pad " + ",".join(f"{axis.before}+{axis.after}" for axis in axes))
    return " ".join(words)
