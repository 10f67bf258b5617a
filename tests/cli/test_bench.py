import json

import onnx

from tests.cli.invoking import invoke
from tests.frontends.onnx.building import model_of
from tests.zoo.classifiers import colour_model


def test_every_step_of_the_plan_is_timed(tmp_path):
    model = colour_model(tmp_path / "m.onnx", last="Softmax")
    options = ("--batch", 2, "--threads", 1, "--json")
    facts = json.loads(invoke("bench", model, "--runs", 3, *options).stdout)
    assert (facts["runs"], facts["threads"], facts["inputs"]) == (3, 1, {"x": [2, 3, 8, 8]})
    assert 0 <= facts["seconds"]["min"] <= facts["seconds"]["median"] <= facts["seconds"]["max"]
    assert facts["limits"].keys() == {"operations", "cache_bytes", "memory_bytes"}
    assert all(step.pop("seconds") >= 0 for step in facts["steps"])
    assert facts["steps"] == json.loads(invoke("inspect", model, *options).stdout)["steps"]


def test_the_table_ends_with_the_latency(tmp_path):
    result = invoke("bench", colour_model(tmp_path / "m.onnx", last="Softmax"), "--runs", 2)
    assert "GFLOP/s  GB/s  of limit" in result.stdout
    assert "this machine's limits" in result.stdout
    assert "the median of 2 runs" in result.stdout.splitlines()[-1]


def open_model(path):
    text = """net (float[N, 2, W] x, float[N, 1, 1] gain) => (float[N, 2, V] y) {
        pooled = MaxPool <kernel_shape = [3]> (x)
        y = Mul(pooled, gain) }"""
    onnx.save(model_of(text), path)
    return path


def test_a_range_gives_a_stream_of_sizes_that_never_repeat(tmp_path):
    shapes = ("--shape", "x=2-3,2,16..40:8", "--shape", "gain=2-3,1,1")
    model = open_model(tmp_path / "m.onnx")
    calls = json.loads(invoke("bench", model, *shapes, "--json").stdout)["calls"]
    assert sorted(call["inputs"]["x"] for call in calls) == [
        [n, 2, width] for n in (2, 3) for width in (16, 24, 32, 40)
    ]
    assert all(call["inputs"]["gain"][0] == call["inputs"]["x"][0] for call in calls)
    assert "3 new sizes took" in invoke("bench", model, *shapes, "--runs", 3).stdout


def test_inspect_shows_conditions_and_takes_no_range(tmp_path):
    model, gain = open_model(tmp_path / "m.onnx"), ("--shape", "gain=1,1,1")
    assert "\n  N = 1\n" in invoke("inspect", model, "--shape", "x=1,2,16", *gain).stdout
    for command, sizes, message in [("inspect", "8-9", "only bench"), ("bench", "9-8", "not a")]:
        assert message in invoke(command, model, "--shape", f"x=1,2,{sizes}", *gain).stderr
