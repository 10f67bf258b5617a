"""Random numbers. With a seed every run draws the same ones, and without one new ones."""

import math
from collections.abc import Sequence

import numpy as np

from cenote.frontends.onnx.container import dtype_of
from cenote.frontends.onnx.converters.movement import split
from cenote.frontends.onnx.converters.operands import require
from cenote.frontends.onnx.converters.table import converts
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.arithmetic import Exp, Log, Sqrt
from cenote.ops.cumulative import CumSum
from cenote.ops.random import Noise, Uniform
from cenote.ops.reduction import Max
from cenote.ops.trigonometry import Cos
from cenote.spec import INT32, DType, Spec, compute_dtype, is_float
from cenote.support.limits import require_memory


def draws(shape: Sequence[int], seed: float | None) -> Term:
    """float32 in [0, 1)."""
    require(min(shape, default=0) >= 0, f"shape={tuple(shape)} has a negative size")
    require_memory(Spec(tuple(shape), INT32), "its result")
    key = Constant(np.array([seed or 0], np.float64).view(np.uint32))
    return key.apply((Noise if seed is None else Uniform)(tuple(shape)))


def _spread(standard: Term, factor: float, shift: float, dtype: DType) -> Term:
    require(is_float(dtype), f"the result would be {dtype}; set dtype to a float type")
    return (standard.astype(compute_dtype(dtype)) * factor + shift).astype(dtype)


def _dtype(code: int, dtypes: Sequence[DType]) -> DType:
    return dtype_of(code, "the result") if code else dtypes[0]


@converts("RandomUniform", "RandomUniformLike")
def uniform(
    like: Term | None = None,
    *,
    low: float,
    high: float,
    dtypes: Sequence[DType],
    shape: Sequence[int] = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Term:
    standard = draws(like.shape if like else shape, seed)
    return _spread(standard, high - low, low, _dtype(dtype, dtypes))


@converts("RandomNormal", "RandomNormalLike")
def normal(
    like: Term | None = None,
    *,
    mean: float,
    scale: float,
    dtypes: Sequence[DType],
    shape: Sequence[int] = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Term:
    """By Box and Muller's method."""
    shape = like.shape if like else shape
    first, second = split(draws((2, *shape), seed), axis=0, outputs=2)
    standard = ((1 - first).apply(Log()) * -2).apply(Sqrt()) * (second * math.tau).apply(Cos())
    return _spread(standard.reshape(shape), scale, mean, _dtype(dtype, dtypes))


@converts("Bernoulli")
def bernoulli(
    x: Term, *, dtypes: Sequence[DType], dtype: int = 0, seed: float | None = None
) -> Term:
    """1 with probability `x`, as the schema's text says. Its function body has that reversed."""
    return (draws(x.shape, seed).astype(x.dtype) < x).astype(_dtype(dtype, dtypes))


@converts("Multinomial")
def multinomial(x: Term, *, dtype: int, sample_size: int, seed: float | None = None) -> Term:
    """A draw's class is the number of running sums that lie under it."""
    require(x.ndim == 2, f"the input has shape {x.shape}; it needs (batch, classes)")
    batch, classes = x.shape
    sums = (x - x.apply(Max((1,)))).apply(Exp()).apply(CumSum(1)).reshape((batch, 1, classes))
    drawn = (1 - draws((batch, sample_size, 1), seed)).astype(x.dtype) * sums.apply(Max((2,)))
    counts = (sums < drawn).astype(INT32).sum((2,)).reshape((batch, sample_size))
    return counts.astype(dtype_of(dtype, "the result"))
