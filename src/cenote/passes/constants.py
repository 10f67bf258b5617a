"""Constant folding."""

from cenote.graph import Constant, Graph, Node, Value, fold, rewrite
from cenote.graph.values import literal_numbers
from cenote.ops.movement import Broadcast, Reshape, Transpose
from cenote.sizes import surely


def fold_constants(graph: Graph) -> Graph:
    def rule(node: Node, inputs: tuple[Value, ...]) -> tuple[Value, ...] | None:
        # A broadcast is free as a view, and as a constant would fill memory.
        known = (isinstance(x, Constant) or literal_numbers(x) is not None for x in inputs)
        if isinstance(node.op, Broadcast) or not all(known):
            return None
        return fold(node.op, inputs)

    return rewrite(graph, rule)


def scalar(value: Value) -> float | None:
    """The number that a constant of one element holds."""
    if isinstance(value, Constant) and value.spec.size == 1:
        return float(value.array().reshape(()))
    return None


def reshaped(value: Value, shape: tuple[int, ...]) -> Value:
    """`value.reshape`, which keeps a constant a constant."""
    return value if surely(value.shape, shape) else fold(Reshape(shape), [value])[0]


def transposed(value: Value, order: tuple[int, ...]) -> Value:
    return value if order == tuple(range(len(order))) else fold(Transpose(order), [value])[0]
