"""What happens between stages: branches, loops, lists of arrays, and cutting a table to its count.

These functions only choose, count and copy. A body is a function that runs stages of its own.
Each returns its results in a tuple.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from cenote.errors import ArgumentError
from cenote.spec import INT64, Array, Spec

Body: TypeAlias = Callable[..., Sequence[Any]]
Results: TypeAlias = tuple[Any, ...]


def first_rows(table: Array, count: Array) -> Results:
    return (table[: count.item()],)


def filled_like(x: Array, *, value: Array) -> Results:
    return (np.full(x.shape, value, value.dtype),)


def concat(*parts: Array, axis: int) -> Results:
    return (np.concatenate([x for x in parts if x.size] or parts, axis, casting="no"),)


def branch(then_branch: Body, else_branch: Body, condition: Array) -> Results:
    return tuple(then_branch() if condition.item() else else_branch())


def loop(
    body: Body,
    trips: Array | None = None,
    going: Array | None = None,
    *carried: Any,
    unscanned: Sequence[Spec],
) -> Results:
    """`unscanned` is what each scanned result is if the body never runs."""
    scanned: list[list[Array]] = [[] for _ in unscanned]
    going = np.array(True) if going is None else going
    for trip in itertools.count() if trips is None else range(trips.item()):
        if not going.item():
            break
        going, *results = body(np.array(trip, INT64), going, *carried)
        carried = tuple(results[: len(carried)])
        for items, item in zip(scanned, results[len(carried) :], strict=True):
            items.append(item)
    return (*carried, *map(_stacked, scanned, unscanned))


def _stacked(items: Sequence[Array], otherwise: Spec) -> Array:
    return np.stack(items) if items else np.empty(*otherwise)


def scan(
    body: Body,
    *inputs: Array,
    reads: Sequence[tuple[int, int]],
    writes: Sequence[tuple[int, int]],
    unscanned: Sequence[Spec],
) -> Results:
    """`reads` and `writes` have an axis and a direction, 1 or -1, for each scanned array."""
    count = len(inputs) - len(reads)
    state = inputs[:count]
    rows = [
        np.moveaxis(x, axis, 0)[::step]
        for x, (axis, step) in zip(inputs[count:], reads, strict=True)
    ]
    if len(lengths := {len(x) for x in rows}) > 1:
        raise ArgumentError(f"it scans inputs of lengths {sorted(lengths)}; give them one length")
    scanned: list[list[Array]] = [[] for _ in writes]
    for position in range(len(rows[0])):
        results = body(*state, *(x[position, ...] for x in rows))
        state = tuple(results[:count])
        for items, item in zip(scanned, results[count:], strict=True):
            items.append(item)
    stacks = [
        np.moveaxis(_stacked(items[::step], spec), 0, axis).copy()
        for items, spec, (axis, step) in zip(scanned, unscanned, writes, strict=True)
    ]
    return (*state, *stacks)


def scan_batch(body: Body, lengths: Array | None, *inputs: Array, **options: Any) -> Results:
    """Opset 8's form, in which every array has a batch axis first."""
    if lengths is not None and (lengths != inputs[-1].shape[1]).any():
        raise ArgumentError("sequence_lens is shorter than the input; export with opset 9 or later")
    items = [scan(body, *(x[i, ...] for x in inputs), **options) for i in range(len(inputs[0]))]
    return tuple(map(np.stack, zip(*items, strict=True)))


def map_items(body: Body, *inputs: Array | list[Array], results: int) -> Results:
    lists = [x if isinstance(x, list) else [x] * len(inputs[0]) for x in inputs]
    rows = [body(*items) for items in zip(*lists, strict=True)]
    return tuple([row[index] for row in rows] for index in range(results))


def position_in(length: int, position: int, room: int = 0) -> int:
    if not -length <= position < length + room:
        raise ArgumentError(f"position {position} is outside a sequence of {length} tensors")
    return position + length if position < 0 else position


def pieces_of(size: int, split: int | Sequence[int]) -> list[range]:
    """An axis in pieces of one length, or of each length in a list."""
    lengths = split if isinstance(split, Sequence) else [split] * -(-size // max(split, 1))
    edges = list(itertools.accumulate(lengths, initial=0))
    if min(lengths, default=0) < 0 or edges[-1] < size or (lengths is split and edges[-1] > size):
        raise ArgumentError(f"split={split} does not add up to an axis of size {size}")
    return [range(start, min(stop, size)) for start, stop in itertools.pairwise(edges)]


def drops_axis(split: int | Sequence[int], keepdims: int) -> bool:
    """ONNX says only with no `split`, but PyTorch's `unbind` gives 1, as ONNX Runtime allows."""
    return not keepdims and not isinstance(split, Sequence) and split == 1


def listed(*items: Array) -> Results:
    return (list(items),)


def length_of(items: list[Array]) -> Results:
    return (np.array(len(items), INT64),)


def item_at(items: list[Array], position: Array) -> Results:
    return (items[position_in(len(items), position.item())],)


def inserted(items: list[Array], item: Array, position: Array | None = None) -> Results:
    at = len(items) if position is None else position_in(len(items), position.item(), room=1)
    return ([*items[:at], item, *items[at:]],)


def erased(items: list[Array], position: Array | None = None) -> Results:
    at = position_in(len(items), -1 if position is None else position.item())
    return (items[:at] + items[at + 1 :],)


def split_up(x: Array, split: Array | None = None, *, axis: int, keepdims: int) -> Results:
    lengths = 1 if split is None else split.tolist()
    pieces, is_dropped = pieces_of(x.shape[axis], lengths), drops_axis(lengths, keepdims)
    return ([np.asarray(x.take(piece[0] if is_dropped else piece, axis)) for piece in pieces],)


def joined(items: list[Array], *, axis: int, new_axis: int) -> Results:
    return (np.stack(items, axis),) if new_axis else concat(*items, axis=axis)
