"""A quantized model keeps its sizes free, and one plan serves them."""

import numpy as np
import onnx
import pytest

import cenote
from cenote import nn
from cenote.frontends.onnx import read
from cenote.runtime.model import Model
from tests.frontends.onnx.building import model_of, noise, run_in_peer
from tests.frontends.onnx.export.test_freedom import UNet, padded_to
from tests.quant.networks import Mixed, compiled, images, seeded, snr
from tests.runtime.test_families import plans  # noqa: F401

QUICKLY = {"method": "minmax", "correct_bias": False}
# Two scales, a split block, pooling in a row, and boxes on a grid that follows from the sides.
DETECTOR = """net (float[N, 3, H, W] x) => (float[N, 4, P] y) <
        float[4] twice = {1, 1, 2, 2}, int64 two = {2}, int64 three = {3}, float zero = {0},
        float one = {1}, int64[3] flat = {0, 4, -1}, int64[2] column = {-1, 1}> {
    stem = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w0)
    gate = Sigmoid(stem)
    fine = Mul(stem, gate)
    left, right = Split <axis = 1, num_outputs = 2> (fine)
    down = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (right, w1)
    pooled = MaxPool <kernel_shape = [5, 5], pads = [2, 2, 2, 2]> (down)
    coarse = Concat <axis = 1> (down, pooled)
    up = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (
        coarse, , twice)
    joined = Concat <axis = 1> (up, left)
    near = Conv(joined, w2)
    far = Conv(coarse, w3)
    shape = Shape(near)
    h = Gather(shape, two)
    w = Gather(shape, three)
    height = Cast <to = 1> (h)
    width = Cast <to = 1> (w)
    rows = Range(zero, height, one)
    columns = Range(zero, width, one)
    upright = Reshape(rows, column)
    grid = Add(upright, columns)
    placed = Add(near, grid)
    first = Reshape(placed, flat)
    second = Reshape(far, flat)
    y = Concat <axis = 2> (first, second) }"""


def test_a_detector_keeps_its_sides_free(tmp_path):
    shapes = [(8, 3, 3, 3), (4, 4, 3, 3), (4, 12, 1, 1), (4, 8, 1, 1)]
    weights = {f"w{index}": noise(*shape) / 4 for index, shape in enumerate(shapes)}
    model = Model(read(model_of(DETECTOR, **weights)), "reference")
    small = cenote.quantize(model, [noise(1, 3, 16, 16), noise(1, 3, 8, 24)], **QUICKLY)
    assert small.inputs == model.inputs
    small.save(path := tmp_path / "net.onnx")
    onnx.checker.check_model(path, full_check=True)
    for shape in [(1, 3, 4, 4), (3, 3, 12, 35)]:
        found = small(x := noise(*shape))
        assert snr(model(x), found) > 25
        assert snr(found, run_in_peer(path, x)[0]) > 40


class Pyramid(nn.Module):
    def __init__(self, enlarge):
        super().__init__()
        self.stem, self.down = nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 3, 2, "same")
        self.head, self.enlarge = nn.Conv2d(4, 2, 1), enlarge

    def forward(self, x):
        x = cenote.relu(self.stem(x))
        return self.head(self.enlarge(self.down(x), *x.shape[1:3]) + x)


NETWORKS = {
    "resized": lambda: Pyramid(lambda x, *size: cenote.upsample(x, size)),
    "cropped": lambda: Pyramid(lambda x, h, w: cenote.upsample(x, scale_factor=2)[:, :h, :w]),
    "padded": lambda: UNet(padded_to),
}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("is_file", [False, True])
def test_a_step_that_does_nothing_to_the_samples_is_there_for_other_sizes(name, is_file, tmp_path):
    model = cenote.compile(seeded(NETWORKS[name]()), images(1), "reference")
    if is_file:
        model.save(tmp_path / "net.onnx")
        model = cenote.load(tmp_path / "net.onnx", "reference")
    small = cenote.quantize(model, images(8), **QUICKLY)
    assert small.inputs == model.inputs
    assert not any(op in note for note in small.report.notes for op in ("gather", "slice", "pad"))
    assert snr(model(x := images(8, (7, 11))), small(x)) > 25


def test_means_share_one_plan_and_give_the_references_bits(plans, tmp_path):  # noqa: F811
    model = compiled(seeded(Mixed()))
    cenote.quantize(model, images(4), **QUICKLY).save(path := tmp_path / "net.onnx")
    small, reference = Model(read(path), threads=1), Model(read(path), "reference")
    plans.clear()
    for size in [(12, 12), (14, 22), (27, 10), (19, 31)]:
        np.testing.assert_array_equal(small(x := images(2, size)), reference(x))
    assert plans == ["many"]
