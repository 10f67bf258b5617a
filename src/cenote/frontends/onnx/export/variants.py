"""A source's graph in ONNX's ops, at enough sizes to tell what depends on them.

Graphs have fixed shapes, so the graph is spelled for three batch sizes. Wherever a constant
differs between them, it is a linear function of the batch size, and the file computes it.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from cenote.errors import CenoteError, UnsupportedError
from cenote.frontends.onnx.export.layers import spell_layer
from cenote.frontends.onnx.export.native import Native
from cenote.frontends.onnx.export.recurrent import spell_recurrences
from cenote.frontends.onnx.export.sizes import STEPS, generalised
from cenote.frontends.onnx.export.spellings import spell
from cenote.graph import Constant, Graph, Node, Source, Value, rewrite
from cenote.ops import Op, Term
from cenote.ops.movement import Broadcast, Reshape, Slice
from cenote.passes.constants import fold_constants
from cenote.passes.layout import sink_transposes
from cenote.spec import Array, Spec

# Primes, so that no reshape happens to do nothing at one of them.
BATCHES = (101, 103, 107)
# Where code is likeliest to do something else: at its corners, and at an even, larger size.
_CHECKED_BATCHES = (1, 2, 256)

# An input's number, and one of its axes.
Place: TypeAlias = tuple[int, int]

_Spelling = Callable[[Op, Sequence[Spec], Sequence[Term]], Sequence[Term] | None]


def _respell(graph: Graph, spelling: _Spelling) -> Graph:
    """Rewrite until nothing changes."""
    changed = False

    def rule(node: Node, inputs: tuple[Value, ...]) -> Sequence[Term] | None:
        nonlocal changed
        if isinstance(node.op, Native):
            return None
        results = spelling(node.op, [y.spec for y in node.outputs], inputs)
        changed |= results is not None
        return results

    graph = rewrite(graph, rule)
    return _respell(graph, spelling) if changed else graph


def _layer_or_parts(op: Op, specs: Sequence[Spec], xs: Sequence[Term]) -> Sequence[Term] | None:
    return spell_layer(op, specs, xs) or (None if spell(op, specs, xs) else op.expand(*xs))


def _spelled(graph: Graph) -> Graph:
    graph = spell_recurrences(fold_constants(graph))
    graph = _respell(sink_transposes(_respell(graph, _layer_or_parts)), spell)
    if lacking := Counter(node.op.name for node in graph.nodes if not isinstance(node.op, Native)):
        listed = ", ".join(f"{name} (×{count})" for name, count in lacking.items())
        raise UnsupportedError(f"save: these ops have no ONNX form: {listed}; leave them out")
    return graph


def _operands(graph: Graph) -> Iterator[Value]:
    return (x for values in (*(n.inputs for n in graph.nodes), graph.outputs) for x in values)


def _slopes(graphs: Sequence[Graph]) -> dict[Value, Array] | None:
    """How the first graph's constants grow with the batch; None if the graphs differ otherwise."""
    forms = [
        [(n.op.op_type, n.op.attributes) for n in g.nodes if isinstance(n.op, Native)]
        for g in graphs
    ]
    if any(form != forms[0] for form in forms):
        return None
    slopes = {}
    for values in zip(*map(_operands, graphs), strict=True):
        constants = [x for x in values if isinstance(x, Constant)]
        if len({x.key for x in constants}) <= 1:
            continue
        a, *others = (x.array() for x in constants)
        if any(x.shape != a.shape for x in others):
            return None
        if any(x.tobytes() != a.tobytes() for x in others):
            if len(others) != len(BATCHES) - 1:
                return None
            b, c = others
            slope = ((b.astype(float) - a) / (BATCHES[1] - BATCHES[0])).astype(a.dtype)
            lines = (a + slope * (batch - BATCHES[0]) for batch in BATCHES[1:])
            if a.dtype.kind not in "if" or not all(map(np.array_equal, lines, (b, c))):
                return None
            slopes[values[0]] = np.asarray(slope)
    return slopes


def _resized(specs: Sequence[Spec], axes: Collection[Place], size: int) -> list[Spec]:
    return [
        Spec(tuple(size if (index, axis) in axes else n for axis, n in enumerate(x.shape)), x.dtype)
        for index, x in enumerate(specs)
    ]


