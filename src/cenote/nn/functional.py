"""PyTorch's `torch.nn.functional`, by its names and arguments. Channels are the last axis."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import cenote.nn.activation as layers
from cenote.errors import ArgumentError
from cenote.functional import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    batch_norm,
    gelu,
    group_norm,
    instance_norm,
    layer_norm,
    linear,
    local_response_norm,
    log_softmax,
    pad,
    pixel_shuffle,
    prelu,
    relu_,
    sigmoid,
    softmax,
    softplus,
    tanh,
)
from cenote.functional import pooling as pools
from cenote.functional.convolution import conv, conv_transpose
from cenote.functional.movement import upsample as _upsample
from cenote.functional.normalization import drop_channels
from cenote.functional.normalization import dropout as _dropout
from cenote.nn.habits import FUNCTIONAL
from cenote.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    l1_loss,
    mse_loss,
    nll_loss,
    smooth_l1_loss,
)
from cenote.support.habits import hinting
from cenote.tensor.functions import one_hot
from cenote.window import Padding, PerAxis

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "batch_norm", "binary_cross_entropy", "binary_cross_entropy_with_logits", "conv1d", "conv2d",
    "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "cross_entropy",
    "dropout", "dropout2d", "dropout3d", "elu", "gelu", "group_norm", "hardsigmoid", "hardswish",
    "instance_norm", "interpolate", "l1_loss", "layer_norm", "leaky_relu", "linear",
    "local_response_norm", "log_softmax", "max_pool1d", "max_pool2d", "max_pool3d", "max_unpool1d",
    "max_unpool2d", "max_unpool3d", "mish", "mse_loss", "nll_loss", "one_hot", "pad",
    "pixel_shuffle", "prelu", "relu", "relu6", "relu_", "sigmoid", "silu", "smooth_l1_loss",
    "softmax", "softplus", "tanh",
]  # fmt: skip

_Function = Callable[..., Any]


def _named(function: _Function, name: str, meaning: str) -> _Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`cenote.{meaning}` with PyTorch's arguments."
    return function


def _activation(name: str, layer: type[layers.Activation]) -> _Function:
    def function(input: Any, inplace: bool = False) -> Any:
        return layer(inplace).forward(input)

    return _named(function, name, name)


relu = _activation("relu", layers.ReLU)
relu6 = _activation("relu6", layers.ReLU6)
hardsigmoid = _activation("hardsigmoid", layers.Hardsigmoid)
hardswish = _activation("hardswish", layers.Hardswish)
silu = _activation("silu", layers.SiLU)
mish = _activation("mish", layers.Mish)


def leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Any:
    """`cenote.leaky_relu` with PyTorch's arguments."""
    return layers.LeakyReLU(negative_slope, inplace).forward(input)


def elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Any:
    """`cenote.elu` with PyTorch's arguments."""
    return layers.ELU(alpha, inplace).forward(input)


def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """`cenote.dropout` with PyTorch's arguments. The input is never changed."""
    return _dropout(input, p, training)


def dropout2d(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """`dropout` of whole channels of (N, H, W, C)."""
    return drop_channels("dropout2d", 2, input, p, training)


def dropout3d(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """`dropout` of whole channels of (N, D, H, W, C)."""
    return drop_channels("dropout3d", 3, input, p, training)


def interpolate(
    input: Any,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Any:
    """`cenote.upsample` under PyTorch's name."""
    return _upsample(input, size, scale_factor, mode, bool(align_corners))


def _require_rank(name: str, rank: int, x: Any) -> None:
    if getattr(x, "ndim", rank + 2) != rank + 2:
        raise ArgumentError(
            f"{name}: the input has shape {x.shape}; it needs {rank + 2} axes, with the batch "
            "first and the channels last"
        )


def _conv(rank: int) -> _Function:
    def function(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
    ) -> Any:
        _require_rank(function.__name__, rank, input)
        return conv(input, weight, bias, stride, padding, dilation, groups)

    return _named(function, f"conv{rank}d", "conv")


def _conv_transpose(rank: int) -> _Function:
    def function(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        dilation: PerAxis = 1,
    ) -> Any:
        _require_rank(function.__name__, rank, input)
        return conv_transpose(
            input, weight, bias, stride, padding, output_padding, dilation, groups
        )

    return _named(function, f"conv_transpose{rank}d", "conv_transpose")


def _max_pool(rank: int) -> _Function:
    pool = getattr(pools, name := f"max_pool{rank}d")

    def function(
        input: Any,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        window = kernel_size, stride, padding, dilation
        return pool(input, *window, ceil_mode=ceil_mode, return_indices=return_indices)

    return _named(function, name, name)


def _avg_pool(rank: int) -> _Function:
    pool = getattr(pools, name := f"avg_pool{rank}d")

    def function(
        input: Any,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        options = {"count_padding": count_include_pad, "divisor": divisor_override}
        return pool(input, kernel_size, stride, padding, ceil_mode=ceil_mode, **options)

    return _named(function, name, name)


def _adaptive_max_pool(rank: int) -> _Function:
    pool = getattr(pools, name := f"adaptive_max_pool{rank}d")

    def function(input: Any, output_size: Any, return_indices: bool = False) -> Any:
        return pool(input, output_size, return_indices=return_indices)

    return _named(function, name, name)


def _max_unpool(rank: int) -> _Function:
    unpool = getattr(pools, name := f"max_unpool{rank}d")

    def function(
        input: Any,
        indices: Any,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        output_size: PerAxis | None = None,
    ) -> Any:
        return unpool(input, indices, kernel_size, stride, padding, output_size=output_size)

    return _named(function, name, name)


_RANKS = (1, 2, 3)
conv1d, conv2d, conv3d = map(_conv, _RANKS)
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_conv_transpose, _RANKS)
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, _RANKS)
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, _RANKS)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, _RANKS)
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, _RANKS)

if not TYPE_CHECKING:
    __getattr__ = hinting(__name__, FUNCTIONAL)
