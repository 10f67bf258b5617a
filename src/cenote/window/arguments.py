"""From a caller's kernel, stride, padding and dilation to a checked window."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from cenote.errors import ArgumentError
from cenote.sizes import as_index
from cenote.sizes import least as smallest
from cenote.window.geometry import Axis, Rounding, Window

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]

PADDING_NAMES = ("valid", "same", "same_lower")


def _is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def _is_whole(value: Any) -> bool:
    if isinstance(value, int | np.bool_):  # NumPy's bool is an index before its release 2.3
        return not isinstance(value, bool | np.bool_)
    try:
        operator.index(value)  # arrays of every kind have `__index__`, and most raise
    except TypeError:
        return False
    return True


def per_axis(value: Any, rank: int, name: str, *, least: int = 1) -> tuple[int, ...]:
    """One whole number an axis, from one for all or one for each. `name` starts the error."""
    values = tuple(value) if _is_sequence(value) else (value,) * rank
    if len(values) != rank:
        raise ArgumentError(
            f"{name}={value!r} has {len(values)} entries for {rank} spatial "
            f"{'axis' if rank == 1 else 'axes'}; give one number, or {rank} in a tuple"
        )
    if not all(map(_is_whole, values)):
        raise ArgumentError(f"{name}={value!r} is not made of whole numbers; use integers")
    numbers = tuple(map(as_index, values))
    if any(number < least for number in numbers):
        raise ArgumentError(f"{name}={value!r} is too small; use at least {least} on every axis")
    return numbers


def pad_pairs(padding: Any, rank: int, name: str) -> list[tuple[int, int]]:
    """One (before, after) pair an axis, from numbers or pairs. `name` starts the error."""
    if not (_is_sequence(padding) and any(map(_is_sequence, padding))):
        return [(pad, pad) for pad in per_axis(padding, rank, name, least=0)]
    if len(padding) != rank or any(_is_sequence(pair) and len(pair) != 2 for pair in padding):
        raise ArgumentError(
            f"{name}={padding!r} does not fit {rank} spatial axes; "
            "give one number or one (before, after) pair for each"
        )
    pairs = [per_axis(pair, 2, name, least=0) for pair in padding]
    return [(before, after) for before, after in pairs]


def _check_padding_name(padding: str, name: str) -> None:
    if padding not in PADDING_NAMES:
        raise ArgumentError(f"{name}={padding!r} is unknown; use numbers or one of {PADDING_NAMES}")


def make_window(
    caller: str,
    sizes: Sequence[int],
    kernel: PerAxis,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    rounding: Rounding = "floor",
    *,
    names: tuple[str, str, str, str] = ("kernel", "stride", "padding", "dilation"),
) -> Window:
    """The window over an input of `sizes`. Errors speak of `caller` and its argument `names`."""
    rank = len(sizes)
    kernel_name, stride_name, padding_name, dilation_name = (f"{caller}: {n}" for n in names)
    geometry = list(
        zip(
            sizes,
            per_axis(kernel, rank, kernel_name),
            per_axis(stride, rank, stride_name),
            per_axis(dilation, rank, dilation_name),
            strict=True,
        )
    )
    if not isinstance(padding, str):
        pairs = zip(geometry, pad_pairs(padding, rank, padding_name), strict=True)
        window = tuple(Axis.padded(*axis, pads, rounding) for axis, pads in pairs)
    elif padding == "valid":
        window = tuple(Axis.padded(*axis, (0, 0), rounding) for axis in geometry)
    else:
        _check_padding_name(padding, padding_name)
        window = tuple(Axis.same(*axis, lower=padding == "same_lower") for axis in geometry)
    for index, axis in enumerate(window):
        if axis.length < 1:
            raise ArgumentError(
                f"{kernel_name}={kernel!r} spans {axis.extent} on spatial axis {index}, where the "
                f"input is {axis.size + axis.before + axis.after} with its padding; "
                f"use a smaller {names[0]}, more {names[2]}, or check the input's layout"
            )
    return window


def unpooled_sizes(
    caller: str,
    lengths: Sequence[int],
    kernel: PerAxis,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
) -> tuple[int, ...]:
    """The input whose windows, `lengths` of them, end exactly where its padding does."""
    rank = len(lengths)
    kernels = per_axis(kernel, rank, f"{caller}: kernel")
    strides = per_axis(stride, rank, f"{caller}: stride")
    dilations = per_axis(dilation, rank, f"{caller}: dilation")
    if isinstance(padding, str):
        _check_padding_name(padding, f"{caller}: padding")
        if padding != "valid":
            return tuple(map(operator.mul, lengths, strides))
        padding = 0
    pads = pad_pairs(padding, rank, f"{caller}: padding")
    axes = map(Axis.transposed, lengths, kernels, strides, dilations, pads)
    sizes = tuple(axis.size for axis in axes)
    if smallest(*sizes) < 1:
        raise ArgumentError(
            f"{caller}: padding={padding!r} leaves an output of size {sizes}; use less padding"
        )
    return sizes
