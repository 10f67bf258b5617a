"""Attention with an online softmax: the scores of a run of keys live only in scratch memory.

A query is a lane. Softmax then works on whole vectors, with no sums across lanes, and keys and
values are read a number at a time, at any strides, so neither is packed:

    scores[key]   = sum over d of   keys[d, key] * queries[d]       each a few vectors of queries
    result[d]    += sum over key of values[key, d] * exp(scores[key] - largest)

When a run of keys raises `largest`, what has been summed so far is scaled down to suit.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import Index, Pointer, Type, Val, Variable
from cenote.backends.cpu.codegen.functions import exp_of_negative
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.copying import copy
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node, Value
from cenote.ops.attention import Attention
from cenote.spec import WIDE_FLOATS, Spec
from cenote.window import ceil_div

# The register tile is this many keys, or channels of the values, by the vectors of queries.
ROWS = 6
# With 64 queries, the scores of this many keys take 24 KB, half of a first-level cache.
RUN = 16 * ROWS


@dataclass(frozen=True)
class Attend(Kernel):
    """A unit is `vectors` of queries of one head. Queries and results are transposed in memory."""

    lanes: int
    vectors: int
    by_query: tuple[bool, ...]
    """For each bias, whether it varies with the query. If so, it is transposed too."""

    def emit(self, k: KernelBuilder) -> None:
        block, count = self.vectors * self.lanes, k["count"]
        with k.units() as unit:
            *head, index = k.unravel(unit, [*k["heads"], k.ceil_div(count, block)])
            first = index * block
            for is_wide in k.either(count - first > block - self.lanes):
                if is_wide:
                    _Block(k, self, head, first, self.vectors).emit()
                else:  # what is left over goes a vector at a time, so any count has this code
                    with k.loop(first, count, self.lanes, nonempty=True) as start:
                        _Block(k, self, head, start, 1).emit()

    def __str__(self) -> str:
        return f"attention {ROWS}×{self.vectors * self.lanes}"


class _Block:
    def __init__(
        self, k: KernelBuilder, kernel: Attend, head: Sequence[Val], first: Val, vectors: int
    ) -> None:
        self.k, self.kernel, self.lanes, self.vectors = k, kernel, kernel.lanes, range(vectors)
        self.head, self.first, self.width = head, first, vectors * kernel.lanes
        self.type = Type.of(k["y"].dtype, self.lanes)
        self.last_used = k.first_lanes(
            self.lanes, k.minimum(k["count"] - first - (self.width - self.lanes), self.lanes)
        )
        self.scores = k.scratch(k["y"].dtype)
        self.queries = self.scores + RUN * self.width
        self.sums = self.queries + k["depth"] * self.width

    def _start(self, pointer: Pointer, strides: Sequence[Val]) -> Pointer:
        return pointer + self.k.dot(self.head, strides[:-2])

    def _at(self, rows: Pointer, row: Index, vector: int) -> Pointer:
        return rows + (row * self.width + vector * self.lanes)

    def _outside(
        self, pointer: Pointer, strides: Sequence[Val], row: Val, vector: int
    ) -> tuple[Pointer, Val | None]:
        """The place and the lanes of these queries, in a row of an array that is transposed."""
        place = self._start(pointer, strides) + (
            row * strides[-2] + self.first + vector * self.lanes
        )
        return place, self.last_used if vector == self.vectors[-1] else None

    def _variables(self, number: float) -> list[Variable]:
        return [self.k.variable(self.k.const(self.type, number)) for _ in self.vectors]

    def _multiply(
        self,
        rows: Sequence[Pointer],
        stride: Val,
        columns: Pointer,
        depth: Val,
        initial: Callable[[int, int], Val],
    ) -> list[list[Variable]]:
        k = self.k
        totals = [[k.variable(initial(r, v)) for v in self.vectors] for r in range(ROWS)]
        with k.loop(depth, nonempty=True) as i:
            loaded = [self._at(columns, i, v).load(self.lanes) for v in self.vectors]
            for row, line in zip(rows, totals, strict=True):
                number = row[i * stride].splat(self.lanes)
                for total, column in zip(line, loaded, strict=True):
                    total.value = k.fma(number, column, total.value)
        return totals

    def _score(self, start: Val, count: Val, largest: Sequence[Variable]) -> None:
        """Past the last key, that key stands in, which leaves the largest score as it is."""
        k, strides = self.k, self.k["key_strides"]
        keys = self._start(k["keys"], strides)
        with k.loop(0, count, ROWS, nonempty=True) as first:
            numbers = [start + k.minimum(first + r, count - 1) for r in range(ROWS)]
            rows = [keys + number * strides[-1] for number in numbers]
            self._fetch(start + first)
            zero = k.const(self.type, 0)
            totals = self._multiply(rows, strides[-2], self.queries, k["depth"], lambda *_: zero)
            for r, line in enumerate(totals):
                for v, total in enumerate(line):
                    score = sum(self._biases(numbers[r], v), total.value)
                    self._at(self.scores, first + r, v).store(score)
                    largest[v].value = k.maximum(score, largest[v].value)

    def _fetch(self, first: Val) -> None:
        """Ask for the next tile's keys and this one's values: they lie between other heads'."""
        k, line = self.k, 64 // self.type.dtype.itemsize
        *_, along, across = k["key_strides"]
        keys = self._start(k["keys"], k["key_strides"]) + (first + ROWS) * across
        with k.loop(0, k["depth"], line, nonempty=True) as d:
            for r in range(ROWS):
                (keys + (r * across + d * along)).prefetch(level=2)
        *_, across, along = k["value_strides"]
        values = self._start(k["values"], k["value_strides"]) + first * across
        with k.loop(0, k["channels"], line, nonempty=True) as channel:
            for r in range(ROWS):
                (values + (r * across + channel * along)).prefetch(level=2)

    def _biases(self, key: Val, vector: int) -> Iterator[Val]:
        k = self.k
        for bias, strides, by_query in zip(
            k["biases"], k["bias_strides"], self.kernel.by_query, strict=True
        ):
            if by_query:
                place, used = self._outside(bias, strides, key, vector)
                yield place.load(self.lanes, used)
            else:
                yield self._start(bias, strides)[key * strides[-2]]

    def _weigh(self, start: Val, count: Val, fades: Sequence[Val]) -> None:
        """Past the last channel, that channel stands in, and its sums go to spare rows."""
        k, strides = self.k, self.k["value_strides"]
        values = self._start(k["values"], strides) + start * strides[-2]
        with k.loop(0, k["channels"], ROWS, nonempty=True) as first:

            def so_far(r: int, v: int) -> Val:
                return self._at(self.sums, first + r, v).load(self.lanes) * fades[v]

            rows = [
                values + k.minimum(first + r, k["channels"] - 1) * strides[-1] for r in range(ROWS)
            ]
            for r, line in enumerate(self._multiply(rows, strides[-2], self.scores, count, so_far)):
                for v, total in enumerate(line):
                    self._at(self.sums, first + r, v).store(total.value)

    def emit(self) -> None:
        k, lanes = self.k, self.lanes
        with k.loop(k["depth"], nonempty=True) as d:
            for v in self.vectors:
                place, used = self._outside(k["queries"], k["query_strides"], d, v)
                self._at(self.queries, d, v).store(
                    place.load(lanes, used) * k["scale"].to(self.type)
                )
        with k.loop(0, (k["channels"] + ROWS) * self.width, lanes, nonempty=True) as offset:
            (self.sums + offset).store(k.const(self.type, 0))
        # Not minus infinity, or a run whose keys are all masked would give NaN.
        largest, totals = self._variables(float(np.finfo(self.type.dtype).min)), self._variables(0)
        with k.loop(0, k["length"], RUN, nonempty=True) as start:
            count, before = k.minimum(k["length"] - start, RUN), [most.value for most in largest]
            self._score(start, count, largest)
            fades = [
                exp_of_negative(old - most.value) for old, most in zip(before, largest, strict=True)
            ]
            parts = self._variables(0)
            with k.loop(count, nonempty=True) as key:
                for v in self.vectors:
                    place = self._at(self.scores, key, v)
                    place.store(weight := exp_of_negative(place.load(lanes) - largest[v].value))
                    parts[v].value += weight
            for total, fade, part in zip(totals, fades, parts, strict=True):
                total.value = k.fma(total.value, fade, part.value)
            self._weigh(start, count, fades)
        shares = [1 / total.value for total in totals]
        with k.loop(k["channels"], nonempty=True) as channel:
            for v in self.vectors:
                place, used = self._outside(k["y"], k["y_strides"], channel, v)
                place.store(self._at(self.sums, channel, v).load(lanes) * shares[v], used)


