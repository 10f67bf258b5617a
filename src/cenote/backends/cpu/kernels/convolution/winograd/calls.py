"""From a schedule to kernel calls."""

import functools
import math
from collections.abc import Iterator

from cenote.backends.buffers import View
from cenote.backends.cpu.codegen.dots import Dot
from cenote.backends.cpu.kernel import Argument
from cenote.backends.cpu.kernels.convolution.epilogue import Output
from cenote.backends.cpu.kernels.convolution.layer import Layer, Method, in_two_dimensions
from cenote.backends.cpu.kernels.convolution.operands import channel_rows
from cenote.backends.cpu.kernels.convolution.packing import SKEW, Filters, skewed
from cenote.backends.cpu.kernels.convolution.pointwise import padded
from cenote.backends.cpu.kernels.convolution.tiles import Tile, lookahead_step
from cenote.backends.cpu.kernels.convolution.winograd.kernels import (
    FilterTransform,
    InputTransform,
    IntegerTransform,
    OutputTransform,
    Products,
    Winograd,
)
from cenote.backends.cpu.kernels.convolution.winograd.matrices import Form, untransforming
from cenote.backends.cpu.kernels.convolution.winograd.repair import UNIT_PATCHES, Repair
from cenote.backends.cpu.kernels.convolution.winograd.schedule import (
    TRANSFORM_CYCLES,
    Schedule,
    joins_columns,
    schedules,
)
from cenote.backends.cpu.kernels.copying import copy, fill, fill_around
from cenote.backends.cpu.lowering import Lowering
from cenote.graph import Value
from cenote.sizes import hint, is_free, require
from cenote.spec import BOOL, FLOAT32
from cenote.window import Window, ceil_div

# The share of the threads' time that whole chunks must fill.
BUSY_SHARE = 0.7
# Planes of such a layer come from the second-level cache, which gives half of a 64-byte vector a
# cycle. With few patches, a tile of four vectors would wait for it.
TALL_FROM_OUTPUTS = 128


def offers(layer: Layer) -> Iterator[Method]:
    for schedule in schedules(layer):
        lower = functools.partial(_lower, layer, schedule)
        rows = schedule.form.rows.outputs * in_two_dimensions(layer.window)[0].dilation
        yield Method(schedule.cycles, schedule.weight_bytes, lower, rows)


def _in_phases(lowering: Lowering, filters: Filters, window: Window, form: Form) -> Filters:
    """For a stride of 1, on channels that count (row phase, column phase, channel)."""
    (down, across), (rows, columns) = (a.stride for a in window), (line.taps for line in form)
    if down == across == 1:
        return filters
    outputs, inputs = filters.outputs, filters.inputs
    shape = (1, outputs, rows, columns, down * across * inputs)

    def arrange(view: View) -> View:
        whole = lowering.temporary((1, outputs, rows * down, columns * across, inputs), FLOAT32)
        fill_around(lowering, 0, whole, box := [*map(range, filters.shape)])
        copy(lowering, filters.arrange(view), whole.select(box))
        split = whole.reshaped((outputs, rows, down, columns, across * inputs))
        phased = lowering.temporary((outputs, rows, columns, down, across * inputs), FLOAT32)
        copy(lowering, split.transpose([0, 1, 3, 2, 4]), phased)
        return phased.reshaped(shape)

    return filters._replace(shape=shape, arrange=arrange, key=(filters.key, down, across))


def _transformed(lowering: Lowering, filters: Filters, tile: Tile, form: Form) -> View:
    blocks, panel = tile.block_count(filters.outputs), filters.inputs * tile.width

    def write(source: View, target: View) -> None:
        panels = lowering.temporary(filters.panel_shape(tile), filters.dtype)
        filters.write_panels(lowering, tile, source, panels)
        piece = 64 * tile.lanes
        lowering.call(
            FilterTransform(form, tile.lanes),
            blocks * ceil_div(panel, piece),
            target.size / 2,
            source=panels,
            target=target,
            panel=panel,
            plane=panel + SKEW,
            piece=piece,
        )
        fill(lowering, 0, target.along(-1, range(panel, panel + SKEW)))

    shape = (blocks, form.planes, panel + SKEW)
    return filters.prepared(lowering, f"winograd {form} {tile.width}", shape, write)


def _tile_for(lowering: Lowering, filters: Filters, patches: int) -> Tile:
    target = lowering.target
    is_tall = target.vector_bytes == 64 and filters.outputs >= TALL_FROM_OUTPUTS
    return Tile.choose(
        target, filters.dtype, patches, filters.outputs, filters.dot, is_tall=is_tall
    )


def _tile(lowering: Lowering, filters: Filters, schedule: Schedule) -> Tile:
    # A chunk stops growing with the image long before the patches do.
    patches = math.prod(schedule.patches) if is_free(schedule.chunk) else schedule.chunk
    tile = _tile_for(lowering, filters, patches)
    require(schedule.chunk >= tile.pixels)
    return tile


def _reading(lowering: Lowering, x: View, window: Window, zero: int = 0) -> dict[str, Argument]:
    return {
        "x": x,
        "x_strides": x.strides[:3],
        "zeros": lowering.zeros(x.shape[-1], x.dtype, zero),
        "run": x.shape[-1],
        "sizes": x.shape[1:3],
        "before": [axis.before for axis in window],
        "strides": [axis.stride for axis in window],
    }


