import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import cenote
from cenote import ArgumentError, FileError
from cenote.io import safetensors
from cenote.zoo.hub import fetch
from cenote.zoo.photos import SAMPLE_PHOTO
from tests.zoo.classifiers import colour_model
from tests.zoo.peers import timm_model


@pytest.fixture(scope="module")
def resnet():
    return cenote.load("resnet18")


def test_pretrained_resnet_is_timms_from_photo_to_logits(resnet):
    peer = timm_model("resnet18.a1_in1k")
    peer.load_state_dict(load_file(fetch("timm/resnet18.a1_in1k")))
    from timm.data import create_transform, resolve_model_data_config

    with torch.no_grad(), Image.open(SAMPLE_PHOTO) as photo:
        expected = peer(create_transform(**resolve_model_data_config(peer))(photo)[None]).numpy()
    logits = resnet(cenote.zoo.preprocess(SAMPLE_PHOTO, resnet))
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def test_any_batch_size_works(resnet):
    x = np.random.default_rng(0).standard_normal((3, 40, 40, 3), np.float32)
    np.testing.assert_allclose(resnet(x)[2:], resnet(x[2:]), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((1, 3, 224, 224), "float32", "channels last"),
        ((224, 224, 3), "float32", "batch axis"),
        ((1, 224, 224, 4), "float32", "has shape"),
        ((1, 224, 224, 3), "uint8", "is uint8"),
    ],
)
def test_a_wrong_input_is_explained(resnet, shape, dtype, message):
    with pytest.raises(ArgumentError, match=message):
        resnet(np.zeros(shape, dtype))


def test_a_weight_files_metadata_describes_the_model(tmp_path):
    cenote.zoo.create("squeezenet1_1", num_classes=2).save(tmp_path / "w")
    arrays, metadata = safetensors.read(tmp_path / "w")
    safetensors.write(tmp_path / "w", arrays, metadata | {"labels": "no\nyes", "std": "1"})
    model = cenote.load("squeezenet1_1", "reference", weights=tmp_path / "w")
    assert [model.metadata[key] for key in ("labels", "std", "crop_pct")] == [
        "no\nyes",
        "1",
        "0.875",
    ]


def test_a_zoo_name_wins_over_a_file_unless_it_is_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("squeezenet1_1", "net"):
        colour_model(tmp_path / name)
    for source in ("net", "./squeezenet1_1", tmp_path / "squeezenet1_1"):
        assert cenote.load(source).inputs[0].name == "x"
    assert cenote.load("squeezenet1_1", "reference", weights=None).inputs[0].name == "input"


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"source": "resnet19"}, ArgumentError, "'resnet19' is unknown"),
        ({"source": "missing.onnx"}, FileError, r"missing\.onnx"),
        ({"source": "w.safetensors"}, ArgumentError, "holds weights, not a whole model"),
        ({"source": "net.onnx", "weights": "w"}, ArgumentError, "holds its own"),
        ({"source": cenote.nn.ReLU()}, ArgumentError, r"cenote\.compile"),
        ({"source": "alexnet", "device": "tpu"}, ArgumentError, "device='tpu'"),
        ({"source": "alexnet", "threads": 0}, ArgumentError, "threads=0"),
    ],
)
def test_bad_arguments_are_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        cenote.load(**arguments)


def test_a_wrong_precision_is_refused_before_anything_is_read():
    with pytest.raises(cenote.ArgumentError, match="precision='half'"):
        cenote.load("missing.onnx", precision="half")
