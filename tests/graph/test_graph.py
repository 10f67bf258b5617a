import tracemalloc

import numpy as np
import pytest

from cenote.graph import Constant, Graph, Input, fold, named
from cenote.ops.activation import Clip
from cenote.ops.arithmetic import Add, Mul, Neg
from cenote.ops.convolution import Conv
from cenote.spec import FLOAT32, Spec
from cenote.window import make_window


def test_a_graph_prints_one_line_a_node_and_leaves_dead_ones_out():
    x = Input(Spec((1, 8, 8, 3), FLOAT32), "image")
    with named("stem"):
        y = x.apply(
            Conv(make_window("", (8, 8), 3, 2, "same")), Constant(np.ones((4, 3, 3, 3), "f4"))
        )
    y.apply(Neg())
    assert str(Graph([x], [(y * 0.5).apply(Clip(0, 6))])).splitlines() == [
        "graph(%image: float32[1, 8, 8, 3]):",
        "  %0: float32[1, 4, 4, 4] = conv[3×3 stride 2×2 pad 0+1,0+1]"
        "(%image, float32[4, 3, 3, 3])  # stem",
        "  %1: float32[1, 4, 4, 4] = mul(%0, 0.5)",
        "  %2: float32[1, 4, 4, 4] = clip[low=0, high=6](%1)",
        "  return %2",
    ]


def test_constants_made_the_same_way_have_the_same_key():
    weight = np.ones(1000, "f4")
    first, second, copied = (fold(Neg(), [Constant(w)])[0] for w in (weight, weight, weight.copy()))
    assert first.key == second.key != copied.key


def test_a_long_chain_of_folds_needs_no_recursion():
    value = Constant(np.ones(1000, "f4"))
    for _ in range(5001):
        (value,) = fold(Neg(), [value])
    assert {value.key: 1}[value.key]
    np.testing.assert_array_equal(value.array(), -1)


@pytest.mark.parametrize("is_chain", [True, False])
def test_a_long_recipe_holds_few_arrays_at_a_time(is_chain):
    weight = total = Constant(np.ones(1 << 14, np.float32))
    one = Constant(np.ones((), np.float32))
    for _ in range(300):
        scaled = fold(Mul(), [total if is_chain else weight, one])[0]
        total = scaled if is_chain else fold(Add(), [total, scaled])[0]
    tracemalloc.start()
    try:
        assert total.array()[0] == (1 if is_chain else 301)
        assert tracemalloc.get_traced_memory()[1] < 8 * weight.spec.nbytes
    finally:
        tracemalloc.stop()
