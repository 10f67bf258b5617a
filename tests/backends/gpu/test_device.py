"""Choosing an adapter, and what is said when it fails."""

import json
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import wgpu

from cenote.backends import get_backend
from cenote.backends.arena import Lifetime
from cenote.backends.devices import _load
from cenote.backends.gpu import GpuBackend, adapters
from cenote.backends.gpu.arrays import DeviceArray
from cenote.backends.gpu.device import Device
from cenote.backends.gpu.memory import assign_slots
from cenote.cli.devices import devices
from cenote.errors import DeviceError, UnsupportedError


def adapter(name, kind, interface="Vulkan"):
    info = {"device": name, "adapter_type": kind, "backend_type": interface, "description": ""}
    return SimpleNamespace(info=info, features=set(), limits=adapters.adapter_at(0).limits)


@pytest.fixture
def machine_with(monkeypatch):
    def pretend(*found):
        monkeypatch.setattr(wgpu.gpu, "enumerate_adapters_sync", lambda: found)
        monkeypatch.setattr(adapters, "adapters", adapters.adapters.__wrapped__)
        monkeypatch.setattr("cenote.backends.devices._load", _load.__wrapped__)

    return pretend


def test_a_discrete_card_comes_first_and_software_is_marked(machine_with, capsys):
    machine_with(
        adapter("soft", "CPU"),
        adapter("chip", "IntegratedGPU"),
        adapter("old", "DiscreteGPU", "OpenGL"),
        adapter("card", "DiscreteGPU"),
    )
    devices.callback(as_json=True)
    listed = json.loads(capsys.readouterr().out)
    assert [listed[name]["adapter"] for name in ("gpu", "gpu:1", "gpu:2")] == [
        "card",
        "chip",
        "soft",
    ]
    assert listed["gpu:2"]["kind"].startswith("software")
    with pytest.raises(DeviceError, match=r"'gpu:3' is not on this machine.*'gpu:1' \(chip\)"):
        get_backend("gpu:3")


def test_no_adapter(machine_with, capsys):
    machine_with()
    with pytest.raises(DeviceError, match=r"no Metal, Vulkan or Direct3D 12 adapter.*driver"):
        GpuBackend(0)
    devices.callback(as_json=False)
    assert "unavailable" in capsys.readouterr().out


def test_no_wgpu(machine_with, monkeypatch):
    machine_with()
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(DeviceError, match="pip install wgpu"):
        get_backend("gpu")


def test_opening_a_software_adapter_warns(monkeypatch):
    first = wgpu.gpu.enumerate_adapters_sync()[0]
    monkeypatch.setitem(first.info, "adapter_type", "CPU")
    with pytest.warns(RuntimeWarning, match="only imitates a GPU"):
        Device(first, "gpu")


def test_direct3d_without_dxc_is_known_to_be_slow(monkeypatch):
    card = adapter("card", "DiscreteGPU", "D3D12")
    monkeypatch.setattr(adapters.dxc, "find", lambda: None)
    assert "set CENOTE_DXC" in adapters.drawback(card)
    assert adapters.drawback(adapter("card", "DiscreteGPU")) is None
    monkeypatch.setattr(adapters.dxc, "find", lambda: "dxcompiler.dll")
    assert adapters.drawback(card) is None


def test_a_lost_device(spare):
    array = DeviceArray.of(np.ones(3, np.float32), spare)
    spare._handle.destroy()
    for use in (array.read, array.copy):
        with pytest.raises(DeviceError, match=r"was lost.*Restart"):
            use()


def test_out_of_memory_frees_idle_buffers_and_is_survived(spare):
    values, full = np.arange(1000, dtype=np.float32), wgpu.GPUOutOfMemoryError("Not enough memory")
    DeviceArray.of(values[:3], spare)
    with (
        mock.patch.object(spare._handle, "create_buffer", side_effect=full),
        pytest.raises(DeviceError, match=r"out of memory.*smaller batch"),
    ):
        DeviceArray.of(values, spare)
    assert not any(spare.pool._idle.values())
    np.testing.assert_array_equal(DeviceArray.of(values, spare).read(), values)


def test_an_array_past_the_buffer_limit(device):
    with pytest.raises(UnsupportedError, match="max-buffer-size"):
        DeviceArray.of(np.broadcast_to(np.uint8(0), device.max_buffer + 1), device)


def test_a_forked_process_is_refused(spare, monkeypatch):
    monkeypatch.setattr(spare, "_process", -1)
    with pytest.raises(DeviceError, match="spawn"):
        DeviceArray.of(np.ones(3, np.float32), spare)


def test_values_share_a_buffer_only_when_they_are_never_alive_together():
    chain = [Lifetime(100 - index, index, index + 1) for index in range(4)]
    assert assign_slots(chain) == ([0, 1, 0, 1], [100, 99])
