"""Every pooling op, exactly.

ONNX's own ops serve only where all runtimes agree on them: pads narrower than the kernel, and
no rounding up. Any other window is gathered cell by cell and reduced.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cenote.frontends.onnx.converters.operands import int64
from cenote.frontends.onnx.export.codes import has_codes
from cenote.frontends.onnx.export.native import native, native_all
from cenote.frontends.onnx.export.tables import computed, is_all
from cenote.frontends.onnx.export.windows import (
    counts_of,
    is_whole,
    pads_of,
    pooling_attributes,
    positions_of,
)
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.activation import Clip
from cenote.ops.arithmetic import Mod
from cenote.ops.base import inverse
from cenote.ops.indexing import ArgMax, Gather
from cenote.ops.logic import Not
from cenote.ops.movement import Slice
from cenote.ops.pooling import (
    AvgPool,
    ExtremumPool,
    MaxPool,
    MaxPoolWithIndices,
    MaxUnpool,
    ModePool,
    PlaneOp,
    Pool,
    SumPool,
)
from cenote.ops.reduction import Max, Min, Reduction, Sum, extreme
from cenote.sizes import most, span, surely
from cenote.spec import FLOAT32, FLOAT64, INT64, Spec, is_float
from cenote.window import Axis, plane_taps


def _plain(op: Pool, x: Term) -> dict[str, Any] | None:
    """The attributes with which ONNX's ops have the same windows, if there are any."""
    return pooling_attributes(op.window) if x.dtype == FLOAT32 and 1 <= len(op.axes) <= 3 else None


def _native(
    op_type: str, op: Pool, x: Term, *, indices: bool = False, **options: Any
) -> list[Term]:
    """ONNX's op on a tensor whose pooled axes are its last."""
    front = x.shape[: -len(op.axes)]
    leading = front if len(front) == 2 else (math.prod(front), 1)
    specs = [Spec((*leading, *op.lengths), dtype) for dtype in (x.dtype, INT64)[: 1 + indices]]
    results = native_all(op_type, specs, x.reshape((*leading, *op.sizes)), **options)
    return [y.reshape((*front, *op.lengths)) for y in results]


def _filled(x: Term, axis: int, positions: Term, fill: Any) -> Term:
    """`x` at `positions` along `axis`, and `fill` at those outside it."""
    inside = (positions >= 0) & (positions < x.shape[axis])
    cells = x.apply(Gather(axis), computed(positions.where(inside, 0)))
    mask = computed(inside.reshape((*inside.shape, *[1] * (x.ndim - axis - 1))))
    return cells if is_all(mask, 1) else cells.where(mask, fill)


def _gathered(op: Pool, x: Term, kind: type[Reduction], fill: Any) -> Term:
    for index, axis in zip(op.axes, op.window, strict=True):
        if is_whole(axis):
            x = x.apply(kind((index,)))
        elif not surely(tuple(axis), tuple(Axis.identity(axis.size))):
            shape = (*x.shape[:index], axis.length, *x.shape[index + 1 :])
            x = _filled(x, index, positions_of(axis), fill).apply(kind((index + 1,))).reshape(shape)
    return x


def _divisors(op: AvgPool) -> Term:
    """In float64, to broadcast against the result."""
    if op.divisor is not None:
        return Constant(np.zeros((), FLOAT64)).lift(op.divisor)
    counts = (counts_of(axis, op.count_padding) for axis in op.window)
    pairs = zip(op.axes, counts, strict=True)
    aligned = (n.reshape((n.spec.size, *[1] * (op.axes[-1] - index))) for index, n in pairs)
    return computed(functools.reduce(operator.mul, aligned))


def _averaging(op: Pool, x: Term) -> dict[str, Any] | None:
    options = _plain(op, x)
    if options and max(options["dilations"]) == 1:
        del options["dilations"]
    # Between codes ONNX Runtime swaps in an op that refuses the attribute, whatever its value.
    return None if options and "dilations" in options and has_codes(x) else options


def _over(op: Pool, x: Term, divisors: Term) -> Term:
    """Each window's sum over its divisor, none of which is 0."""
    if options := _averaging(op, x):
        (y,), taps = _native("AveragePool", op, x, count_include_pad=1, **options), op.taps
    else:
        y, taps = _gathered(op, x, Sum, 0), 1
    scale = computed((taps / divisors).astype(x.dtype))
    return y if is_all(scale, 1) else y * scale


