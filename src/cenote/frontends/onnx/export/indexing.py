"""Gathering and scattering, in ONNX's ops."""

import math

from cenote.frontends.onnx.converters.indexing import REDUCTIONS
from cenote.frontends.onnx.export.native import native
from cenote.ops import Op, Term
from cenote.ops.arithmetic import Add
from cenote.ops.indexing import GatherElements, ScatterAdd, ScatterElements
from cenote.spec import INT64, Spec

_REDUCTION_NAMES = {op: name for name, op in REDUCTIONS.items()}


def spell_indexed(op: Op, y: Spec, x: Term, indices: Term, *updates: Term) -> Term:
    if isinstance(op, GatherElements):
        return native("GatherElements", y, x, indices, axis=op.axis)
    if isinstance(op, ScatterElements):
        reduction = _REDUCTION_NAMES[op.combine]
        return native("ScatterElements", y, x, indices, *updates, axis=op.axis, reduction=reduction)
    assert isinstance(op, ScatterAdd)
    outer, inner = math.prod(y.shape[: op.axis]), math.prod(y.shape[op.axis + 1 :])
    listed = x.reshape((outer, indices.spec.size, inner))
    places = indices.astype(INT64).reshape((1, indices.spec.size, 1)).broadcast_to(listed.shape)
    zeros = x.lift(0).broadcast_to((outer, op.size, inner))
    return zeros.apply(ScatterElements(1, Add()), places, listed).reshape(y.shape)
