"""The fused layers that ONNX Runtime's optimizers write into encoders such as BERT.

The onnx package has no schemas for them, so their defaults stand here.
"""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
from onnx import TensorProto

from cenote.errors import UnsupportedError
from cenote.frontends.onnx.converters import normalization
from cenote.frontends.onnx.converters.fusions import plus
from cenote.frontends.onnx.converters.indexing import gather
from cenote.frontends.onnx.converters.layers import matmul
from cenote.frontends.onnx.converters.movement import split
from cenote.frontends.onnx.converters.operands import counting, require
from cenote.frontends.onnx.converters.table import converts
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.softmax import Softmax
from cenote.spec import INT32, INT64


def _refuse(what: str) -> NoReturn:
    raise UnsupportedError(f"{what} is not imported; use the file as it was first exported")


def _visible(mask: Term, batch: int, keys: int) -> Term:
    """Over (batch, heads, queries, keys), from a length for each row or a flag for each key."""
    if mask.ndim > 3 or (mask.ndim == 1 and mask.shape[0] != batch):
        _refuse(f"a mask of shape {mask.shape}")
    if mask.ndim == 1:
        return counting(keys, 3, 4) < mask.astype(INT64).reshape((batch, 1, 1, 1))
    return mask.reshape((mask.shape[0], 1, *(1, *mask.shape[1:])[-2:])) > 0


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Term,
    key: Term | None = None,
    value: Term | None = None,
    bias: Term | None = None,
    mask: Term | None = None,
    score_bias: Term | None = None,
    *past: Term | None,
    num_heads: int,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
) -> Term:
    if any(past):
        _refuse("attention to past keys")
    if not (key and value and query.ndim == key.ndim == value.ndim == 3):
        _refuse("attention with packed heads")
    parts = [query, key, value]
    if bias:
        shifts = split(bias, [x.shape[2] for x in parts], axis=0, outputs=3)
        parts = list(map(plus, parts, shifts))
    q, k, v = (x.reshape((*x.shape[:2], num_heads, x.shape[2] // num_heads)) for x in parts)
    (batch, queries, _, width), keys = q.shape, k.shape[1]
    scores = matmul(q.transpose((0, 2, 1, 3)), k.transpose((0, 2, 3, 1)))
    scores = plus(scores * (scale or int(width) ** -0.5), score_bias)
    if mask:
        scores += scores.lift(0).where(_visible(mask, batch, keys), mask_filter_value)
    if unidirectional:
        scores += scores.lift(0).where(counting(keys, 1, 2) <= counting(queries, 0, 2), -np.inf)
    y = matmul(scores.apply(Softmax(3)), v.transpose((0, 2, 1, 3)))
    return y.transpose((0, 2, 1, 3)).reshape((batch, queries, value.shape[2]))


@converts("com.microsoft.Attention")
def attention(
    x: Term,
    weight: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    past: Term | None = None,
    score_bias: Term | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
) -> Term:
    query, key, value = split(plus(matmul(x, weight), bias), qkv_hidden_sizes, axis=2, outputs=3)
    return multi_head_attention(
        *(query, key, value, None, mask, score_bias, past),
        num_heads=num_heads,
        unidirectional=unidirectional,
        mask_filter_value=mask_filter_value,
        scale=scale,
    )


@converts("com.microsoft.EmbedLayerNormalization", ignoring=["mask_index_type"])
def embed_layer_norm(
    tokens: Term,
    segments: Term | None,
    token_table: Term,
    position_table: Term,
    segment_table: Term | None,
    scale: Term,
    shift: Term,
    mask: Term | None = None,
    positions: Term | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Term]:
    require(tokens.ndim == 2, "the tokens need the shape (batch, length)")
    batch, length = tokens.shape
    total = plus(
        gather(token_table, tokens, axis=0),
        gather(position_table, positions or counting(length, 0, 1), axis=0),
        gather(segment_table, segments, axis=0) if segment_table and segments else None,
    )
    y, *_ = normalization.layer_norm(
        *(total, scale, shift),
        axis=-1,
        epsilon=epsilon,
        stash_type=TensorProto.FLOAT,
        dtypes=[total.dtype],
    )
    flags = mask.equals(1) if mask else Constant(np.zeros((), bool)).broadcast_to(tokens.shape)
    return [y, flags.astype(INT32).sum((1,)).reshape((batch,)), total]


@converts("SimplifiedLayerNormalization", ignoring=["stash_type"])
def simplified_layer_norm(x: Term, scale: Term, *, axis: int = -1, epsilon: float = 1e-5) -> Term:
    return normalization.rms_norm(x, scale, axis=axis, epsilon=epsilon)


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_simplified_layer_norm(
    x: Term, skip: Term, scale: Term, bias: Term | None = None, *, epsilon: float = 1e-12
) -> list[Term]:
    """The two results in the middle are for training, and ONNX Runtime leaves them unwritten."""
    total = plus(x, skip, bias)
    unwritten = total.lift(0).broadcast_to((*total.shape[:-1], 1))
    return [simplified_layer_norm(total, scale, epsilon=epsilon), unwritten, unwritten, total]
