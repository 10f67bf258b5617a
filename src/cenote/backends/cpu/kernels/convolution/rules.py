"""Which kernel runs each convolution and matrix product."""

import itertools

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen.dots import Dot
from cenote.backends.cpu.kernels.convolution.depthwise import depthwise, slides
from cenote.backends.cpu.kernels.convolution.direct import direct
from cenote.backends.cpu.kernels.convolution.epilogue import Output
from cenote.backends.cpu.kernels.convolution.grouped import grouped, has_narrow_groups
from cenote.backends.cpu.kernels.convolution.packing import Filters
from cenote.backends.cpu.kernels.convolution.pointwise import multiply, stem
from cenote.backends.cpu.kernels.convolution.winograd import choose_schedule, winograd
from cenote.backends.cpu.kernels.copying import copy, fill
from cenote.backends.cpu.kernels.elementwise import streamable
from cenote.backends.cpu.kernels.mapping import map_views
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Constant, Node, Value
from cenote.ops import Op
from cenote.ops.convolution import Conv, ConvTranspose
from cenote.ops.fused import Formula, parts_of
from cenote.ops.linear import Linear, MatMul
from cenote.ops.logic import Cast
from cenote.spec import FLOAT32, WIDE_FLOATS
from cenote.window import Axis, Window
from cenote.window.phases import phases, undilated

# Under this many channels, finding a tap's pixels would cost as much as multiplying them.
STEM_CHANNELS = 8
# From this many pixels on, little is lost when tiles cannot run on from one row into the next.
LONG_ROW = 24
# With fewer inputs or outputs, rounding the input costs more than the faster multiplication saves.
BFLOAT16_CHANNELS = 32


def channel_rows(lowering: Lowering, value: Value) -> View:
    """The value with its channels side by side, and its pixels in rising order."""
    view = lowering.view(value)
    return view if view.has_dense_rows and min(view.strides) >= 0 else lowering.dense(value)


def copy_with_slack(lowering: Lowering, x: View, slack: int) -> View:
    """A dense copy, with room for a word to reach past its end."""
    roomy = lowering.temporary(x.shape, x.dtype, slack)
    copy(lowering, x, roomy)
    return roomy


def in_two_dimensions(window: Window) -> Window:
    """A signal is an image of one row."""
    return (Axis.whole(1), *window) if len(window) == 1 else window


def _layer(lowering: Lowering, node: Node) -> tuple[Op, Value, Value, Output]:
    op, (x, weight, *bias), _, _ = parts_of(node.op, node.inputs)
    return op, x, weight, Output.of(lowering, node, bias[0] if bias else None)


def is_stem(filters: Filters, window: Window) -> bool:
    return (
        filters.depth > 0
        and not all(axis.is_identity for axis in window)
        and filters.groups == 1
        and filters.inputs < STEM_CHANNELS
        and window[-1].dilation == 1
    )


def _in_bfloat16(
    lowering: Lowering, value: Value, filters: Filters, *, is_stem: bool = False
) -> tuple[Value, Filters]:
    """The operands for a dot of bfloat16, where that is allowed and repays the conversion."""
    inputs = filters.depth // 2 if is_stem else filters.inputs
    if (
        lowering.precision != "bfloat16"
        or value.dtype != FLOAT32
        or not isinstance(filters.value, Constant)
        or (inputs % 2 and not is_stem)
        or min(inputs, filters.outputs) < BFLOAT16_CHANNELS
    ):
        return value, filters
    source, halves = streamable(lowering, value), Dot.HALVES.weights
    rounded = lowering.temporary(value.shape, halves)
    map_views(lowering, Formula.single(Cast(halves)), [source], [rounded])
    return lowering.named(rounded), filters._replace(dot=Dot.HALVES)


