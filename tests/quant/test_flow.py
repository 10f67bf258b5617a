import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import cenote
from cenote import nn
from cenote.backends import get_backend
from cenote.frontends.onnx import read
from cenote.graph import Constant, Graph, Input
from cenote.ops.linear import Linear
from cenote.ops.movement import Transpose
from cenote.ops.quantized import ConvInteger, Dequantize, Quantize
from cenote.quant.equalisation import equalised
from cenote.quant.placement import place
from cenote.runtime.model import Model
from cenote.spec import Spec
from tests.frontends.onnx.building import model_of, noise, run_in_peer
from tests.quant.networks import Mixed, compiled, images, seeded, snr

SAMPLES, OTHERS = images(40), images(64, seed=1)


@pytest.fixture(scope="module")
def model():
    return compiled(seeded(Mixed()))


@pytest.fixture(scope="module")
def small(model):
    return cenote.quantize(model, iter(np.split(SAMPLES, 4)), metadata={"labels": "a\nb"})


@pytest.fixture(scope="module")
def saved(small, tmp_path_factory):
    path = tmp_path_factory.mktemp("int8") / "net.onnx"
    small.save(path)
    return path


def nodes_of(model, x):
    return model._planner.graph([cenote.spec.Spec.of(x)]).nodes


def chain(*layers):
    return seeded(nn.Sequential(*layers))


def test_it_is_near_the_float_model_at_any_batch_and_size(model, small):
    assert small.inputs == model.inputs
    for x in (OTHERS, images(3, (11, 14))):
        assert snr(model(x), small(x)) > 28


def test_only_the_two_ends_are_floats(small):
    nodes = nodes_of(small, OTHERS)
    floats = [n for n in nodes if any(y.dtype.kind == "f" for y in (n.inputs[0], *n.outputs))]
    assert [type(node.op) for node in floats] == [Quantize, Dequantize]


def test_neighbouring_weights_cannot_saturate_a_16_bit_sum(small):
    layers = [node for node in nodes_of(small, OTHERS) if isinstance(node.op, ConvInteger)]
    dense = [node.inputs[1].array() for node in layers if node.inputs[1].shape[-1] > 1]
    assert len(dense) == 5
    for weight in dense:
        rows, step = weight.reshape(len(weight), -1).astype(int), 2 - weight.shape[-1] % 2
        assert np.abs(rows[:, :-1:step] + rows[:, 1::step]).max() <= 128


def test_files_pickles_and_the_reference_give_the_same_bits(small, saved):
    onnx.checker.check_model(saved, full_check=True)
    copies = cenote.load(saved), cenote.load(saved, "reference"), pickle.loads(pickle.dumps(small))
    for copy in copies:
        np.testing.assert_array_equal(copy(OTHERS), small(OTHERS))
        assert copy.metadata["labels"] == "a\nb"


