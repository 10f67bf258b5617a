"""Exporters' spellings, turned back into the ops that they stand for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

from cenote.graph import Constant, Graph, Node, Value, apply, rewrite
from cenote.ops import Op
from cenote.ops.activation import (
    Clip,
    Gelu,
    HardSigmoid,
    HardSwish,
    Mish,
    Relu,
    Sigmoid,
    Silu,
    Softplus,
    Tanh,
)
from cenote.ops.arithmetic import Add, Div, Erf, Mul, Pow, Sqrt
from cenote.ops.convolution import Conv
from cenote.ops.linear import Linear, MatMul
from cenote.ops.logic import Copy, Where
from cenote.ops.movement import Pad
from cenote.ops.pooling import AvgPool, MaxPool
from cenote.passes.constants import scalar, transposed
from cenote.spec import is_float
from cenote.window import Axis

# A pattern is X, which stands for one value throughout; a number, for a constant near it; or
# (op, operand patterns...). Add and Mul match in either order.
Pattern: TypeAlias = "str | float | tuple[Op | Pattern, ...]"
X = "x"

_RELU6 = (Clip(0, 6), (Add(), X, 3))
_ERF = (Add(), (Erf(), (Div(), X, math.sqrt(2))), 1), (Add(), (Erf(), (Mul(), X, 0.5**0.5)), 1)
ACTIVATIONS: list[tuple[Op, Pattern]] = [
    (HardSigmoid(), (Div(), _RELU6, 6)),
    (HardSigmoid(), (Mul(), _RELU6, 1 / 6)),
    (HardSwish(), (Div(), (Mul(), X, _RELU6), 6)),
    (HardSwish(), (Mul(), (Mul(), X, _RELU6), 1 / 6)),
    (HardSwish(), (Mul(), X, (HardSigmoid(), X))),
    (Silu(), (Mul(), X, (Sigmoid(), X))),
    (Mish(), (Mul(), X, (Tanh(), (Softplus(), X)))),
    *((Gelu(), (Mul(), (Mul(), X, gate), 0.5)) for gate in _ERF),
    *((Gelu(), (Mul(), (Mul(), X, 0.5), gate)) for gate in _ERF),
    *((Gelu(), (Mul(), X, (Mul(), gate, 0.5))) for gate in _ERF),
]


def _near(value: float | None, wanted: float, bits: int) -> bool:
    """Equal but for rounding: files hold these numbers in the model's own precision."""
    return value is not None and math.isclose(value, wanted, rel_tol=1e-15 if bits > 32 else 3e-7)


def _same_op(op: Op, wanted: Op, bits: int) -> bool:
    if type(op) is not type(wanted):
        return False
    if isinstance(op, HardSigmoid) and isinstance(wanted, HardSigmoid):
        return _near(op.alpha, wanted.alpha, bits) and op.beta == wanted.beta
    return (replace(op, inclusive=False) if isinstance(op, Clip) else op) == wanted


def _matches(pattern: Pattern, value: Value, x: Value | None) -> Iterator[Value | None]:
    """Each value that X can stand for, given that it is `x` if that is not None."""
    bits = 8 * value.spec.dtype.itemsize
    if isinstance(pattern, str):
        yield from [value] if x is None or x is value else []
    elif not isinstance(pattern, tuple):
        yield from [x] if _near(scalar(value), pattern, bits) else []
    elif value.node and isinstance(pattern[0], Op) and _same_op(value.node.op, pattern[0], bits):
        inputs = value.node.inputs
        for operands in (inputs, inputs[::-1]) if pattern[0] in (Add(), Mul()) else (inputs,):
            found = [x]
            for part, operand in zip(pattern[1:], operands, strict=True):
                assert not isinstance(part, Op)
                found = [new for old in found for new in _matches(part, operand, old)]
            yield from found


def _activation(node: Node) -> Value | None:
    y = node.output
    if not isinstance(node.op, Mul | Div) or not is_float(y.dtype):
        return None
    for op, pattern in ACTIVATIONS:
        for x in _matches(pattern, y, None):
            if x is not None and x.spec == y.spec:
                return apply(op, x)
    return None


def _cheaper(node: Node) -> Value | None:
    op, x, y = node.op, node.inputs[0], node.output
    if isinstance(op, Copy):
        return x
    if isinstance(op, Clip) and (op.low, op.high) == (0, math.inf):
        return apply(Relu(), x)
    if isinstance(op, Pow) and x.spec == y.spec and (power := scalar(node.inputs[1])) in (2, 3):
        return x * x if power == 2 else x * x * x
    if isinstance(op, Pow) and x.spec == y.spec and scalar(node.inputs[1]) == 0.5:
        return apply(
            Where(), x.equals(-math.inf), x.lift(math.inf), x.apply(Sqrt()) + 0
        )  # as `pow`
    if isinstance(op, MatMul) and is_float(x.dtype):
        weight = node.inputs[1]
        if isinstance(weight, Constant) and weight.ndim == 2:
            return apply(Linear(), x, transposed(weight, (1, 0)))
    return None


def _ignores_zeros(pool: MaxPool, pad: Node) -> bool:
    """After a ReLU a padded zero beats nothing, as long as every window also meets the input."""
    source = pad.inputs[0].node
    assert isinstance(pad.op, Pad)
    return (
        pad.op.value == 0
        and source is not None
        and isinstance(source.op, Relu)
        and all(
            isinstance(axis, Axis)
            and axis.dilation == 1
            and max(axis.before, axis.overhang) + max(pad.op.pads[index]) < axis.kernel
            for index, axis in zip(pool.axes, pool.window, strict=True)
        )
    )


def _absorbed_pad(node: Node) -> Value | None:
    """A window pads for free, but only with what it would pad with itself."""
    op, pad = node.op, node.inputs[0].node
    if pad is None or not isinstance(pad.op, Pad) or pad.op.mode != "constant":
        return None
    if isinstance(op, Conv):
        axes, value = tuple(range(1, len(op.window) + 1)), 0.0
    elif isinstance(op, MaxPool) and op == MaxPool(op.window, op.axes):
        axes, value = op.axes, 0.0 if _ignores_zeros(op, pad) else -math.inf
    elif isinstance(op, AvgPool) and op == AvgPool(op.window, op.axes, op.count_padding):
        axes, value = op.axes, 0.0
    else:
        return None
    pads, old = pad.op.pads, [axis for axis in op.window if isinstance(axis, Axis)]
    if pad.op.value != value or len(old) < len(axes):
        return None
    if any(any(pair) for index, pair in enumerate(pads) if index not in axes):
        return None
    if isinstance(op, AvgPool):  # the zeros were counted, so the window's own pads must be too
        if not op.count_padding and any(axis.before or axis.after for axis in old):
            return None
        op = replace(op, count_padding=True)
    window = tuple(
        axis._replace(
            size=axis.size - sum(pads[index]),
            before=axis.before + pads[index][0],
            after=axis.after + pads[index][1],
        )
        for index, axis in zip(axes, old, strict=True)
    )
    if any(axis.size == 0 for axis in window):
        return None
    return apply(replace(op, window=window), pad.inputs[0], *node.inputs[1:])


_RULES: tuple[Callable[[Node], Value | None], ...] = (_activation, _cheaper, _absorbed_pad)


def recognize(graph: Graph) -> Graph:
    def rule(node: Node, inputs: tuple[Value, ...]) -> tuple[Value, ...]:
        node = node.reading(inputs)
        if len(node.outputs) == 1:
            for find in _RULES:
                if (found := find(node)) is not None:
                    return (found,)
        return node.outputs

    return rewrite(graph, rule)
