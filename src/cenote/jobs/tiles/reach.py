"""Following one axis of a model's input through its graph.

Cut a tile out of a larger input, and each layer gets some cells wrong at either end, because it
sees padding where the input went on. Counting them gives the halo; the strides give the alignment.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from cenote.graph import Constant, Graph, Node, Value
from cenote.ops.convolution import Conv, ConvTranspose
from cenote.ops.elementwise import Elementwise
from cenote.ops.indexing import Gather, Search
from cenote.ops.linear import Linear, MatMul
from cenote.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from cenote.ops.pooling import MaxPoolWithIndices, MaxUnpool, Pool
from cenote.ops.quantized import ConvInteger
from cenote.ops.reduction import Reduction
from cenote.ops.resize import Resize, Sampling
from cenote.passes.expansion import expand
from cenote.window import Axis, PoolAxis, ceil_div

# A resize is periodic if it makes so many cells of at most this many, with no more drift than this.
MAX_PERIOD, MAX_DRIFT = 8, 1e-5

_LAYERS = Conv, ConvTranspose, ConvInteger, Pool, MaxUnpool, Resize, Linear, MatMul
_MOVES = Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
_FOLLOWED = (Elementwise, Reduction, Search, *_LAYERS, *_MOVES)

_WHOLE = "sees the whole image"
_PLACED = "depends on where in the image a cell is"
_SIZED = "depends on the size of the image"


class Track(NamedTuple):
    """Where the axis is in a value."""

    dim: int
    step: Fraction = Fraction(1)
    """The cells of the input that one of this value's stands for."""
    before: int = 0
    after: int = 0
    """How many cells at each end are wrong, if the input goes on there."""
    pooled_by: Axis | None = None
    """If the value holds a max's indices, which count from the tile's corner."""


class Obstacle(NamedTuple):
    node: Node
    why: str

    def __str__(self) -> str:
        name, op = self.node.name, self.node.op.name
        return f"layer {name!r} ({op}) {self.why}" if name else f"the model's {op} {self.why}"


class _NotLocalError(Exception):
    """Says why a node's results along the axis do not follow from their neighbourhood alone."""


