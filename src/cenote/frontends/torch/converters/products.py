"""Matrix products and attention."""

import math
from typing import Any

from cenote.frontends.torch.converters.movement import arange, transpose, unsqueeze
from cenote.frontends.torch.converters.table import converts, lacks, wide, without
from cenote.graph import Value
from cenote.ops import Term
from cenote.ops.convolution import ConvWeightGrad
from cenote.ops.linear import Linear, MatMul
from cenote.ops.movement import Reshape, Transpose
from cenote.ops.reduction import Max
from cenote.ops.softmax import LogSoftmax, Softmax
from cenote.sizes import surely
from cenote.spec import INT64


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


def _unflattened(x: Term) -> Term:
    """What `matmul` was given, before it joined the axes of the batch."""
    node = x.node if isinstance(x, Value) else None
    if node and isinstance(node.op, Reshape) and surely(node.inputs[0].shape[-2:], x.shape[-2:]):
        return node.inputs[0]
    return x


@converts("bmm")
def bmm(a: Term, b: Term) -> Term:
    """With the heads apart, attention can be found, and they need not be copied together."""
    first, second = _unflattened(a), _unflattened(b)
    if not surely(first.shape[:-2], second.shape[:-2]):
        first, second = a, b
    return first.apply(MatMul(), second).reshape((*a.shape[:-1], b.shape[-1]))


def _swapped(x: Term) -> Term:
    return transpose(x, -1, -2)


def _product(a: Term, b: Term) -> Term:
    return a.apply(MatMul(), b)


def _scale(query: Term, given: float | None) -> float:
    return 1 / math.sqrt(query.shape[-1]) if given is None else given


def _scores(
    query: Term, key: Term, dropout: float, causal: bool, mask: Term | None, scale: float | None
) -> Term:
    lacks("with dropout", dropout)
    lacks("with fewer heads of keys than of queries", key.shape[:-2] != query.shape[:-2])
    scores = _product(query, _swapped(key)) * _scale(query, scale)
    if causal:
        rows, columns = (arange(n, dtype=INT64) for n in scores.shape[-2:])
        scores = scores + scores.lift(0).where(columns <= unsqueeze(rows, 1), -math.inf)
    return scores if mask is None else scores + mask.astype(scores.dtype)


def _unless_all_masked(rows: Term, mask: Term | None) -> Term:
    """PyTorch gives zeros for a query that may see no key, where softmax gives NaN."""
    if mask is None:
        return rows
    return rows.lift(0).where(mask.apply(Max((mask.ndim - 1,))).equals(-math.inf), rows)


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
    """Spelled as `passes.attention` finds it. The second result is for PyTorch's own gradient."""
    arguments = wide(query), wide(key), dropout_p, is_causal, attn_mask, scale
    last = query.ndim - 1
    y = _product(_scores(*arguments).apply(Softmax(last)), wide(value))
    scores = _scores(*arguments)
    total = scores.apply(Max((last,))) - scores.apply(LogSoftmax(last)).apply(Max((last,)))
    return [_unless_all_masked(y, attn_mask), without(_unless_all_masked(total, attn_mask), [last])]


@converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    *arguments: Any, attn_mask: Term | None = None, scale: float | None = None
) -> list[Term]:
    dy, query, key, value, y = map(wide, arguments[:5])
    scores, last = _scores(query, key, arguments[6], arguments[7], attn_mask, scale), y.ndim - 1
    shares = _unless_all_masked(scores.apply(Softmax(last)), attn_mask)
    slopes = shares * (_product(dy, _swapped(value)) - (dy * y).sum([last])) * _scale(query, scale)
    pairs = (slopes, key), (_swapped(slopes), query), (_swapped(shares), dy)
    return [_product(*pair) for pair in pairs]