def test_onnx_runtime_runs_every_layer_on_its_integer_kernels(model, small, saved, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.intra_op_num_threads = str(tmp_path / "o.onnx"), 1
    onnxruntime.InferenceSession(saved, options)
    ops = [node.op_type for node in onnx.load(tmp_path / "o.onnx").graph.node]
    assert (ops.count("QLinearConv"), ops.count("QGemm")) == (5, 1)
    expected = model(OTHERS)
    assert snr(expected, run_in_peer(saved, OTHERS)[0]) > snr(expected, small(OTHERS)) - 1


def test_a_file_from_the_first_release_gives_the_same_results(target):
    """Stored files open for ever: never write these two again."""
    path = Path(__file__).with_name("version-0.1.int8.onnx")
    with np.load(path.with_suffix(".npz")) as arrays:
        np.testing.assert_array_equal(cenote.load(path)(arrays["x"]), arrays["y"])


def test_the_report(model, small):
    report = small.report
    names = ["stem.0", "residual", "depthwise", "gate", "branch", "head"]
    assert [layer.name for layer in report.layers] == names
    assert all(25 < layer.snr < 60 and layer.reason is None for layer in report.layers)
    assert (report.calibrated, report.held_out) == (36, 4)
    assert all(word in str(report) for word in (*names, "MB", "ms", "agreement", "4 others"))


def test_the_reports_figures_come_from_the_validation_set(model):
    with pytest.warns(UserWarning, match="samples are like the real inputs"):
        small = cenote.quantize(model, SAMPLES, validation=[OTHERS * 2], exclude="stem")
    expected, found, report = model(OTHERS * 2), small(OTHERS * 2), small.report
    assert (report.calibrated, report.held_out) == (40, 64)
    assert report.snr == pytest.approx(snr(expected, found), abs=0.01)
    assert report.agreement == np.mean(expected.argmax(1) == found.argmax(1))
    assert [layer.reason for layer in report.layers] == ["it is excluded by name", *[None] * 5]
    assert sum(isinstance(node.op, ConvInteger) for node in nodes_of(small, OTHERS)) == 5


@pytest.mark.parametrize("method", ["mse", "minmax", "percentile", "entropy"])
def test_each_method(model, method):
    small = cenote.quantize(model, SAMPLES, method=method, correct_bias=False)
    assert snr(model(OTHERS), small(OTHERS)) > 22


def test_equalising_saves_channels_that_are_far_below_the_widest():
    module = chain(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 4, 1))
    state, gains = module.state_dict(), np.geomspace(0.01, 1, 8, dtype="f4")
    scaled = {"0.weight": gains, "0.bias": gains, "2.weight": 1 / gains}
    module.load_state_dict(
        {name: (x.numpy().T * scaled.get(name, 1)).T for name, x in state.items()}
    )
    model = compiled(module)
    without, level = (
        cenote.quantize(model, SAMPLES, equalize=each, max_drop=100) for each in (False, True)
    )
    assert snr(model(SAMPLES), level(SAMPLES)) > snr(model(SAMPLES), without(SAMPLES)) + 10


@pytest.mark.parametrize("pool", [nn.AvgPool2d(4), nn.AdaptiveAvgPool2d(3)], ids=str)
def test_what_an_average_reads_is_not_clipped_to_the_averages_range(pool):
    model = compiled(chain(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), pool, nn.Conv2d(8, 4, 1)))
    x = noise(8, 8, 8, 3)
    small = cenote.quantize(model, x)
    assert min(small.report.layers[0].snr, snr(model(x), small(x))) > 30


def test_bias_correction_restores_the_means_even_for_samples_of_several_sizes():
    model = compiled(chain(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3)))
    batches = [SAMPLES + 4, images(20, (9, 6)) + 4]

    def shift(correct):
        small = cenote.quantize(model, batches, validation=batches[0], correct_bias=correct)
        errors = np.concatenate([(small(x) - model(x)).mean((1, 2)) for x in batches])
        return np.abs(errors.mean(0)).max()

    assert shift(True) < shift(False) / 20


def test_channels_are_equalised_by_a_constant_that_runs_in_float():
    gains = np.geomspace(0.03, 1, 8, dtype="f4")
    text = """g (float[N, 5, 8] x) => (y) {
        t = Tanh(x)
        scaled = Mul(t, gains)
        shifted = Add(scaled, gains)
        hidden = MatMul(shifted, w)
        r = Relu(hidden)
        y = MatMul(r, v)
    }"""
    weights = {"gains": gains, "w": noise(8, 8) / gains[:, None], "v": noise(8, 4)}
    model, x = Model(read(model_of(text, **weights))), noise(9, 5, 8)
    without, level = (cenote.quantize(model, x, equalize=e, max_drop=100) for e in (False, True))
    assert snr(model(x), level(x)) > snr(model(x), without(x)) + 6


