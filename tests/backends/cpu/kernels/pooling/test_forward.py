import numpy as np
import pytest

from cenote.backends.cpu.backend import lower
from cenote.backends.cpu.target import NEON
from cenote.graph import apply_all
from cenote.ops.movement import Broadcast, Concat, Slice
from cenote.ops.pooling import (
    AvgPool,
    MaxPool,
    MaxPoolWithIndices,
    MinPool,
    RoundedAvgPool,
    SumPool,
)
from cenote.ops.reduction import extreme
from cenote.selftest.cases import graph_of
from cenote.selftest.drawing import awkward, laid_out, random_pooling, square
from cenote.spec import ALL_DTYPES
from cenote.window import Axis
from tests.kernels import assembly, check, random_array, run_split, sources_for


def test_random_selections(rng):
    for _ in range(30):
        window, axes, shape = random_pooling(rng)
        kind = rng.choice([MaxPool, MinPool, MaxPoolWithIndices])
        check(kind(window, axes, bool(rng.random() < 0.3)), awkward(rng, shape), exact=True)


def test_random_averages(rng):
    for _ in range(30):
        window, axes, shape = random_pooling(rng)
        count_padding, skip_nan, empty_nan = map(bool, rng.random(3) < 0.4)
        divisor = rng.choice([None, None, None, -3])
        x = random_array(rng, shape)
        x[rng.random(shape) < 0.02] = np.nan
        check(AvgPool(window, axes, count_padding, divisor, skip_nan, empty_nan), x)


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_every_dtype(rng, dtype):
    for kind in (MinPool, MaxPoolWithIndices, SumPool, AvgPool):
        window, axes, shape = random_pooling(rng)
        check(kind(window, axes), random_array(rng, shape, dtype))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "uint32", "uint64", "bool"])
def test_rounded_means(rng, dtype):
    halving, brimming = square((6, 150), 2, 2, 0), (Axis.padded(8, 8), Axis.padded(64, 16, 16))
    wide = square((6, 7, 9), 5, 1, 2) if dtype[0] == "u" else (Axis.whole(70), Axis.whole(70))
    for window, axes, shape in [random_pooling(rng), *map(laid_out, (halving, wide), (1, 9))]:
        # 64-bit integers are summed in float64, where large ones depend on the order.
        x = random_array(rng, shape, dtype.replace("64", "32")).astype(dtype)
        check(RoundedAvgPool(window, axes, rng.random() < 0.5), x)
    for value in (extreme(np.dtype(dtype), largest=largest) for largest in (False, True)):
        check(RoundedAvgPool(brimming, (0, 1)), np.full((8, 64), value, dtype))


@pytest.mark.parametrize(
    ("dtype", "across", "width"),
    [
        ("uint8", [(5, 2, 2)], 128),
        ("int8", [(7, 3, 1, 2)], 16_601),
        ("uint16", [(4, 2, 2), (5, 2, 2)], 75),
        ("int16", [], 8_200),
    ],
)
def test_means_that_halve_a_row(target, rng, dtype, across, width):
    window = tuple(Axis.padded(*axis) for axis in (*across, (width, 2, 2)))
    op, limits = RoundedAvgPool(window, tuple(range(1, len(window) + 1))), np.iinfo(dtype)
    x = rng.integers(limits.min, limits.max, (2, *op.sizes), dtype, endpoint=True)
    x[0, ..., :2], x[0, ..., 2:4] = limits.min, limits.max
    assert "halving" in str(lower(graph_of(op, [x]), 1, {}).calls[0].kernel)
    assert assembly(*sources_for(op, [x]), NEON)
    check(op, x, exact=True)


@pytest.mark.parametrize("kernel", [17, 97])
def test_a_rolling_window(target, rng, kernel):
    for pads, size in [((0, 0), 3 * kernel + 5), ((kernel + 20, 7), 5001), ((0, 0), kernel + 1)]:
        window, x = (Axis.padded(size, kernel, 1, 1, pads),), random_array(rng, (2, size), "f8")
        x[0, size // 2] = np.nan
        check(AvgPool(window, (1,), count_padding=False, skip_nan=size > 5000), x)
        check(MaxPool(window, (1,)), x.astype("float32"), exact=True)


def test_a_long_rolling_sum_of_float32_does_not_drift(rng):
    x = 1000 + random_array(rng, (50_000,))
    (y,) = run_split(graph_of(AvgPool((Axis.padded(len(x), 40_000),), (0,)), [x]), [x])
    totals = np.cumsum([0, *x], dtype="float64")
    np.testing.assert_allclose(y, (totals[40_000:] - totals[:-40_000]) / 40_000, 2e-7)


def test_pixels_that_repeat_or_run_backwards(rng):
    pool, x = MaxPool(square((1, 9), 3, 2, 1), (1, 2)), random_array(rng, (1, 1, 9, 16))
    backwards = Slice.along(x.shape, 2, range(8, -1, -1))
    check(lambda x: x.apply(backwards).apply(pool), x)
    check(lambda x: x.apply(Broadcast((1, 1, 9, 16))).apply(pool), x[:, :, :1])


LAYERS = {
    "strided": square((21, 75), 3, 2, 1, "ceil"),
    "pyramid": square((20, 20), 13, 1, 6),
    "wide": square((45, 50), 19, 1, 9),
    "volume": square((6, 7, 9), 5, 1, 2),
    "global": (Axis.whole(7), Axis.whole(7)),
}


@pytest.mark.parametrize("channels", [1, 37])
@pytest.mark.parametrize("layer", LAYERS)
def test_each_kernel_on_each_target(target, rng, layer, channels):
    window, axes, shape = laid_out(LAYERS[layer], channels, 9 if channels == 1 else 1)
    for nans in (0, 0.002):
        check(MaxPool(window, axes), awkward(rng, shape, nans=nans), exact=True)
    check(AvgPool(window, axes, count_padding=False), random_array(rng, shape))


@pytest.mark.parametrize("layer", LAYERS)
def test_compiles_for_neon(layer):
    window, axes, shape = laid_out(LAYERS[layer], 1)
    for source in sources_for(MaxPool(window, axes), [np.zeros(shape, "f4")]):
        assert "fmax" in assembly(source, NEON)


@pytest.mark.parametrize("channels", [1, 9])
@pytest.mark.parametrize("kind", [MaxPool, MaxPoolWithIndices, AvgPool, SumPool])
def test_global_pooling_of_large_planes(rng, kind, channels):
    window, axes, shape = laid_out((Axis.whole(90), Axis.whole(70)), channels)
    check(kind(window, axes), random_array(rng, shape) + np.float32(3))


@pytest.mark.parametrize("layer", LAYERS)
def test_pitched_input_and_output(rng, layer):
    window, axes, shape = laid_out(LAYERS[layer], 40)

    def both(x):
        part = apply_all(Slice((*map(range, shape[:-1]), range(3, 37))), x)[0]
        pooled = [apply_all(kind(window, axes), part)[0] for kind in (MaxPool, AvgPool)]
        return apply_all(Concat(len(shape) - 1), *pooled)

    check(both, random_array(rng, shape))


@pytest.mark.parametrize("kernel", [3, 17])
@pytest.mark.parametrize(("sizes", "channels"), [((5000,), 1), ((150, 2300), 1), ((150, 160), 8)])
def test_work_cut_into_many_tiles(rng, sizes, channels, kernel):
    window, axes, shape = laid_out(square(sizes, kernel, 1, kernel // 2), channels, 1)
    check(MaxPool(window, axes), awkward(rng, shape, nans=1e-5), exact=True)
    check(AvgPool(window, axes, count_padding=False), random_array(rng, shape))
