import warnings

import pytest

from cenote.backends import get_backend
from cenote.backends.gpu.adapters import import_wgpu
from cenote.backends.gpu.device import Device


@pytest.fixture(scope="session", autouse=True)
def device():
    """The first adapter, open. Without one these tests fail, and say what to install."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*only imitates a GPU")
        return get_backend("gpu").device


@pytest.fixture
def counts(device):
    device.counts.clear()
    return device.counts


@pytest.fixture
def spare():
    """A device of its own, to break."""
    with warnings.catch_warnings(action="ignore"):
        return Device(import_wgpu().gpu.enumerate_adapters_sync()[0], "gpu")
