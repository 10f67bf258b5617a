"""Pooling Dask arrays. Checks that need the values become part of the graph."""

from collections.abc import Sequence
from typing import Any

from cenote.backends import get_backend
from cenote.chunked import windows
from cenote.errors import ArgumentError
from cenote.functional.pooling import checks
from cenote.ops.pooling import AvgPool, MaxUnpool, PlaneOp, Pool
from cenote.tensor import Tensor
from cenote.window import Window


def pool_lazily(
    op: PlaneOp, operands: Sequence[Any], window: Window | None, device: str
) -> list[Any]:
    get_backend(device)
    if any(isinstance(operand, Tensor) for operand in operands):
        raise ArgumentError(f"{op.name}: a Tensor cannot go with a Dask array; pass its .numpy()")
    x, *others = map(windows.lazy, operands)
    if isinstance(op, MaxUnpool):
        return windows.unpool(op, window, x, others[0], device)
    assert isinstance(op, Pool)
    results = windows.pool(op, x, device)
    if not checks.may_overflow(op, x.dtype):
        return results
    (exact,), (rough,) = results, windows.pool(AvgPool(op.window, op.axes, divisor=1), x, device)
    return [exact.map_blocks(checks.unwrapped, rough, caller=op.name, meta=exact._meta)]
