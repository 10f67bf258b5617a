"""The selftest's cases. A software driver compiles slowly, so most dtypes take turns."""

import pytest

from cenote.backends import get_backend, registry
from cenote.errors import UnsupportedError
from cenote.ops.random import Noise
from cenote.ops.sampling import RoiAlign
from cenote.ops.selection import NonMaxSuppression, NonZero, Unique
from cenote.selftest import cases_of, check_case, coverage

COVERAGE = coverage("gpu")


def assert_pass(cases):
    assert cases
    for case in cases:
        outcome = check_case(case, "gpu")
        assert outcome.passed, outcome


def test_it_has_every_op_that_the_cpu_has_but_those_that_the_manual_names():
    private = {kind for kind in registry.registered("cpu") if ".backends." in kind.__module__}
    lacking = set(coverage("cpu")) - private - set(COVERAGE)
    assert lacking == {Noise, NonMaxSuppression, NonZero, RoiAlign, Unique}
    with pytest.raises(UnsupportedError, match=r"no kernel for:\n.*runs on cpu"):
        get_backend("gpu").compile(cases_of(NonZero, "bool")[0].graph, 1, {})


@pytest.mark.parametrize("kind", COVERAGE)
def test_in_the_first_dtype(kind):
    assert_pass(cases_of(kind, COVERAGE[kind][0]))


@pytest.mark.parametrize("kind", [kind for kind in COVERAGE if len(COVERAGE[kind]) > 1])
def test_a_case_in_other_dtypes(kind):
    others = COVERAGE[kind][1:]
    first = list(COVERAGE).index(kind) % min(3, len(others))
    for turn, dtype in enumerate(others[first::3]):
        cases = cases_of(kind, dtype)
        assert_pass([cases[turn % len(cases)]])
