"""The paths that only large, empty or oddly placed operands take."""

import numpy as np
import pytest

from cenote.backends import get_backend
from cenote.backends.gpu import executable
from cenote.backends.gpu.kernels import convolution, product
from cenote.errors import ArgumentError, UnsupportedError
from cenote.graph import Constant
from cenote.ops import pooling
from cenote.ops.activation import HardSwish, Relu
from cenote.ops.arithmetic import Div, Mod
from cenote.ops.convolution import Conv, ConvTranspose, ConvWeightGrad
from cenote.ops.indexing import Gather, TopK
from cenote.ops.linear import Linear, MatMul
from cenote.ops.movement import Slice, Transpose
from cenote.ops.quantized import ConvInteger
from cenote.ops.random import Uniform
from cenote.ops.reduction import Max, Mean, Sum
from cenote.ops.resize import Resize
from cenote.ops.trigonometry import Atan, Cos, Sin
from cenote.selftest.cases.table import case
from cenote.selftest.checking import check_case
from cenote.selftest.drawing import awkward, conv_operands, random_array, square
from cenote.window import Axis


def compiled(subject, *arrays):
    return get_backend("gpu").compile(case(subject, *arrays).graph, 1, {})


def check(subject, *arrays, exact=False):
    """Compares with the reference, and returns the labels of the dispatches."""
    outcome = check_case(case(subject, *arrays, exact=exact), "gpu")
    assert outcome.passed, outcome
    return [dispatch.label for dispatch in compiled(subject, *arrays)._dispatches]


@pytest.mark.parametrize(("outputs", "tile"), [(60, "64×64"), (28, "128×32"), (12, "128×16")])
def test_the_largest_tiles(rng, monkeypatch, outputs, tile):
    monkeypatch.setattr(product, "ENOUGH_GROUPS", 1)
    window = square((9, 11), 3, 1, 1)
    x, weight, _ = conv_operands(rng, window, 1, 8, outputs)
    assert f"product {tile}" in check(Conv(window), x, weight)


def test_a_long_sum_is_split_before_the_epilogue(rng):
    x, weight, bias = (random_array(rng, shape) for shape in ((9, 1100), (12, 1100), (12,)))
    labels = check(lambda x, w, b: x.apply(Linear(), w, b).apply(Relu()), x, weight, bias)
    assert labels[-1] == "reduce"


def test_depthwise_in_blocks_of_pixels_is_one_shader_for_any_tail(rng, monkeypatch):
    monkeypatch.setattr(convolution, "ENOUGH_THREADS", 1)
    sources = set()
    for sizes in ((6, 10), (5, 5), (5, 6), (5, 7)):
        window = square(sizes, 3, 1, 1)
        x, weight = random_array(rng, (1, *sizes, 8)), random_array(rng, (8, 3, 3, 1))
        sources.add(compiled(Conv(window, 8), x, weight).steps[0].source)
        check(Conv(window, 8), x, weight)
    (source,) = sources
    assert "sums3" in source


@pytest.mark.parametrize(("dtype", "packs"), [("int8", True), ("uint8", True), ("uint8", False)])
def test_packed_codes_in_groups_and_at_an_odd_offset(rng, device, monkeypatch, dtype, packs):
    monkeypatch.setattr(device, "has_packed_dots", packs)
    window = square((5, 6), 3, 1, 1)
    x, weight = random_array(rng, (2, 5, 6, 17), dtype), random_array(rng, (8, 3, 3, 8), "int8")
    constants = map(Constant, (weight, np.arange(8, dtype=np.int32), np.array(77, dtype)))
    operands, channels = list(constants), Slice.along(x.shape, 3, range(1, 17))

    def layer(x):
        return x.apply(channels).apply(ConvInteger(Conv(window, 2)), *operands)

    assert ("dot4I8Packed" in compiled(layer, x).steps[-1].source) == packs
    check(layer, x)


@pytest.mark.parametrize(("shape", "axes"), [((300_000,), (0,)), ((20_001, 36), (0,))])
def test_a_long_reduction_takes_two_passes(rng, shape, axes):
    x = random_array(rng, shape) + 1
    assert check(Mean(axes), x) == ["reduce", "reduce"]


def test_wide_windows_go_an_axis_at_a_time(rng):
    window, x = square((20, 23), 9, 2, 4), awkward(rng, (2, 20, 23, 4), nans=0.003)
    for skip_nan in (False, True):
        assert check(pooling.MaxPool(window, (1, 2), skip_nan), x, exact=True) == ["select"] * 2
    average = pooling.AvgPool(window, (1, 2), count_padding=False)
    assert check(average, random_array(rng, x.shape)) == ["sum"] * 2


