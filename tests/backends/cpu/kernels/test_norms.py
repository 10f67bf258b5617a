import numpy as np
import pytest

from cenote.backends.cpu.backend import lower
from cenote.ops.activation import Silu
from cenote.ops.arithmetic import Sqrt
from cenote.ops.group_norm import GroupNorm, GroupNormGrad
from cenote.ops.layer_norm import LayerNorm, LayerNormGrad
from cenote.ops.normalization import Moments
from tests.kernels import check, graph_of, random_array, run_split


def operands(rng, shape):
    """Two tensors whose channels differ in mean, and two vectors."""
    x, dy = random_array(rng, (2, *shape), "float32")
    scale, bias = random_array(rng, (2, shape[-1]), "float32")
    return x + bias, dy + 1, scale, bias


def ops_of(what, *arrays):
    return [type(node.op) for node, _ in lower(graph_of(what, arrays), 1, {}).steps]


@pytest.mark.parametrize("shape", [(17,), (67, 5), (2, 3, 64), (3, 4099), (0, 5)])
def test_layer_norm(rng, shape):
    x, dy, scale, bias = operands(rng, shape)
    check(LayerNorm(), x, scale, bias)
    check(LayerNormGrad(), dy, x, scale)


@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        ((3, 1, 40), 2),
        ((1, 23, 23, 18), 9),
        ((2, 131, 130), 1),
        ((3, 600, 17), 17),
        ((2, 0, 20), 2),
    ],
)
def test_group_norm(rng, shape, groups):
    x, dy, scale, bias = operands(rng, shape)
    _, *statistics = check(GroupNorm(groups), x, scale, bias)
    check(GroupNormGrad(groups), dy, x, scale, *statistics)


def test_a_channels_moments_keep_their_digits_and_their_infinities(rng):
    x = random_array(rng, (1, 1500, 20), "float32") + 30_000
    x[0, 0, 1], x[0, 700, 2], x[0, 700, 3], x[..., 4] = 0, np.inf, np.nan, 0.1
    actual, expected = run_split(graph_of(Moments((1,)), [x]), [x]), Moments((1,)).evaluate([x])
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def by_moments(x, scale, bias):
    mean, variance = x.apply_all(Moments((1,)))
    return (x - mean) * (1 / (variance + 1e-3).apply(Sqrt())) * scale + bias


def by_means(x, scale, bias):
    """As exporters wrote it before ONNX had the op, and as ConvNeXt does on channels first."""
    x = x.transpose((1, 0))
    variance = ((x - (mean := x.mean([0]))) ** 2).mean([0])
    y = scale.reshape((20, 1)) * ((x - mean) / (1e-3 + variance) ** 0.5)
    return y.transpose((1, 0))


@pytest.mark.parametrize("spelling", [by_moments, by_means])
def test_a_layer_norm_is_found_in_its_parts(rng, spelling):
    x, _, scale, bias = operands(rng, (7, 20))
    check(spelling, x, scale, bias)
    assert LayerNorm in (ops := ops_of(spelling, x, scale, bias))
    assert len({op.__name__ for op in ops} - {"Reshape", "Transpose"}) == 1


@pytest.mark.parametrize(
    "other",
    [
        lambda x, y: (x - y.mean([1])) / ((x * x).mean([1]) + 1).apply(Sqrt()),
        lambda x, y: (x - x.mean([1])) / (y.apply_all(Moments((1,)))[1] + 1).apply(Sqrt()),
        lambda x, y: (x - x.mean([0])) / (x.apply_all(Moments((0,)))[1] + 1).apply(Sqrt()),
        lambda x, y: (x - x.mean([1])) * (2 / (x.apply_all(Moments((1,)))[1] + 1).apply(Sqrt())),
        lambda x, y: (x - x.mean([1])) / (x.apply_all(Moments((1,)))[0] + 9).apply(Sqrt()),
    ],
)
def test_what_only_resembles_one_is_left(rng, other):
    assert LayerNorm not in ops_of(other, *operands(rng, (7, 20))[:2])


def test_a_group_norm_shares_its_last_pass_with_an_activation(rng):
    def block(x, scale, bias):
        return x.apply_all(GroupNorm(4), scale, bias)[0].apply(Silu())

    x, _, *vectors = operands(rng, (1, 9, 9, 20))
    check(block, x, *vectors)
    steps = lower(graph_of(block, [x, *vectors]), 1, {}).steps
    assert sum(node.outputs[0].shape == x.shape for node, _ in steps) == 1
