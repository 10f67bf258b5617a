"""Reading one axis through a table: resizing, and its gradient."""

import math
from dataclasses import dataclass

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen import Count, Pointer, Type, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.copying import copy, fill
from cenote.backends.cpu.kernels.mapping import UNIT_ELEMENTS
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.resize import Resampling, Resize, ResizeGrad
from cenote.spec import ALL_DTYPES, FLOATS, INT64, Array, compute_dtype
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


def _resample(
    lowering: Lowering, x: View, y: View, axis: int, indices: Array, weights: Array | None
) -> None:
    if weights is None:
        x, y = (view._replace(dtype=np.dtype(f"u{view.dtype.itemsize}")) for view in (x, y))
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    x, y = (view.reshaped((outer, view.size // (outer * inner), inner)) for view in (x, y))
    length, gathers = y.shape[1], inner == 1 and y.strides[1] == 1
    lanes = min(lowering.target.lanes(x.dtype), 16 if gathers else 64)
    offsets = indices.T * x.strides[1]
    piece = max(UNIT_ELEMENTS // max(inner, 1 if gathers else lanes), 1)
    lowering.call(
        Resample(lanes, weights is not None, gathers),
        outer * ceil_div(length, piece),
        outer * indices.size * (1 if gathers else 3 * ceil_div(inner, lanes)),
        x=x,
        y=y,
        x_strides=x.strides,
        y_strides=y.strides,
        offsets=lowering.table(offsets.astype(np.int32 if offsets.max() < 2**31 else INT64)),
        weights=() if weights is None else lowering.table(weights.T.astype(compute_dtype(x.dtype))),
        table_size=indices.size,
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
    growing = node.output.spec.size > x.size
    tables = sorted(
        op.tables(), key=lambda table: -1 if table.axis == last and growing else table.axis
    )
    y = lowering.output(node.output, pitched=bool(tables) and tables[-1].axis == last - 1)
    if x.size == 0:
        fill(lowering, 0, y)
        return
    for table in tables:
        shape = (*x.shape[: table.axis], len(table.indices), *x.shape[table.axis + 1 :])
        between = x.dtype if copies else compute_dtype(x.dtype)
        result = y if table is tables[-1] else lowering.temporary(shape, between)
        _resample(lowering, x, result, table.axis, table.indices, None if copies else table.weights)
        x = result
    copy(lowering, x, y)
