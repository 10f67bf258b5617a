import copy
import gc
import tomllib
import warnings
import weakref
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import cenote
from cenote.frontends.torch import part
from cenote.frontends.torch.backend import compile_graph
from cenote.runtime.planner import Planner

pytestmark = pytest.mark.filterwarnings("error:cenote")


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def runs(monkeypatch):
    """Each call into cenote, as its planner, its inputs and its outputs."""
    seen, run = [], Planner.run

    def recording(planner, inputs, threads):
        seen.append((planner, inputs, outputs := run(planner, inputs, threads)))
        return outputs

    monkeypatch.setattr(Planner, "run", recording)
    return seen


def compiled(function, **options):
    return torch.compile(function, backend=compile_graph, fullgraph=True, **options)


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def network():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.SiLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Conv2d(8, 4, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(4, 5),
    )


def test_the_entry_point_names_the_backend():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert resolve_name(project["entry-points"]["torch_dynamo_backends"]["cenote"]) is compile_graph


@pytest.mark.parametrize("dynamic", [False, True])
def test_training_follows_eager_through_optimizer_steps(dynamic, runs):
    ours, theirs = (net := network()), copy.deepcopy(net)
    fast = compiled(ours, dynamic=dynamic)
    for step in range(2):
        x = torch.randn(2 + step * dynamic, 3, 10, 12 + 2 * step * dynamic)
        results = []
        for run, module in ((fast, ours), (theirs, theirs)):
            torch.manual_seed(step)
            module.zero_grad()
            (y := run(x)).square().sum().backward()
            torch.optim.SGD(module.parameters(), 0.1).step()
            results.append([y, [p.grad for p in module.parameters()], module.state_dict()])
        close(*results)
    outputs = runs[0][2]
    assert (2, 10, 12, 8) in [y.shape for y in outputs], "activations are saved with channels last"
    addresses = {array.ctypes.data for array in runs[-1][1] if array.size}
    assert ours[5].weight.data_ptr() in addresses, "weights cross without a copy"
    assert addresses & {y.ctypes.data for _, _, ys in runs[:-1] for y in ys}, "and activations"


def test_a_new_size_plans_nothing(monkeypatch):
    def function(x, weight):
        y = F.conv2d(F.pad(x, (1, 1, 1, 1), "reflect"), weight, stride=2)
        smooth = F.interpolate(y, x.shape[2:], mode="bilinear", align_corners=True)
        return smooth[..., 1:].sin().sum() + F.interpolate(y, scale_factor=3).sin().sum()

    fast, weight = compiled(function), torch.randn(4, 2, 3, 3, requires_grad=True)
    for shape in ((3, 2, 21, 26), (5, 2, 32, 17), (4, 2, 19, 45)):
        x = torch.randn(shape, requires_grad=True)
        torch._dynamo.mark_dynamic(x, [0, 2, 3])
        found, expected = (torch.autograd.grad(run(x, weight), x) for run in (fast, function))
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
        monkeypatch.setattr(Planner, "graph", None)


def test_weights_are_packed_again_however_they_change(runs):
    net, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)).eval(), torch.randn(2, 3, 6, 6)
    fast = compiled(net)
    changes = [
        lambda: net[0].weight[3, 1, 1].zero_(),
        lambda: net[0].weight.data.mul_(2),
        lambda: net[1].bias.data[5].add_(1),
        lambda: setattr(net[0].weight, "data", torch.randn(8, 3, 3, 3)),
        lambda: F.batch_norm(
            torch.randn(4, 8), net[1].running_mean, net[1].running_var, training=True
        ),
    ]
    with torch.no_grad():
        for change in changes:
            for _ in range(part.CALLS_A_PACKING + 1):
                fast(x)
            assert runs[-1][0] is runs[-2][0]
            assert len(runs[-1][1]) == 1, "only x is an input"
            change()
            close(fast(x), net(x))
        for change in changes:  # weights that keep changing are not worth packing
            change()
            close(fast(x), net(x))
        assert len({planner for planner, _, _ in runs[-len(changes) :]}) == 1


def test_modules_that_share_code_keep_their_own_weights(runs):
    nets, x = [nn.Sequential(nn.Linear(4, 4)) for _ in range(2)], torch.randn(2, 4)
    with torch.inference_mode():
        for net in nets * 2:
            close(compiled(net)(x), net(x))
    assert runs[0][0] is runs[2][0] is not runs[1][0]
    planner = weakref.ref(runs[0][0])
    del runs[:], nets[0]
    gc.collect()
    assert planner() is None


