"""Fourier transforms, as products with sines and cosines: for the sides of images, and frames."""

import math

import numpy as np

from cenote.frontends.onnx.converters.layers import conv, matmul
from cenote.frontends.onnx.converters.movement import sliced
from cenote.frontends.onnx.converters.operands import (
    Numbers,
    axis_of,
    build,
    counting,
    folded,
    int64,
    number,
    require,
    reshaped,
    transposed,
)
from cenote.frontends.onnx.converters.table import converts
from cenote.graph import Constant, Graph, Value
from cenote.ops import Term, base
from cenote.ops.arithmetic import Mod, Mul
from cenote.ops.indexing import Gather
from cenote.ops.trigonometry import Cos
from cenote.sizes import least, span
from cenote.spec import FLOAT64, DType, Spec
from cenote.support.limits import require_memory

# A turn by -θ is [[cos θ, sin θ], [-sin θ, cos θ]]. Each is the cosine, so many quarters on.
_QUARTERS = np.array([[0, 3], [1, 0]], np.int64)


def _waves(bins: int, steps: int, length: int, quarters: Term, dtype: DType) -> Term:
    """(bins, steps, *quarters.shape), for a transform of `length`."""
    require_memory(Spec((bins, steps, *quarters.shape), FLOAT64), "its table of sines")
    period = int64(length)
    # Whole numbers keep the angles small, and tell where a wave must be exactly 0.
    phases = (counting(length, 0, 3) * 4 + quarters * period).apply(Mod(), period * 4)
    cosines = (phases.astype(FLOAT64) * (math.pi / 2) / period.astype(FLOAT64)).apply(Cos())
    is_zero = phases.apply(Mod(), period * 2).equals(period)
    table = cosines.lift(0).where(is_zero, cosines).astype(dtype)
    turns = counting(bins, 0, 2) * counting(steps, 1, 2)
    return table.apply(Gather(0), turns.apply(Mod(), period))


@converts("DFT")
def transform(
    x: Term, dft_length: Numbers = None, axis: Numbers = None, *, inverse: int, onesided: int
) -> Term:
    along, gives_reals = axis_of(number(axis, "axis", -2), x.ndim), inverse and onesided
    require(
        along < x.ndim - 1 and x.shape[-1] in ((2 if inverse else 1,) if onesided else (1, 2)),
        "the last axis is for a number's parts: 1 or 2, and with onesided=1 as many as the signal "
        "or the spectrum has",
    )
    size, parts = x.shape[along], int(x.shape[-1])
    length = number(dft_length, "dft_length", 2 * (size - 1) if gives_reals else size)
    require(length > 0, "its length must be 1 or more")
    bins = length // 2 + 1 if onesided and not inverse else length
    steps = least(size, length // 2 + 1 if gives_reals else length)
    quarters = (_QUARTERS.T if inverse else _QUARTERS)[: 1 if gives_reals else 2, :parts]
    waves = _waves(bins, steps, length, Constant(quarters.copy()), x.dtype)
    if gives_reals:  # all bins but the two real ones stand for their mirror images too
        is_real = (counting(steps, 0, 3) * 2).apply(Mod(), int64(length)).equals(0)
        waves = waves.where(is_real, waves * 2)
    waves = waves / int64(length).astype(x.dtype) if inverse else waves
    order = (*(i for i in range(x.ndim - 1) if i != along), along, x.ndim - 1)
    signals = transposed(sliced(x, {along: span(steps)}), order)
    others = signals.shape[:-2]
    y = matmul(
        signals.reshape((math.prod(others), steps * parts)),
        waves.transpose((1, 3, 0, 2)).reshape((steps * parts, bins * len(quarters))),
    )
    return transposed(y.reshape((*others, bins, len(quarters))), base.inverse(order))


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
    parts = int(x.shape[2])
    waves = _waves(bins, length, length, Constant(_QUARTERS[:, :parts].copy()), x.dtype)
    rows = waves.transpose((0, 2, 3, 1)).reshape((2 * bins, parts, length))
    assert isinstance(rows, Value)
    filters: Term = folded(Graph([], [rows])).outputs[0]
    filters = filters if window is None else build(Mul(), filters, window)
    step = int(number(frame_step, "frame_step"))
    y = conv(x.transpose((0, 2, 1)), filters, auto_pad="NOTSET", group=1, strides=(step,))
    return y.transpose((0, 2, 1)).reshape((y.shape[0], y.shape[2], bins, 2))
