import numpy as np
import pytest

from cenote.backends import get_backend
from cenote.graph import apply
from cenote.ops.activation import Relu
from cenote.ops.movement import Concat, Embed, Pad, Slice, Transpose
from cenote.selftest.drawing import random_ranges, random_shape
from tests.kernels import check, graph_of, random_array


@pytest.mark.parametrize("dtype", ["float32", "uint8", "float64"])
def test_transposes(target, rng, dtype):
    for _ in range(8):
        x = random_array(rng, random_shape(rng), dtype)
        check(Transpose(tuple(map(int, rng.permutation(x.ndim)))), x, exact=True)
    for shape in [(2, 3, 4099), (2, 4099, 3), (1, 70, 131)]:
        check(Transpose((0, 2, 1)), random_array(rng, shape, dtype), exact=True)


def test_slices_and_their_adjoints(target, rng):
    for _ in range(20):
        x = random_array(rng, random_shape(rng, (1, 3, 40))[:3])
        ranges = random_ranges(rng, x.shape)
        (part,) = check(Slice(ranges), x, exact=True)
        check(Embed(ranges, x.shape), part, exact=True)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads(rng, mode):
    for _ in range(12):
        x = random_array(rng, random_shape(rng, (1, 2, 5, 18))[:3])
        pads = tuple(tuple(map(int, rng.choice([0, 0, 1, 2, 7], 2))) for _ in x.shape)
        check(Pad(pads, mode, -1.5), x, exact=True)


def test_random_chains_of_views_and_concatenations(rng):
    def grow(x, seed):
        rng, values = np.random.default_rng(seed), [x]
        for _ in range(7):
            x = values[rng.integers(len(values))]
            axis = int(rng.integers(x.ndim))
            mates = [
                v
                for v in values
                if v.shape[:axis] + v.shape[axis + 1 :] == x.shape[:axis] + x.shape[axis + 1 :]
                and v.ndim == x.ndim
            ]
            choices = [
                x.apply(Relu()) + 1,
                x.transpose(tuple(map(int, rng.permutation(x.ndim)))),
                x.reshape(x.shape[::-1]),
                x.apply(Slice(random_ranges(rng, x.shape))),
                *[
                    apply(Concat(axis), *(mates[i] for i in rng.integers(len(mates), size=n)))
                    for n in (2, 3)
                ],
            ]
            values.append(choices[rng.integers(len(choices))])
        return [values[i] for i in (-1, -2, rng.integers(len(values)))]

    for seed in range(120):
        check(lambda x, seed=seed: grow(x, seed), random_array(rng, (2, 3, 5)), exact=True)


def test_growing_concatenations_copy_nothing(rng):
    def dense_block(x):
        parts = [x + 1]
        for _ in range(3):
            joined = apply(Concat(2), *parts)
            parts.append(joined.apply(Slice.along(joined.shape, 2, range(2, 6))) * 2)
        return apply(Concat(2), *parts)

    x = random_array(rng, (2, 5, 8))
    check(dense_block, x, exact=True)
    steps = get_backend("cpu").compile(graph_of(dense_block, [x]), 1, {}).steps
    assert {step.kernel for step in steps if step.op.startswith(("concat", "slice"))} == {"view"}


@pytest.mark.parametrize("swapped", [False, True])
def test_halves_that_are_joined_again_in_order_are_written_in_place(rng, swapped):
    def block(x):
        y = x + 1
        a, b = (y.apply(Slice.along(y.shape, 2, range(n, n + 4))) for n in (0, 4))
        return apply(Concat(2), *((b, a) if swapped else (a, b)), b * 2)

    x = random_array(rng, (2, 5, 8))
    check(block, x, exact=True)
    steps = get_backend("cpu").compile(graph_of(block, [x]), 1, {}).steps
    assert ("copy" in [step.kernel for step in steps]) == swapped


def test_empty_arrays():
    empty, full = np.zeros((0, 3), "f4"), np.ones((2, 3), "f4")
    check(lambda a, b: [apply(Concat(0), a + 1, b), a.transpose((1, 0))], empty, full, exact=True)
    check(Pad(((1, 1), (0, 0)), value=2), empty, exact=True)


@pytest.mark.parametrize("mode", ["reflect", "wrap", "edge"])
def test_pads_far_wider_than_the_array(rng, mode):
    for size, pads in [(1, (9, 30)), (2, (0, 17)), (4, (41, 6)), (5, (23, 100))]:
        x = rng.standard_normal((3, size), np.float32)
        op = Pad(((7, 1), pads), mode)
        check(op, x, exact=True)
        cells = [np.broadcast_to(source, len(target)) for target, source in op.runs(1, size)]
        np.testing.assert_array_equal(np.concatenate(cells), np.pad(np.arange(size), pads, mode))
