"""PyTorch's everyday names: the same code in both libraries, with the same gradients."""

import numpy as np
import pytest
import torch

import cenote
from cenote import ArgumentError, Tensor, nn, optim
from tests.gradients import check_against_torch, normal, to_first, to_last

pytestmark = pytest.mark.filterwarnings("ignore:.*only imitates a GPU", "ignore:Using padding")
DEVICES = ["reference", "cpu", "gpu"]
LABELS = np.array([2, 0, -100, 3, 2])


def precision(device):
    return ("float64", 1e-9) if device == "reference" else ("float32", 2e-4)


def beside(x, values):
    """`values` as a tensor of the library and on the device of `x`."""
    values = np.asarray(values)
    if isinstance(x, Tensor):
        return Tensor(
            values.astype(x.dtype) if values.dtype.kind == "f" else values, device=x.device
        )
    return torch.tensor(values, dtype=x.dtype if values.dtype.kind == "f" else None)


# Each takes the library, its `nn.functional`, and two tensors of shape (5, 4).
CODE = {
    "where": lambda lib, f, x, y: lib.where(x > 0, x, y[0]) + lib.where(y > 0, 2.0, x),
    "extremes": lambda lib, f, x, y: lib.maximum(x, y) * lib.minimum(x, y[0]),
    "stack": lambda lib, f, x, y: lib.stack([x, y, lib.zeros_like(x)], dim=-2),
    "clamp": lambda lib, f, x, y: x.clamp(-0.5, 0.5) * x.clamp(min=y) + y.clamp(1, 0),
    "softmax": lambda lib, f, x, y: x.softmax(dim=0) + y.square(),
    "spread": lambda lib, f, x, y: x.var(0) * y.std(1, False, True) + x.var(False) + y.std(),
    "flat spread": lambda lib, f, x, y: (x * 0 + y[0, 0].detach()).std(dim=0, correction=0) + y,
    "pieces": lambda lib, f, x, y: x.split(2)[2] * x.split([1, 3], dim=1)[0] + y.chunk(3, 0)[2],
    "flip": lambda lib, f, x, y: x.flip(0) * y.flip(dims=(0, -1)),
    "gather": lambda lib, f, x, y: (
        x.gather(1, beside(x, [[3, 3], [0, 1]])) * y.gather(dim=0, index=beside(x, [[4, 4]]))
    ),
    "topk": lambda lib, f, x, y: x.topk(2).values * y.topk(2, 1, largest=False)[1] + y[0, 0],
    "truth": lambda lib, f, x, y: x * (x > 1).any(0) + y * (y > -1).all(dim=1, keepdim=True),
    "one_hot": lambda lib, f, x, y: x * f.one_hot(beside(x, [3, 0, 1, 1, 2])) + y,
    "l1": lambda lib, f, x, y: (
        lib.nn.L1Loss()(x, y) + lib.nn.SmoothL1Loss(reduction="none", beta=0.7)(x, y)
    ),
    "weighted bce": lambda lib, f, x, y: (
        lib.nn.BCELoss(beside(x, [1.0, 2, 0, 3]))(x.sigmoid(), y.sigmoid())
        + f.binary_cross_entropy_with_logits(x, y.sigmoid(), y.detach().abs(), reduction="none")
        + lib.nn.BCEWithLogitsLoss(y[:, :1].detach(), reduction="sum")(x, y.sigmoid())
    ),
    "keywords": lambda lib, f, x, y: (
        f.mse_loss(input=x, target=y)
        + f.cross_entropy(input=x, target=beside(x, LABELS))
        + x.split(split_size=2, dim=1)[1]
    ),
    "nll": lambda lib, f, x, y: (
        lib.nn.NLLLoss(beside(x, [1.0, 2, 3, 4]))(x, beside(x, LABELS))
        + f.nll_loss(y, beside(x, LABELS), reduction="none")
    ),
    "pos_weight": lambda lib, f, x, y: lib.nn.BCEWithLogitsLoss(
        pos_weight=beside(x, [0.0, 1, 2, 9])
    )(x * 20, y.sigmoid()),
    "in place": lambda lib, f, x, y: f.relu(x * y, inplace=True) + f.leaky_relu(x + y, 0.2, True),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("code", CODE.values(), ids=CODE)
def test_functions_and_methods(code, device):
    dtype, tolerance = precision(device)
    check_against_torch(
        lambda *tensors: code(cenote, nn.functional, *tensors),
        lambda *tensors: code(torch, torch.nn.functional, *tensors),
        list(normal(2, 5, 4).astype(dtype)),
        device,
        tolerance,
    )


@pytest.mark.parametrize(
    "code",
    [
        lambda f, x, w: f.conv2d(x, w, None, 2, 1, 1, 2),
        lambda f, x, w: f.conv_transpose2d(x, w, None, 2, 1, 1, 2, 3),
        lambda f, x, w: f.max_pool2d(f.conv2d(x, w, groups=2), 2, 2, 1, 1, True),
        lambda f, x, w: f.avg_pool2d(f.conv2d(x, w, groups=2), 2, 2, 1, True, False),
        lambda f, x, w: f.max_unpool2d(*f.max_pool2d(x, 2, return_indices=True), 2) * w.sum(),
        lambda f, x, w: f.adaptive_max_pool2d(f.interpolate(x, None, 2, "bilinear"), 3) * w.sum(),
        lambda f, x, w: f.dropout2d(f.instance_norm(f.group_norm(x, 2)), 0.5, False) * w.sum(),
    ],
)
def test_functions_of_images_take_pytorchs_arguments(code):
    check_against_torch(
        lambda x, w: code(nn.functional, x, w),
        lambda x, w: to_last(code(torch.nn.functional, to_first(x), to_first(w))),
        [normal(2, 7, 6, 4), normal(4, 3, 3, 2)],
        "reference",
    )


IMAGE = (2, 5, 6, 20)
LAYERS = {
    "GroupNorm": (lambda nn: nn.GroupNorm(4, 20), IMAGE),
    "GroupNorm of rows": (lambda nn: nn.GroupNorm(2, 20, affine=False), (3, 20)),
    "InstanceNorm": (lambda nn: nn.InstanceNorm2d(20, 1e-3, 0.3, True, True), IMAGE),
    "InstanceNorm1d": (lambda nn: nn.InstanceNorm1d(20), (2, 7, 20)),
    "LayerNorm": (lambda nn: nn.LayerNorm(20), IMAGE),
    "LayerNorm of planes": (lambda nn: nn.LayerNorm((6, 20), bias=False), IMAGE),
    "PReLU": (lambda nn: nn.Sequential(nn.PReLU(20), nn.PReLU()), IMAGE),
    "PixelShuffle": (lambda nn: nn.PixelShuffle(2), IMAGE),
    "reflect": (lambda nn: nn.Conv2d(20, 3, (3, 4), 1, "same", padding_mode="reflect"), IMAGE),
    "replicate": (lambda nn: nn.Conv1d(20, 3, 3, 2, 2, 1, 1, True, "replicate"), (2, 7, 20)),
    "circular": (lambda nn: nn.Conv2d(20, 3, 3, padding=(2, 1), padding_mode="circular"), IMAGE),
}


# A padding mode is only a pad and a convolution, whose kernels have their own tests.
@pytest.mark.parametrize(
    ("name", "device"),
    [(name, device) for name in LAYERS for device in DEVICES[: 1 if name.islower() else None]],
)
def test_layers(name, device):
    build, shape = LAYERS[name]
    dtype, tolerance = precision(device)
    ours, theirs = build(nn).astype(dtype).to(device), build(torch.nn).to(getattr(torch, dtype))
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, generator=torch.Generator().manual_seed(0))
    ours.load_state_dict(theirs.state_dict())
    peer = theirs if isinstance(ours, nn.LayerNorm) else lambda x: to_last(theirs(to_first(x)))
    x = (normal(*shape) * 2 + 3 * np.sin(np.arange(20))).astype(dtype)
    check_against_torch(ours, peer, [x], device, tolerance)

    for parameter in (*ours.parameters(), *theirs.parameters()):
        parameter.data = parameter.grad
    state = ours.torch_state_dict()
    torch.testing.assert_close(state, dict(theirs.state_dict()), rtol=tolerance, atol=tolerance)
    if device == "reference":
        theirs.eval()
        np.testing.assert_allclose(
            cenote.compile(ours, x, device)(x), peer(torch.tensor(x)).detach()
        )


