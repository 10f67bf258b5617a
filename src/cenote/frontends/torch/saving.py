"""What the forward pass of a training step saves for the backward pass."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch.partitioners import default_partition
from torch.fx import GraphModule, Node

from cenote.frontends.torch.reading import example, op_name, why_lacking

aten = torch.ops.aten

_TRAINING_NORM = aten._native_batch_norm_legit_functional.default
# Arguments that cenote's gradients do without. Max pooling finds its winners again.
_UNREAD = {
    "aten.max_pool2d_with_indices_backward": lambda node: [7],
    "aten.max_pool3d_with_indices_backward": lambda node: [7],
    "aten.adaptive_max_pool2d_backward": lambda node: [2],
    "aten.adaptive_max_pool3d_backward": lambda node: [2],
    "aten.native_batch_norm_backward": lambda node: [3, 4] if node.args[7] else [5, 6],
    "aten._scaled_dot_product_flash_attention_for_cpu_backward": lambda node: [5],
}


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def _is_shuffled(node: Node) -> bool:
    """A reshape that needed a copy, as a channel shuffle's last step does."""
    is_reshape = node.target in (aten.view.default, aten._unsafe_view.default)
    return is_reshape and node.args[0].target is aten.clone.default


def _is_backward(node: Node) -> bool:
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


class _Recomputing:
    """Repeats cheap nodes of the forward pass in the backward pass, where they fuse for free."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph

    def stand_in(self, node: Node, fuses: bool = False) -> Node:
        """What to read in its place. `fuses` is false for a reader that needs it in memory."""
        if node.op != "call_function" or _is_backward(node) or "recompute" in node.meta:
            return node
        if not fuses and _is_shuffled(node):
            return node
        if is_view(node) or node.target is aten.clone.default:
            # Saving its base saves nothing twice, and leaves the layout to whoever computed it.
            whole = node.args[0] if node.target is operator.getitem else node
            if why_lacking(whole) is not None:
                return node
            copy = self._graph.node_copy(node, lambda x: self.stand_in(x, fuses))
            copy.meta["partitioner_tag"] = "is_backward"
            return copy
        if fuses and node.target is operator.getitem and node.args[0].target is _TRAINING_NORM:
            norm, index = node.args
            if index == 0 and norm.args[5] and example(node).dtype.itemsize >= 4:
                return self._normalized(norm) or node
        return node

    def _call(self, op: Any, *arguments: Any) -> Node:
        node = self._graph.call_function(op, arguments)
        values = torch.fx.node.map_arg(arguments, example)
        node.meta.update(val=op(*values), partitioner_tag="is_backward")
        return node

    def _normalized(self, norm: Node) -> Node | None:
        """Batch norm's result, which an activation's gradient reads, from its input."""
        x, scale, bias = norm.args[:3]
        saved = {user.args[1]: user for user in norm.users}
        if scale is None or bias is None or not {1, 2} <= set(saved):
            return None
        shape = [-1, *[1] * (example(x).ndim - 2)]
        factor = self._call(aten.mul.Tensor, scale, saved[2])
        mean, factor, bias = (
            self._call(aten.view.default, v, shape) for v in (saved[1], factor, bias)
        )
        centred = self._call(aten.sub.Tensor, self.stand_in(x), mean)
        return self._call(aten.add.Tensor, self._call(aten.mul.Tensor, centred, factor), bias)


def _forget_statistics(backward: Node) -> None:
    """Layer norm's gradient finds them again, and needs only epsilon for that."""
    forward = backward.args[4]
    while forward.op == "call_function" and op_name(forward) in (
        "getitem",
        "aten.detach",
        "aten.alias",
    ):
        forward = forward.args[0]
    if forward.target is aten.native_layer_norm.default and why_lacking(forward) is None:
        backward.update_arg(3, None)
        backward.update_arg(4, float(forward.args[4]))


def partition(joint: GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
    """AOTAutograd's `partition_fn`: its default, once the backward pass asks for less."""
    graph = joint.graph
    recomputing = _Recomputing(graph)
    for node in [node for node in graph.nodes if node.op == "call_function" and _is_backward(node)]:
        if op_name(node) in _UNREAD and why_lacking(node) is None:
            for index in _UNREAD[op_name(node)](node):
                node.update_arg(index, None)
        if node.target is aten.native_layer_norm_backward.default:
            _forget_statistics(node)
        # A layer's operand is in memory anyway, and computing it again would take a pass.
        fuses = node.target not in (
            aten.convolution_backward.default,
            aten.native_batch_norm_backward.default,
        )
        with graph.inserting_before(node):
            for value in node.all_input_nodes:
                node.replace_input_with(value, recomputing.stand_in(value, fuses))
    joint.recompile()
    return default_partition(joint, inputs, **options)
