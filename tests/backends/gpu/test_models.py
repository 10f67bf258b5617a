"""Whole models: their results, and what crosses between the host and the device."""

import concurrent.futures
import gc
import pickle
import tracemalloc

import numpy as np
import pytest

import cenote
from cenote import nn
from cenote.selftest.checking import difference
from cenote.selftest.drawing import random_array
from tests.compat.test_recordings import FILES, replay


@pytest.fixture
def x(rng):
    return random_array(rng, (2, 9, 9, 4))


@pytest.fixture
def module():
    cenote.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(4, 8, 3, padding=1),
        nn.Hardswish(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.Flatten(),
        nn.Linear(128, 12),
    )


def test_mobilenet_is_one_upload_one_submission_and_one_read_back(rng, counts):
    cenote.manual_seed(0)
    module, x = (
        cenote.zoo.create("mobilenet_v3_small", weights=None),
        random_array(rng, (1, 32, 32, 3)),
    )
    model = cenote.compile(module, x, device="gpu")
    assert difference(model(x), cenote.compile(module, x, device="reference")(x)) < 1e-4
    counts.clear()
    model(x)
    assert counts == {"uploads": 1, "submissions": 1, "read-backs": 1}


def test_calls_leave_memory_flat(module, x, counts):
    from wgpu.backends.wgpu_native._helpers import generate_report

    def held():
        gc.collect()
        objects = sum(kind["allocated"] for kind in generate_report()["hub"].values())
        return objects, tracemalloc.get_traced_memory()[0]

    model = cenote.compile(module, x, device="gpu")
    model(x)
    counts.clear()
    tracemalloc.start()
    try:
        objects, nbytes = held()
        for _ in range(250):
            model(x)
        after = held()
    finally:
        tracemalloc.stop()
    assert counts["buffers"] == counts["bind groups"] == 0
    assert after[0] <= objects
    assert after[1] - nbytes < 50 * 250


def test_a_new_batch_size_shares_the_weights(module, x, counts):
    model = cenote.compile(module, x, device="gpu")
    assert counts["uploads"] > 0
    counts.clear()
    assert difference(model(x[:1]), model(x)[:1]) < 1e-5
    assert counts["uploads"] == 2


def test_float16_is_close_and_takes_less_memory(module, x):
    exact, rough = (cenote.compile(module, x, "gpu", precision=p) for p in ("float32", "float16"))
    assert 0 < difference(rough(x), exact(x)) < 5e-3
    assert rough.plan_for(x).arena_bytes < exact.plan_for(x).arena_bytes


def test_an_adapter_with_no_optional_feature(module, x, device, monkeypatch):
    monkeypatch.setattr(device, "features", set())

    def total(x):
        return module(x), (x * x).sum()

    model = cenote.compile(total, x, "gpu", precision="float16")
    source = "".join(step.source for step in model.plan_for(x).steps)
    assert "enable f16" not in source
    assert "subgroupAdd" not in source
    for actual, expected in zip(model(x), cenote.compile(total, x, "reference")(x), strict=True):
        assert difference(actual, expected) < 5e-3
    with pytest.raises(cenote.UnsupportedError, match="timestamp"):
        model.plan_for(x).profile(x)


def test_threads_and_pickles(module, x):
    model = cenote.compile(module, x, device="gpu")
    inputs = [x * scale for scale in range(16)]
    expected = list(map(pickle.loads(pickle.dumps(model)), inputs))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(model, inputs)), expected)


def test_a_plan_shows_its_shaders_and_times_them(module, x):
    plan = cenote.compile(module, x, device="gpu").plan_for(x)
    assert "hard_swish" in plan.steps[0].op
    assert "var<workgroup>" in plan.steps[0].source
    assert len(plan.profile(x, repeat=1).seconds) == len(plan.steps)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_sample_of_the_recorded_pooling_calls(path):
    replay(path, lambda recording: recording.check_with_gradient("gpu"), every=29)


def test_work_on_the_cpu_refuses_a_tensor_on_the_gpu(module, x):
    tensor = cenote.Tensor(x, device="gpu")
    for call in (cenote.compile(module, x), cenote.quant.quantize):
        with pytest.raises(cenote.ArgumentError, match=r"is on 'gpu.*\.cpu\(\)"):
            call(tensor)
