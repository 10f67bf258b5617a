"""Reshaping, broadcasting and slicing. A size goes unsaid wherever ONNX allows it."""

from cenote.frontends.onnx.converters.operands import int64
from cenote.frontends.onnx.export.native import native
from cenote.ops import Term
from cenote.ops.movement import Slice
from cenote.sizes import (
    any_free,
    bounds,
    clamped_parts,
    hint,
    is_free,
    length_of,
    plainest,
    sliced,
    surely,
)
from cenote.spec import Spec

_PAST_THE_END, _BEFORE_THE_START = 2**63 - 1, -(2**63)


def spell_reshape(y: Spec, x: Term) -> Term:
    sizes = list(map(plainest, y.shape))
    free = [axis for axis, size in enumerate(sizes) if is_free(size)]
    may_be_empty = [axis for axis, size in enumerate(sizes) if bounds(size)[0] < 1]
    if len(free) == 1 and may_be_empty in ([], free):
        sizes[free[0]] = -1
    elif may_be_empty:  # where a 0 must be a size, and -1 could be any
        return native("Reshape", y, x, int64(sizes), allowzero=1)
    elif free:
        copied = [
            axis for axis in free if surely(y.shape[axis : axis + 1], x.shape[axis : axis + 1])
        ]
        others = [axis for axis in free if axis not in copied]
        for axis in copied:
            sizes[axis] = 0
        if len(others) == 1:
            sizes[others[0]] = -1
    return native("Reshape", y, x, int64(sizes))


def spell_broadcast(y: Spec, x: Term) -> Term:
    pairs = zip((1,) * (y.ndim - x.ndim) + x.shape, y.shape, strict=True)
    sizes = [1 if surely(old, new) else plainest(new) for old, new in pairs]
    return native("Expand", y, x, int64(sizes))


def _written_as(end: int, size: int) -> list[int]:
    """The numbers from which clamping to an axis of `size` may have given this end."""
    parts = [end, *clamped_parts(end)]
    return [n for part in parts for n in map(plainest, (part, part - size)) if not is_free(n)]


def _ends(kept: range, size: int) -> tuple[int, int]:
    """As numbers from the start or from the end if they are such, which ONNX clamps as we do."""
    step, length = kept.step, length_of(kept)
    if surely(length, 0):
        return 0, 0
    if not any_free(map(plainest, (kept.start, kept.stop))) and kept.stop >= 0:
        return hint(kept.start), hint(kept.stop)
    # Going backwards from before the start, ONNX keeps the first element and Python none.
    starts = [n for n in _written_as(kept.start, size) if step > 0 or -n <= bounds(size)[0]]
    stops = [_PAST_THE_END if step > 0 else _BEFORE_THE_START, *_written_as(kept.stop, size)]
    for start in starts:
        for stop in stops:
            same = sliced(size, slice(start, stop, step))
            if surely((same.start, length_of(same)), (kept.start, length)):
                return start, stop
    if kept.start < 0 or (kept.stop < 0 if step > 0 else kept.stop >= size):
        return 0, 0  # it is empty, and ONNX would count these from the other end
    return plainest(kept.start), plainest(kept.stop if step > 0 else kept.stop - size)


def spell_slice(op: Slice, y: Spec, x: Term) -> Term:
    rows = [
        (*_ends(kept, size), axis, kept.step)
        for axis, (kept, size) in enumerate(zip(op.ranges, x.shape, strict=True))
        if not surely((kept.start, kept.step, length_of(kept)), (0, 1, size))
    ]
    return native("Slice", y, x, *map(int64, zip(*rows, strict=True))) if rows else x
