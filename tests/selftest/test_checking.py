import math

import numpy as np
import pytest

from cenote.backends import devices, registry
from cenote.ops.fused import Fused, Reduced
from cenote.ops.quantized import Lookup, Requantize
from cenote.selftest import MAKERS, cases_of, checking, coverage
from cenote.selftest.checking import difference
from scripts import op_table

DEVICES = [device for device in devices.DEVICES if device != "reference"]


@pytest.mark.parametrize("device", DEVICES)
def test_every_registered_op_has_cases_in_each_of_its_dtypes(device):
    assert [kind.__name__ for kind in registry.registered(device) if kind not in MAKERS] == []
    for kind, dtypes in coverage(device).items():
        for dtype in dtypes:
            cases = cases_of(kind, dtype)
            assert {case.inputs[0].dtype.name for case in cases} == {dtype}, kind
            if kind not in checking.FUSED_FORMS:
                assert all(kind in [type(n.op) for n in case.graph.nodes] for case in cases), kind


@pytest.mark.parametrize("form", [Fused, Reduced])
def test_the_cases_of_a_fused_form_are_fused(form):
    from cenote.backends.cpu.backend import lower

    for case in cases_of(form, "float32"):
        assert form in [type(node.op) for node, _ in lower(case.graph, 1, {}).steps]


def test_the_table_of_ops_is_current():
    assert op_table.PAGE.read_text("utf-8") == op_table.page(), "run scripts/op_table.py"


@pytest.mark.parametrize(
    ("actual", "expected", "dtype", "error"),
    [
        ([1, 4.5, np.nan, -np.inf], [1, 4, np.nan, -np.inf], "f4", 0.125),
        ([0.5], [0], "f4", 0.5),
        ([np.nan], [1], "f4", math.inf),
        ([1], [np.nan], "f4", math.inf),
        ([np.inf], [-np.inf], "f4", math.inf),
        ([1, 1], [1], "f4", math.inf),
        ([0], [255], "u1", 255),
        ([2**63 - 1], [2**63 - 2], "i8", 1),
        ([True], [False], "?", 1),
        ([], [], "f4", 0),
    ],
)
def test_difference(actual, expected, dtype, error):
    assert difference(np.array(actual, dtype), np.array(expected, dtype)) == error


def test_only_a_gpu_may_round_a_code_one_step_off():
    rounded, looked_up = cases_of(Requantize, "int32")[0], cases_of(Lookup, "int8")[0]
    codes = np.zeros(1, np.uint8)
    assert checking._allowance(rounded, codes, "gpu:1") == 1
    assert checking._allowance(rounded, codes, "cpu") == 0
    assert checking._allowance(looked_up, codes, "gpu") == 0
