import contextlib
import pickle

import numpy as np
import onnx
import pytest

import cenote
from cenote.frontends.onnx import read
from cenote.graph import Constant
from cenote.runtime.model import Model
from cenote.spec import Spec
from tests.frontends.onnx.building import assert_same, model_of, noise, run_here, run_in_peer
from tests.systems import posix_only

NET = """
g (float[N,3,H,W] x) => (float[] y, float[] z) {
    a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w, v)
    b = BatchNormalization(a, v, v, v, v)
    c = HardSwish(b)
    d = MaxPool<kernel_shape=[2,2], ceil_mode=1>(c)
    e = Resize<mode="linear">(d, "", scales)
    f = Pad<mode="reflect">(e, pads)
    h, i = Split<axis=1, num_outputs=2>(f)
    j = Concat<axis=1>(i, h)
    z = AveragePool<kernel_shape=[2,1]>(j)
    k = GlobalAveragePool(z)
    s = Shape<end=2>(k)
    l = Reshape(k, s)
    m = Gemm<transB=1>(l, u)
    y = Softmax(m)
}"""


@pytest.fixture
def net():
    weights = {"w": noise(4, 3, 3, 3), "v": np.abs(noise(4)), "u": noise(70, 4) / 9}
    sizes = {"scales": np.float32([1, 1, 2, 2]), "pads": np.int64([0, 0, 1, 1] * 2)}
    return model_of(NET, **weights, **sizes)


def refusal(model, error=cenote.FileError):
    with pytest.raises(error) as caught:
        Model(read(model), "reference")
    return str(caught.value)


def test_one_model_takes_many_sizes(net):
    before, model = net.SerializeToString(), Model(read(net))
    assert net.SerializeToString() == before
    assert str(model.inputs[0]) == "x: float32[N, 3, H, W]"
    for shape in [(1, 3, 8, 8), (3, 3, 21, 13), (1, 3, 8, 8)]:
        assert_same(model(noise(*shape)), run_in_peer(net, noise(*shape)))


@pytest.mark.parametrize("body", ["Reshape(x, shape)", "Gather(x, rows)"])
def test_a_file_that_no_batch_of_one_fits_loads_and_runs(body, tmp_path):
    text = f"g (float[N,2] x) => (float[] y) {{ y = {body} }}"
    model, x = model_of(text, shape=np.array([-1, 8, 4]), rows=np.array([3, 5])), noise(16, 2)
    onnx.save(model, tmp_path / "net.onnx")
    assert_same([cenote.load(tmp_path / "net.onnx")(x)], run_in_peer(model, x))


def test_graphs_share_their_weights(net):
    source = read(net)
    graphs = [source.graph([Spec.of(noise(1, 3, n, n))]) for n in (8, 12)]
    keys = [
        {x.key for node in g.nodes for x in node.inputs if isinstance(x, Constant)} for g in graphs
    ]
    assert keys[0] == keys[1]


def test_unsupported_ops_are_listed_with_counts_before_any_weight_is_read():
    text = (
        "g (float[2,2] x) => (y) { a = Det(x) \n b = Det(w) \n c = local.Own(a) \n y = Add(b, c) }"
    )
    model = model_of(text, w=noise(2, 2))
    model.graph.initializer[0].raw_data = b""
    assert "Det (×2), local.Own (×1)" in refusal(model, cenote.UnsupportedError)
    old = model_of("g (float[2] x) => (y) { y = Add(x, x) }", 6)
    assert "Add of opset 6" in refusal(old, cenote.UnsupportedError)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"hello, this is some text\n", "not an ONNX file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"PK\x03\x04....", "PyTorch checkpoint"),
        (b"\x1c\0\0\0TFL3....", "TensorFlow Lite"),
        (b"\x14\0\0\0ORTM....", "ONNX Runtime's own format"),
    ],
)
def test_other_files_are_named_for_what_they_are(content, words, tmp_path):
    (tmp_path / "net.onnx").write_bytes(content)
    assert words in refusal(tmp_path / "net.onnx")


def test_a_file_laid_out_for_one_processor_points_to_its_original():
    model = model_of("g (float[2] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    assert "optimized from" in refusal(model, cenote.UnsupportedError)


def test_missing_and_truncated_files(net, tmp_path):
    assert "cannot read" in refusal(tmp_path / "absent.onnx")
    assert "not a regular file" in refusal(tmp_path)
    net.opset_import.pop()
    content = net.SerializeToString()
    for size in [*range(1, len(content), 97), len(content) - 6]:
        (tmp_path / "net.onnx").write_bytes(content[:size])
        assert "truncated" in refusal(tmp_path / "net.onnx")


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        ("a = Add(x, y) \n y = Relu(a)", cenote.FileError, "cycle"),
        ("y = Add(x, nowhere)", cenote.FileError, "'nowhere'"),
        ("y = Relu(x) \n y = Neg(x)", cenote.FileError, "two nodes"),
        ("y = Relu(x, x)", cenote.FileError, "does not take"),
        ("y = MaxPool(x)", cenote.FileError, "kernel_shape"),
        ("y = Relu<colour=1>(x)", cenote.UnsupportedError, "Relu with colour"),
        ("y = Reshape(x, big)", cenote.ArgumentError, "node 'y' (Reshape)"),
        ("y = ConstantOfShape(big)", cenote.DeviceError, "GiB"),
        ("y = Expand(x, big)", cenote.DeviceError, "GiB"),
    ],
)
def test_faulty_graphs(body, error, words):
    model = model_of(f"g (float[1] x) => (y) {{ {body} }}", big=np.array([10**8, 10**8]))
    assert words in refusal(model, error)


