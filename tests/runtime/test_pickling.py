import pickle

import cloudpickle
import numpy as np
import pytest

import cenote
from cenote import nn
from cenote.backends.cpu.target import available_targets

X = np.random.default_rng(0).standard_normal((2, 5, 5, 32), np.float32)
WEIGHT_BYTES = 32 * 3 * 3 * 32 * 4


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(32, 32, 3)

    def forward(self, x):
        return cenote.relu(self.conv(x)).mean((1, 2))  # ONNX's ReduceMean is read by a lambda


@pytest.fixture(scope="module", params=["module", "file"])
def model(request, tmp_path_factory):
    model = cenote.compile(Net(), X, threads=1)
    if request.param == "module":
        return model
    model.save(path := tmp_path_factory.mktemp("pickling") / "net.onnx")
    model = cenote.load(path, threads=1)
    path.unlink()  # another machine would not have it
    return model


def test_a_pickle_holds_the_weights_once_and_little_else(model):
    expected = model(X)
    data = pickle.dumps(model)
    assert WEIGHT_BYTES < len(data) < WEIGHT_BYTES + 3000
    twin = pickle.loads(data)
    assert (twin.inputs, twin.output_names, twin.threads) == (model.inputs, model.output_names, 1)
    assert (twin.device, twin.precision) == ("cpu", "float32")
    np.testing.assert_array_equal(twin(X), expected)


def test_a_model_is_not_made_from_a_path():
    with pytest.raises(cenote.ArgumentError, match=r"cenote\.load"):
        cenote.Model("net.onnx")


def test_it_compiles_for_the_cpu_that_it_finds(model, monkeypatch):
    expected, here = model(X), [step.source for step in model.plan_for(X).steps]
    twin, targets = pickle.loads(pickle.dumps(model)), available_targets()
    assert not twin._planner.plans
    monkeypatch.setenv("CENOTE_CPU", targets[-1].name)
    np.testing.assert_allclose(twin(X), expected, atol=1e-5)
    assert ([step.source for step in twin.plan_for(X).steps] != here) == (len(targets) > 1)


def test_a_function_travels_with_the_tensors_that_it_was_compiled_with():
    scale = cenote.Tensor(np.float32([2]))
    model = cenote.compile(lambda x: x * scale, X, device="reference")
    np.testing.assert_array_equal(pickle.loads(cloudpickle.dumps(model))(X), X * 2)
    scale.numpy()[...] = 3
    with pytest.raises(cenote.ArgumentError, match="have changed since"):
        cloudpickle.dumps(model)
