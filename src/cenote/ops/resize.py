"""Resampling. Every mode comes to one table an axis: where to read, and with what weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from cenote.ops.base import Op, Order
from cenote.sizes import is_free, most
from cenote.spec import FLOAT64, Array, Shape, Spec, format_shape, is_float
from cenote.support.limits import require_memory

if TYPE_CHECKING:
    from cenote.ops.term import Term

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
Tie: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
# ONNX's names. "pytorch_nearest" is "asymmetric" by a rounded reciprocal, which moves some ties.
Coordinates: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
    "pytorch_nearest",
]
# A centre this close to the middle between two cells is a tie, but for rounding.
NEAR_TIE = 1e-6
# How many arrays of a table's size there are at once while it is made.
_TEMPORARIES = 8


def scaled_size(size: int, scale: float) -> int:
    """What PyTorch's `interpolate` makes of a size. A whole factor keeps to integer arithmetic."""
    return size * int(scale) if scale % 1 == 0 else math.floor(size * scale)


class Table(NamedTuple):
    """Along `axis`, `y[i] = sum(weights[i, t] * x[indices[i, t]] for t in taps)`.

    Both arrays are (length, taps) and read-only. Every index is inside the input. A tap of
    weight 0 only fills up its row, and adds nothing.
    """

    axis: int
    indices: Array
    weights: Array


