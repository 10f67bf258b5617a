import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import cenote
from cenote import ArgumentError, FileError, zoo
from cenote.zoo.catalog import find
from cenote.zoo.creation import build
from tests.zoo.peers import enliven, timm_model, torchvision_model


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "weights.safetensors"
    yield path
    path.unlink(missing_ok=True)  # VGG's is half a gigabyte


def noise(side=64, count=2):
    # Not square, so that height and width cannot be mistaken for each other.
    return np.random.default_rng(0).standard_normal((count, side, side + 6, 3), np.float32)


def logits(module, x):
    return cenote.compile(module, x)(x)


def assert_same_logits(module, peer, x):
    with torch.no_grad():
        expected = peer(torch.from_numpy(x).permute(0, 3, 1, 2)).numpy()
    allowed = 1e-4 * np.abs(expected).max()
    assert np.abs(expected[0] - expected[1]).max() > 20 * allowed, "the input must matter"
    np.testing.assert_allclose(logits(module, x), expected, rtol=0, atol=allowed)


def outline(module):
    """Every layer's path in order, and the class of those that hold no others."""
    return [
        (path, next(layer.children(), None) is None and type(layer).__name__)
        for path, layer in module.named_modules()
    ]


@pytest.mark.parametrize("name", ["alexnet", "resnet18"])
def test_a_models_children_in_a_row_are_the_model(name):
    module, x = zoo.create(name, num_classes=5).to("reference"), noise(96, 1)
    *body, head = module.children()
    again = cenote.nn.Sequential(*body, cenote.nn.Flatten(), head)
    np.testing.assert_array_equal(again(x).numpy(), module(x).numpy())


@pytest.mark.parametrize("name", zoo.names())
def test_layers_and_state_are_torchvisions(name):
    module, peer = build(find(name), 1000), torchvision_model(name)
    assert outline(module) == outline(peer)
    expected = {
        key: tuple((tensor.movedim(1, -1) if tensor.ndim == 4 else tensor).shape)
        for key, tensor in peer.state_dict().items()
        if not key.endswith("num_batches_tracked")
    }
    state = module.state_dict()
    assert {key: tensor.shape for key, tensor in state.items()} == expected
    assert state[f"{find(name).head}.bias"].shape == (1000,)


@pytest.mark.parametrize(
    "name",
    [
        *("alexnet", "densenet121", "googlenet", "mobilenet_v3_large", "mobilenet_v3_small"),
        *("resnet18", "resnet50", "squeezenet1_1", "vgg11_bn"),
    ],
)
def test_torchvisions_weights_give_its_logits(name, file):
    peer = enliven(torchvision_model(name, num_classes=17))
    save_file(peer.state_dict(), file)
    assert_same_logits(zoo.create(name, file), peer, noise(96 if name == "alexnet" else 64))


@pytest.mark.parametrize(
    "name", ["densenet121", "mobilenet_v3_large", "mobilenet_v3_small", "resnet18", "vgg11"]
)
def test_timms_weights_give_its_logits(name, file):
    peer = enliven(timm_model(find(name).repository.removeprefix("timm/"), num_classes=17))
    save_file(peer.state_dict(), file)
    assert_same_logits(zoo.create(name, file), peer, noise())


@pytest.mark.parametrize("name", [name for name in zoo.names() if find(name).repository])
def test_pretrained_weights_are_timms_default_with_its_preprocessing(name):
    entry = find(name)
    config = timm_model(entry.repository.removeprefix("timm/").partition(".")[0]).pretrained_cfg
    assert (config["hf_hub_id"], config["input_size"]) == (entry.repository, (3, 224, 224))
    keys = ("crop_pct", "interpolation", "mean", "std")
    assert [config[key] for key in keys] == [getattr(entry.preprocessing, key) for key in keys]


def test_googlenet_takes_torchvisions_trained_form(file):
    peer = torchvision_model("googlenet", aux_logits=True, transform_input=True, num_classes=17)
    save_file(enliven(peer).state_dict(), file)
    pixels = np.random.default_rng(0).integers(0, 256, noise().shape, np.uint8)
    usual, own = (find(name).preprocessing.normalize(pixels) for name in ("alexnet", "googlenet"))
    usual = torch.from_numpy(usual).permute(0, 3, 1, 2)
    assert_same_logits(zoo.create("googlenet", file), lambda _: peer(usual), own)


def test_old_and_data_parallel_names_load(file):
    state = enliven(torchvision_model("densenet121")).state_dict()
    old = {
        "module." + (key.replace("norm1", "norm.1").replace("conv2", "conv.2")): tensor
        for key, tensor in state.items()
    }
    save_file(old, file)
    key = "features.denseblock2.denselayer3.norm1.running_var"
    np.testing.assert_array_equal(zoo.create("densenet121", file).state_dict()[key], state[key])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_float_dtypes_become_float32(file, dtype):
    peer = enliven(torchvision_model("squeezenet1_1", num_classes=17)).to(dtype)
    save_file(peer.state_dict(), file)
    assert_same_logits(zoo.create("squeezenet1_1", file), peer.float(), noise())


def test_its_own_files_load_again_with_timms_epsilon(file):
    peer = enliven(timm_model("mobilenetv3_small_100", num_classes=17))
    save_file(peer.state_dict(), file)
    zoo.create("mobilenet_v3_small", file).save(file)
    assert_same_logits(zoo.create("mobilenet_v3_small", file), peer, noise())


def test_num_classes_keeps_the_body_and_the_result_trains(file):
    save_file(enliven(torchvision_model("resnet18")).state_dict(), file)
    module = zoo.create("resnet18", file, num_classes=3)
    assert not module.training
    for key, tensor in zoo.create("resnet18", file).state_dict().items():
        if not key.startswith("fc."):
            np.testing.assert_array_equal(module.state_dict()[key].detach(), tensor.detach())

    optimizer, losses = cenote.optim.SGD(module.train().parameters(), lr=1e-2), []
    for _ in range(2):
        optimizer.zero_grad()
        loss = cenote.nn.cross_entropy(module(noise(32, 4)), np.array([0, 1, 2, 0]))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[1] < losses[0]

    module.save(file)
    assert zoo.create("resnet18", file).fc.out_features == 3


def test_random_weights_follow_the_seed_and_carry_a_signal():
    results = []
    for seed in (0, 0, 1):
        cenote.manual_seed(seed)
        results.append(logits(zoo.create("mobilenet_v3_small", num_classes=17), noise()))
    np.testing.assert_array_equal(results[0], results[1])
    assert not np.allclose(results[0], results[2])
    assert np.abs(results[0][0] - results[0][1]).max() > 1e-4


def test_weights_of_another_model_are_recognised(file):
    save_file(enliven(torchvision_model("squeezenet1_1")).state_dict(), file)
    with pytest.raises(FileError, match=r"does not hold weights of resnet18.*'squeezenet1_1'"):
        zoo.create("resnet18", file)


def test_incomplete_weights_are_named(file):
    state = enliven(torchvision_model("squeezenet1_1")).state_dict()
    del state["features.3.squeeze.bias"]
    save_file(state, file)
    with pytest.raises(FileError, match=r"missing: features\.3\.squeeze\.bias"):
        zoo.create("squeezenet1_1", file)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "ResNet-18"}, "did you mean 'resnet18'"),
        ({"name": ["vgg"]}, "the zoo has alexnet"),
        ({"name": "alexnet", "weights": "pretrained"}, r"torchvision\.models\.alexnet"),
        ({"name": "alexnet", "weights": True}, "weights is a bool"),
        ({"name": "alexnet", "num_classes": 0}, "num_classes"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        zoo.create(**arguments)
