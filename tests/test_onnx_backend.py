"""The onnx package's own node tests: every one that uses only imported ops and types."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.backend.test.runner import Runner

import cenote
from cenote import onnx_backend
from cenote.frontends.onnx.converters import CONVERTERS
from cenote.spec import ALL_DTYPES
from scripts.onnx_node_tests import arrays, numeric_cases
from tests.frontends.onnx.building import DEVICE, model_of

TYPES = {
    code
    for code in helper.get_all_tensor_dtypes()
    if helper.tensor_dtype_to_np_dtype(code).name in ALL_DTYPES
}


def op_types(graph):
    for node in graph.node:
        yield node.op_type if node.domain in ("", "ai.onnx") else node.domain
        for attribute in node.attribute:
            yield from op_types(attribute.g)


def is_imported(case):
    graph = case.model.graph
    types = {item.type.tensor_type.elem_type for item in (*graph.input, *graph.output)}
    return set(op_types(graph)) <= CONVERTERS.keys() and types <= TYPES


# No two runtimes draw the same random numbers.
CASES = [case for case in numeric_cases() if is_imported(case) and "bernoulli" not in case.name]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(case):
    prepared = onnx_backend.prepare(case.model, DEVICE)
    for inputs, expected in case.data_sets:
        outputs = prepared.run(arrays(inputs))
        if case.name.startswith("test_dft_inverse"):  # its file has float32's 2e-7 for exact zeros
            exact = np.fft.ifft(inputs[0].astype("f8").view("c16"), axis=1)
            expected = [exact.view("f8").astype("f4")]
        Runner.assert_similar_outputs(arrays(expected), outputs, case.rtol, case.atol)


def test_the_cases_cover_the_ops_that_matter_most():
    pools = {f"{kind}{name}Pool" for kind in ("", "Global") for name in ("Max", "Average")}
    wanted = pools | {
        "LpPool",
        "MaxUnpool",
        "Conv",
        "ConvTranspose",
        "Concat",
        "HardSwish",
        "Resize",
    }
    assert wanted <= {op for case in CASES for op in op_types(case.model.graph)}


def test_a_shape_may_depend_on_an_inputs_values():
    model = model_of("g (float[6] x, int64[2] shape) => (y) { y = Reshape(x, shape) }")
    prepared, x, shape = (
        onnx_backend.prepare(model, DEVICE),
        np.zeros(6, np.float32),
        np.array([2, 3]),
    )
    assert prepared.run([x, shape])["y"].shape == (2, 3)
    shape[:] = 6, 1
    assert prepared.run({"x": x, "shape": shape})[0].shape == (6, 1)


def test_run_node():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 4), np.float32)
    assert onnx_backend.run_node(node, [x], DEVICE)[0].max() == 1 / 4
    assert onnx_backend.run_node(node, [x], DEVICE, opset_version=11)[0].max() == 1 / 8


def test_what_it_cannot_run():
    model = model_of("g (float[6] x) => (y) { y = Relu(x) }")
    assert issubclass(onnx_backend.Backend, onnx.backend.base.Backend)
    assert onnx_backend.is_compatible(model)
    assert not onnx_backend.is_compatible(model, "CUDA")
    assert not onnx_backend.is_compatible(model_of("g (float[2,2] x) => (y) { y = Det(x) }"))
    with pytest.raises(cenote.ArgumentError, match="CUDA"):
        onnx_backend.prepare(model, "CUDA")
    with pytest.raises(cenote.ArgumentError, match="is a GraphProto"):
        onnx_backend.prepare(model.graph)
    with pytest.raises(cenote.ArgumentError, match="got 2 inputs"):
        onnx_backend.run_model(model, [1, 2])
