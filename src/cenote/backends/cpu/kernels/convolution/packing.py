"""Weights in the order that the kernels read them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from cenote.backends.buffers import View, dense_strides
from cenote.backends.cpu.codegen.dots import Dot
from cenote.backends.cpu.kernels.convolution.tiles import Tile
from cenote.backends.cpu.kernels.copying import copy, fill
from cenote.backends.cpu.kernels.mapping import map_views
from cenote.backends.cpu.lowering import Lowering
from cenote.graph import Constant, Value
from cenote.ops.arithmetic import Abs
from cenote.ops.convolution import Conv
from cenote.ops.fused import Formula, Instruction
from cenote.ops.logic import Cast, Less, Where
from cenote.sizes import is_free, span, surely
from cenote.spec import INT32, DType, Shape, Spec, is_float
from cenote.window import ceil_div

# Added to strides that would be multiples of 4 KB, where all rows fall into one cache set.
SKEW = 16

# (weight, tiny, zero) -> zero if abs(weight) < tiny else weight
_FLUSH = Formula(
    (Instruction(Abs(), (0,)), Instruction(Less(), (3, 1)), Instruction(Where(), (4, 2, 0))), (5,)
)


def skewed(count: int) -> int:
    """A pitch for rows of `count` elements that spreads them over the cache's sets."""
    return ceil_div(count, 2 * SKEW) * 2 * SKEW + SKEW


