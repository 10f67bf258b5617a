"""Pooling with a sliding window. `max_pool` describes the arguments that they all share."""

import numbers
import sys
from collections.abc import Sequence
from typing import Any, cast, get_args

import numpy as np

from cenote.errors import ArgumentError
from cenote.functional.pooling.arguments import Chosen, Layout, flag, sliding
from cenote.functional.pooling.calls import call
from cenote.ops.pooling import (
    AvgPool,
    LpPool,
    MaxPool,
    MaxPoolWithIndices,
    MinPool,
    ModePool,
    Pool,
    SumPool,
)
from cenote.ops.pooling.mode import Ties
from cenote.spec import Shape
from cenote.window import Padding, PerAxis

_SIMPLE = {"min_pool": MinPool, "sum_pool": SumPool}


def _simple(shape: Shape, caller: str, skip_nan: Any, *geometry: Any) -> Pool:
    return _SIMPLE[caller](*sliding(caller, shape, *geometry), flag(caller, "skip_nan", skip_nan))


def _maximum(shape: Shape, return_indices: Any, skip_nan: Any, *geometry: Any) -> Pool:
    kind = MaxPoolWithIndices if flag("max_pool", "return_indices", return_indices) else MaxPool
    return kind(*sliding("max_pool", shape, *geometry), flag("max_pool", "skip_nan", skip_nan))


def _average(shape: Shape, count_padding: Any, divisor: Any, skip_nan: Any, *geometry: Any) -> Pool:
    whole = isinstance(divisor, numbers.Integral) and not isinstance(divisor, bool)
    if divisor is not None and not (whole and 0 < abs(int(divisor)) < 2**63):
        raise ArgumentError(
            f"avg_pool: divisor={divisor!r} cannot be used; give a 64-bit integer other than 0"
        )
    return AvgPool(
        *sliding("avg_pool", shape, *geometry),
        flag("avg_pool", "count_padding", count_padding),
        None if divisor is None else int(divisor),
        flag("avg_pool", "skip_nan", skip_nan),
    )


def _norm(shape: Shape, p: Any, absolute: Any, rescale: Any, *geometry: Any) -> Pool:
    real = isinstance(p, numbers.Real) and not isinstance(p, bool)
    if not (real and 0 < (p if isinstance(p, int) else float(p)) <= sys.float_info.max):
        raise ArgumentError(
            f"lp_pool: p={p!r} cannot be used; give a finite number above 0, "
            "or for the infinity norm use max_pool(abs(x))"
        )
    options = flag("lp_pool", "absolute", absolute), flag("lp_pool", "rescale", rescale)
    return LpPool(*sliding("lp_pool", shape, *geometry), float(p), *options)


def _mode(shape: Shape, ties: Any, ignore: Any, skip_nan: Any, *geometry: Any) -> Pool:
    if not isinstance(ties, str) or ties not in get_args(Ties):
        rules = ", ".join(map(repr, get_args(Ties)))
        raise ArgumentError(f"mode_pool: ties={ties!r} is no rule; use one of {rules}")
    listed = ignore.tolist() if isinstance(ignore, np.ndarray | np.generic) else ignore
    listed = listed if isinstance(listed, list | tuple | set | range) else [listed]
    labels = [x.item() if isinstance(x, np.generic) else x for x in listed if ignore is not None]
    if not all(isinstance(x, float) or (isinstance(x, int) and abs(x) < 2**64) for x in labels):
        raise ArgumentError(f"mode_pool: ignore={ignore!r} cannot be used; give a label or a list")
    window, axes = sliding("mode_pool", shape, *geometry)
    skips = flag("mode_pool", "skip_nan", skip_nan)
    return ModePool(window, axes, skips, cast("Ties", ties), tuple(labels))


def max_pool(
    x: Any,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    ceil_mode: bool = False,
    layout: Layout = "channels_last",
    axes: Chosen = None,
    return_indices: bool = False,
    skip_nan: bool = False,
    out: Any = None,
    device: str | None = None,
    nodata: float | None = None,
    min_count: int | None = None,
) -> Any:
    """The largest value in each window. Padding never wins, and NaN does.

    Args:
        x: An array of any strides, anything that NumPy can view, or a `Tensor`. A Dask or Zarr
            array gives a lazy one, a masked array a masked one, and a DataArray a DataArray.
        kernel: The window's size: one number, or one for each pooled axis.
        stride: The distance between windows; None means `kernel`.
        padding: One number, one for each axis, (before, after) pairs, or "valid", "same" or
            "same_lower".
        dilation: The distance between a window's cells.
        ceil_mode: Keep a ragged last window, unless it would start past the input.
        layout: "channels_last" is (N, *spatial, C), and "channels_first" (N, C, *spatial).
        axes: Pool just these axes of any array, whatever `layout` says. A DataArray's have names.
        return_indices: Return (values, indices). An index is the flat position, within the
            pooled axes, of a window's first maximum, or -1 if the window is all padding.
        skip_nan: Ignore NaN. A window with no number in it gives NaN.
        out: The array to write and return, or with `return_indices` a pair of them.
        device: "cpu" or "reference"; None means a tensor's own, and the CPU for an array.
        nodata: A value that is not data. It is left out, and stands for a missing result.
        min_count: A window with fewer cells of data has a missing result. NaN is then no data.
    """
    arguments = return_indices, skip_nan, kernel, stride, padding, dilation, ceil_mode, layout, axes
    return call(_maximum, x, arguments, out, device, True, nodata, min_count)


