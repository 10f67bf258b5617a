"""Ops that read an image between its cells."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cenote.frontends.onnx.converters.layers import kernel_of
from cenote.frontends.onnx.converters.movement import sliced
from cenote.frontends.onnx.converters.operands import (
    Numbers,
    channels_first,
    channels_last,
    counting,
    int64,
    integers,
    require,
    require_choice,
    reshaped,
)
from cenote.frontends.onnx.converters.table import converts
from cenote.frontends.onnx.converters.windows import forward_window
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.arithmetic import Abs, Floor, Maximum, Minimum, Mod, Round
from cenote.ops.convolution import Conv
from cenote.ops.sampling import Blend, RoiAlign
from cenote.spec import FLOAT64, INT32, INT64
from cenote.window import Axis

# Each mode's taps, counted from the cell before a place.
_TAPS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}
_CUBIC = -0.75


def _weights(distance: Term, mode: str) -> Term:
    if mode == "linear":
        return 1 - distance
    near = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1
    return near.where(distance <= 1, (distance - 1) * (distance - 2) * (distance - 2) * _CUBIC)


def _inward(cell: Term, size: Term, padding: str, aligned: bool) -> Term:
    if padding == "border":
        return cell.apply(Maximum(), 0).apply(Minimum(), size - 1)
    if padding == "reflection":  # about the centres of the last cells, or about their edges
        period = ((size - 1) * 2).apply(Maximum(), 1) if aligned else size * 2
        cell = cell.apply(Mod(), period)
        return cell.apply(Minimum(), (period if aligned else period - 1) - cell)
    return cell


def _sampled(
    x: Term,
    places: Sequence[Term],
    mode: str = "linear",
    padding: str = "zeros",
    aligned: bool = False,
    factors: Term | None = None,
) -> Term:
    """`x` is (batch, *sizes, channels). Each axis's `places`, and the `factors`, are (batch, n)."""
    batch, *sizes, channels = x.shape
    total, rank = math.prod(sizes), len(sizes)
    index = INT32 if total * rank < 2**31 else INT64
    cells: Term = Constant(np.zeros((), index))
    weights = x.lift(1) if factors is None else factors
    for axis, (place, length) in enumerate(zip(places, sizes, strict=True)):
        size = int64(length).astype(x.dtype)
        # The taps along each axis get an axis of their own, in front.
        steps = np.array(_TAPS[mode], x.dtype).reshape(-1, *[1] * (rank - axis + 1))
        if mode == "nearest":
            cell = place.apply(Round())
        else:
            if (mode, padding) == ("linear", "border"):  # so that infinity has weights too
                place = _inward(place, size, padding, aligned)
            before = place.apply(Floor())
            cell = before + Constant(steps)
            weights = weights * _weights((place - before - Constant(steps)).apply(Abs()), mode)
        cell = _inward(cell, size, padding, aligned)
        offset = cell.astype(index) * int64(math.prod(sizes[axis + 1 :])).astype(index)
        cells = cells + offset.where((cell >= 0) & (cell < size), int64(-total).astype(index))
    shape = (len(_TAPS[mode]) ** rank, *places[0].shape)
    weights = weights.broadcast_to(cells.shape).reshape(shape)
    return x.reshape((batch, total, channels)).apply(Blend(), cells.reshape(shape), weights)


@converts("AffineGrid")
def affine_grid(theta: Term, shape: Numbers, *, align_corners: int) -> Term:
    """The schema's own function squeezes a batch of 1 away."""
    size = integers(shape, "the size")
    rank = len(size) - 2
    require(
        rank > 0 and theta.shape == (size[0], rank, rank + 1) and min(size) >= 0,
        f"a theta of shape {theta.shape} does not fit the size {list(size)}",
    )

    def column(index: int) -> Term:
        part = sliced(theta, {2: range(index, index + 1)})
        return part.reshape((size[0], *[1] * rank, rank))

    grid = column(rank)
    for axis, length in enumerate(size[2:], 1):
        doubled = counting(length, axis, rank + 2).astype(FLOAT64) * 2
        places = doubled / max(length - 1, 1) if align_corners else (doubled + 1) / length
        grid = grid + column(rank - axis) * (places - 1).astype(theta.dtype)
    return grid


