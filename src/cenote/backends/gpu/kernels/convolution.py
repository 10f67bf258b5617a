"""Which shader runs each convolution and matrix product."""

import itertools
import math
from collections.abc import Iterator, Sequence

from cenote.backends.buffers import View
from cenote.backends.gpu.dtypes import WORD, bundle, register
from cenote.backends.gpu.formulas import Ending
from cenote.backends.gpu.kernels.product import Factor, multiply
from cenote.backends.gpu.kernels.reduction import ENOUGH_THREADS, Terms, fold, reduce
from cenote.backends.gpu.kernels.windows import Sliding
from cenote.backends.gpu.lowering import Lowering, lanes_for, lowers
from cenote.backends.gpu.shader import Operand
from cenote.backends.gpu.sizes import free
from cenote.backends.gpu.templates import fill
from cenote.graph import Node, trace_formula
from cenote.ops import Op, Term
from cenote.ops.arithmetic import Add
from cenote.ops.convolution import Conv, ConvTranspose, ConvWeightGrad
from cenote.ops.fused import parts_of
from cenote.ops.linear import Linear, MatMul
from cenote.ops.quantized import Center, ConvInteger
from cenote.ops.reduction import Sum
from cenote.spec import CODES, FLOAT32, INT32
from cenote.window import Window, ceil_div
from cenote.window.phases import phases

# Up to this many rows a tile would be mostly empty, and a reduction reads the weights as fast.
FEW_ROWS = 4


def _layer(lowering: Lowering, node: Node) -> tuple[Op, list[View], Ending]:
    """The layer, its operands but for the bias, and an ending that adds the bias first."""
    (op, inputs, _, _), ending = parts_of(node.op, node.inputs), lowering.ending(node)
    views = [lowering.view(value) for value in inputs]
    return op, views, ending.after(Add(), views.pop(2)) if len(views) > 2 else ending


def _pixels(x: View, window: Window) -> Sliding:
    return Sliding(x.shape[:-1], window, range(1, len(window) + 1))


def _bands(
    lowering: Lowering, x: View, window: Window, ending: Ending
) -> Iterator[tuple[View, Sliding, Ending]]:
    """Images, or bands of one, that fit a binding."""
    axes = range(len(x.shape) - 1)
    if lowering.bindings.cut([x], axes):
        x = lowering.dense(x)  # a band of a channels-first image would reach over all its planes
    for (cells, *views), sliding in _pixels(x, window).pieces(lowering, [x, *ending.views], axes):
        yield cells, sliding, ending.on(views)


