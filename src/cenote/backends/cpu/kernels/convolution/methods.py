"""The ways to compute a convolution. Each offers its cost where it applies, and the least wins."""

from collections.abc import Iterator

from cenote.backends.cpu.codegen.dots import Dot
from cenote.backends.cpu.kernels.convolution import paired, skipping, winograd
from cenote.backends.cpu.kernels.convolution.depthwise import depthwise, slides
from cenote.backends.cpu.kernels.convolution.direct import direct
from cenote.backends.cpu.kernels.convolution.epilogue import Output
from cenote.backends.cpu.kernels.convolution.grouped import grouped, has_narrow_groups
from cenote.backends.cpu.kernels.convolution.layer import Layer, Method, in_two_dimensions
from cenote.backends.cpu.kernels.convolution.operands import channel_rows, subsampled
from cenote.backends.cpu.kernels.convolution.packing import Filters
from cenote.backends.cpu.kernels.convolution.pointwise import multiply, stem
from cenote.backends.cpu.kernels.elementwise import streamable
from cenote.backends.cpu.kernels.mapping import map_views
from cenote.backends.cpu.lowering import Lowering
from cenote.graph import Constant, Value
from cenote.ops.fused import Formula
from cenote.ops.logic import Cast
from cenote.sizes import hint, span
from cenote.spec import FLOAT32
from cenote.window import Window
from cenote.window.phases import undilated

# Under this many channels, finding each tap's pixels costs more than a padded copy does.
STEM_CHANNELS = 32
# From this many pixels on, little is lost when tiles cannot run on from one row into the next.
LONG_ROW = 24
# With fewer inputs or outputs, rounding the input costs more than the faster multiplication saves.
BFLOAT16_CHANNELS = 32


def offers(layer: Layer) -> Iterator[Method]:
    """Of equal costs the first wins, so the more special methods come first."""
    for offer in (
        _stem,
        _depthwise,
        _grouped,
        _tiled,
        skipping.offers,
        paired.offers,
        winograd.offers,
    ):
        yield from offer(layer)


def cheapest(layer: Layer) -> Method:
    return min(offers(layer), key=lambda method: method.cost)


def is_stem(filters: Filters, window: Window) -> bool:
    return (
        filters.depth > 0
        and not all(axis.is_identity for axis in window)
        and filters.groups == 1
        and filters.inputs < STEM_CHANNELS
        and window[-1].dilation == 1
    )


def _packed(layer: Layer) -> Filters:
    """The filters with a dot of bfloat16, where that is allowed and repays the conversion."""
    filters, in_rows = layer.filters, is_stem(layer.filters, layer.window)
    inputs = filters.depth // 2 if in_rows else filters.inputs
    pays = min(inputs, filters.outputs) >= BFLOAT16_CHANNELS and (in_rows or inputs % 2 == 0)
    allowed = layer.in_bfloat16 and filters.dtype == FLOAT32 and isinstance(filters.value, Constant)
    return filters._replace(dot=Dot.HALVES) if allowed and pays else filters


def _for_dot(lowering: Lowering, value: Value, filters: Filters) -> Value:
    if filters.dot is not Dot.HALVES:
        return value
    source, halves = streamable(lowering, value), Dot.HALVES.weights
    rounded = lowering.temporary(value.shape, halves)
    map_views(lowering, Formula.single(Cast(halves)), [source], [rounded])
    return lowering.named(rounded)


def _plain_sums(layer: Layer, filters: Filters, vectors: int) -> tuple[float, int]:
    """The cycles and weight bytes for `vectors` of results a pixel."""
    # With four bytes to a word, what surrounds the multiplications takes as long as they do.
    cycles = layer.pixels * vectors * filters.depth / min(filters.dot.group, 2)
    return cycles, layer.weight_bytes // (2 if filters.dot is Dot.HALVES else 1)


def _stem(layer: Layer) -> Iterator[Method]:
    filters = _packed(layer)

    def lower(lowering: Lowering, value: Value, output: Output) -> None:
        x = lowering.view(_for_dot(lowering, value, filters))
        stem(lowering, x, filters, layer.window, output, layer.zero)

    if is_stem(filters, layer.window):
        yield Method(*_plain_sums(layer, filters, layer.vectors(filters.outputs)), lower)


def _depthwise(layer: Layer) -> Iterator[Method]:
    filters, planar = layer.filters, in_two_dimensions(layer.window)

    def lower(lowering: Lowering, value: Value, output: Output) -> None:
        x = channel_rows(lowering, value)
        image = output.reshape((x.shape[0], *(axis.length for axis in planar)))
        assert image is not None
        x = x.reshaped((x.shape[0], *(axis.size for axis in planar), x.shape[-1]))
        for inputs, outputs, axis in undilated(planar[1]):
            cells = image.select([*map(span, image.shape[:2]), outputs])
            depthwise(lowering, x.along(2, inputs), filters, (planar[0], axis), cells, layer.zero)

    if filters.is_depthwise and slides(planar, in_phases=True):
        yield Method(*_plain_sums(layer, filters, layer.vectors(filters.groups)), lower)


def _grouped(layer: Layer) -> Iterator[Method]:
    filters = layer.filters

    def lower(lowering: Lowering, value: Value, output: Output) -> None:
        grouped(lowering, lowering.view(value), filters, layer.window, output)

    if has_narrow_groups(layer.target, filters, layer.window):
        vectors = layer.vectors(filters.groups * filters.outputs)
        yield Method(*_plain_sums(layer, filters, vectors), lower)


def _tiled(layer: Layer) -> Iterator[Method]:
    """The register tile, which serves any layer."""
    filters = _packed(layer)

    def lower(lowering: Lowering, value: Value, output: Output) -> None:
        value, window = subsampled(lowering, value, layer.filters, layer.window)
        value = _for_dot(lowering, value, filters)
        identity = all(axis.is_identity for axis in window)
        pointwise = identity and filters.depth and not filters.is_depthwise
        if pointwise and (flat := output.reshape((output.pixels,))):
            x = lowering.rows(value).reshaped((output.pixels, value.shape[-1]))
            multiply(lowering, x, filters, flat)
        elif pointwise and hint(output.shape[-1]) >= LONG_ROW:
            multiply(lowering, channel_rows(lowering, value), filters, output)
        else:
            direct(lowering, channel_rows(lowering, value), filters, window, output, layer.zero)

    apart = filters.groups * layer.vectors(filters.outputs)
    vectors = layer.vectors(filters.groups) if filters.is_depthwise else apart
    yield Method(*_plain_sums(layer, filters, vectors), lower)