@converts("GridSample")
def grid_sample(x: Term, grid: Term, *, mode: str, padding_mode: str, align_corners: int) -> Term:
    require_choice(mode := mode.removeprefix("bi"), _TAPS, "mode")
    require_choice(padding_mode, ("zeros", "border", "reflection"), "padding_mode")
    rank = x.ndim - 2
    require(
        rank > 0 and grid.ndim == x.ndim and (grid.shape[0], grid.shape[-1]) == (x.shape[0], rank),
        f"a grid of shape {grid.shape} does not fit an input of shape {x.shape}",
    )
    flat = (x.shape[0], math.prod(grid.shape[1:-1]))
    places, columns = [], grid.astype(x.dtype).reshape((*flat, rank))
    for column, length in zip(reversed(range(rank)), x.shape[2:], strict=True):
        share = sliced(columns, {2: range(column, column + 1)}).reshape(flat) + 1
        size = int64(length).astype(x.dtype)
        places.append(share * 0.5 * (size - 1) if align_corners else (share * size - 1) * 0.5)
    y = _sampled(channels_last(x), places, mode, padding_mode, bool(align_corners))
    return channels_first(y.reshape((*grid.shape[:-1], x.shape[1])))


@converts("DeformConv")
def deform_conv(
    x: Term,
    weight: Term,
    offsets: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
) -> Term:
    """Each window's taps are sampled into a row, and an ordinary convolution multiplies those."""
    window = forward_window(x, kernel_of(x, weight, kernel_shape), strides, pads, dilations, "")
    (batch, channels, *sizes), rank, sets = x.shape, len(window), offset_group
    lengths, taps = [axis.length for axis in window], math.prod(weight.shape[2:])
    require(sets > 0 and channels % sets == 0, f"offset_group={sets} does not divide {channels}")
    for role, given, count in (("offsets", offsets, taps * rank), ("mask", mask, taps)):
        if given is not None and given.shape != (wanted := (batch, sets * count, *lengths)):
            require(False, f"the {role} input has shape {given.shape}; it needs {wanted}")
    points, places = math.prod(lengths), []
    flat = (batch * sets, points * taps)
    shifts = offsets.reshape((batch * sets, taps, rank, *lengths))
    for number, (axis, tap) in enumerate(zip(window, np.indices(weight.shape[2:]), strict=True)):
        starts = counting(axis.length, number, rank + 1) * axis.stride - axis.before
        shift = sliced(shifts, {2: range(number, number + 1)}).reshape((flat[0], taps, *lengths))
        centres = starts + int64(tap.ravel() * axis.dilation)
        places.append((centres.astype(x.dtype) + channels_last(shift)).reshape(flat))
    factors = mask and channels_last(mask.reshape((flat[0], taps, points))).reshape(flat)
    images = channels_last(x).reshape((batch, math.prod(sizes), sets, channels // sets))
    images = images.transpose((0, 2, 1, 3)).reshape((flat[0], *sizes, channels // sets))
    rows = _sampled(images, places, factors=factors).reshape(
        (batch, sets, flat[1], channels // sets)
    )
    rows = rows.transpose((0, 2, 1, 3)).reshape((batch * points, taps, channels))
    filters = reshaped(channels_last(weight), (weight.shape[0], taps, weight.shape[1]))
    y = rows.apply(Conv((Axis.whole(taps),), group), filters, *([bias] if bias else []))
    return channels_first(y.reshape((batch, *lengths, weight.shape[0])))


@converts("RoiAlign")
def roi_align(
    x: Term,
    boxes: Term,
    images: Term,
    *,
    mode: Any,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",  # the only one before opset 16
) -> Term:
    require_choice(mode, ("avg", "max"), "mode")
    choices = ("half_pixel", "output_half_pixel")
    require_choice(coordinate_transformation_mode, choices, "coordinate_transformation_mode")
    half_pixel = coordinate_transformation_mode == "half_pixel"
    op = RoiAlign((output_height, output_width), spatial_scale, sampling_ratio, half_pixel, mode)
    return channels_first(channels_last(x).apply(op, boxes, images))
