"""Ops that move, index and resample values."""

import functools
from typing import Any

import numpy as np

from cenote.graph import Constant, Value
from cenote.ops.arithmetic import Add, Maximum
from cenote.ops.free import Counting, Literal
from cenote.ops.indexing import Gather, GatherElements, Ravel, ScatterAdd, ScatterElements
from cenote.ops.logic import BitCast
from cenote.ops.movement import Broadcast, Concat, Embed, Pad, Reshape, Slice, Transpose
from cenote.ops.resize import Resize, ResizeGrad
from cenote.selftest.cases.table import Cases, case, makes
from cenote.selftest.drawing import Rng, random_array, random_ranges, random_shape
from cenote.spec import is_float


@makes(Reshape, Broadcast)
def _new_shape(kind: Any, rng: Rng, dtype: str) -> Cases:
    shape = (7, 3) if kind is Reshape else (2, 3, 5, 7)
    yield case(kind(shape), random_array(rng, (3, 1, 7), dtype), exact=True)


@makes(Transpose)
def _transpose(kind: Any, rng: Rng, dtype: str) -> Cases:
    for order in ((0, 2, 3, 1), (0, 3, 1, 2), (3, 1, 0, 2), (1, 0, 2, 3)):
        yield case(kind(order), random_array(rng, (2, 3, 37, 19), dtype), exact=True)


@makes(Slice, Embed)
def _strided(kind: Any, rng: Rng, dtype: str) -> Cases:
    for _ in range(4):
        shape = random_shape(rng, (3, 6, 37))[:3]
        ranges = random_ranges(rng, shape)
        if kind is Slice:
            yield case(Slice(ranges), random_array(rng, shape, dtype), exact=True)
        else:
            part = random_array(rng, tuple(map(len, ranges)), dtype)
            yield case(Embed(ranges, shape), part, exact=True)


@makes(Concat)
def _concat(kind: Any, rng: Rng, dtype: str) -> Cases:
    others = (3, 7)
    # Eleven parts are more than a shader is sure to be able to bind at once.
    for axis, sizes in ((0, (1, 2)), (1, (1, 2, 3) * 3 + (1, 1)), (2, (3, 17, 1))):
        shapes = [(*others[:axis], size, *others[axis:]) for size in sizes]
        yield case(kind(axis), *(random_array(rng, shape, dtype) for shape in shapes), exact=True)


@makes(Pad)
def _pad(kind: Any, rng: Rng, dtype: str) -> Cases:
    x = random_array(rng, (2, 5, 19), dtype)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case(kind(((0, 1), (7, 2), (1, 3)), mode, 1), x, exact=True)


@makes(Gather)
def _gather(kind: Any, rng: Rng, dtype: str) -> Cases:
    x, indices = random_array(rng, (5, 7, 21), dtype), rng.integers(-5, 5, (3, 9))
    for axis in range(3):
        yield case(lambda x, axis=axis: x.apply(kind(axis), Constant(indices)), x, exact=True)
    yield case(kind(1), x, indices, exact=True)


@makes(ScatterAdd)
def _scatter(kind: Any, rng: Rng, dtype: str) -> Cases:
    for axis, shape in ((0, (3, 9, 21)), (1, (2, 3, 9, 5))):
        yield case(kind(axis, 6), random_array(rng, shape, dtype), rng.integers(-6, 6, (3, 9)))


@makes(GatherElements)
def _gather_elements(kind: Any, rng: Rng, dtype: str) -> Cases:
    x = random_array(rng, (5, 7, 21), dtype)
    for axis, shape in ((0, (9, 7, 21)), (2, (5, 7, 3))):
        yield case(kind(axis), x, rng.integers(-5, 5, shape), exact=True)
    rows = rng.integers(0, 7, (5, 9, 1), np.int32)
    yield case(lambda x, rows: x.apply(kind(1), rows.broadcast_to((5, 9, 21))), x, rows, exact=True)


@makes(ScatterElements)
def _scatter_elements(kind: Any, rng: Rng, dtype: str) -> Cases:
    def by_rows(op: Any, x: Value, rows: Value, updates: Value) -> Value:
        return x.apply(op, rows.broadcast_to(updates.shape), updates)

    x, updates = random_array(rng, (3, 4, 21), dtype), random_array(rng, (3, 6, 21), dtype)
    cells, rows = rng.integers(-4, 4, (3, 6, 21)), rng.integers(-4, 4, (3, 6, 1))
    for first, second in ((None, Add()), (Maximum(), None)):
        yield case(kind(1, first), x, cells, updates)
        yield case(functools.partial(by_rows, kind(1, second)), x, rows, updates)


@makes(Ravel)
def _ravel(kind: Any, rng: Rng, dtype: str) -> Cases:
    indices = rng.integers(0 if dtype.startswith("u") else -5, 5, (3, 37, 2))
    whole = np.dtype("int64" if is_float(np.dtype(dtype)) else dtype)  # where it is composed
    yield case(lambda x: x.astype(whole).apply(kind(1, (7, 5))), indices.astype(dtype))


@makes(BitCast)
def _bit_cast(kind: Any, rng: Rng, dtype: str) -> Cases:
    x = random_array(rng, (3, 37), dtype)
    yield case(kind(np.dtype(f"i{x.itemsize}")), x)


@makes(Resize, ResizeGrad)
def _resize(kind: Any, rng: Rng, dtype: str) -> Cases:
    modes: Any = ("nearest", "linear", "cubic") if is_float(np.dtype(dtype)) else ("nearest",)
    for mode in modes:
        for axes, lengths in (((1, 2), (10, 14)), ((2, 3), (4, 33))):
            shape = (2, 5, 7, 19)
            op = Resize.upsampling(shape, axes, lengths, mode)
            x = random_array(rng, shape, dtype)
            if kind is Resize:
                yield case(op, x, exact=mode == "nearest")
            else:
                dy = random_array(rng, op.evaluate([x])[0].shape, dtype)
                yield case(ResizeGrad(op.samplings, op.axes), dy)


@makes(Counting, Literal)
def _from_sizes(kind: Any, rng: Rng, dtype: str) -> Cases:
    op = Counting(5000) if kind is Counting else Literal((3, -1, 70, 0, 2, 9), (2, 3))
    yield case(op, np.zeros((), dtype), exact=True)
