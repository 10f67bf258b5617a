import numpy as np
import pytest

from cenote.errors import ArgumentError
from cenote.graph import Constant, apply
from cenote.ops.indexing import Gather
from cenote.ops.movement import Concat
from cenote.ops.resize import Resize, ResizeGrad
from cenote.runtime import eager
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