def test_a_function_that_calls_itself():
    text = """g (float[1] x) => (y) { y = local.F(x) }
        <domain: "local", opset_import: ["" : 20]> F (p) => (q) { q = local.F(p) }"""
    assert "cycle" in refusal(model_of(text))


@pytest.mark.parametrize("size", [5, 10**15, -4])
def test_weights_that_contradict_their_shape(net, size):
    net.graph.initializer[0].dims[0] = size
    assert "tensor 'w'" in refusal(net)


def test_external_data(net, tmp_path):
    folder, x = tmp_path / "model", noise(1, 3, 8, 8)
    folder.mkdir()
    expected, path = run_in_peer(net, x), folder / "net.onnx"
    onnx.save(net, path, save_as_external_data=True, location="weights")
    assert_same(run_here(path, x), expected)

    outside = tmp_path / "outside"
    outside.write_bytes((folder / "weights").read_bytes())
    (folder / "short").write_bytes(b"1234")
    faults = dict.fromkeys(["../outside", str(outside)], "outside the model's folder")
    for location, words in (faults | {"absent": "missing", "short": "truncated"}).items():
        net.graph.initializer[2].external_data[0].value = location
        path.write_bytes(net.SerializeToString())
        assert words in refusal(path)


@posix_only
def test_external_data_behind_links(net, tmp_path):
    folder, links, x = tmp_path / "model", tmp_path / "snapshot", noise(1, 3, 8, 8)
    folder.mkdir()
    links.mkdir()
    expected = run_in_peer(net, x)
    onnx.save(net, folder / "net.onnx", save_as_external_data=True, location="weights")
    for name in ("net.onnx", "weights"):  # as in a model hub's cache
        (links / name).symlink_to(folder / name)
    assert_same(run_here(links / "net.onnx", x), expected)

    (folder / "weights").rename(tmp_path / "outside")
    (folder / "weights").symlink_to(tmp_path / "outside")
    assert "outside the model's folder" in refusal(folder / "net.onnx")


def test_names_never_reach_generated_code(net):
    for node in net.graph.node:
        node.name = 'planted"\n}'
    steps = Model(read(net)).plan_for(noise(1, 3, 8, 8)).steps
    assert any(step.source for step in steps)
    assert not any("planted" in step.source or "\n" in step.name for step in steps)


def mutate_fields(model, rng):
    odd = int(rng.choice([-(2**63), -7, -1, 0, 1, 2, 3, 5, 64, 2**31, 2**62]))
    node = model.graph.node[rng.integers(len(model.graph.node))]
    other = model.graph.node[rng.integers(len(model.graph.node))]
    match int(rng.integers(5)):
        case 0:
            node.op_type = rng.choice(sorted(cenote.frontends.onnx.converters.CONVERTERS))
            node.ClearField("attribute")
        case 1:
            node.input[rng.integers(len(node.input))] = rng.choice(
                [*other.input, *other.output, ""]
            )
        case 2:
            model.opset_import[0].version = int(rng.integers(0, 32))
        case 3:
            tensor = model.graph.initializer[rng.integers(3, 5)]
            array = onnx.numpy_helper.to_array(tensor).copy()
            array[rng.integers(array.size)] = odd
            tensor.raw_data = array.tobytes()
        case _:
            for attribute in node.attribute:
                attribute.i = odd
                if attribute.ints:
                    attribute.ints[rng.integers(len(attribute.ints))] = odd
    return model.SerializeToString()


def mutate_bytes(model, rng):
    content = bytearray(model.SerializeToString())
    for _ in range(rng.integers(1, 4)):
        # The nodes come first and the declarations last; the middle is mostly weights.
        content[rng.integers(-200, 600)] = rng.integers(256)
    return content


@pytest.mark.parametrize("mutate", [mutate_fields, mutate_bytes])
def test_a_mutated_file_runs_or_is_refused(net, mutate, tmp_path, rng):
    path, x, runs = tmp_path / "net.onnx", noise(1, 3, 8, 8), 0
    for _ in range(600):
        path.write_bytes(mutate(onnx.ModelProto.FromString(net.SerializeToString()), rng))
        with contextlib.suppress(cenote.CenoteError):
            source = read(path)
            nodes = source.graph([Spec.of(x)] * len(source.inputs)).nodes
            if all(y.spec.size < 10**6 for node in nodes for y in node.outputs):
                Model(source, "reference")(x)
                runs += 1
    assert 0 < runs < 600


def test_a_source_can_be_pickled_whatever_its_converters():
    text = "g (float[N,3] x) => (y) { a = Mul(x, w) \n y = ReduceMean(a) }"
    x, model = noise(2, 3), model_of(text, w=noise(3, seed=1))
    twin = pickle.loads(pickle.dumps(Model(read(model), "reference")))
    np.testing.assert_array_equal(twin(x), run_here(model, x, device="reference")[0])
