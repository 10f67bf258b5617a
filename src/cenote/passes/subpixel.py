"""A transposed convolution of many phases or few channels, as plain ones and a shuffle.

Lowered as it is, it is one convolution for each position within its stride, which for a stride of
128 is 16,384 of them. Here those positions become output channels instead.
"""

import math
from collections.abc import Sequence

from cenote.graph import Graph, Node, Value, apply, rewrite
from cenote.ops.convolution import Conv, ConvTranspose
from cenote.ops.movement import Concat, Pad, Slice
from cenote.sizes import most, span
from cenote.window import Axis, ceil_div

# Up to here a call for each phase is cheap to plan, and saves the shuffle.
MOST_PHASES = 16
# So few channels leave most of a vector empty, which the phases can fill.
FEW_OUTPUTS = 4


def to_subpixels(graph: Graph) -> Graph:
    def rule(node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
        if not _suits(node):
            return None
        assert isinstance(node.op, ConvTranspose)
        x, weight, *bias = inputs
        y = _shuffled(node.op, _phases(node.op, x, weight, ()))
        return [y + bias[0] if bias else y]

    return rewrite(graph, rule) if any(map(_suits, graph.nodes)) else graph


def _suits(node: Node) -> bool:
    if not isinstance(node.op, ConvTranspose):
        return False
    phases = math.prod(min(axis.stride, axis.kernel) for axis in node.op.window)
    return (
        (phases > MOST_PHASES or (phases > 1 and node.output.shape[-1] <= FEW_OUTPUTS))
        and all(axis.dilation == 1 and axis.before >= 0 for axis in node.op.window)
        and all(x.spec.size for x in node.inputs)
        and node.output.dtype.itemsize >= 4  # or the bias would be added after a rounding
    )


def _phases(op: ConvTranspose, x: Value, weight: Value, chosen: Sequence[range]) -> Value:
    """(N, *blocks, groups, *phases, outputs): the `chosen` phases of the first axes, then all.

    Where the stride does not divide the kernel, the first phases have one tap more than the rest.
    Filling that up with zeros would spread an infinity to cells that it does not reach.
    """
    rank, index = len(op.window), len(chosen)
    if index == rank:
        return _convolved(op, x, weight, chosen)
    axis, place = op.window[index], 2 + rank + index
    longer, reached = axis.kernel % axis.stride, min(axis.kernel, axis.stride)
    runs = filter(None, (range(longer), range(longer, reached)))
    parts = [_phases(op, x, weight, (*chosen, run)) for run in runs]
    y = apply(Concat(place), *parts) if len(parts) > 1 else parts[0]
    if reached == axis.stride:
        return y
    return y.apply(Pad(tuple((0, (axis.stride - reached) * (i == place)) for i in range(y.ndim))))


def _convolved(op: ConvTranspose, x: Value, weight: Value, phases: Sequence[range]) -> Value:
    rank, groups, outputs = len(op.window), op.groups, weight.shape[-1]
    split, kept, window = [groups, weight.shape[0] // groups], [], []
    for axis, run in zip(op.window, phases, strict=True):
        taps = ceil_div(axis.kernel - run.start, axis.stride)
        blocks = ceil_div(axis.before + axis.size, axis.stride)
        split += [ceil_div(axis.kernel, axis.stride), axis.stride]
        kept += [range(taps - 1, -1, -1), run]
        window.append(
            Axis(axis.length, taps, 1, 1, taps - 1, most(blocks - axis.length, 0), blocks)
        )
    pads = ((0, 0), *((0, -axis.kernel % axis.stride) for axis in op.window), (0, 0))
    filters = weight.apply(Pad(pads)) if any(map(any, pads)) else weight
    filters = filters.reshape((*split, outputs))
    filters = filters.apply(Slice((*map(range, split[:2]), *kept, range(outputs))))
    last = filters.ndim - 1
    filters = filters.transpose((0, *range(3, last, 2), last, *range(2, last, 2), 1))
    channels, rest = filters.shape[: rank + 2], filters.shape[rank + 2 :]
    y = x.apply(
        Conv(tuple(window), groups, op.strict), filters.reshape((math.prod(channels), *rest))
    )
    return y.reshape((*y.shape[:-1], *channels))


def _shuffled(op: ConvTranspose, y: Value) -> Value:
    rank, (images, *blocks) = len(op.window), y.shape[: len(op.window) + 1]
    pairs = (axis for index in range(1, rank + 1) for axis in (index, index + rank + 1))
    sizes = (count * axis.stride for count, axis in zip(blocks, op.window, strict=True))
    channels = op.groups * y.shape[-1]
    y = y.transpose((0, *pairs, rank + 1, y.ndim - 1)).reshape((images, *sizes, channels))
    cells = (span(axis.before, axis.before + axis.size) for axis in op.window)
    return y.apply(Slice((span(images), *cells, range(channels))))
