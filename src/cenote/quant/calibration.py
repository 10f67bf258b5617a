"""Two streaming passes over the samples: one for extremes and moments, one for histograms."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cenote.errors import ArgumentError
from cenote.graph import Constant, Graph, Value
from cenote.ops.activation import Clip, Relu
from cenote.ops.arithmetic import Maximum, Mod
from cenote.ops.indexing import Gather
from cenote.ops.pooling import AvgPool
from cenote.ops.reduction import Max, Mean, Min
from cenote.quant.network import TURN, VIEWS, Key, Network, array_of, keys_of
from cenote.quant.placement import Placement, origins_of, rectified_sum
from cenote.quant.ranges import BINS, METHODS, STEPS, Grid
from cenote.quant.samples import Samples
from cenote.quant.slopes import slopes_of
from cenote.spec import FLOAT32, INT64, Array

# About how many elements of one value a sample adds to its histogram.
MAX_COUNTED = 2**16
# What an element weighs at least, as a share of the mean of its value's.
LEAST_WEIGHT = 0.1
# Slopes take a backward pass, so only this many samples give them. All samples give the extremes.
SLOPE_SAMPLES = 32


class Moments:
    """Each channel's mean and variance, where all samples count alike (Welford's method)."""

    def __init__(self) -> None:
        self._count = 0
        self.mean: Array = np.zeros(())
        self.variance: Array = np.zeros(())

    @staticmethod
    def probe(y: Value) -> list[Value]:
        """What `add` takes of one sample."""
        mean = y.mean(range(y.ndim - 1))
        return [mean, ((centred := y - mean) * centred).mean(range(y.ndim - 1))]

    def add(self, mean: Array, variance: Array) -> None:
        self._count += 1
        share, step = 1 / self._count, mean.ravel().astype(np.float64) - self.mean
        self.mean = self.mean + share * step
        self.variance = (1 - share) * (self.variance + share * step**2) + share * variance.ravel()


class Survey(NamedTuple):
    lows: dict[Key, Array]
    highs: dict[Key, Array]
    moments: dict[Key, Moments]
    """Of each layer's result."""


def values_of(graph: Graph) -> dict[Key, Value]:
    """Each key's value as it was computed, before any view of it."""
    pairs = reversed(keys_of(graph).items())
    return {key: value for value, key in pairs}


def _telling_values(graph: Graph) -> dict[Key, Value]:
    """As `values_of`, but a term of a rectified sum goes no lower than can change the result."""
    values = values_of(graph)
    for key, x in values.items():
        if nodes := rectified_sum(graph, x):
            (other,) = (term for term in nodes[0].inputs if term is not x)
            values[key] = x.apply(Maximum(), -other.apply(Relu()))
    return values


def survey(
    network: Network,
    placement: Placement,
    by_channel: Collection[Key],
    averaged: Samples,
    others: Samples,
) -> Survey:
    """Extremes over all the samples, and moments over `averaged` alone."""
    ranged = [network.keys[y] for y in placement.measured]

    def extremes(graph: Graph) -> list[Value]:
        values = _telling_values(graph)
        return [
            values[key].apply(kind(tuple(range(values[key].ndim - (key in by_channel)))))
            for kind in (Min, Max)
            for key in ranged
        ]

    def with_moments(graph: Graph) -> list[Value]:
        layers = map(values_of(graph).__getitem__, placement.layers)
        return [*extremes(graph), *(moment for y in layers for moment in Moments.probe(y))]

    found = Survey({}, {}, {})
    slots: list[tuple[dict[Key, Array], Key, np.ufunc]] = []
    slots += [(found.lows, key, np.minimum) for key in ranged]
    slots += [(found.highs, key, np.maximum) for key in ranged]
    for samples, probe in ((averaged, with_moments), (others, extremes)):
        for results in network.run(samples, probe):
            for (table, key, merge), result in zip(slots, results, strict=False):
                flat = _finite(key, result)
                table[key] = merge(table[key], flat) if key in table else flat
            means, variances = results[len(slots) :: 2], results[len(slots) + 1 :: 2]
            for key, mean, variance in zip(placement.layers, means, variances, strict=False):
                found.moments.setdefault(key, Moments()).add(_finite(key, mean), variance)
    return found


def _finite(key: Key, result: Array) -> Array:
    if not np.isfinite(result).all():
        raise ArgumentError(
            f"quantize: {key.name!r} gives NaN or infinity on these samples; check the "
            "weights and the samples' scale, or exclude the layers around it"
        )
    return result.ravel().astype(np.float64)


def _telling_range(graph: Graph, x: Value, low: float, high: float) -> tuple[float, float]:
    """The range less the ends where what reads `x` is flat, as hardswish is below -3."""
    origins = origins_of(graph)
    curves = {x: np.linspace(low, high, BINS, dtype=FLOAT32)}
    for node in (y.node for y, origin in origins.items() if origin is x and y.node):
        if any(isinstance(c, Constant) and c.spec.size > 1 for c in node.inputs):
            return low, high
        operands = [curves[c] if c in curves else array_of(c).reshape(()) for c in node.inputs]
        (curves[node.output],) = node.op.evaluate(operands)
    read = [
        curve
        for y, curve in curves.items()
        if any(user is None or user.outputs[0] not in curves for user in graph.users[y])
    ]
    if not np.isfinite(read).all():
        return low, high
    slack = np.ptp(read, axis=1, keepdims=True) / STEPS / 8
    rises, falls = ((abs(read - np.array(read)[:, [end]]) > slack).any(0) for end in (0, -1))
    first, last = max(rises.argmax() - 1, 0), min(BINS - falls[::-1].argmax(), BINS - 1)
    return float(curves[x][first]), float(curves[x][last])


