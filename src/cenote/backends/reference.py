"""The reference backend: each op's NumPy definition, on the graph exactly as it was built."""

import time
from collections.abc import Sequence

import numpy as np

from cenote.backends.protocol import Step, WeightStore
from cenote.backends.registry import require_support
from cenote.backends.steps import describe_node
from cenote.graph import Constant, Graph, Value
from cenote.spec import Array


class Interpreter:
    arena_bytes = 0

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._last_reader = {value: node for node in graph.nodes for value in node.inputs}
        for value in graph.outputs:
            self._last_reader.pop(value, None)

    @property
    def steps(self) -> list[Step]:
        return [describe_node(node, "reference") for node in self._graph.nodes]

    def _evaluate(self, inputs: Sequence[Array]) -> tuple[list[Array], list[float]]:
        known: dict[Value, Array] = dict(zip(self._graph.inputs, inputs, strict=True))

        def read(value: Value) -> Array:
            return value.array() if isinstance(value, Constant) else known[value]

        seconds = []
        for node in self._graph.nodes:
            start = time.perf_counter()
            results = node.op.evaluate([read(value) for value in node.inputs])
            seconds.append(time.perf_counter() - start)
            known.update(zip(node.outputs, results, strict=True))
            for value in node.inputs:
                if self._last_reader.get(value) is node:
                    known.pop(value, None)
        # A copy, because a reference may return a view of an input or of a weight.
        return [np.array(read(value), order="C") for value in self._graph.outputs], seconds

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> Sequence[Array]:
        results, _ = self._evaluate(inputs)
        if out is None:
            return results
        for target, result in zip(out, results, strict=True):
            target[...] = result
        return out

    def time_steps(self, inputs: Sequence[Array]) -> list[float]:
        return self._evaluate(inputs)[1]


class ReferenceBackend:
    precisions = ("float32", "strict")

    def describe(self) -> dict[str, str]:
        return {"engine": f"NumPy {np.__version__}", "use": "defines every op; slow"}

    def compile(
        self, graph: Graph, threads: int, weights: WeightStore, precision: str = "float32"
    ) -> Interpreter:
        require_support(graph, "reference")
        return Interpreter(graph)


BACKEND = ReferenceBackend()
