import numpy as np
import pytest
import torch

import cenote
from cenote import ArgumentError, UnsupportedError, nn, optim
from tests.gradients import DEVICES, normal


def images(*shape):
    return normal(*shape).astype(np.float32)


X = images(2, 8, 8, 3)


def network():
    return nn.Sequential(
        features=nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Hardswish(inplace=True)),
        head=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 20)),
    )


@pytest.mark.parametrize("device", DEVICES)
def test_equals_eval_mode_at_any_size_and_leaves_the_module_alone(device):
    net = network().to(device)
    net(X)
    model = cenote.compile(net, X, device=device)
    assert net.training
    for x in (X, images(3, 5, 9, 3)):
        np.testing.assert_allclose(model(x), net.eval()(x).numpy(), atol=1e-6)
    assert {"features.0", "head.3"} <= {step.name for step in model.plan_for(X).steps}


@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: lambda x: net(x)])
def test_later_training_does_not_change_the_model(wrap):
    net = network()
    model = cenote.compile(wrap(net), X)
    expected = model(X)
    net(X).sum().backward()
    optim.SGD(net.parameters(), lr=1).step()
    np.testing.assert_array_equal(model(X), expected)
    np.testing.assert_allclose(model(X[:1]), expected[:1], atol=1e-6)


def test_a_function_of_several_inputs_and_outputs():
    def function(a, b):
        total = a + b
        flat = total.flatten(1)
        cenote.relu_(total)
        return flat * 2, a[:, ::2].mean((1, 2)), b

    outputs = cenote.compile(function, (X, X)).run({"input0": X, "input1": X})
    expected = [np.maximum(X * 4, 0).reshape(2, -1), X[:, ::2].mean((1, 2)), X]
    assert list(outputs) == ["output0", "output1", "output2"]
    for y, wanted in zip(outputs.values(), expected, strict=True):
        np.testing.assert_allclose(y, wanted, atol=1e-6)


def test_wrong_inputs_to_a_model():
    model = cenote.compile(nn.Sequential(nn.Flatten(), nn.Linear(192, 2)), X)
    with pytest.raises(ArgumentError, match="channels last"):
        model(X.transpose(0, 3, 1, 2))
    with pytest.raises(ArgumentError, match=r"takes float32\[2, 8, 8, 3\], but not float32\[2, 4"):
        model(X[:, :4])


@pytest.mark.parametrize(
    ("code", "example", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, X, UnsupportedError, "branch only on shapes"),
        (lambda x: np.tanh(x), X, UnsupportedError, "only cenote's functions"),
        (lambda x: cenote.dropout(x), X, UnsupportedError, "training=self.training"),
        (lambda x: {"y": x}, X, ArgumentError, "returned dict"),
        (lambda x: x, (X, X), ArgumentError, "holds 2 inputs"),
        (nn.ReLU(), (1, 8, 8, 3), ArgumentError, "np.zeros"),
        ("resnet18", X, ArgumentError, "cenote.load"),
        (torch.nn.ReLU(), X, ArgumentError, "from_torch"),
    ],
)
def test_errors(code, example, error, message):
    with pytest.raises(error, match=message):
        cenote.compile(code, example)


@pytest.mark.parametrize(
    "factor",
    [
        lambda w, x: w,
        lambda w, x: w[None],
        lambda w, x: w[::-1],
        lambda w, x: np.sqrt(w),
        lambda w, x: float(w[0]),
        lambda w, x: cenote.Tensor(w * 1),
        lambda w, x: (x * x.shape[0]) * w[None] / x.shape[0],
    ],
)
def test_an_array_that_changes_later_keeps_its_first_values(factor):
    w, x = np.ones(100, np.float32), np.ones((3, 100), np.float32)
    model = cenote.compile(lambda x: x * factor(w, x), x[:1], "reference")
    w[:] = 5
    np.testing.assert_array_equal(model(x), x)


def test_a_changed_array_that_depends_on_the_shape_is_refused():
    w, x = np.ones((9, 4), np.float32), np.ones((3, 4), np.float32)
    model = cenote.compile(lambda x: x * w[: x.shape[0]], x[:1], "reference")
    np.testing.assert_array_equal(model(x[:2]), x[:2])
    w[:] = 5
    with pytest.raises(ArgumentError, match="changed since it was compiled"):
        model(x)


def test_a_buffer_that_the_code_fills_twice():
    buffer, x = np.empty(4, np.float32), np.ones((3, 4), np.float32)

    def code(x):
        for value in (2, 3):
            buffer[:] = value
            x = x * buffer
        return x

    model = cenote.compile(code, x[:1], "reference")
    assert [model(x[:n]).max() for n in (1, 3)] == [6, 6]
