"""Reductions and searches along axes, and softmax."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

from cenote.frontends.torch.converters.table import axes_of, converts, wide, without
from cenote.ops import Term
from cenote.ops.arithmetic import Abs, Sqrt
from cenote.ops.cumulative import CumProd, CumSum, Cumulative
from cenote.ops.indexing import ArgExtremum, ArgMax, ArgMin, TopK
from cenote.ops.normalization import Moments
from cenote.ops.reduction import Max, Mean, Min, Prod, Reduction, Sum
from cenote.ops.softmax import LogSoftmax, Softmax
from cenote.spec import DType

Dims: TypeAlias = int | Sequence[int] | None


def reduce(
    kind: type[Reduction], x: Term, dim: Dims = None, keepdim: bool = False, *, dtype: DType
) -> Term:
    axes = axes_of(dim, x)
    y = x.astype(dtype).apply(kind(axes)) if axes else x
    return y if keepdim else without(y, axes)


def search(kind: type[ArgExtremum], x: Term, dim: int | None = None, keepdim: bool = False) -> Term:
    if dim is None or not x.ndim:
        return x.reshape((x.spec.size,)).apply(kind(0)).reshape((1,) * x.ndim * keepdim)
    y = x.apply(kind(dim % x.ndim))
    return y if keepdim else without(y, [dim % x.ndim])


def extremum(largest: bool, x: Term, dim: int, keepdim: bool = False) -> list[Term]:
    return [
        reduce(Max if largest else Min, x, dim, keepdim, dtype=x.dtype),
        search(ArgMax if largest else ArgMin, x, dim, keepdim),
    ]


converts("sum")(functools.partial(reduce, Sum))
converts("mean")(functools.partial(reduce, Mean))
converts("prod")(functools.partial(reduce, Prod))
converts("amax", "max.default", "any")(functools.partial(reduce, Max))
converts("amin", "min.default", "all")(functools.partial(reduce, Min))
converts("argmax")(functools.partial(search, ArgMax))
converts("argmin")(functools.partial(search, ArgMin))
converts("max.dim")(functools.partial(extremum, True))
converts("min.dim")(functools.partial(extremum, False))


def accumulate(kind: type[Cumulative], x: Term, dim: int, *, dtype: DType) -> Term:
    return x.astype(dtype).apply(kind(dim % x.ndim)) if x.ndim else x


converts("cumsum")(functools.partial(accumulate, CumSum))
converts("cumprod")(functools.partial(accumulate, CumProd))


@converts("var_mean.correction")
def var_mean(
    x: Term, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> list[Term]:
    moments = Moments(axes_of(dim, x))
    mean, variance = wide(x).apply_all(moments)
    if correction != 0:
        count = moments.count(x.shape)
        variance = variance * count / max(count - (1 if correction is None else correction), 0)
    return [y if keepdim else without(y, moments.axes) for y in (variance, mean)]


@converts("var.correction")
def var(x: Term, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Term:
    return var_mean(x, dim, correction=correction, keepdim=keepdim)[0]


@converts("linalg_vector_norm")
def vector_norm(
    x: Term, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType
) -> Term:
    x = wide(x.astype(dtype))

    def over(kind: type[Reduction], terms: Term) -> Term:
        return reduce(kind, terms, dim, keepdim, dtype=x.dtype)

    if ord == 2:
        return over(Sum, x * x).apply(Sqrt())
    size = x.apply(Abs())
    if abs(ord) == float("inf"):
        return over(Max if ord > 0 else Min, size)
    if ord in (0, 1):
        return over(Sum, size if ord else size > 0)
    return over(Sum, size**ord) ** (1 / ord)


@converts("topk")
def top_k(
    x: Term, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Sequence[Term]:
    return x.apply_all(TopK(dim % x.ndim, k, largest))


@converts("sort")
def sort(x: Term, dim: int = -1, descending: bool = False, stable: bool = False) -> Sequence[Term]:
    return top_k(x, x.shape[dim], dim, descending)


def softmax(kind: type[Softmax], x: Term, dim: int, half_to_float: bool) -> Term:
    return wide(x).apply(kind(dim % x.ndim))


def softmax_backward(kind: type[Softmax], dy: Term, y: Term, dim: int, input_dtype: DType) -> Term:
    return kind(dim % y.ndim).gradient(wide(dy), wide(y), y)[0]


for _name, _kind in (("_softmax", Softmax), ("_log_softmax", LogSoftmax)):
    converts(_name)(functools.partial(softmax, _kind))
    converts(f"{_name}_backward_data")(functools.partial(softmax_backward, _kind))
