"""Sizes are data, so that a new one compiles no shader."""

import numpy as np

import cenote
from cenote import nn
from cenote.backends.gpu import sizes
from cenote.selftest.checking import difference
from cenote.selftest.drawing import random_array


def test_a_new_size_compiles_no_shader(rng, counts):
    cenote.manual_seed(0)
    layers = nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.Hardswish(),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.MaxPool2d(3, 2, 1),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.AdaptiveAvgPool2d(3),
    )

    def network(x):
        return layers(x).mean((1, 2))

    first = random_array(rng, (2, 37, 41, 3))
    model, reference = (cenote.compile(network, first, device) for device in ("gpu", "reference"))
    model(first)
    counts.clear()
    for shape in ((3, 40, 50), (2, 51, 31), (4, 29, 64)):
        x = random_array(rng, (*shape, 3))
        assert difference(model(x), reference(x)) < 1e-5
    assert counts["submissions"] == 3
    assert counts["pipelines"] == 0


def test_division_by_a_multiplier_is_exact(rng):
    edges = [2**bits + offset for bits in range(1, 31) for offset in (-1, 0, 1)]
    for value in (*edges, 2**31 - 1, *rng.integers(1, 2**31, 200).tolist()):
        _, (_, _, multiplier, shift) = sizes.extract(sizes.divisor("by", value), 0)
        last = (2**31 - 1) // value * value
        dividends = np.array([0, value - 1, value, last - 1, last, 2**31 - 1], np.uint64)
        quotients = 2 * dividends * multiplier >> 32 >> shift
        np.testing.assert_array_equal(quotients, dividends // value)