def test_a_lacking_op_runs_in_pytorch_with_one_warning(runs):
    class Odd(nn.Module):
        def forward(self, x):
            return torch.lgamma(torch.lgamma(x.abs() + 3) + 1).flatten(1).view(2, -1)

    net = nn.Sequential(nn.Conv2d(3, 4, 1), Odd(), nn.Linear(16, 2))
    x = torch.randn(2, 3, 2, 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        y = compiled(net)(x)
    (message,) = [str(w.message) for w in caught if "cenote" in str(w.message)]
    assert "aten.lgamma, in 1 (Odd), runs in PyTorch" in message
    assert len(runs) == 3
    with pytest.warns(UserWarning, match="digamma"):
        gradients = torch.autograd.grad(y.sum(), net.parameters())
    close([y, gradients], [net(x), torch.autograd.grad(net(x).sum(), net.parameters())])


def test_results_have_eagers_strides_and_share_memory_as_there():
    def function(x, total):
        y = F.max_pool2d(x, 2)
        total += y.sum()
        return y, y[:, 1], x[0], x.clone()

    fast = compiled(function)
    for layout in (torch.contiguous_format, torch.channels_last):
        x, totals = torch.randn(2, 3, 4, 6).to(memory_format=layout), torch.ones(2)
        found, expected = fast(x, totals[0]), function(x, totals[1])
        close([*found, totals[0]], [*expected, totals[1]])
        assert [y.stride() for y in found] == [y.stride() for y in expected]
        memories = [y.untyped_storage().data_ptr() for y in (*found, x)]
        assert [memories.index(place) for place in memories] == [0, 0, 2, 3, 2]


def test_views_that_are_changed_in_place_or_read_by_their_strides():
    def function(x):
        y = x * 2
        y[:, 1:].relu_()
        return y, (x + 1)[1:, 1].as_strided((2, 2), (3, 1)).detach() + 1

    x = torch.randn(3, 4, requires_grad=True)
    with pytest.warns(UserWarning, match="as_strided") as caught:
        found = compiled(function)(x)
    assert len([w for w in caught if "cenote" in str(w.message)]) == 1
    results = [(ys, torch.autograd.grad(ys[0].square().sum(), x)) for ys in (found, function(x))]
    close(*results)


def test_layers_that_are_one_op_in_eval_mode_get_the_attention_kernel(runs):
    first = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    second = nn.TransformerEncoderLayer(8, 2, 8, 0, "gelu", 0.1, True, True).eval()
    padding, later = torch.arange(26).view(2, 13) > 20, torch.ones(13, 13).triu(1) > 0

    def function(x):
        y = second(first(x), later)
        return first.self_attn(y, y, y, padding)

    with torch.no_grad():
        close(compiled(function)(x := torch.randn(2, 13, 8)), function(x))
    ((planner, inputs, _),) = runs
    assert "attention" in str(planner.plan_for(inputs, 1))


def test_layer_norms_gradient_runs_on_its_kernel(runs):
    net, x = nn.LayerNorm((3, 4), 0.1), torch.randn(2, 3, 4, requires_grad=True)
    losses = (run(x).sin().sum() for run in (compiled(net), net))
    close(*(torch.autograd.grad(loss, [x, *net.parameters()]) for loss in losses))
    planner, inputs, _ = runs[-1]
    assert "layer norm gradient" in str(planner.plan_for(inputs, 1))


def test_the_backward_pass_repeats_no_step_that_it_would_have_to_store(runs):
    first, second = nn.Sequential(nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1)), nn.Conv2d(4, 2, 1)

    def function(x):
        return second(first(x).view(2, 2, 2, 3, 5).transpose(1, 2).reshape(2, 4, 3, 5)).sin().sum()

    x = torch.randn(2, 4, 3, 5).to(memory_format=torch.channels_last)
    weights = first[1].weight, second.weight
    close(*(torch.autograd.grad(run(x), weights) for run in (compiled(function), function)))
    planner, inputs, _ = runs[-1]
    steps = planner.plan_for(inputs, 1).steps
    assert not [step for step in steps if step.op == "sub + mul + add"], "batch norm's result"
    shuffles = [step for step in steps if step.op.startswith("reshape") and step.kernel != "view"]
    assert len(shuffles) == 1, "only the gradient's"


def test_options_are_refused():
    with pytest.raises(cenote.ArgumentError, match="takes no mode"):
        compile_graph(None, [], mode="max-autotune")


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (1, 0, 2, 3), (0, 3, 1, 2)])
def test_a_seed_gives_eagers_dropout_mask_in_any_layout(order):
    x, results = torch.randn(3, 4, 5, 6).permute(order), []
    for dropout in (compiled(lambda x: F.dropout(x + 1)), lambda x: F.dropout(x + 1)):
        torch.manual_seed(1)
        results.append(dropout(x))
    close(*results)
    assert results[0].stride() == results[1].stride()


@pytest.mark.parametrize("dropout", [nn.Dropout, nn.Dropout2d])
def test_a_checkpointed_block_draws_the_same_mask_again(dropout):
    block, results = nn.Sequential(nn.Conv2d(3, 8, 3), dropout(), nn.Tanh()), []

    def forward(x):
        return checkpoint(block, x, use_reentrant=False)

    x = torch.randn(2, 3, 6, 6)
    for function in (compiled(forward), forward):
        torch.manual_seed(1)
        results.append(torch.autograd.grad(function(x).sum(), block[0].weight))
    close(*results)


def test_a_warning_names_the_op_that_checkpointing_wraps():
    def forward(x):
        return checkpoint(F.scaled_dot_product_attention, x, x, x, use_reentrant=False)

    x = torch.randn(1, 2, 5, 8, requires_grad=True)
    with pytest.warns(UserWarning, match="attention.* as activation checkpointing"):
        found = torch.autograd.grad(compiled(forward)(x).square().sum(), x)
    close(found, torch.autograd.grad(forward(x).square().sum(), x))
