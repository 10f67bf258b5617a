"""Sums and maxima of elementwise results, which are computed on the way in and never stored."""

from collections.abc import Sequence

from cenote.graph import Graph, Input, Node, Value, apply_all, rewrite
from cenote.graph.graph import formula_of, operands_of
from cenote.ops.elementwise import Elementwise
from cenote.ops.fused import MAX_INSTRUCTIONS, Reduced
from cenote.ops.reduction import Max, Mean, Sum
from cenote.sizes import surely
from cenote.spec import FLOAT32, FLOAT64, INT32


def fuse_sums(graph: Graph) -> Graph:
    """Like sums that follow each other share one pass, as the two in batch norm's gradient do."""
    batches: list[list[Node]] = []
    for previous, node in zip((None, *graph.nodes), graph.nodes, strict=False):
        if isinstance(node.op, Sum | Mean | Max) and node.output.dtype in (FLOAT32, FLOAT64, INT32):
            if batches and batches[-1][-1] is previous and _alike(batches[-1], node):
                batches[-1].append(node)
            else:
                batches.append([node])
    terms = {batch[0]: (batch, _terms(graph, batch)) for batch in batches}
    if not any(members for _, members in terms.values()):
        return graph
    new: dict[Value, Value] = {}

    def rule(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value]:
        batch, members = terms.get(node, ((), ()))
        if members:
            summed = [member.inputs[0] for member in batch]
            computed = {member.output for member in members}
            operands = list(
                dict.fromkeys([*operands_of(members), *(x for x in summed if x not in computed)])
            )
            assert isinstance(node.op, Sum | Mean | Max)
            op = Reduced(node.op, formula_of(members, operands, summed))
            results = apply_all(op, *(new.get(x, x) for x in operands))
            new.update(zip((member.output for member in batch), results, strict=True))
        elif node.outputs[0] not in new:
            new.update(zip(node.outputs, apply_all(node.op, *inputs), strict=True))
        return [new[value] for value in node.outputs]

    return rewrite(graph, rule)


def _alike(batch: Sequence[Node], node: Node) -> bool:
    first, x = batch[0], node.inputs[0]
    (shape, dtype), alike = first.inputs[0].spec, node.op == first.op
    return alike and x.dtype == dtype and surely(x.shape, shape) and x.node not in batch


def _terms(graph: Graph, batch: Sequence[Node]) -> list[Node]:
    """The elementwise nodes that are worth computing inside these sums, in order.

    One that others read as well is computed twice. That pays only if it comes straight from the
    graph's inputs; otherwise it may be a layer's epilogue, and cost nothing as it is.
    """
    shape = batch[0].inputs[0].shape
    found: set[Node] = set()
    pending = [node.inputs[0] for node in batch]
    while pending and len(found) <= MAX_INSTRUCTIONS:
        node = pending.pop().node
        if (
            node
            and node not in found
            and isinstance(node.op, Elementwise)
            and surely(node.output.shape, shape)
        ):
            found.add(node)
            pending += node.inputs
    nodes = sorted(found, key=lambda node: node.serial)
    large = [x for x in operands_of(nodes) if surely(x.shape, shape)]
    if not pending and len(large) <= 2 and all(isinstance(x, Input) for x in large):
        return nodes
    members: list[Node] = []
    for node in reversed(nodes):
        if all(user in members or user in batch for user in graph.users[node.output]):
            members.insert(0, node)
    return members
