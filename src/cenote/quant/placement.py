"""Which layers run in integers, which values are held as codes, and which share a scale."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from cenote.graph import Constant, Graph, Node, Value
from cenote.ops.activation import Clip, Relu
from cenote.ops.arithmetic import Add, Mul
from cenote.ops.convolution import Conv, ConvTranspose
from cenote.ops.elementwise import Elementwise
from cenote.ops.linear import Linear, MatMul
from cenote.ops.movement import Concat, Slice
from cenote.ops.pooling import AvgPool, MaxPool
from cenote.ops.reduction import Mean
from cenote.ops.resize import Resize
from cenote.quant.network import VIEWS, Groups, Key, keys_of, variables
from cenote.spec import FLOAT32

# Beyond this many products of 255 × 127, with room for a bias, a sum could pass 32 bits.
MAX_DEPTH = 2**16


@dataclass(frozen=True)
class Placement:
    layers: dict[Key, Node]
    """Those to quantize, in order."""
    floats: dict[Key, str]
    """The other layers, each with the reason."""
    leaders: dict[Key, Key]
    """Each value that is held as codes, and the one whose scale it takes."""
    measured: list[Value]
    """The values whose spread decides a scale."""
    affine: set[Key]
    """The products and sums with a constant that run in float, where it may vary by channel."""


def is_layer(node: Node) -> bool:
    return isinstance(node.op, Conv | ConvTranspose | Linear | MatMul)


def _obstacle(node: Node) -> str | None:
    x, weight = node.inputs[:2]
    if isinstance(node.op, ConvTranspose):
        return "a transposed convolution has no integer form"
    if isinstance(node.op, MatMul) or variables(node) != [x]:
        return "its weights are not a constant matrix"
    if x.dtype != FLOAT32:
        return f"it is {x.dtype.name}, not float32"
    if not x.spec.size or not weight.spec.size:
        return "it is empty"
    if weight.spec.size // weight.shape[0] > MAX_DEPTH:
        return "its sums could overflow 32 bits"
    return None


def _is_pooling(node: Node) -> bool:
    op = node.op
    return isinstance(op, MaxPool | AvgPool) or (isinstance(op, Mean) and len(op.axes) > 1)


def _keeps_scale(node: Node) -> bool:
    """A global average spans far less than its input, so it gets a scale of its own."""
    op = node.op
    if isinstance(op, AvgPool):
        return op.divisor is None and max(op.lengths) > 1
    return isinstance(op, (*VIEWS, Slice, Concat, MaxPool)) or (
        isinstance(op, Resize) and op.is_nearest
    )


def is_affine(node: Node) -> bool:
    y = node.outputs[0]
    fits = [x.spec for x in variables(node)] == [y.spec] and y.dtype == FLOAT32 and y.ndim > 0
    return isinstance(node.op, Add | Mul) and fits


def origins_of(graph: Graph) -> dict[Value, Value]:
    """For each value that is an elementwise function of just one other, the earliest such."""
    origins: dict[Value, Value] = {}
    for node in graph.nodes:
        sources = {origins.get(x, x) for x in variables(node)}
        if isinstance(node.op, Elementwise) and len(sources) == 1:
            (source,) = sources
            if source.spec == node.output.spec and not _is_clamp_of_sum(graph, node, origins):
                origins[node.output] = source
    return origins


def _is_clamp_of_sum(graph: Graph, node: Node, origins: Mapping[Value, Value]) -> bool:
    """A ReLU or a clip that its producer applies before it rounds to codes."""
    x = node.inputs[0]
    return (
        isinstance(node.op, Relu | Clip)
        and x.node is not None
        and isinstance(x.node.op, Conv | Linear | Add | Mul)
        and x not in origins
        and len(graph.users[x]) == 1
    )


def rectified_sum(graph: Graph, x: Value) -> tuple[Node, Node] | None:
    """The sum and the ReLU that end a residual block, if nothing else reads `x` or that sum."""
    nodes = []
    for kind in (Add, Relu):
        user, *others = graph.users[x] or [None]
        if others or user is None or not isinstance(user.op, kind):
            return None
        if any(operand.spec != x.spec for operand in user.inputs):
            return None
        nodes.append(user)
        x = user.output
    return nodes[0], nodes[1]


def place(graph: Graph, excluded: Mapping[Key, str]) -> Placement:
    """An op between layers runs in integers if codes arrive at it and are wanted after it."""
    keys, origins = keys_of(graph), origins_of(graph)
    reasons = {n: excluded.get(keys[n.output]) or _obstacle(n) for n in graph.nodes if is_layer(n)}
    layers = {keys[node.output]: node for node, reason in reasons.items() if not reason}

    def is_link(node: Node) -> bool:
        y = node.outputs[0]
        if y.dtype != FLOAT32 or not y.spec.size or keys[y] in excluded:
            return False
        if y in origins or _is_clamp_of_sum(graph, node, origins):
            return True
        capable = isinstance(node.op, Add | Mul) or _is_pooling(node) or _keeps_scale(node)
        return capable and not any(isinstance(x, Constant) for x in node.inputs)

    links = [node for node in graph.nodes if is_link(node)]
    coded = {keys[node.inputs[0]] for node in layers.values()}
    wanted = set(coded)
    for node in reversed(links):
        if _is_pooling(node) or keys[node.output] in wanted:
            wanted.update(keys[x] for x in variables(node))

    made, groups, selecting = (coded | layers.keys()) & wanted, Groups(), set()
    for node in links:
        key, operands = keys[node.output], [keys[x] for x in variables(node)]
        if key in wanted and made.issuperset(operands):
            made.add(key)
            if _keeps_scale(node):
                if not isinstance(node.op, AvgPool):
                    selecting.add(node)
                for operand in operands:
                    groups.join(operand, key)

    def is_passed_on(y: Value, user: Node | None) -> bool:
        """Whether `user` takes the value as it is computed, with no rounding in between."""
        if user is None or keys[user.outputs[0]] not in made:
            return False
        return _is_clamp_of_sum(graph, user, origins) or (y in origins and user.output in origins)

    held = [
        y
        for y, key in keys.items()
        if key in made and not all(is_passed_on(y, user) for user in graph.users[y])
    ]
    # What only a max pool or a concat reads is seen again in its result. An average hides peaks.
    measured = {
        keys[y]: y
        for y in held
        if any(u not in selecting and not (u and isinstance(u.op, VIEWS)) for u in graph.users[y])
    }
    return Placement(
        layers,
        {keys[node.output]: reason for node, reason in reasons.items() if reason},
        {keys[y]: groups.leader(keys[y]) for y in held},
        list(measured.values()),
        {keys[n.output] for n in graph.nodes if is_affine(n) and keys[variables(n)[0]] not in made},
    )
