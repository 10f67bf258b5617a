"""Recurrent layers beside ONNX Runtime's: read, quantized and written."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

import cenote
from cenote.frontends.onnx import read
from cenote.runtime.model import Model
from tests.frontends.onnx.building import assert_same, model_of, noise, run_here, run_in_peer

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOTH = 'direction="bidirectional"'
LAYERS = [
    ("RNN", 'direction="reverse"'),
    ("RNN", f'{BOTH}, activations=["Relu","Softplus"], clip=0.7'),
    ("GRU", BOTH),
    ("GRU", f"{BOTH}, linear_before_reset=1, clip=0.6"),
    ("GRU", 'activations=["HardSigmoid","Softsign"]'),
    ("LSTM", f"{BOTH}, input_forget=1, clip=0.8"),
    ("LSTM", f'{BOTH}, activations=["Sigmoid","LeakyRelu","ScaledTanh","Affine","ThresholdedRelu",'
     '"Elu"], activation_alpha=[0.2,0.9,0.1,0.3,0.5], activation_beta=[0.8,0.4]'),
]  # fmt: skip


def layer(op, options, hidden=5):
    sides, rows = 1 + (BOTH in options), GATES[op] * hidden
    shapes = {"w": (rows, 3), "r": (rows, hidden), "b": (2 * rows,), "h": (2, hidden)}
    if op == "LSTM":
        shapes |= {"c": (2, hidden), "p": (3 * hidden,)}
    weights = {n: noise(sides, *shape, seed=ord(n)) / 2 for n, shape in shapes.items()}
    operands = ", ".join(["x", *"wrb", "lengths", *list(weights)[3:]])
    call = f"y, z = {op}<hidden_size={hidden}, {options}>({operands})"
    text = f"g (float[T,2,3] x, int32[2] lengths) => (float[] y, float[] z) {{ {call} }}"
    return model_of(text, **weights)


@pytest.mark.parametrize(("op", "options"), LAYERS)
def test_a_layer_equals_onnx_runtime(op, options):
    model = layer(op, options)
    for lengths in ([2, 4], [3, 0]):
        inputs = noise(4, 2, 3), np.int32(lengths)
        assert_same(run_here(model, *inputs), run_in_peer(model, *inputs))


def test_empty_lists_of_parameters_mean_the_defaults():
    model, inputs = layer("GRU", BOTH), (noise(4, 2, 3), np.int32([2, 4]))
    expected = run_in_peer(model, *inputs)
    for name in ("activation_alpha", "activation_beta"):
        model.graph.node[0].attribute.add(name=name, type=onnx.AttributeProto.FLOATS)
    assert_same(run_here(model, *inputs), expected)


def test_a_long_sequence_takes_the_steps_of_a_short_one():
    model = layer("LSTM", BOTH)
    long, short = ((noise(n, 2, 3), np.int32([n, n - 2])) for n in (20_000, 3))
    loaded = Model(read(model))
    assert len(loaded.plan_for(*long).steps) == len(loaded.plan_for(*short).steps)
    assert_same(loaded(*long), run_in_peer(model, *long))


@pytest.mark.parametrize(
    ("options", "problem"),
    [('activations=["Tanh"]', "needs 2 for each"), ('activations=["Tanh","Sine"]', "'Sine'")],
)
def test_wrong_activations_are_named(options, problem):
    with pytest.raises(cenote.CenoteError, match=problem):
        run_here(layer("GRU", options), noise(4, 2, 3), np.int32([2, 4]))


def recogniser(op, options, hidden=24):
    rows = GATES[op] * hidden
    call = f"s = {op}<hidden_size={hidden}, {BOTH}{options}>(x, w, r, b) \n y = MatMul(s, m)"
    shapes = {"w": (2, rows, 16), "r": (2, rows, hidden), "b": (2, 2 * rows), "m": (hidden, 8)}
    weights = {name: noise(*shape) / 5 for name, shape in shapes.items()}
    return model_of(f"g (float[T,N,16] x) => (float[T,2,N,8] y) {{ {call} }}", **weights)


@pytest.mark.parametrize(
    ("op", "options"), [("LSTM", ", clip=3.0"), ("GRU", ", linear_before_reset=1"), ("RNN", "")]
)
def test_a_quantized_layer_is_saved_as_one_node(op, options, tmp_path):
    model, x, path = recogniser(op, options), noise(6, 2, 16), tmp_path / "int8.onnx"
    quantized = cenote.quantize(Model(read(model)), [x])
    (exact,) = run_in_peer(model, x)
    assert 0 < np.linalg.norm(quantized(x) - exact) < 0.05 * np.linalg.norm(exact)
    quantized.save(path)
    assert [node.op_type for node in onnx.load(path).graph.node].count(op) == 1
    longer = np.concatenate([x, x[::-1]])
    assert_same([cenote.load(path)(longer)], run_in_peer(path, longer), 0.02)


@pytest.mark.parametrize(
    ("kind", "per_channel"), [(QuantType.QInt8, True), (QuantType.QUInt8, False)]
)
def test_onnx_runtimes_quantized_lstm(kind, per_channel, tmp_path):
    path, x = tmp_path / "dynamic.onnx", noise(5, 3, 16)
    # Seven bits, as its kernels saturate on processors without VNNI.
    options = {"weight_type": kind, "per_channel": per_channel, "reduce_range": True}
    quantize_dynamic(recogniser("LSTM", ""), path, ["LSTM"], **options)
    assert "DynamicQuantizeLSTM" in [node.op_type for node in onnx.load(path).graph.node]
    assert_same([cenote.load(path)(x)], run_in_peer(path, x), 1e-3)
