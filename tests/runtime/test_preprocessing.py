import numpy as np
import pytest

import cenote
from cenote import nn
from cenote.jobs.classify import Classifier
from cenote.loading import read_source
from cenote.zoo import SAMPLE_PHOTO


@pytest.fixture(scope="module")
def model():
    net = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    return cenote.compile(net, np.zeros((1, 8, 8, 3), np.float32))


def test_a_saved_model_holds_its_labels_and_preprocessing(model, tmp_path):
    timms = {"input_size": (3, 8, 6), "mean": np.full(3, 0.5), "std": 0.25, "crop_mode": "center"}
    model.save(tmp_path / "first.onnx", labels=("cat", 'a "dog"\n2'), preprocessing=timms)
    cenote.load(tmp_path / "first.onnx").save(tmp_path / "a.onnx", preprocessing={"crop_pct": 1})
    assert cenote.load(tmp_path / "a.onnx").metadata == {
        "labels": '["cat", "a \\"dog\\"\\n2"]',
        "mean": "[0.5, 0.5, 0.5]",
        "std": "[0.25]",
        "input_size": "[8, 6]",
        "crop_pct": "1.0",
        "sample_shapes": "input=1,8,8,3",
    }
    (guesses,) = Classifier(read_source(tmp_path / "a.onnx", "pretrained")).classify(
        [SAMPLE_PHOTO], 2
    )
    assert {guess.label for guess in guesses} == {"cat", 'a "dog"\n2'}
    assert not model.metadata


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "cat"}, "a list of names"),
        ({"labels": [0, 1]}, "a list of names"),
        ({"preprocessing": {"size": 8}}, "any of crop_pct"),
        ({"preprocessing": {"crop_mode": "squash"}}, "any of crop_pct"),
        ({"preprocessing": {"mean": [124, 116, 104]}}, "preprocessing has mean=.* from 0 to 1"),
    ],
)
def test_wrong_descriptions_are_refused(model, tmp_path, options, message):
    with pytest.raises(cenote.ArgumentError, match=message):
        model.save(tmp_path / "model.onnx", **options)
    assert not list(tmp_path.iterdir())


def test_a_file_with_free_sides_takes_photos_at_its_examples_size(tmp_path):
    shape = (1, 12, 10, 3)
    model = cenote.compile(lambda x: x.mean((1, 2)), np.zeros(shape, "f4"), "reference")
    model.save(tmp_path / "net.onnx")
    loaded = cenote.load(tmp_path / "net.onnx", "reference")
    assert cenote.zoo.preprocess(SAMPLE_PHOTO, loaded).shape == shape
