"""The selftest's cases, between guard pages and with the work cut finely."""

import pytest

from cenote.ops.pooling import MaxUnpool, PlaneGather, PlaneScatterAdd
from cenote.selftest import cases_of, coverage
from tests.kernels import check_graph

COVERAGE = coverage("cpu")
# The other files here go through the rest on each target, in more depth.
ON_EACH_TARGET = [
    kind
    for kind in COVERAGE
    if kind.__module__.endswith(("quantized", "pooling.mode", "pooling.planes"))
    or kind.__name__.endswith("PoolGrad")
]


def check_cases(kind, dtype):
    for case in cases_of(kind, dtype):
        check_graph(case.graph, case.inputs, case.exact)


@pytest.mark.parametrize("kind", [kind for kind in COVERAGE if kind not in ON_EACH_TARGET])
def test_in_the_first_dtype(kind):
    check_cases(kind, COVERAGE[kind][0])


@pytest.mark.parametrize("kind", ON_EACH_TARGET)
def test_on_each_target(target, kind):
    for dtype in COVERAGE[kind] if "quantized" in kind.__module__ else ["float32"]:
        check_cases(kind, dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "int16", "bool"])
@pytest.mark.parametrize("kind", [PlaneGather, PlaneScatterAdd, MaxUnpool])
def test_planes_of_other_dtypes(kind, dtype):
    check_cases(kind, dtype)
