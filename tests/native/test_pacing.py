import functools
import itertools
import signal
import types

import numpy as np
import pytest

from cenote.backends import get_backend
from cenote.native import pacing, program
from cenote.ops import activation
from cenote.ops.convolution import Conv
from cenote.window import make_window
from tests.kernels import assert_close, graph_of, random_array


@pytest.fixture
def paced(monkeypatch, rng):
    """A network, and a clock that says `seconds` have passed after each native call."""
    state = types.SimpleNamespace(seconds=0.0, calls=0, now=0.0, interrupt_at=None)
    runner = program.runner

    def counting(address, *arguments):
        runner(address)(*arguments)
        state.calls += 1
        state.now += state.seconds
        if state.calls == state.interrupt_at:
            signal.default_int_handler(signal.SIGINT, None)

    def layers(x, weight):
        y = x.apply(Conv(make_window("conv", (61, 61), 5, padding=2), strict=True), weight)
        return y.apply(activation.Tanh()).transpose((0, 3, 1, 2)) + 1

    def compiled(thread_count):
        executable = get_backend("cpu").compile(graph, thread_count, {})
        state.calls = 0
        return executable

    state.arrays = [random_array(rng, (3, 61, 61, 16)), random_array(rng, (16, 5, 5, 16)) / 20]
    graph, state.compiled = graph_of(layers, state.arrays), compiled
    (state.expected,) = get_backend("reference").compile(graph, 1, {}).run(state.arrays)
    monkeypatch.setattr(program, "runner", lambda address: functools.partial(counting, address))
    clocks = dict.fromkeys(("perf_counter", "thread_time"), lambda: state.now)
    monkeypatch.setattr(pacing, "time", types.SimpleNamespace(**clocks))
    monkeypatch.setattr(pacing, "SHORT_CYCLES", 100_000)
    return state


def calls_of_a_run(paced, executable):
    before, out = paced.calls, np.full_like(paced.expected, np.nan)
    executable.run(paced.arrays, [out])
    assert_close(out, paced.expected)
    return paced.calls - before


def test_a_program_that_proves_short_becomes_one_call(paced):
    executable = paced.compiled(2)
    assert calls_of_a_run(paced, executable) > 1
    assert calls_of_a_run(paced, executable) == 1


@pytest.mark.parametrize("thread_count", [1, 3])
def test_the_slower_the_pieces_the_smaller_they_get(paced, thread_count):
    counts = []
    for share in (0.1, 0.9, 2):
        paced.seconds = share * pacing.PIECE_SECONDS
        counts.append(calls_of_a_run(paced, paced.compiled(thread_count)))
    assert all(fewer < more for fewer, more in itertools.pairwise(counts))


def test_an_interrupted_program_stops_at_once_and_can_run_again(paced):
    executable = paced.compiled(2)
    paced.seconds, paced.interrupt_at = pacing.PIECE_SECONDS, 3
    with pytest.raises(KeyboardInterrupt):
        executable.run(paced.arrays)
    assert paced.calls == 3
    assert calls_of_a_run(paced, executable) > 3
