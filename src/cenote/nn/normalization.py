"""Normalization and dropout as layers."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from cenote.errors import ArgumentError, UnsupportedError
from cenote.functional.normalization import (
    drop,
    drop_channels,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    normalize,
)
from cenote.nn.checks import require_channels
from cenote.nn.module import Module
from cenote.nn.parameter import Parameter
from cenote.ops.elementwise import Elementwise
from cenote.spec import Shape
from cenote.tensor import Tensor
from cenote.tensor.arguments import integers
from cenote.tensor.numbers import real, whole

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "Dropout", "Dropout2d", "Dropout3d", "GroupNorm",
    "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d", "LayerNorm", "LocalResponseNorm",
]  # fmt: skip


def _affine(shape: int | Shape, wanted: bool) -> tuple[Parameter | None, Parameter | None]:
    if not wanted:
        return None, None
    return Parameter(np.ones(shape, np.float32)), Parameter(np.zeros(shape, np.float32))


class ChannelNorm(Module):
    """What batch norm and instance norm share."""

    _ranks: ClassVar[tuple[int, ...]]
    weight: Parameter | None
    bias: Parameter | None
    running_mean: Tensor | None
    running_var: Tensor | None

    def __init__(
        self, num_features: int, eps: float, momentum: float, affine: bool, tracks: bool
    ) -> None:
        name = type(self).__name__
        self.num_features = whole(num_features, f"{name}: num_features")
        self.eps = real(eps, f"{name}: eps", 0)
        self.momentum = real(momentum, f"{name}: momentum", 0, 1)
        self.weight, self.bias = _affine(self.num_features, affine)
        for buffer, start in (("running_mean", 0), ("running_var", 1)):
            self.register_buffer(
                buffer, np.full(num_features, start, np.float32) if tracks else None
            )

    def _counts_batches(self) -> bool:
        return self.running_mean is not None

    def extra_repr(self) -> str:
        settings = f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"
        return settings + ", affine=False" * (self.weight is None)


class BatchNorm(ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        if not track_running_stats:
            raise UnsupportedError(
                f"{type(self).__name__}: track_running_stats=False is not supported; call "
                "cenote.batch_norm(x, None, None, weight, bias, training=True) instead"
            )
        super().__init__(num_features, eps, momentum, affine, True)

    def forward(self, x: Tensor, *, activation: Elementwise | None = None) -> Any:
        require_channels(self, x, self._ranks, self.num_features)
        running = (self.running_mean, self.running_var)
        settings = (self.training, self.momentum, self.eps)
        return normalize(x, running, self.weight, self.bias, *settings, activation=activation)


class BatchNorm1d(BatchNorm):
    """`cenote.batch_norm` on (N, C) or (N, L, C), with running statistics for eval mode."""

    _ranks = (0, 1)
    _role = "features"


class BatchNorm2d(BatchNorm):
    """`cenote.batch_norm` on (N, H, W, C), with running statistics for eval mode."""

    _ranks = (2,)


class BatchNorm3d(BatchNorm):
    """`cenote.batch_norm` on (N, D, H, W, C), with running statistics for eval mode."""

    _ranks = (3,)


class InstanceNorm(ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)

    def forward(self, x: Tensor) -> Any:
        require_channels(self, x, self._ranks, self.num_features)
        vectors = (self.running_mean, self.running_var, self.weight, self.bias)
        own_statistics = self.training or self.running_mean is None
        return instance_norm(x, *vectors, own_statistics, self.momentum, self.eps)


class InstanceNorm1d(InstanceNorm):
    """`cenote.instance_norm` on (N, L, C)."""

    _ranks = (1,)


class InstanceNorm2d(InstanceNorm):
    """`cenote.instance_norm` on (N, H, W, C)."""

    _ranks = (2,)


class InstanceNorm3d(InstanceNorm):
    """`cenote.instance_norm` on (N, D, H, W, C)."""

    _ranks = (3,)


class GroupNorm(Module):
    """`cenote.group_norm` on (N, *spatial, C)."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True
    ) -> None:
        self.num_groups = whole(num_groups, "GroupNorm: num_groups")
        self.num_channels = whole(num_channels, "GroupNorm: num_channels")
        if num_channels % num_groups:
            raise ArgumentError(
                f"GroupNorm: {num_groups=} does not divide {num_channels=}; use a divisor"
            )
        self.eps = real(eps, "GroupNorm: eps", 0)
        self.weight, self.bias = _affine(self.num_channels, affine)

    def forward(self, x: Tensor) -> Any:
        require_channels(self, x, range(4), self.num_channels)
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class LayerNorm(Module):
    """`cenote.layer_norm` as a layer."""

    _role = "features"

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        name = "LayerNorm: normalized_shape"
        self.normalized_shape = tuple(whole(n, name) for n in integers(normalized_shape, name))
        self.eps = real(eps, "LayerNorm: eps", 0)
        self.weight, shift = _affine(self.normalized_shape, elementwise_affine)
        self.bias = shift if bias else None

    def forward(self, x: Tensor) -> Any:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class LocalResponseNorm(Module):
    """`cenote.local_response_norm` as a layer."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        self.size = whole(size, "LocalResponseNorm: size")
        self.alpha, self.beta, self.k = alpha, beta, k

    def forward(self, x: Tensor) -> Any:
        return local_response_norm(x, self.size, self.alpha, self.beta, self.k)


class Dropout(Module):
    """`cenote.dropout` in training mode, and nothing in eval mode.

    `inplace` is accepted for code written for PyTorch; the input is never changed.
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = real(p, f"{type(self).__name__}: p", 0, 1)

    def forward(self, x: Tensor) -> Any:
        return drop(x, self.p, self.training, ())


class Dropout2d(Dropout):
    """Drops whole channels of (N, H, W, C), for each image by itself."""

    def forward(self, x: Tensor) -> Any:
        return drop_channels("Dropout2d", 2, x, self.p, self.training)


class Dropout3d(Dropout):
    """Drops whole channels of (N, D, H, W, C), for each volume by itself."""

    def forward(self, x: Tensor) -> Any:
        return drop_channels("Dropout3d", 3, x, self.p, self.training)