class Variants(NamedTuple):
    """One graph at several sizes: first the batches, if those are free, and then the others."""

    graphs: list[Graph]
    slopes: dict[Value, Array]

    @classmethod
    def of(cls, batches: list[Graph], others: list[Graph]) -> "Variants | None":
        graphs = generalised([*batches, *others]) if others else batches
        if any(_slopes([graphs[0], graph]) != {} for graph in graphs[len(batches) :]):
            return None
        slopes = _slopes(graphs[: len(batches)])
        return None if slopes is None else cls(graphs, slopes)


def _graph_for(source: Source, specs: Sequence[Spec]) -> Graph | None:
    """None for sizes that the model refuses, which its own code may do with any exception."""
    with contextlib.suppress(Exception):
        return source.graph(specs)
    return None


def _spelled_for(source: Source, sizes: Iterable[Sequence[Spec]]) -> list[Graph]:
    """The graphs for those of `sizes` that the source takes."""
    graphs = []
    for specs in sizes:
        with contextlib.suppress(CenoteError):
            if (graph := _graph_for(source, specs)) is not None:
                graphs.append(_spelled(graph))
    return graphs


def _holds_elsewhere(source: Source, example: Sequence[Spec], batch: Collection[Place]) -> bool:
    """Whether the code does the same at the example's batch size, and others, as at `BATCHES`.

    It need not: `squeeze()` drops a batch of 1, and `max(n - 1, 1)` has a corner there.
    """
    usual = [source.graph(_resized(example, batch, size)) for size in BATCHES[:2]]
    own = example[min(batch)[0]].shape[0]
    for size in {own, *_CHECKED_BATCHES}:
        graph = _graph_for(source, _resized(example, batch, size))
        if graph is not None and not _is_alike([graph, *usual], size):
            return False
    return True


def _is_alike(graphs: Sequence[Graph], size: int) -> bool:
    """Whether the first, for a batch of `size`, is what the other two would predict."""
    # A reshape is left out where it happens to change nothing.
    nodes = [[n for n in g.nodes if not isinstance(n.op, Reshape | Broadcast)] for g in graphs]
    outlines = [
        ([(type(n.op), [x.ndim for x in n.inputs]) for n in part], [y.ndim for y in graph.outputs])
        for part, graph in zip(nodes, graphs, strict=True)
    ]
    if any(outline != outlines[0] for outline in outlines):
        return False
    share = (size - BATCHES[0]) / (BATCHES[1] - BATCHES[0])
    lengths = (
        np.array([length for n in part if isinstance(n.op, Slice) for length in n.output.shape])
        for part in nodes
    )
    if not _is_in_line(lengths, share):  # `x[:128]` stops growing
        return False
    for values in zip(*([x for n in part for x in n.inputs] for part in nodes), strict=True):
        constants = [x for x in values if isinstance(x, Constant)]
        varies = len({x.key for x in constants}) > 1 and len({x.shape for x in constants}) == 1
        if varies and not _is_in_line((x.array() for x in constants), share):
            return False
    return True


def _is_in_line(arrays: Iterable[Array], share: float) -> bool:
    """Whether the first lies that far along the way from the second to the third."""
    own, first, second = (x.astype(float) for x in arrays)
    line = np.where(first == second, first, first + (second - first) * share)
    return np.allclose(own, line, 1e-4, 0, equal_nan=True)


def variants_of(
    source: Source, example: Sequence[Spec], batch: Collection[Place], others: Sequence[list[Place]]
) -> Variants:
    """Each of the sizes is left free if it can be, and else is the example's."""
    sizes = [_resized(example, batch, size) for size in BATCHES]
    batches = _spelled_for(source, sizes) if batch else []
    found = Variants.of(batches, []) if len(batches) == len(sizes) else None
    if found is None or not _holds_elsewhere(source, example, batch):
        batches, sizes = [_spelled(source.graph(example))], [list(example)]
        found = Variants(batches, {})
    probes: list[Graph] = []
    for places in others:
        index, axis = places[0]
        size = example[index].shape[axis]
        more = _spelled_for(source, (_resized(sizes[0], places, size + step) for step in STEPS))
        if len(more) > 1 and (wider := Variants.of(batches, probes + more)):
            found, probes = wider, probes + more
    return found
