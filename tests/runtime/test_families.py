"""One plan for many sizes. `--networks N` tries N random networks."""

import random
from unittest import mock

import numpy as np
import pytest

import cenote
from cenote import nn
from cenote.backends.cpu import link
from cenote.backends.cpu.backend import CpuBackend
from cenote.backends.cpu.lowering import Lowering
from cenote.compat import mlx
from cenote.frontends.onnx import read
from cenote.native import pool
from cenote.runtime import planner
from cenote.runtime.model import Model, planner_of
from tests.frontends.onnx.building import assert_same, model_of, noise, run_in_peer
from tests.guarded import guarded
from tests.random_networks import RandomNetwork


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.option.networks or 8))


@pytest.fixture
def plans(monkeypatch):
    """The kinds of plan that have been compiled, in order."""
    made = []
    for name, kind in {"compile": "one", "compile_for_many": "many"}.items():
        usual = getattr(CpuBackend, name)
        monkeypatch.setattr(
            CpuBackend, name, lambda *a, usual=usual, kind=kind: made.append(kind) or usual(*a)
        )
    return made


def run_guarded(model, x, *, at_end):
    """With the input, the outputs and the arena each against a guard page."""
    model(x)  # so that only the run's own arrays are guarded

    def allocate(shape, dtype):
        return guarded(shape, dtype, at_end=at_end)

    inside = allocate(x.shape, x.dtype)
    inside[...] = x
    with mock.patch.object(pool, "allocate", allocate):
        return model(inside)


def test_a_reused_plan_agrees_with_the_reference(seed, plans, monkeypatch):
    monkeypatch.setattr(link, "MIN_TASK_CYCLES", 100)
    network, draw = RandomNetwork(seed), random.Random(seed)
    model = Model(network, threads=draw.randint(1, 3))
    first = (draw.randint(2, 3), draw.randint(17, 40), draw.randint(17, 40))
    sides = (17, 19, 23, 31, 32, 33, 47, 49, 65, 97)  # primes, and one past a tile
    others = [(draw.randint(2, 4), draw.choice(sides), draw.choice(sides)) for _ in range(6)]
    small = (1, draw.randint(1, 9), draw.randint(1, 9))
    for index, sizes in enumerate([first, *others, small, (1, *first[1:])]):
        x = network.input(*sizes)
        network.check(x, run_guarded(model, x, at_end=index % 3 > 0))
    assert "many" in plans
    assert len(plans) <= 4


ATTENTION = """net (float[N, T, 24] x) => (float[N, T, 24] y) {
    keys = Transpose <perm = [0, 2, 1]> (x)
    scores = MatMul(x, keys)
    weights = Softmax(scores)
    y = MatMul(weights, x) }"""
ANCHORS = """net (float[N, 4, H, W] x) => (float[N, 4, P] y, int64[N, 4] best) <
        int64 two = {2}, int64 three = {3}, float zero = {0}, float one = {1},
        int64[3] flat = {0, 0, -1}> {
    shape = Shape(x)
    h = Gather(shape, two)
    w = Gather(shape, three)
    width = Cast <to = 1> (w)
    area = Mul(h, w)
    pixels = Cast <to = 1> (area)
    columns = Range(zero, width, one)
    placed = Add(x, columns)
    scaled = Div(placed, pixels)
    y = Reshape(scaled, flat)
    best = ArgMax <axis = 2, keepdims = 0> (y) }"""
CROPS = """net (float[N, 4, H, W] x) => (float[N, 4, A, B] y) <
        int64[2] starts = {1, -9}, int64[2] ends = {-2, 9999}, int64[2] axes = {2, 3},
        int64[8] pads = {0, 0, 2, 1, 0, 0, 3, 2}, float[4] scales = {1, 1, 1.7, 0.6}> {
    padded = Pad <mode = "reflect"> (x, pads)
    part = Slice(padded, starts, ends, axes)
    near = Resize <mode = "nearest"> (part, , scales)
    shape = Shape(x)
    y = Resize <mode = "linear"> (near, , , shape) }"""
PICKS = """net (float[N, T, T] x) => (float[N, T] a, float[N, 3, T] b, float[N, T, 3] c) <
        int64 start = {0}, int64[3] ends = {-1, -3, -5}, int64[3] around = {-1, 0, 1}> {
    lower = Trilu <upper = 0> (x)
    a = Gather <axis = 2> (lower, start)
    b = Gather <axis = 1> (lower, ends)
    c = Gather <axis = 2> (x, around) }"""


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        (ATTENTION, [(2, 40, 24), (3, 9, 24), (2, 32, 24), (5, 33, 24), (2, 131, 24)]),
        (ANCHORS, [(2, 4, 20, 20), (3, 4, 7, 31), (2, 4, 45, 12)]),
        (CROPS, [(2, 4, 20, 20), (3, 4, 7, 31), (2, 4, 45, 12), (2, 4, 10, 10)]),
        (CROPS.replace("reflect", "wrap"), [(2, 4, 20, 20), (3, 4, 7, 31), (2, 4, 45, 12)]),
        (PICKS, [(2, 20, 20), (1, 5, 5), (3, 33, 33)]),
    ],
    ids=["attention", "anchors", "crops", "wraps", "picks"],
)
def test_what_exporters_do_with_sizes_takes_one_plan(text, shapes, plans):
    proto = model_of(text)
    model = Model(read(proto))
    for shape in shapes:
        outputs = run_guarded(model, x := noise(*shape), at_end=True)
        assert_same(outputs if isinstance(outputs, tuple) else [outputs], run_in_peer(proto, x))
    assert plans == ["many"]


