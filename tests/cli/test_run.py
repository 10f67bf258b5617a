import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from cenote.cli.app import app
from tests.frontends.onnx.building import model_of, noise

A, B = noise(2, 3), noise(2, 3, seed=1)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "g (float[N,3] a, float[N,3] b) => (y, file) { y = Sub(a, b) \n file = Neg(a) }"
    onnx.save(model_of(text), "net.onnx")
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.savez("both.npz", b=B, a=A)


@pytest.mark.parametrize("inputs", ["a.npy b.npy", "b.npy a=a.npy", "both.npz"])
def test_outputs_are_written_by_name(inputs):
    result = CliRunner().invoke(app, f"run net.onnx {inputs} -o out.npz")
    assert "float32[2, 3]" in result.stdout
    with np.load("out.npz") as outputs:
        np.testing.assert_array_equal(outputs["y"], A - B)
        np.testing.assert_array_equal(outputs["file"], -A)


@pytest.mark.parametrize("dtype", ["float64", ">f4", "float16"])
def test_other_floats_are_converted(dtype):
    np.save("a.npy", a := A.astype(dtype))
    assert CliRunner().invoke(app, "run net.onnx a.npy b.npy -o out.npz").exit_code == 0
    with np.load("out.npz") as outputs:
        np.testing.assert_array_equal(outputs["file"], -a.astype("float32"), strict=True)


def test_integers_are_converted_with_a_note_and_values_that_do_not_fit_are_refused():
    np.save("a.npy", np.ones((2, 3), "uint8"))
    with pytest.warns(UserWarning, match="scale them first"):
        assert CliRunner().invoke(app, "run net.onnx a.npy b.npy").exit_code == 0
    np.save("a.npy", np.full((2, 3), 1e300))
    assert (
        "cannot hold the file's value 1e+300"
        in CliRunner().invoke(app, "run net.onnx a.npy b.npy").stderr
    )
    onnx.save(model_of("g (int32[N] a) => (y) { y = Neg(a) }"), "net.onnx")
    for values, status in [([1, 2], 0), ([1.0], 0), ([2**31], 1), ([0.5], 1)]:
        np.save("a.npy", values)
        assert CliRunner().invoke(app, "run net.onnx a.npy").exit_code == status


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a.npy", "one array for each"),
        ("a.npy c=b.npy", "one array for each"),
        ("a.npy absent.npy", "cannot read"),
        ("a.npy net.onnx", "numpy.save"),
        ("both.npz -o both.npz", "overwrite"),
        ("both.npz -o out.npy", "use an .npz"),
        ("both.npz -o absent/out.npz", "cannot write"),
    ],
)
def test_mistakes_get_one_message(arguments, words):
    result = CliRunner().invoke(app, f"run net.onnx {arguments}")
    assert result.exit_code == 1
    assert words in result.stderr


@pytest.mark.parametrize("output", ["out.npy", "out.npz"])
def test_a_full_disk_is_one_message_and_keeps_the_old_output(tmp_path, full_disk, output):
    onnx.save(model_of("g (float[N,3] a) => (y) { y = Neg(a) }"), "net.onnx")
    arguments = f"run net.onnx a.npy -o {output}"
    assert CliRunner().invoke(app, arguments).exit_code == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with full_disk(len(before[tmp_path / output]) - 4):
        result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 1
    assert f"cannot write {output}" in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
