import json

import onnx
import pytest

from tests.cli.invoking import invoke
from tests.frontends.onnx.building import model_of
from tests.zoo.classifiers import colour_model


def test_a_zoo_model_shows_what_was_fused():
    result = invoke("inspect", "resnet18", "--threads", 1)
    assert (result.exit_code, result.stderr) == (0, "")
    (row,) = [line for line in result.stdout.splitlines() if line.startswith("layer1.0.conv2 ")]
    assert " + add + relu" in row
    assert "1×56×56×64" in row
    assert "3.6" in result.stdout.splitlines()[-1]  # GFLOP: twice the 1.8 G multiply-adds


@pytest.mark.parametrize(
    ("declared", "arguments", "shape"),
    [
        ("N, 3, 8, 8", [], [1, 3, 8, 8]),
        ("N, 3, 8, 8", ["--batch", 5], [5, 3, 8, 8]),
        ("2, 3, 8, 8", [], [2, 3, 8, 8]),
        ("N, 3, H, W", ["--shape", "2,3,4,5"], [2, 3, 4, 5]),
        ("N, 3, H, W", ["--shape", "x=1x3x4x5", "--batch", 7], [7, 3, 4, 5]),
    ],
)
def test_open_sizes_come_from_the_options(tmp_path, declared, arguments, shape):
    result = invoke("inspect", colour_model(tmp_path / "m.onnx", declared), "--json", *arguments)
    facts = json.loads(result.stdout)
    assert facts["inputs"] == {"x": shape}
    assert facts["steps"][-1]["outputs"] == [[shape[0], 3]]


@pytest.mark.parametrize(
    ("declared", "arguments", "message"),
    [
        ("N, 3, H, W", [], "--shape x=SIZES"),
        ("N, 3, H, W", ["--shape", "1,3,big"], "not a shape"),
        ("N, 3, H, W", ["--shape", "y=1,3,4,4"], "names no input"),
        ("N, 3, H, W", ["--shape", "1,4,4,3"], "channels first"),
        ("N, 3, H, W", ["--shape", f"1,3,{10**12},{10**12}"], "too large"),
        ("1, 3, 8, 8", ["--batch", 2], "leave --batch out"),
    ],
)
def test_a_bad_size_is_explained(tmp_path, declared, arguments, message):
    result = invoke("inspect", colour_model(tmp_path / "m.onnx", declared), *arguments)
    assert result.exit_code == 1
    assert message in result.stderr


def test_stages_are_numbered_and_checked(tmp_path):
    text = "g (float[9] x) => (y) { r = Relu(x) at = NonZero(r) y = Mul(at, at) }"
    onnx.save(model_of(text), path := tmp_path / "m.onnx")
    rows = [line.split() for line in invoke("inspect", path).stdout.splitlines()]
    assert [row[0] for row in rows if "non_zero" in row or "mul" in row] == ["1", "2"]
    assert rows[-1][:2] == ["2", "stages"]
    assert "agrees with the reference" in invoke("check", path).stdout


@pytest.mark.parametrize("precision", ["float32", "strict"])
def test_the_precision_reaches_the_plan(precision):
    result = invoke("inspect", "resnet18", "--threads", 1, "--precision", precision)
    assert ("winograd" in result.stdout) == (precision == "float32")
