"""Eager ops on shapes that keep changing."""

import copy

import numpy as np
import pytest

import cenote
from cenote import nn
from cenote.backends.cpu.backend import CpuBackend
from cenote.runtime import sharing
from cenote.support.lru import Lru


@pytest.fixture
def plans(monkeypatch):
    """The graphs that have been compiled, by a process that has met no op yet."""
    made = []
    monkeypatch.setattr(sharing, "_outlines", Lru(100))
    monkeypatch.setattr(sharing, "OWN_PLANS", 1)
    for name in ("compile", "compile_for_many"):
        usual = getattr(CpuBackend, name)
        monkeypatch.setattr(CpuBackend, name, lambda *a, f=usual: made.append(a[1]) or f(*a))
    return made


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.Tanh()),
            *(nn.MaxPool2d(3, 2, 1), nn.Conv2d(16, 16, 3, padding=1, groups=16)),
            *(nn.Conv2d(16, 16, 3, padding=1), nn.AvgPool2d(2), nn.Conv2d(16, 8, 1)),
        )

    def forward(self, x):
        y = self.layers(x)
        y = cenote.concat([y, y * y], -1)[:, 1:-1]
        return (cenote.global_avg_pool(y) * y.mean((1, 2))).sum()


def test_training_on_new_shapes_stops_planning_and_stays_right(plans):
    cenote.manual_seed(0)
    net, rng, counts = Net(), np.random.default_rng(0), []
    twin = copy.deepcopy(net).to("reference")
    for shape in [(2, 65, 71), (3, 79, 57), (4, 73, 81), (2, 67, 91), (3, 83, 75), (3, 97, 65)]:
        x = rng.standard_normal((*shape, 3), "f4")
        plans.clear()
        for each, device in ((net, "cpu"), (twin, "reference")):
            each.zero_grad()
            each(cenote.Tensor(x, device=device)).backward()
        counts.append(len(plans))
        for ours, theirs in zip(net.parameters(), twin.parameters(), strict=True):
            expected = theirs.grad.numpy()
            np.testing.assert_allclose(ours.grad.numpy(), expected, atol=1e-4 * abs(expected).max())
    assert counts[0] > 20
    assert counts[-1] == 0


def test_a_size_that_an_op_cannot_take_is_still_refused(plans):
    for side in (9, 14, 11):
        x = np.arange(side * side * 2, dtype="f4").reshape(1, side, side, 2)
        np.testing.assert_array_equal(cenote.max_pool(x, 5, 1), x[:, 4:, 4:])
    assert len(plans) == 2
    with pytest.raises(cenote.ArgumentError, match="spans 5"):
        cenote.max_pool(x[:, :4, :4], 5, 1)
