"""The loop over a recurrent layer's steps: a tiled product with the packed weight, then the cell.

A *chain* is one direction of some rows of the batch. Its steps must run in order, yet a long one
must be cut so that Ctrl-C is seen. So a unit only asks for its chain's next steps. The thread that
finds nobody at work on the chain serves every request until none is left, and no thread waits.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import F32, I32, Count, Operand, Pointer, Type, Val
from cenote.backends.cpu.codegen.dots import Dot, byte_inputs
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.convolution.packing import Filters
from cenote.backends.cpu.kernels.convolution.tiles import Tile, accumulate
from cenote.backends.cpu.kernels.copying import copy, fill
from cenote.backends.cpu.kernels.expressions import EXPRESSIONS
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.backends.cpu.target import Target
from cenote.graph import Node
from cenote.ops.elementwise import Elementwise
from cenote.ops.recurrent import Cell, Gru, Lstm, QuantizedLstm, Recurrence, Rnn
from cenote.sizes import hint, most
from cenote.spec import FLOAT32, INT32, INT64, WIDE_FLOATS, DType
from cenote.window import ceil_div

# A unit is about this many multiply-adds, a millisecond or two, but never fewer steps than these.
UNIT_PRODUCTS, LEAST_STEPS = 1 << 26, 16
# The rows of a chain share each read of the weight. With more, their sums would leave the cache.
MOST_ROWS = 48
# One row's tile is this wide, for enough independent sums to hide a multiply-add's latency.
SINGLE_ROW_VECTORS = 8
# Between two stages a cell holds up to this many values.
HELD = 3
# A chain's words, which lie a cache line from the next chain's.
REQUESTS, STEPS_DONE, CHAIN_WORDS = 0, 1, 8


class Chain(NamedTuple):
    side: Val
    first: Val
    rows: Val


class Codes(NamedTuple):
    """A chain's `h` in 8 bits. Their products, less the terms that the zero points add."""

    words: Pointer
    scale: Val
    zero: Val
    row_sums: Pointer
    column_sums: Pointer


