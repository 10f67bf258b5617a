"""Gathering and scattering. An index out of range is skipped, and makes the run raise.

Every operand is seen as (outer, length, inner), with any strides. Where the indices do not change
along `inner`, whole rows move as vectors.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import I64, U64, Count, Pointer, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.copying import copy, fill
from cenote.backends.cpu.kernels.expressions import EXPRESSIONS
from cenote.backends.cpu.kernels.mapping import UNIT_ELEMENTS, map_views
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Constant, Node, Value
from cenote.ops.arithmetic import Add
from cenote.ops.elementwise import Binary
from cenote.ops.fused import Formula
from cenote.ops.indexing import (
    OUT_OF_RANGE,
    Gather,
    GatherElements,
    Indexed,
    Ravel,
    ScatterAdd,
    ScatterElements,
)
from cenote.ops.logic import Cast
from cenote.sizes import hint, least, most, surely
from cenote.spec import ALL_DTYPES, FLOAT64, INTEGERS, WIDE_FLOATS, DType, is_float
from cenote.window import ceil_div


def checked(index: Val, size: Val, fault: Pointer) -> tuple[Val, Val]:
    """An index as a position from 0 on, and whether it is one. If not, it goes to `fault`."""
    k = index.k
    wide = (k.minimum(index, 2**63 - 1) if index.type == U64 else index).to(I64)
    position = k.select(wide < 0, wide + size, wide)
    inside = position.within(size)
    with k.when(~inside):
        fault.store(wide)
    return position, inside


def lanes_for(lowering: Lowering, dtype: DType, width: int) -> int:
    """No more than a short row needs, since a wide masked access costs several plain ones."""
    return min(lowering.target.lanes(dtype), 1 << (hint(width) - 1).bit_length())


def fault_for(lowering: Lowering, node: Node, axis: int, size: int) -> View:
    """For indices that are not empty."""
    node.op.require(size > 0, f"axis {axis} is empty, so no index fits it")
    where = f"node {node.name!r}: " if node.name else ""
    prefix = f"{where}{node.op.name}: ".replace("{", "{{").replace("}", "}}")
    return lowering.fault(prefix + OUT_OF_RANGE, axis, size, size - 1)


@dataclass(frozen=True)
class Move(Kernel):
    """Between `listed[o, i, c]` and `whole[o, indices[o, i, c], c]`. A unit is a box of those."""

    scatters: bool
    combine: Binary | None
    inner: Literal["single", "cells", "rows"]
    lanes: int

    def emit(self, k: KernelBuilder) -> None:
        shape, box = k["shape"], k["box"]
        with k.units() as unit:
            numbers = k.unravel(unit, list(map(k.ceil_div, shape, box)))
            spans = [
                (number * side, k.minimum((number + 1) * side, size))
                for number, side, size in zip(numbers, box, shape, strict=True)
            ]
            with k.loop(*spans[0], nonempty=True) as o, k.loop(*spans[1], nonempty=True) as i:
                if self.inner == "cells":
                    with k.loop(*spans[2], nonempty=True) as c:
                        self._at(k, [o, i, c], None)
                else:
                    left, right = spans[2]
                    self._at(k, [o, i, left], right - left if self.inner == "rows" else None)

    def _at(self, k: KernelBuilder, place: list[Val], run: Val | None) -> None:
        listed, indices = (
            k[name] + k.dot(place, k[f"{name}_strides"]) for name in ("listed", "indices")
        )
        position, inside = checked(indices.load(), k["size"], k["fault"])
        with k.when(inside):
            whole = k["whole"] + k.dot([place[0], position, place[2]], k["whole_strides"])
            source, target = (listed, whole) if self.scatters else (whole, listed)
            if run is None:
                self._move(k, source, target, 1, None)
                return
            for at, count in k.vectors(run, self.lanes):
                self._move(k, source + at, target + at, self.lanes, count)

    def _move(
        self, k: KernelBuilder, source: Pointer, target: Pointer, lanes: int, count: Count
    ) -> None:
        value = source.load(lanes, count)
        if op := self.combine:
            old = target.load(lanes, count)
            value = EXPRESSIONS[type(op)][2](k, op, old, value.to(old.type))
        target.store(value, count)

    def __str__(self) -> str:
        return f"{'scatter' if self.scatters else 'gather'} {self.inner}"


def _folded(lowering: Lowering, value: Value, start: int, stop: int) -> View:
    """The value with the axes from `start` to `stop` as the middle one of three."""
    parts = value.shape[:start], value.shape[start:stop], value.shape[stop:]
    shape = tuple(map(math.prod, parts))
    return lowering.view(value).reshape(shape) or lowering.dense(value).reshaped(shape)


def _move(
    lowering: Lowering, node: Node, listed: View, whole: View, combine: Binary | None = None
) -> None:
    op, values, size = node.op, node.inputs[1], whole.shape[1]
    assert isinstance(op, Indexed)
    if not listed.size:
        return
    if isinstance(values, Constant) and size:
        op.checked(values.array(), size)
    if isinstance(op, Gather | ScatterAdd):
        indices = _folded(lowering, values, 0, values.ndim).broadcast(listed.shape)
    else:
        indices = _folded(lowering, values, op.axis, op.axis + 1)
    if combine is None:  # one kernel for each width, and NaNs stay whole
        listed, whole = (
            x._replace(dtype=np.dtype(f"u{x.dtype.itemsize}")) for x in (listed, whole)
        )
    outer, length, inner = listed.shape
    in_rows = indices.strides[2] == 0 and listed.has_dense_rows and whole.has_dense_rows
    scatters = isinstance(op, ScatterAdd | ScatterElements)
    lanes = lanes_for(lowering, whole.dtype, inner) if in_rows else 1
    form: Any = "single" if surely(inner, 1) else "rows" if in_rows else "cells"
    # Updates to one place must come in order, so a scatter's length is never cut.
    columns = least(inner, UNIT_ELEMENTS // 16 if scatters else UNIT_ELEMENTS)
    rows = length if scatters else least(length, UNIT_ELEMENTS // columns)
    box = (most(UNIT_ELEMENTS // (rows * columns), 1), rows, columns)
    lowering.call(
        Move(scatters, combine, form, lanes),
        math.prod(map(ceil_div, listed.shape, box)),
        outer * length * (6 + inner / 4 if in_rows else 3 * inner),
        listed=listed,
        indices=indices,
        whole=whole,
        listed_strides=listed.strides,
        indices_strides=indices.strides,
        whole_strides=whole.strides,
        fault=fault_for(lowering, node, op.axis, size),
        size=size,
        shape=listed.shape,
        box=box,
    )


@lowers(Gather, GatherElements, dtypes=ALL_DTYPES)
def lower_gather(lowering: Lowering, node: Node) -> None:
    op, (x, indices) = node.op, node.inputs
    assert isinstance(op, Indexed)
    whole = _folded(lowering, x, op.axis, op.axis + 1)
    length = indices.spec.size if isinstance(op, Gather) else indices.shape[op.axis]
    listed = lowering.output(node.output).reshaped((whole.shape[0], length, whole.shape[2]))
    _move(lowering, node, listed, whole)


@lowers(ScatterAdd, dtypes=ALL_DTYPES)
def lower_scatter_add(lowering: Lowering, node: Node) -> None:
    op, (updates, indices), y = node.op, node.inputs, lowering.output(node.output)
    assert isinstance(op, ScatterAdd)
    # One place may get any number of terms, so they are summed in the widest type.
    widens = is_float(y.dtype) and y.dtype != FLOAT64
    sums = lowering.temporary(y.shape, FLOAT64) if widens else y
    fill(lowering, 0, sums)
    listed = _folded(lowering, updates, op.axis, op.axis + indices.ndim)
    _move(lowering, node, listed, sums.reshaped((listed.shape[0], op.size, listed.shape[2])), Add())
    if widens:
        map_views(lowering, Formula.single(Cast(y.dtype)), [sums], [y])


@lowers(ScatterElements, dtypes=[*WIDE_FLOATS, *INTEGERS, "bool"])
def lower_scatter(lowering: Lowering, node: Node) -> None:
    op, (x, _, updates), y = node.op, node.inputs, lowering.output(node.output)
    assert isinstance(op, ScatterElements)
    copy(lowering, lowering.view(x), y)
    listed = _folded(lowering, updates, op.axis, op.axis + 1)
    whole = y.reshaped((listed.shape[0], x.shape[op.axis], listed.shape[2]))
    _move(lowering, node, listed, whole, op.combine)


@dataclass(frozen=True)
class Positions(Kernel):
    def emit(self, k: KernelBuilder) -> None:
        with k.loop(k.begin * UNIT_ELEMENTS, k.minimum(k.end * UNIT_ELEMENTS, k["count"])) as row:
            flat = k.index(0)
            for column, (size, fault) in enumerate(zip(k["sizes"], k["faults"], strict=True)):
                index = k["indices"][k.dot([row, column], k["strides"])]
                position, inside = checked(index, size, fault)
                flat = flat * size + k.select(inside, position, 0)
            k["y"][row] = flat


@lowers(Ravel, dtypes=INTEGERS)
def lower_ravel(lowering: Lowering, node: Node) -> None:
    op, (value,), y = node.op, node.inputs, lowering.output(node.output)
    assert isinstance(op, Ravel)
    indices = _folded(lowering, value, value.ndim - 1, value.ndim)
    lowering.call(
        Positions(),
        ceil_div(y.size, UNIT_ELEMENTS),
        3 * indices.size,
        indices=indices,
        strides=indices.strides[:2],
        y=y,
        count=y.size,
        sizes=op.sizes,
        faults=[fault_for(lowering, node, *pair) for pair in enumerate(op.sizes, op.axis)],
    )
