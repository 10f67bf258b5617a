"""The top of the way down: read the input, make the op, and hand both to `execute`.

Checking arguments and building an op take tens of microseconds, many times the work on a small
array, so both are remembered. Private; `compat` builds on it too.
"""

import marshal
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from cenote.backends import Executable
from cenote.functional.operands import as_input
from cenote.functional.pooling.arrays import compile_direct
from cenote.functional.pooling.execute import pool
from cenote.ops.pooling import Pool
from cenote.settings import get_threads

MAX_CALLS = 1024

# A call's op and, if running it is all that the call takes, its executable.
_known: dict[Hashable, tuple[Pool, Executable | None]] = {}


def call(
    translate: Callable[..., Pool],
    x: Any,
    arguments: tuple[Any, ...],
    out: Any = None,
    device: str | None = None,
    keepdims: bool = True,
) -> Any:
    """`pool(translate(x.shape, *arguments), x, ...)`, with the op remembered.

    `translate` must depend on nothing but what it is given, and be the same object in each call.
    """
    if type(x) is not np.ndarray:
        x = as_input(x, "x")
    direct = type(x) is np.ndarray and out is None and (f := x.flags).c_contiguous and f.aligned
    try:
        # Unlike a tuple, these bytes tell 2 from 2.0 and 1 from True, and they allow lists.
        # Version 2 is the last whose bytes do not depend on reference counts.
        spelling = marshal.dumps((arguments, device), 2)
    except ValueError:
        spelling = None
    key = (translate, spelling, x.shape, x.dtype, direct, get_threads())
    if not (known := _known.get(key)):
        as_input(x, "x")  # the key holds the dtype, so it is checked once
        op = translate(x.shape, *arguments)
        known = op, compile_direct(op, x, "cpu" if device is None else device) if direct else None
        if _is_plain((arguments, device)):
            if len(_known) >= MAX_CALLS:
                _known.clear()  # one step, so no lock; the kernels have a cache of their own
            _known[key] = known
    op, executable = known
    if executable is None:
        return pool(op, x, out=out, device=device, keepdims=keepdims)
    results = executable.run((x,))
    if len(results) > 1:
        return tuple(results)
    return results[0] if keepdims else results[0].squeeze(op.axes)


def _is_plain(value: Any) -> bool:
    """Whether marshal spells the value in full. It writes NumPy's types as their bare bytes."""
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
