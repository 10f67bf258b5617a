import numpy as np
import pytest

from cenote.errors import ArgumentError
from cenote.graph import Constant, Graph, Input, Port, apply
from cenote.ops.indexing import Gather
from cenote.ops.movement import Concat
from cenote.ops.resize import Resize, ResizeGrad
from cenote.runtime import eager
from cenote.runtime.planner import Planner
from cenote.spec import FLOAT32, Spec
from tests.kernels import check, random_array


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_random_axes(target, rng, mode):
    for _ in range(8):
        x = random_array(rng, tuple(map(int, rng.choice([1, 3, 10, 19], 4))))
        axes = [int(axis) for axis in rng.permutation(4)[: rng.integers(1, 3)]]
        op = Resize.upsampling(
            x.shape, axes, [int(n) for n in rng.integers(1, 40, len(axes))], mode
        )
        (y,) = check(op, x, exact=mode == "nearest")
        check(ResizeGrad(op.samplings, op.axes), y)


@pytest.mark.parametrize(
    ("mode", "dtype"), [("nearest", "uint8"), ("linear", "float16"), ("linear", "float64")]
)
def test_resizing_into_a_concatenation(rng, mode, dtype):
    for channels in (1, 5):
        x, skip = (random_array(rng, (2, n, n, channels), dtype) for n in (4, 8))
        op = Resize.upsampling(x.shape, (1, 2), (8, 8), mode)
        check(lambda x, skip, op=op: apply(Concat(3), x.apply(op), skip), x, skip)


def test_gathering_at_known_positions(target, rng):
    x = random_array(rng, (5, 7, 21))
    for axis in range(3):
        for indices in (np.array(-2), rng.integers(-5, 5, (3, 9))):
            check(lambda x, a=axis, i=indices: x.apply(Gather(a), Constant(i)), x, exact=True)


def test_a_bad_index_raises():
    with pytest.raises(ArgumentError, match="index 3 is outside axis 0"):
        eager.run(Gather(0), np.zeros(3, "f4"), np.array([3]))


@pytest.mark.parametrize(
    ("mode", "corners"), [("nearest", 0), ("linear", 0), ("linear", 1), ("cubic", 0)]
)
def test_a_gradients_tables_are_computed_for_any_size(rng, mode, corners):
    class Source:
        inputs = tuple(Port(name, (f"{name} size", 3), FLOAT32) for name in ("x", "dy"))
        example = None

        def graph(self, specs):
            x, dy = map(Input, specs)
            op = Resize.upsampling(x.shape, [0], dy.shape[:1], mode, align_corners=corners)
            return Graph([x, dy], op.gradient(dy, dy, x))

    planner = Planner(Source(), "cpu")
    assert not any(
        "only" in line or "size = " in line
        for line in planner.conditions((Spec((20, 3), FLOAT32), Spec((30, 3), FLOAT32)), 1)
    )
    for sizes in rng.integers(2, 50, (40, 2)).tolist():
        x, dy = (random_array(rng, (size, 3)) for size in sizes)
        op = Source().graph([Spec.of(x), Spec.of(dy)]).nodes[0].op
        np.testing.assert_allclose(planner.run([x, dy], 1)[0], op.reference(dy), atol=1e-4)