@dataclass(frozen=True)
class Recur(Kernel):
    op: Recurrence
    tile: Tile

    def emit(self, k: KernelBuilder) -> None:
        with k.units() as unit:
            index = unit % k["chains"]
            words = k["progress"] + index * CHAIN_WORDS
            with k.when((words + REQUESTS).atomic("add", 1).eq(0)), k.forever() as leave_if:
                side, piece = k.unravel(index, [0, k.ceil_div(k["batch"], k["span"])])
                first, done = piece * k["span"], words[STEPS_DONE]
                words[STEPS_DONE] = stop = k.minimum(done + k["unit_steps"], k["steps"])
                chain = Chain(side, first, k.minimum(k["span"], k["batch"] - first))
                self._steps(k, chain, done, stop)
                leave_if((words + REQUESTS).atomic("sub", 1).eq(1))

    def _area(self, k: KernelBuilder, index: int) -> Pointer:
        """Part of the scratch memory, with a row of `pitch` for each of the chain's."""
        size: Val = k["span"] * k["pitch"]
        return k.scratch(k["y"].dtype) + index * size

    def _steps(self, k: KernelBuilder, chain: Chain, start: Val, stop: Val) -> None:
        states = [s + (chain.side * k["batch"] + chain.first) * k["hidden"] for s in k["states"]]
        between = [self._area(k, 1 + index) for index in range(HELD)]
        backwards = sum(int(d.backwards) << side for side, d in enumerate(self.op.directions))
        if self.op.is_quantized:
            self._sum_columns(k, chain)
        with k.loop(start, stop) as turn:
            step = k.select(
                (k.index(backwards) >> chain.side & 1).eq(0), turn, k["steps"] - 1 - turn
            )
            for stage in range(len(self.op.stages)):
                held = between if stage else states
                results = states if stage == len(self.op.stages) - 1 else between
                codes = self._encode(k, chain, held[0]) if self.op.is_quantized else None
                self._multiply(k, chain, stage, codes.words if codes else held[0], turn)
                with k.loop(chain.rows, nonempty=True) as row:
                    self._row(k, chain, stage, step, row, held, results, codes)

    def _multiply(self, k: KernelBuilder, chain: Chain, stage: int, x: Pointer, turn: Val) -> None:
        """Into the first area. Odd turns go backwards, to start with what is still in cache."""
        tile, blocks, depth = self.tile, k["blocks"][stage], k["depth"]
        weights = k["weights"][stage]
        sums = self._area(k, 0).cast(weights.dtype)
        with k.loop(blocks, nonempty=True) as count:
            block = k.select((turn & 1).eq(0), count, blocks - 1 - count)
            panel = weights + (chain.side * blocks + block) * depth * tile.width
            with k.loop(0, chain.rows, tile.pixels, nonempty=True) as top:
                rows = [k.minimum(top + row, chain.rows - 1) for row in range(tile.pixels)]
                totals = tile.totals(k, weights.dtype, [None] * tile.vectors)
                accumulate(k, tile, totals, [x + row * depth for row in rows], panel, depth, None)
                for row, line in zip(rows, totals, strict=True):
                    target = sums + (row * k["pitch"] + block * tile.width)
                    for vector, total in enumerate(line):
                        (target + vector * tile.lanes).store(total.value)

    def _row(
        self,
        k: KernelBuilder,
        chain: Chain,
        stage: int,
        step: Val,
        row: Val,
        held: Sequence[Pointer],
        results: Sequence[Pointer],
        codes: Codes | None,
    ) -> None:
        op, hidden, lanes = self.op, k["hidden"], k.target.lanes(k["y"].dtype)
        place = ((step * k["batch"] + chain.first + row) * len(op.directions) + chain.side) * hidden
        y, given, gates = k["y"] + place, k["given"] + place * op.gates, op.stages[stage]
        ends = stage == len(op.stages) - 1

        def advance(side: int, at: Val, count: Count) -> None:
            def parts_of(start: Pointer, parts: range) -> list[Val]:
                return [(start + (part * hidden + at)).load(lanes, count) for part in parts]

            cell = Cell(_apply, op.directions[side].activations, op.clip)
            sums = [
                self._sum(k, chain, row, gate * hidden + at, lanes, count, codes)
                for gate in range(len(gates))
            ]
            before = [(values + (row * hidden + at)).load(lanes, count) for values in held]
            vectors = op.has_vectors and parts_of(k["vectors"] + chain.side * 3 * hidden, range(3))
            after = op.advance(cell, stage, parts_of(given, gates), sums, before, vectors)
            for target, value in zip(results, after, strict=True):
                (target + (row * hidden + at)).store(value, count)
            if ends:
                (y + at).store(after[0], count)

        alike = len({direction.activations for direction in op.directions}) == 1
        is_live = op.has_lengths and step < k["lengths"][chain.first + row].to(step.type)
        for live in [True] if is_live is False else k.either(is_live):
            if live:
                for second in [False] if alike else k.either(chain.side.ne(0)):
                    for at, count in k.vectors(hidden, lanes):
                        advance(int(second), at, count)
            elif ends:
                for at, count in k.vectors(hidden, lanes):
                    (y + at).store(k.const(Type.of(y.dtype, lanes), 0), count)

    def _sum(
        self,
        k: KernelBuilder,
        chain: Chain,
        row: Val,
        column: Val,
        lanes: int,
        count: Count,
        codes: Codes | None,
    ) -> Val:
        sums: Pointer = self._area(k, 0) + (row * k["pitch"] + column)
        if codes is None:
            return sums.load(lanes, count)
        place = chain.side * self.op.gates * k["hidden"] + column
        scale, zero = ((numbers + place).load(lanes, count) for numbers in k["grid"])
        total: Val = sums.cast(INT32).load(lanes, count)
        total -= codes.zero * (codes.column_sums + column).load(lanes, count)
        total -= zero.to(I32) * codes.row_sums[row]
        real: Val = total.to(F32) * (codes.scale * scale)
        return real

    def _code_dtype(self, k: KernelBuilder) -> DType:
        dot = self.tile.dot
        return {Dot.BYTES: byte_inputs(k.target), Dot.PLAIN: INT32}.get(dot) or dot.weights

    def _sum_columns(self, k: KernelBuilder, chain: Chain) -> None:
        """Each output's sum of weights, which is its product with ones, into the third area."""
        ones = self._area(k, 1).cast(self._code_dtype(k))
        with k.loop(k["hidden"], nonempty=True) as at:
            ones[at] = k.const(Type.of(ones.dtype), 1)
        self._multiply(k, chain._replace(rows=k.index(1)), 0, ones.cast(INT32), k.index(1))
        sums, kept = (self._area(k, index).cast(INT32) for index in (0, 2))
        with k.loop(0, k["pitch"], self.tile.lanes, nonempty=True) as at:
            (kept + at).store((sums + at).load(self.tile.lanes))

    def _encode(self, k: KernelBuilder, chain: Chain, h: Pointer) -> Codes:
        """What follows a row's codes in its last word meets weights of zero."""
        lanes, hidden = k.target.lanes(FLOAT32), k["hidden"]
        low, high = (k.variable(k.const(F32.times(lanes), 0)) for _ in range(2))
        for at, count in k.vectors(chain.rows * hidden, lanes):
            values = (h + at).load(lanes, count)
            low.value, high.value = k.minimum(values, low.value), k.maximum(values, high.value)
        least = k.across_lanes(low.value, k.minimum)
        scale = (k.across_lanes(high.value, k.maximum) - least) / 255
        scale = k.select(scale > 0, scale, 1)

        def saturated(x: Val, zero: Operand) -> Val:
            return k.minimum(k.maximum(k.intrinsic("roundeven", x) + zero, 0), 255)

        zero = saturated(-least / scale, 0)
        words, column_sums, row_sums = (self._area(k, index).cast(INT32) for index in (1, 2, 3))
        dtype = self._code_dtype(k)
        shift = 128 if dtype == np.int8 else 0
        with k.loop(chain.rows, nonempty=True) as row:
            total = k.variable(k.const(I32.times(lanes), 0))
            for at, count in k.vectors(hidden, lanes):
                code = saturated((h + (row * hidden + at)).load(lanes, count) / scale, zero)
                total.value += (code - zero).to(I32)
                target = (words + row * k["depth"]).cast(dtype) + at
                target.store((code.to(I32) - shift).to(Type.of(dtype)), count)
            row_sums[row] = k.across_lanes(total.value, lambda a, b: a + b)
        return Codes(words, scale, zero.to(I32) - shift, row_sums, column_sums)

    def __str__(self) -> str:
        return f"loop {self.tile}"


