import numpy as np
import pytest

from cenote.backends import get_backend
from cenote.backends.cpu.kernels.convolution import epilogue, weight_gradient
from cenote.graph import Constant, apply
from cenote.ops.activation import HardSwish, Silu
from cenote.ops.convolution import Conv, ConvTranspose, ConvWeightGrad
from cenote.ops.linear import Linear, MatMul
from cenote.ops.movement import Concat, Slice
from cenote.selftest.drawing import conv_operands, random_window
from cenote.window import make_window
from tests.kernels import check, graph_of, random_array

# (groups, inputs a group, outputs a group): lane tails, several blocks, and each kind of kernel.
CHANNELS = {
    "dense": [(1, 9, 17), (1, 16, 112), (1, 10, 1)],
    "stem": [(1, 3, 17), (1, 1, 32)],
    "grouped": [(3, 5, 17), (2, 1, 2)],
    "narrow groups": [(5, 4, 4), (9, 2, 2), (2, 16, 16)],
    "depthwise": [(37, 1, 1), (3, 1, 1)],
}


def check_all_three(rng, window, channels, **options):
    x, weight, y = conv_operands(rng, window, *channels, **options)
    check(Conv(window, channels[0]), x, weight, y.reshape(-1, y.shape[-1])[0].copy())
    check(ConvTranspose(window, channels[0]), y, weight)
    check(ConvWeightGrad(window, channels[0]), x, y)


def kernels_of(what, *arrays):
    steps = get_backend("cpu").compile(graph_of(what, arrays), 1, {}).steps
    return [step.kernel for step in steps if step.kernel != "view"]


@pytest.mark.parametrize("kind", CHANNELS)
def test_random_windows(target, rng, kind):
    for channels in CHANNELS[kind]:
        for rank in (2, 2, int(rng.choice([1, 3]))):
            check_all_three(rng, random_window(rng, rank), channels)


@pytest.mark.parametrize("kind", CHANNELS)
def test_layers_that_stream(rng, monkeypatch, kind):
    monkeypatch.setattr(epilogue, "STREAMING_CACHES", 0)
    for rank in (1, 2, 2, 3):
        check_all_three(rng, random_window(rng, rank), CHANNELS[kind][0])
    check_all_three(rng, make_window("", (7, 9), 1), CHANNELS[kind][0])


def test_winograd_streams(rng, monkeypatch):
    monkeypatch.setattr(epilogue, "STREAMING_CACHES", 0)
    window = make_window("", (61, 66), 3, 1, 1)
    x, weight, _ = conv_operands(rng, window, 1, 32, 80, batch=3)
    assert "winograd F" in kernels_of(Conv(window), x, weight)[0]
    check(Conv(window), x, weight)


@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (3, 2)])
def test_pixels_that_clash_in_the_cache_are_packed(target, rng, kernel, stride):
    window = make_window("", (21, 19), kernel, stride, kernel // 2)
    x, _, y = conv_operands(rng, window, 1, 128, 67, batch=3)
    check(ConvWeightGrad(window), x, y)


@pytest.mark.parametrize("kind", CHANNELS)
@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_other_dtypes(rng, kind, dtype):
    check_all_three(rng, make_window("", (9, 8), 3, (1, 2), 1), CHANNELS[kind][0], dtype=dtype)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (9, 1)])
