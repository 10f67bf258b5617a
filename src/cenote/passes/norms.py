"""Layer norm found in its parts, and group norm left in parts where those fuse."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cenote.graph import Constant, Graph, Node, Value, apply, rewrite
from cenote.ops import Op, Term
from cenote.ops.arithmetic import Add, Div, Mul, Sqrt, Sub
from cenote.ops.elementwise import Elementwise
from cenote.ops.group_norm import GroupNorm
from cenote.ops.layer_norm import LayerNorm
from cenote.ops.logic import Equal, Where
from cenote.ops.normalization import Moments
from cenote.ops.reduction import Mean
from cenote.passes.constants import reshaped, scalar
from cenote.sizes import matches
from cenote.spec import WIDE_FLOATS


class _Reader:
    """Reads a value's making backwards, and notes the nodes that it has gone through."""

    def __init__(self) -> None:
        self.nodes: set[Node] = set()

    def operands(self, value: Value | None, op: Op, index: int = 0) -> Sequence[Value]:
        if value is None or value.node is None or (value.node.op, value.index) != (op, index):
            return ()
        self.nodes.add(value.node)
        return value.node.inputs

    def centered(self, value: Value) -> Value | None:
        """`x`, if this is `x` less the mean of its last axis."""
        last = (value.ndim - 1,)
        x, mean = self.operands(value, Sub()) or (None, None)
        sources = self.operands(mean, Mean(last)) or self.operands(mean, Moments(last))
        return x if x in sources else None

    def radicand(self, root: Value) -> Value | None:
        if choice := self.operands(root, Where()):  # a power of 0.5, as `recognize` writes it
            x, lowest = self.operands(choice[0], Equal()) or (None, None)
            plain, zero = self.operands(choice[2], Add()) or (None, None)
            is_power = lowest and zero and (scalar(lowest), scalar(zero)) == (-math.inf, 0)
            return x if is_power and x in self.operands(plain, Sqrt()) else None
        return next(iter(self.operands(root, Sqrt())), None)

    def epsilon(self, deviation: Value, x: Value) -> float | None:
        """If this is the root of the variance of `x` plus a number, that number."""
        last = (x.ndim - 1,)
        terms = self.operands(self.radicand(deviation), Add())
        for variance, epsilon in zip(terms, terms[::-1], strict=True):
            (square,) = self.operands(variance, Mean(last)) or (None,)
            sources = [self.centered(factor) for factor in self.operands(square, Mul())]
            if sources == [x, x] or x in self.operands(variance, Moments(last), 1):
                return scalar(epsilon)
        return None

    def normalized(self, y: Value) -> tuple[Value, float] | None:
        quotients = [operands] if (operands := self.operands(y, Div())) else []
        factors = self.operands(y, Mul())
        for centered, factor in zip(factors, factors[::-1], strict=True):
            one, deviation = self.operands(factor, Div()) or (None, None)
            if one and deviation and scalar(one) == 1:
                quotients.append((centered, deviation))
        for centered, deviation in quotients:
            x = self.centered(centered)
            if x and x.spec == y.spec and (epsilon := self.epsilon(deviation, x)) is not None:
                return x, epsilon
        return None


def _vector_after(graph: Graph, y: Value, op: Op) -> tuple[Value, Value | None]:
    """If all that reads `y` is `op` with one value a channel: its result, and those values."""
    user, *others = graph.users[y]
    if user and not others and user.op == op and user.output.spec == y.spec:
        vector = user.inputs[user.inputs[0] is y]
        if vector.ndim and all(
            matches(n, y.shape[-1]) for n in (vector.shape[-1], vector.spec.size)
        ):
            return user.output, vector
    return y, None


def fit_norms(graph: Graph) -> Graph:
    """For a backend with kernels for both."""
    found: dict[Value, tuple[Value, float, Value | None, Value | None]] = {}
    for node in graph.nodes:
        reader, y = _Reader(), node.outputs[0]
        if not isinstance(node.op, Mul | Div) or y.dtype.name not in WIDE_FLOATS:
            continue
        if not (match := reader.normalized(y)):
            continue
        inner = (value for part in reader.nodes - {node} for value in part.outputs)
        # Statistics that others read would have to be computed a second time.
        if all(user in reader.nodes for value in inner for user in graph.users[value]):
            y, scale = _vector_after(graph, y, Mul())
            y, bias = _vector_after(graph, y, Add())
            found[y] = (*match, scale, bias)
    if not found and not any(isinstance(node.op, GroupNorm) for node in graph.nodes):
        return graph
    new: dict[Value, Value] = {}

    def rule(node: Node, inputs: tuple[Value, ...]) -> Sequence[Term]:
        y = node.outputs[0]
        results: Sequence[Any] = node.reading(inputs).outputs
        if y in found:
            x, epsilon, *given = found[y]
            vectors = (
                reshaped(new.get(v, v), y.shape[-1:])
                if v
                else Constant(np.full(y.shape[-1], fill, y.dtype))
                for v, fill in zip(given, (1, 0), strict=True)
            )
            results = [apply(LayerNorm(epsilon), new.get(x, x), *vectors)]
        elif isinstance(node.op, GroupNorm) and any(
            user and isinstance(user.op, Elementwise) for user in graph.users[y]
        ):  # its last step is then one pass with the activation or the sum that follows
            results = node.op.expand(*inputs) or results
        new.update(zip(node.outputs, results, strict=True))
        return results

    return rewrite(graph, rule)