def _apply(op: Elementwise, *operands: Any) -> Val:
    k = next(x.k for x in operands if isinstance(x, Val))
    return EXPRESSIONS[type(op)][2](k, op, *operands)


def _integer_dot(target: Target) -> Dot:
    if not {"vnni", "dotprod"}.isdisjoint(target.extensions):
        return Dot.BYTES
    return Dot.SHORTS if target.arch == "x86_64" else Dot.PLAIN


@lowers(Rnn, Gru, Lstm, dtypes=WIDE_FLOATS)
@lowers(QuantizedLstm, dtypes=["float32"])
def lower_recurrence(lowering: Lowering, node: Node) -> None:
    op = node.op
    assert isinstance(op, Recurrence)
    x, (y, *states) = op.operands(node.inputs), map(lowering.output, node.outputs)
    for initial, state in zip(x.states, states, strict=True):
        copy(lowering, lowering.view(initial), state)
    steps, batch, sides, hidden = y.shape
    # The range that a quantized layer rounds to is that of the whole batch.
    pieces = most(ceil_div(lowering.threads, sides), ceil_div(batch, MOST_ROWS))
    span = batch if op.is_quantized else ceil_div(batch, pieces)
    dot = _integer_dot(lowering.target) if op.is_quantized else Dot.PLAIN
    tile = Tile.choose(lowering.target, y.dtype, hint(span), op.gates * hidden, dot)
    if tile.pixels == 1:
        tile = tile._replace(
            vectors=min(ceil_div(op.gates * hidden, tile.lanes), SINGLE_ROW_VECTORS)
        )

    def packed(gates: range) -> View:
        rows = range(gates.start * hidden, gates.stop * hidden)
        shape = (sides, len(rows), hidden)
        filters = Filters(x.weight, shape, 0, lambda view: view.along(1, rows), gates, dot)
        return filters.in_words(lowering).panels(lowering, tile)

    weights = [packed(gates) for gates in op.stages]
    chains = sides * ceil_div(batch, span)
    progress = lowering.temporary((chains, CHAIN_WORDS), INT64)
    fill(lowering, 0, progress)
    products, pitch = op.gates * hidden * hidden, tile.block_count(op.gates * hidden) * tile.width
    unit_steps = most(UNIT_PRODUCTS // (span * products), LEAST_STEPS)
    lowering.call(
        Recur(op, tile),
        chains * ceil_div(steps, unit_steps),
        steps * batch * sides * (products + 60 * op.gates * hidden) / tile.lanes,
        (1 + HELD) * span * pitch * y.dtype.itemsize,
        given=lowering.dense(x.given),
        weights=weights,
        vectors=lowering.dense(x.vectors) if x.vectors else (),
        lengths=lowering.dense(x.lengths) if x.lengths else (),
        grid=[lowering.dense(numbers) for numbers in x.grid],
        y=y,
        states=states,
        progress=progress,
        blocks=[panels.shape[1] for panels in weights],
        depth=weights[0].shape[2],
        steps=steps,
        unit_steps=unit_steps,
        batch=batch,
        span=span,
        chains=chains,
        hidden=hidden,
        pitch=pitch,
    )
