"""Code as someone who knows PyTorch or MLX would write it."""

import threading

import numpy as np
import pytest
import torch

import cenote
from cenote import ArgumentError, Tensor, nn, optim

CUBE = np.random.default_rng(0).standard_normal((2, 3, 4)).astype(np.float32)


@pytest.mark.parametrize(
    "code",
    [
        lambda x, lib: x.view(x.size(0), -1),
        lambda x, lib: x.transpose(-2, -1).contiguous().view(x.size()),
        lambda x, lib: x[0].transpose(1, 0),
        lambda x, lib: x.pow(2).mean(dim=(0, 1), keepdim=True) * x.numel(),
        lambda x, lib: x.flatten(start_dim=1).unsqueeze(dim=0).sum(dim=-1),
        lambda x, lib: (x.argmax(dim=1) == 1).float().cpu(),
        lambda x, lib: (x > 0).long().argmin(dim=2, keepdim=True),
        lambda x, lib: x.argmin(),
        lambda x, lib: lib.softmax(lib.concat([x, x], dim=1), dim=1),
        lambda x, lib: x.data.fill_(2) + x,
    ],
)
def test_spellings_mean_what_they_do_in_pytorch(code):
    expected = code(torch.tensor(CUBE), torch).numpy()
    actual = code(Tensor(CUBE.copy()), cenote).numpy()
    np.testing.assert_allclose(actual, expected, rtol=1e-5, strict=True)


def test_a_write_through_data_is_seen_by_backward():
    layer = nn.Linear(4, 2)
    before, loss = np.array(layer.weight), layer(Tensor(CUBE, requires_grad=True)).sum()
    layer.weight.data -= 1
    np.testing.assert_array_equal(layer.weight.numpy(), before - 1)
    with pytest.raises(cenote.GradientError, match="changed in place"):
        loss.backward()


def test_a_parameter_cannot_be_lost_by_assignment():
    layer = nn.Linear(4, 2)
    for values in (np.ones((2, 4), np.float32), layer.weight * 2):
        with pytest.raises(ArgumentError, match="neither trained nor saved"):
            layer.weight = values
    layer.weight, layer.bias = nn.Parameter(layer.weight * 2, requires_grad=False), None
    layer.register_buffer("first", nn.Parameter(CUBE))
    assert list(layer.state_dict()) == ["weight", "first"]


def test_threads_lose_no_gradient():
    weight = Tensor(np.ones(100_000, np.float32), requires_grad=True)

    def work():
        for _ in range(50):
            weight.sum().backward()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (weight.grad.numpy() == 200).all()


def test_gradients_follow_a_module_that_is_converted_or_moved():
    layer = nn.Linear(4, 2)
    loss = layer(CUBE).sum()
    layer.astype("float64")
    loss.backward()
    np.testing.assert_array_equal(layer.bias.grad.numpy(), np.full(2, 6.0), strict=True)
    assert layer.to("reference").bias.grad.device == "reference"
    optim.SGD(layer.parameters()).zero_grad(set_to_none=False)
    assert layer.bias.grad.tolist() == [0, 0]


def test_a_group_of_parameters_may_be_empty(tmp_path):
    layer = nn.Linear(4, 2, bias=False)
    optimizer = optim.AdamW([{"params": [], "weight_decay": 0}, {"params": layer.parameters()}])
    before = np.array(layer.weight)
    layer(CUBE).sum().backward()
    optimizer.step()
    cenote.save_checkpoint(tmp_path / "run", layer, optimizer)
    cenote.load_checkpoint(tmp_path / "run", layer, optimizer)
    assert (layer.weight.numpy() != before).all()
    layer(CUBE).sum().backward()
    layer.zero_grad(set_to_none=False)
    assert layer.weight.grad.tolist() == [[0] * 4] * 2


def test_numpys_reductions_keep_the_gradient():
    x = Tensor([1.0, 2.25], requires_grad=True)
    total = np.mean(x) + np.sum(x, axis=0) + np.max(x)
    total.backward()
    assert (round(total, 1), x.grad.tolist()) == (7.1, [1.5, 2.5])


def test_a_sequential_takes_any_callable():
    x = np.arange(32, dtype=np.float32).reshape(1, 4, 4, 2)
    pools = cenote.compat.mlx.MaxPool2d(2, 2), cenote.compat.torch.AvgPool2d(2)
    net = nn.Sequential(nn.Conv2d(2, 2, 1), *pools, cenote.relu, last=lambda x: x * 2)
    expected = cenote.relu(pools[1](pools[0](net[0](x).detach().numpy()))) * 2
    np.testing.assert_allclose(cenote.compile(net, x)(x), expected, rtol=1e-5)
    net(x).sum().backward()
    assert net[0].weight.grad is not None
    assert "(3): relu" in repr(net)
    for wrong, message in [(nn.ReLU, "pass instances"), (torch.nn.ReLU(), "PyTorch's ReLU")]:
        with pytest.raises(ArgumentError, match=message):
            nn.Sequential(wrong)


@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.1}, {"reduction": "sum"}])
@pytest.mark.parametrize("fill", [-np.inf, np.inf, np.nan])
def test_an_ignored_row_has_no_gradient_whatever_it_holds(fill, options):
    logits, row = (Tensor(x, requires_grad=True) for x in ([[1.0, 2.0], [fill] * 2], [[1.0, 2.0]]))
    losses = [nn.cross_entropy(logits, [0, -100], **options), nn.cross_entropy(row, [0], **options)]
    sum(losses).backward()
    assert losses[0].item() == losses[1].item()
    assert logits.grad.tolist() == [*row.grad.tolist(), [0, 0]]


def test_containers_grow_and_shrink():
    net = nn.Sequential().extend([nn.Linear(4, 2)])
    net.add_module("last", nn.ReLU())
    assert [name for name, _ in net.named_children()] == ["0", "last"]
    del net[-1]
    with pytest.raises(IndexError, match="no layer 'last'"):
        net["last"]
    with pytest.raises(ArgumentError, match="without dots"):
        net.add_module("a.b", nn.ReLU())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}),
        ("kaiming_uniform_", {"a": 2}),
        ("xavier_normal_", {"gain": 2}),
        ("xavier_uniform_", {}),
        ("normal_", {"mean": 1, "std": 0.1}),
        ("uniform_", {"a": -1, "b": 3}),
        ("constant_", {"val": 3}),
        ("zeros_", {}),
        ("ones_", {}),
    ],
)
@pytest.mark.parametrize("layer", ["Conv2d", "ConvTranspose2d"])
def test_initial_weights_are_spread_as_pytorchs(layer, name, options):
    def drawn(lib):
        lib.manual_seed(0)
        weight = getattr(lib.nn, layer)(64, 256, 3, groups=2).weight
        return getattr(lib.nn.init, name)(weight, **options).detach().numpy()

    ours, theirs, levels = drawn(cenote), drawn(torch), [0.05, 0.3, 0.5, 0.95]
    np.testing.assert_allclose(
        np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.05 * theirs.std()
    )
    np.testing.assert_array_equal(ours, drawn(cenote))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer: nn.init.zeros_(None), "NoneType"),
        (lambda layer: nn.init.kaiming_normal_(layer.bias), "no fan-in"),
        (lambda layer: nn.init.kaiming_normal_(layer.weight, mode="out"), "mode='out'"),
    ],
)
def test_bad_initialisation(call, message):
    with pytest.raises(ArgumentError, match=message):
        call(nn.Linear(4, 2))
