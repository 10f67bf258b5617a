"""The float model as the quantizer sees it: one graph a shape, whose values have lasting names."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cenote.backends import Executable, WeightStore, get_backend
from cenote.errors import ArgumentError, UnsupportedError
from cenote.graph import Constant, Graph, Input, Node, Value, rewrite
from cenote.ops import quantized
from cenote.ops.movement import Reshape, Transpose
from cenote.ops.normalization import BatchNorm
from cenote.passes import simplify
from cenote.passes.integers import to_integers
from cenote.quant.idle import Idle, may_be_idle
from cenote.quant.samples import Samples, Specs
from cenote.runtime.model import Model, planner_of
from cenote.sizes import any_free
from cenote.spec import INT64, Array, Spec

# Which of these a graph needs depends on its sizes, so their results go by their operands' keys.
VIEWS = (Reshape, Transpose, Idle)
_SIZES = "sizes"
# In `Network.run`, how many samples came before.
TURN = Input(Spec((), INT64), "turn")


class Key(NamedTuple):
    """Names one value in the graphs of every input shape."""

    name: str
    op: str
    number: int


def keys_of(graph: Graph) -> dict[Value, Key]:
    keys: dict[Value, Key] = {x: Key(x.name, "input", 0) for x in graph.inputs}
    seen = Counter[tuple[str, str]]()
    for node in graph.nodes:
        # How much of what follows from sizes alone is folded depends on whether they are free.
        kind = node.op.name if any(keys[x].op != _SIZES for x in variables(node)) else _SIZES
        for y in node.outputs:
            if isinstance(node.op, VIEWS) and node.inputs[0] in keys:
                keys[y] = keys[node.inputs[0]]
            else:
                seen[node.name, kind] += 1
                keys[y] = Key(node.name, kind, seen[node.name, kind])
    return keys


def _of_data(keys: dict[Value, Key]) -> set[Key]:
    return {key for key in keys.values() if key.op != _SIZES}


def variables(node: Node) -> list[Value]:
    return [x for x in node.inputs if not isinstance(x, Constant)]


def maker(y: Value) -> Node:
    assert y.node is not None
    return y.node


def array_of(value: Value) -> Array:
    assert isinstance(value, Constant)
    return value.array()


class Groups:
    """Disjoint sets of keys. A key that was never joined is a set by itself."""

    def __init__(self) -> None:
        self._parents: dict[Key, Key] = {}

    def leader(self, key: Key) -> Key:
        while key in self._parents:
            key = self._parents[key]
        return key

    def join(self, a: Key, b: Key) -> None:
        if (a := self.leader(a)) != (b := self.leader(b)):
            self._parents[b] = a


class Network:
    """`base` is the graph for the first sample. Every decision is made on it."""

    def __init__(self, model: Model, specs: Specs) -> None:
        planner = planner_of(model)
        self.source, self._threads = planner.source, model.threads
        # With the model's own store, its weights are not packed a second time.
        self._weights: WeightStore = (
            planner.weights if model.device == "cpu" else weakref.WeakValueDictionary()
        )
        self._simplified = functools.cache(self._simplify)
        self.base = self._simplified(specs)
        self.keys = keys_of(self.base)

    def _simplify(self, specs: Specs) -> Graph:
        graph = self.source.graph(specs)
        if any(type(node.op).__module__ == quantized.__name__ for node in graph.nodes):
            raise ArgumentError(
                "quantize: the model is already quantized; pass the float model that it came from"
            )
        return simplify(graph, lambda node: not isinstance(node.op, BatchNorm))

    def _marked(self, graph: Graph) -> Graph:
        """With free sizes, a graph has the steps that the samples' size made needless."""
        keys, known = keys_of(graph), {key[:2] for key in self.keys.values()}

        def rule(node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
            key = keys[node.outputs[0]]
            is_idle = key.op != _SIZES and key[:2] not in known and may_be_idle(node)
            return [inputs[0].apply(Idle(node.op))] if is_idle else None

        return rewrite(graph, rule)

    def graph(self, specs: Specs) -> Graph:
        is_free = any(any_free(x.shape) for x in specs)
        graph = self._marked(self._simplify(specs)) if is_free else self._simplified(specs)
        if _of_data(keys_of(graph)) != _of_data(self.keys):
            if is_free:
                raise UnsupportedError("the layers that were calibrated hold only for that size")
            given, known = (", ".join(str(x.spec) for x in g.inputs) for g in (graph, self.base))
            raise UnsupportedError(
                f"quantize: the model has other layers for {given} than for {known}; "
                "use samples of one size"
            )
        return graph

    def compile(self, graph: Graph) -> Executable:
        return get_backend("cpu").compile(to_integers(graph), self._threads, self._weights)

    def run(
        self, samples: Samples, probe: Callable[[Graph], Sequence[Value]]
    ) -> Iterator[Sequence[Array]]:
        """For each sample, in the order of `by_shape`, the values that `probe` derives.

        They may depend on `TURN`.
        """
        turns = itertools.count()
        for group in samples.by_shape():
            graph = self.graph(group.specs)
            executable = self.compile(Graph([*graph.inputs, TURN], probe(graph)))
            yield from (executable.run([*x, np.array(next(turns), INT64)]) for x in group)
