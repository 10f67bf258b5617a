"""Pooling to a chosen output size, and over everything."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from cenote.functional.pooling.arguments import Chosen, Layout, adaptive, flag
from cenote.functional.pooling.calls import call
from cenote.ops.pooling import AvgPool, MaxPool, MaxPoolWithIndices, Pool
from cenote.spec import Shape

OutputSize: TypeAlias = int | Sequence[int | None]


def _maximum(shape: Shape, caller: str, indices: Any, skip_nan: Any, *geometry: Any) -> Pool:
    kind = MaxPoolWithIndices if flag(caller, "return_indices", indices) else MaxPool
    return kind(*adaptive(caller, shape, *geometry), flag(caller, "skip_nan", skip_nan))


def _average(shape: Shape, caller: str, skip_nan: Any, *geometry: Any) -> Pool:
    return AvgPool(*adaptive(caller, shape, *geometry), skip_nan=flag(caller, "skip_nan", skip_nan))


def adaptive_max_pool(
    x: Any,
    output_size: OutputSize,
    *,
    layout: Layout = "channels_last",
    axes: Chosen = None,
    return_indices: bool = False,
    skip_nan: bool = False,
    out: Any = None,
    device: str | None = None,
    nodata: float | None = None,
    min_count: int | None = None,
) -> Any:
    """Max pooling to `output_size`, where a None keeps that axis. See `max_pool` for the rest.

    Of `m` windows over `n` cells, window `i` is `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.
    """
    arguments = "adaptive_max_pool", return_indices, skip_nan, output_size, layout, axes
    return call(_maximum, x, arguments, out, device, True, nodata, min_count)


def adaptive_avg_pool(
    x: Any,
    output_size: OutputSize,
    *,
    layout: Layout = "channels_last",
    axes: Chosen = None,
    skip_nan: bool = False,
    out: Any = None,
    device: str | None = None,
    nodata: float | None = None,
    min_count: int | None = None,
    keep_dtype: bool = False,
) -> Any:
    """The mean of each of `adaptive_max_pool`'s windows; float64 for integers and bools."""
    arguments = "adaptive_avg_pool", skip_nan, output_size, layout, axes
    return call(_average, x, arguments, out, device, True, nodata, min_count, keep_dtype)


def global_max_pool(
    x: Any,
    *,
    keepdims: bool = False,
    layout: Layout = "channels_last",
    axes: Chosen = None,
    skip_nan: bool = False,
    out: Any = None,
    device: str | None = None,
    nodata: float | None = None,
    min_count: int | None = None,
) -> Any:
    """The maximum over the pooled axes, which `keepdims` keeps with size 1. See `max_pool`."""
    arguments = "global_max_pool", False, skip_nan, 1, layout, axes
    keepdims = flag("global_max_pool", "keepdims", keepdims)
    return call(_maximum, x, arguments, out, device, keepdims, nodata, min_count)


def global_avg_pool(
    x: Any,
    *,
    keepdims: bool = False,
    layout: Layout = "channels_last",
    axes: Chosen = None,
    skip_nan: bool = False,
    out: Any = None,
    device: str | None = None,
    nodata: float | None = None,
    min_count: int | None = None,
    keep_dtype: bool = False,
) -> Any:
    """The mean over the pooled axes, which `keepdims` keeps with size 1. See `avg_pool`."""
    arguments = "global_avg_pool", skip_nan, 1, layout, axes
    keepdims = flag("global_avg_pool", "keepdims", keepdims)
    return call(_average, x, arguments, out, device, keepdims, nodata, min_count, keep_dtype)
