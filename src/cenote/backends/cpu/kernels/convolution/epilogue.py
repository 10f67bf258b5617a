"""What happens to a layer's sums on their way to memory: bias, residual, activation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from cenote.backends.buffers import View, dense_strides
from cenote.backends.cpu.codegen import Count, Index, Pointer, Val
from cenote.backends.cpu.kernel import Argument, KernelBuilder
from cenote.backends.cpu.kernels.convolution.tiles import Tile, Totals
from cenote.backends.cpu.kernels.expressions import cost, emit_formula
from cenote.backends.cpu.lowering import Lowering
from cenote.backends.cpu.target import cache_bytes
from cenote.graph import Node, Value
from cenote.ops.fused import Formula, parts_of
from cenote.sizes import hint, length_of, matches
from cenote.spec import INT64, Shape

Reach = Literal["scalar", "channel", "pixel"]

# A costlier formula is written once, in a loop over the tile, and not once for each register.
UNROLLED_COST = 12
LINE_BYTES = 64
# A layer whose images would fill the core's cache this many times finds them in main memory.
STREAMING_CACHES = 4


def fetch(start: Pointer, count: int, level: int = 2) -> None:
    for offset in range(0, count, LINE_BYTES // start.dtype.itemsize):
        (start + offset).prefetch(level=level)


def _joined(pieces: list[tuple[Val, Index]]) -> list[tuple[Val, Index]]:
    """Whole vectors by twos and fours as one, so that their bytes are packed and stored at once."""
    for _ in range(2):
        rest, pieces = pieces, []
        while rest:
            (a, count), *rest = rest
            if rest and isinstance(count, int) and 1 < count == a.lanes == rest[0][1]:
                (b, _), *rest = rest
                a, count = a.shuffle(range(2 * count), b), 2 * count
            pieces.append((a, count))
    return pieces


class Epilogue(NamedTuple):
    """The compile-time half. Its methods read the arguments that `Output.arguments` gives."""

    has_bias: bool
    formula: Formula
    reaches: tuple[Reach, ...]
    streams: bool
    """Whether the kernel should ask for what it will read and write while it multiplies."""

    def bias(self, k: KernelBuilder, channel: Index, lanes: int, count: Count) -> Val | None:
        return (k["bias"] + channel).load(lanes, count) if self.has_bias else None

    def biases(
        self, k: KernelBuilder, channel: Val, lanes: int, counts: Sequence[Index]
    ) -> list[Val | None]:
        return [self.bias(k, channel + v * lanes, lanes, count) for v, count in enumerate(counts)]

    def prefetch(
        self, k: KernelBuilder, pixels: Sequence[Val], channel: Val, count: int, level: int = 1
    ) -> None:
        """Ask for the lines that `count` channels of these pixels will read and write.

        A block touches only a part of each row, a pattern that the processor does not foresee.
        """
        operands = zip(self.reaches, k["operands"], k["pitches"], strict=True)
        arrays = [(start, pitch) for reach, start, pitch in operands if reach == "pixel"]
        for start, pitch in [*arrays, (k["y"], k["y_pitch"])]:
            for pixel in pixels:
                fetch(start + (pixel * pitch + channel), count, level)

    def store(self, k: KernelBuilder, total: Val, pixel: Val, channel: Val, count: Count) -> None:
        """Finish one vector. `pixel` counts rows of the whole result."""
        # Making bounds and offsets of the zero points would be a third of the work on codes.
        values, integers = [total], total.type.kind != "f"
        for reach, start, pitch in zip(self.reaches, k["operands"], k["pitches"], strict=True):
            if reach == "scalar":
                with k.hoisting(integers):
                    values.append(start.constant())
            else:
                row = start + pixel * pitch if reach == "pixel" else start
                values.append((row + channel).load(total.lanes, count))
        dtypes = [total.type.dtype, *(operand.dtype for operand in k["operands"])]
        with k.hoisting(integers):
            (result,) = emit_formula(k, self.formula, values, dtypes)
        (k["y"] + pixel * k["y_pitch"] + channel).store(result, count)

    def store_tile(
        self,
        k: KernelBuilder,
        tile: Tile,
        totals: Totals,
        pixels: Sequence[Val],
        channel: Val,
        counts: Sequence[Index],
    ) -> None:
        def store_row(row: Sequence[Val], pixel: Val) -> None:
            pieces = list(zip(row, counts, strict=True))
            if k["y"].dtype.itemsize == 1:
                pieces = _joined(pieces)
            start = channel
            for total, count in pieces:
                self.store(k, total, pixel, start, count)
                start += total.lanes

        if cost(self.formula) <= UNROLLED_COST:
            for line, pixel in zip(totals, pixels, strict=True):
                store_row([total.value for total in line], pixel)
            return
        sums = k.stack(totals[0][0].type.dtype, tile.pixels * tile.width)
        places = k.stack(INT64, tile.pixels)
        for p, (line, pixel) in enumerate(zip(totals, pixels, strict=True)):
            places[p] = pixel
            for v, total in enumerate(line):
                (sums + (p * tile.width + v * tile.lanes)).store(total.value)
        with k.loop(tile.pixels, nonempty=True) as index:
            start = sums + index * tile.width
            row = [(start + v * tile.lanes).load(tile.lanes) for v in range(len(counts))]
            store_row(row, places[index])


class Output(NamedTuple):
    """The run-time half: where a layer's pixels go, as `first + dot(position, steps)`."""

    epilogue: Epilogue
    y: View
    bias: View | None
    operands: list[View]
    shape: Shape
    steps: Shape
    first: int = 0

    @classmethod
    def of(cls, lowering: Lowering, node: Node, bias: Value | None) -> Output:
        (_, _, formula, extras), y = parts_of(node.op, node.inputs), node.output
        reaches = tuple(_reach(value) for value in extras)
        moved = sum(hint(value.spec.nbytes) for value in (node.inputs[0], y, *extras))
        return cls(
            Epilogue(bias is not None, formula, reaches, moved > STREAMING_CACHES * cache_bytes()),
            lowering.output(y, pitched=True),
            None if bias is None else lowering.dense(bias),
            [lowering.rows(value) for value in extras],
            y.shape[:-1],
            dense_strides(y.shape[:-1]),
        )

    @property
    def channels(self) -> int:
        return self.y.shape[-1]

    @property
    def pixels(self) -> int:
        return math.prod(self.shape)

    @property
    def cycles(self) -> float:
        """The cost of finishing and storing, for 16 channels a vector."""
        return self.pixels * self.channels / 16 * (3 + cost(self.epilogue.formula) / 2)

    def select(self, ranges: Sequence[range]) -> Output:
        pairs = list(zip(ranges, self.steps, strict=True))
        return self._replace(
            shape=tuple(map(length_of, ranges)),
            steps=tuple(r.step * step for r, step in pairs),
            first=self.first + sum(r.start * step for r, step in pairs),
        )

    def reshape(self, shape: Shape) -> Output | None:
        """The same pixels counted another way, if they are evenly spaced for that."""
        view = self.y._replace(shape=self.shape, strides=self.steps).reshape(shape)
        return None if view is None else self._replace(shape=shape, steps=view.strides)

    def arguments(self) -> dict[str, Argument]:
        return {
            "y": self.y,
            "y_pitch": self.y.pitch or 0,
            "bias": self.bias or (),
            "operands": self.operands,
            "pitches": [operand.pitch or 0 for operand in self.operands],
            "lengths": self.shape,
            "pixel_steps": self.steps,
            "first_pixel": self.first,
        }


def _reach(operand: Value) -> Reach:
    if operand.spec.size == 1:
        return "scalar"
    return "channel" if matches(operand.spec.size, operand.shape[-1]) else "pixel"