class Filters(NamedTuple):
    """A weight that `arrange` shows as `shape`: (*groups, outputs, *kernel, inputs)."""

    value: Value
    shape: Shape
    rank: int
    arrange: Callable[[View], View]
    key: Hashable
    """Tells apart the arrangements of one value."""
    dot: Dot = Dot.PLAIN

    @classmethod
    def of(cls, weight: Value, conv: Conv) -> Filters:
        shape = (conv.groups, weight.shape[0] // conv.groups, *weight.shape[1:])
        return cls(weight, shape, len(conv.window), lambda view: view.reshaped(shape), "forward")

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.inputs == self.outputs == 1

    @property
    def dtype(self) -> DType:
        """What the packed weights are read as: integers and words take 32 bits."""
        floats = self.dot is Dot.PLAIN and is_float(self.value.dtype)
        return self.value.dtype if floats else INT32

    @property
    def outputs(self) -> int:
        return self.shape[-self.rank - 2]

    @property
    def inputs(self) -> int:
        return self.shape[-1]

    @property
    def depth(self) -> int:
        """How many products go into each result."""
        return math.prod(self.shape[-self.rank - 1 :])

    @property
    def groups(self) -> int:
        return math.prod(self.shape[: -self.rank - 2])

    def prepared(
        self, lowering: Lowering, form: str, shape: Shape, write: Callable[[View, View], None]
    ) -> View:
        def pack(source: View, packed: View) -> None:
            write(self.arrange(source), packed)
            if isinstance(self.value, Constant) and is_float(packed.dtype):
                # One subnormal factor can cost 100 cycles.
                limits = np.array([np.finfo(packed.dtype).tiny, 0], packed.dtype)
                tiny, zero = (lowering.table(np.array(limit)) for limit in limits)
                map_views(lowering, _FLUSH, [packed, tiny, zero], [packed])

        return lowering.prepared(
            self.value, (form, self.key, self.dot), Spec(shape, self.dtype), pack
        )

    def panel_shape(self, tile: Tile) -> Shape:
        """(*groups, blocks, *kernel, inputs, width)"""
        axis = len(self.shape) - self.rank - 2
        return (
            *self.shape[:axis],
            tile.block_count(self.outputs),
            *self.shape[axis + 1 :],
            tile.width,
        )

    def write_panels(self, lowering: Lowering, tile: Tile, source: View, packed: View) -> None:
        axis = len(self.shape) - self.rank - 2
        if is_free(self.outputs):  # whole blocks, by way of a copy that is filled up with zeros
            outputs = packed.shape[axis] * tile.width
            shape = (*self.shape[:axis], outputs, *self.shape[axis + 1 :])
            roomy = lowering.temporary(shape, source.dtype)
            fill(lowering, 0, roomy.along(axis, span(self.outputs, outputs)))
            copy(lowering, source, roomy.along(axis, span(self.outputs)))
            source, whole, rest = roomy, packed.shape[axis], 0
        else:
            whole, rest = divmod(self.outputs, tile.width)
        for first, blocks, width in ((0, whole, tile.width), (whole, 1, rest)):
            if surely(blocks * width, 0):
                continue
            start = first * tile.width
            part = source.along(axis, span(start, start + blocks * width))
            part = part.reshaped((*self.shape[:axis], blocks, width, *self.shape[axis + 1 :]))
            order = [*range(axis + 1), *range(axis + 2, len(part.shape)), axis + 1]
            panels = packed.along(axis, span(first, first + blocks))
            if width < tile.width:
                fill(lowering, 0, panels)
            part = part.transpose(order)
            if tile.paired:
                *outer, inputs, _ = panels.shape
                pairs = panels.reshaped((*outer, inputs // 2, tile.width, 2))
                panels = pairs.transpose([*range(len(outer) + 1), len(outer) + 2, len(outer) + 1])
                part = part.reshaped((*outer, inputs // 2, 2, width))
            copy(lowering, part, panels.along(-1, range(width)))

    def planar(self) -> Filters:
        """A signal's filters as those of an image of one row."""
        if self.rank != 1:
            return self
        shape = (*self.shape[:-2], 1, *self.shape[-2:])
        return self._replace(
            shape=shape, rank=2, arrange=lambda view: self.arrange(view).reshaped(shape)
        )

    def in_words(self, lowering: Lowering, joined: int = 0) -> Filters:
        """As the dot reads them. The inputs and the last `joined` kernel axes form one run."""
        if self.dtype == self.value.dtype and not joined:
            return self
        outer, run = self.shape[: -1 - joined], math.prod(self.shape[-1 - joined :])
        shape = (*outer, ceil_div(run, self.dot.group))
        narrow = self.dtype if self.dot is Dot.PLAIN else self.dot.weights

        def arrange(view: View) -> View:
            whole = lowering.temporary((*outer, shape[-1] * self.dot.group), narrow)
            fill(lowering, 0, whole.along(-1, range(run, whole.shape[-1])))
            source, used = self.arrange(view), whole.along(-1, range(run)).reshaped(self.shape)
            if source.dtype == narrow:
                copy(lowering, source, used)
            else:
                map_views(lowering, Formula.single(Cast(narrow)), [source], [used])
            return View(whole.buffer, self.dtype, shape, dense_strides(shape))

        return self._replace(
            shape=shape, rank=self.rank - joined, arrange=arrange, key=(self.key, joined)
        )

    def panels(self, lowering: Lowering, tile: Tile) -> View:
        """Of filters that are `in_words`."""

        def write(source: View, packed: View) -> None:
            self.write_panels(lowering, tile, source, packed)

        return self.prepared(
            lowering, "pairs" if tile.paired else "panels", self.panel_shape(tile), write
        )

    def by_tap(self, lowering: Lowering) -> View:
        """Depthwise filters as (*kernel, channels). A word holds taps along the first axis."""
        channels, _, first, *rest, _ = (*self.shape, 1) if self.rank == 0 else self.shape
        order = [0, *range(2, len(rest) + 2), 1]
        words = self._replace(
            shape=(channels, *rest, first),
            arrange=lambda view: (
                self.arrange(view).reshaped((channels, first, *rest)).transpose(order)
            ),
        ).in_words(lowering)

        def write(source: View, packed: View) -> None:
            copy(lowering, source.transpose([len(rest) + 1, *range(1, len(rest) + 1), 0]), packed)

        return words.prepared(lowering, "by tap", (words.inputs, *rest, channels), write)
