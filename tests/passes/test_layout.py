import pytest

from cenote.ops.movement import Transpose
from cenote.passes.layout import sink_transposes
from tests.kernels import check, graph_of, random_array


@pytest.mark.parametrize(
    ("shape", "order", "moves"),
    [
        ((2, 20, 12), (0, 2, 1), False),
        ((2, 60, 4), (0, 2, 1), True),
        ((2, 20, 4, 3), (0, 2, 3, 1), True),
    ],
)
def test_a_convolutions_pixels_become_tokens_without_a_transpose(rng, shape, order, moves):
    def tokens(x):
        return x.transpose((0, 3, 1, 2)).reshape(shape).transpose(order) + 1

    check(tokens, x := random_array(rng, (2, 3, 4, 20), "float32"), exact=True)
    nodes = sink_transposes(graph_of(tokens, [x])).nodes
    assert any(isinstance(node.op, Transpose) for node in nodes) == moves
