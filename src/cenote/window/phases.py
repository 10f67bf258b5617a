"""Phases: a transposed or dilated window as plain ones, each over evenly spaced cells."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from cenote.sizes import length_of, span
from cenote.window.geometry import Axis


class Phase(NamedTuple):
    """The cells at `positions` come from sliding `axis` over the windows, with these `taps`.

    The pads of `axis` may be negative, and its kernel is 0 where no window reaches the cells.
    """

    positions: range
    taps: range
    axis: Axis


def phases(axis: Axis) -> list[Phase]:
    """Of a transposed convolution: one for each position within the stride."""
    common = math.gcd(axis.stride, axis.dilation)
    found = []
    for first in range(min(axis.stride, axis.size)):
        positions = span(first, axis.size, axis.stride)
        # Tap j of window i lands on cell `first` when i * stride = reach[j].
        reach = [first + axis.before - tap * axis.dilation for tap in range(axis.kernel)]
        last = max((j for j, at in enumerate(reach) if at % axis.stride == 0), default=None)
        taps = range(0) if last is None else range(last, -1, -(axis.stride // common))
        before = 0 if last is None else -reach[last] // axis.stride
        sliding = Axis(
            axis.length, len(taps), 1, axis.dilation // common, before, 0, length_of(positions)
        )
        found.append(Phase(positions, taps, sliding))
    return found


def undilated(axis: Axis) -> Iterator[tuple[range, range, Axis]]:
    """Inputs, outputs and an undilated axis between them, for each set of cells that meet.

    A dilated axis must have a stride of 1.
    """
    if axis.dilation == 1:
        yield span(axis.size), span(axis.length), axis
        return
    for first in range(min(axis.dilation, axis.length)):
        before, start = divmod(first - axis.before, axis.dilation)
        inputs, outputs = (
            span(start, axis.size, axis.dilation),
            span(first, axis.length, axis.dilation),
        )
        after = length_of(outputs) + axis.kernel - 1 + before - length_of(inputs)
        yield (
            inputs,
            outputs,
            Axis(length_of(inputs), axis.kernel, 1, 1, -before, after, length_of(outputs)),
        )
