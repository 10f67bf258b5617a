"""Pooling in which some cells are not data, spelled in the ordinary ops.

It takes NumPy and Dask arrays alike, so the functions and `cenote pool` share it.
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cenote.chunked import is_lazy
from cenote.errors import ArgumentError
from cenote.io.packing import held_by, marked
from cenote.ops import pooling as ops
from cenote.ops.reduction import extreme
from cenote.spec import FLOAT64, DType, Spec, compute_dtype, is_float
from cenote.window import Axis

Run: TypeAlias = Callable[[ops.Pool, Any], Sequence[Any]]

# A larger window may span chunks or slabs, and only the plain mean can be taken a piece at a time.
_MAX_ROUNDED_TAPS = 1 << 12


class Rules(NamedTuple):
    marks: tuple[float, ...] = ()
    """The values that are not data. The first stands for a missing result."""
    min_count: int | None = None
    """A window with fewer cells of data has no result. None is 1."""
    keep_dtype: bool = False
    """Round the means of integers back to their dtype."""
    prefers_nan: bool = False
    """Missing floats are NaN, as nothing would say what the mark means."""
    sums_nothing: bool = False
    """Without `min_count`, a sum of no data is 0, as in xarray."""

    def dtype(self, op: ops.Pool, x: Spec) -> DType:
        return x.dtype if self.keep_dtype else op.results([x])[0].dtype

    def mark(self, dtype: DType) -> float | None:
        """What a result of `dtype` holds where it is missing."""
        if is_float(dtype) and (self.prefers_nan or not self.marks):
            return math.nan
        return self.marks[0] if self.marks else None

    def marks_of_result(self, dtype: DType) -> tuple[float, ...]:
        mark = self.mark(dtype)
        return held_by(dtype, [] if mark is None else [mark, *filter(math.isnan, self.marks)])


def is_masked(x: Any) -> bool:
    return type(x) is not np.ndarray and np.ma.isMaskedArray(x._meta if is_lazy(x) else x)


def pool_present(op: ops.Pool, x: Any, rules: Rules, run: Run) -> Sequence[Any]:
    """The op's results from the cells that are data. A masked array's values are masked too."""
    masks = sys.modules["dask.array"].ma if is_lazy(x) else np.ma
    if rules.sums_nothing and rules.min_count is None and isinstance(op, ops.SumPool):
        rules = rules._replace(min_count=0)
    has_mask = is_masked(x)
    dtype = rules.dtype(op, Spec(x.shape, x.dtype.newbyteorder("=")))
    skips = getattr(op, "skip_nan", False) or rules.min_count is not None
    marks = (*rules.marks, math.nan) if skips and is_float(x.dtype) else rules.marks
    if not has_mask and not rules.marks and rules.min_count is None:
        return _as(dtype, op, x, run)
    if (
        not has_mask
        and marks
        and all(map(math.isnan, marks))
        and _can_skip_nan(op, rules.min_count)
    ):
        changes: dict[str, Any] = {"skip_nan": True}
        return run(replace(op, **changes), x)

    values = masks.getdata(x) if has_mask else x
    absent = marked(values, marks) | masks.getmaskarray(x) if has_mask else marked(x, marks)
    (counts,) = run(ops.SumPool(op.window, op.axes), ~absent)
    y, *indices = _pool_filled(op, values, absent, counts, marks, run)
    mark, least = rules.mark(dtype), 1 if rules.min_count is None else rules.min_count
    if isinstance(op, ops.AvgPool):
        y = _rounded(y, dtype, None if has_mask else mark)
    lacking = counts < (least if isinstance(op, ops.SumPool) else max(least, 1))
    indices = [np.where(lacking, -1, places) for places in indices]
    if mark is not None:
        y = np.where(lacking, dtype.type(mark), y)
    if has_mask:
        fill = getattr(x, "fill_value", None) if x.dtype == dtype else None
        return [masks.masked_array(y, lacking, fill_value=fill), *indices]
    if mark is None and math.prod(int(a.divisors(False).min()) for a in op.window) < least:
        raise ArgumentError(
            f"{op.name}: min_count={least} leaves windows with no result, which {dtype.name} "
            "cannot show; give nodata as well"
        )
    return [y, *indices]


def _as(dtype: DType, op: ops.Pool, x: Any, run: Run) -> Sequence[Any]:
    if not isinstance(op, ops.AvgPool) or is_float(dtype):
        return run(op, x)
    if op.divisor is None and op.taps <= _MAX_ROUNDED_TAPS:
        return run(ops.RoundedAvgPool(op.window, op.axes, op.count_padding), x)
    return [_rounded(run(op, x)[0], dtype, None)]


def _can_skip_nan(op: ops.Pool, min_count: int | None) -> bool:
    """Whether the op's own `skip_nan` gives the right result for a window with no data."""
    if isinstance(op, ops.SumPool):
        return min_count == 0
    is_mean = isinstance(op, ops.AvgPool) and op.divisor is None and not _counts_pads(op)
    return min_count in (None, 0, 1) and (is_mean or isinstance(op, ops.ExtremumPool))