def min_pool(
    x: Any,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    ceil_mode: bool = False,
    layout: Layout = "channels_last",
    axes: Chosen = None,
    skip_nan: bool = False,
    out: Any = None,
    device: str | None = None,
    nodata: float | None = None,
    min_count: int | None = None,
) -> Any:
    """The smallest value in each window. The arguments are `max_pool`'s."""
    arguments = "min_pool", skip_nan, kernel, stride, padding, dilation, ceil_mode, layout, axes
    return call(_simple, x, arguments, out, device, True, nodata, min_count)


def avg_pool(
    x: Any,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    ceil_mode: bool = False,
    layout: Layout = "channels_last",
    axes: Chosen = None,
    count_padding: bool = True,
    divisor: int | None = None,
    skip_nan: bool = False,
    out: Any = None,
    device: str | None = None,
    nodata: float | None = None,
    min_count: int | None = None,
    keep_dtype: bool = False,
) -> Any:
    """The mean of each window; float64 for integers and bools. See `max_pool` for the rest.

    Args:
        count_padding: Count the padding as zeros. Cells that `ceil_mode` adds never count.
        divisor: Divide every window's sum by this instead.
        skip_nan: Leave NaN out of the sum and the count. With nothing left, the mean is NaN.
        keep_dtype: Round the means of integers back to their dtype, halves to even.
    """
    geometry = kernel, stride, padding, dilation, ceil_mode, layout, axes
    return call(
        _average,
        x,
        (count_padding, divisor, skip_nan, *geometry),
        out,
        device,
        True,
        nodata,
        min_count,
        keep_dtype,
    )


def sum_pool(
    x: Any,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    ceil_mode: bool = False,
    layout: Layout = "channels_last",
    axes: Chosen = None,
    skip_nan: bool = False,
    out: Any = None,
    device: str | None = None,
    nodata: float | None = None,
    min_count: int | None = None,
) -> Any:
    """The sum of each window; a 64-bit integer for integers and bools.

    The arguments are `max_pool`'s, except that `skip_nan` takes NaN as 0.
    """
    arguments = "sum_pool", skip_nan, kernel, stride, padding, dilation, ceil_mode, layout, axes
    return call(_simple, x, arguments, out, device, True, nodata, min_count)


def lp_pool(
    x: Any,
    p: float,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    ceil_mode: bool = False,
    layout: Layout = "channels_last",
    axes: Chosen = None,
    absolute: bool = True,
    rescale: bool = False,
    out: Any = None,
    device: str | None = None,
    nodata: float | None = None,
    min_count: int | None = None,
) -> Any:
    """Each window's norm, `sum(abs(x) ** p) ** (1 / p)`. See `max_pool` for the rest.

    Args:
        absolute: False leaves out the `abs`, as PyTorch, MXNet and Paddle do.
        rescale: Scale the sum of a window that `ceil_mode` cut short up to the whole kernel,
            as PyTorch does.
    """
    arguments = p, absolute, rescale, kernel, stride, padding, dilation, ceil_mode, layout, axes
    return call(_norm, x, arguments, out, device, True, nodata, min_count)


def mode_pool(
    x: Any,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    ceil_mode: bool = False,
    layout: Layout = "channels_last",
    axes: Chosen = None,
    ties: Ties = "smallest",
    ignore: float | Sequence[float] | None = None,
    skip_nan: bool = False,
    out: Any = None,
    device: str | None = None,
    nodata: float | None = None,
    min_count: int | None = None,
) -> Any:
    """The most frequent value in each window: for label images. See `max_pool` for the rest.

    Padding has no vote, and NaN counts as the largest value.

    Args:
        ties: Which of equally frequent labels wins: the "smallest", the "largest", or the "first"
            in the window. Use "first" for a pyramid: it favours no label.
        ignore: A label, or several, that wins only where a window has no other.
    """
    geometry = kernel, stride, padding, dilation, ceil_mode, layout, axes
    return call(_mode, x, (ties, ignore, skip_nan, *geometry), out, device, True, nodata, min_count)