class Reach:
    """What `graph` does along `axis` of its one input. It goes on past an obstacle where it can."""

    def __init__(self, graph: Graph, axis: int) -> None:
        graph = expand(graph, lambda node: isinstance(node.op, _FOLLOWED))
        self.size = graph.inputs[0].shape[axis]
        self.alignment = 1
        """Moving the input by this many cells moves every value by whole cells."""
        self.least = 1
        """A shorter tile would pad with reflections of wrong cells, or make a layer look global."""
        self.slides = False
        """Whether a window moves along the axis, as it does not along batch or channels."""
        self.obstacle: Obstacle | None = None
        self._tracks: dict[Value, Track] = {graph.inputs[0]: Track(axis)}
        self._geometry: list[tuple[Node, list[object]]] = []
        for node in graph.nodes:
            if any(x in self._tracks for x in node.inputs):
                self._visit(node)
        self.outputs = [self._tracks.get(y) for y in graph.outputs]
        self.shapes = [y.shape for y in graph.outputs]
        for y, track in zip(graph.outputs, self.outputs, strict=True):
            if y.node and track and track.pooled_by:
                self.obstacle = self.obstacle or Obstacle(y.node, _PLACED)

    def differs_from(self, other: Reach) -> Obstacle | None:
        """The first layer that does something else at the other's size than just go on longer."""
        for (node, mine), (_, theirs) in zip(self._geometry, other._geometry, strict=False):
            if mine != theirs:
                return Obstacle(node, _SIZED)
        shorter, longer = sorted((self._geometry, other._geometry), key=len)
        return Obstacle(longer[len(shorter)][0], _SIZED) if len(shorter) < len(longer) else None

    def _visit(self, node: Node) -> None:
        numbers = [x.key for x in node.inputs if type(x) is Constant and x.spec.size == 1]
        self._geometry.append((node, [node.op.name, *numbers]))
        try:
            track = self._follow(node)
        except _NotLocalError as error:
            self.obstacle = self.obstacle or Obstacle(node, str(error))
            return
        length = node.outputs[0].shape[track.dim]
        self._note(length - self.size / track.step)
        self._need(2 - length, track)
        self.alignment = math.lcm(self.alignment, track.step.numerator)
        self._tracks.update(dict.fromkeys(node.outputs, track))
        if isinstance(node.op, MaxPoolWithIndices):
            window = dict(zip(node.op.axes, node.op.window, strict=True)).get(track.dim)
            window = window if isinstance(window, Axis) else Axis.identity(1)
            self._tracks[node.outputs[1]] = track._replace(pooled_by=window)

    def _need(self, more: int, track: Track) -> None:
        """A tile must give this value at least so many cells more than it has now."""
        self.least = max(self.least, self.size + math.ceil(more * track.step))

    def _note(self, *facts: object) -> None:
        self._geometry[-1][1].extend(facts)

    def _follow(self, node: Node) -> Track:
        op, (x, *others) = node.op, node.inputs
        op = op.conv if isinstance(op, ConvInteger) else op
        tracks = [self._tracks.get(value) for value in node.inputs]
        if not isinstance(op, Transpose | MaxUnpool):
            _require(not any(track and track.pooled_by for track in tracks), _PLACED)
        if isinstance(op, Elementwise | Broadcast | Concat):
            joined = self._join(node)
            _require(not isinstance(op, Concat) or op.axis != joined.dim, _PLACED)
            return joined
        if isinstance(op, MaxUnpool):
            joined, window = self._join(node), tracks[1] and tracks[1].pooled_by
            if joined.dim not in op.axes:
                return joined
            if window is None:
                raise _NotLocalError(_PLACED)
            return self._spread(joined, window)
        if isinstance(op, Gather) and tracks[1] and not tracks[0]:  # a table of classes or colours
            return tracks[1]._replace(dim=tracks[1].dim + op.axis)
        track = tracks[0]
        if track is None or any(tracks[1:]):
            raise _NotLocalError(_WHOLE)
        dim = track.dim
        match op:
            case Conv() | ConvTranspose():
                _require(dim < x.ndim - 1, _WHOLE)
                move = self._slide if isinstance(op, Conv) else self._spread
                return move(track, op.window[dim - 1]) if dim else track
            case Pool() if dim in op.axes:
                return self._slide(track, op.window[op.axes.index(dim)])
            case Resize() if dim in op.axes:
                return self._resize(track, op.samplings[op.axes.index(dim)])
            case Pool() | Resize():
                return track
            case Reduction() | Search():
                _require(dim not in (op.axes if isinstance(op, Reduction) else [op.axis]), _WHOLE)
                return track
            case Linear() | MatMul():
                is_batched = others[0].ndim > 2 and dim < x.ndim - 2
                _require(dim < x.ndim - 1 and not is_batched, _WHOLE)
                return track._replace(dim=dim + max(others[0].ndim - x.ndim, 0))
            case Gather():
                _require(dim != op.axis, _PLACED)
                return track._replace(dim=dim + (others[0].ndim - 1) * (dim > op.axis))
            case Transpose():
                return track._replace(dim=op.order.index(dim))
            case Reshape():
                return self._reshape(track, x.shape, op.shape)
            case Slice():
                kept, size = op.ranges[dim], x.shape[dim]
                _require(kept.step > 0, _PLACED)
                return self._take(track, Axis(size, 1, kept.step, 1, -kept.start, 0, len(kept)))
            case Pad():
                return self._pad(track, x.shape[dim], op)
        raise _NotLocalError("may see the whole image")

    def _join(self, node: Node) -> Track:
        """Operands that are broadcast against each other."""
        shape, tracks = node.outputs[0].shape, []
        for x in node.inputs:
            if track := self._tracks.get(x):
                track = track._replace(dim=track.dim + len(shape) - x.ndim)
                if isinstance(node.op, Elementwise | Broadcast):
                    _require(x.shape[track.dim - len(shape)] == shape[track.dim], _WHOLE)
                tracks.append(track)
        dim, step, *_ = tracks[0]
        _require(all((track.dim, track.step) == (dim, step) for track in tracks), _PLACED)
        for x in node.inputs:
            if x not in self._tracks and ((1,) * len(shape) + x.shape)[dim - len(shape)] > 1:
                self.obstacle = self.obstacle or Obstacle(node, _PLACED)
        return Track(dim, step, max(t.before for t in tracks), max(t.after for t in tracks))

    def _slide(self, track: Track, axis: PoolAxis) -> Track:
        self.slides = True
        if not isinstance(axis, Axis) or (axis.size > 1 and axis == Axis.whole(axis.size)):
            raise _NotLocalError(_WHOLE)
        return self._take(track, axis)

    def _take(self, track: Track, axis: Axis) -> Track:
        self._note(axis.extent, axis.stride, axis.before)
        first = ceil_div(track.before + axis.before, axis.stride)
        last = (axis.size - track.after + axis.before - axis.extent) // axis.stride
        return Track(
            track.dim, track.step * axis.stride, max(first, 0), max(axis.length - 1 - last, 0)
        )

    def _spread(self, track: Track, axis: Axis) -> Track:
        """From windows to their cells, as a transposed convolution goes."""
        self.slides = True
        self._note(axis.extent, axis.stride, axis.before)
        first = (track.before - 1) * axis.stride - axis.before + axis.extent
        stop = (axis.length - track.after) * axis.stride - axis.before
        return Track(track.dim, track.step / axis.stride, max(first, 0), max(axis.size - stop, 0))

    def _resize(self, track: Track, sampling: Sampling) -> Track:
        self.slides = True
        ratio = Fraction(1 / sampling.scale).limit_denominator(MAX_PERIOD)
        if sampling.scale > 1:
            ratio = 1 / Fraction(sampling.scale).limit_denominator(MAX_PERIOD)
        cells, period = ratio.numerator, ratio.denominator
        at, taps = np.arange(sampling.length) * cells, sampling.positions().astype(np.int64)
        offsets = (taps[:, 0] if sampling.mode == "nearest" else sampling.centres()) - at / period
        drift = np.abs(offsets - np.resize(offsets[:period], len(offsets))).max(initial=0)
        _require(drift < MAX_DRIFT and sampling.size > 1, _SIZED)
        self._need(cells + 1 - sampling.size, track)
        self._note(ratio, *offsets[:period].round(4).tolist())
        lowest = int((taps[:, 0] * period - at).min())
        highest = int((taps[:, -1] * period - at).max())
        first = ((track.before - 1) * period - lowest) // cells + 1
        stop = ceil_div((sampling.size - track.after) * period - highest, cells)
        return Track(track.dim, track.step * ratio, max(first, 0), max(sampling.length - stop, 0))

    def _reshape(self, track: Track, old: tuple[int, ...], new: tuple[int, ...]) -> Track:
        """The axis may take in those after it, or be split, as in a pixel shuffle."""
        outer, size = math.prod(old[: track.dim]), old[track.dim]
        starts = (dim for dim in range(len(new)) if math.prod(new[:dim]) == outer)
        dims = [dim for dim in starts if (new[dim] == 1) == (size == 1)]
        _require(bool(dims), _WHOLE)
        track, length = track._replace(dim=dims[0]), new[dims[0]]
        if length % size == 0:
            ratio = length // size
            return Track(track.dim, track.step / ratio, track.before * ratio, track.after * ratio)
        _require(size % length == 0, _WHOLE)
        return self._take(track, Axis.padded(size, size // length, size // length))

    def _pad(self, track: Track, size: int, op: Pad) -> Track:
        before, after = op.pads[track.dim]
        _require(op.mode != "wrap" or not (before or after), _WHOLE)
        if op.mode == "reflect":
            self._need(max(before + track.after, after + track.before) + 1 - size, track)
        self._note(before)
        return track._replace(before=track.before + before, after=track.after + after)


def _require(condition: bool, why: str) -> None:
    if not condition:
        raise _NotLocalError(why)
