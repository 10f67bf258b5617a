"""Where the tiles lie along one axis, and what each gives to each chunk of the results.

A tile starts at a multiple of the alignment, and its size leaves the remainder that the array's
does. Then every layer pads and rounds in the tile as it would in the whole.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from cenote.errors import ArgumentError
from cenote.jobs.tiles.probing import Prober
from cenote.jobs.tiles.reach import Obstacle, Reach, Track
from cenote.spec import Array, is_float
from cenote.window import ceil_div

# The model is also asked about the array's own size, up to this: a resize's table is as long.
MAX_ASKED = 1 << 20
# How many sizes to try, at least, for one that the model takes.
MIN_TRIES = 64


class Share(NamedTuple):
    """Some `cells` of a tile's result, and their `place` in a chunk."""

    tile: int
    cells: slice
    place: slice
    weights: Array | None = None


class Joining(NamedTuple):
    """How one result is put together along its axis `dim`: each chunk's size and shares."""

    dim: int
    sizes: list[int]
    shares: list[list[Share]]


class Cut(NamedTuple):
    tiles: list[slice]
    """They pass the array's end only where the model does not take its size."""
    results: list[Joining]


def cut_items(count: int, outputs: int) -> Cut:
    """A batch, an item at a time."""
    shares = [[Share(item, slice(0, 1), slice(0, 1))] for item in range(count)]
    return Cut([slice(i, i + 1) for i in range(count)], [Joining(0, [1] * count, shares)] * outputs)


def cut_axis(prober: Prober, axis: int, size: int, tile: int, overlap: int | None) -> Cut | None:
    """None if the axis goes to the model whole, as it is."""
    cutter = _Cutter(prober, axis, size)
    if size <= (cutter.fixed or tile):
        span = cutter.span(size)
        return None if span == size else cutter.single(span)
    return cutter.exact(tile) if overlap is None else cutter.blended(tile, overlap)


def _up(number: Fraction | int, unit: int, remainder: int = 0) -> int:
    """The least number from this one up that leaves the remainder."""
    whole = math.ceil(number)
    return whole + (remainder - whole) % unit


