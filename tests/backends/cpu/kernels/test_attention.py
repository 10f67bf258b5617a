import numpy as np
import pytest

from cenote.backends.cpu.backend import lower
from cenote.ops.attention import Attention
from cenote.ops.linear import MatMul
from cenote.ops.softmax import LogSoftmax, Softmax
from tests.kernels import check, graph_of, random_array


def arrays(rng, *shapes):
    return [random_array(rng, shape, "float32") for shape in shapes]


@pytest.mark.parametrize(
    ("queries", "keys", "depth", "channels"), [(1, 1, 1, 1), (64, 96, 6, 12), (147, 197, 13, 7)]
)
def test_any_sizes(rng, queries, keys, depth, channels):
    shapes = (2, queries, depth), (1, depth, keys), (2, keys, channels)
    check(Attention(0.7), *arrays(rng, *shapes))


def test_masks_that_hide_whole_runs_of_keys_or_all(rng):
    q, k, v, bias = arrays(rng, (2, 70, 8), (2, 8, 200), (2, 200, 5), (70, 200))
    bias[3], bias[5, :150], bias[6, 7] = -np.inf, -np.inf, np.nan
    padding = np.where(np.arange(200) < [[[100]], [[0]]], np.finfo("f4").min, 0).astype("f4")
    (y,) = check(Attention(), q, k, v, bias, padding)
    assert np.isnan(y).any((0, 2)).nonzero()[0].tolist() == [3, 6]


def attend(scores, v, kind=Softmax):
    return scores.apply(kind(scores.ndim - 1)).apply(MatMul(), v)


def swin(q, k, v, bias, mask):
    scores = (q * 0.5).apply(MatMul(), k / 2) + bias
    return attend((mask + scores.reshape((2, 3, 2, 13, 9))).reshape(scores.shape), v)


def ops_of(what, inputs):
    return [type(node.op) for node, _ in lower(graph_of(what, inputs), 1, {}).steps]


SHAPES = (6, 2, 13, 4), (6, 2, 4, 9), (6, 2, 9, 5), (1, 2, 13, 9), (3, 1, 13, 9)


@pytest.mark.parametrize(
    "spelling", [swin, lambda q, k, v, bias, _: attend(q.apply(MatMul(), k) / 3 + bias, v)]
)
def test_it_is_found_in_its_parts(rng, spelling):
    inputs = arrays(rng, *SHAPES)
    check(spelling, *inputs)
    assert {op.__name__ for op in ops_of(spelling, inputs)} - {"Reshape"} == {"Attention"}


@pytest.mark.parametrize(
    "other",
    [
        lambda q, k, v, bias, _: attend(q.apply(MatMul(), k), v, LogSoftmax),
        lambda q, k, v, bias, _: attend((q.apply(MatMul(), k) + bias) * 2, v),
        lambda q, k, v, bias, _: attend(2 / q.apply(MatMul(), k), v),
        lambda q, k, v, bias, _: q.apply(MatMul(), k).apply(Softmax(2)).apply(MatMul(), v),
        lambda q, k, v, bias, _: [attend(scores := q.apply(MatMul(), k), v), scores],
        lambda q, k, v, bias, _: attend(
            (q.apply(MatMul(), k) + bias).reshape((2, 6, 13, 9)), v.reshape((2, 6, 9, 5))
        ),
    ],
)
def test_what_only_resembles_it_is_left(rng, other):
    assert Attention not in ops_of(other, arrays(rng, *SHAPES))