def test_more_workgroups_than_a_command_holds(rng, monkeypatch):
    monkeypatch.setattr(executable, "MAX_GROUPS", 4)
    x = random_array(rng, (701, 7))
    assert list(map(len, compiled(HardSwish(), x)._pieces[0])) == [4] * 9 + [3]
    check(HardSwish(), x)
    check(Sum((1,)), x)
    check(MatMul(), x, random_array(rng, (7, 12)))


@pytest.mark.parametrize("largest", [True, False])
def test_top_k_by_merging(rng, largest):
    for size, k in ((1, 1), (32, 32), (33, 5), (97, 97), (300, 40), (1025, 3)):
        x = np.round(awkward(rng, (2, size, 3), nans=0.02))  # with many ties
        check(TopK(1, k, largest), x, exact=True)


def test_top_k_of_ascending_values_is_not_quadratic():
    x = np.arange(100_000, dtype=np.float32)  # past the turns that lavapipe allows a loop
    check(TopK(0, 5), x, exact=True)
    half = compiled(TopK(0, 5), x[:50_000])
    assert compiled(TopK(0, 5), x)._work < 2.1 * half._work


def test_angles_of_every_size(rng):
    sizes = rng.uniform(-2, 2, 277) * 2.0 ** np.arange(-150, 127)
    x = np.array([*sizes, *(np.pi / 2 * np.arange(40)), np.inf, -np.inf, np.nan], np.float32)
    ops = Sin(), Cos(), Atan()
    results = compiled(lambda x: [x.apply(op) for op in ops], x).run([x])
    for op, actual in zip(ops, results, strict=True):
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(actual, op.function(x.astype(float)), 1e-6, 1e-11)


def test_empty_operands(rng):
    x = np.zeros((3, 0), np.float32)
    check(Sum((1,)), x)
    check(Max((1,)), x)
    check(Relu(), x)
    check(Linear(), x, np.zeros((5, 0), np.float32), random_array(rng, (5,)))
    check(pooling.MaxPool((Axis.padded(0, 2, 1, 1, (1, 1)),), (1,)), x, exact=True)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_division_of_64_bit_integers(rng, dtype):
    a, b = (
        random_array(rng, (400,), dtype) >> rng.integers(0, 64, 400).astype(dtype) for _ in "ab"
    )
    check(lambda a, b: [a.apply(op, b) for op in (Div(), Mod(), Mod(truncate=True))], a, b)


def test_an_index_out_of_range_is_named(rng):
    x, indices = random_array(rng, (5, 3)), np.array([0, 7, 1])
    with pytest.raises(ArgumentError, match="index 7 is outside"):
        compiled(Gather(0), x, indices).run([x, indices])


class TestPastTheBindingLimit:
    @pytest.fixture(autouse=True)
    def _small_bindings(self, device, monkeypatch):
        monkeypatch.setattr(device, "max_binding", 8192)

    def test_images_are_split(self, rng):
        window = square((10, 10), 3, 1, 1)
        x, weight, y = conv_operands(rng, window, 1, 8, 8, batch=3)
        for subject, *arrays in (
            (HardSwish(), x),
            (Sum((0, 1, 2)), x),
            (Sum((3,)), x),
            (pooling.MaxPool(window, (1, 2)), x),
            (pooling.MaxPoolGrad(window, (1, 2)), y, x),
            (Resize.upsampling(x.shape, (1,), (13,), "linear"), x),
            (Conv(window), x, weight),
            (ConvTranspose(window), y, weight),
            (ConvWeightGrad(window), x, y),
        ):
            assert len(check(subject, *arrays)) > 1

    def test_weights_are_split(self, rng):
        x, weight = random_array(rng, (6, 64)), Constant(random_array(rng, (70, 64)))
        assert len(check(lambda x: x.apply(Linear(), weight), x)) == 3

    def test_one_image_is_split(self, rng):
        window = square((24, 24), 3, 1, 1)
        x, weight, _ = conv_operands(rng, window, 1, 4, 4, batch=1)
        pair, rows = random_array(rng, (2, 600, 4)), Constant(rng.integers(-1200, 1200, 500))
        for subject, *arrays in (
            (pooling.MaxPoolWithIndices(window, (1, 2)), x),
            (Conv(window), x, weight),
            (Transpose((0, 3, 1, 2)), x),
            (Div(), pair, pair[:, :1]),
            (Sum((0,)), pair),
            (Uniform(pair.shape), np.array([1, 2], np.uint32)),
            (lambda x: x.apply(Gather(0), rows), pair.reshape(-1, 4)),
        ):
            assert len(check(subject, *arrays)) > 1

    def test_what_cannot_be_split_is_refused_with_the_limit(self, rng):
        op = pooling.MaxPoolWithIndices(square((60, 60), 59, 1, 0), (0, 1))
        x = random_array(rng, (60, 60))
        with pytest.raises(UnsupportedError, match="max-storage-buffer-binding-size is 8192"):
            compiled(op, x)
