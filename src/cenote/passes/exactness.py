"""The layers whose results must be plain sums, because someone will look at their last digit.

The methods with fewer multiplications have an error of about a millionth of the values nearby. A
trained network does not notice. Counting with a kernel of ones, or asking whether a sum is 0, does.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cenote.graph import Constant, Graph, Node, Value, apply_all, rewrite
from cenote.graph.values import Folded
from cenote.ops.activation import Clip, Sigmoid, Softplus
from cenote.ops.arithmetic import (
    Abs,
    Add,
    Ceil,
    Div,
    Exp,
    Floor,
    Log,
    Maximum,
    Mod,
    Mul,
    Pow,
    Round,
    Sign,
    Sqrt,
    Sub,
)
from cenote.ops.indexing import Search
from cenote.ops.linear import Linear, MatMul
from cenote.ops.logic import Cast, Comparison, Equal, Where
from cenote.ops.movement import Reshape, Transpose
from cenote.ops.normalization import BatchNorm, Moments
from cenote.ops.quantized import Dequantize
from cenote.ops.softmax import Softmax
from cenote.passes.affine import LAYERS
from cenote.passes.constants import scalar, transposed
from cenote.spec import Array, is_float

# A box, Sobel or small Gaussian filter has no more magnitudes than this.
FEW_MAGNITUDES = 8
# Multiples of this are summed without rounding, as whole numbers are.
FINEST_STEP = 2.0**-8
# No method but the plain sum suits a smaller layer.
LEAST_WEIGHTS = 128

_JUMPS = (Sign, Floor, Ceil, Round, Mod, Search, Sqrt, Log)
# Whatever follows these, it matters no more whether their input was exactly 0 or just below it.
_FORGETFUL = (Exp, Sigmoid, Softplus, Softmax, Moments, BatchNorm, MatMul)


def is_handmade(weight: Array) -> bool:
    """Whether the weights are whole numbers, simple fractions or a few values repeated."""
    return (
        weight.size >= LEAST_WEIGHTS
        and _are_simple(weight.flat[: FEW_MAGNITUDES + 2])  # which is all that trained ones cost
        and _are_simple(weight.flat[:1024])
        and _are_simple(np.unique(weight))
    )


def _are_simple(numbers: Array) -> bool:
    magnitudes = set(map(abs, map(float, numbers.tolist())))
    is_round = (magnitude % FINEST_STEP == 0 for magnitude in magnitudes)
    return len(magnitudes) <= FEW_MAGNITUDES or all(is_round)


def mark_strict(graph: Graph, *, everywhere: bool = False) -> Graph:
    layers = [node for node in graph.nodes if _is_layer(node)]
    if layers and not everywhere:
        watched = _watched(graph)
        layers = [n for n in layers if n.output in watched or _has_handmade_weights(n)]
    chosen = set(layers)

    def rule(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if node not in chosen:
            return None
        if isinstance(node.op, MatMul):
            return apply_all(Linear(strict=True), inputs[0], transposed(inputs[1], (1, 0)))
        assert isinstance(node.op, LAYERS)
        return apply_all(replace(node.op, strict=True), *inputs)

    return rewrite(graph, rule) if chosen else graph


def _is_layer(node: Node) -> bool:
    if isinstance(node.op, MatMul):  # one that would become a linear layer
        matrix = node.inputs[1]
        return isinstance(matrix, Constant) and matrix.ndim == 2 and is_float(matrix.dtype)
    return isinstance(node.op, LAYERS)


def _has_handmade_weights(layer: Node) -> bool:
    weight = layer.inputs[1]
    while isinstance(weight, Folded) and isinstance(weight.op, Cast | Reshape | Transpose):
        weight = weight.inputs[0]  # the same numbers, without the work
    if isinstance(weight, Folded) and isinstance(weight.op, Dequantize):
        return False
    return isinstance(weight, Constant) and is_handmade(weight.array())


def _watched(graph: Graph) -> set[Value]:
    """The values in which an exact zero, a sign or a tie decides a result."""
    watched: set[Value] = set()
    # Those where 0 itself matters. Unlike a sign or a tie, it still does before a magnitude.
    zeros: set[Value] = set()
    for node in reversed(graph.nodes):
        watched.update(examined := _examined(graph, node))
        zeros.update(examined if _tells_zero(node) else ())
        if not watched.isdisjoint(node.outputs) and _passes_zeros_on(node):
            floats = [x for x in node.inputs if is_float(x.dtype)]
            is_zero = not zeros.isdisjoint(node.outputs) and not _has_epsilon(node)
            zeros.update(floats if is_zero else ())
            watched.update(floats if is_zero or not _is_magnitude(node) else ())
    return watched


def _tells_zero(node: Node) -> bool:
    """Whether an operand that it examines gives quite another result for 1e-6 than for 0."""
    op, inputs = node.op, node.inputs
    if isinstance(op, Comparison):
        return any(scalar(x) == 0 for x in inputs)
    if isinstance(op, Pow):
        return (scalar(inputs[1]) or 0) < 0
    return isinstance(op, Div | Log | Sign | Ceil) or node.outputs[0].dtype.kind == "b"


def _has_epsilon(node: Node) -> bool:
    return isinstance(node.op, Add | Sub | Maximum) and any(map(scalar, node.inputs))


def _is_magnitude(node: Node) -> bool:
    op, inputs = node.op, node.inputs
    is_square = isinstance(op, Mul) and inputs[0] is inputs[1]
    return is_square or isinstance(op, Abs) or (isinstance(op, Pow) and scalar(inputs[1]) == 2)


def _examined(graph: Graph, node: Node) -> Sequence[Value]:
    """The operands to which the op is infinitely sensitive somewhere."""
    op, inputs = node.op, node.inputs
    if isinstance(op, Comparison):
        return () if _is_activation(graph, node) else inputs
    if isinstance(op, _JUMPS) or (isinstance(op, Cast) and not is_float(op.dtype)):
        return inputs
    if isinstance(op, Pow):
        power = scalar(inputs[1])
        return () if power is not None and power >= 0 and power.is_integer() else inputs[:1]
    return inputs[1:] if isinstance(op, Div) else ()


def _is_activation(graph: Graph, comparison: Node) -> bool:
    """Whether it only serves `where(x < 0, f(x), x)`, as exporters spell a leaky ReLU or an ELU."""

    def is_kink(user: Node | None) -> bool:
        if user is None or not isinstance(user.op, Where):
            return False
        branches = user.inputs[1:]
        keeps_x = any(x in comparison.inputs and not isinstance(x, Constant) for x in branches)
        return keeps_x and all(scalar(x) in (None, 0) for x in branches)

    users = graph.users[comparison.output]
    return not isinstance(comparison.op, Equal) and all(map(is_kink, users))


def _passes_zeros_on(node: Node) -> bool:
    op, inputs = node.op, node.inputs
    if not is_float(node.outputs[0].dtype):
        return False
    if isinstance(op, LAYERS):
        return all(isinstance(bias, Constant) and not bias.array().any() for bias in inputs[2:])
    if isinstance(op, Add | Sub):  # a vector is a bias, where a scalar is a threshold or an epsilon
        return not any(isinstance(x, Constant) and x.spec.size > 1 for x in inputs)
    if isinstance(op, Clip):
        return op.low <= 0
    return not isinstance(op, _FORGETFUL)
