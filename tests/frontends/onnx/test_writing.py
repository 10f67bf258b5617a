import itertools
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest

import cenote
from cenote.frontends.onnx import read, write, writing
from cenote.frontends.onnx.export import export
from cenote.graph import Constant, Port, apply_all, trace
from cenote.ops import activation, arithmetic, indexing, movement, pooling, reduction
from cenote.ops.convolution import ConvTranspose
from cenote.ops.normalization import LocalResponseNorm, Moments
from cenote.ops.resize import Resize
from cenote.ops.softmax import LogSoftmax
from cenote.runtime.model import Model
from cenote.spec import Spec
from cenote.window import AdaptiveAxis, Axis
from tests.frontends.onnx.building import assert_same, model_of, noise, run_here, run_in_peer


class Traced:
    """A source made of a function from one term to several."""

    def __init__(self, function, x):
        self.function, self.example, self.metadata = function, [Spec.of(x[:1])], {}
        self.inputs = [Port("input0", ("batch", *x.shape[1:]), x.dtype)]
        self.output_names = [f"y{i}" for i in range(len(self.graph(self.example).outputs))]

    def graph(self, specs):
        return trace(self.function, specs)

    def save(self, path):
        write(*export(self), path)


def assert_exports(function, x, path):
    source = Traced(function, x)
    source.save(path)
    onnx.checker.check_model(path, full_check=True)
    expected = list(Model(source, "reference").run({"input0": x}).values())
    assert_same(run_in_peer(path, x), expected)
    assert_same(run_here(path, x, device="reference"), expected)


def random_axis(rng, size):
    if rng.random() < 0.2:
        return AdaptiveAxis(size, int(rng.integers(1, size + 3)))
    kernel, stride, dilation = rng.integers(1, (4, 4, 3)).tolist()
    pads = rng.integers(0, 4 if rng.random() < 0.3 else kernel, 2).tolist()
    return Axis.padded(
        size, kernel, stride, dilation, pads, rng.choice(["floor", "ceil", "ceil_drop"])
    )


POOLS = [
    (pooling.MaxPool, {}),
    (pooling.MaxPool, {"skip_nan": True}),
    (pooling.MinPool, {}),
    (pooling.MaxPoolWithIndices, {}),
    (pooling.AvgPool, {}),
    (pooling.AvgPool, {"count_padding": False, "empty_nan": True}),
    (pooling.AvgPool, {"divisor": 3}),
    (pooling.AvgPool, {"count_padding": False, "skip_nan": True}),
    (pooling.SumPool, {}),
    (pooling.LpPool, {"p": 3.0, "rescale": True}),
    (pooling.ModePool, {}),
    (pooling.ModePool, {"skip_nan": True, "ties": "largest"}),
    (pooling.ModePool, {"ties": "first", "ignore": (0, 3)}),
]


@pytest.mark.parametrize(("kind", "options"), POOLS, ids=str)
def test_every_pooling_exports_exactly(kind, options, tmp_path, rng):
    for index in range(12):
        x = rng.integers(0, 9, (2, 5, 6, 7)).astype("uint8" if index % 4 == 3 else "float32")
        if x.dtype.kind == "f":
            x -= 4
            if options.get("skip_nan") or kind is pooling.ModePool:
                x[rng.random(x.shape) < 0.4] = np.nan
        axes = [(1, 2), (2, 3), (1,), (3, 1, 2), (1, 2)][index % 5]
        op = kind(tuple(random_axis(rng, x.shape[axis]) for axis in axes), axes, **options)
        assert_exports(lambda x, op=op: apply_all(op, x), x, tmp_path / "net.onnx")


def unpooled(x):
    y, indices = x.apply_all(pooling.MaxPoolWithIndices((Axis.padded(6, 2, 2),) * 2, (1, 2)))
    return y.apply(pooling.MaxUnpool((6, 6), (1, 2)), indices)


def one(op):
    return lambda x: x.apply(op)


def resized(lengths, mode, **options):
    op = Resize.upsampling((1, 4, 6, 6), (2, 3), lengths, mode, **options)
    return lambda x: x.transpose((0, 3, 1, 2)).apply(op)


