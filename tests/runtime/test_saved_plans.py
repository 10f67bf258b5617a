import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

import cenote
from cenote.backends.cpu.backend import CpuBackend
from cenote.native.cache import PLANS
from tests.systems import posix_only

X = np.ones((1, 600), "f4")


def write_model(path, value, batch="N", **options):
    """Its answer is `600 * value` everywhere. Its weights are large enough to be mapped."""
    text = f"""<ir_version: 10, opset_import: ["" : 20]>
        net (float[{batch}, 600] x) => (float[{batch}, 600] y) {{ y = MatMul(x, w) }}"""
    model = onnx.parser.parse_model(text)
    weight = onnx.numpy_helper.from_array(np.full((600, 600), value, "f4"), "w")
    model.graph.initializer.append(weight)
    onnx.save(model, path, **options)
    return path


@pytest.fixture(autouse=True)
def compilations(tmp_path, monkeypatch):
    """How many plans have been compiled since it was last asked."""
    monkeypatch.setenv("CENOTE_PLAN_CACHE_MB", "64")
    monkeypatch.setattr(PLANS, "folder", lambda: tmp_path / "plans")
    made = []
    for name in ("compile", "compile_for_many"):
        usual = getattr(CpuBackend, name)
        monkeypatch.setattr(CpuBackend, name, lambda *a, usual=usual: made.append(1) or usual(*a))
    return lambda: (len(made), made.clear())[0]


@pytest.fixture
def path(tmp_path):
    return write_model(tmp_path / "net.onnx", 1)


def answer(path, x=X, **options):
    (value,) = np.unique(cenote.load(path, **options)(x))
    return value / 600


def entry(kind):
    (found,) = (each.path for each in PLANS.entries() if f"-{kind}" in each.path.name)
    return found


def test_a_second_process_runs_without_the_compiler(path, tmp_path):
    script = """
import sys, numpy, cenote
print(cenote.load(sys.argv[1])(numpy.ones((1, 600), "f4")).max())
heavy = ("onnx", "llvmlite.binding", "cenote.graph", "cenote.ops", "cenote.passes", "ml_dtypes")
print(*[name for name in heavy if name in sys.modules])
"""
    environment = {**os.environ, "CENOTE_CACHE_DIR": str(tmp_path / "cache")}
    first, second = (
        subprocess.check_output([sys.executable, "-c", script, path], env=environment).split()
        for _ in range(2)
    )
    assert b"onnx" in first
    assert second == [b"600.0"] == first[:1]


def test_loading_plans_no_batch_that_nobody_gave(path, tmp_path, compilations):
    cenote.load(path)
    assert compilations() == 0
    cenote.load(write_model(tmp_path / "fixed.onnx", 1, batch=3))
    assert compilations() == 1


@pytest.mark.parametrize("changed", ["net.onnx", "net.data"])
def test_a_file_with_the_same_size_and_time_is_not_the_same_file(tmp_path, changed, compilations):
    options = {"save_as_external_data": changed == "net.data", "location": "net.data"}
    path, target = tmp_path / "net.onnx", tmp_path / changed
    assert answer(write_model(path, 1, **options)) == answer(path) == 1
    assert compilations() == 1
    before = target.stat()
    target.write_bytes(
        target.read_bytes().replace(np.float32(1).tobytes(), np.float32(2).tobytes())
    )
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert target.stat().st_size == before.st_size
    assert answer(path) == 2


def test_other_settings_get_other_plans_but_the_same_weights(path, compilations, monkeypatch):
    assert [answer(path, threads=count) for count in (1, 2, 1, 2)] == [1] * 4
    assert compilations() == 2
    assert entry("weights")
    monkeypatch.setenv("CENOTE_CPU", cenote.backends.cpu.target.available_targets()[-1].name)
    assert (answer(path, threads=1), compilations()) == (1, 1)
    monkeypatch.setattr("cenote.native.cache._toolchain", lambda: b"another version")
    assert (answer(path, threads=1), compilations()) == (1, 1)


@pytest.mark.parametrize("kind", ["about", "source", "plan-", "weights"])
@pytest.mark.parametrize("damage", ["gone", "empty", "cut", "flipped"])
def test_a_damaged_entry_is_rebuilt(path, kind, damage, compilations):
    assert answer(path) == 1
    file, content = entry(kind), bytearray(entry(kind).read_bytes())
    file.unlink()
    content[len(content) // 2] ^= 64
    if damage != "gone":
        file.write_bytes({"empty": b"", "cut": content[: len(content) // 3]}.get(damage, content))
        file.chmod(0o600)
    for _ in range(2):
        compilations()
        assert answer(path) == answer(path, np.ones((3, 600), "f4")) == 1
    assert compilations() == 0


@posix_only
def test_a_plan_that_others_could_have_written_is_not_loaded(path, compilations):
    answer(path)
    entry("plan-").chmod(0o666)
    assert (answer(path), compilations()) == (1, 2)


def test_a_model_outlives_its_file_and_the_cache(path, tmp_path):
    answer(path)
    model = cenote.load(path)
    write_model(path, 5)
    PLANS.clear()
    assert model(np.ones((4, 600), "f4")).max() == 600
    assert pickle.loads(pickle.dumps(model))(X).max() == 600
    model.save(tmp_path / "again.onnx")
    assert answer(tmp_path / "again.onnx") == 1


def test_the_budget_holds_and_zero_keeps_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("CENOTE_PLAN_CACHE_MB", "0")
    assert answer(write_model(tmp_path / "net.onnx", 1)) == 1
    assert not PLANS.entries()
    monkeypatch.setenv("CENOTE_PLAN_CACHE_MB", "8")
    for value in range(1, 7):
        assert answer(write_model(tmp_path / "net.onnx", value)) == value
        assert 0 < sum(each.nbytes for each in PLANS.entries()) <= 8 << 20
    monkeypatch.setenv("CENOTE_PLAN_CACHE_MB", "lots")
    with pytest.raises(cenote.ArgumentError, match="CENOTE_PLAN_CACHE_MB='lots'"):
        cenote.load(tmp_path / "net.onnx")
