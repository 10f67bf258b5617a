"""Pooling and convolution of Dask arrays: choose the result's chunks, and read what each needs."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from cenote.chunked.blocks import convolve_block, pool_block, unpool_block
from cenote.chunked.grid import Grid, edges_of, width
from cenote.ops import Op
from cenote.ops.convolution import Convolution, ConvTranspose
from cenote.ops.pooling import AvgPool, ExtremumPool, MaxUnpool, Pool, SumPool
from cenote.spec import FLOAT64, Array, Spec, is_float
from cenote.window import Axis, Part, Window
from cenote.window.chunks import (
    Run,
    follow,
    follow_regular,
    follow_transposed,
    shares,
    spans_chunks,
)

# How many partial results one task combines. More would hold more of them in memory at once.
FAN_IN = 4


def lazy(x: Any) -> Any:
    return da.asarray(x)


def pool(op: Pool, x: Any, device: str) -> list[Any]:
    if x.size == 0:
        return _from_nothing(op, x)
    long = _long_axes(op, x)
    if not long or isinstance(op, ExtremumPool):
        return _pool(op, x, long, device)
    (spec,) = op.results([_spec(x)])
    # Partial sums are added in float64, so that many chunks lose no more than one would.
    exact = not is_float(x.dtype) and (isinstance(op, SumPool) or x.dtype.itemsize < 8)
    assert isinstance(op, SumPool | AvgPool)
    summing = SumPool(op.window, op.axes, op.skip_nan)
    (total,) = _pool(summing, x if exact else x.astype(FLOAT64), long, device)
    if isinstance(op, AvgPool):
        counts = op.divisor or divisors(op, total)
        if op.skip_nan and op.divisor is None and is_float(x.dtype):
            counts = counts - _pool(summing, da.isnan(x), long, device)[0]
            counts = da.where(counts == 0, np.nan, counts)
        total = total / counts
    return [total.astype(spec.dtype)]


def _long_axes(op: Pool, x: Any) -> set[int]:
    """The axes whose windows are better reduced a chunk at a time, as in global pooling."""
    if not isinstance(op, ExtremumPool | SumPool | AvgPool):
        return set()
    edges = edges_of(x)
    long = {i for i, axis in zip(op.axes, op.window, strict=True) if spans_chunks(axis, edges[i])}
    return long if long and all(axis.divisors(False).all() for axis in op.window) else set()


def _pool(op: Pool, x: Any, long: set[int], device: str) -> list[Any]:
    grid, window = Grid(op.name, [x], repr(op), device), dict(zip(op.axes, op.window, strict=True))
    # Along each axis, for each chunk of the result, the parts whose results combine into it.
    cuts: list[Sequence[Sequence[Part | Run]]] = []
    for index, edges in enumerate(edges_of(x)):
        axis = window.get(index, Axis.padded(edges[-1], 1))
        cuts.append(shares(axis, edges) if index in long else [[p] for p in follow(axis, edges)])

    def partial(parts: Sequence[Part | Run]) -> Task:
        cells = grid.read(x, [part.cells for part in parts])
        return Task(None, pool_block, op, [parts[index] for index in op.axes], device, cells)

    def combined(tasks: Sequence[Task]) -> Task | TaskRef:
        if len(tasks) == 1:
            return tasks[0]
        step = -(-len(tasks) // FAN_IN)
        branches = (combined(tasks[start : start + step]) for start in range(0, len(tasks), step))
        return Task(None, _combine, op, *(grid.add("partial", tuple, task) for task in branches))

    blocks = [
        combined([partial(parts) for parts in itertools.product(*choice)])
        for choice in itertools.product(*cuts)
    ]
    chunks = [[width(parts[0].windows) for parts in cut] for cut in cuts]
    return grid.build(blocks, [(chunks, spec.dtype) for spec in op.results([_spec(x)])])


def _combine(op: Pool, *partials: Sequence[Array]) -> list[Array]:
    function = op.chooser if isinstance(op, ExtremumPool) else np.add
    with np.errstate(all="ignore"):
        return [functools.reduce(function, (values for (values,) in partials))]


def divisors(op: AvgPool, total: Any) -> Any:
    """`op.divisors`, lazily: the table is as large as a plane of the result."""
    factors = []
    for index, axis in zip(op.axes, op.window, strict=True):
        counts = axis.divisors(op.count_padding).astype(FLOAT64)
        trailing = [None] * (total.ndim - index - 1)
        factors.append(da.from_array(counts, (total.chunks[index],))[:, *trailing])
    return functools.reduce(operator.mul, factors)


def unpool(op: MaxUnpool, window: Window | None, x: Any, indices: Any, device: str) -> list[Any]:
    """Without the `window` that was pooled, an index may point anywhere, so planes stay whole."""
    (spec,) = op.results([_spec(x), _spec(indices)])
    if x.size == 0:
        return [da.zeros(spec.shape, dtype=spec.dtype, chunks=-1)]
    edges = edges_of(x)
    cuts = [follow_regular(Axis.padded(e[-1], 1), e) for e in edges]
    if window is None:
        pairs = zip(op.axes, op.sizes, strict=True)
        window = tuple(Axis.whole(size)._replace(length=x.shape[index]) for index, size in pairs)
    for index, axis in zip(op.axes, window, strict=True):
        cuts[index] = follow_transposed(axis, edges[index] if axis.kernel < axis.size else ())
    grid, blocks = Grid(op.name, [x, indices], repr(op), window, device), []
    for parts in itertools.product(*cuts):
        boxes = (grid.read(array, [part.windows for part in parts]) for array in (x, indices))
        planar = [parts[index] for index in op.axes]
        blocks.append(Task(None, unpool_block, op, window, planar, device, *boxes))
    return grid.build(blocks, [([[width(p.cells) for p in cut] for cut in cuts], spec.dtype)])


def convolve(op: Convolution, x: Any, weights: Sequence[Array], device: str) -> Any:
    """Channels are last, and are gathered into one chunk. `weights` is the weight and any bias."""
    (spec,) = op.results([_spec(x), *map(_spec, weights)])
    if x.size == 0:
        return _from_nothing(op, x, *weights)[0]
    transposed = isinstance(op, ConvTranspose)
    window = (Axis.padded(len(x), 1), *op.window)
    cuts = list(map(follow_transposed if transposed else follow_regular, window, edges_of(x)))
    weights = [np.array(array) for array in weights]  # as they are now, not when it is computed
    grid, blocks = Grid(op.name, [x], repr(op), weights, device), []
    shared = grid.share(weights)
    for parts in itertools.product(*cuts):
        box = [part.windows if transposed else part.cells for part in parts]
        cells = grid.read(x, [*box, slice(0, x.shape[-1])])
        blocks.append(Task(None, convolve_block, op, parts[1:], device, cells, shared))
    chunks = [[width(p.cells if transposed else p.windows) for p in cut] for cut in cuts]
    return grid.build(blocks, [([*chunks, spec.shape[-1:]], spec.dtype)])[0]


def sliding_windows(x: Any, window: Window, axes: Sequence[int]) -> Any:
    extents = [axis.extent for axis in window]
    view = da.lib.stride_tricks.sliding_window_view(x, extents, tuple(axes))
    strides = {index: axis.stride for index, axis in zip(axes, window, strict=True)}
    steps = [*map(strides.get, range(x.ndim)), *(axis.dilation for axis in window)]
    return view[tuple(slice(None, None, step) for step in steps)]


def _spec(x: Any) -> Spec:
    return Spec(x.shape, x.dtype.newbyteorder("="))


def _from_nothing(op: Op, x: Any, *others: Array) -> list[Any]:
    """An empty input has no chunks to read; its windows, if any, lie in the padding."""
    return [da.from_array(y, -1) for y in op.evaluate([np.empty(*_spec(x)), *others])]
