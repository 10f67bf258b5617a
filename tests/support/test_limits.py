import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cenote
from cenote import ArgumentError, DeviceError, UnsupportedError, settings
from cenote.io import images, labels
from cenote.native import cache
from cenote.ops import convolution
from cenote.support import limits
from cenote.window import bounds


def ones(*shape):
    return np.ones(shape, np.float32)


X, WEIGHT = ones(1, 4, 4, 1), ones(1, 3, 3, 1)
MANY_AXES = ones(*[1] * (bounds.MAX_AXES + 3))
DEEP = ones(*[1] * (limits.MAX_RANK + 1))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cenote.softmax(DEEP), UnsupportedError, "25 axes"),
        (lambda: cenote.Tensor(DEEP), UnsupportedError, "25 axes"),
        (lambda: cenote.sliding_windows(DEEP, 1), UnsupportedError, "25 axes"),
        (lambda: cenote.conv(MANY_AXES, MANY_AXES), ArgumentError, "13 axes"),
        (lambda: cenote.max_pool(MANY_AXES, 3, 1, 1), ArgumentError, "13 axes"),
        (lambda: cenote.conv(X, WEIGHT, padding=2**16 + 1), ArgumentError, "padding"),
        (lambda: cenote.conv(X, WEIGHT, padding=10**30), ArgumentError, "padding"),
        (lambda: cenote.conv(X, WEIGHT, stride=2**62), ArgumentError, "stride"),
        (lambda: cenote.conv(X, ones(1, 1, 1, 1), dilation=2**62), ArgumentError, "dilation"),
        (lambda: cenote.conv_transpose(X, WEIGHT, stride=257), ArgumentError, "stride"),
        (lambda: cenote.upsample(X, 10**9), DeviceError, "GiB"),
        (lambda: cenote.upsample(X, 10**30), DeviceError, "GiB"),
        (lambda: cenote.pad(X, 10**9, "reflect"), DeviceError, "GiB"),
        (lambda: cenote.pad(X, 10**30), DeviceError, "GiB"),
    ],
)
def test_a_call_beyond_a_limit_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_call_at_the_limits_works():
    assert cenote.softmax(DEEP[0]).item() == 1
    assert cenote.conv(MANY_AXES[0], MANY_AXES[0]).item() == 1
    assert cenote.max_pool(MANY_AXES[0], 3, 1, 1).item() == 1
    assert cenote.conv(X, WEIGHT, stride=bounds.MAX_STEP).item() == 9
    assert cenote.conv(ones(1, 4, 1), ones(1, 3, 1), padding=bounds.MAX_EXCESS).sum() == 12


@pytest.mark.parametrize(
    ("row", "number"),
    [
        ("Axes of an array", limits.MAX_RANK),
        ("Axes of a window", bounds.MAX_AXES),
        ("Padding", bounds.MAX_EXCESS),
        ("Stride and dilation", bounds.MAX_STEP),
        ("Stride of a transposed", convolution.MAX_PHASES),
        ("Pixels of a JPEG", images.MAX_JPEG_PIXELS),
        ("Nodes", limits.MAX_NODES),
        ("Nesting", limits.MAX_NESTING),
        ("A list of labels", labels.MAX_BYTES >> 20),
        ("Threads", settings.MAX_THREADS),
        ("The kernel cache", cache.KERNEL_BYTES >> 20),
        ("The plan cache", settings.PLAN_CACHE_MB),
    ],
)
def test_the_manual_states_each_limit(row, number):
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    assert re.search(rf"^\| {row}[^|]*\| {number:,}\b", page, re.MULTILINE)


CAPPED = """
import resource, numpy as np, cenote
from tests.frontends.onnx.building import model_of, run_here

def run(body, **numbers):
    text = "g (float[1,1,4] x) => (float[] y) { %s }" % body
    run_here(model_of(text, **{key: np.array(n) for key, n in numbers.items()}), X)

X = np.ones((1, 1, 4), "f4")
run("y = Relu(x)")
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (cap := used + (100 << 20), cap))
for n in (cap // 10, cap // 5, cap):  # within the cap but not within what is left, and past it
    for call in (
        lambda: run("y = Range(a, b, c)", a=0, b=n, c=1),
        lambda: run("y = ConstantOfShape(s)", s=[n]),
        lambda: run('y = Pad<mode="reflect">(x, p)', p=[0, 0, 0, 0, 0, n]),
        lambda: run('y = Resize<mode="linear">(x, "", "", s)', s=[1, 1, n]),
        lambda: cenote.upsample(X.reshape(1, 4, 1), n // 4),
    ):
        try:
            call()
        except cenote.DeviceError:
            print("refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.needs("onnxruntime")
def test_a_call_past_a_memory_cap_is_a_device_error():
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", CAPPED], cwd=root, capture_output=True, text=True)
    assert done.stdout.split() == ["refused"] * 15, done.stderr


def test_a_containers_memory_limit_is_read(tmp_path):
    files = {"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/memory.max": "5000\n"}
    for name, text in (files | {"sys/fs/cgroup/a/b/memory.max": "max\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert settings.cgroup_memory(tmp_path) == 5000
