"""Running a model on its device and on the reference, and finding where the two part."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cenote.graph import Graph, Node, Value
from cenote.runtime.eager import compile_graph
from cenote.runtime.model import Model, planner_of
from cenote.runtime.stages import StagedPlanner
from cenote.spec import Array, Spec, is_float


class Parting(NamedTuple):
    """The first node after which the two devices hold different values."""

    node: Node
    difference: float


class Comparison(NamedTuple):
    differences: dict[str, float]
    """By output name."""
    parting: Parting | None


def difference(actual: Array, expected: Array) -> float:
    """The largest error as a share of the largest value; for integers, the share that differ."""
    if actual.shape != expected.shape:  # as counts of boxes can
        return float("inf")
    if not is_float(expected.dtype):
        return np.count_nonzero(actual != expected) / max(expected.size, 1)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    differing = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    if not differing.any():
        return 0.0
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    with np.errstate(all="ignore"):
        share = float(np.abs(actual[differing] - expected[differing]).max() / largest)
    return float("inf") if np.isnan(share) else share


def _live_after(graph: Graph, index: int) -> list[Value]:
    """The values computed up to node `index` that something later still reads."""
    later = {x for node in graph.nodes[index + 1 :] for x in node.inputs} | set(graph.outputs)
    return [y for node in graph.nodes[: index + 1] for y in node.outputs if y in later]


def compare(model: Model, inputs: Sequence[Array], tolerance: float) -> Comparison:
    """Compare the outputs, and if one differs by more than `tolerance`, find the layer.

    The search cuts the graph short and compiles each part afresh. Asking one plan for every
    layer's result would stop its fusion, and hide the faults that fusion has.
    """
    planner = planner_of(model)
    arrays = planner.arrays(inputs)
    if isinstance(planner, StagedPlanner):  # there is no one graph to search
        reference = StagedPlanner(planner.source, "reference")
        pairs = zip(
            *(each.run(arrays, model.threads) for each in (planner, reference)), strict=True
        )
        shares = [difference(*map(np.asarray, pair)) for pair in pairs]
        return Comparison(dict(zip(model.output_names, shares, strict=True)), None)
    graph = planner.graph([Spec.of(x) for x in arrays])

    def differences(values: Sequence[Value]) -> list[float]:
        part = Graph(graph.inputs, values)
        runs = [
            compile_graph(part, d, model.threads).run(arrays) for d in (model.device, "reference")
        ]
        return list(map(difference, *runs))

    def worst_after(index: int) -> float:
        return max(differences(_live_after(graph, index)))

    found = dict(zip(model.output_names, differences(graph.outputs), strict=True))
    if max(found.values()) <= tolerance or not graph.nodes:
        return Comparison(found, None)
    cuts = range(len(graph.nodes) - 1)
    first = bisect.bisect_left(cuts, True, key=lambda index: worst_after(index) > tolerance)
    return Comparison(found, Parting(graph.nodes[first], worst_after(first)))
