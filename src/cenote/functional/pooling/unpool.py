"""Putting maxima back where they came from."""

from typing import Any

from cenote.errors import ArgumentError
from cenote.functional.operands import as_input
from cenote.functional.pooling.arguments import Axes, Layout, entries, pooled_axes
from cenote.functional.pooling.execute import pool
from cenote.ops.pooling import MaxUnpool
from cenote.spec import Shape
from cenote.window import Padding, PerAxis, Window, make_window, per_axis, unpooled_sizes


def max_unpool(
    x: Any,
    indices: Any,
    kernel: PerAxis | None = None,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    output_size: PerAxis | None = None,
    layout: Layout = "channels_last",
    axes: PerAxis | None = None,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """Zeros, with each value of `x` at the index that `max_pool` returned for it.

    Give the window that was pooled with, the size that was pooled, or both; see `max_pool`.
    Of values that share an index, the last stays.

    Args:
        output_size: The pooled axes' sizes, or the whole shape. Without it, each is
            `(n - 1) * stride + dilation * (kernel - 1) + 1` less the padding, or `n * stride`
            for "same". That is too small if pooling dropped a ragged edge.
    """
    x, indices = as_input(x, "x"), as_input(indices, "indices")
    chosen = pooled_axes("max_unpool", x.shape, layout, axes)
    lengths = tuple(x.shape[axis] for axis in chosen)
    geometry: Any = kernel, kernel if stride is None else stride, padding, dilation
    if output_size is not None:
        sizes = _plane(output_size, x.shape, chosen)
    elif kernel is not None:
        sizes = unpooled_sizes("max_unpool", lengths, *geometry)
    else:
        raise ArgumentError("max_unpool: kernel and output_size are both None; give at least one")
    window = None if kernel is None else _pooled_with(lengths, sizes, geometry)
    return pool(MaxUnpool(sizes, chosen), x, indices, out=out, device=device, pooled_with=window)


def _plane(output_size: Any, shape: Shape, axes: Axes) -> Shape:
    name = "max_unpool: output_size"
    if len(entries(output_size) or ()) == len(shape) > len(axes):
        whole = per_axis(output_size, len(shape), name, least=0)
        if any(whole[i] != size for i, size in enumerate(shape) if i not in axes):
            raise ArgumentError(
                f"{name}={output_size!r} differs from x's shape {shape} outside axes {axes}; "
                "give the shape that was pooled"
            )
        output_size = tuple(whole[axis] for axis in axes)
    return per_axis(output_size, len(axes), name)


def _pooled_with(lengths: Shape, sizes: Shape, geometry: Any) -> Window:
    """It is checked, as a wrong width would shear the picture and leave every index in range."""
    kernel, stride, padding, dilation = geometry
    window = make_window("max_unpool", sizes, kernel, stride, padding, dilation, "ceil")
    if not all(axis.can_give(length) for axis, length in zip(window, lengths, strict=True)):
        raise ArgumentError(
            f"max_unpool: output_size={sizes} does not pool to x's {lengths} with this kernel, "
            "stride and padding; give the size that was pooled"
        )
    return tuple(axis._replace(length=n) for axis, n in zip(window, lengths, strict=True))
