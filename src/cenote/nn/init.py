"""Other initial weights, under PyTorch's names. They follow `cenote.manual_seed`.

Each function fills a tensor in place, with no history, and returns it. Filling a slice or a
transpose also fills that part of the tensor that it came from.
"""

import math

import numpy as np

from cenote.errors import ArgumentError
from cenote.spec import Array, is_float
from cenote.tensor import Tensor
from cenote.tensor.numbers import real
from cenote.tensor.pieces import write_through
from cenote.tensor.random import stream

__all__ = [
    "constant_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_", "uniform_",
    "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip

_GAINS = {"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2)}
_BOUND_PER_STD = math.sqrt(3)


def _shape(tensor: Tensor) -> tuple[int, ...]:
    if not (isinstance(tensor, Tensor) and is_float(tensor.dtype)):
        kind = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise ArgumentError(f"nn.init: tensor is {kind}; pass a float tensor, such as layer.weight")
    return tensor.shape


def _generator() -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(stream.next_key()))


def _filled(tensor: Tensor, values: Array) -> Tensor:
    write_through(tensor, values, "nn.init")
    return tensor


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    return _filled(tensor, np.broadcast_to(real(val, "constant_: val"), _shape(tensor)))


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Draw evenly from `a` to `b`."""
    low = real(a, "uniform_: a")
    width = real(b, "uniform_: b", low) - low
    return _filled(tensor, _generator().random(_shape(tensor), np.float32) * width + low)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Draw from a normal distribution."""
    mean, std = real(mean, "normal_: mean"), real(std, "normal_: std", 0)
    return _filled(tensor, _generator().standard_normal(_shape(tensor), np.float32) * std + mean)


def _fans(tensor: Tensor) -> dict[str, int]:
    shape = _shape(tensor)
    if len(shape) < 2 or 0 in shape:
        raise ArgumentError(f"nn.init: a tensor of shape {shape} has no fan-in; pass a weight")
    return {"fan_in": math.prod(shape[1:]), "fan_out": math.prod(shape[:-1])}


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(tensor)
    gains = {**_GAINS, "leaky_relu": math.sqrt(2 / (1 + real(slope, "nn.init: a") ** 2))}
    for name, value, known in (("mode", mode, [*fans]), ("nonlinearity", nonlinearity, [*gains])):
        if value not in known:
            raise ArgumentError(f"nn.init: {name}={value!r} is unknown; use one of {known}")
    return gains[nonlinearity] / math.sqrt(fans[mode])


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return real(gain, "nn.init: gain", 0) * math.sqrt(2 / sum(_fans(tensor).values()))


def kaiming_normal_(
    tensor: Tensor, a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """He et al. (2015), which deep networks without batch norm need. `a` is the leak."""
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """A uniform draw with the variance of `kaiming_normal_`."""
    bound = _BOUND_PER_STD * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Glorot and Bengio (2010): a variance of `2 * gain**2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0, _xavier_std(tensor, gain))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """A uniform draw with the variance of `xavier_normal_`."""
    bound = _BOUND_PER_STD * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound)
