"""The tiled matrix product that convolutions, their gradients and linear layers all come to."""

from __future__ import annotations

import math
from typing import NamedTuple

from cenote.backends.buffers import View
from cenote.backends.gpu.dtypes import WORD, bundle, register
from cenote.backends.gpu.formulas import Ending
from cenote.backends.gpu.kernels.reduction import reduce
from cenote.backends.gpu.kernels.windows import Sliding
from cenote.backends.gpu.lowering import Lowering, lanes_for
from cenote.backends.gpu.shader import Operand
from cenote.backends.gpu.sizes import free_all
from cenote.backends.gpu.templates import fill
from cenote.ops.reduction import Sum
from cenote.spec import FLOAT32
from cenote.window import Axis, ceil_div

THREADS = 128
STEP = 16  # as in product.wgsl
# With fewer workgroups than this, a card's cores stand idle: tiles shrink, then sums are split.
ENOUGH_GROUPS = 96
# A part of a split sum is long enough to repay the dispatch that adds the parts, and short enough
# to keep its rounding error small.
LEAST_SHARE, MOST_SHARE = 512, 1 << 15


class Factor(NamedTuple):
    """A batch of matrices. A row is `channels` neighbouring cells of `view` for each tap."""

    view: View
    rows: int
    channels: int
    batch_step: int
    row_step: int
    sliding: Sliding | None = None
    zero: View | None = None
    """What is taken off each code."""

    @classmethod
    def matrices(cls, view: View) -> Factor:
        rows, columns = view.shape[-2:]
        return cls(view, rows, columns, rows * columns, columns)

    @classmethod
    def patches(cls, x: View, sliding: Sliding, groups: int, zero: View | None = None) -> Factor:
        """A row for each window, and a matrix for each group of channels."""
        rows, channels = math.prod(sliding.result), x.shape[-1] // groups
        slides = not all(isinstance(axis, Axis) and axis.is_identity for axis in sliding.window)
        return cls(x, rows, channels, channels, x.shape[-1], sliding if slides else None, zero)

    @property
    def columns(self) -> int:
        return self.channels * (self.sliding.taps if self.sliding else 1)

    @property
    def is_packed(self) -> bool:
        """Whether its cells are words of four codes."""
        return self.view.dtype == WORD

    def emit(self, side: str) -> tuple[list[str], dict[str, Operand]]:
        lanes = lanes_for(self.channels)
        texts, blank, centered = [], "", ""
        if self.zero and self.is_packed:
            flip = 0x80808080 if self.zero.dtype.kind == "u" else 0
            texts, blank, centered = [fill("words", FLIP=flip)], "zero_word()", f" ^ {flip:#x}u"
        elif self.zero:
            centered = " - Cell(zero(0u)[0])"
        text = fill(
            "factor",
            SIDE=side,
            SLIDES=self.sliding is not None,
            BLANK=blank,
            CENTERED=centered,
            LANES=lanes,
            PARTS=4 // lanes,
            CHANNELS=self.channels,  # a constant, since the inner loop divides by it
            **free_all(f"{side}_", ROWS=self.rows, COLUMNS=self.columns),
            **free_all(f"{side}_", BATCH_STEP=self.batch_step, ROW_STEP=self.row_step),
        )
        operands = {f"{side}_cells": Operand(self.view, lanes)}
        operands |= {"zero": Operand(self.zero)} if self.zero else {}
        texts += [self.sliding.cell_of()] if self.sliding else []
        return [text, *texts], operands


class Tile(NamedTuple):
    """`across` by `down` invocations, each with `block` rows of four columns in registers."""

    across: int
    down: int
    block: int

    @property
    def rows(self) -> int:
        return self.down * self.block

    def grid(self, rows: int, columns: int) -> tuple[int, int]:
        return ceil_div(rows, self.rows), ceil_div(columns, 4 * self.across)


def choose_tile(batch: int, rows: int, columns: int) -> Tile:
    """The largest tile that wastes little and leaves enough workgroups.

    At most 128 rows of 80 bytes fit in the 16 KiB of workgroup memory that every adapter has.
    """
    across = next((n for n in (16, 8, 4, 2) if -columns % (4 * n) <= columns // 3), 1)
    down = THREADS // across
    for block in (n for n in (8, 4, 2) if n * down <= 128):
        tile = Tile(across, down, block)
        high, wide = tile.grid(rows, columns)
        if rows >= tile.rows and batch * high * wide >= ENOUGH_GROUPS:
            return tile
    return Tile(across, down, 2 if rows > down and down <= 64 else 1)


def multiply(
    lowering: Lowering,
    left: Factor,
    right: Factor,
    ending: Ending,
    batch: int,
    *,
    interleaved: bool = False,
) -> None:
    """The ending gets (batch, rows, columns), or if `interleaved` (rows, batch, columns)."""
    rows, depth, columns, dtype = left.rows, left.columns, right.columns, ending.head
    assert dtype is not None
    if not depth:
        lowering.map(ending.given(lowering.number(0, dtype)))
        return
    tile = choose_tile(batch, rows, columns)
    high, wide = tile.grid(rows, columns)
    groups, lanes = batch * high * wide, lanes_for(columns)
    splits = max(min(ENOUGH_GROUPS // groups, depth // LEAST_SHARE), ceil_div(depth, MOST_SHARE))
    share = ceil_div(depth, splits * STEP) * STEP
    partials = lowering.temporary((splits, *ending.shape), dtype) if splits > 1 else None
    finish, outputs = (Ending.into(partials) if partials else ending).emit(lanes)
    halves = lowering.uses_halves and dtype == FLOAT32 and "shader-f16" in lowering.device.features
    text = fill(
        "product",
        HALVES=halves,
        PACKED=left.is_packed,
        PLAIN=not (halves or left.is_packed),
        CELL="f16" if halves else register(WORD if left.is_packed else dtype),
        SUM=register(dtype),
        HEAD=bundle(dtype, lanes),
        LANES=lanes,
        PARTS=4 // lanes,
        ACROSS=tile.across,
        DOWN=tile.down,
        BLOCK=tile.block,
        LEFT_LOADS=ceil_div(tile.rows * STEP // 4, THREADS),
        RIGHT_LOADS=ceil_div(STEP * tile.across, THREADS),
        **free_all(
            TILES_DOWN=high,
            TILES_ACROSS=wide,
            BATCH=batch,
            ROWS=rows,
            DEPTH=depth,
            COLUMNS=columns,
            SHARE=share,
            RESULTS=batch * rows * columns,
            BATCH_STEP=columns if interleaved else rows * columns,
            ROW_STEP=batch * columns if interleaved else columns,
        ),
    )
    (lefts, a), (rights, b) = left.emit("left"), right.emit("right")
    label = f"product {tile.rows}×{4 * tile.across}"
    texts, work = [text, *lefts, *rights, finish], groups * tile.rows * tile.across * 8 * depth
    lowering.dispatch(label, splits * groups, texts, a | b | outputs, work)
    if partials:
        reduce(lowering, Sum, [partials], ending)