def _by_group(weight: View, groups: int) -> View:
    return weight.reshaped((groups, weight.shape[0] // groups, *weight.shape[1:]))


def convolve(
    lowering: Lowering,
    x: View,
    filters: View,
    window: Window,
    ending: Ending,
    zero: View | None = None,
) -> None:
    """`filters` is (groups, *kernel, inputs, outputs). `zero` is taken off each of `x`'s codes."""
    groups, *_, inputs, outputs = filters.shape
    if not filters.size:
        lowering.map(ending.given(lowering.number(0, INT32 if zero else FLOAT32)))
        return
    if inputs == outputs == 1:
        weights = lowering.weights(filters.transpose([*range(1, len(filters.shape)), 0]))
        for images, sliding, part in _bands(lowering, x, window, ending):
            _depthwise(lowering, images, weights, sliding, part, zero)
        return
    is_pointwise = all(axis.is_identity for axis in window)
    has_few_rows = is_pointwise and groups == 1 and x.size <= FEW_ROWS * inputs
    fills_words = filters.dtype.itemsize == 1 and inputs % 4 == 0
    packs = fills_words and lowering.device.has_packed_dots and not has_few_rows
    if packs:
        x = _as_words(lowering, x)
    for columns in _column_pieces(lowering, filters):
        weights = filters.along(-1, columns)
        weights = _packed(lowering, weights) if packs else lowering.weights(weights)
        matrices = weights.reshaped((groups, weights.size // (groups * len(columns)), len(columns)))
        some = ending.along(-1, columns) if groups == 1 else ending
        for images, sliding, part in _bands(lowering, x, window, some):
            if has_few_rows:
                _few_rows(lowering, images, matrices, part, zero)
                continue
            left = Factor.patches(images, sliding, groups, zero)
            multiply(lowering, left, Factor.matrices(matrices), part, groups, interleaved=True)


def _column_pieces(lowering: Lowering, filters: View) -> list[range]:
    """Weights that are past a binding's size are cut by output."""
    outputs, nbytes = filters.shape[-1], filters.spec.nbytes
    if nbytes <= lowering.bindings.room or filters.shape[0] > 1:
        return [range(outputs)]
    step = max(lowering.bindings.room // (nbytes // outputs) // 4 * 4, 1)
    return [range(first, min(first + step, outputs)) for first in range(0, outputs, step)]


def _as_words(lowering: Lowering, codes: View) -> View:
    """Each four codes along the last axis as one word."""
    steps = [s for s, size in zip(codes.strides[:-1], codes.shape, strict=False) if size > 1]
    if not codes.has_dense_rows or any(n % 4 for n in (codes.offset, *steps)):
        source, codes = codes, lowering.temporary(codes.shape, codes.dtype)
        lowering.copy(source, codes)
    shape, strides = (*codes.shape[:-1], codes.shape[-1] // 4), [s // 4 for s in codes.strides[:-1]]
    return View(codes.buffer, WORD, shape, (*strides, 1), codes.offset // 4)


def _packed(lowering: Lowering, filters: View) -> View:
    """The filters with the weights of four inputs in a word."""
    *others, inputs, outputs = filters.shape
    quads, rank = filters.reshaped((*others, inputs // 4, 4, outputs)), len(filters.shape)
    return _as_words(
        lowering, lowering.weights(quads.transpose([*range(rank - 1), rank, rank - 1]))
    )


def _product(x: Term, weight: Term, zero: Term | None = None) -> Sequence[Term]:
    return [x * weight if zero is None else x.apply(Center(), zero) * weight.astype(INT32)]


def _few_rows(
    lowering: Lowering, x: View, weights: View, ending: Ending, zero: View | None
) -> None:
    views = [x.reshaped((*x.shape, 1)), weights.reshaped(weights.shape[1:])]
    views += [zero.reshaped(())] if zero else []
    ending = ending.viewed(lambda view: view.reshaped((*view.shape[:-1], 1, view.shape[-1])))
    reduce(lowering, Sum, views, ending, trace_formula(_product, [view.dtype for view in views]))


def _depthwise(
    lowering: Lowering, x: View, weights: View, sliding: Sliding, ending: Ending, zero: View | None
) -> None:
    channels, dtype = x.shape[-1], INT32 if zero else FLOAT32
    pixels, lanes = math.prod(sliding.result), lanes_for(channels)
    threads = pixels * channels // lanes
    block = next((n for n in (4, 2) if threads >= n * ENOUGH_THREADS // 4), 1)
    text = fill(
        "depthwise",
        HEAD=bundle(dtype, lanes),
        SUM=register(dtype),
        CENTERED=" - i32(zero(0u)[0])" * (zero is not None),
        LANES=lanes,
        BLOCK=block,
        CHANNELS=channels,
        TAPS=sliding.taps,
        PIXELS=free("pixels", pixels),
    )
    finish, operands = ending.emit(lanes)
    operands |= {"x": Operand(x, lanes), "filters": Operand(weights, lanes)}
    operands |= {"zero": Operand(zero)} if zero else {}
    texts = [text, sliding.cell_of(), finish]
    size = ceil_div(pixels, block) * channels
    lowering.each("depthwise", size, lanes, texts, operands, sliding.taps)


@lowers(ConvInteger, dtypes=CODES)
@lowers(Conv, Linear, dtypes=["float32"])
def lower_conv(lowering: Lowering, node: Node) -> None:
    op, (x, weight, *zero), ending = _layer(lowering, node)
    conv = op.conv if isinstance(op, ConvInteger) else op if isinstance(op, Conv) else Conv(())
    if len(x.shape) == 1:
        x, ending = x.broadcast((1, *x.shape)), ending.viewed(lambda v: v.broadcast((1, *v.shape)))
    filters = _by_group(weight, conv.groups)
    filters = filters.transpose([0, *range(2, len(filters.shape)), 1])
    convolve(lowering, x, filters, conv.window, ending, *zero)


@lowers(ConvTranspose, dtypes=["float32"])
def lower_conv_transpose(lowering: Lowering, node: Node) -> None:
    """One ordinary convolution for each position within the stride, so no zeros are multiplied."""
    op, (y, weight), ending = _layer(lowering, node)
    assert isinstance(op, ConvTranspose)
    rank = len(op.window)
    whole = _by_group(weight, op.groups).transpose([0, *range(2, rank + 2), 1, rank + 2])
    for phase in itertools.product(*map(phases, op.window)):
        filters, cells = whole, ending
        for axis, part in enumerate(phase, 1):
            filters, cells = filters.along(axis, part.taps), cells.along(axis, part.positions)
        convolve(lowering, y, filters, tuple(part.axis for part in phase), cells)


@lowers(ConvWeightGrad, dtypes=["float32"])
def lower_weight_gradient(lowering: Lowering, node: Node) -> None:
    op, (x, dy), ending = _layer(lowering, node)
    assert isinstance(op, ConvWeightGrad)
    if not x.size or not dy.size:
        lowering.fill(0, ending.outputs[0])
        return
    pieces = lowering.bindings.pieces([x, dy])
    if len(pieces) == 1:
        _weight_gradient(lowering, op, x, dy, ending)
        return
    partials = lowering.temporary((len(pieces), *ending.shape), FLOAT32)
    for index, images in enumerate(pieces):
        part = Ending.into(partials.along(0, range(index, index + 1)).reshaped(ending.shape))
        _weight_gradient(lowering, op, x.along(0, images), dy.along(0, images), part)
    reduce(lowering, Sum, [partials], ending)


def _weight_gradient(
    lowering: Lowering, op: ConvWeightGrad, x: View, dy: View, ending: Ending
) -> None:
    sliding, channels, rank = _pixels(x, op.window), x.shape[-1], len(x.shape)
    pixels = math.prod(sliding.result)
    if op.groups == channels == dy.shape[-1]:
        lanes = lanes_for(channels)
        head = bundle(FLOAT32, lanes)
        text = fill(
            "depthwise_gradient", HEAD=head, LANES=lanes, CHANNELS=channels, TAPS=sliding.taps
        )
        operands = {"x": Operand(x, lanes), "dy": Operand(dy, lanes)}
        shape = (1, pixels, sliding.taps * channels)
        terms = Terms([text, sliding.cell_of()], operands, shape, FLOAT32, lanes)
        fold(lowering, Sum, terms, ending.viewed(lambda v: v.transpose([*range(1, rank), 0])))
        return
    slopes, right = (
        dy.transpose([rank - 1, *range(rank - 1)]),
        Factor.patches(x, sliding, op.groups),
    )
    pieces = lowering.bindings.pieces(ending.views) if op.groups == 1 else [range(dy.shape[-1])]
    for outputs in pieces:
        rows = len(outputs) // op.groups
        left = Factor(slopes.along(0, outputs), rows, pixels, rows * pixels, pixels)
        multiply(lowering, left, right, ending.along(0, outputs), op.groups)


@lowers(MatMul, dtypes=["float32"])
def lower_matmul(lowering: Lowering, node: Node) -> None:
    _, (a, b), ending = _layer(lowering, node)
    if len(b.shape) == 2:
        convolve(lowering, a, b.broadcast((1, *b.shape)), (), ending)
        return
    factors = [view.broadcast((*ending.shape[:-2], *view.shape[-2:])) for view in (a, b)]
    for pair, part in lowering.bindings.split(factors, ending, len(ending.shape) - 2):
        left, right = map(Factor.matrices, pair)
        multiply(lowering, left, right, part, math.prod(part.shape[:-2]))
