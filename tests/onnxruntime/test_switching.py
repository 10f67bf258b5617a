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
    counting = onnxruntime.InferenceSession(sys.argv[1])
    batched = onnxruntime.InferenceSession(open(sys.argv[2], "rb").read())
    x = list(map(int, sys.argv[3]))
    print(counting.get_outputs()[0].name, counting.get_modelmeta().graph_name)
    print(counting.run(None, {"x": x})[0].tolist(), batched.run(None, {"x": x})[0].tolist())
    print(sum(name in sys.modules for name in ("onnx", "llvmlite.binding", "cenote.passes")))
"""
COUNTING = "g (float[M] x) => (int64[1,N] y) { at = NonZero(x) y = Add(at, at) }"
BATCHED = "g (int64[N] x) => (int64[N] y) { y = Neg(x) }"


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_a_script_runs_switched_and_its_second_start_compiles_nothing_for_new_sizes(tmp_path):
    (tmp_path / "main.py").write_text(APPLICATION)
    (tmp_path / "beside.py").write_text("")
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('not installed')")
    files = [tmp_path / name for name in ("main.py", "counting.onnx", "batched.onnx")]
    for text, path in zip((COUNTING, BATCHED), files[1:], strict=True):
        onnx.save(model_of(text), path)
    environment = os.environ | {"CENOTE_CACHE_DIR": str(tmp_path / "cache")}
    environment.pop("CENOTE_PLAN_CACHE_MB", None)
    for digits, lines in {
        "0507": ["y g", "[[2, 6]] [0, -5, 0, -7]", "3"],
        "00300": ["y g", "[[4]] [0, 0, -3, 0, 0]", "0"],
    }.items():
        done = python("-m", "cenote.onnxruntime", *files, digits, env=environment)
        assert done.stdout.splitlines() == lines, done.stderr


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


SPAWNING = """
import multiprocessing
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
import onnxruntime

def whose():
    return onnxruntime.InferenceSession.__module__, Fail.__module__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.apply(whose))
"""


def test_a_spawned_worker_is_switched_too(tmp_path):
    (tmp_path / "main.py").write_text(SPAWNING)
    done = python("-m", "cenote.onnxruntime", tmp_path / "main.py", timeout=120)
    assert done.stdout == "cenote.onnxruntime.session cenote.onnxruntime.errors\n", done.stderr
