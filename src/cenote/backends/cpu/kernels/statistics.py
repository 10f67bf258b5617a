"""Rules for ops that are a reduction or two of some formula."""

import math
from collections.abc import Sequence

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.cpu.kernels.elementwise import streamable
from cenote.backends.cpu.kernels.free import counted, listed
from cenote.backends.cpu.kernels.group_norm import ChannelMoments, run_stages
from cenote.backends.cpu.kernels.mapping import map_views
from cenote.backends.cpu.kernels.reduction import reduce_views
from cenote.backends.cpu.lowering import Lowering, lowers
from cenote.graph import Node, trace_formula
from cenote.ops import Term
from cenote.ops.fused import Formula, Reduced
from cenote.ops.indexing import ArgExtremum, ArgMax, ArgMin
from cenote.ops.logic import Cast
from cenote.ops.normalization import Moments
from cenote.ops.reduction import Max, Mean, Min
from cenote.spec import ALL_DTYPES, INT64, WIDE_FLOATS

# With more, a piece of rows outgrows the cache, and threads do better to share out the columns.
MAX_CHANNELS = 2048


def _squared_distance(x: Term, mean: Term) -> list[Term]:
    distance = x - mean
    return [distance * distance]


def _as_images(x: View, axes: Sequence[int]) -> View | None:
    """`x` as (images, pixels, channels), if those are its `axes` and it has few enough channels."""
    if not axes or not x.size or list(axes) != list(range(axes[0], axes[-1] + 1)):
        return None
    parts = x.shape[: axes[0]], x.shape[axes[0] : axes[-1] + 1], x.shape[axes[-1] + 1 :]
    images = x.reshape(tuple(map(math.prod, parts)))
    fits = images and images.has_dense_rows and 1 < images.shape[-1] <= MAX_CHANNELS
    return images if fits else None


@lowers(Moments, dtypes=WIDE_FLOATS)
def lower_moments(lowering: Lowering, node: Node) -> None:
    x = streamable(lowering, node.inputs[0])
    mean, variance = map(lowering.output, node.outputs)
    assert isinstance(node.op, Moments)
    if images := _as_images(x, node.op.axes):
        run_stages(
            lowering, ChannelMoments, images.shape[-1], {"x": images}, mean=mean, variance=variance
        )
        return
    reduce_views(lowering, Mean, [x], [mean])
    reduce_views(
        lowering, Mean, [x, mean], [variance], trace_formula(_squared_distance, [x.dtype] * 2)
    )


@lowers(Reduced, dtypes=ALL_DTYPES)
def lower_reduced(lowering: Lowering, node: Node) -> None:
    op, inputs = node.op, [streamable(lowering, value) for value in node.inputs]
    assert isinstance(op, Reduced)
    outputs = [lowering.output(value) for value in node.outputs]
    reduce_views(lowering, type(op.reduction), inputs, outputs, op.terms)


@lowers(ArgMax, ArgMin, dtypes=ALL_DTYPES)
def lower_arg_extremum(lowering: Lowering, node: Node) -> None:
    op, x, y = node.op, streamable(lowering, node.inputs[0]), node.output
    assert isinstance(op, ArgExtremum)
    best, size = lowering.temporary(y.shape, x.dtype), x.shape[op.axis]
    reduce_views(lowering, Max if isinstance(op, ArgMax) else Min, [x], [best])
    index = np.dtype(np.int32) if size < 2**31 else INT64  # narrower means more lanes
    positions = counted(lowering, size, index).reshaped((size, *[1] * (y.ndim - op.axis - 1)))
    tables = positions, listed(lowering, [-1 if op.last else size], index)
    formula = trace_formula(op.candidates, [x.dtype, x.dtype, index, index])
    found = lowering.temporary(y.shape, index)
    reduce_views(lowering, Max if op.last else Min, [x, best, *tables], [found], formula)
    map_views(lowering, Formula.single(Cast(INT64)), [found], [lowering.output(y)])