BRANCHES = {
    "a comparison": lambda x: x * 2 if x.shape[1] > 10 else -x,
    "a remainder": lambda x: x * 2 if x.shape[1] % 3 else -x,
    "a loop": lambda x: sum(x[:, index] for index in range(x.shape[1])),
    "a dictionary": lambda x: x * {6: 1, 7: 2}.get(x.shape[1], 3),
    "text": lambda x: x * len(f"{x.shape[1]}"),
    "a type": lambda x: x * isinstance(x.shape[1], int),
    "a root": lambda x: x * x.shape[1] ** -0.5,
    "a count": lambda x: x * (x.size == 36) + x.size // 4,
    "slices": lambda x: x[:, -7 : x.shape[1] // 2 + 3][:, ::-2, None] + x[:, -1, None, None],
    "a ratio": lambda x: x / x.shape[1],
    "NumPy": lambda x: x * np.arange(x.shape[1], dtype="f4")[:, None],
    "JSON": lambda x: x * len(__import__("json").dumps(x.shape)),
}


@pytest.mark.parametrize("function", BRANCHES.values(), ids=BRANCHES)
def test_code_that_depends_on_a_size_is_right_at_every_size(function):
    model = cenote.compile(function, np.zeros((2, 5, 3), "f4"))
    for length in (6, 7, 8, 12, 9, 11):
        x = noise(2, length, 3)
        np.testing.assert_allclose(model(x), function(x), rtol=1e-5, atol=1e-6)


@pytest.fixture
def model():
    layers = nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1))
    return cenote.compile(layers, np.zeros((1, 8, 8, 3), "f4"))


def test_a_size_that_repeats_earns_its_own_plan(model, plans, monkeypatch):
    monkeypatch.setattr(planner, "PLANNING_CYCLES", 1)
    for _ in range(planner.LEAST_RUN):
        model(noise(1, 40, 40, 3))
    assert plans == ["many"]
    model(noise(1, 40, 40, 3))
    model(noise(1, 40, 40, 3))
    assert plans == ["many", "one"]


def test_a_size_that_the_model_cannot_take_is_refused_in_plain_numbers(model):
    model(noise(1, 40, 40, 3))
    with pytest.raises(cenote.ArgumentError, match=r"not float32\[1, 2, 40, 3\].*spans 3"):
        model(noise(1, 2, 40, 3))
    assert model(noise(1, 41, 40, 3)).shape == (1, 20, 19, 16)


def test_memory_is_bounded_over_many_sizes(model, plans):
    with mock.patch.object(Lowering, "_lower", autospec=True, side_effect=Lowering._lower) as lower:
        for height in range(40, 140):
            for width in (40, 43, 57):
                model(np.zeros((1, height, width, 3), "f4"))
    assert (plans, lower.call_count) == (["many"], 1)
    assert len(planner_of(model).plans) == planner.MAX_PLANS


def test_a_plan_tells_its_conditions(model):
    conditions = model.plan_for(noise(1, 40, 40, 3)).conditions
    assert {"batch = 1", "25 <= height * width <= 102400"} <= set(conditions)


EVERYDAY = {
    "pooling": lambda x: cenote.global_avg_pool(cenote.max_pool(x, 3, 2, 1, ceil_mode=True)),
    "a skip": lambda x: x + cenote.upsample(cenote.avg_pool(x, 2), x.shape[1:3], mode="bilinear"),
    "a cubic": lambda x: cenote.upsample(x, scale_factor=1.7, mode="bicubic"),
    "a view": lambda x: x.view(x.size(0), -1).softmax(1),
    "a crop": lambda x: cenote.stack([x[:, 1:-1, ::2, 0], x.flip(1)[:, 2:, ::2, -1]]),
    "a norm": lambda x: cenote.group_norm(x, 2),
    "MLX": lambda x: mlx.MaxPool2d(2, 2)(x),
}


@pytest.mark.parametrize("function", EVERYDAY.values(), ids=EVERYDAY)
def test_everyday_code_takes_one_plan(function, plans):
    model = cenote.compile(function, np.zeros((1, 8, 8, 4), "f4"))
    inputs = [noise(*sizes, 4) for sizes in [(2, 20, 20), (3, 17, 31), (1, 45, 12)]]
    results = list(map(model, inputs))
    assert plans == ["one", "many"]
    for x, y in zip(inputs, results, strict=True):
        np.testing.assert_allclose(y, function(cenote.Tensor(x)).numpy(), rtol=1e-4, atol=1e-5)
