"""Files from ONNX Runtime's quantizer, and single patterns, on integers."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import cenote
from cenote.frontends.onnx import read
from cenote.ops.convolution import Conv
from cenote.ops.linear import Linear
from cenote.ops.quantized import Dequantize, Quantize
from cenote.spec import Spec
from tests.frontends.onnx.building import model_of, noise, run_here

NETWORK = """g (float[N, 3, 12, 12] x) => (float[N, 5] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
    r = Relu(a)
    p = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (r)
    d = Conv <pads = [1, 1, 1, 1], group = 8> (p, w2)
    s = Add(d, p)
    m = GlobalAveragePool(s)
    g = Sigmoid(m)
    e = Mul(s, g)
    v = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (p)
    l = LeakyRelu(e)
    c = Concat <axis = 1> (l, v)
    f = Flatten(c)
    y = Gemm <transB = 1> (f, w3, b3)
}"""
WEIGHTS = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (5, 576), "b3": (5,)}


def to_the_letter(model, *inputs):
    """ONNX Runtime with no fusion: each op in float, between its Dequantize and Quantize."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {p.name: x for p, x in zip(session.get_inputs(), inputs, strict=True)})


def float_ops(model, *inputs):
    graph = read(model).graph([Spec.of(x) for x in inputs])
    return [
        type(node.op)
        for node in graph.nodes
        if any(value.dtype.kind == "f" for value in (node.inputs[0], *node.outputs))
    ]


def quantized_by_peer(folder, form, activations, weights):
    class Samples(quantization.CalibrationDataReader):
        batches = iter([{"x": noise(4, 3, 12, 12)}])

        def get_next(self):
            return next(self.batches, None)

    arrays = {name: noise(*shape) / 4 for name, shape in WEIGHTS.items()}
    onnx.save(model_of(NETWORK, 17, **arrays), folder / "float.onnx")
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "int8.onnx",
        Samples(),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
        per_channel=True,
        reduce_range=True,  # or its own QLinear kernels saturate on some CPUs
    )
    return onnx.load(folder / "int8.onnx")


@pytest.mark.parametrize(
    "options",
    [
        ("QDQ", "QInt8", "QInt8"),
        ("QDQ", "QUInt8", "QUInt8"),
        ("QOperator", "QUInt8", "QInt8"),
        ("QOperator", "QInt8", "QInt8"),
    ],
    ids="-".join,
)
def test_onnx_runtimes_files_stay_in_integers(tmp_path, options):
    model, x = quantized_by_peer(tmp_path, *options), noise(4, 3, 12, 12)
    assert float_ops(model, x) == [Quantize, Dequantize]
    (y,), (expected,) = run_here(model, x), to_the_letter(model, x)
    np.testing.assert_array_equal(y, run_here(model, x, device="reference")[0])
    (step,) = (
        onnx.numpy_helper.to_array(t) for t in model.graph.initializer if t.name == "y_scale"
    )
    assert np.rint(np.abs(y - expected) / step).max() <= 1


def between_codes(body, dtype="uint8", shape="2, 4, 6, 6", **weights):
    text = f"""g ({dtype}[{shape}] p, {dtype}[{shape}] q) => (r) {{
        a = DequantizeLinear(p, sa, za)
        b = DequantizeLinear(q, sb, zb)
        {body}
        r = QuantizeLinear(y, sy, zy)
    }}"""
    numbers = {"sa": 0.043, "sb": 0.021, "sy": 0.037, "three": 3, "six": 6, "low": -1}
    weights |= {name: np.array(number, "f4") for name, number in numbers.items()}
    weights |= {name: np.array(n, dtype) for name, n in {"za": 97, "zb": 3, "zy": 60}.items()}
    return model_of(text, **weights)