def test_dropout3d_drops_whole_channels():
    y = nn.Dropout3d(0.5).to("reference")(np.ones((8, 2, 3, 4, 8), np.float32)).numpy()
    assert set(np.unique(y)) == {0, 2}
    assert (y == y[:, :1, :1, :1]).all()


def test_a_module_dict_is_pytorchs():
    def use(nn):
        layers = nn.ModuleDict({"b": nn.Linear(2, 2), "a": nn.ReLU()})
        layers.update([("c", nn.PReLU())])
        layers["d"] = layers.pop("a")
        del layers["c"]
        names = [name for name, _ in layers.items()]
        return list(layers), names, len(layers), "c" in layers, list(layers.state_dict())

    assert use(nn) == use(torch.nn)


def test_they_compile_for_any_batch():
    def code(x):
        values, indices = x.topk(2)
        hot = cenote.one_hot(indices, 4).sum(1) + cenote.zeros_like(x)
        return cenote.stack([x.gather(1, indices).std(1), (hot * x).sum(1) - values.sum(1)], 1)

    x = normal(5, 4)
    model = cenote.compile(code, x[:2], "reference")
    np.testing.assert_allclose(model(x), code(Tensor(x, device="reference")).numpy())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.gather(1, [[4]]), "index holds 4"),
        (lambda x: x.gather(1, [0]), "with the axes"),
        (lambda x: x.split([1, 1]), "add up to 5"),
        (lambda x: x.topk(9), "9 elements"),
        (lambda x: x.clamp(), "both None"),
        (lambda x: cenote.stack([x, x[0]]), "one shape"),
        (lambda x: cenote.one_hot([1, 7], 4), "holds 7"),
        (lambda x: cenote.where(x, x, x), "use bool"),
        (lambda x: cenote.prelu(x, np.ones(5)), "each channel"),
        (lambda x: cenote.pixel_shuffle(x[None], 3), "multiple of 9"),
        (lambda x: nn.LayerNorm(5)(x), r"ends in \(4,\)"),
        (lambda x: nn.GroupNorm(3, 4), "does not divide"),
        (lambda x: nn.GroupNorm(1, 5)(x[None]), "channels go last"),
        (lambda x: nn.InstanceNorm1d(4)(x[:, None]), "too few values"),
        (lambda x: nn.Conv2d(1, 1, 1, padding_mode="edge"), "replicate"),
        (lambda x: nn.ModuleDict({"keys": nn.ReLU()}), "rename"),
        (lambda x: nn.nll_loss(x, x), "integers"),
        (lambda x: nn.BCEWithLogitsLoss(pos_weight=np.ones((2, 1, 1)))(x, x), "pos_weight"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ArgumentError, match=message):
        call(Tensor(normal(5, 4)))


@pytest.mark.parametrize(
    ("call", "spelling"),
    [
        (lambda: cenote.tensor([1.0]), r"cenote\.Tensor"),
        (lambda: cenote.clamp, r"x\.clamp"),
        (lambda: Tensor([1.0]).dim(), r"x\.ndim"),
        (lambda: nn.Linear(1, 1).weight.expand(2, 2), "broadcast_to"),
        (lambda: nn.Linear(1, 1).cuda(), r"to\('gpu'\)"),
        (lambda: nn.ReflectionPad2d, "mode='reflect'"),
        (lambda: nn.utils, "clip_grad_norm_"),
        (lambda: nn.functional.upsample, "interpolate"),
        (lambda: optim.lr_scheduler, r"optim\.OneCycleLR"),
        (lambda: optim.SGD(nn.Linear(1, 1).parameters()).state_dict(), "save_checkpoint"),
    ],
)
def test_another_spelling_is_named(call, spelling):
    with pytest.raises((AttributeError, TypeError), match=f"use .*{spelling}"):
        call()
