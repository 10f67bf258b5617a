"""Batch-norm folding: a constant scale or shift of each channel goes into the layer before it."""

import numpy as np

from cenote.graph import Constant, Graph, Node, Value, apply, fold, named, rewrite
from cenote.ops.arithmetic import Add, Mul, Sub
from cenote.ops.convolution import Conv, ConvTranspose
from cenote.ops.linear import Linear
from cenote.ops.movement import Broadcast
from cenote.passes.constants import reshaped
from cenote.sizes import matches

LAYERS = (Conv, ConvTranspose, Linear)


def is_per_channel(operand: Value, result: Value) -> bool:
    """Whether an operand is a scalar, or varies along the result's last axis alone."""
    fits = any(matches(operand.spec.size, n) for n in (1, *operand.shape[-1:]))
    return operand.ndim <= result.ndim and fits


def fold_affine(graph: Graph) -> Graph:
    def rule(node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
        if not isinstance(node.op, Add | Sub | Mul):
            return None
        for side in (0,) if isinstance(node.op, Sub) else (0, 1):
            y, constant, layer = inputs[side], inputs[1 - side], inputs[side].node
            if (
                layer is not None
                and isinstance(layer.op, LAYERS)
                and not layer.op.strict
                and len(graph.users[node.inputs[side]]) == 1
                and all(isinstance(x, Constant) for x in (constant, *layer.inputs[1:]))
                and y.shape == node.output.shape
                and y.dtype.itemsize >= 4  # 16-bit weights would lose too much to the rounding
                and is_per_channel(constant, y)
                and _is_finite(constant)  # inf * (a - b) is not inf * a - inf * b
            ):
                flat = reshaped(constant, (constant.spec.size,))
                with named(layer.name):
                    return [_absorb(layer, node, fold(Broadcast(y.shape[-1:]), [flat])[0])]
        return None

    return rewrite(graph, rule)


def _is_finite(value: Value) -> bool:
    return isinstance(value, Constant) and bool(np.isfinite(value.array()).all())


def _absorb(layer: Node, step: Node, vector: Value) -> Value:
    x, weight, *bias = layer.inputs
    if isinstance(step.op, Mul):
        weight = _scale_outputs(layer, weight, vector)
    elif not bias:
        bias = [vector.constant(np.zeros((), vector.dtype))]
    return apply(layer.op, x, weight, *(fold(step.op, [b, vector])[0] for b in bias))


def _scale_outputs(layer: Node, weight: Value, factors: Value) -> Value:
    ones = (1,) * (weight.ndim - 1)
    if not isinstance(layer.op, ConvTranspose):
        return fold(Mul(), [weight, reshaped(factors, (*factors.shape, *ones))])[0]
    groups = layer.op.groups  # here the outputs are (group, last axis of the weight)
    by_group = reshaped(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
    scaled = fold(Mul(), [by_group, reshaped(factors, (groups, *ones, weight.shape[-1]))])[0]
    return reshaped(scaled, weight.shape)
