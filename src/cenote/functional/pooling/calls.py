"""The top of the way down: read the input, make the op, and hand both to `execute`.

Checking arguments and building an op take tens of microseconds, many times the work on a small
array, so both are remembered. Private; `compat` builds on it too.
"""

import marshal
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from cenote.backends import Runnable
from cenote.functional.pooling.arrays import compile_direct
from cenote.functional.pooling.execute import pool
from cenote.functional.pooling.inputs import read_input
from cenote.functional.pooling.named import is_named, like, numbered_axes
from cenote.ops.pooling import Pool
from cenote.runtime.arrays import as_array
from cenote.settings import get_threads
from cenote.sizes import any_free

MAX_CALLS = 1024

# A call's op and, if running it is all that the call takes, its executable.
_known: dict[Hashable, tuple[Pool, Runnable | None]] = {}


def call(
    translate: Callable[..., Pool],
    x: Any,
    arguments: tuple[Any, ...],
    out: Any = None,
    device: str | None = None,
    keepdims: bool = True,
    nodata: Any = None,
    min_count: Any = None,
    keep_dtype: Any = False,
) -> Any:
    """`pool(translate(x.shape, *arguments), x, ...)`, with the op remembered.

    `translate` must depend on nothing but what it is given, and be the same object in each call.
    If `x` may be a DataArray, `arguments` end with the layout and the axes.
    """
    named = rules = None
    if type(x) is not np.ndarray or not (nodata is min_count is None and keep_dtype is False):
        if is_named(x):
            named, arguments = x, (*arguments[:-1], numbered_axes(x, *arguments[-2:]))
        x, rules = read_input(x, nodata, min_count, keep_dtype, in_memory=out is not None)
    plain = type(x) is np.ndarray and out is named is rules is None
    direct = plain and (flags := x.flags).c_contiguous and flags.aligned
    if not plain and any_free(x.shape):
        return pool(translate(x.shape, *arguments), x, out=out, keepdims=keepdims, rules=rules)
    try:
        # Unlike a tuple, these bytes tell 2 from 2.0 and 1 from True, and they allow lists.
        # Version 2 is the last whose bytes do not depend on reference counts.
        spelling = marshal.dumps((arguments, device), 2)
    except ValueError:
        spelling = None
    key = (translate, spelling, x.shape, x.dtype, direct, get_threads())
    if not (known := _known.get(key)):
        if type(x) is np.ndarray:
            as_array(x, "x")  # the key holds the dtype, so it is checked once
        op = translate(x.shape, *arguments)
        known = op, compile_direct(op, x, "cpu" if device is None else device) if direct else None
        if _is_plain((arguments, device)):
            if len(_known) >= MAX_CALLS:
                _known.clear()  # one step, so no lock; the kernels have a cache of their own
            _known[key] = known
    op, executable = known
    if executable is None:
        result = pool(op, x, out=out, device=device, keepdims=keepdims, rules=rules)
        return (
            result
            if named is None or out is not None
            else like(named, op, result, keepdims, nodata)
        )
    results = executable.run((x,))
    if len(results) > 1:
        return tuple(results)
    return results[0] if keepdims else results[0].squeeze(op.axes)


def _is_plain(value: Any) -> bool:
    """Whether marshal spells the value in full. It writes NumPy's types as their bare bytes."""
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
