"""Running a pooling op on arrays, on tensors or lazily. Private; `compat` builds on it too."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cenote.chunked import is_lazy
from cenote.errors import ArgumentError
from cenote.functional.pooling import arrays, checks
from cenote.ops.pooling import MaxUnpool, PlaneOp
from cenote.spec import INT64
from cenote.tensor import Tensor
from cenote.tensor.dispatch import apply_all
from cenote.tensor.modes import tracer
from cenote.window import Window


def pool(
    op: PlaneOp,
    *operands: Any,
    out: Any = None,
    device: str | None = None,
    keepdims: bool = True,
    pooled_with: Window | None = None,
) -> Any:
    """The op's one result, or a tuple, for operands that came through `as_input`.

    Without `keepdims` the pooled axes, which must come out as 1, are dropped. `pooled_with` tells
    an unpooling which chunks of a Dask array can reach which.
    """
    if isinstance(op, MaxUnpool):
        operands = operands[0], _as_indices(operands[1], op)
    specs, place = checks.results(op, operands), "cpu" if device is None else device
    shape = tuple(n for axis, n in enumerate(specs[0].shape) if keepdims or axis not in op.axes)
    results: Sequence[Any]
    if any(map(is_lazy, operands)):
        from cenote.functional.pooling.lazy import pool_lazily

        results = pool_lazily(op, operands, pooled_with, out, place)
    elif any(isinstance(operand, Tensor) for operand in operands):
        checks.check_memory(op.name, specs)
        results = _pool_tensors(op, operands, out, device)
    elif out is None:
        checks.check_memory(op.name, specs)
        results = arrays.pool_arrays(op, operands, None, place)
    else:
        targets = checks.check_out(op.name, out, [spec._replace(shape=shape) for spec in specs])
        kept = targets if keepdims else [np.expand_dims(target, op.axes) for target in targets]
        arrays.pool_arrays(op, operands, kept, place)
        return out if len(specs) == 1 else tuple(out)
    if keepdims:
        return results[0] if len(results) == 1 else tuple(results)
    return results[0].squeeze(op.axes) if is_lazy(results[0]) else results[0].reshape(shape)


def _as_indices(indices: Any, op: MaxUnpool) -> Any:
    if is_lazy(indices):
        meta = checks.checked_indices(indices._meta, op)
        return indices.map_blocks(checks.checked_indices, op=op, meta=meta)
    if isinstance(indices, Tensor) and tracer.get():
        return indices  # it has no values yet
    checked = checks.checked_indices(np.asarray(indices), op)
    return indices if indices.dtype == INT64 else checked


def _pool_tensors(
    op: PlaneOp, operands: Sequence[Any], out: Any, device: str | None
) -> Sequence[Any]:
    if out is not None:
        raise ArgumentError(f"{op.name}: out= is for arrays; with a Tensor, use the result")
    if tracer.get() is None and checks.may_overflow(op, operands[0].dtype):
        arrays.refuse_overflow(op, np.asarray(operands[0]), device or operands[0].device)
    return apply_all(op, *operands, device=device)