def _total(op: Pool, x: Term) -> Term:
    return _over(op, x, Constant(np.ones(())))


def _average(op: AvgPool, x: Term, empty: float) -> Term:
    if op.divisor is None and (options := _averaging(op, x)):
        pads = pads_of(op.window)
        counted = op.count_padding and not surely(pads, (0,) * len(pads))
        # Pads that were widened to round up would be counted too.
        if not counted or surely(options.get("pads", pads), pads):
            return _native("AveragePool", op, x, count_include_pad=int(counted), **options)[0]
    divisors = _divisors(op)
    y = _over(op, x, divisors.lift(1).where(none := computed(divisors.equals(0)), divisors))
    return y if is_all(none, 0) else y.lift(empty).where(none, y)


def _without_nan(x: Term, fill: float) -> Term:
    return x.where(x.equals(x), fill) if is_float(x.dtype) else x


def _mean(op: AvgPool, x: Term) -> Term:
    empty = math.nan if op.skip_nan or op.empty_nan else 0
    if op.skip_nan and op.divisor is None:
        missing = _total(op, x.equals(x).apply(Not()).astype(x.dtype))
        counts = computed(_divisors(op).astype(x.dtype)) - missing
        return (_total(op, _without_nan(x, 0)) / counts).where(counts > 0.5, empty)
    return _average(op, _without_nan(x, 0) if op.skip_nan else x, empty)


def _extremum(op: ExtremumPool, x: Term) -> Term:
    worst = extreme(x.dtype, largest=not op.largest)
    if op.skip_nan and is_float(x.dtype):
        present = _total(op, x.equals(x).astype(x.dtype)) > 0.5
        y = _extremum(replace(op, skip_nan=False), _without_nan(x, worst))
        return y.where(present, math.nan)
    if (options := _plain(op, x)) is None:
        return _gathered(op, x, Max if op.largest else Min, worst)
    (y,) = _native("MaxPool", op, x if op.largest else -x, **options)
    return y if op.largest else -y


def _flat(x: Term, op: PlaneOp) -> Term:
    front = x.shape[: -len(op.axes)]
    return x.reshape((*front, math.prod(x.shape[len(front) :])))


def _cells(op: Pool, x: Term) -> tuple[Term, Term]:
    """Each window's cells as (..., window, tap), and which of them are in the input."""
    flat, taps = _flat(x, op), plane_taps(op.window)
    return _filled(flat, flat.ndim - 1, int64(taps), 0), Constant(taps >= 0)


def _with_indices(op: MaxPoolWithIndices, x: Term) -> list[Term]:
    if not op.skip_nan and (options := _plain(op, x)):
        y, indices = _native("MaxPool", op, x, indices=True, **options)
        return [y, indices.apply(Mod(), math.prod(op.sizes))]
    y = _extremum(MaxPool(op.window, op.axes, op.skip_nan), x)
    cells, real = _cells(op, x)
    found = cells.equals(y.reshape((*cells.shape[:-1], 1))) & real
    taps = plane_taps(op.window)
    first = found.astype(FLOAT32).apply(ArgMax(cells.ndim - 1))
    places = first + int64(np.arange(len(taps))[:, None] * taps.shape[1])
    return [y, int64(taps.ravel()).apply(Gather(0), places).reshape(y.shape)]


def _same(a: Term, b: Term) -> Term:
    """Equality in which all NaNs are one value."""
    same = a.equals(b)
    return same | (a.equals(a) | b.equals(b)).apply(Not()) if is_float(a.dtype) else same


