"""Running a pooling op on arrays, on tensors or lazily. Private; `compat` builds on it too."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cenote.chunked import is_lazy
from cenote.errors import ArgumentError
from cenote.functional.pooling import arrays, checks
from cenote.functional.pooling.missing import Rules, pool_present
from cenote.ops.pooling import MaxUnpool, PlaneOp, Pool
from cenote.spec import INT64, Array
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
    rules: Rules | None = None,
    pooled_with: Window | None = None,
) -> Any:
    """The op's one result, or a tuple, for operands that were read already.

    Without `keepdims` the pooled axes, which must come out as 1, are dropped. `pooled_with` tells
    an unpooling which chunks of a Dask array can reach which.
    """
    if isinstance(op, MaxUnpool):
        operands = operands[0], _as_indices(operands[1], op)
    specs, targets = checks.results(op, operands), None
    if rules:
        assert isinstance(op, Pool)
        specs = specs[0]._replace(dtype=rules.dtype(op, checks.spec_of(operands[0]))), *specs[1:]
    shape = tuple(n for axis, n in enumerate(specs[0].shape) if keepdims or axis not in op.axes)
    lazy = any(map(is_lazy, operands))
    if out is None and not lazy:
        checks.check_memory(op.name, specs)
    elif out is not None and (lazy or any(isinstance(x, Tensor) for x in operands)):
        fix = "a Dask array, use result.store(out)" if lazy else "a Tensor, use the result"
        raise ArgumentError(f"{op.name}: out= is for arrays in memory; with {fix}")
    elif out is not None:
        targets = checks.check_out(op.name, out, [spec._replace(shape=shape) for spec in specs])
        targets = targets if keepdims else [np.expand_dims(target, op.axes) for target in targets]

    if rules is None:
        results = _run(op, operands, targets, device, pooled_with)
    else:
        assert isinstance(op, Pool)
        results = pool_present(op, operands[0], rules, lambda op, x: _run(op, [x], None, device))
        for target, result in zip(targets or (), results, strict=False):
            target[...] = checks.unmasked(op.name, result)
    if out is not None:
        return out if len(specs) == 1 else tuple(out)
    if keepdims:
        return results[0] if len(results) == 1 else tuple(results)
    return results[0].squeeze(op.axes) if lazy else results[0].reshape(shape)


def _run(
    op: PlaneOp,
    operands: Sequence[Any],
    out: Sequence[Array] | None,
    device: str | None,
    pooled_with: Window | None = None,
) -> Sequence[Any]:
    if any(map(is_lazy, operands)):
        from cenote.functional.pooling.lazy import pool_lazily

        return pool_lazily(op, operands, pooled_with, "cpu" if device is None else device)
    if not any(isinstance(operand, Tensor) for operand in operands):
        return arrays.pool_arrays(op, operands, out, "cpu" if device is None else device)
    if tracer.get() is None and checks.may_overflow(op, operands[0].dtype):
        arrays.refuse_overflow(op, np.asarray(operands[0]), device or operands[0].device)
    return apply_all(op, *operands, device=device)


def _as_indices(indices: Any, op: MaxUnpool) -> Any:
    if is_lazy(indices):
        meta = checks.checked_indices(indices._meta, op)
        return indices.map_blocks(checks.checked_indices, op=op, meta=meta)
    if isinstance(indices, Tensor) and tracer.get():
        return indices  # it has no values yet
    checked = checks.checked_indices(np.asarray(indices), op)
    return indices if indices.dtype == INT64 else checked
