"""How work is gathered and cut, and what happens when the system drops some."""

from unittest import mock

import numpy as np
import pytest
import wgpu

import cenote
from cenote import nn, optim
from cenote.backends import get_backend
from cenote.backends.gpu import backend, memory, pace, queue, staging
from cenote.backends.gpu.arrays import DeviceArray
from cenote.backends.gpu.pace import Pace
from cenote.errors import DeviceError, UnsupportedError
from cenote.graph import trace
from cenote.selftest.drawing import random_array
from cenote.spec import Spec

FULL = wgpu.GPUOutOfMemoryError("Not enough memory")


@pytest.fixture
def compile_on_spare(spare, monkeypatch):
    monkeypatch.setitem(backend._devices, "gpu", spare)
    return lambda function, x: cenote.compile(function, x, device="gpu")


def dropping(device, number):
    """The submission of this number, from 0, is accepted and never runs."""
    submit, numbers = device._handle.queue.submit, iter(range(10**6))
    return mock.patch.object(
        device._handle.queue, "submit", lambda work: submit([] if next(numbers) == number else work)
    )


def in_short_parts(device):
    device.pace.budget = device.pace.dispatch_budget = 2e6


@pytest.mark.parametrize("number", [0, 1, 2])
def test_a_dropped_submission_is_an_error(spare, compile_on_spare, rng, number):
    in_short_parts(spare)
    x = random_array(rng, (64, 64))
    model = compile_on_spare(lambda x: x * 2, x)
    np.testing.assert_array_equal(model(x), x * 2)
    spare.counts.clear()
    model(x)
    assert spare.counts["submissions"] == 3
    with dropping(spare, number), pytest.raises(DeviceError, match="the system ended its work"):
        model(x + 1)
    with pytest.raises(DeviceError, match="was lost"):
        model(x)


def test_a_dropped_read_does_not_give_the_one_before(spare):
    first, second = (DeviceArray.of(np.full(5, n, np.float32), spare) for n in (1, 2))
    first.read()
    with dropping(spare, 0), pytest.raises(DeviceError, match="was lost"):
        second.read()


def test_a_pass_that_is_cut_short_is_an_error(spare, compile_on_spare, monkeypatch):
    x = np.ones(9, np.float32)
    model, encode = compile_on_spare(lambda x: x * 2, x), queue._encode
    model(x)
    monkeypatch.setattr(queue, "_encode", lambda compute, commands: encode(compute, commands[:1]))
    with pytest.raises(DeviceError, match="was lost"):
        model(x)


def test_a_long_run_goes_in_parts_and_is_timed_whole(spare, compile_on_spare, rng):
    in_short_parts(spare)
    cenote.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(4, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.GlobalAvgPool2d())
    x = random_array(rng, (9, 20, 20, 4))
    model = compile_on_spare(module, x)
    np.testing.assert_allclose(model(x), module(x).detach(), atol=1e-5)
    assert spare.counts["submissions"] > queue.MAX_PENDING
    profile = model.plan_for(x).profile(x, repeat=1)
    assert [time > 0 for time in profile.seconds] == [s.kernel != "view" for s in profile.steps]


def test_work_in_place_is_done_once_when_it_is_cut(spare, monkeypatch):
    monkeypatch.setitem(backend._devices, "gpu", spare)
    in_short_parts(spare)
    values = np.arange(1303, dtype=np.float32)
    graph = trace(lambda x: [x + x], [Spec.of(values)])
    array = DeviceArray.of(values, spare)
    get_backend("gpu").compile(graph, 1, {}).run([array], [array])
    np.testing.assert_array_equal(array.read(), 2 * values)


def test_timestamps_of_zero_are_refused(device, monkeypatch):
    x = np.ones(9, np.float32)
    monkeypatch.setattr(device.queue, "stamp", lambda parts, _: np.zeros((len(parts), 2), "u8"))
    with pytest.raises(UnsupportedError, match=r"timestamps that are zero.*whole calls"):
        cenote.compile(lambda x: x * 2, x, device="gpu").plan_for(x).profile(x)


def test_a_training_step_is_a_few_submissions_and_makes_nothing_new(rng, counts):
    layers = [(nn.Linear(8, 8), nn.ReLU()) for _ in range(40)]
    module = nn.Sequential(*(layer for pair in layers for layer in pair)).to("gpu")
    optimizer, x = optim.SGD(module.parameters(), 0.1, momentum=0.9), random_array(rng, (8, 8))
    for _ in range(4):
        counts.clear()
        optimizer.zero_grad()
        loss = nn.cross_entropy(module(x), np.arange(8))
        loss.backward()
        optimizer.step()
        loss.item()
    assert counts["submissions"] <= 3
    assert counts["pipelines"] == counts["buffers"] == 0


def test_idle_buffers_are_freed_only_after_the_work_that_names_them(spare, monkeypatch):
    monkeypatch.setattr(memory, "MAX_IDLE_BYTES", 0)
    copy = DeviceArray.of(np.arange(9, dtype=np.float32), spare).copy()
    DeviceArray.of(np.ones(5000, np.float32), spare)
    assert copy.read().tolist() == list(range(9))


def test_uploads_share_a_few_chunks(spare, monkeypatch, rng):
    monkeypatch.setattr(staging, "CHUNK_BYTES", 1024)
    monkeypatch.setattr(staging, "MAX_CHUNKS", 3)
    sent = [rng.integers(0, 256, size, np.uint8) for size in (1, 1023, 7, 9001, 0, 2048)]
    arrays = [DeviceArray.of(values, spare) for values in sent]
    assert spare.counts["buffers"] == len(sent) + 3
    for array, values in zip(arrays, sent, strict=True):
        np.testing.assert_array_equal(array.read(), values)


def test_no_memory_for_an_upload_is_survived(spare):
    values = np.arange(1000, dtype=np.float32)
    array = DeviceArray(Spec.of(values), spare, spare.pool.take(values.nbytes))
    with (
        mock.patch.object(spare._handle, "create_buffer", side_effect=FULL),
        pytest.raises(DeviceError, match="out of memory"),
    ):
        array.write(values)
    array.write(values)
    np.testing.assert_array_equal(array.read(), values)


def test_an_interrupted_read_loses_nothing(spare):
    array = DeviceArray.of(np.arange(9, dtype=np.float32), spare)
    promise = wgpu.GPUPromise
    with (
        mock.patch.object(promise, "sync_wait", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        array.read()
    assert array.copy().read().tolist() == list(range(9))


@pytest.mark.parametrize("speed", [3e10, 2e13])
def test_the_pace_settles_on_a_cards_speed(speed):
    card = Pace("IntegratedGPU")
    for _ in range(10):
        seconds = 4 * card.budget / speed
        card.observe(4 * card.budget, seconds, waited=seconds)
    assert card.budget / speed == pytest.approx(pace.SECONDS)
    card.observe(1e6, seconds=10, waited=0)  # the host was slow, which says nothing of the card
    assert card.budget / speed == pytest.approx(pace.SECONDS)