def _with_joined_columns(x: View, window: Window) -> tuple[View, Window]:
    """A padded input with the pixels of each stride along a row as one pixel."""
    (images, height, width, channels), (rows, columns) = x.shape, window
    shape = (images, height, width // columns.stride, columns.stride * channels)
    joined = x._replace(shape=shape, strides=(*x.strides[:2], shape[-1], 1))
    return joined, (rows, columns._replace(stride=1))


def _lower(
    layer: Layer, schedule: Schedule, lowering: Lowering, value: Value, output: Output
) -> None:
    form, window = schedule.form, in_two_dimensions(layer.window)
    x = lowering.view(value) if joins_columns(layer) else channel_rows(lowering, value)
    x = x.reshaped((x.shape[0], *(axis.size for axis in window), x.shape[-1]))
    image = output.reshape((x.shape[0], *(axis.length for axis in window)))
    assert image is not None
    source = x, window
    if joins_columns(layer):
        pairs = zip(window, form, strict=True)
        x = padded(lowering, x, tuple(a._replace(kernel=line.taps * a.stride) for a, line in pairs))
        window = tuple(axis._replace(before=0) for axis in window)
        source = _with_joined_columns(x, window)
    filters = _in_phases(lowering, layer.filters.planar(), window, form)
    if is_exact := filters.dtype != FLOAT32:
        filters = filters._replace(dot=Dot.SHORTS).in_words(lowering)
    tile = _tile(lowering, filters, schedule)
    weights, count = _transformed(lowering, filters, tile, form), math.prod(schedule.patches)
    common: dict[str, Argument] = {
        "patches": schedule.patches,
        "patch_count": count,
        "dilations": [axis.dilation for axis in window],
        "suspects": () if is_exact else lowering.temporary((count,), BOOL),
        "inputs": filters.inputs,
        "outputs": filters.outputs,
        "weights": weights,
        "panel": weights.shape[-1],
    }
    _three_stages(lowering, *source, filters, image, schedule, common, layer.zero)
    if is_exact:
        return
    lowering.call(
        Repair(tile.lanes, image.epilogue),
        ceil_div(count, UNIT_PATCHES),
        schedule.cycles / 16,  # mostly there is nothing to do, and then no thread is worth waking
        4 * form.taps * filters.inputs * tile.lanes,
        patch=[line.outputs for line in form],
        taps=[line.taps for line in form],
        footprint=[line.points * axis.stride for line, axis in zip(form, window, strict=True)],
        kernel=[axis.kernel for axis in window],
        plane_count=form.planes,
        block_width=tile.width,
        untransforming=lowering.stored(("untransforming", form), lambda: untransforming(form)),
        **_reading(lowering, x, window),
        **common,
        **image.arguments(),
    )


def _three_stages(
    lowering: Lowering,
    x: View,
    window: Window,
    filters: Filters,
    output: Output,
    schedule: Schedule,
    common: dict[str, Argument],
    zero: int,
) -> None:
    form, chunk, count = schedule.form, schedule.chunk, math.prod(schedule.patches)
    tile, planes = _tile(lowering, filters, schedule), form.planes
    blocks, threads = tile.block_count(filters.outputs), lowering.threads
    units = ceil_div(count, chunk) * blocks
    # Where whole chunks would leave threads idle, the stages run apart and are split by plane.
    apart = hint(units) < BUSY_SHARE * ceil_div(hint(units), threads) * threads
    if apart:
        chunk, tile = count, _tile_for(lowering, filters, count)
    # With few chunks, threads split the blocks, and would each transform the same inputs.
    shared = apart or (threads > 1 and hint(ceil_div(count, chunk)) < 4 * threads and blocks > 1)
    patch_pitch = skewed(filters.inputs)
    plane_pitch = skewed((count if shared else chunk) * patch_pitch)
    product_pitch = skewed(chunk * tile.width)
    layout = common | {
        "patch_pitch": patch_pitch,
        "plane_pitch": plane_pitch,
        "planes": lowering.temporary((planes * plane_pitch,), filters.dtype) if shared else (),
        "blocks": blocks,
        "chunk": chunk,
        "product_pitch": product_pitch,
        "lookahead": lookahead_step(
            tile, ceil_div(chunk, tile.pixels), 4 * filters.inputs * tile.width
        ),
    }
    run, reading = x.shape[-1], _reading(lowering, x, window, zero)
    lanes = min(tile.lanes, 1 << (run - 1).bit_length())
    transform = InputTransform(form, lanes, run if run < lanes else None)
    if filters.dtype != FLOAT32:
        transform = IntegerTransform(form, min(2 * tile.lanes, 1 << run.bit_length() - 1), None)
    transforming = TRANSFORM_CYCLES * count * planes / tile.lanes  # cycles a channel
    if shared:
        lowering.call(transform, count, transforming * filters.inputs, **reading, **layout)
    if apart:
        layout["products"] = lowering.temporary((blocks * planes * product_pitch,), filters.dtype)
        lowering.call(Products(form, tile), blocks * planes, schedule.cycles, **layout)
        lowering.call(
            OutputTransform(form, tile._replace(pixels=1), output.epilogue),
            count * blocks,
            transforming * filters.outputs,
            **layout,
            **output.arguments(),
        )
        return
    lowering.call(
        Winograd(form, tile, output.epilogue, None if shared else transform),
        units,
        schedule.cycles,
        4 * planes * (product_pitch + (0 if shared else plane_pitch)),
        **({} if shared else reading),
        **layout,
        **output.arguments(),
    )
