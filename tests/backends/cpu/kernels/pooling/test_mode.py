import numpy as np
import pytest

from cenote.ops.pooling import ModePool
from cenote.selftest.drawing import awkward, few_labels, pick, random_array, random_pooling
from cenote.window import Axis
from tests.kernels import check

TIES = ["smallest", "largest", "first"]


def election(rng, window, axes, x, ties):
    ignore = [label.item() for label in rng.choice(x.ravel(), rng.integers(3))]
    return ModePool(window, axes, rng.random() < 0.5, ties, tuple(ignore))


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int64", "bool"])
def test_random_windows(rng, dtype):
    for ties in TIES:
        window, axes, shape = random_pooling(rng)
        x = few_labels(rng, shape, dtype)
        check(election(rng, window, axes, x, ties), x, exact=True)


@pytest.mark.parametrize(
    ("dtype", "shape", "axes", "geometry"),
    [
        ("uint8", (5, 301), (0, 1), (2, 2, 1, (0, 0), "ceil")),
        ("uint64", (3, 5, 39), (2, 1, 0), (2, 2, 1, (0, 0), "ceil")),
        ("int16", (4, 9, 70), (1, 0), (2, 2, 1, (0, 1))),
        ("bfloat16", (6, 50, 3), (0, 1), (3, 1, 1, (1, 1))),
        ("float64", (2, 12301), (1,), (4, 3, 2, (9, 9))),
    ],
)
def test_small_windows_on_rows_of_many_registers(rng, dtype, shape, axes, geometry):
    window = tuple(Axis.padded(shape[axis], *geometry) for axis in axes)
    x = few_labels(rng, shape, dtype)
    for ties in ("first", pick(rng, TIES[:2])):
        check(election(rng, window, axes, x, ties), x, exact=True)


@pytest.mark.parametrize(
    ("dtype", "ties"), [("int8", "first"), ("uint64", "first"), ("float32", "largest")]
)
def test_wide_windows_of_close_and_scattered_labels(rng, dtype, ties):
    """Every label twice makes all of them tie, and the hash table grow to its largest."""
    window = Axis.padded(280, 70, 70), Axis.padded(100, 38, 38, 1, (0, 40))
    noise, close = random_array(rng, (35, 100), dtype), rng.integers(0, 3, (70, 100))
    if noise.dtype.kind == "u":
        close = close.astype(dtype) + np.iinfo(dtype).max // 2
    blobs = few_labels(rng, (70, 5), dtype).repeat(20, 1)
    x = np.concatenate([noise, noise, close.astype(dtype), blobs, awkward(rng, (70, 100), dtype)])
    check(election(rng, window[::-1], (1, 0), x, ties), x, exact=True)
