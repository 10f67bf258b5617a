"""What is refused before a kernel is built or run."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from cenote.errors import ArgumentError
from cenote.ops.pooling import MaxUnpool, PlaneOp, Pool, SumPool
from cenote.sizes import hint
from cenote.spec import INT64, Array, DType, Spec
from cenote.support.limits import machine_bytes
from cenote.window.bounds import check_bounds


def results(op: PlaneOp, operands: Sequence[Any]) -> tuple[Spec, ...]:
    if isinstance(op, Pool):
        check_bounds(op.name, op.window)
    return op.results(list(map(spec_of, operands)))


def check_memory(caller: str, results: Sequence[Spec]) -> None:
    if sum(hint(spec.nbytes) for spec in results) > machine_bytes():
        raise ArgumentError(
            f"{caller}: the result would be {results[0]}, more than this machine's memory; check "
            "the padding or output_size, or pass a memory-mapped array as out="
        )


def check_out(caller: str, out: Any, results: Sequence[Spec]) -> list[Array]:
    """The arrays in `out`, one for each result."""
    targets = list(out) if isinstance(out, tuple | list) and len(results) > 1 else [out]
    if len(targets) != len(results):
        raise ArgumentError(
            f"{caller}: out holds {len(targets)} for {len(results)} results; "
            "pass a pair of arrays, (values, indices)"
        )
    for target, spec in zip(targets, results, strict=True):
        if not isinstance(target, np.ndarray) or isinstance(target, np.ma.MaskedArray):
            problem = f"a {type(target).__name__}"
        elif target.shape != spec.shape or native(target.dtype) != spec.dtype:
            problem = str(Spec.of(target))
        elif not target.flags.writeable:
            problem = "read-only"
        else:
            continue
        raise ArgumentError(f"{caller}: out is {problem}; pass a writable NumPy array, {spec}")
    if any(np.shares_memory(a, b) for a, b in combinations(targets, 2)):
        raise ArgumentError(f"{caller}: the arrays in out share memory; pass separate ones")
    return [np.asarray(target) for target in targets]


def unmasked(caller: str, result: Any) -> Any:
    if np.ma.is_masked(result):
        raise ArgumentError(
            f"{caller}: the result has masked cells, which out cannot show; leave it out"
        )
    return result


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder()


def spec_of(x: Any) -> Spec:
    return Spec(x.shape, native(x.dtype))


def checked_indices(indices: Array, op: MaxUnpool) -> Array:
    if indices.dtype.kind not in "iu":
        raise ArgumentError(
            f"{op.name}: indices is {indices.dtype.name}; pass the integers that max pooling gave"
        )
    size = math.prod(op.sizes)
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not 0 <= index < size:
            raise ArgumentError(
                f"{op.name}: indices holds {index}, out of range for an output plane of "
                f"{op.sizes}; use indices from 0 to {size - 1}, or pass the output_size that "
                "was pooled"
            )
    return indices if native(indices.dtype) == INT64 else indices.astype(INT64)


def may_overflow(op: PlaneOp, dtype: DType) -> bool:
    """Whether the op sums integers that have no wider type to go to."""
    return isinstance(op, SumPool) and dtype.kind in "iu" and dtype.itemsize == 8


def unwrapped(exact: Array, rough: Array, caller: str) -> Array:
    """The integer sums `exact`, if the same sums in float64 show that none has wrapped."""
    if (np.abs(rough - exact) > 2.0**63).any():  # a sum that wrapped is off by 2**64
        raise ArgumentError(
            f"{caller}: x has a window whose sum does not fit {exact.dtype.name}; "
            "use avg_pool with divisor=1, which sums in float64"
        )
    return exact
