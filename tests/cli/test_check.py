import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from cenote.cli.app import app
from cenote.jobs.compare import difference
from cenote.ops.activation import Tanh
from tests.frontends.onnx.building import model_of, noise

NET = """g (float[N,4,H,W] x) => (y) {
    a = Conv(x, w) \n b = Relu(a) \n culprit = Tanh(b) \n d = Add(a, x) \n y = Mul(culprit, d)
}"""


@pytest.fixture
def command(tmp_path):
    onnx.save(model_of(NET, w=noise(4, 4, 1, 1)), tmp_path / "net.onnx")
    return ["check", str(tmp_path / "net.onnx"), "--shape", "1,4,5,5"]


def test_a_sound_model_agrees(command):
    result = CliRunner().invoke(app, command)
    assert (result.exit_code, "agrees" in result.stdout) == (0, True)


def test_the_first_layer_that_differs_is_named(command, monkeypatch):
    monkeypatch.setattr(Tanh, "function", lambda self, x: np.tanh(x) + 0.1)
    result = CliRunner().invoke(app, command)
    assert (result.exit_code, "at 'culprit', tanh" in result.stdout) == (1, True)


def test_nan_and_infinity_must_match():
    odd = np.array([np.nan, np.inf, 2])
    assert difference(odd, odd) == 0
    assert difference(np.array([np.nan, np.inf, 1]), odd) == 0.5
    assert difference(np.array([0, np.inf, 2]), odd) == np.inf
