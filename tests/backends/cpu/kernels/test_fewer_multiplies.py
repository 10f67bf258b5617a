"""The paired tile, and the linear layer that skips zeros."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import cenote
from cenote.backends import get_backend
from cenote.backends.cpu import backend
from cenote.backends.cpu.kernels.convolution import methods, paired, rules, skipping
from cenote.backends.cpu.target import available_targets
from cenote.graph import Constant
from cenote.ops.activation import Relu, Silu
from cenote.ops.convolution import Conv, ConvTranspose
from cenote.ops.linear import Linear
from cenote.selftest.drawing import conv_operands
from cenote.window import make_window
from tests.kernels import check, graph_of, random_array

BEST = available_targets()[0]


def forcing(module):
    return mock.patch.object(
        rules, "cheapest", lambda layer: next(module.offers(layer), None) or methods.cheapest(layer)
    )


def kernel_of(what, *arrays):
    return get_backend("cpu").compile(graph_of(what, arrays), 1, {}).steps[0].kernel


@pytest.fixture
def adders(monkeypatch):
    """Any processor with AVX-512 can run the tile, whether or not it gains."""
    if BEST.name != "avx512":
        pytest.skip("the paired tile is written for AVX-512")
    monkeypatch.setattr(backend, "current_target", lambda: replace(BEST, has_adders=True))


@pytest.mark.parametrize(
    ("geometry", "channels"),
    [
        (((5, 7), 1), (48, 64)),
        (((11, 3), 1), (17, 101)),
        (((9, 12), 1, 2), (65, 17)),
        (((9, 11), 3, 2, ((1, 0), (2, 1))), (19, 48)),
        (((23,), 4, 1, 3, 2), (16, 130)),
        (((3, 4, 3), 2, 1, 1), (21, 33)),
    ],
    ids=str,
)
def test_the_paired_tile(adders, rng, geometry, channels):
    window = make_window("", *geometry)
    x, weight, y = conv_operands(rng, window, 1, *channels, batch=2)

    def layer(x, residual):
        bias = Constant(y.reshape(-1, y.shape[-1])[0])
        return (x.apply(Conv(window), Constant(weight), bias) + residual).apply(Silu())

    with forcing(paired):
        assert kernel_of(layer, x, y).startswith("paired")
        check(layer, x, y)
        check(lambda y: y.apply(ConvTranspose(window), Constant(weight)), y)


def linear(x, weight):
    graph = graph_of(lambda x: x.apply(Linear(), Constant(weight)), [x])
    with forcing(paired):
        plan = get_backend("cpu").compile(graph, 1, {})
    assert plan.steps[0].kernel.startswith("paired")
    return plan.run([x])[0]


def test_each_result_is_as_exact_as_its_own_terms(adders, rng):
    """Though pixels, inputs and outputs are on scales that are far apart."""
    pixels, inputs, outputs = (10.0 ** rng.uniform(-6, 6, n) for n in (40, 300, 70))
    x = (rng.random((40, 300)) * pixels[:, None] * inputs).astype("f4")
    weight = (rng.standard_normal((70, 300)) * outputs[:, None] / inputs).astype("f4")
    wide = x.astype("f8"), weight.astype("f8").T
    error = np.abs(linear(x, weight) - wide[0] @ wide[1]) / np.sqrt(wide[0] ** 2 @ wide[1] ** 2)
    assert error.max() < 1e-5


def test_zeros_and_wild_values_give_what_plain_sums_do(adders, rng):
    x, weight = random_array(rng, (40, 100)), random_array(rng, (50, 100))
    weight[3] = weight[:, 7] = x[5] = 0
    x[[11, 17, 23, 29, 33], [2, 7, 90, 4, 7]] = np.inf, np.inf, np.nan, 9.97e36, 9.97e36
    x[39] *= 1e-30
    y, (expected,) = linear(x, weight), Linear().evaluate([x, weight])
    assert not y[5].any()
    for actual, wanted in zip(y, expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(actual, wanted, 0, 3e-6 * scale)
        assert (actual[3] == 0) == (wanted[3] == 0)


@pytest.mark.parametrize("multiply", [lambda x, w: cenote.linear(x, w), lambda x, w: x @ w.T])
def test_it_is_under_the_same_guards_as_winograd(adders, rng, multiply):
    x, trained = random_array(rng, (100, 256)), random_array(rng, (256, 256))

    def is_paired(code, **options):
        steps = cenote.compile(code, x, **options).plan_for(x).steps
        return any("paired" in step.kernel for step in steps)

    assert is_paired(lambda x: multiply(x, trained))
    assert not is_paired(lambda x: multiply(x, trained), precision="strict")
    assert not is_paired(lambda x: multiply(x, np.round(trained * 9)))
    assert not is_paired(lambda x: multiply(x, trained) > 0)


@pytest.mark.parametrize(("rows", "share"), [(1, 0), (1, 0.3), (2, 1)])
def test_skipping_zeros(target, rng, monkeypatch, rows, share):
    monkeypatch.setattr(skipping, "LEAST_BYTES", 0)
    weight, bias = random_array(rng, (777, 45)), random_array(rng, (777,))
    x = random_array(rng, (rows, 45)) * (rng.random(45) < share)
    x[1:, -1] = np.inf

    def layer(x):
        return x.apply(Linear(), Constant(weight), Constant(bias)).apply(Relu())

    with forcing(skipping):
        assert kernel_of(layer, x) == "skipping zeros"
        check(layer, x)
