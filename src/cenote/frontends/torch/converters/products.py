"""Matrix products and attention."""

import math
from typing import Any

import numpy as np

from cenote.frontends.torch.converters.movement import transpose
from cenote.frontends.torch.converters.table import converts, lacks, wide
from cenote.graph import Constant, Value
from cenote.ops import Term
from cenote.ops.arithmetic import Exp, Log
from cenote.ops.convolution import ConvWeightGrad
from cenote.ops.linear import Linear, MatMul
from cenote.ops.movement import Transpose
from cenote.ops.reduction import Max


@converts("mm")
def mm(a: Term, b: Term) -> Term:
    if isinstance(a, Value) and a.node and isinstance(a.node.op, Transpose) and a.shape[1]:
        return b.apply(ConvWeightGrad(()), transpose(a))  # which sums over the rows of both
    return a.apply(Linear(), transpose(b))


@converts("addmm")
def addmm(bias: Term, a: Term, b: Term, *, beta: float = 1, alpha: float = 1) -> Term:
    if beta == alpha == 1 and bias.shape == b.shape[1:]:
        return a.apply(Linear(), transpose(b), bias)
    return mm(a, b) * alpha + bias * beta if beta else mm(a, b) * alpha


@converts("bmm")
def bmm(a: Term, b: Term) -> Term:
    return a.apply(MatMul(), b)


def _swapped(x: Term) -> Term:
    return transpose(x, -1, -2)


def _scores(
    query: Term, key: Term, dropout: float, causal: bool, mask: Term | None, scale: float | None
) -> tuple[Term, float]:
    lacks("with dropout", dropout)
    lacks("with fewer heads of keys than of queries", key.shape[:-2] != query.shape[:-2])
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = bmm(query, _swapped(key)) * scale
    if causal:
        scores = scores.where(Constant(np.tri(*map(int, scores.shape[-2:]), dtype=bool)), -math.inf)
    return scores if mask is None else scores + mask.astype(scores.dtype), scale


@converts("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    query: Term,
    key: Term,
    value: Term,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Term | None = None,
    scale: float | None = None,
) -> list[Term]:
    scores, _ = _scores(wide(query), wide(key), dropout_p, is_causal, attn_mask, scale)
    last = scores.ndim - 1
    top = scores.apply(Max((last,)))
    top = top.lift(0).where(top.equals(-math.inf), top)  # a row that is all masked gives zeros
    powers = (scores - top).apply(Exp())
    total = powers.sum([last])
    total = total.lift(1).where(total.equals(0), total)
    logarithm = (top + total.apply(Log())).reshape(scores.shape[:-1])
    return [bmm(powers, wide(value)) * (1 / total), logarithm]


@converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    *arguments: Any, attn_mask: Term | None = None, scale: float | None = None
) -> list[Term]:
    dy, query, key, value, y, logarithm = map(wide, arguments[:6])
    scores, scale = _scores(query, key, arguments[6], arguments[7], attn_mask, scale)
    shares = (scores - logarithm.reshape((*logarithm.shape, 1))).apply(Exp())
    slopes = shares * (bmm(dy, _swapped(value)) - (dy * y).sum([y.ndim - 1])) * scale
    return [bmm(slopes, key), bmm(_swapped(slopes), query), bmm(_swapped(shares), dy)]