def _counts_pads(op: ops.AvgPool) -> bool:
    return op.count_padding and any(isinstance(a, Axis) and a.before + a.after for a in op.window)


def _pool_filled(
    op: ops.Pool, x: Any, absent: Any, counts: Any, marks: Sequence[float], run: Run
) -> Sequence[Any]:
    """Absent cells get a value that changes nothing."""

    def filled(value: Any, dtype: DType = x.dtype) -> Any:
        return np.where(absent, dtype.type(value), x)

    if isinstance(op, ops.AvgPool):
        wide = compute_dtype(x.dtype) if is_float(x.dtype) else x.dtype
        (totals,) = run(ops.AvgPool(op.window, op.axes, divisor=op.divisor or 1), filled(0, wide))
        if op.divisor is not None:
            return [totals]
        if _counts_pads(op):
            counts = (
                counts + _divisors(op, counts) - _divisors(replace(op, count_padding=False), counts)
            )
        return [totals / np.maximum(counts, 1)]
    if isinstance(op, ops.ModePool):
        spare, wide = (marks[0], x.dtype) if marks else _spare_label(x.dtype)
        labels = filled(spare, wide)
        (modes,) = run(replace(op, ignore=(*op.ignore, spare)), labels)
        if op.ignore:  # such a label wins where there is no other, and absent cells never do
            (among_ignored,) = run(replace(op, ignore=(spare,)), labels)
            modes = np.where(marked(modes, (*op.ignore, spare)), among_ignored, modes)
        return [np.where(counts > 0, modes, wide.type(0)).astype(x.dtype.newbyteorder("="))]
    if isinstance(op, ops.SumPool | ops.LpPool):
        return run(op, filled(0))
    loser = extreme(x.dtype, largest=isinstance(op, ops.MinPool))
    y, *indices = run(op, filled(loser))
    if indices:  # where the data only ties with the filling, its first cell wins
        indices = [np.where(y == loser, run(op, ~absent)[1], indices[0])]
    return [y, *indices]


def _divisors(op: ops.AvgPool, like: Any) -> Any:
    if not is_lazy(like):
        return op.divisors(like.ndim)
    from cenote.chunked.windows import divisors

    return divisors(op, like)


def _spare_label(dtype: DType) -> tuple[float, DType]:
    """A value that no label has, and a dtype for it. 64-bit labels give up their largest."""
    if is_float(dtype):
        return float(np.finfo(FLOAT64).max), FLOAT64
    wide = np.dtype(f"{'u' if dtype.kind in 'ub' else 'i'}{min(2 * dtype.itemsize, 8)}")
    return np.iinfo(wide).max, wide


def _rounded(means: Any, dtype: DType, mark: float | None) -> Any:
    """`means` as `dtype`. One that comes out as the mark takes the next value, to remain data."""
    if is_float(dtype):
        y = means.astype(dtype)
        if mark is None or not math.isfinite(mark):
            return y
        beside = np.nextafter(dtype.type(mark), dtype.type(0 if mark else 1))
        return np.where(y == dtype.type(mark), beside, y)
    low, high = (int(extreme(dtype, largest=largest)) for largest in (False, True))
    # As floats, the largest 64-bit integers round up to one that would wrap around.
    top = float(high) if float(high) == high else math.nextafter(high, 0)
    y = np.clip(np.rint(means), float(low), top).astype(dtype)
    if mark is None:
        return y
    below = dtype.type(mark - 1 if mark > low else mark + 1)
    above = dtype.type(mark + 1 if mark < high else mark - 1)
    return np.where(y == dtype.type(mark), np.where(means < mark, below, above), y)