def _thinned(x: Value) -> Value:
    """Whole pixels at an even step, which is chosen so as to visit every column.

    Each sample starts one further on: some networks keep their largest values in one corner.
    """
    rows = x.reshape((x.spec.size // x.shape[-1], x.shape[-1])) if x.ndim else x.reshape((1, 1))
    step = max(x.spec.size // MAX_COUNTED, 1)
    while math.gcd(step, rows.shape[0]) > 1:
        step += 1
    chosen = Constant(np.arange(0, rows.shape[0], step, dtype=INT64)) + TURN
    return rows if step == 1 else rows.apply(Gather(0), chosen.apply(Mod(), rows.shape[0]))


def calibrate(
    network: Network,
    placement: Placement,
    found: Survey,
    factors: Mapping[Key, Array],
    samples: Samples,
    method: str,
) -> dict[Key, Grid]:
    """The codes of each value, once its channels are multiplied by `factors`."""
    leaders = {network.keys[y]: placement.leaders[network.keys[y]] for y in placement.measured}
    spans = dict.fromkeys(leaders.values(), (0.0, 0.0))
    for y, (key, leader) in zip(placement.measured, leaders.items(), strict=True):
        factor = factors.get(key, 1)
        low, high = (found.lows[key] * factor).min(), (found.highs[key] * factor).max()
        if key not in factors and not (y.node and isinstance(y.node.op, VIEWS)):
            low, high = _telling_range(network.base, y, low, high)
        spans[leader] = min(spans[leader][0], low), max(spans[leader][1], high)
    if method != "minmax":
        bins = {leader: Grid.covering(*span, BINS) for leader, span in spans.items()}
        counts = {leader: np.zeros(BINS + 1) for leader in spans}
        probe = _binning({key: bins[leader] for key, leader in leaders.items()}, factors)
        probe = _weighing(probe, list(leaders), factors) if method == "outputs" else probe
        samples = samples.partition(SLOPE_SAMPLES)[0] if method == "outputs" else samples
        for results in network.run(samples, probe):
            places, slopes = results[: len(leaders)], results[len(leaders) :]
            for leader, at, slope in itertools.zip_longest(leaders.values(), places, slopes):
                weights = None if slope is None else _weights(slope)
                counts[leader] += np.bincount(at.ravel(), weights, BINS + 1)
        for leader, (width, zero) in bins.items():
            spans[leader] = METHODS[method]((np.arange(BINS + 1) - zero) * width, counts[leader])
    _widen_averages(network, placement, spans)
    grids = {key: Grid.covering(*spans[leader]) for key, leader in placement.leaders.items()}
    return dict(_before_clamps(network, placement.layers, grids)) | grids


def _widen_averages(
    network: Network, placement: Placement, spans: dict[Key, tuple[float, float]]
) -> None:
    """An average of n codes moves in nths of a step, and ONNX Runtime refuses a far finer scale."""
    for node in network.base.nodes:
        if isinstance(node.op, AvgPool | Mean) and node.inputs[0] in network.keys:
            x, y = node.inputs[0], node.output
            source, result = (placement.leaders.get(network.keys[v]) for v in (x, y))
            if source and result and source != result:
                least = Grid.covering(*spans[source]).scale * STEPS * y.spec.size / x.spec.size
                low, high = spans[result]
                spans[result] = low, max(high, low + least)


def _before_clamps(
    network: Network, layers: Collection[Key], grids: Mapping[Key, Grid]
) -> Iterator[tuple[Key, Grid]]:
    """Other runtimes fuse a clamp into an integer layer only if saturation does all its work.

    Where a shared scale reaches past it, the layer rounds first, which changes no code.
    """
    for node in network.base.nodes:
        op, grid = node.op, grids.get(network.keys[node.outputs[0]])
        if grid and isinstance(op, Relu | Clip) and network.keys[node.inputs[0]] in layers:
            low, high = (op.low, op.high) if isinstance(op, Clip) else (0, math.inf)
            if low / grid.scale > 0.5 - grid.zero or high / grid.scale < STEPS - 0.5 - grid.zero:
                yield network.keys[node.inputs[0]], grid


def _binning(bins: Mapping[Key, Grid], factors: Mapping[Key, Array]) -> Callable[..., list[Value]]:
    def probe(graph: Graph) -> list[Value]:
        values, places = _telling_values(graph), []
        for key, (width, zero) in bins.items():
            gain = Constant(np.asarray(factors.get(key, 1) / width, FLOAT32))
            place = _thinned(values[key]) * gain + (zero + 0.5)
            places.append(place.apply(Clip(0, BINS)).astype(INT64))
        return places

    return probe


def _weighing(
    probe: Callable[..., list[Value]], keys: Sequence[Key], factors: Mapping[Key, Array]
) -> Callable[..., list[Value]]:
    """After what `probe` gives, the outputs' slopes at the elements that it counts."""

    def with_slopes(graph: Graph) -> list[Value]:
        values, slopes, thinned = values_of(graph), slopes_of(graph), []
        for key in keys:
            x = values[key]
            undo = Constant(np.asarray(1 / factors.get(key, 1), FLOAT32))
            thinned.append(_thinned(slopes[x]) * undo)
        return [*probe(graph), *thinned]

    return with_slopes


def _weights(slopes: Array) -> Array:
    """Where the outputs are flat they may not stay so, once clipping has moved an element far."""
    squares = np.square(slopes.ravel(), dtype=np.float64)
    mean = squares.mean()
    return squares + LEAST_WEIGHT * mean if 0 < mean < math.inf else np.full(len(squares), 1e-30)
