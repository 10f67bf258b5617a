"""Any pooling as one shape: (outer, the window's axes in memory order, channels)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from cenote.backends.buffers import View, dense_strides
from cenote.backends.cpu.kernel import Argument, Kernel
from cenote.backends.cpu.kernels.pooling.folds import Fold
from cenote.backends.cpu.lowering import Lowering
from cenote.sizes import hint, is_free, least, most, surely
from cenote.spec import Shape
from cenote.window import Axis, PoolAxis, Window

# From this many channels on, vectors run along them; below, along the rows.
MANY_CHANNELS = 8


def is_whole(axis: PoolAxis) -> bool:
    if not isinstance(axis, Axis):
        return False
    return all(
        map(surely, (axis.length, axis.kernel, axis.before, axis.dilation), (1, axis.size, 0, 1))
    )


def floor_power_of_two(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def ceil_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


class Layout(NamedTuple):
    """Other axes that lie between pooled ones join the window, with a kernel of 1."""

    outer: int
    window: tuple[PoolAxis, ...]
    weights: Shape
    """What a step along each of the window's axes adds to an index."""
    channels: int

    @classmethod
    def of(cls, shape: Shape, window: Sequence[PoolAxis], axes: Sequence[int]) -> Layout:
        weights = dense_strides(tuple(axis.size for axis in window))
        pooled = dict(zip(axes, zip(window, weights, strict=True), strict=True))
        kept: list[tuple[PoolAxis, int]] = []
        for index in range(min(axes), max(axes) + 1):
            axis, weight = pooled.get(index) or (Axis.identity(shape[index]), 0)
            if kept and is_whole(axis) and is_whole(kept[-1][0]):
                if axis.size == 1:
                    continue
                if kept[-1][0].size == 1 or kept[-1][1] == weight * axis.size:
                    axis = Axis.whole(kept.pop()[0].size * axis.size)
            kept.append((axis, weight))
        merged, steps = zip(*kept, strict=True)
        return cls(math.prod(shape[: min(axes)]), merged, steps, math.prod(shape[max(axes) + 1 :]))

    @property
    def sizes(self) -> Shape:
        return tuple(axis.size for axis in self.window)

    @property
    def lengths(self) -> Shape:
        return tuple(axis.length for axis in self.window)

    @property
    def inputs(self) -> int:
        return self.outer * math.prod(self.sizes) * self.channels

    @property
    def outputs(self) -> int:
        return self.outer * math.prod(self.lengths) * self.channels

    @property
    def taps(self) -> int:
        """The most input cells in a window."""
        return math.prod(least(axis.kernel, axis.size) for axis in self.window)

    @property
    def overlap(self) -> float:
        """About how many windows each cell is in."""
        return hint(self.taps * self.outputs) / max(hint(self.inputs), 1)

    @property
    def regular(self) -> Window | None:
        """The window, unless an axis is adaptive."""
        axes = tuple(axis for axis in self.window if isinstance(axis, Axis))
        return axes if len(axes) == len(self.window) else None

    def with_rank(self, rank: int) -> Layout:
        """With at least `rank` axes: the outer one joins the window."""
        if len(self.window) >= rank:
            return self
        window = (Axis.identity(self.outer), *self.window)
        return Layout(1, window, (0, *self.weights), self.channels).with_rank(rank)

    def stacked(self) -> Layout:
        """The planes as one tall one, if the first axis's windows tile it. Indices would change."""
        first, *rest = self.window
        if not isinstance(first, Axis) or first.extent != first.stride or first.before:
            return self
        if not surely(first.size, first.length * first.stride):
            return self
        tall = first._replace(size=self.outer * first.size, length=self.outer * first.length)
        return self._replace(outer=1, window=(tall, *rest))

    def arguments(self, *, count_padding: bool = False) -> dict[str, Any]:
        """What `spans.read_window` reads."""

        def describe(axis: PoolAxis, weight: int) -> tuple[int, ...]:
            stride, before, after = 0, 0, 0
            if isinstance(axis, Axis):
                stride, before, after = axis.stride, axis.before, axis.after
            counted = (-before, axis.size + after) if count_padding else (0, axis.size)
            numbers = axis.size, axis.length, axis.kernel, stride, axis.dilation, before
            return tuple([n if is_free(n) else int(n) for n in (*numbers, *counted, weight)])

        window = list(map(describe, self.window, self.weights))
        return {"window": window, "outer": self.outer, "channels": self.channels}


class Pooling(NamedTuple):
    """One fold to plan. `x` and `y` have a pitch: the distance between their pixels."""

    lowering: Lowering
    layout: Layout
    fold: Fold
    x: View
    y: View | None
    indices: View | None = None
    count_padding: bool = False
    divisor: float = 1.0

    @property
    def lanes(self) -> int:
        return self.lowering.target.vector_bytes // max(d.itemsize for d in self.fold.dtypes)

    def pitch(self, view: View | None) -> int:
        pitch = None if view is None or view.is_dense else view.pitch
        return self.layout.channels if pitch is None else pitch

    @property
    def is_dense(self) -> bool:
        return self.pitch(self.x) == self.pitch(self.y) == self.layout.channels

    def with_fixed_divisor(self) -> Pooling:
        """Counting taps is needless where every window has them all."""
        fold, window = self.fold, self.layout.regular
        if fold.divisor != "counted" or fold.skip_nan or window is None:
            return self
        missing = (
            most(a.overhang - a.after, 0) if self.count_padding else abs(a.before) + a.overhang
            for a in window
        )
        if not all(surely(cells, 0) for cells in missing):
            return self
        taps = math.prod(axis.kernel for axis in window)
        fold = fold._replace(
            divisor="power of two" if not is_free(taps) and taps.bit_count() == 1 else "fixed"
        )
        return self._replace(fold=fold, divisor=taps * 1.0)

    def call(
        self, kernel: Kernel, units: int, cycles: float, scratch: int = 0, **extra: Argument
    ) -> None:
        results = {"y": self.y, "indices": self.indices}
        self.lowering.call(
            kernel,
            units,
            cycles,
            scratch,
            x=self.x,
            x_pitch=self.pitch(self.x),
            y_pitch=self.pitch(self.y),
            divisor=self.divisor,
            reciprocal=1 / self.divisor,
            **{name: view for name, view in results.items() if view is not None},
            **self.layout.arguments(count_padding=self.count_padding),
            **extra,
        )
