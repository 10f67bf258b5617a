"""Whether two graphs give the same results. "No" may only mean that it could not be shown."""

from typing import Any

import numpy as np

from cenote.graph import Constant, Graph, Input, Value
from cenote.graph.values import literal_numbers
from cenote.ops.movement import Reshape, Transpose
from cenote.passes.constants import fold_constants
from cenote.passes.layout import sink_transposes
from cenote.sizes import surely
from cenote.spec import Array


def same_data(a: Constant, b: Constant) -> bool:
    return a.key == b.key or a.array().tobytes() == b.array().tobytes()


def _origin(value: Value) -> Value:
    """The earliest value with the same elements in the same order."""
    while (node := value.node) and isinstance(node.op, Reshape | Transpose):
        value_before = node.inputs[0]
        order = node.op.order if isinstance(node.op, Transpose) else ()
        long_axes = [axis for axis in order if not surely(value_before.shape[axis], 1)]
        if long_axes != sorted(long_axes):
            break
        value = value_before
    return value


def _numbers(value: Value) -> list[Any] | None:
    array = value.array() if isinstance(value, Constant) else literal_numbers(value)
    return None if array is None else array.ravel().tolist()


def same_steps(ours: Graph, theirs: Graph) -> bool:
    """The same ops on the same values, but for views and layouts."""
    ours, theirs = (sink_transposes(fold_constants(graph)) for graph in (ours, theirs))
    pending, seen = list(zip(ours.outputs, theirs.outputs, strict=True)), set()
    while pending:
        if (pair := pending.pop()) in seen:
            continue
        seen.add(pair)
        if pair[0].spec != pair[1].spec:
            return False
        a, b = map(_origin, pair)
        if isinstance(a, Constant) and isinstance(b, Constant):
            is_same = same_data(a, b)
        elif isinstance(a, Input) and isinstance(b, Input):
            is_same = a.name == b.name
        elif a.node and b.node:
            is_same = (a.index, len(a.node.inputs)) == (b.index, len(b.node.inputs))
            is_same = is_same and a.node.op == b.node.op
            pending += zip(a.node.inputs, b.node.inputs, strict=False)
        else:
            is_same = (numbers := _numbers(a)) is not None and numbers == _numbers(b)
        if not is_same:
            return False
    return True


def _results(graph: Graph) -> list[Array]:
    arrays: dict[Value, Array] = {x: np.ones(x.shape, x.dtype) for x in graph.inputs}

    def fetch(x: Value) -> Array:
        return x.array() if isinstance(x, Constant) else arrays[x]

    for node in graph.nodes:
        if any(y.spec.size for y in node.outputs):
            results = node.op.evaluate(list(map(fetch, node.inputs)))
        else:
            results = tuple(np.empty(y.shape, y.dtype) for y in node.outputs)
        arrays.update(zip(node.outputs, results, strict=True))
    return list(map(fetch, graph.outputs))


def same_on_empty_input(ours: Graph, theirs: Graph) -> bool:
    """There is only one empty input of a shape, so running both tells."""
    if [y.spec for y in ours.outputs] != [y.spec for y in theirs.outputs]:
        return False
    if not any(y.spec.size for y in ours.outputs):
        return True
    pairs = zip(_results(ours), _results(theirs), strict=True)
    return all(np.allclose(a, b, 1e-4, 1e-6, equal_nan=True) for a, b in pairs)
