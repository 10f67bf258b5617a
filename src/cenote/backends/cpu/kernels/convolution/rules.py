"""Convolutions and matrix products, each as one or more layers for the cost model."""

import itertools

from cenote.backends.buffers import View
from cenote.backends.cpu.kernels.convolution.epilogue import Output
from cenote.backends.cpu.kernels.convolution.layer import Layer
from cenote.backends.cpu.kernels.convolution.methods import cheapest
from cenote.backends.cpu.kernels.convolution.operands import channel_rows
from cenote.backends.cpu.kernels.convolution.packing import Filters
from cenote.backends.cpu.kernels.convolution.pointwise import multiply
from cenote.backends.cpu.kernels.copying import fill
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node, Value
from cenote.ops import Op
from cenote.ops.convolution import Conv, ConvTranspose
from cenote.ops.fused import parts_of
from cenote.ops.linear import Linear, MatMul
from cenote.sizes import span
from cenote.spec import WIDE_FLOATS
from cenote.window import Axis, Window
from cenote.window.phases import Phase, phases


def _layer(lowering: Lowering, node: Node) -> tuple[Op, Value, Value, Output]:
    op, (x, weight, *bias), _, _ = parts_of(node.op, node.inputs)
    return op, x, weight, Output.of(lowering, node, bias[0] if bias else None)


def convolve(
    lowering: Lowering,
    x: Value,
    filters: Filters,
    window: Window,
    output: Output,
    zero: int = 0,
    *,
    strict: bool = False,
) -> None:
    """`zero` is what padding holds."""
    in_bfloat16 = lowering.precision == "bfloat16"
    strict |= lowering.precision == "strict"  # also for layers that a later pass has made
    layer = Layer(lowering.target, filters, window, x.shape[0], strict, in_bfloat16, zero)
    cheapest(layer).lower(lowering, x, output)


@lowers(Conv, dtypes=WIDE_FLOATS)
def lower_conv(lowering: Lowering, node: Node) -> None:
    op, x, weight, output = _layer(lowering, node)
    assert isinstance(op, Conv)
    convolve(lowering, x, Filters.of(weight, op), op.window, output, strict=op.strict)


@lowers(ConvTranspose, dtypes=WIDE_FLOATS)
def lower_conv_transpose(lowering: Lowering, node: Node) -> None:
    op, x, weight, output = _layer(lowering, node)
    assert isinstance(op, ConvTranspose)
    rank, groups = len(op.window), op.groups
    inputs, outputs = weight.shape[0] // groups, weight.shape[-1]
    reached = [[phase for phase in phases(axis) if phase.taps] for axis in op.window]
    if any(len(found) < min(a.stride, a.size) for found, a in zip(reached, op.window, strict=True)):
        # The cells that no window reaches hold only the bias. One call gives all cells that.
        untouched = (Axis(axis.length, 0, 1, 1, 0, 0, axis.size) for axis in op.window)
        nothing = [Phase(span(axis.length), range(0), axis) for axis in untouched]
        every = itertools.chain([nothing], itertools.product(*reached))
    else:
        every = itertools.chain(itertools.product(*reached))
    for phase in every:
        taps = tuple(part.taps for part in phase)

        def arrange(view: View, taps: tuple[range, ...] = taps) -> View:
            view = view.reshaped((groups, inputs, *view.shape[1:]))
            view = view.select([range(groups), range(inputs), *taps, range(outputs)])
            return view.transpose([0, rank + 2, *range(2, rank + 2), 1])

        filters = Filters(weight, (groups, outputs, *map(len, taps), inputs), rank, arrange, taps)
        cells = output.select([span(x.shape[0]), *(part.positions for part in phase)])
        window = tuple(part.axis for part in phase)
        convolve(lowering, x, filters, window, cells, strict=op.strict)


@lowers(Linear, dtypes=WIDE_FLOATS)
def lower_linear(lowering: Lowering, node: Node) -> None:
    op, x, weight, output = _layer(lowering, node)
    assert isinstance(op, Linear)
    flat = output.reshape((output.pixels,))
    assert flat is not None
    rows = lowering.named(lowering.rows(x).reshaped((output.pixels, x.shape[-1])))
    convolve(lowering, rows, Filters.of(weight, Conv(())), (), flat, strict=op.strict)


@lowers(MatMul, dtypes=WIDE_FLOATS)
def lower_matmul(lowering: Lowering, node: Node) -> None:
    (a, b), output = node.inputs, Output.of(lowering, node, None)
    if a.shape[-1] == 0:
        fill(lowering, 0, output.y)
        return
    batch = (1,) * (len(output.shape) + 1 - b.ndim) + b.shape[:-2]
    order = [*range(len(batch)), len(batch) + 1, len(batch)]

    def arrange(view: View) -> View:
        return view.reshaped((*batch, *b.shape[-2:])).transpose(order)

    filters = Filters(b, (*batch, b.shape[-1], b.shape[-2]), 0, arrange, "matmul")
    x = channel_rows(lowering, a).broadcast((*output.shape, a.shape[-1]))
    multiply(lowering, x, filters, output, batched=True)
