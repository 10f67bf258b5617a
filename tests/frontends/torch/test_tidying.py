import numpy as np

from cenote.frontends.torch.tidying import graph_of
from cenote.graph import Constant, Input
from cenote.ops.movement import Transpose
from cenote.spec import Spec


def evaluate(graph, x):
    arrays = {graph.inputs[0]: x}
    for node in graph.nodes:
        operands = [v.array() if isinstance(v, Constant) else arrays[v] for v in node.inputs]
        arrays.update(zip(node.outputs, node.op.evaluate(operands), strict=True))
    return arrays[graph.outputs[0]]


def regrouped(rng, shape):
    """Its prime factors in other groups, mostly in the same order, with axes of size 1 between."""
    factors = [p for n in shape for p in {1: [], 4: [2, 2], 6: [2, 3]}.get(n, [n])]
    factors = rng.permutation(factors) if rng.random() < 0.2 else factors
    cuts = np.sort(rng.integers(len(factors) + 1, size=rng.integers(5)))
    return tuple(int(np.prod(part)) for part in np.split(factors, cuts))


def test_any_transposes_and_reshapes_keep_their_meaning(rng):
    for _ in range(300):
        x = expected = rng.random(rng.choice([1, 2, 3, 4, 6], rng.integers(1, 5)))
        y = source = Input(Spec.of(x))
        for _ in range(3):
            order = rng.permutation(y.ndim).tolist()
            shape = regrouped(rng, y.transpose(order).shape)
            y, expected = (v.transpose(order).reshape(shape) + 1 for v in (y, expected))
        np.testing.assert_array_equal(evaluate(graph_of([source], [y]), x), expected, strict=True)


def test_a_channel_shuffle_leaves_the_channels_last():
    x = Input(Spec((2, 5, 7, 6), np.dtype("f4")))
    halves = x.transpose((0, 3, 1, 2)).reshape((2, 2, 3, 5, 7))
    y = halves.transpose((0, 2, 1, 3, 4)).reshape((2, 6, 5, 7)).transpose((0, 2, 3, 1))
    moves = [node.op for node in graph_of([x], [y]).nodes if isinstance(node.op, Transpose)]
    assert moves == [Transpose((0, 1, 2, 4, 3))]
