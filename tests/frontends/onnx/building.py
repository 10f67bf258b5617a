"""Small ONNX models for tests, and ONNX Runtime's answers to them."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from cenote.frontends.onnx import read
from cenote.runtime.model import Model

DEVICE = "cpu"


def model_of(text, opset=20, **weights):
    """A model from ONNX's text syntax."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def noise(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def run_in_peer(model, *inputs, fusing=True):
    """`model` is a path or a `ModelProto`. Its fused integer ops round ties their own way."""
    onnxruntime.set_default_logger_severity(4)  # under Wine, a warning from a kernel crashes it
    options = onnxruntime.SessionOptions()
    if not fusing:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def run_here(model, *inputs, device=DEVICE):
    outputs = Model(read(model), device)(*inputs)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def assert_same(actual, expected, tolerance=1e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        scale = np.abs(theirs[np.isfinite(theirs)].astype(np.float64)).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, strict=True)
