"""Where a last digit shows, a convolution is a plain sum."""

import dask.array as da
import numpy as np
import pytest

import cenote
from cenote import ArgumentError, nn
from cenote.frontends.onnx import read
from cenote.graph import Constant
from cenote.ops.activation import Clip, Relu, Sigmoid
from cenote.ops.arithmetic import Abs, Floor, Log, Sqrt
from cenote.ops.convolution import Conv
from cenote.ops.indexing import ArgMax
from cenote.ops.normalization import Moments
from cenote.ops.pooling import MaxPool
from cenote.passes.exactness import is_handmade, mark_strict
from cenote.runtime.model import Model
from cenote.window import make_window
from tests.frontends.onnx.building import model_of, noise
from tests.kernels import graph_of

SAME = make_window("", (32, 32), 3, 1, 1)
MASK = np.ones((1, 32, 32, 64), np.float32)
MASK[:, 5:20, 9:24] = 0
ONES, TRAINED = np.ones((64, 3, 3, 64), np.float32), noise(64, 3, 3, 64)
INSIDE_THE_HOLE = 13 * 13 * 64


def first(array):
    return np.ascontiguousarray(array.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("weight", [ONES, np.abs(TRAINED)], ids=["ones", "trained"])
@pytest.mark.parametrize("is_stored", [True, False])
def test_a_hole_in_a_mask_is_found_exactly(weight, is_stored):
    text = f"""holes (float[1,64,32,32] x {"" if is_stored else ", float[64,64,3,3] w"})
        => (bool[1,64,32,32] y) {{
        sums = Conv<pads = [1,1,1,1]>(x, w)
        y = Equal(sums, zero)
    }}"""
    stored = {"zero": np.zeros((), np.float32)} | ({"w": first(weight)} if is_stored else {})
    model = Model(read(model_of(text, **stored)))
    assert model(first(MASK), *[first(weight)] * (not is_stored)).sum() == INSIDE_THE_HOLE


@pytest.mark.parametrize(
    "run",
    [
        lambda w, **options: cenote.conv(MASK, w, padding=1, **options),
        lambda w, **options: cenote.conv(
            cenote.Tensor(MASK), cenote.Tensor(w), padding=1, **options
        ),
        lambda w, **options: cenote.conv(da.from_array(MASK), w, padding=1, **options),
        lambda w, **options: cenote.conv_transpose(MASK, w, padding=1, **options),
        lambda w, **options: cenote.compile(
            lambda x: cenote.conv(x, w, padding=1), MASK, **options
        )(MASK),
        lambda w, **options: cenote.compile(
            lambda x, w: cenote.conv(x, w, padding=1, **options), (MASK, w)
        )(MASK, w),
    ],
    ids=["arrays", "tensors", "dask", "transposed", "compiled", "weights as an input"],
)
def test_counts_are_exact_by_default_and_any_sum_on_request(run):
    counts = np.asarray(run(ONES))
    assert (counts % 64 == 0).all()
    assert (counts == 0).sum() == INSIDE_THE_HOLE
    assert (np.asarray(run(TRAINED, precision="strict")) == 0).sum() == INSIDE_THE_HOLE


def test_a_strict_model_has_no_winograd_and_folds_nothing_into_its_weights():
    net = nn.Sequential(nn.Conv2d(64, 64, 3), nn.BatchNorm2d(64))
    fast, strict = (
        cenote.compile(net, MASK, precision=name).plan_for(MASK).steps[0]
        for name in ("float32", "strict")
    )
    assert "winograd" in fast.kernel
    assert strict.kernel.startswith("direct")
    assert strict.op.endswith("strict] + mul + add")


def test_a_strict_gradient_is_a_plain_sum_too():
    x = cenote.Tensor(MASK, requires_grad=True)
    (cenote.conv(x, TRAINED, padding=1, precision="strict") * MASK).sum().backward()
    assert (x.grad.numpy() == 0).sum() == INSIDE_THE_HOLE


def test_an_unknown_precision():
    with pytest.raises(ArgumentError, match=r"precision='exact'.*'strict'"):
        cenote.conv(MASK, ONES, precision="exact")


@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        (ONES / 9, True),
        (np.round(TRAINED * 50), True),
        (np.round(TRAINED * 50) / 16, True),
        (np.eye(64)[:, None, None] * np.outer(*[[0.274, 0.452, 0.274]] * 2)[..., None], True),
        (TRAINED, False),
        (TRAINED.astype(np.float16), False),
        (TRAINED * (np.arange(64) > 40)[:, None, None, None], False),  # pruned
    ],
)
def test_handmade_weights(weight, expected):
    assert is_handmade(weight) == expected


def conv(x, *bias):
    return x.apply(Conv(SAME), Constant(TRAINED), *bias)


BIAS = Constant(noise(64))


@pytest.mark.parametrize(
    ("rest", "strict"),
    [
        (lambda y: y > 0.5, [True]),
        (lambda y: y.astype(np.dtype("int32")), [True]),
        (lambda y: y.apply(Floor()), [True]),
        (lambda y: y.apply(ArgMax(3)), [True]),
        (lambda y: (y + 1e-12).apply(Sqrt()), [True]),
        (lambda y: y**0.5, [True]),
        (lambda y: y.apply(Relu()).apply(MaxPool(SAME, (1, 2))).apply(Log()), [True]),
        (lambda y: 1 / y.sum([3]), [True]),
        (lambda y: y.where(y > 0, np.nan), [True]),
        (lambda y: conv(y).equals(0), [True, True]),
        (lambda y: conv(y, BIAS).equals(0), [False, True]),
        (lambda y: (conv(y + BIAS)).equals(0), [False, True]),
        (lambda y: y / 6, [False]),
        (lambda y: y**3, [False]),
        (lambda y: y.apply(Sigmoid()) > 0.5, [False]),
        (lambda y: y.apply(Clip(1e-6)) ** 0.3, [False]),
        (lambda y: y.where(y > 0, y * 0.1), [False]),
        (lambda y: y.apply(Abs()).equals(0), [True]),
        (lambda y: y.apply(Abs()).apply(Log()), [True]),
        (lambda y: (y**2).sum([3]) > 0, [True]),
        (lambda y: y / (y * y).sum([3]).apply(Sqrt()), [True]),
        (lambda y: y / ((y * y).sum([3]) + 1e-5).apply(Sqrt()), [False]),
        (lambda y: y / (y * y).sum([3]).apply(Sqrt()).apply(Clip(1e-12)), [False]),
        (lambda y: (y * y).sum([3]).apply(Sqrt()), [False]),
        (lambda y: y.apply(Abs()) > 0.3, [False]),
        (lambda y: y / (y.apply_all(Moments((1, 2)))[1] + 1e-5).apply(Sqrt()), [False]),
    ],
)
def test_what_follows_a_layer_decides(rest, strict):
    graph = mark_strict(graph_of(lambda x: rest(conv(x)), [MASK]))
    assert [node.op.strict for node in graph.nodes if isinstance(node.op, Conv)] == strict