CONV = "w = DequantizeLinear <axis = 0> (codes, scales)\n c = Conv <pads = [1, 1, 1, 1]>"
PATTERNS = {
    "difference": "y = Sub(a, b)",
    "clamped sum": "s = Add(a, b)\n y = Clip(s, low, three)",
    "product": "y = Mul(a, b)",
    "hardswish spelled out": "s = Add(a, three)\n c = Clip(s, low, six)\n y = Mul(a, c)",
    "gelu": "y = Gelu(a)",
    "concatenated rows": "y = Concat <axis = 2> (a, b)",
    "upsampling": 'y = Resize(a, "", twice)',
    "padding": "y = Pad(a, pads)",
    "counted padding": "y = AveragePool <kernel_shape = [3, 2], pads = [1, 1, 1, 0], "
    "count_include_pad = 1> (a)",
    "mean of channels": "y = ReduceMean(a, one)",
    "float bias and a residual": CONV + "(a, w, bias)\n s = Add(c, b)\n y = Relu(s)",
    "pooling before the codes": CONV + "(a, w)\n y = MaxPool <kernel_shape = [2, 2]> (c)",
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_patterns_are_within_a_rounding_of_their_definition(rng, pattern, dtype):
    model = between_codes(
        PATTERNS[pattern],
        dtype,
        codes=rng.integers(-127, 128, (4, 4, 3, 3), np.int8),
        scales=np.array([1, 2, 3, 1], "f4") / 2000,
        bias=noise(4),
        twice=np.array([1, 1, 2, 2], "f4"),
        pads=np.array([0, 0, 1, 2, 0, 0, 0, 1]),
        one=np.array([1]),
    )
    inputs = rng.integers(0, 256, (2, 2, 4, 6, 6), np.uint8).view(dtype)
    assert float_ops(model, *inputs) == []
    (y,), (expected,) = run_here(model, *inputs), to_the_letter(model, *inputs)
    np.testing.assert_array_equal(y, run_here(model, *inputs, device="reference")[0])
    errors = np.abs(y.astype(int) - expected)
    assert errors.max() <= (0 if pattern in ("gelu", "hardswish spelled out") else 1)
    assert errors.mean() < 0.02


def test_an_op_without_an_integer_form_runs_in_float(rng):
    model = between_codes("y = Softmax(a)")
    inputs = rng.integers(0, 256, (2, 2, 4, 6, 6), np.uint8)
    np.testing.assert_array_equal(run_here(model, *inputs)[0], to_the_letter(model, *inputs)[0])


def test_scales_that_fit_no_axis_are_refused():
    text = "g (uint8[2, 3] q) => (y) { y = DequantizeLinear(q, scales) }"
    with pytest.raises(cenote.ArgumentError, match=r"shape \(2,\) do not fit axis 1"):
        run_here(model_of(text, scales=np.ones(2, "f4")), np.zeros((2, 3), "u1"))


@pytest.mark.parametrize("layer", ["Conv(a, b, bias)", "Gemm<transB=1>(a, b, bias)"])
@pytest.mark.parametrize("bias", [0.42949, -0.42949, 0.6])
def test_a_bias_that_nearly_fills_32_bits_does_not_wrap(layer, bias):
    sizes = (1, 1) * layer.startswith("Conv")
    text = f"""g (float[] x) => (float[] y) {{
        q = QuantizeLinear(x, x_scale, zero) \n a = DequantizeLinear(q, x_scale, zero)
        b = DequantizeLinear(w, w_scale) \n c = {layer}
        r = QuantizeLinear(c, y_scale, zero) \n y = DequantizeLinear(r, y_scale, zero)
    }}"""
    scales = {"x_scale": 0.02, "w_scale": 1e-8, "y_scale": 0.01}
    model = model_of(
        text,
        w=np.full((2, 16, *sizes), 100, np.int8),
        bias=np.full(2, bias, np.float32),
        zero=np.array(128, np.uint8),
        **{name: np.array(scale, np.float32) for name, scale in scales.items()},
    )
    x = np.full((1, 16, *sizes), np.sign(bias) * 2, np.float32)
    np.testing.assert_allclose(run_here(model, x)[0], round(bias, 2), 1e-6)
    assert not {Conv, Linear} & set(float_ops(model, x))
