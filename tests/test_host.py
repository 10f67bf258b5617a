"""Each system's answers are stood in for, in the form that its documentation gives."""

import os
import struct
from types import SimpleNamespace

import pytest

from cenote import host, settings
from cenote.backends.cpu import target

M2_PRO = {
    "hw.nperflevels": 2,
    "hw.perflevel0.name": b"Performance\0",
    "hw.perflevel0.logicalcpu": 8,
    "hw.perflevel0.l2cachesize": 16 << 20,
    "hw.perflevel0.cpusperl2": 4,
    "hw.perflevel1.name": b"Efficiency\0",
    "hw.perflevel1.logicalcpu": 4,
    "hw.l2cachesize": 4 << 20,
    "hw.optional.arm.FEAT_I8MM": 1,
    "hw.optional.arm.FEAT_BF16": 0,
}


@pytest.fixture
def mac(monkeypatch):
    answers = dict(M2_PRO)

    def sysctl(name):
        answer = answers.get(name, b"")
        return answer if isinstance(answer, bytes) else answer.to_bytes(4, "little")

    monkeypatch.setattr(host, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(host, "_sysctl", sysctl)
    return answers


def test_a_macs_efficiency_cores_get_no_threads(mac, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(settings, "cgroup_quota", lambda: None)
    assert settings.usable_cpus() == 8
    mac["hw.perflevel1.name"] = b"Performance\0"
    assert settings.usable_cpus() == 12


def test_a_macs_cache_and_features(mac):
    assert host.second_level_cache() == 4 << 20
    assert host.arm_features() == {"dotprod": True, "i8mm": True, "bf16": False}
    mac.clear()
    mac["hw.l2cachesize"] = 256 << 10
    assert (host.second_level_cache(), host.efficiency_cpus()) == (256 << 10, 0)


def test_a_pcs_cache_is_a_fast_cores_share(monkeypatch):
    def record(mask, relation, level=0, size=0):
        return struct.pack("<QI4xBBHII4x", mask, relation, level, 8, 64, size, 0)

    cores = [record(mask, 0) for mask in (0b11, 4, 8, 16, 32)]
    caches = [record(0b111100, 2, 2, 4 << 20), record(0b11, 2, 2, 1280 << 10)]
    listing = b"".join([*cores, record(0b11, 2, 1, 48 << 10), *caches, record(63, 2, 3, 24 << 20)])
    monkeypatch.setattr(host, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(host, "_processor_records", lambda: listing)
    assert host.second_level_cache() == 1280 << 10


def test_an_emulated_interpreter_gets_its_own_instructions(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "ARM64")
    monkeypatch.setattr("llvmlite.binding.get_process_triple", lambda: "x86_64-pc-windows-msvc")
    features = dict.fromkeys(target.SSE4.needs, True)
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", lambda: features)
    assert target.available_targets.__wrapped__() == (target.SSE4,)
