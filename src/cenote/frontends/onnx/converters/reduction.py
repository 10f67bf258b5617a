"""Reductions and softmax."""

import functools
import math
from collections.abc import Callable

import numpy as np

from cenote.frontends.onnx.converters.operands import Numbers, axes_of, axis_of, build, number
from cenote.frontends.onnx.converters.table import converts
from cenote.graph import Node, Value
from cenote.ops import Op, Term
from cenote.ops.arithmetic import Abs, Exp, Log, Sqrt, Sub
from cenote.ops.cumulative import CumProd, CumSum, Cumulative
from cenote.ops.logic import Cast
from cenote.ops.reduction import Max, Min, Prod, Reduction, Sum
from cenote.ops.softmax import LogSoftmax, Softmax
from cenote.spec import FLOAT64, DType, is_float

Axes = tuple[int, ...]


def _over(kind: type[Reduction], x: Term, axes: Axes) -> Term:
    return x.apply(kind(axes)) if axes else x


def _real(x: Term) -> Term:
    return x if is_float(x.dtype) else x.astype(FLOAT64)


def _log_sum_exp(x: Term, axes: Axes) -> Term:
    peak = _over(Max, x, axes)
    shift = peak.where(peak.apply(Abs()) < math.inf, 0)
    return (x - shift).apply(Exp()).sum(axes).apply(Log()) + shift


REDUCTIONS: dict[str, Callable[[Term, Axes], Term]] = {
    "ReduceL1": lambda x, axes: x.apply(Abs()).sum(axes),
    "ReduceL2": lambda x, axes: _real(x * x).sum(axes).apply(Sqrt()),
    "ReduceLogSum": lambda x, axes: _real(x).sum(axes).apply(Log()),
    "ReduceLogSumExp": lambda x, axes: _log_sum_exp(_real(x), axes),
    "ReduceMax": functools.partial(_over, Max),
    "ReduceMean": lambda x, axes: _real(x).mean(axes),
    "ReduceMin": functools.partial(_over, Min),
    "ReduceProd": functools.partial(_over, Prod),
    "ReduceSum": lambda x, axes: x.sum(axes),
    "ReduceSumSquare": lambda x, axes: (x * x).sum(axes),
}


def _reduce(
    function: Callable[[Term, Axes], Term],
    /,
    x: Term,
    axes: Numbers = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Term:
    chosen = sorted(axes_of(axes, x.ndim) or range(0 if noop_with_empty_axes else x.ndim))
    y = function(x, tuple(chosen)).astype(x.dtype)
    return y if keepdims else y.reshape([n for i, n in enumerate(x.shape) if i not in chosen])


def _running(
    kind: type[Cumulative], /, x: Term, axis: Numbers, *, exclusive: int, reverse: int
) -> Term:
    return x.apply(kind(axis_of(number(axis, "axis"), x.ndim), bool(exclusive), bool(reverse)))


def _along(function: Callable[[Term, int], Term], x: Term, axis: int, opset: int) -> Term:
    axis = axis_of(axis, x.ndim)
    if opset >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
        return function(x, axis)
    rows = x.reshape((*x.shape[:axis], math.prod(x.shape[axis:])))
    return function(rows, axis).reshape(x.shape)


@converts("Softmax")
def softmax(x: Term, *, axis: int, opset: int, literal: DType | None) -> Term:
    if literal != np.float16:
        return _along(lambda x, axis: x.apply(Softmax(axis)), x, axis, opset)

    def rounded(y: Term) -> Term:
        return y.astype(np.dtype(np.float16)).astype(x.dtype)

    def stepwise(x: Term, axis: int) -> Term:
        powers = rounded(rounded(x - x.apply(Max((axis,)))).apply(Exp()))
        return powers / rounded(powers.sum((axis,)))

    return _along(stepwise, x, axis, opset)


@converts("LogSoftmax")
def log_softmax(x: Term, *, axis: int, opset: int) -> Term:
    return _along(lambda x, axis: x.apply(LogSoftmax(axis)), x, axis, opset)


def _producer(value: Term, kind: type[Op]) -> Node | None:
    """The node of this kind that made `value`, looking past any rounding to 16 bits."""
    node = value.node if isinstance(value, Value) else None
    while (
        node
        and isinstance(node.op, Cast)
        and {node.op.dtype.kind, node.inputs[0].dtype.kind} == {"f"}
    ):
        node = node.inputs[0].node
    return node if node and isinstance(node.op, kind) else None


@converts("Sub")
def subtract(a: Term, b: Term) -> Term:
    """`a - log(sum(exp(a)))` is a log-softmax, whose small results the logarithm would lose."""
    log = _producer(b, Log)
    total = log and _producer(log.inputs[0], Sum)
    powers = total and _producer(total.inputs[0], Exp)
    if total and powers and powers.inputs[0] is a and isinstance(total.op, Sum):
        (axis, *others) = total.op.axes
        return a - b if others else a.apply(LogSoftmax(axis))
    return build(Sub(), a, b)


for _name, _function in REDUCTIONS.items():
    converts(_name)(functools.partial(_reduce, _function))
for _kind in (CumSum, CumProd):
    converts(_kind.__name__)(functools.partial(_running, _kind))
