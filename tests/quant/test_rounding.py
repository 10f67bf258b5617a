import numpy as np
import pytest

import cenote
from cenote.graph import Constant, Input, Node
from cenote.ops.convolution import Conv
from cenote.quant.rounding import rounded
from cenote.quant.weights import quantize_weights
from cenote.spec import FLOAT32, Spec
from cenote.window import make_window


def layer_of(weight, groups=1):
    conv = Conv(make_window("conv", (12, 12), weight.shape[1:3], 1, 0, 1), groups)
    x = Input(Spec((1, 12, 12, weight.shape[-1] * groups), FLOAT32))
    return Node(conv, [x, Constant(weight.astype(FLOAT32))])


def smooth_codes(rng, channels):
    """Alike between neighbours and between channels, as a network's are."""
    x = rng.standard_normal((16, 12, 12, 4)).cumsum(1).cumsum(2)
    x = x @ rng.standard_normal((4, channels))
    return (128 + 100 * x / np.abs(x).max()).astype(np.uint8)


@pytest.mark.parametrize(("shape", "groups"), [((1, 1, 70), 1), ((3, 3, 3), 1), ((3, 3, 1), 24)])
def test_errors_cancel_on_unseen_inputs(rng, shape, groups):
    weight, x = rng.standard_normal((24, *shape)), smooth_codes(rng, shape[-1] * groups)
    layer = layer_of(weight, groups)
    nearest = quantize_weights(layer, 1)

    def noise(weights):
        errors = (weights.codes.T * weights.scales).T - weight
        return cenote.conv(x[8:] - 128.0, errors, groups=groups, device="reference").var()

    assert noise(rounded(layer, nearest, np.split(x[:8], 8), 128)) < noise(nearest) / 2


@pytest.mark.parametrize("channels", [3, 34])
def test_no_pair_passes_the_limit_though_all_lie_at_it(rng, channels):
    layer = layer_of(
        rng.uniform(0.99, 1, (32, 3, 3, channels)) * rng.choice([-1, 1], (32, 1, 1, 1))
    )
    weights = rounded(
        layer, quantize_weights(layer, 1), np.split(smooth_codes(rng, channels), 16), 128
    )
    rows, step = weights.codes.reshape(32, -1).astype(int), 2 - channels % 2
    assert np.abs(rows[:, :-1:step] + rows[:, 1::step]).max() == 128


def test_errors_cancel_on_the_inputs_mean_too(rng):
    """The bias undoes only the samples' own share of it."""
    weight, mean = rng.standard_normal((24, 1, 1, 70)), rng.integers(50, 200, 70)
    x = (mean + rng.integers(-9, 9, (8, 12, 12, 70))).astype(np.uint8)
    layer = layer_of(weight)
    nearest = quantize_weights(layer, 1)
    both = nearest, rounded(layer, nearest, np.split(x, 8), 0)
    before, after = (np.std(((w.codes.T * w.scales).T - weight) @ mean) for w in both)
    assert after < before / 4
