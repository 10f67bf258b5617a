"""Programs that import onnxruntime, run switched in a process of their own."""

import os
import subprocess
import sys

import onnx
import pytest

from tests.frontends.onnx.building import model_of

APPLICATION = """
import importlib.metadata, importlib.util, sys
import onnxruntime
from onnxruntime.capi import _pybind_state
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
import beside

assert __name__ == "__main__" and importlib.util.find_spec("onnxruntime")
assert "cenote.runtime.model" not in sys.modules
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
try:
    onnxruntime.InferenceSession("absent.onnx")
except NoSuchFile:
    session = onnxruntime.InferenceSession(sys.argv[1])
    outputs = session.get_outputs()[0].name, session.get_modelmeta().graph_name
    print(*outputs, session.run(None, {"x": [0, 5, 0, 7]})[0].tolist(), "onnx" in sys.modules)
"""
MODEL = """g (float[4] x) => (int64[1,N] y) { at = NonZero(x) y = Add(at, at) }"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_a_script_runs_switched_and_its_second_start_needs_no_onnx(tmp_path):
    (tmp_path / "main.py").write_text(APPLICATION)
    (tmp_path / "beside.py").write_text("")
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('not installed')")
    onnx.save(model_of(MODEL), tmp_path / "net.onnx")
    environment = os.environ | {"CENOTE_CACHE_DIR": str(tmp_path / "cache")}
    environment.pop("CENOTE_PLAN_CACHE_MB", None)
    for imports_onnx in (True, False):
        done = python(
            "-m", "cenote.onnxruntime", tmp_path / "main.py", tmp_path / "net.onnx", env=environment
        )
        assert done.stdout == f"y g [[2, 6]] {imports_onnx}\n", done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([], "usage:"), (["absent.py"], "no such file"), (["-m", "json.tool", "--bad"], "--bad")],
)
def test_mistakes_and_a_programs_own_failure(arguments, words):
    done = python("-m", "cenote.onnxruntime", *arguments)
    assert done.returncode
    assert words in done.stderr


def test_installing_too_late_warns():
    script = "import sys, cenote.onnxruntime as c; sys.modules['onnxruntime'] = sys; c.install()"
    assert "imported already" in python("-c", script).stderr
