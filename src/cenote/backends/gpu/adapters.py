"""Finding wgpu, and the adapters that it sees."""

import contextlib
import functools
import os
import sys
from pathlib import Path
from typing import Any

from cenote.backends.gpu import dxc
from cenote.errors import DeviceError

_PREFERENCE = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
_INTERFACES = ("Metal", "Vulkan", "D3D12")
_KINDS = {
    "DiscreteGPU": "discrete",
    "IntegratedGPU": "integrated",
    "CPU": "software: it runs on the processor, and slowly",
}

# What cenote uses where an adapter has it.
FEATURES = ("shader-f16", "subgroup", "timestamp-query")


def import_wgpu() -> Any:
    try:
        import wgpu
    except ImportError as error:
        raise DeviceError(
            "device='gpu' needs the wgpu package; install the `gpu` extra, or run pip install wgpu"
        ) from error
    return wgpu


@functools.cache
def adapters() -> list[Any]:
    """The usable adapters, best first. "gpu:1" is the second."""
    wgpu = import_wgpu()
    # With no display, Mesa's layer that sorts adapters prints errors, and so does probing OpenGL.
    if sys.platform == "linux" and "XDG_RUNTIME_DIR" not in os.environ:
        os.environ.setdefault("NODEVICE_SELECT", "1")
    with contextlib.suppress(RuntimeError):  # the program has started wgpu itself
        _start(dxc.find())
    found = wgpu.gpu.enumerate_adapters_sync()
    return sorted((a for a in found if a.info["backend_type"] in _INTERFACES), key=_rank)


def _start(compiler: Path | None) -> None:
    """Not by `set_instance_extras`, which turns every shader model into 6.0, and so loses f16."""
    from wgpu.backends.wgpu_native._ffi import ffi, lib
    from wgpu.backends.wgpu_native._helpers import get_wgpu_instance
    from wgpu.backends.wgpu_native._mappings import native_flags

    extras = ffi.new("WGPUInstanceExtras *")
    extras.chain.sType = lib.WGPUSType_InstanceExtras
    extras.backends = native_flags["InstanceBackend.Primary"]
    extras.flags = native_flags["InstanceFlag.Default"]
    extras.dx12ShaderCompiler = lib.WGPUDx12Compiler_Dxc if compiler else lib.WGPUDx12Compiler_Fxc
    extras.dxcMaxShaderModel = lib.WGPUDxcMaxShaderModel_V6_5
    path = ffi.new("char[]", os.fsencode(compiler)) if compiler else ffi.NULL
    extras.dxcPath.data, extras.dxcPath.length = path, lib.WGPU_STRLEN
    get_wgpu_instance(extras)


def _rank(adapter: Any) -> tuple[int, int]:
    kind = adapter.info["adapter_type"]
    return (
        _PREFERENCE.index(kind if kind in _PREFERENCE else "Unknown"),
        _INTERFACES.index(adapter.info["backend_type"]),
    )


def name_of(index: int) -> str:
    return f"gpu:{index}" if index else "gpu"


def adapter_at(index: int) -> Any:
    found = adapters()
    if not found:
        raise DeviceError(
            "device='gpu': this machine has no Metal, Vulkan or Direct3D 12 adapter; install the "
            "card's driver (on Linux also the Vulkan loader, libvulkan1), or use device='cpu'"
        )
    if index >= len(found):
        names = ", ".join(f"{name_of(i)!r} ({a.info['device']})" for i, a in enumerate(found))
        raise DeviceError(f"device='gpu:{index}' is not on this machine; use {names}")
    return found[index]


def drawback(adapter: Any) -> str | None:
    """Why it will be slow, if it will, and the cure."""
    if adapter.info["adapter_type"] == "CPU":
        return (
            f"is {adapter.info['device']}, which only imitates a GPU on the processor; "
            "install the card's driver, or use device='cpu', which is far faster"
        )
    # FXC labours over the statement with which naga zeroes a tile in workgroup memory.
    if adapter.info["backend_type"] == "D3D12" and not dxc.find():
        return (
            "compiles its shaders with FXC, which can take many minutes for a model; "
            f"set CENOTE_DXC to a {dxc.NAME}, or install the card's Vulkan driver"
        )
    return None


def describe(adapter: Any) -> dict[str, str]:
    info, limits = adapter.info, adapter.limits
    facts = {
        "adapter": info["device"],
        "kind": _KINDS.get(info["adapter_type"], "unknown"),
        "driver": f"{info['backend_type']} {info['description']}".strip(),
        "features": ", ".join(name for name in FEATURES if name in adapter.features) or "none",
        "buffer": f"up to {limits['max-buffer-size'] >> 20} MiB",
        "binding": f"up to {limits['max-storage-buffer-binding-size'] >> 20} MiB",
        "engine": f"wgpu {import_wgpu().__version__}",
    }
    if info["backend_type"] == "D3D12":
        facts["compiler"] = str(dxc.find() or "FXC; set CENOTE_DXC to use the newer dxcompiler.dll")
    return facts
