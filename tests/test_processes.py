"""cenote as one part of a larger program: among its threads, workers and other libraries."""

import concurrent.futures
import multiprocessing
import subprocess
import sys
import threading

import numpy as np
import pytest

import cenote
from cenote import nn
from tests.systems import posix_only

NETWORK = """
import numpy as np, cenote
from cenote import nn
x = np.random.default_rng(0).standard_normal((1, 48, 48, 8), np.float32)
module = nn.Sequential(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2))
"""

WORKERS = """
import multiprocessing, sys
model = cenote.compile(module, x, threads=2)

def inherited(x):
    return model(x)

if __name__ == "__main__":
    batches = [np.concatenate([x] * count) for count in (1, 2, 3)]
    first = model(x)  # the parent's threads are running when the workers start
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        results = pool.map(model, batches, 1)
        if sys.argv[1] == "fork":
            results += pool.map(inherited, batches, 1)
    for y in results:
        np.testing.assert_allclose(y, np.broadcast_to(first, y.shape), atol=1e-5)
    print(len(results))
"""

OURS = f"""{NETWORK}
def ours(x):
    fast, plain = (cenote.compile(module, x, device, 2)(x) for device in ("cpu", "reference"))
    np.testing.assert_allclose(fast, plain, atol=1e-4)
ours(x)
"""

THEIRS = """
import numba, numpy as np, onnx.parser, onnxruntime, torch

def theirs():
    ones = np.ones(1 << 18, np.float32)
    assert numba.njit(lambda x: x.sum())(ones) == torch.from_numpy(ones).sum() == 1 << 18
    graph = '<ir_version: 9, opset_import: ["": 17]> g (float[N] x) => (float[N] y) {y = Neg(x)}'
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(graph).SerializeToString())
    assert session.run(None, {"x": ones})[0].sum() == -(1 << 18)
theirs()
"""

COLD_START = """
import concurrent.futures, threading, numpy as np, cenote
x, together = np.ones((1, 8, 8, 4), np.float32), threading.Barrier(8)
calls = [
    lambda: cenote.max_pool(x, 2),
    lambda: cenote.conv(x, x) / 256,
    lambda: cenote.compat.torch.avg_pool2d(x, 2),
    lambda: cenote.compile(cenote.nn.ReLU(), x)(x),
]
def work(call):
    together.wait()
    return int(call().max())
with concurrent.futures.ThreadPoolExecutor(8) as pool:
    print(*pool.map(work, calls * 2))
"""

CALLS = """
import ctypes, psutil, sys
if sys.platform == "linux":  # PR_SET_THP_DISABLE: a huge page, at any moment, would add 2 MiB
    ctypes.CDLL(None).prctl(41, *map(ctypes.c_ulong, (1, 0, 0, 0)))
x = x[:, :6, :6].copy()
model = cenote.compile(module, x, threads=2)
large = np.zeros((1, 1 << 14, 8), np.float32)  # its result comes from the pool of blocks

def use(calls):
    for index in range(calls):
        model(x)
        if index % 100 == 0:
            cenote.max_pool(large, 2)
    return psutil.Process().memory_info().rss, sys.getallocatedblocks()

print(*np.negative(np.subtract(use(2000), use(100_000))))
"""


FORK = """
import os, signal, threading, numpy as np, cenote
from cenote.tensor import core, derivative

def train(size):
    x = cenote.Tensor(np.ones(size, np.float32), requires_grad=True)
    for _ in range(2):
        (x * x).sum().backward()
    return x.grad.numpy().max()

# Hold a thread where backward compiles a gradient, and then where it adds two up.
for size, (module, name) in enumerate([(derivative, "compile_graph"), (core, "summed")], 2):
    real, inside, forked = getattr(module, name), threading.Event(), threading.Event()
    def held(*arguments):
        setattr(module, name, real), inside.set(), forked.wait()
        return real(*arguments)
    setattr(module, name, held)
    (thread := threading.Thread(target=train, args=(size,))).start()
    inside.wait()
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(int(train(size + 10)))
    forked.set(), thread.join()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def run(tmp_path, script, *arguments):
    (path := tmp_path / "script.py").write_text(script)
    command = [sys.executable, path, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))
)
def test_workers_run_a_model(tmp_path, monkeypatch, method):
    monkeypatch.setenv("PYTHONWARNINGS", "ignore:This process:DeprecationWarning")  # has threads
    assert run(tmp_path, NETWORK + WORKERS, method) == ["6" if method == "fork" else "3"]


@posix_only
def test_a_child_trains_though_a_thread_of_its_parent_was_in_backward(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONWARNINGS", "ignore:This process:DeprecationWarning")
    assert run(tmp_path, FORK) == ["4", "4"]


def test_eight_threads_plan_and_run_one_model(rng):
    """They meet more shapes than a model keeps plans for, so plans are dropped while in use."""
    module = nn.Sequential(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2))
    x = rng.standard_normal((40, 24, 24, 8), np.float32)
    expected = cenote.compile(module, x, "reference")(x)
    model, together = cenote.compile(module, x[:1], threads=2), threading.Barrier(8)

    def work(seed):
        together.wait()
        counts = np.random.default_rng(seed).integers(1, 41, 30)
        return max(np.abs(model(x[-count:]) - expected[-count:]).max() for count in counts)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(error < 1e-4 for error in pool.map(work, range(8)))


def test_eight_threads_make_the_first_calls_of_a_process(tmp_path):
    assert run(tmp_path, COLD_START) == ["1"] * 8


@pytest.mark.needs("numba", "torch")
@pytest.mark.parametrize("script", [OURS + THEIRS, THEIRS + OURS], ids=["first", "last"])
def test_it_runs_beside_torch_numba_and_onnxruntime(tmp_path, script):
    again = "ours(x)\nassert cenote.relu(x).min() == 0\ntheirs()\nprint('done')"
    assert run(tmp_path, script + again) == ["done"]


def test_100_000_calls_leave_memory_flat(tmp_path):
    grown_bytes, grown_objects = map(int, run(tmp_path, NETWORK + CALLS))
    assert grown_bytes < 800_000  # under 8 bytes a call
    assert grown_objects < 500
