import numpy as np
import pytest
import torch

from cenote import ArgumentError, GradientError, Tensor, UnsupportedError, nn, optim
from tests.gradients import DEVICES, normal

SHAPES = [(3, 7), (17,), ()]


def twins(device="cpu"):
    arrays = [np.asarray(normal(*shape)) for shape in SHAPES]
    ours = [nn.Parameter(x, device=device) for x in arrays]
    return ours, [torch.nn.Parameter(torch.tensor(x)) for x in arrays]


def give_gradients(ours, theirs, seed):
    for parameter, peer in zip(ours, theirs, strict=True):
        parameter.grad = gradient = np.asarray(normal(*parameter.shape, seed=seed + 1))
        peer.grad = torch.tensor(gradient)


def assert_close(ours, theirs):
    for tensor, peer in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(tensor.numpy(), peer.detach().numpy(), rtol=1e-10)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.8, "nesterov": True}),
        ("Adam", {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
        ("AdamW", {}),
    ],
)
def test_steps_follow_pytorch(name, settings, device):
    ours, theirs = twins(device)
    optimizers = [
        getattr(package, name)([{"params": xs[:2]}, {"params": xs[2], "lr": 0.3}], 0.1, **settings)
        for package, xs in ((optim, ours), (torch.optim, theirs))
    ]
    for step in range(6):
        give_gradients(ours, theirs, step)
        if step % 3 == 0:  # so that the parameters' step counts differ
            ours[1].grad = theirs[1].grad = None
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_close(ours, theirs)
    assert all(x.grad is None for x in ours)


@pytest.mark.parametrize(
    ("name", "arguments"), [("StepLR", (3, 0.5)), ("CosineAnnealingLR", (8, 0.01))]
)
def test_schedules_follow_pytorch(name, arguments):
    ours, theirs = twins()
    schedule = getattr(optim, name)(optim.SGD(ours, 0.1), *arguments)
    peer = getattr(torch.optim.lr_scheduler, name)(torch.optim.SGD(theirs, 0.1), *arguments)
    peer.optimizer.step()
    for _ in range(8):
        schedule.step()
        peer.step()
        assert schedule.get_last_lr() == pytest.approx(peer.get_last_lr())


@pytest.mark.parametrize(
    ("optimizer", "name", "options"),
    [
        ("SGD", "MultiStepLR", {"milestones": [7, 0, 3, 3], "gamma": 0.5}),
        ("SGD", "OneCycleLR", {"max_lr": [0.1, 0.5], "total_steps": 20}),
        (
            "Adam",
            "OneCycleLR",
            {"max_lr": 1, "epochs": 4, "steps_per_epoch": 5, "three_phase": True},
        ),
        (
            "SGD",
            "OneCycleLR",
            {"max_lr": 1, "total_steps": 21, "anneal_strategy": "linear", "cycle_momentum": False},
        ),
        (
            "SGD",
            "ReduceLROnPlateau",
            {"patience": 1, "cooldown": 2, "min_lr": [0, 2e-5], "threshold": 0.2},
        ),
        (
            "SGD",
            "ReduceLROnPlateau",
            {"mode": "max", "patience": 0, "threshold": 0.5, "threshold_mode": "abs"},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Detected call")
def test_more_schedules_follow_pytorch(optimizer, name, options):
    metrics = np.random.default_rng(0).standard_normal(20) - np.arange(20) / 8
    metrics[0] = np.nan

    def history(optimizers, schedules, parameter):
        groups = [{"params": [parameter()]}, {"params": [parameter()], "lr": 0.02}]
        schedule = getattr(schedules, name)(
            made := getattr(optimizers, optimizer)(groups), **options
        )
        rows = []
        for metric in metrics:
            schedule.step(*[metric] * ("Plateau" in name))
            rows += [
                (g["lr"], g.get("momentum", g.get("betas", [0])[0])) for g in made.param_groups
            ]
        return rows

    expected = history(torch.optim, torch.optim.lr_scheduler, lambda: torch.zeros(1))
    np.testing.assert_allclose(history(optim, optim, lambda: Tensor([0.0])), expected, 1e-9)


def test_cosine_warms_up_and_stays_down():
    schedule = optim.CosineAnnealingLR(optim.SGD(twins()[0], 1), 5, warmup=3)
    rates = [schedule.rate(1, step) for step in range(7)]
    assert rates == pytest.approx([0.25, 0.5, 0.75, 1, 0.5, 0, 0])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("limit", [0.5, 100])
@pytest.mark.parametrize("name", ["clip_grad_norm_", "clip_grad_value_"])
def test_clipping_follows_pytorch(name, limit, device):
    ours, theirs = twins(device)
    give_gradients(ours, theirs, 0)
    norm, expected = getattr(optim, name)(ours, limit), getattr(torch.nn.utils, name)(theirs, limit)
    assert norm == (expected and pytest.approx(expected.item()))
    assert_close([x.grad for x in ours], [x.grad for x in theirs])


def test_half_precision_is_refused_before_anything_moves():
    wide, half = nn.Parameter([1.0]), nn.Parameter(np.ones(1, np.float16))
    (wide * half).backward()
    with pytest.raises(UnsupportedError, match="cannot train float16"):
        optim.Adam([{"params": [wide]}, {"params": [half]}]).step()
    assert wide.item() == 1


def test_a_step_between_forward_and_backward_is_caught():
    x = nn.Parameter([1.0])
    x.grad = np.ones(1, np.float32)
    loss = x * x
    optim.SGD([x]).step()
    with pytest.raises(GradientError, match=r"SGD\.step has since changed"):
        loss.backward()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda xs: optim.SGD([]), "empty"),
        (lambda xs: optim.SGD(nn.Linear(1, 1)), r"module.parameters\(\)"),
        (lambda xs: optim.SGD(xs + xs), "twice"),
        (lambda xs: optim.SGD([xs[0] * 2]), "leaves"),
        (lambda xs: optim.SGD(xs, lr=-1), "lr=-1"),
        (lambda xs: optim.SGD(xs, nesterov=True), "momentum"),
        (lambda xs: optim.SGD([{"params": xs, "rate": 1}]), "'rate'"),
        (lambda xs: optim.Adam(xs, betas=(0.9, 1)), "betas=1"),
        (lambda xs: optim.Adam(xs, lr=float("nan")), "lr=nan"),
        (lambda xs: optim.StepLR(optim.SGD(xs), 0), "step_size=0"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ArgumentError, match=message):
        call(twins()[0])
