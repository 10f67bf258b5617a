"""Fusion: elementwise ops join into formulas, and a formula becomes its producer's epilogue."""

from collections.abc import Sequence

from cenote.graph import Graph, Node, Value, apply_all, named
from cenote.graph.graph import formula_of, operands_of
from cenote.ops.elementwise import Elementwise
from cenote.ops.fused import MAX_INSTRUCTIONS, Fused
from cenote.ops.quantized import ConvInteger
from cenote.passes.affine import LAYERS, is_per_channel
from cenote.passes.sums import fuse_sums
from cenote.sizes import surely


def fuse(graph: Graph) -> Graph:
    graph = fuse_sums(graph)
    groups = _group(graph)
    absorbed = {
        member for root, members in groups.items() for member in members if member is not root
    }
    heads = {root: _head(graph, members) for root, members in groups.items()}
    absorbed.update(head for head in heads.values() if head)

    new: dict[Value, Value] = {}
    for node in (node for node in graph.nodes if node not in absorbed):
        op, operands, name = node.op, list(node.inputs), node.name
        members, head = groups.get(node, ()), heads.get(node)
        if head:
            extras = [x for x in operands_of(members) if x is not head.output]
            op = Fused(
                head.op, len(head.inputs), formula_of(members, [head.output, *extras], node.outputs)
            )
            operands, name = [*head.inputs, *extras], head.name
        elif len(members) > 1:
            operands, name = operands_of(members), members[0].name
            op = formula_of(members, operands, node.outputs)
        with named(name):
            results = apply_all(op, *(new.get(x, x) for x in operands))
        new.update(zip(node.outputs, results, strict=True))
    return Graph(graph.inputs, [new.get(value, value) for value in graph.outputs])


def _group(graph: Graph) -> dict[Node, list[Node]]:
    """Each elementwise node joins the group that holds all its readers, or starts one.

    A smaller value stays out: computing it for each element that it spreads to would cost more.
    So does a second layer's requantizing, or that layer would store 32 bits instead of 8.
    """
    root_of: dict[Node | None, Node] = {}
    groups: dict[Node, list[Node]] = {}
    for node in reversed(graph.nodes):
        if not isinstance(node.op, Elementwise):
            continue
        roots = {root_of.get(user) for user in graph.users[node.output]}
        root = roots.pop() if len(roots) == 1 else None
        if (
            not root
            or not surely(root.output.shape, node.output.shape)
            or len(groups[root]) == MAX_INSTRUCTIONS
            or (
                _reads_sums(node)
                and any(_reads_sums(other) - _reads_sums(node) for other in groups[root])
            )
        ):
            root = node
        root_of[node] = root
        groups.setdefault(root, []).insert(0, node)
    return groups


def _reads_sums(node: Node) -> set[Value]:
    return {x for x in node.inputs if x.node and isinstance(x.node.op, ConvInteger)}


def _head(graph: Graph, members: Sequence[Node]) -> Node | None:
    """The latest layer whose result only this group reads, if the group suits an epilogue."""
    y, operands = members[-1].output, operands_of(members)
    if not all(surely(x.shape, y.shape) or is_per_channel(x, y) for x in operands):
        return None
    # Sums of integers change their dtype on the way out. Floats that do are rare, and stay apart.
    uniform = all(x.dtype == y.dtype for x in operands)
    layers = [
        x.node
        for x in operands
        if x.node
        and (isinstance(x.node.op, ConvInteger) or (uniform and isinstance(x.node.op, LAYERS)))
        and surely(x.shape, y.shape)
        and all(user in members for user in graph.users[x])
    ]
    return max(layers, key=lambda node: node.serial, default=None)
