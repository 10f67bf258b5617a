import concurrent.futures
import gc

import numpy as np
import pytest

import cenote
from cenote import nn
from cenote.backends import get_backend
from cenote.graph import Constant
from cenote.runtime.model import planner_of
from cenote.runtime.planner import MAX_PLANS
from tests.kernels import graph_of


@pytest.fixture(scope="module")
def module():
    return nn.Sequential(nn.Conv2d(3, 24, 3, padding=1), nn.ReLU(), nn.Conv2d(24, 16, 1)).eval()


@pytest.fixture
def model(module):
    return cenote.compile(module, np.zeros((1, 8, 8, 3), "f4"), threads=2)


def test_plans_are_bounded_and_share_their_weights(model):
    stored = set(map(id, planner_of(model).weights.values()))
    for batch in range(MAX_PLANS + 5):
        assert model(np.zeros((batch, 8, 8, 3), "f4")).shape == (batch, 8, 8, 16)
    assert len(planner_of(model).plans) == MAX_PLANS
    assert set(map(id, planner_of(model).weights.values())) == stored


def test_a_constant_goes_with_the_last_plan_that_uses_it(model):
    before, x = len(planner_of(model).weights), np.zeros(1000, "f4")
    graph = graph_of(lambda value: value + Constant(np.ones(1000, "f4")), [x])
    executable = get_backend("cpu").compile(graph, 1, planner_of(model).weights)
    assert len(planner_of(model).weights) == before + 1
    del graph, executable
    gc.collect()
    assert len(planner_of(model).weights) == before


def test_many_threads_call_one_model(model, module, rng):
    inputs = [rng.standard_normal((n % 3 + 1, 40, 40, 3), "f4") for n in range(48)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model, inputs))
    reference = cenote.compile(module, inputs[0], device="reference")
    for x, y in zip(inputs, results, strict=True):
        np.testing.assert_allclose(y, reference(x), atol=1e-5)


def test_inputs_may_have_any_strides_and_byte_order(model, rng):
    x = rng.standard_normal((2, 8, 8, 3), "f4")
    for variant in (np.asfortranarray(x), x.astype(">f4")):
        np.testing.assert_array_equal(model(variant), model(x))


def test_running_by_name(model):
    x, (port,), (name,) = np.ones((1, 8, 8, 3), "f4"), model.inputs, model.output_names
    np.testing.assert_array_equal(model.run({port.name: x})[name], model(x))
    with pytest.raises(ValueError, match=f"'photo'.*{port.name}"):
        model.run({"photo": x})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([np.zeros((1, 3, 8, 8), "f4")], r"channels last: pass x.transpose\(0, 2, 3, 1\)"),
        ([np.zeros((8, 8, 3), "f4")], r"x\[None\]"),
        ([np.zeros((1, 8, 8, 3), "u1")], "is uint8, but the model takes float32"),
        (["photo.jpg"], "has type str"),
        ([], "got 0 inputs"),
    ],
)
def test_a_wrong_input_is_told_the_fix(model, inputs, message):
    with pytest.raises(cenote.ArgumentError, match=message):
        model(*inputs)


@pytest.mark.parametrize(
    "option", [{"threads": 0}, {"threads": 1.5}, {"precision": "half"}, {"device": "tpu"}]
)
def test_bad_options_are_named(module, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))}="):
        cenote.compile(module, np.zeros((1, 8, 8, 3), "f4"), **option)


def test_a_plan_shows_its_steps_code_and_times(model):
    x = np.zeros((1, 8, 8, 3), "f4")
    plan = model.plan_for(x)
    assert "conv[3×3 pad 1+1,1+1] + relu" in str(plan)
    assert plan.flops == 64 * (2 * 27 * 24 + 24 + 2 * 24 * 16)
    assert "llvm.fmuladd" in plan.steps[0].source
    profile = plan.profile(x, repeat=1)
    assert len(str(profile).splitlines()) == len(profile.seconds) + 1 == 3
    with pytest.raises(ValueError, match="plan_for"):
        plan.profile(x[:, :4])
