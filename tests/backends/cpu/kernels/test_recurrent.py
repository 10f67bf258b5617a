from unittest import mock

import pytest

from cenote.backends.cpu.kernels import recurrent
from cenote.ops.recurrent import Direction, Gru, Lstm, QuantizedLstm
from cenote.selftest.cases.recurrent import USUAL, loop_operands
from tests.kernels import check

BOTH = (Direction(False, USUAL), Direction(True, USUAL))


@pytest.mark.parametrize("kind", [Gru, QuantizedLstm])
def test_on_each_target(target, kind, rng):
    op = kind(BOTH, has_lengths=True)
    check(op, *loop_operands(rng, op, 3, 2, 19))


def test_the_quantized_loop_without_extensions(target, rng, monkeypatch):
    monkeypatch.setenv("CENOTE_CPU", f"{target.name}-plain")
    op = QuantizedLstm(BOTH, has_lengths=True)
    check(op, *loop_operands(rng, op, 3, 2, 19))


@pytest.mark.parametrize(("steps", "batch", "hidden"), [(0, 1, 37), (41, 1, 37), (7, 101, 33)])
def test_threads_that_meet_on_a_chain_keep_its_steps_in_order(steps, batch, hidden, rng):
    op = Lstm(BOTH)
    with mock.patch.multiple(recurrent, UNIT_PRODUCTS=0, LEAST_STEPS=2):
        check(op, *loop_operands(rng, op, steps, batch, hidden))
