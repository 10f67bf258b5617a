import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import cenote
from tests.frontends.onnx.building import assert_same, noise


def expect(model, module, *shape):
    x = noise(*shape)
    with torch.no_grad():
        assert_same([model(x)], [module(torch.tensor(x)).numpy()], 1e-4)


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_sizes_are_free_and_the_weights_are_as_they_were(tmp_path):
    module = nn.Sequential(
        nn.Conv2d(3, 4, 3, 2),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.InstanceNorm2d(4),
        nn.Upsample(scale_factor=2),
        Lambda(lambda x: x.view(x.shape[0], 2, 2, *x.shape[2:]).transpose(1, 2).flatten(1, 2)),
    )
    module(torch.randn(4, 3, 8, 8))
    module[0].eval()
    model = cenote.from_torch(module, torch.zeros(1, 3, 8, 8))
    assert module.training
    assert not module[0].training
    assert model.inputs[0].shape == ("batch", 3, "height", "width")
    assert cenote.zoo.preprocess(cenote.zoo.SAMPLE_PHOTO, model).shape == (1, 3, 8, 8)
    before = copy.deepcopy(module).eval()
    module[0].weight.data.zero_()
    expect(model, before, 1, 3, 8, 8)
    expect(pickle.loads(pickle.dumps(model)), before, 3, 3, 13, 10)
    model.save(tmp_path / "model.onnx")
    expect(cenote.load(tmp_path / "model.onnx"), before, 2, 3, 11, 8)


def test_sizes_that_the_module_fixes_are_declared_so():
    module = nn.Sequential(nn.Flatten(), nn.Linear(24, 2))
    assert cenote.from_torch(module, noise(1, 2, 3, 4)).inputs[0].shape == ("batch", 2, 3, 4)


def test_code_that_branches_on_a_size_is_traced_again():
    module = Lambda(lambda x: (x + 1 if x.shape[2] % 2 else x * 2).mean(2).squeeze().softmax(0))
    model = cenote.from_torch(module, noise(2, 3, 4))
    pickled = pickle.dumps(model)
    for shape in ((2, 3, 5), (1, 3, 4), (4, 3, 6)):
        expect(model, module, *shape)
    with pytest.raises(cenote.ArgumentError, match="before you pickle it"):
        pickle.loads(pickled)(noise(2, 3, 5))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_takes_any_batch():
    module = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), nn.ReLU(inplace=True)).eval()
    expect(cenote.from_torch(torch.jit.script(module), noise(1, 2, 3, 3)), module, 3, 2, 3, 3)


def test_code_that_reads_a_value_is_traced_with_a_warning():
    module = Lambda(lambda x: x * 2 if x.abs().sum() > 0 else x)
    with pytest.warns(UserWarning, match="keeps to what it was for the example"):
        model = cenote.from_torch(module, noise(1, 3))
    expect(model, module, 1, 3)


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_module():
    from torch.ao import quantization

    module = nn.Sequential(quantization.QuantStub(), nn.Conv2d(2, 3, 1), quantization.DeQuantStub())
    module.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    (observed := quantization.prepare(module.eval()))(torch.tensor(noise(3, 2, 3, 3)))
    module = quantization.convert(observed)
    expect(cenote.from_torch(module, noise(1, 2, 3, 3)), module, 3, 2, 3, 3)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True)
        self.gru, self.rnn = nn.GRU(8, 5), nn.RNN(5, 2, bias=False)

    def forward(self, x):
        y, (_, c) = self.lstm(x)
        return self.rnn(self.gru(y.transpose(0, 1))[0])[0] + c.sum((0, 2))[:, None]


def test_recurrent_layers():
    module = Recurrent()
    pickled = pickle.dumps(cenote.from_torch(module, noise(2, 2, 3)))
    expect(pickle.loads(pickled), module, 3, 2, 3)  # so one trace must serve both batches


def test_an_error_names_the_module_and_the_op():
    table = torch.arange(3.0) + 1
    harmless = Lambda(lambda x: x + table.lgamma())
    module = nn.Sequential(harmless, nn.Sequential(Lambda(torch.digamma)))
    with pytest.raises(cenote.UnsupportedError, match=r":\n  aten.digamma, in 1.0 \(Lambda\)\nRe"):
        cenote.from_torch(module, noise(1, 3))
    expect(cenote.from_torch(harmless, noise(1, 3)), harmless, 2, 3)


class Pair(torch.nn.Module):
    def forward(self, a, b):
        return {"sum": a + b, "pooled": torch.nn.functional.adaptive_avg_pool2d(a, 3)}


def test_several_inputs_and_named_outputs():
    a, b = noise(3, 2, 7, 7), noise(3, 2, 1, 1)
    outputs = cenote.from_torch(Pair(), (a[:1], b[:1])).run({"input0": a, "input1": b})
    expected = Pair()(torch.tensor(a), torch.tensor(b))
    assert_same(map(outputs.get, expected), [y.numpy() for y in expected.values()])


def test_a_list_of_examples_is_not_stacked():
    model = cenote.from_torch(Pair(), [noise(1, 2, 6, 6)] * 2)
    assert [port.shape[:2] for port in model.inputs] == [("batch", 2)] * 2


def test_wrong_arguments():
    with pytest.raises(cenote.ArgumentError, match="fails on the example"):
        cenote.from_torch(torch.nn.Softmax(3), noise(1, 3))
    with pytest.raises(cenote.ArgumentError, match=r"torch\.nn\.Module"):
        cenote.from_torch(np.tanh, noise(1))
    with pytest.raises(cenote.ArgumentError, match="channels first"):
        cenote.from_torch(torch.nn.Conv2d(3, 1, 1), noise(1, 8, 8, 3))