@pytest.mark.parametrize("steps", [5, 8])
def test_a_constant_is_equalised_along_its_channels_in_any_layout(steps):
    """Transposes sink by the sizes, so the same product may see its channels first or last."""
    gains, weight = np.geomspace(0.03, 1, 8, dtype="f4"), Constant(noise(4, 8))

    def network(first):
        x = Input(Spec((1, 8, steps), np.dtype("f4")), "x")
        y = x * Constant(gains[:, None]) if first else x
        y = y.apply(Transpose((0, 2, 1)))
        return Graph([x], [(y if first else y * Constant(gains)).apply(Linear(), weight)])

    placement, x = place(network(False), {}), noise(1, 8, steps)
    factors = dict.fromkeys(placement.affine, 1 / gains)
    assert len(factors) == 1
    graphs = network(False), *(equalised(network(f), placement, factors) for f in (False, True))
    expected, *found = (get_backend("reference").compile(g, 1, {}).run([x])[0] for g in graphs)
    np.testing.assert_allclose(found, [expected] * 2, atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["outputs", "mse", "minmax", "percentile", "entropy"])
@pytest.mark.parametrize("level", [0, 1.5])
def test_constant_inputs_and_dead_channels(method, level):
    module = chain(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.ReLU(), nn.Conv2d(8, 4, 1))
    state = {name: x.numpy().copy() for name, x in module.state_dict().items()}
    state["0.weight"][:3], state["0.bias"][:2], state["2.bias"][:] = 0, 0, -99
    module.load_state_dict(state)
    model, x = compiled(module), np.full((2, 8, 8, 3), level, "f4")
    np.testing.assert_allclose(cenote.quantize(model, x, method=method)(x), model(x), atol=1e-5)


def test_an_onnx_model_with_two_inputs_and_a_layer_that_stays_in_float():
    text = """g (float[N, 3, H, W] a, float[N, 4, 1, 1] b) => (y, z) {
        c = Conv <pads = [1, 1, 1, 1]> (a, w)
        s = Mul(c, b)
        z = Conv(s, v)
        y = ConvTranspose <strides = [2, 2]> (z, v)
    }"""
    model = Model(read(model_of(text, w=noise(4, 3, 3, 3), v=noise(4, 4, 2, 2))))
    a, b = noise(20, 3, 6, 6), noise(20, 4, 1, 1)
    small = cenote.quantize(model, [(a[:10], b[:10]), {"a": a[10:], "b": b[10:]}], method="minmax")
    assert [layer.reason is None for layer in small.report.layers] == [True, True, False]
    assert cenote.quantize(model, (a[:3], b[:3]), method="minmax").report.calibrated == 3
    a = a[..., :5]
    assert all(snr(*pair) > 20 for pair in zip(model(a, b), small(a, b), strict=True))


def test_a_model_with_a_fixed_batch_takes_multiples_of_it():
    text = "g (float[2, 3, 4, 4] x) => (y) { y = Conv(x, w) }"
    model, x = Model(read(model_of(text, w=noise(4, 3, 3, 3)))), noise(8, 3, 4, 4)
    small = cenote.quantize(model, [x[:6], x[6:]])
    assert small.report.calibrated == 4
    assert snr(model(x[4:6]), small(x[4:6])) > 30
    with pytest.raises(cenote.ArgumentError, match=r"shape \(5, 3, 4, 4\)"):
        cenote.quantize(model, x[:5])


@pytest.mark.parametrize("padding", [0, 1])
def test_an_image_without_a_batch_axis_is_not_cut_into_rows(padding):
    layer = seeded(nn.Conv2d(3, 4, 3, padding=padding))
    model = compiled(lambda x: layer(x[None])[0], SAMPLES[0])
    assert cenote.quantize(model, list(SAMPLES[:3])).report.calibrated == 3


def test_onnx_runtime_runs_an_average_that_is_always_zero(tmp_path):
    first, second = seeded(nn.Conv2d(3, 4, (1, 3), bias=False)), seeded(nn.Conv2d(4, 2, 1))
    model = compiled(lambda x: second(cenote.global_avg_pool(first(x), keepdims=True)))
    x = np.concatenate([SAMPLES[:2, :4], -SAMPLES[:2, :4]], 1)
    cenote.quantize(model, x).save(tmp_path / "net.onnx")
    (found,) = run_in_peer(tmp_path / "net.onnx", x)
    np.testing.assert_allclose(found, model(x), atol=0.02)


