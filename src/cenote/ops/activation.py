"""Activations. At a kink, the gradient is PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from cenote.ops.arithmetic import Abs, Erf, Exp, Log1p
from cenote.ops.elementwise import Binary, Elementwise, FloatFunction
from cenote.spec import Array, is_float

if TYPE_CHECKING:
    from cenote.ops.term import Term

GELU_SCALE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715


@dataclass(frozen=True)
class Activation(FloatFunction):
    """A subclass here runs on every device, fuses as one op, and is checked by the selftest.

    A backend without code of its own for it writes the ops of `expand` in its place, in registers.
    """

    onnx: ClassVar[str] = ""
    """The ONNX op that it is read from and written as. Its fields are that op's attributes."""


@dataclass(frozen=True)
class Relu(Elementwise):
    def function(self, x: Array) -> Any:
        return np.maximum(x, x.dtype.type(0))

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy.lift(0).where(y <= 0, dy),)


@dataclass(frozen=True)
class Clip(Elementwise):
    """`inclusive` passes the gradient at the bounds too, as `clamp` does and `relu6` does not."""

    low: float = -math.inf
    high: float = math.inf
    inclusive: bool = False

    def bounds(self, dtype: np.dtype[Any]) -> tuple[float, float]:
        """The bounds as numbers that `dtype` can hold."""
        if is_float(dtype):
            return self.low, self.high
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return int(min(max(self.low, least), most)), int(min(max(self.high, least), most))

    def function(self, x: Array) -> Any:
        low, high = self.bounds(x.dtype)
        return np.minimum(np.maximum(x, low), high)

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        if self.inclusive:
            return (dy.where((x >= self.low) & (x <= self.high), 0),)
        return (dy.lift(0).where((y <= self.low) | (y >= self.high), dy),)


@dataclass(frozen=True)
class LeakyRelu(Activation):
    onnx = "LeakyRelu"
    alpha: float = 0.01

    def function(self, x: Array) -> Any:
        return np.where(x < 0, x * self.alpha, x)

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy.where(x > 0, dy * self.alpha),)

    def expand(self, x: Term) -> Sequence[Term]:
        return ((x * self.alpha).where(x < 0, x),)


@dataclass(frozen=True)
class PRelu(Binary):
    def function(self, x: Array, slope: Array) -> Any:
        return np.where(x < 0, x * slope, x)

    def partials(self, dy: Term, y: Term, x: Term, slope: Term) -> Sequence[Term | None]:
        return dy.where(x > 0, dy * slope), dy.lift(0).where(x > 0, dy * x)


@dataclass(frozen=True)
class Elu(Activation):
    onnx = "Elu"
    alpha: float = 1.0

    def function(self, x: Array) -> Any:
        return np.where(x > 0, x, self.alpha * np.expm1(x))

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy.where(x > 0, dy * self.alpha * x.apply(Exp())),)


@dataclass(frozen=True)
class Sigmoid(Activation):
    onnx = "Sigmoid"

    def function(self, x: Array) -> Any:
        return 1 / (1 + np.exp(-x))

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy * y * (1 - y),)


@dataclass(frozen=True)
class Tanh(Activation):
    onnx = "Tanh"

    def function(self, x: Array) -> Any:
        return np.tanh(x)

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy * (1 - y * y),)


@dataclass(frozen=True)
class HardSigmoid(Activation):
    onnx = "HardSigmoid"
    alpha: float = 1 / 6
    beta: float = 0.5

    def function(self, x: Array) -> Any:
        return np.clip(x * self.alpha + self.beta, 0, 1)

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        low, high = sorted((-self.beta / self.alpha, (1 - self.beta) / self.alpha))
        return ((dy * self.alpha).where((x > low) & (x < high), 0),)


@dataclass(frozen=True)
class HardSwish(Activation):
    onnx = "HardSwish"

    def function(self, x: Array) -> Any:
        return x * np.clip(x + 3, 0, 6) / 6

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy.lift(0).where(x <= -3, (dy * (x * (1 / 3) + 0.5)).where(x < 3, dy)),)

    def expand(self, x: Term) -> Sequence[Term]:
        # The sum is exact near the kink at -3, where `x / 6 + 0.5` would lose every digit.
        return (x * (1 / 6) * (x + 3).apply(Clip(0, 6)),)


@dataclass(frozen=True)
class Silu(Activation):
    def function(self, x: Array) -> Any:
        return x / (1 + np.exp(-x))

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        gate = x.apply(Sigmoid())
        return (dy * gate * (1 + x * (1 - gate)),)

    def expand(self, x: Term) -> Sequence[Term]:
        return (x * x.apply(Sigmoid()),)


@dataclass(frozen=True)
class Softplus(Activation):
    onnx = "Softplus"

    def function(self, x: Array) -> Any:
        return np.logaddexp(x, 0)

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        return (dy * x.apply(Sigmoid()),)

    def expand(self, x: Term) -> Sequence[Term]:
        return (x.apply(Relu()) + (-x.apply(Abs())).apply(Exp()).apply(Log1p()),)


@dataclass(frozen=True)
class Mish(Activation):
    onnx = "Mish"

    def function(self, x: Array) -> Any:
        return x * np.tanh(np.logaddexp(x, 0))

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        gate = x.apply(Softplus()).apply(Tanh())
        return (dy * (gate + x * x.apply(Sigmoid()) * (1 - gate * gate)),)

    def expand(self, x: Term) -> Sequence[Term]:
        e = x.apply(Clip(high=20)).apply(Exp())
        n = e * (e + 2)  # tanh(log(1 + e)) is n / (n + 2)
        return (x * (n / (n + 2)),)


@dataclass(frozen=True)
class Gelu(Activation):
    """`approximate` is the form with tanh."""

    approximate: bool = False

    def function(self, x: Array) -> Any:
        if self.approximate:
            return 0.5 * x * (1 + np.tanh(GELU_SCALE * (x + GELU_CUBIC * x**3)))
        return 0.5 * x * (1 + Erf().function(x / math.sqrt(2)))

    def partials(self, dy: Term, y: Term, x: Term) -> Sequence[Term | None]:
        square = x * x
        if self.approximate:
            gate = (x * GELU_SCALE * (1 + square * GELU_CUBIC)).apply(Tanh())
            slope = (1 - gate * gate) * GELU_SCALE * (1 + square * (3 * GELU_CUBIC))
        else:
            gate = (x * math.sqrt(0.5)).apply(Erf())
            slope = (square * -0.5).apply(Exp()) * GELU_SCALE
        return (dy * 0.5 * (1 + gate + x * slope),)

    def expand(self, x: Term) -> Sequence[Term]:
        if self.approximate:  # (1 + tanh(u)) / 2 is the sigmoid of 2u
            return (x * (x * (2 * GELU_SCALE) * (1 + x * x * GELU_CUBIC)).apply(Sigmoid()),)
        return (x * ((x * math.sqrt(0.5)).apply(Erf()) * 0.5 + 0.5),)