def test_usual_depthwise_layers(rng, kernel, stride):
    check_all_three(rng, make_window("", (19, 14), kernel, stride, kernel // 2), (40, 1, 1))


@pytest.mark.parametrize(("kernel", "dilation", "pads"), [(5, 2, 4), (3, 3, ((1, 0), (0, 5)))])
def test_a_dilated_depthwise_layer_slides(rng, kernel, dilation, pads):
    window = make_window("", (9, 19), kernel, 1, pads, dilation)
    check_all_three(rng, window, (40, 1, 1))
    x, weight, _ = conv_operands(rng, window, 40, 1, 1)
    assert kernels_of(lambda x: x.apply(Conv(window, 40), Constant(weight)), x)[0].startswith("dep")


@pytest.mark.parametrize("inputs", [1, 5])
def test_upsampling_by_a_transposed_convolution(rng, inputs):
    check_all_three(rng, make_window("", (6, 58), 2, 2), (1, inputs, 19))


def test_many_pixels_are_split_for_the_weight_gradient(rng):
    check_all_three(rng, make_window("", (45, 47), 1), (1, 9, 13), batch=3)
    check_all_three(rng, make_window("", (45, 47), 3, 1, 1), (1, 3, 7), batch=9)


@pytest.mark.parametrize(("kernel", "channels"), [(3, (11, 4, 4)), (5, (9, 2, 2))])
def test_narrow_groups_have_their_own_weight_gradient(target, rng, kernel, channels):
    window = make_window("", (23, 25), kernel, 1, 1)
    x, _, y = conv_operands(rng, window, *channels, batch=3)
    assert "grouped gradient" in kernels_of(ConvWeightGrad(window, channels[0]), x, y)[0]
    check(ConvWeightGrad(window, channels[0]), x, y)


@pytest.mark.parametrize("kind", CHANNELS)
@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("activation", [HardSwish(), Silu()])
def test_epilogues_inside_concatenations(rng, kind, kernel, activation):
    window, channels = make_window("", (6, 7), kernel, 1, "same"), CHANNELS[kind][0]
    x, weight, y = conv_operands(rng, window, *channels)
    wide = np.concatenate([x, x], -1)

    def layer(wide, residual):
        part = wide.apply(Slice.along(wide.shape, 3, range(1, 1 + x.shape[-1])))
        sums = part.apply(Conv(window, channels[0]), Constant(weight))
        result = (sums + residual).apply(activation) * Constant(y[0, 0, 0]) + 2
        return apply(Concat(3), residual, result)

    check(layer, wide, y)
    assert "map" not in kernels_of(layer, wide, y)


def test_a_stem_changes_the_layout_in_its_padded_copy(rng):
    window = make_window("", (33, 35), 3, 2, 1)
    x, weight, _ = conv_operands(rng, window, 1, 3, 16)
    first = np.ascontiguousarray(x.transpose(0, 3, 1, 2))

    def layer(x):
        return x.transpose((0, 2, 3, 1)).apply(Conv(window), Constant(weight))

    check(layer, first)
    assert len(kernels_of(layer, first)) == 1


def test_linear_and_matmul(target, rng):
    for rows, inputs, outputs in [((), 5, 3), ((1,), 70, 200), ((3, 11), 33, 17)]:
        x, weight = random_array(rng, (*rows, inputs)), random_array(rng, (outputs, inputs))
        check(Linear(), x, weight, random_array(rng, (outputs,)))
    for a, b in [((2, 3, 9, 5), (3, 5, 21)), ((9, 5), (2, 1, 5, 21)), ((2, 9, 4), (4, 21))]:
        check(MatMul(), random_array(rng, a), random_array(rng, b))


@pytest.mark.parametrize(
    ("kernel", "padding", "channels", "batch"),
    [
        ((3, 3), 1, (1, 77, 58), 2),
        ((3, 3), [(0, 2), (3, 0)], (1, 16, 32), 9),
        ((5, 2), 0, (1, 48, 64), 4),
    ],
)
def test_winograds_weight_gradient(target, rng, monkeypatch, kernel, padding, channels, batch):
    monkeypatch.setattr(weight_gradient, "pays", lambda *layer: True)
    window = make_window("", (14, 19), kernel, 1, padding)
    x, _, y = conv_operands(rng, window, *channels, batch=batch)
    assert "winograd" in kernels_of(ConvWeightGrad(window), x, y)[0]
    assert "winograd" not in kernels_of(ConvWeightGrad(window, strict=True), x, y)[0]
    check(ConvWeightGrad(window), x, y)


@pytest.mark.parametrize(
    ("size", "stride", "taken"), [(16, 1, True), (1, 1, False), (16, 2, False)]
)
def test_winograds_weight_gradient_is_taken_where_it_pays(rng, size, stride, taken):
    window = make_window("", (size, size), 3, stride, 1)
    x, _, y = conv_operands(rng, window, 1, 64, 64)
    assert ("winograd" in kernels_of(ConvWeightGrad(window), x, y)[0]) == taken


def test_nothing_to_sum(rng):
    window = make_window("", (4, 4), 3)
    x, weight, y = conv_operands(rng, window, 1, 0, 5)
    check(Conv(window), x, weight, y[0, 0, 0].copy())
    check(Linear(), x, weight[:, 0, 0].copy(), y[0, 0, 0].copy())
    check(MatMul(), np.zeros((3, 0), "f4"), np.zeros((0, 2), "f4"))
    x, weight, y = conv_operands(rng, window, 1, 2, 5, batch=0)
    check(Conv(window), x, weight)
    check(ConvWeightGrad(window), x, y)
