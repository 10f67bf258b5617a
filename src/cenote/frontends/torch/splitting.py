"""Cutting an ATen graph into the parts that cenote runs, and the ops between that PyTorch does."""

import math
import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from cenote.frontends.torch.part import Part, eager_order
from cenote.frontends.torch.reading import (
    example,
    is_arithmetic,
    is_size,
    number,
    op_name,
    why_lacking,
)
from cenote.frontends.torch.saving import is_view
from cenote.ops.base import inverse

aten = torch.ops.aten
_BLANKS = (aten.empty.memory_format, aten.empty_permuted.default, aten.empty_strided.default)
# Activation checkpointing wraps a random op in these, to draw the same again. Which argument it is:
_REPLAYS = {"run_and_save_rng_state": 0, "run_with_rng_state": 1}


def wrapped_op(node: Node) -> Any:
    """The op that a node replays, or else its own."""
    place = _REPLAYS.get(op_name(node))
    return node.target if place is None else node.args[place]


def _add_example(replay: Node) -> None:
    """PyTorch leaves it out, and the ops that read the result cannot be converted without."""
    (op, *arguments), options = torch.fx.node.map_arg((replay.args[1:], replay.kwargs), example)
    replay.meta["val"] = op(*arguments, **options)


def _is_draw(node: Node) -> bool:
    """Random numbers come from PyTorch's generator, so that a seed gives what it does in eager."""
    if node.target in _BLANKS:
        return all(map(_is_draw, node.users))
    op = wrapped_op(node)
    seeded = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
    return seeded and "attention" not in str(op)


def is_write(node: Node) -> bool:
    """AOTAutograd leaves a few, at the end, for the inputs that the code changes in place."""
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _is_check(node: Node) -> bool:
    return example(node) is None and not node.users


def _repeat_views(reader: Node, wanted: Collection[Node], copies: dict[Node, Node]) -> None:
    """Have `reader` take those of `wanted` that are views again, in PyTorch.

    So it gets them with eager's strides and in eager's memory, and nothing is copied.
    """

    def repeated(node: Node) -> Node:
        if not is_view(node):
            return node
        if node not in copies:
            copies[node] = reader.graph.node_copy(node, repeated)
        return copies[node]

    with reader.graph.inserting_before(reader):
        for node in reader.all_input_nodes:
            if node in wanted:
                reader.replace_input_with(node, repeated(node))


def _has_gaps(node: Node) -> bool:
    value = example(node)
    shape, strides = (list(map(number, sizes)) for sizes in (value.shape, value.stride()))
    return 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) != math.prod(shape)


def _in_order(tensor: Any, order: Sequence[int]) -> Any:
    return tensor.permute(order).contiguous().permute(inverse(tuple(order)))


class _Splitter:
    """Builds the outer graph, which calls the parts. A part grows until PyTorch needs a result."""

    def __init__(self, weights: Collection[Node], exposed: set[Node]) -> None:
        self.graph = Graph()
        self._weights, self._exposed = weights, exposed
        self._outer: dict[Node, Node] = {}
        self._pending: dict[Node, None] = {}
        self._own_layout: set[Node] = set()

    def _sources(self, nodes: Iterable[Node]) -> dict[Node, None]:
        """What these nodes read, with the arithmetic on sizes that leads to it, in order."""
        found: dict[Node, None] = {}
        for x in (x for node in nodes for x in node.all_input_nodes):
            found |= self._sources([x]) if is_arithmetic(x) else {}
            found[x] = None
        return found

    def leave_to_cenote(self, node: Node) -> None:
        """Arithmetic on sizes is done again on each side that needs it."""
        self._pending |= {x: None for x in self._sources([node]) if is_arithmetic(x)}
        self._pending[node] = None
        if isinstance(example(node), list | tuple):  # so that no cut falls between them
            self._pending |= dict.fromkeys(node.users)

    def is_pending(self, node: Node) -> bool:
        return node in self._pending

    def leave_to_torch(self, node: Node) -> None:
        awaited = (x in self._pending and not is_arithmetic(x) for x in self._sources([node]))
        if is_write(node) or any(awaited):
            self.finish_part()
        self._outer[node] = self.graph.node_copy(node, self._fetch)

    def take_input(self, node: Node, in_own_layout: bool) -> None:
        self.leave_to_torch(node)
        if in_own_layout and eager_order(node) and not _has_gaps(node):
            self._own_layout.add(node)

    def _fetch(self, node: Node) -> Node:
        if node not in self._outer:
            self.leave_to_torch(node)
        if node in self._own_layout:
            return self.graph.call_function(_in_order, (self._outer[node], eager_order(node)))
        return self._outer[node]

    def _is_read_outside(self, node: Node) -> bool:
        return any(is_arithmetic(user) or user not in self._pending for user in node.users)

    def finish_part(self) -> None:
        nodes = list(self._pending)
        inputs = [x for x in self._sources(nodes) if x not in self._pending]
        outputs = [y for y in nodes if not is_arithmetic(y) and self._is_read_outside(y)]
        self._pending = {}
        if outputs:
            part = Part(inputs, nodes, outputs, self._weights, self._exposed)
            call = self.graph.call_function(part, tuple(self._outer[x] for x in inputs))
            for index, y in enumerate(outputs):
                self._outer[y] = self.graph.call_function(operator.getitem, (call, index))


def split(
    module: GraphModule, weights: Collection[Node], saved: int, is_backward: bool
) -> tuple[GraphModule, dict[Node, str]]:
    """A module that computes the same, and why cenote lacks each op that is left to PyTorch.

    The last `saved` outputs go only to the backward pass, so their layout is free.
    """
    (output,) = module.graph.find_nodes(op="output")
    shown = len(output.args[0]) - saved
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    ours, lacking = set[Node](), dict[Node, str]()
    for node in calls:
        if op_name(node) == "run_with_rng_state":
            _add_example(node)
        if node.target is operator.getitem:
            ours |= {node} if node.args[0] in ours else set()
        elif not any(
            test(node) for test in (is_arithmetic, is_size, is_write, _is_draw, _is_check)
        ):
            if op_name(node) in _REPLAYS:
                lacking[node] = "activation checkpointing takes it for a random op"
            elif reason := why_lacking(node):
                lacking[node] = reason
            else:
                ours.add(node)
    copies: dict[Node, Node] = {}
    for node in lacking:
        _repeat_views(node, ours, copies)
    _repeat_views(output, ours & set(output.args[0][:shown]), copies)
    for node in reversed(calls):
        if node in ours and not node.users:
            module.graph.erase_node(node)
    theirs = [node for node in (*calls, *copies.values()) if node not in ours and not is_size(node)]
    exposed = {*output.args[0][:shown], *(x for node in theirs for x in node.all_input_nodes)}
    splitter = _Splitter(weights, exposed)
    for node in module.graph.nodes:
        if node.op in ("placeholder", "get_attr"):
            splitter.take_input(node, is_backward)
        elif node in ours and node.target is operator.getitem:
            continue  # it went with the op whose result it picks
        elif node in ours or (is_size(node) and splitter.is_pending(node.args[0])):
            splitter.leave_to_cenote(node)
        elif not is_arithmetic(node):
            splitter.leave_to_torch(node)
    return GraphModule(module, splitter.graph), lacking
