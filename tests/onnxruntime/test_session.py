"""A session answers as ONNX Runtime's does: each test asks both."""

import threading

import numpy as np
import onnxruntime
import pytest

import cenote.onnxruntime
from tests.frontends.onnx.building import assert_same, model_of, noise

TEXT = """g (float[N,?,2] x, int32[2] k, float[2] w) => (float[N,?,2] y, int32[2] twice)
    <float[2] w = {2, 3}> { y = Mul(x, w) twice = Add(k, k) }"""
FEED = {"x": noise(3, 1, 2), "k": np.int32([1, 2])}


def content(text=TEXT):
    proto = model_of(text)
    proto.producer_name, proto.doc_string, proto.model_version = "maker", "A test.", 3
    proto.metadata_props.add(key="labels", value="a\nb")
    return proto.SerializeToString()


@pytest.fixture(params=[onnxruntime, cenote.onnxruntime], ids=["theirs", "ours"])
def ort(request):
    return request.param


@pytest.fixture
def session(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    return ort.InferenceSession(content(), options, providers=["CPUExecutionProvider"])


def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


def test_it_opens_a_name_a_path_and_bytes(ort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "resnet18").write_bytes(content())  # a zoo's name means nothing here
    for given in ("resnet18", tmp_path / "resnet18", content()):
        assert ort.InferenceSession(given).run(["twice"], FEED)[0].tolist() == [2, 4]


def test_what_it_says_of_itself(session):
    def described(arguments):
        return [(each.name, each.type, each.shape) for each in arguments]

    assert described(session.get_inputs()) == [
        ("x", "tensor(float)", ["N", None, 2]),
        ("k", "tensor(int32)", [2]),
    ]
    assert described(session.get_outputs()) == [
        ("y", "tensor(float)", ["N", None, 2]),
        ("twice", "tensor(int32)", [2]),
    ]
    assert described(session.get_overridable_initializers()) == [("w", "tensor(float)", [2])]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.version) == ("maker", "g", 3)
    assert (meta.description, meta.custom_metadata_map) == ("A test.", {"labels": "a\nb"})
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_session_options().intra_op_num_threads == 1


def test_some_or_all_outputs_from_arrays_or_lists(session):
    expected = [FEED["x"] * np.float32([2, 3]), np.int32([2, 4])]
    assert_same(session.run(None, FEED), expected)
    assert_same(session.run([], {name: x.tolist() for name, x in FEED.items()}), expected)
    assert_same(session.run(output_names=["twice", "y"], input_feed=FEED), expected[::-1])


def test_an_initializer_is_overridden_for_one_run(session):
    assert_same(
        session.run(["y"], FEED | {"w": np.float32([0, 1])}), [FEED["x"] * np.float32([0, 1])]
    )
    assert_same(session.run(["y"], FEED), [FEED["x"] * np.float32([2, 3])])


def test_outputs_that_the_file_does_not_describe(ort):
    text = "g (float[N,2] x) => (float[] y) { at = NonZero(x) y = Relu(x) }"
    assert ort.InferenceSession(content(text)).get_outputs()[0].shape == ["N", 2]
    exposed = ort.InferenceSession(content(text.replace("float[] y", "y, at")))
    assert [y.type for y in exposed.get_outputs()] == ["tensor(float)", "tensor(int64)"]


def test_a_sequence_as_an_output(ort):
    text = "g (float[2] x) => (seq(float[2]) both) { n = Neg(x) both = SequenceConstruct(x, n) }"
    session, x = ort.InferenceSession(content(text)), noise(2)
    assert session.get_outputs()[0].type == "seq(tensor(float))"
    assert_same(session.run(None, {"x": x})[0], [x, -x])


@pytest.mark.parametrize(
    ("names", "change"),
    [
        (None, {"x": FEED["x"].astype("f8")}),
        (None, {"x": FEED["x"][0]}),
        (None, {"k": np.int32([1, 2, 3])}),
        (None, {"unknown": FEED["x"]}),
        (["unknown"], {}),
    ],
)
def test_bad_arguments(ort, session, names, change):
    with pytest.raises(errors(ort).InvalidArgument, match="2 : INVALID_ARGUMENT"):
        session.run(names, FEED | change)


def test_a_missing_input(session):
    with pytest.raises(ValueError, match=r"Required inputs \(\['k'\]\) are missing"):
        session.run(None, {"x": FEED["x"]})


def test_bad_models(ort, tmp_path):
    with pytest.raises(errors(ort).NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors(ort).InvalidProtobuf):
        ort.InferenceSession(content()[:-9])
    with pytest.raises(errors(ort).InvalidGraph):
        ort.InferenceSession(content("g (float[2] x) => (float[2] y) { y = Relu(x, x) }"))
    with pytest.raises(TypeError):
        ort.InferenceSession(3)


