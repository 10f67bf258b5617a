"""Each refusal is a ValueError that names the argument."""

import numpy as np
import pytest

import cenote

X = np.zeros((1, 4, 4, 2), np.float32)
Y, INDICES = np.zeros((1, 2, 2, 2), np.float32), np.zeros((1, 2, 2, 2), np.int64)


def refused(match, function, *args, **options):
    with pytest.raises(cenote.ArgumentError, match=match):
        function(*args, **{"device": "reference", **options})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("kernel", value) for value in (5, 0, -2, (2, 2, 2), (2,), 2.0, None, 10**30)),
        *(("stride", value) for value in (0, -1, (1,), True, 10**30)),
        *(("dilation", value) for value in (0, (1, 1, 1))),
        *(("padding", value) for value in (-1, "full", (1, 1, 1), ((1, 1, 1), 0), 10**9, 10**30)),
        *(("axes", value) for value in ((), (1, 1), (1, -3), 4, -5, 1.0, "1")),
        ("layout", "NCHW"),
        ("ceil_mode", "floor"),
        ("skip_nan", None),
        ("device", "tpu"),
        ("out", [0.0]),
        ("out", X),
        ("out", Y.astype(np.float64)),
        ("out", np.broadcast_to(Y, Y.shape)),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_window_arguments(name, value):
    for function in (cenote.max_pool, cenote.avg_pool2d, cenote.mode_pool):
        refused(name, function, X, **{"kernel": 2, name: value})


def test_arguments_of_one_function():
    for divisor in (0, 1.5, True, 10**30):
        refused("divisor", cenote.avg_pool, X, 2, divisor=divisor)
    for p in (0, -1, np.inf, np.nan, "2", 10**400):
        refused("p=", cenote.lp_pool, X, p, 2)
    for size in (0, -1, (1, 2, 3), 1.0, None, 10**9, 10**30):
        refused("output_size", cenote.adaptive_avg_pool, X, size)
    refused("out", cenote.max_pool, X, 2, return_indices=True, out=Y)
    refused("out", cenote.global_max_pool, X, out=np.zeros((1, 1, 1, 2), np.float32))
    refused("out", cenote.max_pool, INDICES, 1, return_indices=True, out=(INDICES, INDICES))
    refused("out", cenote.max_pool, cenote.Tensor(X), 2, out=Y)


def test_inputs():
    refused(r"axes=\(0, 1\)", cenote.max_pool, np.zeros((4, 4)), 2)
    refused(r"max_pool1d: x has shape .* \(N, L, C\)", cenote.max_pool1d, X, 2)
    refused("axes", cenote.max_pool2d, X, 2, axes=1)
    refused("nothing to pool", cenote.global_avg_pool, np.zeros((1, 0, 3)))
    for x in (X.astype(complex), "text", None):
        refused("x has type", cenote.max_pool, x, 2)


def test_results_too_large_for_memory():
    volume = np.zeros((1, 2, 2, 2, 1))
    refused("memory", cenote.max_pool, volume, 1, padding=60000)
    refused("memory", cenote.adaptive_max_pool, cenote.Tensor(volume), 60000)
    refused("memory", cenote.max_unpool, Y, INDICES, output_size=10**30)


@pytest.mark.parametrize("hold", [np.asarray, cenote.Tensor])
def test_unpooling(hold):
    y = hold(Y)
    for indices in (INDICES + 16, INDICES - 1, INDICES.astype(float), INDICES[:, :1], INDICES[0]):
        refused("indices", cenote.max_unpool, y, hold(indices), 2)
    refused("indices", cenote.max_unpool, y, (INDICES - 1).astype(np.uint64), 2)
    for size in (0, 6, (4, 4, 4), (2, 4, 4, 2)):
        refused("output_size", cenote.max_unpool, y, INDICES, 2, output_size=size)
    refused("kernel", cenote.max_unpool, y, INDICES)
    refused("padding", cenote.max_unpool, y, INDICES, 2, padding=2)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_a_sum_never_wraps(dtype):
    largest = np.iinfo(dtype).max
    fits, wraps = np.array([[largest - 1, 1], [largest, 1]], dtype)
    for _ in range(2):
        assert cenote.sum_pool(fits, 2, axes=0, device="reference").tolist() == [largest]
        refused("does not fit", cenote.sum_pool, wraps, 2, axes=0)
        refused("does not fit", cenote.sum_pool, cenote.Tensor(wraps), 2, axes=0)


@pytest.mark.parametrize("function", [cenote.global_max_pool, cenote.global_avg_pool])
def test_keepdims_is_a_bool(function):
    refused("keepdims", function, Y, keepdims="no")
