"""The onnx package's node tests through `cenote.load`. scripts/onnx_node_tests.py runs them all."""

import pytest

import cenote
from scripts.onnx_node_tests import check_loaded, numeric_cases, peer_passes

# An expanded case repeats another, with the op's function body written out.
CASES = [case for case in numeric_cases() if "_expanded" not in case.name]
NOT_IMPORTED = {"Det", "MelWeightMatrix", "TfIdfVectorizer"}


def passes(case, folder, device):
    try:
        check_loaded(case, folder, device)
    except (AssertionError, cenote.CenoteError):
        return False
    return True


@pytest.mark.parametrize(("device", "step"), [("reference", 3), ("cpu", 41)])
def test_what_onnx_runtime_passes(device, step, tmp_path):
    cases = CASES[::step]
    missed = [case for case in cases if not passes(case, tmp_path, device) and peer_passes(case)]
    assert {case.model.graph.node[0].op_type for case in missed} <= NOT_IMPORTED
    assert len(missed) <= 0.05 * len(cases)
