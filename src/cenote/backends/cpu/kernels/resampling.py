"""Reading one axis through a table: resizing, and its gradient."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import F32, F64, I64, Count, Pointer, Type, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.copying import copy, fill
from cenote.backends.cpu.kernels.mapping import UNIT_ELEMENTS
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.resize import NEAR_TIE, Resampling, Resize, ResizeGrad, Sampling
from cenote.sizes import hint, is_free, least, most, surely
from cenote.spec import ALL_DTYPES, FLOATS, INT32, INT64, Array, DType, compute_dtype
from cenote.window import ceil_div


@dataclass(frozen=True)
class Resample(Kernel):
    """From (outer, size, inner) to (outer, length, inner). A unit is some of one length.

    The tables are (taps, length). Without weights there is one tap, which is copied.
    """

    lanes: int
    weighted: bool
    gathers: bool
    """Where there is no inner axis, the vectors run along the length."""

    def emit(self, k: KernelBuilder) -> None:
        piece, length = k["piece"], k["length"]
        with k.units() as unit:
            outer, index = k.unravel(unit, [0, k.ceil_div(length, piece)])
            x, y = (k[name] + outer * k[f"{name}_strides"][0] for name in "xy")
            first, size = index * piece, k.minimum(length - index * piece, piece)
            if self.gathers:
                for offset, count in k.vectors(size, self.lanes):
                    (y + first + offset).store(self._value(k, x, first + offset, count), count)
            else:
                with k.loop(first, first + size, nonempty=True) as position:
                    target = y + position * k["y_strides"][1]
                    for offset, count in k.vectors(k["inner"], self.lanes):
                        (target + offset).store(self._value(k, x + offset, position, count), count)

    def _value(self, k: KernelBuilder, x: Pointer, position: Val, count: Count) -> Val:
        def entry(table: Pointer, at: Val) -> Val:
            return (table + at).load(self.lanes, count) if self.gathers else table[at]

        def tap(at: Val) -> Val:
            offsets = entry(k["offsets"], at)
            return (
                x.gather(offsets, count) if self.gathers else (x + offsets).load(self.lanes, count)
            )

        if not self.weighted:
            return tap(position)
        total = k.variable(k.const(Type.of(x.dtype, self.lanes), 0))
        with k.loop(position, k["table_size"], k["length"], nonempty=True) as at:
            weight = entry(k["weights"], at)  # a tap of weight 0 must not pass on a NaN
            total.value = k.select(weight.ne(0), k.fma(tap(at), weight, total.value), total.value)
        return total.value


@dataclass(frozen=True)
class Tabulate(Kernel):
    """The tables of a `Sampling` whose sizes are free. A unit is one entry."""

    style: Sampling

    def emit(self, k: KernelBuilder) -> None:
        style, length = self.style, k["length"]
        real = F32 if style.mode == "nearest" else F64
        with k.units() as at:
            centre = style.centre(at.to(real), *(number.to(real) for number in k["numbers"]))
            below = k.intrinsic("floor", centre)
            part, cell = centre - below, below.to(I64)
            if style.mode == "nearest":
                part = k.select(k.abs(part - 0.5) <= NEAR_TIE, 0.5, part)
                up = {"round_prefer_floor": part > 0.5, "round_prefer_ceil": part >= 0.5}
                cells = [
                    cell if style.tie == "floor" else cell + up.get(style.tie, part > 0).to(I64)
                ]
            else:
                cells = [cell + (tap + 1 - style.taps // 2) for tap in range(style.taps)]
                for tap, weight in enumerate(style.plain_weights(part)):
                    k["weights"][at + tap * length] = weight.to(Type.of(k["weights"].dtype))
            for tap, cell in enumerate(cells):
                offset = k.minimum(k.maximum(cell, 0), k["last"]) * k["stride"]
                k["offsets"][at + tap * length] = offset.to(Type.of(k["offsets"].dtype))


@dataclass(frozen=True)
class Invert(Kernel):
    """A gradient's tables, from those of `Tabulate` with a stride of 1. A unit is one cell.

    The results that read a cell are neighbours, so a search finds the first.
    """

    taps: int

    def emit(self, k: KernelBuilder) -> None:
        length, cells, real = k["length"], k["cells"], Type.of(k["weights"].dtype)
        with k.units() as cell:
            first, past = k.variable(0), k.variable(length)
            with k.forever() as leave_if:
                leave_if(first.value >= past.value)
                middle = (first.value + past.value) // 2
                before = cells[middle + (self.taps - 1) * length].to(I64) < cell
                first.value = k.select(before, middle + 1, first.value)
                past.value = k.select(before, past.value, middle)
            with k.loop(k["count"]) as index:
                reader, total = k.minimum(first.value + index, length - 1), k.const(real, 0)
                for at in (reader + tap * length for tap in range(self.taps)):
                    share = k["shares"][at] if self.taps > 1 else k.const(real, 1)
                    total += k.select(cells[at].to(I64).eq(cell), share, 0)
                at = cell + index * k["size"]
                k["weights"][at] = k.select(first.value + index < length, total, 0)
                k["offsets"][at] = (reader * k["stride"]).to(Type.of(k["offsets"].dtype))


# The offsets and weights along an axis with a given stride, as (taps, length).
Tables: TypeAlias = Callable[[int, DType], tuple[View, View | None]]


def _listed(lowering: Lowering, indices: Array, weights: Array | None) -> Tables:
    def tables(stride: int, dtype: DType) -> tuple[View, View | None]:
        offsets = indices.T * int(stride)
        return (
            lowering.table(offsets.astype(INT32 if offsets.max() < 2**31 else INT64)),
            None if weights is None else lowering.table(weights.T.astype(dtype)),
        )

    return tables


def _computed(lowering: Lowering, sampling: Sampling) -> Tables:
    size, length, scale = sampling[:3]

    def tables(stride: int, dtype: DType) -> tuple[View, View | None]:
        shape = (sampling.taps, length)
        offsets = lowering.temporary(shape, INT32 if size * stride < 2**31 else INT64)
        weights = None if sampling.mode == "nearest" else lowering.temporary(shape, dtype)
        lowering.call(
            Tabulate(sampling._replace(size=0, length=int(length == 1), scale=0.0)),
            length,
            30 * length,
            numbers=[scale * 1.0, 1 / scale, size - 1, most(length - 1, 1)],
            length=length,
            last=size - 1,
            stride=stride,
            offsets=offsets,
            weights=weights or (),
        )
        return offsets, weights

    return tables


def _inverted(lowering: Lowering, sampling: Sampling) -> Tables:
    size, length, taps = sampling.size, sampling.length, sampling.taps
    # The centres that reach a cell lie within `taps` cells, and one more may round into them.
    count = least(length, taps * (length + 1) // most(size - 1, 1) + 2)

    def tables(stride: int, dtype: DType) -> tuple[View, View | None]:
        cells, shares = _computed(lowering, sampling)(1, dtype)
        offsets = lowering.temporary((count, size), INT32 if length * stride < 2**31 else INT64)
        weights = lowering.temporary(offsets.shape, dtype)
        lowering.call(
            Invert(taps),
            size,
            (50 + 5 * taps * count) * size,
            cells=cells,
            shares=shares or (),
            length=length,
            size=size,
            count=count,
            stride=stride,
            offsets=offsets,
            weights=weights,
        )
        return offsets, weights

    return tables


def _can_compute(op: Resampling, x: View) -> bool:
    return (
        (isinstance(op, Resize) or all(s.tie == "floor" for s in op.samplings))  # as PyTorch's
        and any(map(is_free, (*x.shape[1:], *op.lengths)))
        and all(
            s.has_plain_centres and not (s.antialias or s.exclude_outside) for s in op.samplings
        )
        and len({s.mode for s in op.samplings}) == 1
    )


def _resample(
    lowering: Lowering, x: View, y: View, axis: int, tables: Tables, *, copies: bool
) -> None:
    if copies:
        x, y = (view._replace(dtype=np.dtype(f"u{view.dtype.itemsize}")) for view in (x, y))
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    x, y = (view.reshaped((outer, view.size // (outer * inner), inner)) for view in (x, y))
    length, gathers = y.shape[1], surely(inner, 1) and y.strides[1] == 1
    lanes = min(lowering.target.lanes(x.dtype), 16 if gathers else 64)
    offsets, weights = tables(x.strides[1], compute_dtype(x.dtype))
    piece = most(UNIT_ELEMENTS // most(inner, 1 if gathers else lanes), 1)
    lowering.call(
        Resample(lanes, weights is not None, gathers),
        outer * ceil_div(length, piece),
        outer * offsets.size * (1 if gathers else 3 * ceil_div(inner, lanes)),
        x=x,
        y=y,
        x_strides=x.strides,
        y_strides=y.strides,
        offsets=offsets,
        weights=weights or (),
        table_size=offsets.size,
        length=length,
        inner=inner,
        piece=piece,
    )


@lowers(Resize, dtypes=ALL_DTYPES)
@lowers(ResizeGrad, dtypes=FLOATS)
def lower_resize(lowering: Lowering, node: Node) -> None:
    op, x = node.op, lowering.dense(node.inputs[0])
    assert isinstance(op, Resampling)
    copies, last = isinstance(op, Resize) and op.is_nearest, len(x.shape) - 1
    # Gathering along the last axis is the slow part, so it is done where the array is smaller.
    growing = hint(node.output.spec.size) > hint(x.size)
    if _can_compute(op, x):
        make = _computed if isinstance(op, Resize) else _inverted
        tables = {a: make(lowering, s) for a, s in zip(op.axes, op.samplings, strict=True)}
    else:
        tables = {
            t.axis: _listed(lowering, t.indices, None if copies else t.weights) for t in op.tables()
        }
    axes = sorted(tables, key=lambda axis: -1 if axis == last and growing else axis)
    y = lowering.output(node.output, pitched=axes[-1:] == [last - 1])
    if x.size == 0:
        fill(lowering, 0, y)
        return
    for axis in axes:
        shape = (*x.shape[:axis], y.shape[axis], *x.shape[axis + 1 :])
        between = x.dtype if copies else compute_dtype(x.dtype)
        result = y if axis == axes[-1] else lowering.temporary(shape, between)
        _resample(lowering, x, result, axis, tables[axis], copies=copies)
        x = result
    copy(lowering, x, y)
