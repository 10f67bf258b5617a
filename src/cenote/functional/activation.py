"""Activations. A name that ends in an underscore changes its argument and returns it."""

import math
from typing import Any

from cenote.errors import ArgumentError
from cenote.ops import activation as ops
from cenote.ops.softmax import LogSoftmax, Softmax
from cenote.tensor.arguments import resolve_axis
from cenote.tensor.dispatch import apply, apply_in_place, as_operand
from cenote.tensor.numbers import real
from cenote.tensor.spellings import takes_dim

__all__ = [
    "clip", "elu", "gelu", "hardsigmoid", "hardsigmoid_", "hardswish", "hardswish_", "leaky_relu",
    "log_softmax", "mish", "prelu", "relu", "relu6", "relu_", "sigmoid", "silu", "softmax",
    "softplus", "tanh",
]  # fmt: skip

RELU6 = ops.Clip(0.0, 6.0)


def relu(x: Any, *, device: str | None = None) -> Any:
    """`max(x, 0)`."""
    return apply(ops.Relu(), x, device=device)


def relu_(x: Any, *, device: str | None = None) -> Any:
    """`relu` in place."""
    return apply_in_place(ops.Relu(), x, name="relu_", device=device)


def relu6(x: Any, *, device: str | None = None) -> Any:
    """`min(max(x, 0), 6)`."""
    return apply(RELU6, x, device=device)


def clip(
    x: Any, min: float | None = None, max: float | None = None, *, device: str | None = None
) -> Any:
    """`x` limited to the range from `min` to `max`. The gradient passes at the bounds too."""
    low = -math.inf if min is None else real(min, "clip: min")
    high = math.inf if max is None else real(max, "clip: max", low)
    return apply(ops.Clip(low, high, inclusive=True), x, device=device)


def leaky_relu(x: Any, negative_slope: float = 0.01, *, device: str | None = None) -> Any:
    """`x` where it is positive, and `x * negative_slope` elsewhere."""
    op = ops.LeakyRelu(real(negative_slope, "leaky_relu: negative_slope"))
    return apply(op, x, device=device)


def prelu(x: Any, weight: Any, *, device: str | None = None) -> Any:
    """`leaky_relu` with slopes to train: one in all, or one for each channel on the last axis."""
    x, weight = as_operand(x, "prelu: x"), as_operand(weight, "prelu: weight")
    if weight.shape not in ((), (1,), x.shape[-1:]):
        raise ArgumentError(
            f"prelu: x has shape {x.shape} and weight {weight.shape}; give one slope, or one for "
            "each channel on the last axis"
        )
    return apply(ops.PRelu(), x, weight if x.ndim else weight.reshape(()), device=device)


def elu(x: Any, alpha: float = 1.0, *, device: str | None = None) -> Any:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return apply(ops.Elu(real(alpha, "elu: alpha")), x, device=device)


def gelu_op(approximate: str) -> ops.Gelu:
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu: approximate={approximate!r} is unknown; use 'none' or 'tanh'")
    return ops.Gelu(approximate == "tanh")


def gelu(x: Any, approximate: str = "none", *, device: str | None = None) -> Any:
    """`x` times the normal distribution function at `x`, or with "tanh" its approximation."""
    return apply(gelu_op(approximate), x, device=device)


def sigmoid(x: Any, *, device: str | None = None) -> Any:
    """`1 / (1 + exp(-x))`."""
    return apply(ops.Sigmoid(), x, device=device)


def tanh(x: Any, *, device: str | None = None) -> Any:
    """The hyperbolic tangent."""
    return apply(ops.Tanh(), x, device=device)


def hardsigmoid(x: Any, *, device: str | None = None) -> Any:
    """`relu6(x + 3) / 6`."""
    return apply(ops.HardSigmoid(), x, device=device)


def hardsigmoid_(x: Any, *, device: str | None = None) -> Any:
    """`hardsigmoid` in place."""
    return apply_in_place(ops.HardSigmoid(), x, name="hardsigmoid_", device=device)


def hardswish(x: Any, *, device: str | None = None) -> Any:
    """`x * hardsigmoid(x)`."""
    return apply(ops.HardSwish(), x, device=device)


def hardswish_(x: Any, *, device: str | None = None) -> Any:
    """`hardswish` in place."""
    return apply_in_place(ops.HardSwish(), x, name="hardswish_", device=device)


def silu(x: Any, *, device: str | None = None) -> Any:
    """`x * sigmoid(x)`, also called swish."""
    return apply(ops.Silu(), x, device=device)


def softplus(x: Any, *, device: str | None = None) -> Any:
    """`log(1 + exp(x))`."""
    return apply(ops.Softplus(), x, device=device)


def mish(x: Any, *, device: str | None = None) -> Any:
    """`x * tanh(softplus(x))`."""
    return apply(ops.Mish(), x, device=device)


@takes_dim
def softmax(x: Any, axis: int = -1, *, device: str | None = None) -> Any:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    x = as_operand(x, "softmax: x")
    return apply(Softmax(resolve_axis(axis, x.ndim, "softmax: axis")), x, device=device)


@takes_dim
def log_softmax(x: Any, axis: int = -1, *, device: str | None = None) -> Any:
    """The logarithm of `softmax`, without its underflow."""
    x = as_operand(x, "log_softmax: x")
    return apply(LogSoftmax(resolve_axis(axis, x.ndim, "log_softmax: axis")), x, device=device)
