import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from cenote import FileError, nn
from cenote.io import safetensors
from tests.gradients import normal, to_first


def network(nn):
    """Its first weight has the same shape in both layouts, so only the metadata can tell."""
    features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 2, 2, 2))
    return nn.Sequential(features, nn.ReLU(), nn.Flatten(), nn.Linear(48, 5), nn.Linear(5, 2))


def test_pytorchs_files_and_cenotes_give_pytorchs_results(tmp_path):
    x, peer = normal(2, 4, 5, 3).astype(np.float32), network(torch.nn)
    peer(to_first(torch.tensor(x)))
    expected = peer.eval()(to_first(torch.tensor(x))).detach()
    save_file(peer.state_dict(), tmp_path / "theirs")
    network(nn).load(tmp_path / "theirs").save(tmp_path / "ours")
    net = network(nn).load(tmp_path / "ours").eval()
    np.testing.assert_allclose(net(x).numpy(), expected, atol=1e-6)


def test_another_models_file(tmp_path):
    nn.Linear(2, 3).save(tmp_path / "linear")
    with pytest.raises(FileError, match=r"linear: .*weight is \(3, 2\), not \(3, 4\)"):
        nn.Linear(4, 3).load(tmp_path / "linear")


def test_a_newer_version_is_refused(tmp_path):
    safetensors.write(tmp_path / "new", {}, {"cenote.format": "weights", "cenote.version": "2"})
    with pytest.raises(FileError, match=r"version '2'.*upgrade cenote"):
        nn.ReLU().load(tmp_path / "new")
