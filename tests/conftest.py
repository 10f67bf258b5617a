import contextlib
import gc
import os
from unittest import mock

# Before NumPy and PyTorch load. Their idle threads spin, and take cores from the other workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MKL_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# A saved plan would hide what a test has patched. The tests of saved plans turn them on.
os.environ["CENOTE_PLAN_CACHE_MB"] = "0"

import numpy as np
import pytest

from cenote.backends.cpu.target import available_targets, cache_bytes

# Tiles and bands follow the size of the processor's cache. Have the same plans on every machine.
with mock.patch("cenote.host.second_level_cache", return_value=1 << 20):
    assert cache_bytes() == 1 << 20


def pytest_addoption(parser):
    parser.addoption("--networks", type=int, help="how many random networks to try")


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all of PyTorch and ONNX's test cases again


@pytest.fixture(scope="session", autouse=True)
def _private_kernel_cache(tmp_path_factory):
    """Keep the tests' kernels out of the user's cache. Parallel workers share one folder."""
    if "CENOTE_CACHE_DIR" not in os.environ:
        base = tmp_path_factory.getbasetemp()
        shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        os.environ["CENOTE_CACHE_DIR"] = str(shared / "cenote")


@pytest.fixture(params=available_targets(), ids=lambda target: target.name)
def target(request, monkeypatch):
    """Runs a test once for each instruction set that this machine has."""
    monkeypatch.setenv("CENOTE_CPU", request.param.name)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def full_disk():
    """Within `with full_disk():`, a write past a file's first `room` bytes fails."""
    resource = pytest.importorskip("resource")

    @contextlib.contextmanager
    def limited(room=100):
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    return limited
