import numpy as np
import pytest

import cenote
from cenote import nn
from tests.frontends.onnx.building import model_of


def outputs(model):
    return list(map(str, model.outputs))


def test_a_file_declares_them_as_a_proto_or_as_bytes():
    proto = model_of(
        "g (float[N,2] x) => (float[N,2] y, int64[2,K] z) { y = Neg(x) z = NonZero(x) }"
    )
    for given in (proto, proto.SerializeToString(), bytearray(proto.SerializeToString())):
        model = cenote.load(given)
        assert outputs(model) == ["y: float32[N, 2]", "z: int64[2, K]"]
        assert model(np.float32([[0, 3]]))[1].tolist() == [[0], [1]]
    with pytest.raises(cenote.FileError, match="the model in memory is truncated"):
        cenote.load(proto.SerializeToString()[:-9])


def test_what_a_file_leaves_out_is_worked_out():
    text = "g (float[N,W] x) => (y, z) { y = Concat<axis = 1>(x, x) z = Shape(x) }"
    assert outputs(cenote.load(model_of(text))) == ["y: float32[N, ?]", "z: int64[2]"]
    counted = "g (float[2] x) => (y) { y = NonZero(x) }"
    assert outputs(cenote.load(model_of(counted))) == ["y: int64[...]"]
    unknown = (
        "g (float[2] x) => (y) { n = NonZero(x) f = Cast<to = 1>(n) y = com.microsoft.Gelu(f) }"
    )
    with pytest.raises(cenote.UnsupportedError, match="output 'y' has no type"):
        outputs(cenote.load(model_of(unknown)))


def test_a_compiled_module():
    model = cenote.compile(nn.Linear(4, 3), np.zeros((1, 4), "f4"))
    (port,) = model.outputs
    assert (port.name, port.shape, port.dtype) == ("output", (model.inputs[0].shape[0], 3), "f4")
