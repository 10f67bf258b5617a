"""An op's gradient as a small graph: one native call, which says what forward must keep."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from cenote.backends import Runnable
from cenote.errors import GradientError
from cenote.graph import Graph, Input, Value
from cenote.ops import Op
from cenote.ops.movement import Reshape
from cenote.runtime.eager import compile_graph
from cenote.runtime.sharing import shared_plan
from cenote.spec import Spec, is_float
from cenote.support.locks import cached_property


def _without_reshapes(value: Value) -> Value:
    # Backward passes gradients on in any shape, and each reader views them in its own.
    while value.node is not None and isinstance(value.node.op, Reshape):
        value = value.node.inputs[0]
    return value


class Derivative:
    """The gradients of `op` for the inputs that are `needed`.

    Its graph takes the gradients of the results in `seeds`, then the values in `kept`, which
    counts through the op's inputs and then its results. A route is (input, source, is_new), where
    `source` counts through the results' gradients and then the graph's outputs, and `is_new` says
    that nothing else holds that array.
    """

    def __init__(
        self, op: Op, inputs: Sequence[Spec], needed: Sequence[bool], device: str, threads: int
    ) -> None:
        self.op, self.device, self._threads = op, device, threads
        self.results = op.results(inputs)
        self.failure = ""
        xs, ys, dys = ([Input(s) for s in specs] for specs in (inputs, self.results, self.results))
        try:
            packed: list[Any] = [part[0] if len(part) == 1 else tuple(part) for part in (dys, ys)]
            gradients = op.gradient(*packed, *xs)
        except GradientError as error:  # it matters only if backward comes this way
            self.failure, gradients = str(error), [None] * len(xs)
        wanted = {
            index: _without_reshapes(gradient)
            for index, (gradient, need) in enumerate(zip(gradients, needed, strict=True))
            if need and gradient is not None
        }
        values = list(wanted.values())
        outputs = [value for value in dict.fromkeys(values) if value not in dys]
        read = Graph([], outputs).users
        forward = [*xs, *ys]
        self.seeds = [index for index, dy in enumerate(dys) if dy in read]
        self.kept = [index for index, value in enumerate(forward) if value in read]
        self.routes = [
            (index, [*dys, *outputs].index(value), value in outputs and values.count(value) == 1)
            for index, value in wanted.items()
        ]
        # A later result whose gradient is never read is a statistic or an index.
        self.tracked = [
            index
            for index, dy in enumerate(dys)
            if is_float(dy.dtype) and (index == 0 or dy in read or dy in values)
        ]
        self._graph = Graph([value for value in (*dys, *forward) if value in read], outputs)
        self.shapes = [value.shape for value in self._graph.inputs]
        self.computes = bool(outputs)

    @cached_property
    def executable(self) -> Runnable:
        return compile_graph(self._graph, self.device, self._threads)


def derivative_of(
    op: Op, inputs: tuple[Spec, ...], needed: tuple[bool, ...], device: str, threads: int
) -> Derivative:
    """Where the op's sizes keep changing, one that was traced and planned for many."""

    def build(op: Op, inputs: tuple[Spec, ...]) -> tuple[Graph, Derivative]:
        general = Derivative(op, inputs, needed, device, threads)
        return general._graph, general

    if device != "cpu" or not (shared := shared_plan(needed, op, inputs, threads, build)):
        return Derivative(op, inputs, needed, device, threads)
    derivative, results = copy.copy(shared[1]), op.results(inputs)
    read = [results[index] for index in derivative.seeds]
    read += [(*inputs, *results)[index] for index in derivative.kept]
    shapes = [spec.shape for spec in read]
    vars(derivative).update(op=op, results=results, shapes=shapes, executable=shared[0])
    return derivative