class _Cutter:
    def __init__(self, prober: Prober, axis: int, size: int) -> None:
        self.prober, self.axis, self.size = prober, axis, size
        self.fixed, self.usual = prober.fixed.get(axis), prober.reach(axis)

    def span(self, least: int) -> int:
        tries = max(2 * self.usual.alignment, MIN_TRIES)
        return self.fixed or self.prober.taken(self.axis, least, tries)

    def single(self, span: int) -> Cut:
        return self._joined([slice(0, span)], self._tracks(), _up(span, self._unit()), exact=True)

    def exact(self, tile: int) -> Cut:
        near = _up(self.usual.size, self.usual.alignment, self.size)
        reach = self.prober.reach(self.axis, self.span(near))
        if reach.obstacle:
            raise self._refusal(reach.obstacle)
        unit, tracks = reach.alignment, [track for track in reach.outputs if track]
        if len(tracks) < len(reach.outputs):
            raise self._no_image()
        pairs = list(zip(tracks, reach.shapes, strict=True))
        before = _up(max(track.before * track.step for track in tracks), unit)
        after = math.ceil(max(reach.size - (s[t.dim] - t.after) * t.step for t, s in pairs))
        end = _up(self.size, unit, reach.size)

        def span_for(core: int) -> int:
            return _up(max(before + core + after, reach.least, core), unit, end)

        core = self._core(tile, unit, self.fixed - before - after if self.fixed else None)
        span = self.fixed or span_for(core)
        if span >= end:
            return self.single(end)
        count = max(
            math.ceil((shape[t.dim] * t.step + end - reach.size) / core) for t, shape in pairs
        )
        shortest = self.fixed or span_for(unit)
        starts = [max(min(k * core - before, end - shortest), 0) for k in range(count)]
        # All have one size, so one plan, but for the last: it may have little left to do.
        starts[:-1] = [min(start, end - span) for start in starts[:-1]]
        tiles = [slice(start, min(start + span, end)) for start in starts]
        if not self.fixed:
            self._require_alike(reach, [span, end - starts[-1], reach.size + unit])
            if self.prober.takes(self.axis, own := min(end, _up(MAX_ASKED, unit, end))):
                self._require_alike(reach, [own])
        return self._joined(tiles, tracks, core, exact=True)

    def blended(self, tile: int, overlap: int) -> Cut:
        tracks, usual = self._tracks(), self.usual
        pairs = zip(tracks, usual.shapes, strict=True)
        # What layers without padding take off is no overlap.
        lost = max(math.ceil(max(usual.size - shape[t.dim] * t.step for t, shape in pairs)), 0)
        least = self._unit()
        room = self.fixed - overlap - lost if self.fixed else None
        unit = math.lcm(least, usual.alignment)
        unit = unit if unit <= (tile if room is None else room) else least
        core = self._core(tile, unit, room)
        span = self.span(_up(core + overlap + lost, least, self.size))
        if span >= self.size:
            return self.single(self.span(self.size))
        end = _up(self.size, least, span)
        starts = [*range(0, end - span, core), end - span]
        return self._joined([slice(a, a + span) for a in starts], tracks, core, exact=False)

    def _core(self, tile: int, unit: int, room: int | None) -> int:
        """How far apart the tiles are."""
        if room is None:
            return _up(tile, unit)
        if room < unit:
            raise ArgumentError(
                f"map_tiles: the model takes only {self.fixed} cells on axis {self.axis}, and "
                f"neighbouring tiles would have to share {self.usual.size - room}; "
                "pass a smaller overlap=, or export the model with free sizes"
            )
        return room // unit * unit

    def _tracks(self) -> list[Track]:
        """Where an obstacle hides the axis, it is taken to have kept its place."""
        tracks = []
        for track, shape in zip(self.usual.outputs, self.usual.shapes, strict=True):
            if track is None and (len(shape) != len(self.prober.shape) or shape[self.axis] < 2):
                raise self._no_image()
            tracks.append(track or Track(self.axis, Fraction(self.usual.size, shape[self.axis])))
        return tracks

    def _unit(self) -> int:
        return math.lcm(*(track.step.numerator for track in self._tracks()))

    def _require_alike(self, reach: Reach, sizes: Sequence[int]) -> None:
        for size in sizes:
            other = self.prober.reach(self.axis, size)
            if obstacle := other.obstacle or reach.differs_from(other):
                raise self._refusal(obstacle)

    def _refusal(self, obstacle: Obstacle) -> ArgumentError:
        self._tracks()  # if there is no image to blend either, that is the thing to say
        fix = "pass overlap=, such as overlap=64, to blend overlapping tiles instead"
        if not self.usual.obstacle and self.size % self.usual.alignment:
            fix += f", or make axis {self.axis} a multiple of {self.usual.alignment}"
        return ArgumentError(
            f"map_tiles: {obstacle}, so no halo makes the tiles equal one call; {fix}"
        )

    def _no_image(self) -> ArgumentError:
        cause = f": {self.usual.obstacle}" if self.usual.obstacle else ""
        return ArgumentError(
            f"map_tiles: an output does not keep axis {self.axis} of the input{cause}; "
            "use a model that gives images, or cenote.map_batches on tiles that you cut"
        )

    def _joined(self, tiles: list[slice], tracks: list[Track], core: int, *, exact: bool) -> Cut:
        graphs = [self.prober.graph({self.axis: tile.stop - tile.start}) for tile in tiles]
        spans, lengths = [], []
        for number, (dim, step, *_) in enumerate(tracks):
            starts = [int(tile.start / step) for tile in tiles]
            pairs = zip(starts, graphs, strict=True)
            spans.append([range(a, a + graph.outputs[number].shape[dim]) for a, graph in pairs])
            lengths.append(max(spans[-1][-1].stop - (tiles[-1].stop - self.size) // step, 0))
        chunks = [int(core / track.step) for track in tracks]
        count = len(tiles) if exact else max(map(ceil_div, lengths, chunks))
        results = []
        for number, track in enumerate(tracks):
            edges = [min(k * chunks[number], lengths[number]) for k in range(count)]
            bounds = list(map(range, edges, [*edges[1:], lengths[number]]))
            if exact:
                shares = [[_share(k, spans[number][k], at, at)] for k, at in enumerate(bounds)]
            else:
                mixes = is_float(graphs[0].outputs[number].dtype)
                shares = [_blend(spans[number], at, chunks[number], mixes=mixes) for at in bounds]
            results.append(Joining(track.dim, list(map(len, bounds)), shares))
        return Cut(tiles, results)


def _share(
    tile: int, span: range, chunk: range, part: range, weights: Array | None = None
) -> Share:
    cells, place = (slice(part.start - at.start, part.stop - at.start) for at in (span, chunk))
    return Share(tile, cells, place, weights)


def _blend(spans: Sequence[range], chunk: range, apart: int, *, mixes: bool) -> list[Share]:
    """A tile weighs the square of the distance from its edge. Labels go to the heaviest."""
    if not chunk:
        return [Share(0, slice(0, 0), slice(0, 0))]
    first = min(max((chunk.start - len(spans[0])) // apart, 0), len(spans) - 1)
    tiles = range(first, min(chunk.stop // apart + 2, len(spans)))
    at = np.arange(chunk.start, chunk.stop) + 0.5
    depths = [np.minimum(at - spans[tile].start, spans[tile].stop - at) for tile in tiles]
    weights = np.maximum(depths, 0) ** 2
    if not mixes:
        weights = np.arange(len(tiles))[:, None] == weights.argmax(0)
    shares = []
    for tile, row in zip(tiles, weights / weights.sum(0), strict=True):
        if len(used := np.flatnonzero(row)):
            kept = slice(int(used[0]), int(used[-1]) + 1)
            mixed = None if (row[kept] == 1).all() else row[kept].astype(np.float32)
            shares.append(_share(tile, spans[tile], chunk, chunk[kept], mixed))
    return shares