def test_the_report_names_a_float_island(small):
    upsample = nn.Upsample(scale_factor=2, mode="bilinear")
    model = compiled(chain(nn.Conv2d(3, 4, 1), upsample, nn.Conv2d(4, 4, 1), nn.Sigmoid()))
    (note,) = cenote.quantize(model, SAMPLES[:2]).report.notes
    assert note.endswith("in float: resize ×1")
    assert not small.report.notes


def test_samples_are_not_held_in_memory():
    x = images(1, (64, 64))
    model = compiled(chain(nn.Conv2d(3, 4, 1)), x)
    cenote.quantize(model, x, method="minmax", correct_bias=False)
    tracemalloc.start()
    try:
        cenote.quantize(model, (x + 0 for _ in range(200)), method="minmax", correct_bias=False)
        assert tracemalloc.get_traced_memory()[1] < 50 * x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "samples is empty"),
        (SAMPLES[:0], {}, "samples is empty"),
        ("photos", {}, "samples is a str"),
        ([Path("cat.jpg")], {}, "path cat.jpg.*preprocess"),
        ([(SAMPLES, np.arange(40))], {}, "without labels"),
        ([SAMPLES, SAMPLES * np.nan], {}, r"samples\[1\].*NaN"),
        (list(SAMPLES), {}, r"samples\[0\].*x\[None\]"),
        (SAMPLES[..., :2], {}, r"shape \(40, 8, 8, 2\)"),
        (SAMPLES.astype("f8"), {}, "is float64"),
        (SAMPLES * 5e37, {}, "gives NaN or infinity"),
        (SAMPLES, {"validation": []}, "validation is empty"),
        (SAMPLES, {"method": "kl"}, "method='kl'"),
        (SAMPLES, {"max_drop": -1}, "max_drop=-1"),
        (SAMPLES, {"metric": "iou"}, "metric='iou'"),
        (SAMPLES[:1], {"metric": lambda a, b: None}, "metric returned None"),
        (SAMPLES[:1], {"metric": lambda a, b: 35.0}, "metric returned 35.0; return one number"),
        (SAMPLES[:1], {"metric": np.equal}, "metric returned array"),
        (SAMPLES, {"metadata": {"mean": 0.5}}, "text to text"),
        (SAMPLES, {"progress": True}, "progress=True"),
        (SAMPLES, {"exclude": "haed"}, "matches no layer.*'head'"),
        (SAMPLES, {"exclude": "*"}, "no convolution or linear layer is left"),
    ],
)
def test_refusals(model, samples, options, message):
    with pytest.raises(cenote.ArgumentError, match=message):
        cenote.quantize(model, samples, **options)


def test_only_a_float_model_can_be_quantized(small):
    with pytest.raises(cenote.ArgumentError, match="already quantized"):
        cenote.quantize(small, SAMPLES)
    with pytest.raises(cenote.ArgumentError, match=r"cenote\.compile"):
        cenote.quantize(Mixed(), SAMPLES)


def test_onnx_runtime_opens_a_dilated_average_between_codes(tmp_path):
    first, second = seeded(nn.Conv2d(3, 4, 1)), seeded(nn.Conv2d(4, 4, 1))
    model = compiled(lambda x: second(cenote.avg_pool(first(x), 2, dilation=2)))
    cenote.quantize(model, SAMPLES).save(tmp_path / "net.onnx")
    assert snr(model(SAMPLES), run_in_peer(tmp_path / "net.onnx", SAMPLES)[0]) > 30


def test_tokens_from_a_convolution_keep_a_free_batch():
    text = """g (float[N, 3, 1, W] x) => (y) {
        c = Conv(x, w)
        flat = Reshape(c, shape)
        tokens = Transpose <perm = [0, 2, 1]> (flat)
        t = Tanh(tokens)
        y = MatMul(t, v)
    }"""
    weights = {"w": noise(4, 3, 1, 1), "v": noise(4, 2), "shape": np.array([0, 4, -1])}
    model, x = Model(read(model_of(text, **weights))), noise(6, 3, 1, 5)
    small = cenote.quantize(model, x, method="minmax", max_drop=100)
    assert snr(model(x), small(x)) > 25
