"""The short-time Fourier transform, as a strided convolution with sines and cosines."""

import numpy as np

from cenote.frontends.onnx.converters.layers import conv
from cenote.frontends.onnx.converters.operands import Numbers, build, number, require, reshaped
from cenote.frontends.onnx.converters.table import converts
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.arithmetic import Mul
from cenote.spec import FLOAT64, Array, Spec
from cenote.support.limits import require_memory


def _waves(bins: int, length: int, parts: int) -> Array:
    """A filter for each bin's real and then its imaginary part, over the signal's `parts`."""
    require_memory(Spec((bins, 2, 2, length), FLOAT64), "its filters")
    angles = np.outer(np.arange(bins), np.arange(length)) % length * (2 * np.pi / length)
    # Rounding makes sin(π) exactly 0, and so the parts that must be.
    cos, sin = np.cos(angles).round(15), np.sin(angles).round(15)
    waves = np.array([[cos, sin], [-sin, cos]])[:, :parts]
    return waves.transpose(2, 0, 1, 3).reshape(2 * bins, parts, length)


@converts("STFT")
def short_time_transform(
    signal: Term,
    frame_step: Numbers,
    window: Term | None = None,
    frame_length: Numbers = None,
    *,
    onesided: int,
) -> Term:
    x = reshaped(signal, (*signal.shape, 1)) if signal.ndim == 2 else signal
    require(
        x.ndim == 3 and x.shape[2] in ((1,) if onesided else (1, 2)),
        f"the signal has shape {signal.shape}; use (batch, length, 1), or 2 parts with onesided=0",
    )
    length = int(number(frame_length, "frame_length", window.spec.size if window else x.shape[1]))
    require(
        0 < length <= x.shape[1] and (window is None or window.shape == (length,)),
        f"frames of {length} do not fit the signal of {x.shape[1]}, or the window",
    )
    bins = length // 2 + 1 if onesided else length
    filters: Term = Constant(_waves(bins, length, int(x.shape[2])).astype(x.dtype))
    filters = filters if window is None else build(Mul(), filters, window)
    step = int(number(frame_step, "frame_step"))
    y = conv(x.transpose((0, 2, 1)), filters, auto_pad="NOTSET", group=1, strides=(step,))
    return y.transpose((0, 2, 1)).reshape((y.shape[0], y.shape[2], bins, 2))
