"""Checking CPU kernels against the reference."""

import functools
from unittest import mock

import numpy as np

from cenote.backends import get_backend
from cenote.backends.cpu import jit, link
from cenote.backends.cpu.backend import lower
from cenote.backends.cpu.target import NEON
from cenote.native import pool
from cenote.selftest.cases import graph_of
from cenote.selftest.checking import TOLERANCE
from cenote.selftest.drawing import random_array as random_array
from cenote.spec import is_float
from tests.guarded import guarded


def assert_close(actual, expected, *, exact=False, context=""):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), context
    if not is_float(expected.dtype):
        np.testing.assert_array_equal(actual, expected, context)
        return
    tolerance = 0 if exact else TOLERANCE[expected.dtype.name]
    with np.errstate(invalid="ignore"):  # signalling NaNs
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, 0, tolerance * scale, err_msg=context)


def run_guarded(graph, arrays, *, at_end):
    """Run with every buffer, constants and scratch included, on its own against a guard page."""
    allocate = functools.partial(guarded, at_end=at_end)
    with mock.patch.multiple(pool, allocate=allocate, allocate_constant=allocate):
        lowered = lower(graph, 1, {})
        used = [view for call in lowered.calls for view in call.views]
        for buffer in {view.buffer for view in (*used, *lowered.inputs, *lowered.outputs)}:
            old, buffer.array = buffer.array, allocate((buffer.nbytes,), np.uint8)
            if old is not None:
                buffer.array[:] = old.reshape(-1).view(np.uint8)

        def array_of(view):
            return view.buffer.array.view(view.dtype).reshape(view.shape)

        for view, array in zip(lowered.inputs, arrays, strict=True):
            array_of(view)[...] = array
        for call in lowered.calls:
            link.run_now(call, lowered.target, 1)
    return [array_of(view) for view in lowered.outputs]


def run_split(graph, arrays, threads=3):
    """Run as users do, but with the work cut as finely as it can be."""
    with mock.patch.object(link, "MIN_TASK_CYCLES", 1e-3):
        return get_backend("cpu").compile(graph, threads, {}).run(arrays)


def check(what, *arrays, exact=False):
    """`what` is an op, or a function from values to a value or several."""
    return check_graph(graph_of(what, arrays), arrays, exact)


def check_graph(graph, arrays, exact=False):
    """The kernels equal the reference, stay inside their buffers, and ignore the thread count."""
    expected = get_backend("reference").compile(graph, 1, {}).run(arrays)
    results = run_split(graph, arrays)
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted, exact=exact, context=str(graph))
    for at_end in (True, False):
        for actual, wanted in zip(run_guarded(graph, arrays, at_end=at_end), results, strict=True):
            assert_close(actual, wanted, exact=True, context=str(graph))
    return results


def assembly(source, target):
    machine = jit.target_machine(target, "linux")  # the same text on every system
    with jit.optimized_module(source, machine) as module:
        return machine.emit_assembly(module)


def sources_for(what, arrays, target=NEON):
    """The IR of each kernel, for a target that this machine need not have."""
    with mock.patch("cenote.backends.cpu.backend.current_target", return_value=target):
        calls = lower(graph_of(what, arrays), 1, {}).calls
    return list(dict.fromkeys(call.source(target) for call in calls))
