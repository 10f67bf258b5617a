"""Ops that move elements and compute nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from cenote.ops.base import Op, Order, inverse
from cenote.ops.elementwise import broadcast
from cenote.sizes import hint, least, length_of, most, span
from cenote.spec import Array, Shape, Spec
from cenote.support.limits import require_memory
from cenote.window.bounds import MAX_EXCESS

if TYPE_CHECKING:
    from cenote.ops.term import Term


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    def infer(self, x: Spec) -> Spec:
        self.require(
            math.prod(self.shape) == x.size and all(size >= 0 for size in self.shape),
            f"shape={self.shape} does not hold the {x.size} elements of an input of shape "
            f"{x.shape}; use sizes whose product is {x.size}",
        )
        return Spec(self.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def gradient(self, dy: Term, y: Term, x: Term) -> Sequence[Term]:
        return (dy.reshape(x.shape),)


@dataclass(frozen=True)
class Transpose(Op):
    order: Order

    def infer(self, x: Spec) -> Spec:
        self.require(
            sorted(self.order) == list(range(x.ndim)),
            f"order={self.order} does not fit an input of shape {x.shape}; "
            f"name each of its {x.ndim} axes once",
        )
        return Spec(tuple(x.shape[axis] for axis in self.order), x.dtype)

    def reference(self, x: Array) -> Array:
        return x.transpose(self.order)

    def gradient(self, dy: Term, y: Term, x: Term) -> Sequence[Term]:
        return (dy.transpose(inverse(self.order)),)


@dataclass(frozen=True)
class Broadcast(Op):
    shape: Shape

    def infer(self, x: Spec) -> Spec:
        self.require(
            broadcast(self, [x.shape, self.shape]) == self.shape
            and all(size >= 0 for size in self.shape),
            f"an input of shape {x.shape} does not stretch to shape={self.shape}; "
            "only axes of size 1 can grow",
        )
        return Spec(self.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def gradient(self, dy: Term, y: Term, x: Term) -> Sequence[Term]:
        return (dy.sum_to(x.shape),)


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def infer(self, *inputs: Spec) -> Spec:
        self.require(inputs, "there is nothing to join; give at least one array")
        self.require_axes([self.axis], inputs[0])
        first, *others = ((x.ndim, x.shape[: self.axis], x.shape[self.axis + 1 :]) for x in inputs)
        if any(other != first for other in others):
            shapes = ", ".join(str(x.shape) for x in inputs)
            self.require(False, f"shapes {shapes} must be equal except on axis={self.axis}")
        _, before, after = first
        total = sum(x.shape[self.axis] for x in inputs)
        return Spec((*before, total, *after), self.common_dtype(*inputs))

    def reference(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def gradient(self, dy: Term, y: Term, *inputs: Term) -> Sequence[Term]:
        parts, start = [], 0
        for x in inputs:
            stop = start + x.shape[self.axis]
            parts.append(dy.apply(Slice.along(dy.shape, self.axis, span(start, stop))))
            start = stop
        return parts

    def moved(self, order: Order) -> Op:
        return Concat(order[self.axis])


def _as_slices(ranges: Sequence[range]) -> tuple[slice, ...]:
    return tuple(
        slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in ranges
    )


def _fits(ranges: Sequence[range], shape: Shape) -> bool:
    return len(ranges) == len(shape) and all(
        not r or (0 <= r[0] < size and 0 <= r[-1] < size)
        for r, size in zip(ranges, shape, strict=True)
    )


@dataclass(frozen=True)
class Slice(Op):
    """Keeps the positions in `ranges`, one range an axis. Steps may be negative."""

    ranges: tuple[range, ...]

    @classmethod
    def along(cls, shape: Shape, axis: int, kept: range) -> Slice:
        return cls(tuple(kept if i == axis else span(size) for i, size in enumerate(shape)))

    def infer(self, x: Spec) -> Spec:
        self.require(_fits(self.ranges, x.shape), f"{self.details()} lies outside {x.shape}")
        return Spec(tuple(map(length_of, self.ranges)), x.dtype)

    def reference(self, x: Array) -> Array:
        return x[_as_slices(self.ranges)]

    def gradient(self, dy: Term, y: Term, x: Term) -> Sequence[Term]:
        return (dy.apply(Embed(self.ranges, x.shape)),)

    def moved(self, order: Order) -> Op:
        return Slice(tuple(self.ranges[axis] for axis in inverse(order)))

    def details(self) -> str:
        return ", ".join(f"{r.start}:{r.stop}" + f":{r.step}" * (r.step != 1) for r in self.ranges)


@dataclass(frozen=True)
class Embed(Op):
    """Zeros of `shape` with the input at `ranges`: the adjoint of `Slice`."""

    ranges: tuple[range, ...]
    shape: Shape

    def infer(self, x: Spec) -> Spec:
        fits = _fits(self.ranges, self.shape) and tuple(map(length_of, self.ranges)) == x.shape
        self.require(fits, f"an input of shape {x.shape} does not fit {self.details()}")
        return Spec(self.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        y = np.zeros(self.shape, x.dtype)
        y[_as_slices(self.ranges)] = x
        return y

    def gradient(self, dy: Term, y: Term, x: Term) -> Sequence[Term]:
        return (dy.apply(Slice(self.ranges)),)


@dataclass(frozen=True)
class Pad(Op):
    """One (before, after) pair an axis. The modes are `numpy.pad`'s."""

    pads: tuple[tuple[int, int], ...]
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant"
    value: float = 0

    def __eq__(self, other: object) -> bool:
        # Plans are cached by op, and 0.0 == -0.0.
        same = isinstance(other, Pad) and repr(self.value) == repr(other.value)
        return same and vars(self) | {"value": 0} == vars(other) | {"value": 0}

    def infer(self, x: Spec) -> Spec:
        self.require(
            len(self.pads) == x.ndim and all(least(*pair) >= 0 for pair in self.pads),
            f"pads={self.pads} does not fit an input of shape {x.shape}; "
            "give one (before, after) pair of numbers from 0 up for each axis",
        )
        pairs = list(zip(x.shape, self.pads, strict=True))
        self.require(
            self.mode == "constant" or all(size or not any(pair) for size, pair in pairs),
            f"mode={self.mode!r} cannot extend an empty axis of shape {x.shape}; use 'constant'",
        )
        padded = Spec(tuple(size + sum(pair) for size, pair in pairs), x.dtype)
        if any(
            hint(most(*pair)) > MAX_EXCESS for pair in self.pads
        ):  # before tables are built for it
            require_memory(padded, "the padded array")
        return padded

    def reference(self, x: Array) -> Array:
        if self.mode != "constant":
            return np.pad(x, self.pads, self.mode) if x.ndim else x
        y = np.full(self.infer(Spec.of(x)).shape, self.value, x.dtype)
        y[_as_slices(self.interior(x.shape))] = x
        return y

    def interior(self, shape: Shape) -> tuple[range, ...]:
        """Where an input of `shape` lies in the result."""
        return tuple(span(b, b + n) for (b, _), n in zip(self.pads, shape, strict=True))

    def runs(self, axis: int, size: int) -> list[tuple[range, range]]:
        """One axis as (positions in the result, positions in the input) for each straight run.

        Where an edge is repeated, the input's range has length 1.
        """
        before, after = self.pads[axis]
        if self.mode == "constant":
            return [(span(before, before + size), span(size))]
        end = before + size
        if self.mode == "edge" or size == 1:
            sources = span(1), span(size), span(size - 1, size)
        elif self.mode == "reflect" and before < size and after < size:
            sources = span(before, 0, -1), span(size), span(size - 2, size - 2 - after, -1)
        elif self.mode == "wrap" and before <= size and after <= size:
            sources = span(size - before, size), span(size), span(after)
        else:
            return self._repeating_runs(before, size, after)
        targets = span(before), span(before, end), span(end, end + after)
        return [pair for pair in zip(targets, sources, strict=True) if pair[0]]

    def _repeating_runs(self, before: int, size: int, after: int) -> list[tuple[range, range]]:
        end = before + size
        runs, start, period = [], 0, self.period(size)
        while start < end + after:
            first = (start - before) % period
            source = range(first, size) if first < size else range(period - first, 0, -1)
            source = source[: end + after - start]
            runs.append((range(start, start + len(source)), source))
            start += len(source)
        return runs

    def period(self, size: int) -> int:
        """After how many cells a reflected or wrapped axis repeats."""
        return size if self.mode == "wrap" else most(2 * size - 2, 1)

    def gradient(self, dy: Term, y: Term, x: Term) -> Sequence[Term]:
        if self.mode == "constant":
            return (dy.apply(Slice(self.interior(x.shape))),)
        for axis, size in enumerate(x.shape):
            if not any(self.pads[axis]):
                continue
            shape = (*dy.shape[:axis], size, *dy.shape[axis + 1 :])
            parts = []
            for target, source in self.runs(axis, size):
                part = dy.apply(Slice.along(dy.shape, axis, target))
                part = part.sum([axis]) if length_of(source) < length_of(target) else part
                parts.append(part.apply(Embed(Slice.along(shape, axis, source).ranges, shape)))
            dy = sum(parts[1:], parts[0])
        return (dy,)

    def moved(self, order: Order) -> Op:
        return replace(self, pads=tuple(self.pads[axis] for axis in inverse(order)))
