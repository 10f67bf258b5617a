import numpy as np

from cenote.quant.calibration import Moments
from cenote.quant.correction import _corrected
from cenote.quant.weights import Weights


def moments_of(samples):
    moments = Moments()
    for x in samples:
        moments.add(x.mean(0), x.var(0))
    return moments


def test_moments_span_the_samples(rng):
    x = 1e4 + rng.standard_normal((5, 1, 3)) + rng.standard_normal((5, 7, 3))
    np.testing.assert_allclose(moments_of(x).mean, x.mean((0, 1)))
    np.testing.assert_allclose(moments_of(x).variance, x.var((0, 1)))


def corrected(rng, change):
    bias, sums = rng.standard_normal(16), 1 + rng.standard_normal((4, 9, 16))
    weights = Weights(np.ones((16, 4), np.int8), np.ones(16, np.float32), bias)
    found = _corrected(
        weights, moments_of(bias + sums), moments_of(bias + change(sums)), np.ones(())
    )
    return found.scales, found.bias - bias


def test_a_weaker_input_changes_the_scales_and_not_the_bias(rng):
    scales, shift = corrected(rng, lambda sums: sums / 1.02)
    np.testing.assert_allclose(scales, np.full(16, 1.02, np.float32), strict=True)
    np.testing.assert_allclose(shift, 0, atol=1e-12)


def test_a_shifted_input_changes_the_bias_and_not_the_scales(rng):
    """Taken for a gain, it made PaddleOCR's GELU layers ever weaker, until no line was read."""
    scales, shift = corrected(rng, lambda sums: sums + 0.04)
    np.testing.assert_array_equal(scales, 1)
    np.testing.assert_allclose(shift, -0.04)