WEIGHT = Constant(noise(4, 3, 3, 2))
FUNCTIONS = {
    "unpool": unpooled,
    "transposed": lambda x: x.apply(
        ConvTranspose((Axis.transposed(6, 3, 2, 1, (1, 0), 1),) * 2, 2), WEIGHT
    ),
    "nearest": resized((12, 18), "nearest"),
    "nearest_uneven": resized((9, 4), "nearest"),
    "bilinear": resized((9, 4), "linear"),
    "bicubic_corners": resized((9, 13), "cubic", align_corners=True),
    "bilinear_by_scale": resized((7, 7), "linear", scales=(1.3, 1.3)),
    "flatten": lambda x: x.reshape((x.shape[0], 144)),
    "batch_in_arithmetic": lambda x: x.sum([0]) / x.shape[0],
    "broadcast": lambda x: x.mean([1]).broadcast_to(x.shape),
    "backwards": lambda x: x.apply(movement.Slice.along(x.shape, 2, range(4, -1, -2))),
    "reflect": one(movement.Pad(((0, 0), (1, 2), (3, 0), (0, 0)), "reflect")),
    "concat": lambda x: x.apply(movement.Concat(3), x.where(x > 0, 2)),
    "activations": lambda x: sum(
        x.apply(op)
        for op in (
            *(activation.Silu(), activation.Gelu(True), activation.Clip(0, 1), activation.Elu()),
            *(activation.LeakyRelu(), activation.HardSigmoid(), activation.HardSwish()),
        )
    ),
    "mod": lambda x: x.apply(arithmetic.Mod(), 0.75) ** 1.5,
    "lrn": one(LocalResponseNorm(3, 2, 0.5)),
    "variance": lambda x: x.apply_all(Moments((1, 2)))[1],
    "top": lambda x: x.apply_all(indexing.TopK(1, 2))[1] + x.apply(indexing.ArgMin(1)),
    "log_softmax": lambda x: x.apply(reduction.Max((1,))).apply(LogSoftmax(3)),
    "identity": lambda x: x,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_ops_export_with_a_free_batch(name, tmp_path):
    assert_exports(lambda x: [FUNCTIONS[name](x)], noise(3, 6, 6, 4), tmp_path / "net.onnx")


def test_a_zoo_model_is_transposed_once(tmp_path):
    x, path = noise(2, 64, 64, 3), tmp_path / "net.onnx"
    model = cenote.compile(
        cenote.zoo.create("mobilenet_v3_small", weights=None), x[:1], "reference"
    )
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    assert [node.op_type for node in onnx.load(path).graph.node].count("Transpose") == 1
    scale = np.abs(expected := model(x)).max()
    assert_same([run_in_peer(path, x)[0] / scale], [expected / scale], 1e-4)


def test_a_form_that_depends_on_the_batch_is_saved_for_the_example(tmp_path):
    source = Traced(lambda x: [x + Constant(noise(*x.shape))], noise(1, 3))
    with pytest.warns(UserWarning, match="batch is fixed at 1"):
        source.save(tmp_path / "net.onnx")
    assert read(tmp_path / "net.onnx").inputs[0].shape == (1, 3)


def test_an_op_without_an_onnx_form_is_named_and_the_old_file_stays(tmp_path):
    path, op = tmp_path / "net.onnx", pooling.AvgPoolGrad((Axis.whole(2),), (1,))
    path.write_text("old")
    with pytest.raises(cenote.UnsupportedError, match="avg_pool_grad"):
        Traced(lambda x: apply_all(op, x), noise(1, 1)).save(path)
    assert path.read_text() == "old"


@pytest.mark.parametrize("external", [False, True])
def test_a_loaded_model_keeps_its_axes_and_metadata(external, tmp_path, monkeypatch):
    if external:
        monkeypatch.setattr(writing, "MAX_PROTOBUF_BYTES", 100)
    text = "g (float[N,8,H,W] x) => (float[N,8,A,B] y) { y = Relu(z) \n z = Conv(x, w) }"
    model, path, x = model_of(text, 13, w=noise(8, 8, 3, 3)), tmp_path / "n.onnx", noise(2, 8, 5, 4)
    onnx.helper.set_model_props(model, {"character": "abc"})
    read(model).save(path)
    onnx.checker.check_model(path, full_check=True)
    assert len(list(tmp_path.iterdir())) == 1 + external
    assert read(path).metadata == {"character": "abc"}
    assert_same(run_here(path, x), run_in_peer(model, x))
    assert_same(run_in_peer(path, x), run_in_peer(model, x))


def test_log1p_keeps_small_values(tmp_path):
    x = np.array([[1e-12, -3e-8, 1e-5, -0.4, 0.7, 1e30, np.inf, -1]], "f4")
    Traced(lambda x: [x.apply(arithmetic.Log1p())], x).save(tmp_path / "net.onnx")
    (y,) = run_in_peer(tmp_path / "net.onnx", x)
    np.testing.assert_allclose(y, arithmetic.Log1p().evaluate([x])[0], 1e-6)


def scaling(factor):
    text = "g (float[512] x) => (float[512] y) { y = Mul(x, w) }"
    return read(model_of(text, w=np.full(512, factor, np.float32)))


def factor_in(path):
    return run_here(path, np.ones(512, np.float32), device="reference")[0][0]


@pytest.mark.parametrize("renames", [1, 2])
@pytest.mark.parametrize("is_after", [False, True])
def test_ctrl_c_in_a_large_save_leaves_one_whole_model(renames, is_after, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MAX_PROTOBUF_BYTES", 100)
    scaling(1).save(path := tmp_path / "net[1].onnx")
    count = itertools.count(1)

    def replace(draft, final, replace=Path.replace):
        is_last = next(count) == renames
        if is_after or not is_last:
            replace(draft, final)
        if is_last:
            raise KeyboardInterrupt

    with mock.patch.object(Path, "replace", replace), pytest.raises(KeyboardInterrupt):
        scaling(2).save(path)
    assert factor_in(path) == (2 if renames == 2 and is_after else 1)
    assert len(list(tmp_path.iterdir())) == 2


def test_saving_again_removes_the_old_weights_but_not_a_renamed_models(tmp_path, monkeypatch):
    path, kept = tmp_path / "net.onnx", tmp_path / "kept.onnx"
    with monkeypatch.context() as patch:
        patch.setattr(writing, "MAX_PROTOBUF_BYTES", 100)
        scaling(1).save(path)
        path.rename(kept)
        for factor in (2, 3):
            scaling(factor).save(path)
    assert (factor_in(path), len(list(tmp_path.glob("*.data")))) == (3, 2)
    scaling(4).save(path)
    assert (factor_in(kept), len(list(tmp_path.glob("*.data")))) == (1, 1)
