"""Pooling layers, with PyTorch's names and arguments. Channels come last."""

import inspect
import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from cenote.functional import pooling
from cenote.functional.pooling.adaptive import OutputSize
from cenote.nn.module import Module
from cenote.ops.arithmetic import Abs
from cenote.tensor.dispatch import apply
from cenote.window import Padding, PerAxis, make_window


class _Pooling(Module):
    """A layer that keeps its arguments as attributes, and calls the function of its rank."""

    _function: ClassVar[Callable[..., Any]]

    def _check_window(self, *window: Any) -> None:
        """Refuse now, where the mistake is made, a window that no input could take."""
        rank = int(self._function.__name__[-2])
        names = ("kernel_size", "stride", "padding", "dilation")
        make_window(type(self).__name__, (sys.maxsize,) * rank, *window, names=names)

    def extra_repr(self) -> str:
        """The constructor's arguments, less those at their defaults."""
        parameters = inspect.signature(type(self)).parameters.values()
        pairs = ((parameter, getattr(self, parameter.name)) for parameter in parameters)
        return ", ".join(
            f"{p.name}={value!r}" for p, value in pairs if repr(value) != repr(p.default)
        )


class _Sliding(_Pooling):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode
        self._check_window(kernel_size, self.stride, padding, dilation)

    def _pool(self, *operands: Any, **options: Any) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return self._function(*operands, *window, ceil_mode=self.ceil_mode, **options)

    def forward(self, x: Any) -> Any:
        return self._pool(x)


class _MaxPool(_Sliding):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, ceil_mode)
        self.return_indices = return_indices

    def forward(self, x: Any) -> Any:
        return self._pool(x, return_indices=self.return_indices)


class _AvgPool(_Sliding):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        dilation: PerAxis = 1,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, ceil_mode)
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, x: Any) -> Any:
        return self._pool(x, count_padding=self.count_include_pad, divisor=self.divisor_override)


class _LPPool(_Sliding):
    _infinity_norm: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        norm_type: float,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, ceil_mode=ceil_mode)
        self.norm_type = norm_type

    def forward(self, x: Any) -> Any:
        if self.norm_type == math.inf:
            largest = self._infinity_norm
            return largest(apply(Abs(), x), self.kernel_size, self.stride, ceil_mode=self.ceil_mode)
        return self._pool(x, self.norm_type, absolute=False, rescale=True)


class _MaxUnpool(_Pooling):
    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: Padding = 0
    ) -> None:
        super().__init__()
        self.kernel_size, self.padding = kernel_size, padding
        self.stride = kernel_size if stride is None else stride
        self._check_window(kernel_size, self.stride, padding)

    def forward(self, x: Any, indices: Any, output_size: PerAxis | None = None) -> Any:
        window = self.kernel_size, self.stride, self.padding
        return self._function(x, indices, *window, output_size=output_size)


class _AdaptiveAvgPool(_Pooling):
    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, x: Any) -> Any:
        return self._function(x, self.output_size)


class _AdaptiveMaxPool(_Pooling):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, x: Any) -> Any:
        return self._function(x, self.output_size, return_indices=self.return_indices)


class _GlobalPool(_Pooling):
    def __init__(self, keepdims: bool = False) -> None:
        super().__init__()
        self.keepdims = keepdims

    def forward(self, x: Any) -> Any:
        return self._function(x, keepdims=self.keepdims)


class MaxPool1d(_MaxPool):
    """`max_pool` over (L, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.max_pool1d)


class MaxPool2d(_MaxPool):
    """`max_pool` over (H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.max_pool2d)


class MaxPool3d(_MaxPool):
    """`max_pool` over (D, H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.max_pool3d)


class MinPool1d(_Sliding):
    """`min_pool` over (L, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.min_pool1d)


class MinPool2d(_Sliding):
    """`min_pool` over (H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.min_pool2d)


class MinPool3d(_Sliding):
    """`min_pool` over (D, H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.min_pool3d)


class AvgPool1d(_AvgPool):
    """`avg_pool` over (L, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.avg_pool1d)


class AvgPool2d(_AvgPool):
    """`avg_pool` over (H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.avg_pool2d)


class AvgPool3d(_AvgPool):
    """`avg_pool` over (D, H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.avg_pool3d)


class SumPool1d(_Sliding):
    """`sum_pool` over (L, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.sum_pool1d)


class SumPool2d(_Sliding):
    """`sum_pool` over (H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.sum_pool2d)


class SumPool3d(_Sliding):
    """`sum_pool` over (D, H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.sum_pool3d)


class LPPool1d(_LPPool):
    """PyTorch's `lp_pool` over (L, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.lp_pool1d)
    _infinity_norm = staticmethod(pooling.max_pool1d)


class LPPool2d(_LPPool):
    """PyTorch's `lp_pool` over (H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.lp_pool2d)
    _infinity_norm = staticmethod(pooling.max_pool2d)


class LPPool3d(_LPPool):
    """PyTorch's `lp_pool` over (D, H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.lp_pool3d)
    _infinity_norm = staticmethod(pooling.max_pool3d)


class MaxUnpool1d(_MaxUnpool):
    """`max_unpool` over (L, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.max_unpool1d)


class MaxUnpool2d(_MaxUnpool):
    """`max_unpool` over (H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.max_unpool2d)


class MaxUnpool3d(_MaxUnpool):
    """`max_unpool` over (D, H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.max_unpool3d)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`adaptive_avg_pool` over (L, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """`adaptive_avg_pool` over (H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`adaptive_avg_pool` over (D, H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.adaptive_avg_pool3d)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`adaptive_max_pool` over (L, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """`adaptive_max_pool` over (H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`adaptive_max_pool` over (D, H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.adaptive_max_pool3d)


class GlobalAvgPool1d(_GlobalPool):
    """`global_avg_pool` over (L, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.global_avg_pool1d)


class GlobalAvgPool2d(_GlobalPool):
    """`global_avg_pool` over (H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.global_avg_pool2d)


class GlobalAvgPool3d(_GlobalPool):
    """`global_avg_pool` over (D, H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.global_avg_pool3d)


class GlobalMaxPool1d(_GlobalPool):
    """`global_max_pool` over (L, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.global_max_pool1d)


class GlobalMaxPool2d(_GlobalPool):
    """`global_max_pool` over (H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.global_max_pool2d)


class GlobalMaxPool3d(_GlobalPool):
    """`global_max_pool` over (D, H, W, C), with or without a batch axis in front."""

    _function = staticmethod(pooling.global_max_pool3d)


if not TYPE_CHECKING:  # which finds them as the public names that are defined here
    __all__ = [name for name in dir() if name.endswith(("1d", "2d", "3d"))]
