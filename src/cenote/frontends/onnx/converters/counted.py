"""Ops whose result has a length that the data decides, and so ends a stage.

The converter gives a table, the count of its rows, and for Unique its inverse. In the next stage,
the op's function in `FINISHES` makes the node's outputs. It takes what it names of `x` (the node's
first input), `rows` and `inverse`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cenote.frontends.onnx.converters.movement import sliced
from cenote.frontends.onnx.converters.operands import axis_of, int64, require
from cenote.frontends.onnx.converters.table import converts
from cenote.graph import Constant
from cenote.ops import Term
from cenote.ops.indexing import Gather, axis_first
from cenote.ops.selection import NonMaxSuppression, NonZero, Unique
from cenote.sizes import least, span
from cenote.spec import BOOL, FLOAT32


@converts("NonZero")
def non_zero(x: Term) -> tuple[Term, ...]:
    return x.astype(BOOL).reshape(x.shape or (1,)).apply_all(NonZero())


@converts("Compress")
def compress(x: Term, condition: Term, *, axis: int | None = None) -> tuple[Term, ...]:
    require(condition.ndim == 1, f"the condition has shape {condition.shape}; it needs one axis")
    x, axis = _along(x, axis)
    within = span(least(condition.shape[0], x.shape[axis]))
    return sliced(condition, {0: within}).apply_all(NonZero())


@converts("Unique")
def unique(x: Term, *, axis: int | None = None, sorted: int) -> tuple[Term, ...]:
    x, axis = _along(x, axis)
    rows = x.transpose(axis_first(x.ndim, axis))
    matrix = rows.reshape((rows.shape[0], math.prod(rows.shape[1:])))
    return matrix.apply_all(Unique(bool(sorted)))


@converts("NonMaxSuppression")
def non_max_suppression(
    boxes: Term,
    scores: Term,
    limit: Term | None = None,
    overlap: Term | None = None,
    floor: Term | None = None,
    *,
    center_point_box: int,
) -> tuple[Term, ...]:
    return boxes.apply_all(
        NonMaxSuppression(bool(center_point_box)),
        scores,
        limit or int64(0),
        overlap or Constant(np.array(0, FLOAT32)),
        floor or Constant(np.array(-np.inf, FLOAT32)),
    )


def _along(x: Term, axis: int | None) -> tuple[Term, int]:
    return (x.reshape((x.spec.size,)), 0) if axis is None else (x, axis_of(axis, x.ndim))


def _column(rows: Term, index: int) -> Term:
    return sliced(rows, {1: range(index, index + 1)}).reshape(rows.shape[:1])


def _transposed(rows: Term) -> Term:
    return rows.transpose((1, 0))


def _taken(x: Term, rows: Term, *, axis: int | None = None) -> Term:
    x, axis = _along(x, axis)
    return x.apply(Gather(axis), _column(rows, 0))


def _distinct(x: Term, rows: Term, inverse: Term, *, axis: int | None = None) -> list[Term]:
    return [_taken(x, rows, axis=axis), _column(rows, 0), inverse, _column(rows, 1)]


FINISHES: dict[str, Callable[..., Any] | None] = {
    "Compress": _taken,
    "NonMaxSuppression": None,  # the rows are its result
    "NonZero": _transposed,
    "Unique": _distinct,
}
