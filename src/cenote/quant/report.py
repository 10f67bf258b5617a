"""What quantizing did to a model, and how that is measured."""

from __future__ import annotations

import math
import reprlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cenote.errors import ArgumentError
from cenote.graph import Graph, Node, Value
from cenote.ops.elementwise import Elementwise
from cenote.ops.quantized import Dequantize, Quantize
from cenote.quant.calibration import values_of
from cenote.quant.network import VIEWS, Key, Network, variables
from cenote.quant.placement import is_layer, rectified_sum
from cenote.quant.recipe import Recipe
from cenote.quant.samples import Samples
from cenote.spec import FLOAT32, Array, is_float
from cenote.support.tables import format_table

Metric: TypeAlias = Callable[[Any, Any], Any]

# Below either of these, `quantize` warns. PaddleOCR's recognisers misread most lines near 10 dB.
LEAST_SNR = 15
LEAST_METRIC = 0.9


class Layer(NamedTuple):
    """One convolution or matrix product."""

    name: str
    op: str
    snr: float
    """In decibels, after its activation, with the noise of all the layers before it."""
    reason: str | None
    """Why it was left in float, or None if it runs in integers."""


@dataclass(frozen=True)
class Report:
    """What `cenote.quantize` did. Printing it gives a table of the layers and a summary."""

    layers: tuple[Layer, ...]
    calibrated: int
    """The number of samples that set the scales."""
    held_out: int
    """The number of others, which the figures come from. If 0, they come from the former."""
    agreement: float | None
    """The share of top classes that are the float model's; None if the output has no classes."""
    snr: float
    """The signal-to-noise ratio of the noisiest output, in decibels."""
    float_bytes: int
    """The size of the float model's file, or of its weights if it has none."""
    int8_bytes: int
    """The size of the quantized model's file."""
    float_seconds: float
    """The best of a few calls on one sample."""
    int8_seconds: float
    """The same for the quantized model."""
    notes: tuple[str, ...]
    """Sizes that became fixed, ops left in float between layers, and how `max_drop` was met."""
    metric: float | None = None
    """The mean of what `metric` gave for those samples, or None without one."""
    warning: str | None = None
    """Why the model is not sound, or None if it is."""

    def __str__(self) -> str:
        rows = [("layer", "op", "SNR dB", "runs in")] + [
            (name, op, f"{snr:.1f}", f"float: {reason}" if reason else "int8")
            for name, op, snr, reason in self.layers
        ]
        table = format_table(rows, {"SNR dB"})
        before, after = self.float_bytes / 1e6, self.int8_bytes / 1e6
        slow, fast = self.float_seconds * 1e3, self.int8_seconds * 1e3
        basis = f"{self.held_out} others" if self.held_out else "the same, for want of more"
        counts_classes = self.agreement is not None and self.metric is None
        summary = {
            "samples": f"calibrated on {self.calibrated}, measured on {basis}",
            "size": f"{before:.3g} MB in float, {after:.3g} MB in int8",
            "speed": f"{slow:.3g} ms in float, {fast:.3g} ms in int8",
            "agreement": f"{self.agreement:.1%} of top classes" if counts_classes else "",
            "metric": "" if self.metric is None else f"{self.metric:.1%}",
            "output SNR": f"{self.snr:.1f} dB",
        }
        lines = [*summary.items(), *(("note", note) for note in self.notes)]
        lines.append(("WARNING", self.warning or ""))
        return "\n".join([table, "", *(f"{label:12}{text}" for label, text in lines if text)])


def decibels(signal: float, noise: float) -> float:
    if not noise or not signal:
        return -math.inf if noise else math.inf
    return 10 * (math.log10(signal) - math.log10(noise))