def test_an_absent_provider_warns(ort):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="'CUDAExecutionProvider' is not in available provider"):
        session = ort.InferenceSession(content(), providers=providers)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert ort.get_device() == "CPU"
    assert "CPUExecutionProvider" in ort.capi._pybind_state.get_available_providers()


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize(
    ("providers", "options"),
    [(["CPUExecutionProvider"], []), (["CPUExecutionProvider"], {}), ([], [{}]), ([None], None)],
)
def test_careless_providers_fall_back(ort, providers, options):
    session = ort.InferenceSession(content(), None, providers, options)
    assert session.run(["twice"], FEED)[0].tolist() == [2, 4]


def test_providers_in_the_place_of_options(ort):
    with pytest.raises(TypeError):
        ort.InferenceSession(content(), ["CPUExecutionProvider"])


def test_a_subclass_keeps_its_own_model_and_reads_private_fields(ort):
    class Wrapper(ort.InferenceSession):
        def __init__(self, model):
            super().__init__(model)
            self._model = model

    ort.set_seed(1)
    session = Wrapper(content())
    assert {each: each.name for each in session._inputs_meta}.popitem()[1] == "k"
    assert (session._outputs_meta[0].name, session._model_meta.graph_name) == ("y", "g")


def test_values_and_bindings(ort, session):
    x, y = FEED["x"].copy(), np.zeros((3, 1, 2), "f4")
    k = ort.OrtValue.ortvalue_from_numpy(FEED["k"].copy())
    assert (k.shape(), k.data_type(), k.element_type()) == ([2], "tensor(int32)", 6)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("k", k)
    binding.bind_output("twice")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        k.update_inplace(k.numpy() + 1)
        session.run_with_iobinding(binding)
        assert_same([y], [x * np.float32([2, 3])])
        assert_same(binding.copy_outputs_to_cpu(), [k.numpy() * 2, y])
    feed = {"x": ort.OrtValue.ortvalue_from_numpy(x), "k": k}
    assert session.run_with_ort_values(["twice"], feed)[0].numpy().tolist() == [6, 8]


def test_terminate_ends_a_loop(ort):
    text = """g (float[2] x, bool yes) => (float[2] y) {
        y = Loop("", yes, x) <body = b (int64 i, bool on, float[2] v)
            => (bool more, float[2] next) { more = Identity(on) next = Neg(v) }>
    }"""
    session, options = ort.InferenceSession(content(text)), ort.RunOptions()
    options.log_severity_level = 4
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(errors(ort).Fail, match="terminate flag"):
        session.run(None, {"x": noise(2), "yes": np.array(True)}, options)


def test_run_async(ort):
    options, done, seen = ort.SessionOptions(), threading.Event(), []
    options.intra_op_num_threads = 2  # theirs needs a pool for it
    session = ort.InferenceSession(content(), options)

    def callback(results, data, error):
        seen.extend([results[0].tolist(), data, error])
        done.set()

    session.run_async(["twice"], FEED, callback, "mine")
    assert done.wait(30)
    assert seen == [[2, 4], "mine", ""]


def test_options_have_the_same_fields_and_defaults():
    for kind in ("SessionOptions", "RunOptions"):
        theirs, ours = (getattr(module, kind)() for module in (onnxruntime, cenote.onnxruntime))
        for name in (name for name in dir(theirs) if not name.startswith("_")):
            if not callable(value := getattr(theirs, name)):
                assert getattr(ours, name) == getattr(value, "value", value), name


@pytest.mark.parametrize(("asked", "threads"), [(0, 5), (3, 3)])
def test_the_thread_count_is_honoured_and_openmps_is_not(asked, threads, monkeypatch):
    monkeypatch.setattr(cenote.settings, "usable_cpus", lambda: 5)
    monkeypatch.setattr(cenote.settings, "_chosen_threads", None)
    monkeypatch.delenv("CENOTE_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    options = cenote.onnxruntime.SessionOptions()
    options.intra_op_num_threads = asked
    assert cenote.onnxruntime.InferenceSession(content(), options)._runner.model.threads == threads


def test_every_exception_can_be_caught():
    theirs = vars(errors(onnxruntime)).items()
    names = [name for name, x in theirs if isinstance(x, type) and issubclass(x, Exception)]
    assert "Fail" in names
    assert set(names) <= set(errors(cenote.onnxruntime).__all__)


def test_what_would_change_results_is_refused():
    ort = cenote.onnxruntime
    with pytest.raises(errors(ort).NotImplemented, match="weights from the model alone"):
        ort.SessionOptions().add_initializer("w", ort.OrtValue.ortvalue_from_numpy(noise(2)))
    with pytest.raises(errors(ort).NotImplemented, match=r"does not import: Unheard \(×1\)"):
        ort.InferenceSession(content("g (float[2] x) => (float[2] y) { y = Unheard(x) }"))