def _subsampled(
    lowering: Lowering, value: Value, filters: Filters, window: Window
) -> tuple[Value, Window]:
    """A strided 1×1 layer as a plain one on the pixels that it reads."""
    cells = [range(0, axis.length * axis.stride, axis.stride) for axis in window]
    single = all(axis.kernel == 1 and not (axis.before or axis.overhang) for axis in window)
    if not single or all(axis.is_identity for axis in window):
        return value, window
    x = lowering.view(value).select([range(value.shape[0]), *cells, range(value.shape[-1])])
    if slack := -filters.inputs % filters.dot.group:  # a later copy would leave no room for it
        x = copy_with_slack(lowering, x, slack)
    return lowering.named(x), tuple(Axis.identity(axis.length) for axis in window)


def convolve(
    lowering: Lowering,
    value: Value,
    filters: Filters,
    window: Window,
    output: Output,
    zero: int = 0,
) -> None:
    """`zero` is what padding holds."""
    planar = in_two_dimensions(window)
    if is_stem(filters, window):
        value, filters = _in_bfloat16(lowering, value, filters, is_stem=True)
        stem(lowering, lowering.view(value), filters, window, output, zero)
    elif filters.is_depthwise and slides(planar, in_phases=True):
        x = channel_rows(lowering, value)
        image = output.reshape((x.shape[0], *(axis.length for axis in planar)))
        assert image is not None
        x = x.reshaped((x.shape[0], *(axis.size for axis in planar), x.shape[-1]))
        for inputs, outputs, axis in undilated(planar[1]):
            cells = image.select([*map(range, image.shape[:2]), outputs])
            depthwise(lowering, x.along(2, inputs), filters, (planar[0], axis), cells, zero)
    elif has_narrow_groups(lowering, filters, window):
        grouped(lowering, lowering.view(value), filters, window, output)
    elif schedule := choose_schedule(lowering, filters, window, output):
        winograd(lowering, channel_rows(lowering, value), filters, window, output, schedule)
    else:
        value, window = _subsampled(lowering, value, filters, window)
        value, filters = _in_bfloat16(lowering, value, filters)
        identity = all(axis.is_identity for axis in window)
        pointwise = identity and filters.depth and not filters.is_depthwise
        if pointwise and (flat := output.reshape((output.pixels,))):
            x = lowering.rows(value).reshaped((output.pixels, value.shape[-1]))
            multiply(lowering, x, filters, flat)
        elif pointwise and output.shape[-1] >= LONG_ROW:
            multiply(lowering, channel_rows(lowering, value), filters, output)
        else:
            direct(lowering, channel_rows(lowering, value), filters, window, output, zero)


@lowers(Conv, dtypes=WIDE_FLOATS)
def lower_conv(lowering: Lowering, node: Node) -> None:
    op, x, weight, output = _layer(lowering, node)
    assert isinstance(op, Conv)
    convolve(lowering, x, Filters.of(weight, op), op.window, output)


@lowers(ConvTranspose, dtypes=WIDE_FLOATS)
def lower_conv_transpose(lowering: Lowering, node: Node) -> None:
    op, x, weight, output = _layer(lowering, node)
    assert isinstance(op, ConvTranspose)
    rank, groups = len(op.window), op.groups
    inputs, outputs = weight.shape[0] // groups, weight.shape[-1]
    for phase in itertools.product(*map(phases, op.window)):
        taps = tuple(part.taps for part in phase)

        def arrange(view: View, taps: tuple[range, ...] = taps) -> View:
            view = view.reshaped((groups, inputs, *view.shape[1:]))
            view = view.select([range(groups), range(inputs), *taps, range(outputs)])
            return view.transpose([0, rank + 2, *range(2, rank + 2), 1])

        filters = Filters(weight, (groups, outputs, *map(len, taps), inputs), rank, arrange, taps)
        cells = output.select([range(x.shape[0]), *(part.positions for part in phase)])
        convolve(lowering, x, filters, tuple(part.axis for part in phase), cells)


@lowers(Linear, dtypes=WIDE_FLOATS)
def lower_linear(lowering: Lowering, node: Node) -> None:
    _, x, weight, output = _layer(lowering, node)
    flat = output.reshape((output.pixels,))
    assert flat is not None
    rows = lowering.named(lowering.rows(x).reshaped((output.pixels, x.shape[-1])))
    convolve(lowering, rows, Filters.of(weight, Conv(())), (), flat)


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
