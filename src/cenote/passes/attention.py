"""Attention found in its parts. This must come before softmax is spelled out."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from cenote.graph import Graph, Node, Value, apply, rewrite
from cenote.ops.arithmetic import Add, Div, Mul
from cenote.ops.attention import Attention
from cenote.ops.linear import MatMul
from cenote.ops.logic import Copy
from cenote.ops.movement import Reshape
from cenote.ops.softmax import Softmax
from cenote.passes.constants import reshaped, scalar
from cenote.sizes import hint
from cenote.spec import WIDE_FLOATS, Shape

# The kernel has a query in each lane, so with fewer it would mostly compute nothing.
LEAST_QUERIES = 12


class _Scores(NamedTuple):
    queries: Value
    keys: Value
    scale: float
    biases: tuple[tuple[Value, Shape], ...]
    """Each with the shape that the scores had when it was added."""


def _private(graph: Graph, value: Value) -> Node | None:
    """The node that makes a value which nothing else reads, past any copies."""
    node = value.node if len(graph.users[value]) == 1 else None
    return _private(graph, node.inputs[0]) if node and isinstance(node.op, Copy) else node


def _scaling(node: Node | None) -> tuple[Value, float] | None:
    """The operand and the factor, if the node multiplies or divides by an ordinary number."""
    if node is None or not isinstance(node.op, Mul | Div):
        return None
    for x, number in (node.inputs, node.inputs[::-1])[: 1 + isinstance(node.op, Mul)]:
        factor = scalar(number)
        if factor and 1e-6 < abs(factor) < 1e6 and x.spec == node.output.spec:
            return x, factor if isinstance(node.op, Mul) else 1 / factor
    return None


def _scores(graph: Graph, value: Value, depth: int = 8) -> _Scores | None:
    if not depth or (node := _private(graph, value)) is None:
        return None
    if isinstance(node.op, MatMul):
        (queries, a), (keys, b) = (_scaling(_private(graph, x)) or (x, 1) for x in node.inputs)
        return _Scores(queries, keys, a * b, ())
    if scaling := _scaling(node):
        found = _scores(graph, scaling[0], depth - 1)
        return (
            found._replace(scale=found.scale * scaling[1]) if found and not found.biases else None
        )
    if isinstance(node.op, Reshape) and node.inputs[0].shape[-2:] == value.shape[-2:]:
        return _scores(graph, node.inputs[0], depth - 1)
    for x, bias in (node.inputs, node.inputs[::-1]) if isinstance(node.op, Add) else ():
        if x.spec == value.spec and (found := _scores(graph, x, depth - 1)):
            return found._replace(biases=(*found.biases, (bias, value.shape)))
    return None


def _fitted(bias: Value, then: Shape, now: Shape) -> Shape | None:
    """A bias's shape once the scores are reshaped, if it varies only along axes that stay."""
    if then == now:
        return bias.shape
    shape = tuple(itertools.dropwhile(lambda size: size == 1, bias.shape))
    kept = len(then) - len(shape), len(now) - len(shape)
    return shape if min(kept) >= 0 and then[kept[0] :] == now[kept[1] :] else None


def find_attention(graph: Graph) -> Graph:
    """For a backend with a kernel for it."""
    if not any(type(node.op) is Softmax for node in graph.nodes):
        return graph
    new: dict[Value, Value] = {}

    def attention(node: Node, values: Value) -> Value | None:
        weights, y = node.inputs[0], node.output
        softmax = _private(graph, weights)
        if (
            not softmax
            or softmax.op != Softmax(weights.ndim - 1)
            or y.dtype.name not in WIDE_FLOATS
        ):
            return None
        if y.shape[:-1] != weights.shape[:-1] or hint(y.shape[-2]) < LEAST_QUERIES:
            return None
        if not (found := _scores(graph, softmax.inputs[0])) or not math.prod(found.keys.shape):
            return None
        # Swin splits its batch into images and windows to add a mask. The finest split serves all.
        shape = max([weights.shape, *(then for _, then in found.biases)], key=len)
        shapes = [_fitted(bias, then, shape) for bias, then in found.biases]
        biases = [
            reshaped(new.get(bias, bias), fitted)
            for (bias, _), fitted in zip(found.biases, shapes, strict=True)
            if fitted is not None
        ]
        if len(biases) < len(shapes):
            return None

        def rebatched(x: Value, batch: Shape) -> Value:
            if batch == shape[:-2]:
                return x
            return x.broadcast_to((*batch, *x.shape[-2:])).reshape((*shape[:-2], *x.shape[-2:]))

        batch = MatMul().infer(found.queries.spec, found.keys.spec).shape[:-2]
        queries, keys = (rebatched(new.get(x, x), batch) for x in (found.queries, found.keys))
        values = rebatched(values, y.shape[:-2])
        return apply(Attention(found.scale), queries, keys, values, *biases).reshape(y.shape)

    def rule(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value]:
        y = attention(node, inputs[1]) if isinstance(node.op, MatMul) else None
        results = [y] if y else node.reading(inputs).outputs
        new.update(zip(node.outputs, results, strict=True))
        return results

    return rewrite(graph, rule)
