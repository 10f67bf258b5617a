"""The forms of Winograd's algorithm that suit a layer, what each costs, and in what chunks."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from cenote.backends.cpu.codegen.dots import Dot
from cenote.backends.cpu.kernels.convolution.layer import Layer, in_two_dimensions
from cenote.backends.cpu.kernels.convolution.winograd.matrices import (
    POINTS,
    Form,
    Line,
)
from cenote.backends.cpu.target import BYTES_PER_CYCLE, cache_bytes
from cenote.graph import Constant
from cenote.sizes import hint
from cenote.spec import FLOAT32
from cenote.window import Axis, Window, ceil_div

# Each two points more on an axis double the rounding error. F(6,3) on both axes would have five
# times that of F(4,3), for a fifth fewer products.
MAX_PLANES = 48
# With fewer channels, the transforms outweigh the products.
LEAST_CHANNELS = 16
LEAST_CODE_CHANNELS = 24
# An int8 layer's weights grow eightfold, and fewer patches would only wait for them.
LEAST_CODE_PATCHES = 12
# Cycles to transform one vector of one plane, in or out, with its share of loads and stores.
TRANSFORM_CYCLES = 12
# Short sums and scattered planes leave the multipliers idle for more of the time than usual.
SLOWDOWN = 1.15


class Schedule(NamedTuple):
    form: Form
    patches: tuple[int, int, int]
    chunk: int
    cycles: float
    weight_bytes: int


def joins_columns(layer: Layer) -> bool:
    """Whether the channels are so few that a stride's pixels must be read as one run."""
    return layer.filters.inputs < LEAST_CHANNELS


def _applies(layer: Layer, window: Window) -> bool:
    filters = layer.filters
    if layer.is_strict or len(window) != 2 or filters.dtype != FLOAT32 or filters.groups > 1:
        return False
    if joins_columns(layer):
        columns = window[1]
        if columns.stride == 1 or columns.stride * filters.inputs < 4:
            return False
        if any(axis.dilation > 1 for axis in window):
            return False
    return filters.outputs >= LEAST_CHANNELS and all(
        1 in (axis.stride, axis.dilation) and axis.stride <= axis.kernel for axis in window
    )


def _applies_to_codes(layer: Layer) -> bool:
    """It takes 16 bits, which only x86 without VNNI multiplies as fast as it does bytes."""
    filters, weight = layer.filters, layer.filters.value
    return (
        Dot.BYTES.saturates(layer.target)
        and not layer.is_strict
        and isinstance(weight, Constant)
        and weight.dtype.name == "int8"
        and [(axis.kernel, axis.stride) for axis in layer.window] == [(3, 1)] * 2
        and filters.groups == 1
        and filters.inputs % 2 == 0
        and min(filters.inputs, filters.outputs) >= LEAST_CODE_CHANNELS
    )


def _lines(axis: Axis) -> list[Line]:
    taps = ceil_div(axis.kernel, axis.stride)
    if taps == 1:
        return [Line(1, 1)]
    return [Line(points - taps + 1, taps) for points in POINTS if taps < points <= 2 * taps]


def _forms(window: Window) -> Iterator[Form]:
    for form in itertools.starmap(Form, itertools.product(*map(_lines, window))):
        rows, columns = form
        # A square kernel gets an oblong patch only as the way to stay within the error's bound.
        is_oblong = rows.taps == columns.taps and rows != columns
        is_needless = is_oblong and (rows.points, columns.points) != (6, 8)
        if form.taps > 1 and not is_needless and form.planes <= MAX_PLANES:
            yield form


def _schedule(layer: Layer, window: Window, form: Form) -> Schedule:
    filters = layer.filters
    rows, columns = (
        ceil_div(axis.length, axis.dilation * line.outputs) * axis.dilation
        for axis, line in zip(window, form, strict=True)
    )
    count, phases = layer.images * rows * columns, math.prod(axis.stride for axis in window)
    inputs, joined = phases * filters.inputs, window[1].stride if joins_columns(layer) else 1
    words = 1 if filters.dtype == FLOAT32 else Dot.SHORTS.group
    inputs //= words
    weight_bytes = 4 * form.planes * inputs * filters.outputs
    # A chunk's planes and products should stay in cache. But each chunk reads all the weights,
    # so where those are large, a chunk must be long enough to hide that.
    fitting = cache_bytes() // 2 // (4 * form.planes * (inputs + 64))
    chunks = ceil_div(count, max(fitting, 24 if weight_bytes < 4 * cache_bytes() else 56))
    read = phases // joined * layer.vectors(joined * filters.inputs // words)
    written = layer.vectors(filters.outputs)
    each = inputs * written + TRANSFORM_CYCLES * (read + written)
    cycles = SLOWDOWN * count * form.planes * each
    if not isinstance(filters.value, Constant):
        cycles += 2 * weight_bytes / BYTES_PER_CYCLE
    patches = layer.images, rows, columns
    return Schedule(form, patches, ceil_div(count, chunks), cycles, weight_bytes)


def schedules(layer: Layer) -> Iterator[Schedule]:
    window = in_two_dimensions(layer.window)
    if _applies(layer, window):
        yield from (_schedule(layer, window, form) for form in _forms(window))
    elif _applies_to_codes(layer):
        schedule = _schedule(layer, window, Form(Line(4, 3), Line(4, 3)))
        if hint(math.prod(schedule.patches)) >= LEAST_CODE_PATCHES:
            yield schedule
