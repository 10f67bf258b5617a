"""A saved file is right at every size that it declares free. `--networks N` tries N networks."""

import json
import random

import numpy as np
import onnx
import pytest

import cenote
from cenote import nn
from cenote.frontends.onnx import read, write
from cenote.frontends.onnx.export import export_open
from cenote.spec import Spec
from tests.frontends.onnx.building import assert_same, noise, run_here, run_in_peer
from tests.random_networks import RandomNetwork

pytestmark = pytest.mark.filterwarnings("error:save")

SIZES = [(1, 1, 1), (1, 2, 3), (2, 7, 4), (3, 12, 13), (1, 33, 18)]


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.option.networks or 8))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def saved(code, example, path):
    model = cenote.compile(code, example, "reference")
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    return model


def assert_agrees(model, path, *inputs):
    expected = [model(*inputs)]
    assert_same(run_in_peer(path, *inputs), expected)
    assert_same(run_here(path, *inputs, device="reference"), expected)


def op_types(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def test_a_random_network_is_right_at_other_sizes(seed, path):
    network, draw = RandomNetwork(seed), random.Random(seed)
    network.graph = network.as_written
    example = network.input(draw.randint(1, 2), draw.randint(1, 40), draw.randint(1, 40))
    write(*export_open(network, [Spec.of(example)])[:2], path)
    onnx.checker.check_model(path, full_check=True)
    assert list(read(path).inputs) == network.inputs
    for sizes in [(1, 1, 1), *((n, draw.randint(1, 9 * n), draw.randint(1, 20)) for n in (2, 3))]:
        x = network.input(*sizes)
        network.check(x, run_in_peer(path, x, fusing=not network.is_quantized))
        network.check(x, run_here(path, x, device="reference"))


class UNet(nn.Module):
    def __init__(self, enlarge):
        super().__init__()
        self.down = nn.Sequential(*(nn.Conv2d(n, 4, 3, padding=1) for n in (3, 4, 4)))
        self.up = nn.Sequential(*(nn.Conv2d(8, 4, 3, padding=1) for _ in range(2)))
        self.transposed, self.enlarge = nn.ConvTranspose2d(4, 4, 2, 2), enlarge

    def forward(self, x):
        skips = [self.down[0](x)]
        for layer in self.down[1:]:
            skips.append(cenote.relu(layer(cenote.max_pool(skips[-1], 2))))
        x = skips.pop()
        for layer in self.up:
            skip = skips.pop()
            x = layer(cenote.concat([self.enlarge(self, x, skip.shape[1:3]), skip], -1))
        return x


@pytest.mark.parametrize(
    "enlarge",
    [
        lambda net, x, size: net.transposed(x),
        lambda net, x, size: cenote.upsample(x, scale_factor=2),
        lambda net, x, size: cenote.upsample(x, scale_factor=2, mode="bilinear"),
    ],
    ids=["transposed", "nearest", "bilinear"],
)
def test_a_unet_takes_what_its_module_takes_and_computes_no_shape(enlarge, path):
    model = saved(UNet(enlarge), noise(1, 16, 16, 3), path)
    assert read(path).inputs[0].shape == ("batch", "height", "width", 3)
    assert read(path).details.outputs[0].shape == ("batch", "height", "width", 4)
    assert "Shape" not in op_types(path)
    for shape in [(1, 4, 4, 3), (3, 8, 28, 3)]:
        assert_agrees(model, path, noise(*shape))
    with pytest.raises(cenote.ArgumentError, match="Concat"):
        run_here(path, noise(1, 10, 8, 3), device="reference")


def padded_to(net, x, size):
    x = net.transposed(x)
    gaps = [wanted - n for wanted, n in zip(size, x.shape[1:3], strict=True)]
    return cenote.pad(x, [(0, 0), *((n // 2, n - n // 2) for n in gaps), (0, 0)])


def resized_if_need_be(net, x, size):
    x = net.transposed(x)
    return (
        x if x.shape[1] == size[0] else cenote.upsample(x, (size[0], x.shape[2]), mode="bilinear")
    )


@pytest.mark.parametrize(
    "enlarge",
    [
        padded_to,
        resized_if_need_be,
        lambda net, x, size: cenote.upsample(x, size),
        lambda net, x, size: cenote.upsample(x, size, mode="bilinear", align_corners=True),
    ],
)
def test_a_unet_that_fits_its_skips_takes_odd_sizes(enlarge, path):
    model = saved(UNet(enlarge), noise(1, 16, 16, 3), path)
    for shape in [(1, 4, 4, 3), (2, 7, 8, 3), (1, 22, 12, 3), (1, 16, 16, 3)]:
        assert_agrees(model, path, noise(*shape))


WEIGHT = noise(4, 3, 3, 3)
PLAIN = {
    "flatten": lambda x: x.flatten(1),
    "tokens": lambda x: x.reshape(x.shape[0], x.shape[1] * x.shape[2], 3),
    "same": lambda x: cenote.conv(x, WEIGHT, stride=2, padding="same"),
    "same_lower": lambda x: cenote.avg_pool(x, 3, 2, "same_lower"),
    "same_max": lambda x: cenote.max_pool(x, 3, 2, "same"),
    "ceil": lambda x: cenote.max_pool(x, 2, ceil_mode=True),
    "ceil_dropping": lambda x: cenote.max_pool(x, 2, 2, 1, ceil_mode=True),
    "ceil_mean": lambda x: cenote.avg_pool(x, 2, ceil_mode=True),
    "global": lambda x: cenote.global_avg_pool(x) + cenote.global_max_pool(x),
    "first_rows": lambda x: x[:128, :5] * 2,
    "last_rows": lambda x: x[-3:, :, -2:] * 2,
    "backwards": lambda x: x[:, ::-1, ::2] * 2,
    "dilated": lambda x: cenote.max_pool(x, 3, 1, 2, dilation=2),
    "half_again": lambda x: cenote.upsample(x, scale_factor=1.5, mode="bilinear"),
    "thrice": lambda x: cenote.upsample(x, scale_factor=3),
}
COMPUTED = {
    "divisor": lambda x: x / min(x.shape[0], 1 << 30) / (x.shape[1] * x.shape[2]),
    "below_zero": lambda x: x * ((x.shape[1] - 9) // 4) + (5 - x.shape[2]) % 3,
    "variance": lambda x: x.var((1, 2)),
    "columns": nn.AdaptiveAvgPool2d((1, None)),
    "a_pyramid": lambda x: cenote.upsample(x[:, ::2, ::2], x.shape[1:3]),
    "masks": lambda x: cenote.upsample(x > 0, scale_factor=2).astype("f4"),
    "real": lambda x: x * (x.shape[1] / 3 + 0.5),
    "middle": lambda x: x[:, x.shape[1] // 2 :, x.shape[2] // 3 :: -1] * 2,
    "to_a_multiple": lambda x: cenote.pad(x, [(0, 0), (0, -x.shape[1] % 8), (0, 0), (0, 0)]),
    "swapped": lambda x: x.reshape(x.shape[2], x.shape[0], x.shape[1], 3),
    "dilated_same": lambda x: cenote.conv(x, WEIGHT, stride=2, padding="same", dilation=2),
    "ceil_counting_pads": lambda x: cenote.avg_pool(x, 3, 2, 1, ceil_mode=True),
    "gaps": lambda x: cenote.max_pool(x, 2, 3, "same"),
    "uneven_nearest": lambda x: cenote.upsample(x, (x.shape[1] + 3, 5)),
    "bicubic": lambda x: cenote.upsample(x, (6, x.shape[2] + 1), mode="bicubic"),
}


@pytest.mark.parametrize("name", PLAIN | COMPUTED)
@pytest.mark.parametrize("example", [(1, 1, 1), (2, 12, 12)], ids=str)
def test_an_op_keeps_every_size_free(name, example, path):
    model = saved((PLAIN | COMPUTED)[name], noise(*example, 3), path)
    assert read(path).inputs[0].shape == ("batch", "height", "width", 3)
    assert ("Shape" in op_types(path)) == (name in COMPUTED)
    for sizes in SIZES[:: 1 if example[0] > 1 else 3]:
        assert_agrees(model, path, noise(*sizes, 3))


OTHER_CODE = {
    "batch is 1": lambda x: cenote.softmax(x.squeeze(), axis=0),
    "batch is 2": lambda x: x / min(x.shape[0], 3),
    "batch is 4": lambda x: x * 2 if x.shape[0] % 2 else x * 3,
    "batch is 0": lambda x: x.sum(0) + (0 if x.shape[0] else 1),
    "length is 11": lambda x: x * 2 if x.shape[1] > 10 else -x,
    "length is 700000": lambda x: x * 2 if x.shape[1] // 7 == 100_000 else -x,
    "length is 16": lambda x: x[:, 15] if x.shape[1] > 10 else x[:, 0],
    "length is 1": lambda x: x - x[:, 1:].mean() if x.shape[1] > 1 else x,
    "length is 5": lambda x: x * 2 if x.shape[0] == x.shape[1] else -x,
    "needs it as a plain number": lambda x: x * np.arange(x.shape[1], dtype="f4")[:, None],
    "fixed at 8, since the model's code": lambda x: x * len(f"{x.shape[1]}"),
    "TypeError": lambda x: x * len(json.dumps(x.shape[1])),
}


@pytest.mark.parametrize("reason", OTHER_CODE)
def test_a_size_that_selects_other_code_is_fixed_and_the_warning_says_why(reason, path):
    with pytest.warns(UserWarning, match=reason):
        model = saved(OTHER_CODE[reason], noise(5, 8, 4), path)
    port = read(path).inputs[0]
    assert port.shape != ("batch", "length", 4)
    for sizes in [(5, 8), (1, 8), (8, 8), (5, 1), (5, 5), (5, 12)]:
        if port._fits((*sizes, 4)):
            assert_agrees(model, path, noise(*sizes, 4))


@pytest.mark.parametrize(
    "code",
    [
        lambda x: cenote.softmax(x.squeeze(), axis=0),
        lambda x: x.squeeze() * 2,
        lambda x: x / max(x.shape[0] - 1, 1),
        lambda x: x * 2 if x.shape[0] == 1 else x + 2,
    ],
)
def test_code_that_is_special_for_a_batch_of_one_is_saved_for_that(code, path):
    with pytest.warns(UserWarning, match="batch is fixed at 1"):
        model = saved(code, x := noise(1, 4), path)
    assert_agrees(model, path, x)


def test_a_branch_is_found_behind_sizes_that_the_model_refuses(path):
    def code(x):
        if x.shape[1] > 40:
            return x.reshape(x.shape[0], -1, 7, 4).sum(2)
        return x[:, 6] + x.reshape(x.shape[0], -1, 2, 4).sum(2)[:, 0]

    with pytest.warns(UserWarning, match="length is fixed at 8.*length is 42"):
        saved(code, noise(1, 8, 4), path)


def test_sizes_that_the_code_refuses_leave_the_others_free(path):
    def code(x):
        if x.shape[0] == 1 or x.shape[1] % 3 == 1:
            raise ValueError(f"it does not take {x.shape[:2]}")
        return x[1:] - x[-1] / x.shape[0] + x[:, 3:].sum(1, keepdims=True)[1:] * x[0, 4]

    model = saved(code, noise(5, 8, 4), path)
    assert_agrees(model, path, noise(2, 5, 4))


def test_a_flattening_classifier_has_its_own_sides_without_a_warning(path):
    layers = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.Flatten(), nn.Linear(36, 2))
    model = saved(layers, noise(1, 8, 8, 3), path)
    assert read(path).inputs[0].shape == ("batch", 8, 8, 3)
    assert_agrees(model, path, noise(3, 8, 8, 3))


@pytest.mark.parametrize("height", [6, 7])
def test_a_layer_that_needs_tables_is_named(height, path):
    with pytest.warns(
        UserWarning, match=f"height is fixed at {height}, since ONNX has no form of avg_pool"
    ):
        model = saved(nn.AdaptiveAvgPool2d(3), noise(1, height, 8, 3), path)
    assert_agrees(model, path, noise(2, height, 8, 3))


def test_sizes_of_two_inputs_that_must_agree_get_one_name(path):
    model = saved(lambda a, b: cenote.concat([a * b, b], 1), (noise(1, 5, 2),) * 2, path)
    assert [port.shape for port in read(path).inputs] == [("input0_batch", "input0_length", 2)] * 2
    assert_agrees(model, path, noise(3, 2, 2), noise(3, 2, 2, seed=1))


def test_sizes_of_two_inputs_that_need_not_agree_stay_apart(path):
    model = saved(lambda a, b: cenote.concat([a, b], 1).flatten(1), (noise(1, 5, 2),) * 2, path)
    assert_agrees(model, path, noise(3, 1, 2), noise(3, 4, 2))
