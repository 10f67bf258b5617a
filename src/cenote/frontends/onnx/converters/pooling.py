"""Pooling and unpooling."""

import math
from collections.abc import Sequence

from cenote.frontends.onnx.converters.operands import (
    Numbers,
    counting,
    int64,
    integers,
    require,
    spatial_axes,
)
from cenote.frontends.onnx.converters.table import converts
from cenote.frontends.onnx.converters.windows import pooling_window, transposed_window
from cenote.ops import Term
from cenote.ops.pooling import AvgPool, LpPool, MaxPool, MaxPoolWithIndices, MaxUnpool
from cenote.ops.reduction import Max
from cenote.spec import INT64, DType, Spec
from cenote.support.limits import require_memory
from cenote.window import Axis


def _column_major(indices: Term, sizes: Sequence[int]) -> Term:
    result, rest = indices * 0, indices
    for size in reversed(sizes):
        result, rest = result * size + (rest - rest / size * size), rest / size
    return result


@converts("MaxPool")
def max_pool(
    x: Term,
    *,
    outputs: int,
    auto_pad: str,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> Term | list[Term]:
    window = pooling_window(x, kernel_shape, strides, pads, dilations, auto_pad, ceil_mode)
    if outputs == 1:
        return x.apply(MaxPool(window, spatial_axes(x)))
    y, indices = x.apply_all(MaxPoolWithIndices(window, spatial_axes(x)))
    require_memory(Spec(x.shape[:2], INT64), "its indices")
    # ONNX counts over the whole tensor, where we count within a plane.
    planes = counting(math.prod(x.shape[:2]), 0, 1).reshape((*x.shape[:2], *[1] * len(window)))
    inner = _column_major(indices, x.shape[2:]) if storage_order else indices
    return [y, inner + planes * int64(math.prod(x.shape[2:]))]


@converts("AveragePool")
def average_pool(
    x: Term,
    *,
    auto_pad: str,
    count_include_pad: int,
    literal: DType | None,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
    ceil_mode: int = 0,
) -> Term:
    window = pooling_window(x, kernel_shape, strides, pads, dilations, auto_pad, ceil_mode)
    if literal is not None:
        # The onnx package counts the cells that `ceil_mode` adds as padding. PyTorch, whose
        # exports set these attributes, and ONNX Runtime never count them.
        window = tuple(axis._replace(after=max(axis.after, axis.overhang)) for axis in window)
    return x.apply(AvgPool(window, spatial_axes(x), bool(count_include_pad)))


@converts("LpPool")
def lp_pool(
    x: Term,
    *,
    auto_pad: str,
    p: int,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
    ceil_mode: int = 0,
) -> Term:
    window = pooling_window(x, kernel_shape, strides, pads, dilations, auto_pad, ceil_mode)
    return x.apply(LpPool(window, spatial_axes(x), float(p)))


@converts("GlobalAveragePool")
def global_average_pool(x: Term) -> Term:
    return x.mean(spatial_axes(x))


@converts("GlobalMaxPool")
def global_max_pool(x: Term) -> Term:
    return x.apply(Max(axes)) if (axes := spatial_axes(x)) else x


@converts("GlobalLpPool")
def global_lp_pool(x: Term, *, p: int) -> Term:
    require(x.ndim > 2 and all(x.shape[2:]), f"shape {x.shape} has nothing to pool")
    return x.apply(LpPool(tuple(map(Axis.whole, x.shape[2:])), spatial_axes(x), float(p)))


@converts("MaxUnpool")
def max_unpool(
    x: Term,
    indices: Term,
    output_shape: Numbers = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Term:
    window = transposed_window(x, kernel_shape, strides, pads)
    shape = integers(output_shape, "output_shape") or (*x.shape[:2], *(a.size for a in window))
    require(len(shape) == x.ndim and min(shape) >= 0, f"the output shape {shape} is impossible")
    return x.apply(MaxUnpool(shape, tuple(range(x.ndim))), indices)  # the tensor is one plane
