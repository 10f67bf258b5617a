import json

import numpy as np
import onnx
import pytest
from PIL import Image

import cenote
from cenote import nn
from tests.cli.invoking import invoke
from tests.frontends.onnx.building import model_of, noise
from tests.quant.networks import compiled, images, seeded


@pytest.fixture
def folder(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 3)
    compiled(seeded(nn.Sequential(*layers))).save("net.onnx")
    (tmp_path / "photos").mkdir()
    for index in range(12):
        pixels = rng.integers(0, 256, (10, 12, 3), np.uint8)
        Image.fromarray(pixels).save(f"photos/{index}.png")
    (tmp_path / "labels.txt").write_text("ant\nbee\ncow\n")
    return tmp_path


def quantize(*arguments):
    return invoke("quantize", "net.onnx", "--samples", "photos", "-o", "int8.onnx", *arguments)


def test_the_file_carries_preprocessing_and_labels_to_classify(folder):
    (folder / "photos" / "broken.jpg").write_text("no photo")
    result = quantize("--labels", "labels.txt", "--metadata", "mean=0.5")
    assert result.exit_code == 0
    assert "calibrated on 11, measured on 1 other" in result.stdout
    assert "broken.jpg" in result.stderr
    assert "no 'std' in its metadata" in result.stderr

    result = invoke("classify", "photos/0.png", "--model", "int8.onnx", "--json")
    assert not result.stderr
    small = cenote.load("int8.onnx")
    assert json.loads(small.metadata["mean"]) == [0.5]
    x = cenote.zoo.preprocess("photos/0.png", small)
    best = json.loads(result.stdout)["top"][0]
    assert best["label"] == ["ant", "bee", "cow"][cenote.load("net.onnx")(x).argmax()]

    steps = json.loads(invoke("inspect", "int8.onnx", "--json").stdout)["steps"]
    assert sum("conv_integer" in json.dumps(step) for step in steps) == 2


def test_arrays_as_samples_and_the_report_as_json(folder):
    (folder / "arrays").mkdir()
    for index in range(3):
        np.save(f"arrays/{index}.npy", images(10, seed=index))
    result = quantize("--samples", "arrays", "--limit", "2", "--exclude", "0", "--json")
    report = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (report["calibrated"], report["held_out"]) == (18, 2)
    assert [layer["reason"] for layer in report["layers"]] == ["it is excluded by name", None]
    assert "2 of the 3 files" in result.stderr


def test_photos_are_gathered_for_a_model_with_a_fixed_batch(folder):
    text = "g (float[5, 3, 8, 8] x) => (y) { y = Conv(x, w) }"
    onnx.save(model_of(text, w=noise(4, 3, 3, 3)), "net.onnx")
    assert json.loads(quantize("--json").stdout)["calibrated"] == 3


def test_inspect_takes_open_sizes_from_the_samples(folder):
    cenote.quantize(compiled(seeded(nn.Conv2d(3, 4, 1))), images(2, (5, 6))).save("open.onnx")
    for options, shape in [((), [1, 5, 6, 3]), (("--shape", "2,7,7,3"), [2, 7, 7, 3])]:
        facts = json.loads(invoke("inspect", "open.onnx", "--json", *options).stdout)
        assert facts["inputs"] == {"input": shape}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--samples", "missing"), "cannot find missing"),
        (("-o", "missing/int8.onnx"), "cannot write"),
        (("-o", "./net.onnx"), "is an input too"),
        (("--metadata", "mean"), "KEY=VALUE"),
        (("--metadata", "std=0"), "std='0'"),
        (("--labels", "photos/0.png"), "0.png"),
        (("--max-drop", "101"), "max_drop=101"),
    ],
)
def test_a_refusal_changes_no_file(folder, arguments, message):
    before = {path: path.read_bytes() for path in folder.glob("*.*")}
    result = quantize(*arguments)
    assert result.exit_code == 1
    assert message in result.stderr
    assert {path: path.read_bytes() for path in folder.glob("*.*")} == before


def test_labels_must_be_as_many_as_the_classes(folder):
    (folder / "labels.txt").write_text("ant\nbee\n")
    assert "2 labels for the model's 3 classes" in quantize("--labels", "labels.txt").stderr


def test_float64_samples_are_converted(folder, rng):
    x = rng.random((8, 8, 8, 3))
    for name, samples in {"wide": x, "narrow": x.astype("float32")}.items():
        np.save(f"{name}.npy", samples)
        result = invoke("quantize", "net.onnx", "--samples", f"{name}.npy", "-o", f"{name}.onnx")
        assert result.exit_code == 0
    wide, narrow = (cenote.load(f"{name}.onnx")(samples) for name in ("wide", "narrow"))
    np.testing.assert_array_equal(wide, narrow)