def _mode(op: ModePool, x: Term, shape: Sequence[int]) -> Term:
    cells, real = _cells(op, x)
    last, taps = (cells.ndim - 1,), cells.shape[-1]
    voters = real.reshape((real.shape[0], 1, taps))
    others = cells.reshape((*cells.shape[:-1], 1, taps))
    same = _same(cells.reshape((*cells.shape, 1)), others) & voters
    votes = same.astype(FLOAT32).sum((cells.ndim,)).reshape(cells.shape)
    for label in op.voteless(x.dtype):
        votes = votes.lift(0).where(_same(cells, Constant(np.asarray(label))), votes)
    votes = votes.where(real, -1)
    ahead = votes.equals(votes.apply(Max(last)))  # all of a window that is only padding, which is 0
    if op.ties == "first":
        ahead &= ahead.astype(FLOAT32).apply(ArgMax(*last)).equals(int64(np.arange(taps)))
    largest = op.ties != "smallest"
    numbers = ahead & cells.equals(cells) if is_float(x.dtype) else ahead
    y = cells.where(numbers, extreme(x.dtype, largest=not largest))
    y = y.apply((Max if largest else Min)(last))
    if is_float(x.dtype):  # NaN is the largest value, which ONNX's reductions do not promise
        count, tied = (mask.astype(FLOAT32).sum(last) for mask in (numbers, ahead))
        y = y.where(count.equals(tied) if largest else count > 0, math.nan)
    return y.reshape(shape)


def _unpool(op: MaxUnpool, x: Term, indices: Term, shape: Sequence[int]) -> Term:
    """ONNX counts indices over the whole tensor. Those outside their plane go to a spare cell."""
    plane, x, indices = math.prod(op.sizes), _flat(x, op), _flat(indices, op)
    rows, width = math.prod(x.shape[:-1]), most(plane + 1, x.shape[-1])
    starts = native("Range", Spec((rows,), INT64), int64(0), int64(rows * width), int64(width))
    places = indices.where((indices >= 0) & (indices < plane), plane).reshape(
        (rows, 1, x.shape[-1])
    )
    operands = x.reshape(places.shape), places + starts.reshape((rows, 1, 1))
    spec = Spec((rows, 1, width), x.dtype)
    y = native("MaxUnpool", spec, *operands, int64(spec.shape), kernel_shape=(1,))
    return y.apply(Slice.along(spec.shape, 2, span(plane))).reshape(shape)


def _is_global(op: PlaneOp, x: Term) -> bool:
    """Whether one of ONNX's global ops does this. They take any size."""
    return (
        isinstance(op, AvgPool | MaxPool)
        and not (op.skip_nan or getattr(op, "divisor", None))
        and (x.dtype, x.ndim) == (FLOAT32, len(op.axes) + 2)
        and all(map(is_whole, op.window))
    )


def _planes_last(op: PlaneOp, y: Spec, x: Term, *others: Term) -> list[Term] | None:
    if isinstance(op, AvgPool | SumPool):
        x = x.astype(y.dtype if y.dtype.kind != "u" else INT64)
    elif x.dtype.itemsize < 8 and not is_float(x.dtype):  # runtimes lack most ops on these
        x = x.astype(FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)
    match op:
        case AvgPool() | MaxPool() if _is_global(op, x):
            op_type = "GlobalAveragePool" if isinstance(op, AvgPool) else "GlobalMaxPool"
            return [native(op_type, Spec(y.shape, x.dtype), x)]
        case AvgPool():
            return [_mean(op, x)]
        case SumPool() if is_float(x.dtype):
            return [_total(op, _without_nan(x, 0) if op.skip_nan else x)]
        case SumPool():
            return [_gathered(op, x, Sum, 0)]
        case ExtremumPool():
            return [_extremum(op, x)]
        case MaxPoolWithIndices():
            return _with_indices(op, x)
        case ModePool():
            return [_mode(op, x, y.shape)]
        case MaxUnpool():
            return [_unpool(op, x, others[0], y.shape)]
    return None


def _narrowed(y: Term, dtype: np.dtype[Any]) -> Term:
    if is_float(y.dtype) and not is_float(dtype):  # an empty window gave an infinity
        y = y.apply(Clip(extreme(dtype, largest=False) + 0, extreme(dtype, largest=True) + 0))
    return y.astype(dtype)


def pool(op: PlaneOp, specs: Sequence[Spec], inputs: Sequence[Term]) -> list[Term] | None:
    order = (*(axis for axis in range(inputs[0].ndim) if axis not in op.axes), *op.axes)
    spec = Spec(tuple(specs[0].shape[axis] for axis in order), specs[0].dtype)
    results = _planes_last(op.moved(inverse(order)), spec, *(x.transpose(order) for x in inputs))
    pairs = zip(results or (), specs, strict=False)
    return [_narrowed(y, spec.dtype).transpose(inverse(order)) for y, spec in pairs] or None
