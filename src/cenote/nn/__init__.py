"""Layers and losses, under PyTorch's names. Channels are the last axis."""

from typing import TYPE_CHECKING

from cenote.nn import (
    activation,
    containers,
    convolution,
    functional,
    init,
    losses,
    normalization,
    pooling,
    upsampling,
)
from cenote.nn.activation import *  # noqa: F403
from cenote.nn.containers import *  # noqa: F403
from cenote.nn.convolution import *  # noqa: F403
from cenote.nn.habits import NN
from cenote.nn.losses import *  # noqa: F403
from cenote.nn.module import Module
from cenote.nn.normalization import *  # noqa: F403
from cenote.nn.parameter import Parameter
from cenote.nn.pooling import *  # noqa: F403
from cenote.nn.upsampling import *  # noqa: F403
from cenote.support.habits import hinting

__all__ = ["Module", "Parameter", "functional", "init"]
__all__ += activation.__all__
__all__ += containers.__all__
__all__ += convolution.__all__
__all__ += losses.__all__
__all__ += normalization.__all__
__all__ += upsampling.__all__

if not TYPE_CHECKING:
    __all__ += pooling.__all__
    __getattr__ = hinting(__name__, NN)
