"""Pooling NumPy arrays, however they lie in memory."""

from collections.abc import Sequence

import numpy as np

from cenote.backends import Runnable, get_backend
from cenote.functional.pooling import checks
from cenote.functional.pooling.slabs import SLAB_BYTES, run_in_slabs
from cenote.ops.base import inverse
from cenote.ops.pooling import AvgPool, PlaneOp, SumPool
from cenote.runtime.arrays import is_dense
from cenote.runtime.eager import compile_op
from cenote.settings import get_threads
from cenote.spec import Array, Spec


def compile_direct(op: PlaneOp, x: Array, device: str) -> Runnable | None:
    """What gives new results for dense arrays like `x`, unless they need more care than that."""
    specs = checks.results(op, [x])
    checks.check_memory(op.name, specs)
    get_backend(device)
    simple = x.size and specs[0].size and is_dense(x) and not checks.may_overflow(op, x.dtype)
    return _compile_whole(op, [x], device) if simple else None


def pool_arrays(
    op: PlaneOp, inputs: Sequence[Array], out: Sequence[Array] | None, device: str
) -> Sequence[Array]:
    get_backend(device)
    if checks.may_overflow(op, inputs[0].dtype):
        refuse_overflow(op, inputs[0], device)
    if out is None or not any(np.may_share_memory(y, x) for y in out for x in inputs):
        return _compute(op, inputs, out, device)
    for target, result in zip(out, _compute(op, inputs, None, device), strict=True):
        target[...] = result
    return out


def refuse_overflow(op: PlaneOp, x: Array, device: str) -> None:
    assert isinstance(op, SumPool)
    if x.size and max(-int(x.min()), int(x.max())) * op.taps > np.iinfo(x.dtype).max:
        (rough,) = _compute(AvgPool(op.window, op.axes, divisor=1), [x], None, device)
        checks.unwrapped(_compute(op, [x], None, device)[0], rough, op.name)


def _compute(
    op: PlaneOp, inputs: Sequence[Array], out: Sequence[Array] | None, device: str
) -> Sequence[Array]:
    """New results follow the first input's order in memory, so that neither is transposed."""
    x = inputs[0]
    order = tuple(range(x.ndim))
    if not x.flags.c_contiguous:  # from the slowest axis to the fastest; a broadcast one is slowest
        order = tuple(sorted(order, key=lambda axis: -abs(x.strides[axis] or np.inf)))
    back = inverse(order)
    if out is None:
        specs = checks.results(op, inputs)
        out = [np.empty([shape[i] for i in order], dtype).transpose(back) for shape, dtype in specs]
    if out[0].size == 0:
        return out
    if x.size == 0:  # every window lies in the padding, so there is nothing to read
        for target, result in zip(out, op.evaluate(inputs), strict=True):
            target[...] = result
        return out
    moved = op.moved(back)
    sources, targets = ([x.transpose(order) for x in arrays] for arrays in (inputs, out))
    if all(map(is_dense, (*sources, *targets))) and (
        whole := _compile_whole(moved, sources, device)
    ):
        whole.run(sources, targets)
    else:
        run_in_slabs(moved, sources, targets, device)
    return out


def _compile_whole(op: PlaneOp, inputs: Sequence[Array], device: str) -> Runnable | None:
    """The executable for these dense inputs, unless its working memory calls for slabs."""
    executable = compile_op(op, tuple(map(Spec.of, inputs)), device, get_threads())
    modest = executable.arena_bytes <= max(inputs[0].nbytes // 16, 4 * SLAB_BYTES)
    return executable if modest else None
