import contextlib
from unittest import mock

import numpy as np
import pytest

from cenote.backends import get_backend
from cenote.backends.cpu.kernels.convolution import methods, rules
from cenote.backends.cpu.kernels.convolution.winograd import calls
from cenote.graph import Constant
from cenote.ops.activation import Relu
from cenote.ops.convolution import Conv, ConvTranspose
from cenote.selftest.drawing import conv_operands
from cenote.window import make_window
from tests.kernels import check, graph_of, run_guarded, run_split

# The form, then sizes, kernel, stride, padding and dilation, then inputs and outputs.
LAYERS = [
    ("F(2,3)", ((23, 30), 3, 1, ((0, 2), (3, 0))), (19, 101)),
    ("F(4,3)", ((23, 30), 3, 1, ((0, 2), (3, 0))), (19, 101)),
    ("F(4,3)", ((1, 3), 3, 1, 1), (16, 16)),
    ("F(4,3)", ((13, 17), 3, 1, (2, 1), (2, 3)), (19, 101)),
    ("F(4,3)", ((37, 41), 11, 4, 2), (3, 16)),
    ("F(3,4)×F(5,4)", ((21, 26), 7, 2, 3), (3, 20)),
    ("F(2,5)×F(4,5)", ((9, 11), 5, 1, 2), (17, 16)),
    ("F(3,2)", ((15, 22), 3, 2, ((0, 1), (1, 1))), (17, 16)),
    ("F(1,1)×F(4,3)", ((40,), 3, 1, 4, 4), (16, 18)),
    ("F(2,7)×F(1,1)", ((9, 5), (7, 1), 1, "same"), (16, 18)),
]
each_layer = pytest.mark.parametrize(("form", "geometry", "channels"), LAYERS, ids=str)


@contextlib.contextmanager
def forcing(form):
    def only(layer, schedules=calls.schedules):
        return (schedule for schedule in schedules(layer) if str(schedule.form) == form)

    def cheapest(layer):
        return next(calls.offers(layer), None) or methods.cheapest(layer)

    with (
        mock.patch.object(calls, "schedules", only),
        mock.patch.object(rules, "cheapest", cheapest),
    ):
        yield


def kernels_of(what, *arrays):
    return get_backend("cpu").compile(graph_of(what, arrays), 1, {}).steps[0].kernel


def layer_of(rng, geometry, channels):
    window = make_window("", *geometry)
    x, weight, y = conv_operands(rng, window, 1, *channels, batch=2)
    bias = Constant(y.reshape(-1, y.shape[-1])[0])

    def layer(x, residual):
        return (x.apply(Conv(window), Constant(weight), bias) + residual).apply(Relu())

    return layer, x, weight, y


@each_layer
def test_each_form(rng, form, geometry, channels):
    layer, x, _, y = layer_of(rng, geometry, channels)
    with forcing(form):
        assert f"winograd {form} " in kernels_of(layer, x, y)
        check(layer, x, y)


def test_each_target(target, rng):
    for form, geometry, channels in (LAYERS[1], LAYERS[5]):
        layer, x, _, y = layer_of(rng, geometry, channels)
        x[0, 5, 5, 1] = np.nan
        with forcing(form):
            check(layer, x, y)


@pytest.mark.parametrize(("form", "kernel", "stride"), [("F(4,3)", 3, 1), ("F(3,2)", 4, 2)])
def test_a_transposed_layer_whose_weights_are_an_input(rng, form, kernel, stride):
    window = make_window("", (14, 18), kernel, stride, 1)
    _, weight, y = conv_operands(rng, window, 1, 17, 16)
    with forcing(form):
        assert "winograd" in kernels_of(ConvTranspose(window), y, weight)
        check(ConvTranspose(window), y, weight)


@each_layer
def test_a_wild_value_changes_only_the_results_that_read_it(rng, form, geometry, channels):
    layer, clean, weight, y = layer_of(rng, geometry, channels)
    weight[::3, ..., 1] = weight[1::3, 0, ..., 1] = 0  # by which infinity gives NaN, and a mark 0
    graph = graph_of(layer, [clean, y])
    reference = get_backend("reference").compile(graph, 1, {})
    (usual,) = reference.run([clean, y])
    for wild in (np.inf, np.nan, 9.97e36, -1e20, -9999):
        x, pixels = clean.copy(), clean[0, ..., 0].size
        places = np.unravel_index(
            [0, pixels // 2, (pixels // 2 + 2) % pixels, pixels - 1], x.shape[1:-1]
        )
        x[(1, *places, 1)] = wild
        (expected,) = reference.run([x, y])
        with forcing(form):
            results = run_split(graph, [x, y]) + run_guarded(graph, [x, y], at_end=True)
        untouched = expected == usual
        for actual in results:
            assert np.abs(actual - usual)[untouched].max() <= 3e-6 * usual.max()
            finite = np.abs(expected[np.isfinite(expected)])
            np.testing.assert_allclose(actual, expected, 0, 3e-6 * finite.max())


def test_values_that_are_all_large_need_no_repair(rng):
    window = make_window("", (9, 9), 3, 1, 1)
    x, weight, _ = conv_operands(rng, window, 1, 16, 16)
    graph = graph_of(lambda x: x.apply(Conv(window), Constant(weight)), [x])
    with forcing("F(4,3)"):
        (small,), (large,) = (run_split(graph, [x * scale]) for scale in (1, 2**20))
    np.testing.assert_array_equal(large, small * 2**20)  # which a plain sum would round otherwise


@pytest.mark.parametrize(
    ("size", "channels", "kernel", "stride", "start"),
    [
        (56, (64, 64), 3, 1, "winograd F(4,3)"),
        (2, (128, 128), 3, 1, "direct"),
        (27, (32, 32), 5, 1, "winograd F(2,5)×F(4,5)"),
        (224, (3, 64), 7, 2, "copy, winograd"),
        (224, (3, 16), 3, 2, "copy, stem"),
    ],
)
def test_the_cost_model_takes_it_only_where_it_saves_work(
    rng, size, channels, kernel, stride, start
):
    window = make_window("", (size, size), kernel, stride, "same")
    x, weight, _ = conv_operands(rng, window, 1, *channels, batch=1)
    assert kernels_of(lambda x: x.apply(Conv(window), Constant(weight)), x).startswith(start)
