import numpy as np
import pytest
import torch

import cenote
from tests.frontends.onnx.building import assert_same, noise
from tests.peers import import_torchvision


def test_a_torchvision_model_takes_any_batch():
    torch.manual_seed(0)
    module, x = import_torchvision().models.shufflenet_v2_x0_5(), noise(3, 3, 64, 64)
    for layer in module.modules():
        layer.momentum = 1.0  # so that one batch sets the statistics
    module(torch.tensor(x))
    module.conv1.eval()
    model = cenote.from_torch(module, torch.zeros(1, 3, 64, 64))
    assert module.training
    assert not module.conv1.training
    assert_same([model(x)], [module.eval()(torch.tensor(x)).detach().numpy()], 1e-4)


class Pair(torch.nn.Module):
    def forward(self, a, b):
        return {"sum": a + b, "pooled": torch.nn.functional.adaptive_avg_pool2d(a, 3)}


@pytest.mark.parametrize("size", [6, 7])  # the tracing exporter cannot pool 7 to 3
def test_several_inputs_and_named_outputs(size):
    a, b = noise(3, 2, size, size), noise(3, 2, 1, 1)
    outputs = cenote.from_torch(Pair(), (a[:1], b[:1])).run({"input0": a, "input1": b})
    expected = Pair()(torch.tensor(a), torch.tensor(b))
    assert_same(map(outputs.get, expected), [y.numpy() for y in expected.values()])


def test_a_list_of_examples_is_not_stacked():
    model = cenote.from_torch(Pair(), [noise(1, 2, 6, 6)] * 2)
    assert [port.shape for port in model.inputs] == [("batch", 2, 6, 6)] * 2


def test_wrong_arguments():
    with pytest.raises(cenote.ArgumentError, match="fails on the example"):
        cenote.from_torch(torch.nn.Softmax(3), noise(1, 3))
    with pytest.raises(cenote.ArgumentError, match=r"torch\.nn\.Module"):
        cenote.from_torch(np.tanh, noise(1))
    with pytest.raises(cenote.ArgumentError, match="channels first"):
        cenote.from_torch(torch.nn.Conv2d(3, 1, 1), noise(1, 8, 8, 3))
