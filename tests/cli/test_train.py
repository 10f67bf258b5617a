import json
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

import cenote
from cenote import nn
from cenote.jobs.train import run
from cenote.zoo import catalog, creation
from tests.cli.invoking import invoke

COLOURS = {"red, ripe": (200, 40, 40), "grün": (40, 200, 40)}


def tiny(classes):
    body = nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*body, nn.Flatten(), nn.Dropout(0.1), nn.Linear(8, classes))


@pytest.fixture
def train(tmp_path, monkeypatch, rng):
    """Runs the command on a small stand-in for a zoo model, and 20 photos a class."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(catalog._ENTRIES, "tiny", catalog.Entry("tiny", "6"))
    monkeypatch.setitem(creation._FAMILIES, "tiny", tiny)
    cenote.manual_seed(0)
    tiny(5).save("start.safetensors")
    for name, colour in COLOURS.items():
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        for index in range(20):
            pixels = colour + rng.integers(-40, 40, (30, 36, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index}.jpg")
    start = "--model", "tiny", "--weights", "start.safetensors", "--size", 32
    return lambda *more, folder="photos", to="a.onnx": invoke(
        "train", folder, "-o", to, *start, *more
    )


def weights(path):
    return [onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer]


@pytest.mark.parametrize("options", [(), ("--head-only", "--int8")])
def test_the_file_is_all_that_classify_needs(train, tmp_path, options):
    for index in range(3):
        (tmp_path / "photos" / "grün" / f"broken\x9b{index}.jpg").write_text("no photo")
    result = train(*options)
    assert result.exit_code == 0, result.output
    assert [result.stderr.count(f"broken\\x9b{index}.jpg") for index in range(3)] == [1] * 3
    assert "epoch 15 of 15" in result.stderr
    assert result.stdout.splitlines()[2].split()[-3:] == ["4", "4", "100.0%"]
    assert sorted(p.name for p in tmp_path.iterdir()) == ["a.onnx", "photos", "start.safetensors"]
    ops = {node.op_type for node in onnx.load("a.onnx").graph.node}
    assert ("QuantizeLinear" in ops) == ("--int8" in options)
    for name in COLOURS:
        answer = invoke("classify", f"photos/{name}/0.jpg", "--model", "a.onnx", "--json")
        assert json.loads(answer.stdout)["top"][0]["label"] == name
        assert not answer.stderr


def test_head_only_leaves_the_body_as_it_was(train):
    assert train("--head-only", "--epochs", 1).exit_code == 0
    start = tiny(5).load("start.safetensors")[0].weight.detach().numpy().transpose(0, 3, 1, 2)
    assert any(np.array_equal(start, array) for array in weights("a.onnx"))


def test_a_stopped_run_resumes_to_the_same_model(train, tmp_path, monkeypatch):
    assert train("--epochs", 3, to="unbroken.onnx").exit_code == 0
    with monkeypatch.context() as patch:
        save = run.Run.save
        patch.setattr(run.Run, "save", lambda self, path: [save(self, path), exit(137)])
        assert train("--epochs", 3).exit_code == 137
    kept = (tmp_path / "a.onnx.checkpoint").read_bytes()
    assert "unfinished run with --epochs 3, not 4" in train("--epochs", 4).stderr
    assert "from a run of another model" in train("--epochs", 3, "--head-only").stderr
    shutil.copy("photos/grün/0.jpg", "photos/grün/more.jpg")
    assert "with other photos" in train("--epochs", 3).stderr
    (tmp_path / "photos/grün/more.jpg").unlink()
    assert (tmp_path / "a.onnx.checkpoint").read_bytes() == kept
    result = train("--epochs", 3)
    assert "resuming after epoch 1" in result.stderr
    assert "epoch 1 of" not in result.stderr
    for found, expected in zip(weights("a.onnx"), weights("unbroken.onnx"), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_the_best_epoch_is_kept(train, monkeypatch):
    rights, heads = iter([1, 3, 2]), []

    def score(self, model):
        heads.append(self.net[6].weight.detach().numpy().copy())
        return run.Score([next(rights), 0], [4, 4], 1.0)

    monkeypatch.setattr(run.Run, "score", score)
    assert "a.onnx is epoch 2 of 3" in train("--epochs", 3).stdout
    saved = weights("a.onnx")
    assert [any(np.array_equal(head, x) for x in saved) for head in heads] == [False, True, False]


def test_wrong_folders_are_refused(train, tmp_path):
    def error(**where):
        result = train(**where)
        assert result.exit_code == 1
        return result.stderr

    assert "end its name in .onnx" in error(to="photos/grün/0.jpg")
    assert "cannot list missing" in error(folder="missing")
    assert "has no subfolders" in error(folder="photos/grün")
    assert "has only the class 'photos'" in error(folder=".")
    (other := tmp_path / "photos" / "other").mkdir()
    assert "the class 'other' is empty" in error()
    (other / "0.jpg").write_text("no photo")
    assert "'other' has no photo that can be read" in error()
    shutil.copy("photos/grün/0.jpg", other / "1.jpg")
    assert "'other' has one photo" in error()
    for part in ("test", "Train"):
        (tmp_path / "set" / part).mkdir(parents=True)
    assert f"not classes; pass {(tmp_path / 'set' / 'Train').relative_to(tmp_path)}" in error(
        folder="set"
    )
