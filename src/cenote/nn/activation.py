"""Activations as layers."""

from typing import Any, ClassVar

from cenote.functional.activation import RELU6, gelu_op, log_softmax, prelu, softmax
from cenote.nn.module import Module
from cenote.nn.parameter import Parameter
from cenote.ops import activation as ops
from cenote.ops.elementwise import Elementwise
from cenote.tensor import Tensor
from cenote.tensor.dispatch import apply, apply_in_place
from cenote.tensor.numbers import real, whole

__all__ = [
    "ELU", "GELU", "Hardsigmoid", "Hardswish", "LeakyReLU", "LogSoftmax", "Mish", "PReLU",
    "ReLU", "ReLU6", "SiLU", "Sigmoid", "Softmax", "Softplus", "Tanh",
]  # fmt: skip


class Activation(Module):
    """With `inplace`, the layer changes its input and returns it."""

    _fixed: ClassVar[Elementwise]
    inplace = False

    def __init__(self, inplace: bool = False) -> None:
        if inplace:
            self.inplace = True

    def _op(self) -> Elementwise:
        return self._fixed

    def forward(self, x: Tensor) -> Any:
        if self.inplace:
            return apply_in_place(self._op(), x, name=f"{type(self).__name__}(inplace=True)")
        return apply(self._op(), x)


class ReLU(Activation):
    """`cenote.relu` as a layer."""

    _fixed = ops.Relu()


class ReLU6(Activation):
    """`cenote.relu6` as a layer."""

    _fixed = RELU6


class Sigmoid(Activation):
    """`cenote.sigmoid` as a layer."""

    _fixed = ops.Sigmoid()


class Tanh(Activation):
    """`cenote.tanh` as a layer."""

    _fixed = ops.Tanh()


class Hardsigmoid(Activation):
    """`cenote.hardsigmoid` as a layer."""

    _fixed = ops.HardSigmoid()


class Hardswish(Activation):
    """`cenote.hardswish` as a layer."""

    _fixed = ops.HardSwish()


class SiLU(Activation):
    """`cenote.silu` as a layer."""

    _fixed = ops.Silu()


class Mish(Activation):
    """`cenote.mish` as a layer."""

    _fixed = ops.Mish()


class Softplus(Activation):
    """`cenote.softplus` as a layer."""

    _fixed = ops.Softplus()

    def __init__(self) -> None:  # PyTorch's first argument is not `inplace` here
        super().__init__()


class LeakyReLU(Activation):
    """`cenote.leaky_relu` as a layer."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = real(negative_slope, "LeakyReLU: negative_slope")
        super().__init__(inplace)

    def _op(self) -> Elementwise:
        return ops.LeakyRelu(self.negative_slope)


class ELU(Activation):
    """`cenote.elu` as a layer."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = real(alpha, "ELU: alpha")
        super().__init__(inplace)

    def _op(self) -> Elementwise:
        return ops.Elu(self.alpha)


class GELU(Activation):
    """`cenote.gelu` as a layer."""

    def __init__(self, approximate: str = "none") -> None:
        gelu_op(approximate)
        self.approximate = approximate

    def _op(self) -> Elementwise:
        return gelu_op(self.approximate)


class PReLU(Module):
    """`cenote.prelu` as a layer, with `num_parameters` slopes that start at `init`."""

    _role = "features"

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.num_parameters = whole(num_parameters, "PReLU: num_parameters")
        self.weight = Parameter([real(init, "PReLU: init")] * self.num_parameters)

    def forward(self, x: Tensor) -> Any:
        return prelu(x, self.weight)


class Softmax(Module):
    """`cenote.softmax` along axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Tensor) -> Any:
        return softmax(x, self.dim)


class LogSoftmax(Softmax):
    """`cenote.log_softmax` along axis `dim`."""

    def forward(self, x: Tensor) -> Any:
        return log_softmax(x, self.dim)