def _swapped(view: View) -> View:
    rank = len(view.shape)
    return view.transpose([*range(rank - 2), rank - 1, rank - 2])


def _transposed(lowering: Lowering, value: Value) -> View:
    """With its last two axes swapped, and dense along the new last one. A constant moves once."""
    shape = (1,) * (2 - value.ndim) + value.shape
    spec = Spec((*shape[:-2], shape[-1], shape[-2]), value.dtype)

    def fill(source: View, destination: View) -> None:
        copy(lowering, source, _swapped(destination))

    return lowering.prepared(value, "transposed", spec, fill)


@lowers(Attention, dtypes=WIDE_FLOATS)
def lower_attention(lowering: Lowering, node: Node) -> None:
    assert isinstance(node.op, Attention)
    *heads, count, channels = node.output.shape
    depth, length = node.inputs[1].shape[-2:]
    dtype, target = node.output.dtype, lowering.target
    queries = _transposed(lowering, node.inputs[0]).broadcast((*heads, depth, count))
    keys = lowering.view(node.inputs[1]).broadcast((*heads, depth, length))
    values = lowering.view(node.inputs[2]).broadcast((*heads, length, channels))
    by_query = tuple(bias.ndim > 1 and bias.shape[-2] > 1 for bias in node.inputs[3:])
    biases = [
        _transposed(lowering, bias).broadcast((*heads, length, count)) for bias in node.inputs[3:]
    ]
    y = lowering.temporary((*heads, channels, count), dtype)
    lowering.bind(node.output, _swapped(y))
    kernel = Attend(target.lanes(dtype), target.registers // 8, by_query)
    block = kernel.vectors * kernel.lanes
    lowering.call(
        kernel,
        math.prod(heads) * ceil_div(count, block),
        math.prod(heads) * count * length * (depth + channels + 20) / kernel.lanes,
        (RUN + depth + channels + ROWS) * block * dtype.itemsize,
        queries=queries,
        keys=keys,
        values=values,
        biases=biases,
        y=y,
        query_strides=queries.strides,
        key_strides=keys.strides,
        value_strides=values.strides,
        bias_strides=[bias.strides for bias in biases],
        y_strides=y.strides,
        heads=heads,
        count=count,
        length=length,
        depth=depth,
        channels=channels,
        scale=float(node.op.scale),
    )
