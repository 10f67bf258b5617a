"""A dropped model gives its memory back at once, without waiting for the collector."""

import gc
import tracemalloc

import numpy as np
import onnx
import pytest

import cenote
from cenote import nn
from cenote.support import spilling
from tests.frontends.onnx.building import model_of, noise

WEIGHT = noise(256, 256, 3, 3)
X = noise(2, 6, 6, 256)


def from_a_module(path):
    return cenote.compile(nn.Sequential(nn.Conv2d(256, 256, 3), nn.BatchNorm2d(256)), X[:1]), X


def from_a_function(path):
    return cenote.compile(lambda x: cenote.conv(x, WEIGHT.transpose(0, 2, 3, 1)), X[:1]), X


def from_a_file(path):
    return cenote.load(path), X.transpose(0, 3, 1, 2)


@pytest.mark.parametrize("make", [from_a_module, from_a_function, from_a_file])
def test_nothing_large_is_left(make, tmp_path, monkeypatch):
    def use():
        model, x = make(path)
        assert "conv" in str(model.plan_for(x))
        assert np.isfinite(model(x)).all()

    text = "g (float[N,256,6,6] x) => (float[] y) { a = Conv(x, w) \n y = Relu(a) }"
    onnx.save(model_of(text, w=WEIGHT), path := tmp_path / "net.onnx")
    monkeypatch.setattr(spilling, "LEAST_TOTAL_BYTES", 1)
    use()
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        files = set(spilling._mappings)
        use()
        assert tracemalloc.get_traced_memory()[0] < WEIGHT.nbytes / 4
        assert spilling._mappings <= files
    finally:
        tracemalloc.stop()
        gc.enable()