class Fidelity(NamedTuple):
    agreement: float | None
    snr: float
    metric: float | None

    @classmethod
    def of(
        cls, pairs: Iterable[tuple[Sequence[Array], Sequence[Array]]], metric: Metric | None = None
    ) -> Fidelity:
        """From each sample's float outputs and int8 outputs."""
        powers, same, total, scores = np.zeros(()), 0, 0, []
        for expected, found in pairs:
            both = list(zip(expected, found, strict=True))
            floats = [pair for pair in both if is_float(pair[0].dtype)]  # an index has no noise
            wide = [(a.astype(float), b) for a, b in floats or both]
            powers = powers + np.array([((a**2).sum(), ((a - b) ** 2).sum()) for a, b in wide])
            if (axis := _class_axis(expected[0])) is not None:
                matches = expected[0].argmax(axis) == found[0].argmax(axis)
                same, total = same + int(matches.sum()), total + matches.size
            if metric is not None:
                scores.append(_score(metric, expected, found))
        snr = min(decibels(*pair) for pair in powers)
        return cls(same / total if total else None, snr, fmean(scores) if scores else None)

    def complaint(self, max_drop: float | None) -> str | None:
        """Why the model should not be trusted. The user's metric knows better than the SNR."""
        advice = (
            "check that the samples are like the real inputs, and leave more in float with "
            "`max_drop` or `exclude`, or use the float model"
        )
        if self.metric is None and not self.snr >= LEAST_SNR:
            fault = (
                f"its outputs' SNR is {self.snr:.1f} dB, where {LEAST_SNR} is the least to trust"
            )
        elif self.metric is not None and self.metric < min(LEAST_METRIC, 1 - (max_drop or 0) / 100):
            fault = f"it scores {self.metric:.1%} by your metric"
        else:
            return None
        return f"the int8 model is not sound: {fault}; {advice}"


def _score(metric: Metric, expected: Sequence[Array], found: Sequence[Array]) -> float:
    """The outputs are passed as a model returns them: one array, or a tuple of several."""
    score = metric(*(ys[0] if len(ys) == 1 else tuple(ys) for ys in (expected, found)))
    number = np.asarray(score if isinstance(score, Real | np.ndarray | np.generic) else math.nan)
    if number.size != 1 or number.dtype.kind not in "buif" or not 0 <= number.item() <= 1:
        raise ArgumentError(
            f"quantize: metric returned {reprlib.repr(score)}; return one number from 0 to 1, "
            "where 1 or True says that the int8 outputs are as good as the float ones"
        )
    return float(number.item())


def _class_axis(y: Array) -> int | None:
    """Where scores lie: (N, classes), (N, steps, classes), or either with axes of 1 after it."""
    last = max((axis for axis in range(1, y.ndim) if y.shape[axis] > 1), default=None)
    return last if is_float(y.dtype) and y.size and last and (last == 1 or y.ndim == 3) else None


def activation_of(graph: Graph, layer: Node) -> list[Value]:
    """A layer's result, then its residual sum and ReLU, or the functions of it alone."""
    values = [layer.output]
    if nodes := rectified_sum(graph, layer.output):
        return values + [node.output for node in nodes]
    for node in graph.nodes[graph.nodes.index(layer) + 1 :]:
        if isinstance(node.op, Elementwise) and set(variables(node)) <= set(values):
            values += [node.output] * (node.output.spec == layer.output.spec)
    return values


def describe_layers(network: Network, recipe: Recipe, samples: Samples) -> tuple[Layer, ...]:
    layers = {network.keys[n.output]: n for n in network.base.nodes if is_layer(n)}
    ends: list[Key] = [network.keys[activation_of(network.base, n)[-1]] for n in layers.values()]

    def powers(graph: Graph) -> list[Value]:
        values, new, sums = values_of(graph), recipe.translate(graph), []
        for key in ends:
            signal = values[key].astype(FLOAT32)
            undo = signal.constant(1 / recipe.factors.get(key, np.ones(1, FLOAT32)))
            noise = new[values[key]].astype(FLOAT32) * undo - signal
            sums += [(y * y).sum(range(y.ndim)) for y in (signal, noise)]
        return sums

    totals = np.sum([[y.item() for y in ys] for ys in network.run(samples, powers)], axis=0)
    return tuple(
        Layer(key.name, str(node.op), decibels(*pair), recipe.placement.floats.get(key))
        for (key, node), pair in zip(layers.items(), totals.reshape(-1, 2), strict=True)
    )


def describe_islands(graph: Graph) -> list[str]:
    """A note of the float ops between integer ones, if there are any."""
    encoded = [node.inputs[0] for node in graph.nodes if isinstance(node.op, Quantize)]
    decoded, counts = set[Node | None](), Counter[str]()
    for node in Graph(graph.inputs, encoded).nodes:
        if isinstance(node.op, Dequantize) or any(x.node in decoded for x in node.inputs):
            decoded.add(node)
            if is_float(node.outputs[0].dtype) and not isinstance(node.op, (Dequantize, *VIEWS)):
                counts[node.op.name] += 1
    listed = ", ".join(f"{name} ×{count}" for name, count in counts.items())
    return [f"between integer layers, these run in float: {listed}"] if counts else []


def best_time(run: Callable[[], object]) -> float:
    """Seconds, from a few calls."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < 0.2 and len(times) < 20):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)
