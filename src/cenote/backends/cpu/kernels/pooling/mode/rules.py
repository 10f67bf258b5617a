"""The choice between the mode kernels."""

import math

from cenote.backends.cpu.kernel import Kernel
from cenote.backends.cpu.kernels.pooling.forward import as_numbers
from cenote.backends.cpu.kernels.pooling.layout import MANY_CHANNELS, Layout, floor_power_of_two
from cenote.backends.cpu.kernels.pooling.mode import comparing, counting
from cenote.backends.cpu.kernels.pooling.mode.ballots import Election
from cenote.backends.cpu.kernels.pooling.sliding import Taps
from cenote.backends.cpu.kernels.pooling.spans import forms_of
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node
from cenote.ops.pooling import ModePool
from cenote.spec import ALL_DTYPES, INT32, INT64, compute_dtype
from cenote.window import Axis, ceil_div

# Comparing takes taps² / 2 steps for a register of windows, and counting a few for each tap.
MAX_COMPARED_TAPS = 27
# A strip loads this many registers for each one that it keeps, at most.
MAX_COMPARED_STRIDE = 5
MAX_RUN = 16


def _election(op: ModePool, layout: Layout, voteless: int) -> Election:
    axes = range(len(layout.window))
    by_weight = sorted(axes, key=lambda axis: -layout.weights[axis])
    return Election(op.ties, voteless, tuple(by_weight if op.ties == "first" else axes))


def _for_comparing(layout: Layout) -> Layout | None:
    """The layout with rows for the lanes to run along: many channels are such a row."""
    if layout.regular is None or math.prod(a.kernel for a in layout.window) > MAX_COMPARED_TAPS:
        return None
    if layout.channels >= MANY_CHANNELS:
        window = (*layout.window, Axis.identity(layout.channels))
        return Layout(layout.outer, window, (*layout.weights, 0), 1)
    return layout if layout.regular[-1].stride <= MAX_COMPARED_STRIDE else None


@lowers(ModePool, dtypes=ALL_DTYPES)
def lower_mode(lowering: Lowering, node: Node) -> None:
    op, x = node.op, as_numbers(lowering.dense(node.inputs[0]))
    assert isinstance(op, ModePool)
    voteless, key = op.voteless(node.output.dtype), compute_dtype(x.dtype)
    layout, lanes = Layout.of(x.shape, op.window, op.axes), lowering.target.lanes(key)
    room = counting.Room.of(max(layout.taps, 1), key)
    kernel: Kernel
    if x.size and (rows := _for_comparing(layout)) and (window := rows.regular):
        layout, last = rows, window[-1]
        inner = (last.size - last.extent + 1) // last.stride
        windows = floor_power_of_two(max(min(lanes // layout.channels, inner), 2))
        election, axes = _election(op, layout, len(voteless)), tuple(map(Taps.of, window))
        kernel = comparing.ComparingMode(election, axes, windows, layout.channels)
        unit, scratch = comparing.UNIT_WINDOWS, 0
        cycles = layout.taps * (layout.taps + 8) / (2 * windows)
    else:
        last_axis = layout.window[-1]
        is_solid = layout.channels == 1 and last_axis.dilation == 1
        run = floor_power_of_two(min(last_axis.kernel, MAX_RUN)) if is_solid else 1
        counter = INT32 if layout.taps < 2**31 else INT64
        election = _election(op, layout, len(voteless))
        kernel = counting.CountingMode(election, forms_of(layout.window), run, counter)
        unit, scratch = counting.UNIT_WINDOWS, room.nbytes(key, counter)
        cycles = 2 * layout.taps + 50
    lowering.call(
        kernel,
        layout.outer * math.prod(layout.lengths[:-1]) * ceil_div(layout.lengths[-1], unit),
        layout.outputs * cycles,
        scratch,
        x=x,
        y=as_numbers(lowering.output(node.output)),
        voteless=as_numbers(lowering.table(voteless)) if len(voteless) else (),
        room=room,
        **layout.arguments(),
    )