class Sampling(NamedTuple):
    """How one axis goes from `size` cells to `length`. `scale` need not be their exact ratio."""

    size: int
    length: int
    scale: float
    mode: Mode = "nearest"
    coordinates: Coordinates = "half_pixel"
    tie: Tie = "round_prefer_floor"
    cubic: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    region: tuple[float, float] = (0.0, 1.0)

    def centres(self) -> Any:
        """Where each result lies in the input."""
        # Which neighbour is nearest at a tie turns on rounding, and the frameworks use float32.
        real: Any = np.float32 if self.mode == "nearest" else np.float64
        at, scale, last = np.arange(self.length, dtype=real), real(self.scale), self.size - 1
        match self.coordinates:
            case "tf_crop_and_resize":
                start, end = map(real, self.region)
                if self.length == 1:
                    return at + (start + end) * last / 2
                return start * last + at * (end - start) * last / (self.length - 1)
            case "half_pixel_symmetric":
                offset = self.size / 2 * (1 - self.length / (scale * self.size))
                return (offset + (at.astype(np.float64) + 0.5) / scale - 0.5).astype(real)
        return self.centre(at, scale, real(1 / self.scale), last, max(self.length - 1, 1))

    @property
    def has_plain_centres(self) -> bool:
        return self.coordinates not in ("tf_crop_and_resize", "half_pixel_symmetric")

    def centre(self, at: Any, scale: Any, reciprocal: Any, last: Any, steps: Any) -> Any:
        """`centres`, where they are plain, in any arithmetic: NumPy's or a kernel's."""
        match self.coordinates:
            case "asymmetric":
                return at / scale
            case "pytorch_nearest":
                return at * reciprocal
            case "tf_half_pixel_for_nn":
                return (at + 0.5) / scale
            case "align_corners":
                return at * last / steps
            case "pytorch_half_pixel" if self.length == 1:
                return at
        return (at + 0.5) / scale - 0.5

    @property
    def taps(self) -> int:
        if self.mode == "nearest":
            return 1
        return 2 * math.ceil((1 if self.mode == "linear" else 2) / self._squeeze)

    @property
    def _squeeze(self) -> float:
        """Antialiasing widens the filter by as much as the axis shrinks."""
        return min(self.scale, 1.0) if self.antialias else 1.0

    def positions(self) -> Array:
        """The cells that each result reads, as (length, taps). Some may lie outside the input."""
        centres = self.centres()[:, None]
        if self.mode == "nearest":
            return self._nearest(centres)
        return np.asarray(np.floor(centres) + np.arange(self.taps) - (self.taps // 2 - 1))

    def _nearest(self, centres: Array) -> Array:
        below = np.floor(centres)
        part = centres - below
        part[np.abs(part - 0.5) <= NEAR_TIE] = 0.5
        up = {"round_prefer_floor": part > 0.5, "round_prefer_ceil": part >= 0.5, "ceil": part > 0}
        return np.asarray(below + up.get(self.tie, 0))

    def _filter(self, distance: Array) -> Array:
        if self.mode == "linear":
            return np.asarray(np.maximum(1 - distance, 0))
        near, far = self._near(distance), self._far(distance)
        return np.where(distance < 1, near, np.where(distance < 2, far, 0))

    def _near(self, distance: Any) -> Any:
        return ((self.cubic + 2) * distance - (self.cubic + 3)) * distance * distance + 1

    def _far(self, distance: Any) -> Any:
        return self.cubic * (distance - 1) * (distance - 2) * (distance - 2)

    def plain_weights(self, part: Any) -> list[Any]:
        """Without antialiasing, for a centre that is `part` past a cell, in any arithmetic."""
        if self.mode == "linear":
            return [1 - part, part]
        return [self._far(1 + part), self._near(part), self._near(1 - part), self._far(2 - part)]


@functools.lru_cache(maxsize=64)
def _forward(sampling: Sampling) -> tuple[Array, Array]:
    require_memory(
        Spec((sampling.length, sampling.taps, _TEMPORARIES), FLOAT64), "a resize's table"
    )
    centres = sampling.centres()[:, None]
    positions, weights = sampling.positions(), np.ones(centres.shape)
    if sampling.mode != "nearest":
        weights = sampling._filter(np.abs(positions - centres) * sampling._squeeze)
        if sampling.exclude_outside:
            weights = np.where((positions >= 0) & (positions < sampling.size), weights, 0)
        totals = weights.sum(1, keepdims=True)
        weights = weights / np.where(totals == 0, 1, totals)
    return _frozen(np.clip(positions, 0, sampling.size - 1).astype(np.int64), weights)


@functools.lru_cache(maxsize=64)
def _transposed(sampling: Sampling) -> tuple[Array, Array]:
    indices, weights = _forward(sampling)
    rows, taps = np.nonzero(weights)
    pairs, slots = np.unique(indices[rows, taps] * sampling.length + rows, return_inverse=True)
    sources, readers = np.divmod(pairs, max(sampling.length, 1))
    columns = np.arange(len(pairs)) - np.searchsorted(sources, sources)
    shape = (sampling.size, columns.max(initial=0) + 1)
    table = np.zeros(shape, np.int64), np.zeros(shape)
    table[0][sources, 0] = readers  # so that the filling reads near the real taps
    table[0][:] = table[0][:, :1]
    table[0][sources, columns] = readers
    table[1][sources, columns] = np.bincount(slots, weights[rows, taps], len(pairs))
    return _frozen(*table)


def _frozen(indices: Array, weights: Array) -> tuple[Array, Array]:
    indices.flags.writeable = weights.flags.writeable = False
    return indices, weights


@dataclass(frozen=True)
class Resampling(Op):
    """Applies its `tables`, one after another. `samplings[i]` belongs to axis `axes[i]`."""

    samplings: tuple[Sampling, ...]
    axes: tuple[int, ...]

    def tables(self) -> list[Table]:
        raise NotImplementedError

    def _shape(self, x: Spec, sizes: Sequence[int], lengths: Sequence[int]) -> Shape:
        self.require_axes(self.axes, x)
        shape = list(x.shape)
        for axis, size, length in zip(self.axes, sizes, lengths, strict=True):
            self.require(shape[axis] == size, f"it takes {size} on axis {axis}, not {x.shape}")
            self.require(size > 0 or length == 0, f"axis {axis} of {x.shape} is empty")
            self.require(length >= 0, f"axis {axis} would get size {length}; use 0 or more")
            shape[axis] = length
        return tuple(shape)

    @property
    def sizes(self) -> Shape:
        return tuple(sampling.size for sampling in self.samplings)

    @property
    def lengths(self) -> Shape:
        return tuple(sampling.length for sampling in self.samplings)

    def reference(self, x: Array) -> Any:
        x = x.astype(np.float64)
        for axis, indices, weights in self.tables():
            columns = weights.T.reshape(*weights.T.shape, *[1] * (x.ndim - axis - 1))
            taps = zip(indices.T, columns, strict=True)
            x = np.sum([np.where(w != 0, x.take(at, axis) * w, 0) for at, w in taps], axis=0)
        return x

    def moved(self, order: Order) -> Op:
        return replace(self, axes=tuple(order[axis] for axis in self.axes))

    def details(self) -> str:
        modes = " ".join(dict.fromkeys(sampling.mode for sampling in self.samplings))
        return f"{modes} {format_shape(self.sizes)} to {format_shape(self.lengths)}"


@dataclass(frozen=True)
class Resize(Resampling):
    """Nearest-neighbour resizing only moves elements, so it takes any dtype."""

    @classmethod
    def upsampling(
        cls,
        shape: Shape,
        axes: Sequence[int],
        lengths: Sequence[int],
        mode: Mode = "nearest",
        *,
        align_corners: bool = False,
        scales: Sequence[float] | None = None,
    ) -> Resize:
        """PyTorch's `interpolate`. Pass `scales` if `lengths` came from a `scale_factor`."""
        smooth: Coordinates = "align_corners" if align_corners else "half_pixel"
        coordinates: Coordinates = "pytorch_nearest" if mode == "nearest" else smooth
        samplings = []
        for index, (axis, length) in enumerate(zip(axes, lengths, strict=True)):
            size = shape[axis]
            # PyTorch copies an unchanged axis. From a scale of 1.5 that is one cell, and no matter.
            grows = scales and is_free(size) and scales[index] >= 1.5 and mode != "cubic"
            given = grows or (scales and length != size)
            scale = scales[index] if scales and given else most(length, 1) / most(size, 1)
            samplings.append(Sampling(size, length, scale * 1.0, mode, coordinates, "floor"))
        return cls(tuple(samplings), tuple(axes))

    @property
    def is_nearest(self) -> bool:
        return all(sampling.mode == "nearest" for sampling in self.samplings)

    def tables(self) -> list[Table]:
        return [Table(a, *_forward(s)) for a, s in zip(self.axes, self.samplings, strict=True)]

    def infer(self, x: Spec) -> Spec:
        self.require(
            self.is_nearest or is_float(x.dtype),
            f"the input is {x.dtype}; cast it to a float dtype, or use mode 'nearest'",
        )
        resized = Spec(self._shape(x, self.sizes, self.lengths), x.dtype)
        require_memory(resized, "the resized array")  # before tables are built for it
        return resized

    def reference(self, x: Array) -> Any:
        if not self.is_nearest:
            return super().reference(x)
        for axis, indices, _ in self.tables():
            x = x.take(indices[:, 0], axis)
        return x

    def gradient(self, dy: Term, y: Term, x: Term) -> Sequence[Term]:
        return (dy.apply(ResizeGrad(self.samplings, self.axes)),)

    def flops(self, x: Spec) -> int:
        taps = 0 if self.is_nearest else sum(sampling.taps for sampling in self.samplings)
        return 2 * taps * self.infer(x).size


@dataclass(frozen=True)
class ResizeGrad(Resampling):
    """The adjoint of `Resize`. Its tables are the transposes, so it gathers and never scatters."""

    def tables(self) -> list[Table]:
        return [Table(a, *_transposed(s)) for a, s in zip(self.axes, self.samplings, strict=True)]

    def infer(self, dy: Spec) -> Spec:
        self.require(is_float(dy.dtype), f"the input is {dy.dtype}; cast it to a float dtype")
        return Spec(self._shape(dy, self.lengths, self.sizes), dy.dtype)

    def gradient(self, dx: Term, x: Term, dy: Term) -> Sequence[Term]:
        return (dx.apply(Resize(self.samplings, self.axes)),)

    def flops(self, dy: Spec) -> int:
        return 2 * sum(sampling.taps for sampling in self.samplings) * dy.size
