import math

import numpy as np
import pytest
from PIL import Image

import cenote
from cenote import ArgumentError, FileError, zoo
from cenote.frontends.onnx import read
from cenote.io.labels import read_labels
from cenote.jobs.classify import Classifier
from cenote.zoo import SAMPLE_PHOTO
from tests.peers import import_torchvision
from tests.zoo.classifiers import COLOURS, colour_model, colour_photos, save_model


@pytest.mark.parametrize(
    "shape", ["N, 3, 8, 8", "N, 8, 6, 3", "1, 3, 8, 8", "4, 8, 8, 3", "N, 3, H, W"]
)
@pytest.mark.parametrize("threads", [1, 2])
def test_each_photo_gets_its_own_answer(tmp_path, shape, threads):
    photos, colours = colour_photos(tmp_path, 19)
    photos[9].write_text("broken")
    model = read(colour_model(tmp_path / "m.onnx", shape))
    results = list(Classifier(model, threads=threads).classify(photos, top=2))
    assert isinstance(results.pop(9), FileError)
    assert [result[0].label for result in results] == colours[:9] + colours[10:]
    assert {len(result) for result in results} == {2}


@pytest.mark.parametrize("last", ["Identity", "Softmax", "LogSoftmax"])
def test_softmax_is_applied_exactly_once(tmp_path, last):
    model = read(colour_model(tmp_path / "m.onnx", last=last, metadata={"mean": "0", "std": "0.5"}))
    (guesses,) = Classifier(model).classify(colour_photos(tmp_path, 1)[0], top=9)
    total = math.exp(2) + 2
    assert [g.probability for g in guesses] == pytest.approx(
        [1 - 2 / total, 1 / total, 1 / total], 1e-5
    )
    assert [g.label for g in guesses] == ["class 0", "class 1", "class 2"]


def test_preprocess_gives_the_models_layout_and_dtype(tmp_path):
    photo = Image.new("RGBA", (30, 20), (255, 51, 0, 255))
    for shape, dtype, expected in [
        (
            "N, 3, 8, 6",
            "float",
            np.float32([1, 0.2, 0])[:, None, None] * np.ones((1, 3, 8, 6), "f"),
        ),
        ("N, 8, 6, 3", "uint8", np.full((1, 8, 6, 3), (255, 51, 0), np.uint8)),
        ("N, 1, 8, 6", "float", np.full((1, 1, 8, 6), 106 / 255, np.float32)),
    ]:
        model = cenote.load(colour_model(tmp_path / "m.onnx", shape, dtype=dtype))
        np.testing.assert_array_equal(zoo.preprocess(photo, model), expected, strict=True)


def test_preprocess_refuses_what_is_not_a_photo_or_a_model(tmp_path):
    model = cenote.load(colour_model(tmp_path / "m.onnx"))
    with pytest.raises(ArgumentError, match="photo is a ndarray"):
        zoo.preprocess(np.zeros((8, 8, 3)), model)
    with pytest.raises(ArgumentError, match="model is a str"):
        zoo.preprocess(SAMPLE_PHOTO, "resnet18")


@pytest.mark.parametrize(
    ("signature", "body", "message"),
    [
        ("(float[N, 5] x) => (float[N, 5] y)", "y = Relu (x)", "not a photo"),
        ("(float[N, 3, 8, 8] x) => (float[N, 3, 8, 8] y)", "y = Relu (x)", "not a row of class"),
        ("(float[N, 3, 1, 1] x) => (float[N, 3, 1, 1] y)", "y = Div (x, x)", "not finite"),
        ("(float[N, 3, 2, 2] x) => (float[N, 12] y)", "y = Flatten (x)", "3 labels for .* 12"),
    ],
)
def test_other_kinds_of_model_are_explained(tmp_path, signature, body, message):
    model = read(save_model(tmp_path / "m.onnx", signature, body))
    with pytest.raises(ArgumentError, match=message):
        list(Classifier(model).classify(colour_photos(tmp_path, 1)[0], top=1))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffred\r\nlime \r\nblue\r\n\r\n",
        '["red", "lime", "blue"]',
        '{"2": "blue", "0": "red", "1": "lime"}',
    ],
)
def test_labels_are_read_in_their_usual_forms(tmp_path, text):
    (tmp_path / "labels").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels") == COLOURS


def test_imagenet_labels_are_in_the_usual_order():
    weights = import_torchvision().models.ResNet18_Weights.DEFAULT
    assert zoo.imagenet_labels() == weights.meta["categories"]
