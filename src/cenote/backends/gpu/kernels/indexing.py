"""Reading and writing by index: gathering, scattering, unpooling and resizing.

Each works on (outer, size, inner), where `size` is the axis or the plane that is indexed.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.gpu.dtypes import DTYPES, REALS, bundle, register
from cenote.backends.gpu.expressions import express
from cenote.backends.gpu.formulas import Ending
from cenote.backends.gpu.kernels.reduction import gathered, reduce
from cenote.backends.gpu.lowering import Check, Lowering, lanes_for, lowers
from cenote.backends.gpu.shader import Operand
from cenote.backends.gpu.sizes import divisor, free_all
from cenote.backends.gpu.templates import fill
from cenote.graph import Constant, Node, Value
from cenote.ops.arithmetic import Add
from cenote.ops.elementwise import Binary
from cenote.ops.indexing import Gather, GatherElements, Indexed, ScatterAdd, ScatterElements
from cenote.ops.logic import Cast
from cenote.ops.pooling import MaxUnpool, PlaneGather, PlaneOp, PlaneScatterAdd
from cenote.ops.reduction import Max, Min
from cenote.ops.resize import Resampling, Resize, ResizeGrad
from cenote.spec import FLOAT32, INT32, INT64, compute_dtype, is_float
from cenote.window import ceil_div

# Up to this many values for one place are added in a fixed order, at a cost of their square.
SORTED = 128


class Places(NamedTuple):
    """`indices` is (outer, length, inner), and points into (outer, size, inner)."""

    indices: View
    size: int
    length: int
    inner: int
    wraps: bool

    def emit(self, bound: range | None = None) -> tuple[str, Operand]:
        """`bound` is the part of `size` that the shader has, if that is not all."""
        bound = bound or range(self.size)
        widened = express(Cast(INT64), [("index", self.indices.dtype)], INT64)
        shape = free_all(SIZE=self.size, INNER=self.inner, FIRST=bound.start, KEPT=len(bound))
        shape["BY_PLANE"] = divisor("plane", self.length * self.inner)
        shape["BY_INNER"] = divisor("by_inner", self.inner)
        return fill("position", WIDENED=widened, WRAPS=self.wraps, **shape), Operand(self.indices)


def _gather(
    lowering: Lowering, x: View, places: Places, y: View, lanes: int, bound: range | None = None
) -> None:
    position, indices = places.emit(bound)
    resumes = bound is not None and bound.start > 0
    texts = [fill("gather", HEAD=bundle(x.dtype, lanes), RESUMES=resumes), position]
    lowering.produce("gather", Ending.into(y), lanes, texts, x=Operand(x, lanes), indices=indices)


def _scatter(
    lowering: Lowering,
    x: View,
    places: Places,
    y: View,
    combine: Binary | None,
    repeats: int,
    start: View | None = None,
) -> None:
    """`repeats` is how many values may be expected for one place. `y` starts as `start`, or 0."""
    heads, links = lowering.temporary(y.shape, INT32), lowering.temporary(x.shape, INT32)
    lowering.fill(-1, heads)
    position, indices = places.emit()
    lists = {"heads": Operand(heads, mode="swap"), "links": Operand(links, mode="write")}
    lowering.each("link", x.size, 1, [fill("scatter_link"), position], lists | {"indices": indices})
    dtype = compute_dtype(x.dtype)
    text = fill(
        "scatter_collect",
        CELL=register(dtype),
        START="start(at)" if start else f"{bundle(dtype, 1)}()",
        ADDED=express(combine or Add(), [("sum", dtype), ("value", dtype)], dtype),
        SUMS=combine is not None,
        SORTED=SORTED if is_float(dtype) else 0,
    )
    operands = {"x": Operand(x), "heads": Operand(heads), "links": Operand(links)}
    operands |= {"start": Operand(start)} if start else {}
    lowering.require_turns("scatter", repeats)
    usual = ceil_div(x.size, max(y.size, 1))
    turns = min(usual * min(usual, SORTED), max(repeats, 1))
    lowering.produce("scatter", Ending.into(y), 1, [text], turns, **operands)


@lowers(PlaneGather, PlaneScatterAdd, MaxUnpool, dtypes=DTYPES)
def lower_planes(lowering: Lowering, node: Node) -> None:
    op, views = node.op, [*map(lowering.view, node.inputs), lowering.output(node.output)]
    assert isinstance(op, PlaneOp)
    order, stop = gathered(op.axes, node.output.ndim)
    whole = views[0 if isinstance(op, PlaneGather) else 2]
    size, length = (math.prod(view.shape[axis] for axis in op.axes) for view in (whole, views[1]))
    views = [view.transpose(order) for view in views]
    for x, indices, y in lowering.bindings.boxes(views, range(stop - len(op.axes))):
        places = Places(indices, size, max(length, 1), math.prod(whole.shape[stop:]), wraps=False)
        if isinstance(op, PlaneGather):
            _gather(lowering, x, places, y, 1)
        else:
            _scatter(
                lowering, x, places, y, Add() if isinstance(op, PlaneScatterAdd) else None, SORTED
            )


def _along(indices: View, axis: int, whole: View, listed: View) -> Places:
    """Indices on an axis of `whole`, whose own axes stand in for that one in `listed`."""
    after = whole.shape[axis + 1 :]
    spread = indices.reshaped((*indices.shape, *[1] * len(after))).broadcast(listed.shape)
    wraps = indices.dtype.kind == "i"
    return Places(spread, whole.shape[axis], max(indices.size, 1), math.prod(after), wraps)


def _take(lowering: Lowering, x: View, indices: View, axis: int, y: View) -> None:
    for source, target in lowering.bindings.boxes([x, y], range(axis)):
        places = _along(indices, axis, source, target)
        lanes, listed = lanes_for(places.inner), range(axis, axis + len(indices.shape))
        _, bounds = lowering.bindings.cut([source], [axis]) or (axis, [range(places.size)])
        for part, spread in lowering.bindings.boxes([target, places.indices], listed):
            some = places._replace(indices=spread, length=math.prod(part.shape[i] for i in listed))
            for bound in bounds:
                _gather(lowering, source.along(axis, bound), some, part, lanes, bound)


def _check(lowering: Lowering, op: Indexed, value: Value, size: int) -> None:
    verify, indices = partial(op.checked, size=size), lowering.view(value)
    if isinstance(value, Constant):
        verify(value.array())
    elif indices.size:  # a shader cannot raise, so the extremes come back with the results
        for kind in (Min, Max):
            found = lowering.temporary((), indices.dtype)
            reduce(lowering, kind, [indices], Ending.into(found))
            lowering.checks.append(Check(found, verify))


@lowers(GatherElements, ScatterElements, dtypes=DTYPES)
def lower_elements(lowering: Lowering, node: Node) -> None:
    op, views = node.op, [*map(lowering.view, node.inputs), lowering.output(node.output)]
    assert isinstance(op, GatherElements | ScatterElements)
    size, inner = views[0].shape[op.axis], math.prod(views[0].shape[op.axis + 1 :])
    _check(lowering, op, node.inputs[1], size)
    for x, indices, *updates, y in lowering.bindings.boxes(views, range(op.axis)):
        length = indices.shape[op.axis]
        places = Places(indices, size, max(length, 1), inner, wraps=indices.dtype.kind == "i")
        if isinstance(op, GatherElements):
            _gather(lowering, x, places, y, 1)
        else:
            _scatter(lowering, updates[0], places, y, op.combine, length, start=x)


@lowers(Gather, ScatterAdd, dtypes=DTYPES)
def lower_indexed(lowering: Lowering, node: Node) -> None:
    op, (x, indices), y = node.op, map(lowering.view, node.inputs), lowering.output(node.output)
    assert isinstance(op, Gather | ScatterAdd)
    _check(lowering, op, node.inputs[1], (x if isinstance(op, Gather) else y).shape[op.axis])
    if isinstance(op, Gather):
        _take(lowering, x, indices, op.axis, y)
    else:
        _scatter(lowering, x, _along(indices, op.axis, y, x), y, Add(), indices.size)


@lowers(Resize, dtypes=DTYPES)
@lowers(ResizeGrad, dtypes=REALS)
def lower_resize(lowering: Lowering, node: Node) -> None:
    op, x, y = node.op, lowering.view(node.inputs[0]), lowering.output(node.output)
    assert isinstance(op, Resampling)
    if not x.size:
        lowering.fill(0, y)
        return
    copies, tables = isinstance(op, Resize) and op.is_nearest, op.tables()
    for table in tables:
        axis, cells = table.axis, lowering.table(table.indices.astype(INT32))
        shape = (*x.shape[:axis], len(table.indices), *x.shape[axis + 1 :])
        between = x.dtype if copies else FLOAT32
        result = y if table is tables[-1] else lowering.temporary(shape, between)
        if copies:
            _take(lowering, x, cells.reshaped(cells.shape[:1]), axis, result)
        else:
            weights = lowering.table(table.weights.astype(np.float32))
            _resample(lowering, x, cells, weights, axis, result)
        x = result
    lowering.copy(x, y)


def _resample(lowering: Lowering, x: View, cells: View, weights: View, axis: int, y: View) -> None:
    (length, taps), inner = cells.shape, math.prod(x.shape[axis + 1 :])
    lanes = lanes_for(inner)
    shape = free_all(SIZE=x.shape[axis], LENGTH=length, INNER=inner, TAPS=taps)
    shape |= {"BY_INNER": divisor("by_inner", inner), "BY_LENGTH": divisor("by_length", length)}
    text = fill("resample", HEAD=bundle(FLOAT32, lanes), LANES=lanes, **shape)
    for source, target in lowering.bindings.boxes([x, y], range(axis)):
        operands = {
            "x": Operand(source, lanes),
            "cells": Operand(cells),
            "weights": Operand(weights),
        }
        lowering.produce("resample", Ending.into(target), lanes, [text], taps, **operands)
