"""Ranges by their effect, what stays in float, metrics, and the warning."""

import numpy as np
import pytest

import cenote
from cenote import nn
from cenote.quant.search import GOALS
from tests.frontends.onnx.building import noise
from tests.quant.networks import compiled, seeded, snr

pytestmark = pytest.mark.filterwarnings("error")


def fragile(width):
    """The first layer takes a small difference of two large inputs."""
    layers = nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, width), nn.ReLU(), nn.Linear(width, 5)
    module = seeded(nn.Sequential(*layers))
    weight = module[0].weight.detach().numpy().copy()
    weight[:, 1] = -weight[:, 0]
    module[0].weight = nn.Parameter(weight)
    x = noise(100, 4)
    x[:, :2] += 300 * noise(100, 1)
    return compiled(module, x[:1]), x


def reasons(small):
    return [layer.reason for layer in small.report.layers]


def is_near(expected, found):
    return snr(expected, found) > 15


def test_a_small_noisy_layer_stays_in_float_unasked():
    model, x = fragile(256)
    small = cenote.quantize(model, x)
    assert reasons(small) == ["it is too noisy", None, None]
    assert snr(model(x), small(x)) > GOALS[0][0]
    assert small.report.warning is None


def test_an_unsound_result_is_announced():
    model, x = fragile(2)  # the noisy layer is most of the work
    with pytest.warns(UserWarning, match=r"not sound: its outputs' SNR is .* dB") as caught:
        small = cenote.quantize(model, x)
    assert caught[0].filename == __file__
    assert reasons(small) == [None] * 3
    assert str(small.report).splitlines()[-1].startswith("WARNING")


def test_max_drop_leaves_the_noisiest_layer_in_float():
    model, x = fragile(8)
    with pytest.warns(UserWarning, match="not sound"):
        plain = cenote.quantize(model, x, max_drop=100)
    careful = cenote.quantize(model, x, max_drop=3)
    changed = [100 * np.mean(m(x).argmax(1) != model(x).argmax(1)) for m in (plain, careful)]
    assert changed[0] > 3 >= changed[1]
    assert reasons(careful) == ["it is too noisy for max_drop=3", None, None]


def test_a_metric_serves_max_drop_and_the_report():
    model, x = fragile(8)
    rows = np.split(x[50:], 50)
    small = cenote.quantize(model, x[:50], max_drop=4, metric=is_near, validation=rows)
    assert reasons(small) == ["it is too noisy for max_drop=4", None, None]
    assert small.report.metric == np.mean([is_near(model(row), small(row)) for row in rows]) >= 0.96
    assert "metric" in str(small.report)
    assert "top classes" not in str(small.report)


def test_a_metric_that_nothing_meets():
    model, x = fragile(256)
    with pytest.warns(UserWarning, match=r"scores 25\.0% by your metric"):
        cenote.quantize(model, x[:9], metric=lambda expected, found: 0.25)
    with pytest.raises(cenote.ArgumentError, match="max_drop=5 cannot be met"):
        cenote.quantize(model, x[:9], metric=np.array_equal, max_drop=5)


def test_maps_need_a_metric_which_gets_all_the_outputs():
    layer, x = seeded(nn.Conv2d(3, 4, 1)), noise(3, 5, 5, 3)
    model = compiled(lambda x: (layer(x), layer(x).argmax(3)), x[:1])
    with pytest.raises(cenote.ArgumentError, match="pass `metric`"):
        cenote.quantize(model, x, max_drop=10)
    small = cenote.quantize(model, x, max_drop=10, metric=lambda a, b: np.mean(a[1] == b[1]))
    assert small.report.metric == pytest.approx(np.mean(model(x)[1] == small(x)[1]))


@pytest.mark.parametrize("ending", [lambda y: y, lambda y: cenote.softmax(y, -1)], ids=["", "soft"])
def test_a_range_keeps_a_rare_peak_that_the_outputs_depend_on(ending):
    layer, x = nn.Linear(64, 2, bias=False), noise(8, 1000, 64)
    layer.weight = nn.Parameter(np.outer([0.02, -0.02], np.arange(64) == 0).astype("f4"))
    x[..., 0], x[:, 0, 0] = 0, 20
    model = compiled(lambda x: ending(layer(x)), x[:1])
    options = {"max_drop": 100, "correct_bias": False, "metric": lambda expected, found: True}
    both = (cenote.quantize(model, x, method=method, **options) for method in ("outputs", "mse"))
    outputs, mse = (snr(model(x), small(x)) for small in both)
    assert outputs > mse + 10
