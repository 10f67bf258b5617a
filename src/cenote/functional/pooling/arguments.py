"""From a caller's layout, axes and window arguments to an op's `window` and `axes`."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from cenote.errors import ArgumentError
from cenote.functional.layouts import is_channels_first
from cenote.sizes import surely
from cenote.spec import Shape
from cenote.window import AdaptiveAxis, Axis, PoolAxis, Window, make_window, per_axis

Layout: TypeAlias = Literal["channels_last", "channels_first"]
Chosen: TypeAlias = int | str | Sequence[int | str] | None
Axes: TypeAlias = tuple[int, ...]


def flag(caller: str, name: str, value: Any) -> bool:
    if type(value) is bool:
        return value
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ArgumentError(f"{caller}: {name}={value!r} is not a bool; use True or False")
    return bool(value)


def entries(value: Any) -> list[Any] | None:
    """The items of a sequence, or None for a single value."""
    several = isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) > 0
    return list(value) if several else None


def pooled_axes(caller: str, shape: Shape, layout: Any, axes: Any) -> Axes:
    """`axes` counted from the front, or without them the spatial axes of `layout`."""
    first, ndim = is_channels_first(caller, layout), len(shape)
    if axes is None:
        if ndim < 3:
            raise ArgumentError(
                f"{caller}: x has shape {shape}, but layout={layout!r} has a batch axis, spatial "
                f"axes and a channel axis; for a plain array pass axes={tuple(range(ndim or 1))}"
            )
        return tuple(range(2, ndim) if first else range(1, ndim - 1))
    listed = entries(axes)
    given = per_axis(axes, 1 if listed is None else len(listed), f"{caller}: axes", least=-(2**63))
    chosen = tuple(axis + ndim if axis < 0 else axis for axis in given)
    if not chosen or len(set(chosen)) < len(chosen) or not set(chosen) <= set(range(ndim)):
        raise ArgumentError(
            f"{caller}: axes={axes!r} does not fit x of shape {shape}; "
            f"name one or more of its {ndim} axes, each once"
        )
    return chosen


def sliding(
    caller: str,
    shape: Shape,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    layout: Any,
    axes: Any,
) -> tuple[Window, Axes]:
    chosen = pooled_axes(caller, shape, layout, axes)
    window = make_window(
        caller,
        [shape[axis] for axis in chosen],
        kernel,
        kernel if stride is None else stride,
        padding,
        dilation,
        "ceil_drop" if flag(caller, "ceil_mode", ceil_mode) else "floor",
    )
    return window, chosen


def adaptive(
    caller: str, shape: Shape, output_size: Any, layout: Any, axes: Any
) -> tuple[tuple[PoolAxis, ...], Axes]:
    """A None in `output_size` keeps that axis as it is."""
    chosen = pooled_axes(caller, shape, layout, axes)
    sizes = [shape[axis] for axis in chosen]
    if 0 in sizes:
        raise ArgumentError(
            f"{caller}: x has shape {shape}, with nothing to pool along axes {chosen}; "
            "check the input's layout"
        )
    wanted = entries(output_size)
    if wanted is not None and len(wanted) == len(sizes):
        pairs = zip(wanted, sizes, strict=True)
        output_size = tuple(size if length is None else length for length, size in pairs)
    lengths = per_axis(output_size, len(sizes), f"{caller}: output_size")
    window = tuple(
        Axis.whole(size) if surely(length, 1) else AdaptiveAxis.fit(size, length)
        for size, length in zip(sizes, lengths, strict=True)
    )
    return window, chosen
