"""The instruction set that kernels are written for: all that they know of the machine."""

import functools
import os
from dataclasses import dataclass, replace
from typing import Literal

from cenote import host
from cenote.errors import ArgumentError, DeviceError
from cenote.spec import DType, compute_dtype


@dataclass(frozen=True)
class Target:
    name: str
    arch: Literal["x86_64", "aarch64"]
    cpu: str
    """LLVM's name for the feature level. Never the host's own: virtual machines misreport it."""
    needs: tuple[str, ...]
    vector_bytes: int
    registers: int
    has_half: bool = True
    """Whether one instruction converts to and from float16."""
    extensions: tuple[str, ...] = ()
    """Keys of `EXTENSIONS`: instructions for narrow numbers that only some such CPUs have."""
    has_adders: bool = False
    """Whether vector additions run beside the multiply-adds, in pipes of their own."""

    @property
    def features(self) -> str:
        return ",".join(f"+{EXTENSIONS[self.name][name]}" for name in self.extensions)

    def lanes(self, dtype: DType) -> int:
        """How many values of `dtype` one register holds once they are loaded."""
        return self.vector_bytes // compute_dtype(dtype).itemsize


_V2 = ("sse4.2", "popcnt")
_V3 = (*_V2, "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

AVX512 = Target("avx512", "x86_64", "x86-64-v4", _V4, 64, 32)
AVX2 = Target("avx2", "x86_64", "x86-64-v3", _V3, 32, 16)
SSE4 = Target("sse4", "x86_64", "x86-64-v2", _V2, 16, 16, has_half=False)
NEON = Target("neon", "aarch64", "generic", (), 16, 32)  # part of every 64-bit Arm
TARGETS = (AVX512, AVX2, SSE4, NEON)

# For each target, our name and LLVM's.
EXTENSIONS = {
    "avx512": {"vnni": "avx512vnni", "vbmi": "avx512vbmi", "bf16": "avx512bf16"},
    "avx2": {"vnni": "avxvnni"},
    "sse4": {},
    "neon": {"dotprod": "dotprod", "i8mm": "i8mm", "bf16": "bf16"},
}

# How fast one core reads what is not in its own cache.
BYTES_PER_CYCLE = 6


def baseline(arch: str) -> Target:
    return SSE4 if arch == "x86_64" else NEON


def process_architecture() -> str:
    """That of this interpreter. `platform.machine()` names the hardware, which may emulate it."""
    import llvmlite.binding as llvm

    name: str = llvm.get_process_triple().partition("-")[0]
    return "aarch64" if name == "arm64" else name


@functools.cache
def available_targets() -> tuple[Target, ...]:
    """The targets that this machine can run, the fastest first."""
    import llvmlite.binding as llvm

    arch = process_architecture()
    features = llvm.get_host_cpu_features() if arch == "x86_64" else host.arm_features()

    def extended(target: Target) -> Target:
        known = EXTENSIONS[target.name]
        extensions = tuple(name for name in known if features.get(known[name]))
        # Only AMD has SSE4a, and AVX-512 since Zen 4. With 16 registers, the adders do not pay.
        has_adders = target is AVX512 and bool(features.get("sse4a"))
        return replace(target, extensions=extensions, has_adders=has_adders)

    return tuple(
        extended(target)
        for target in TARGETS
        if target.arch == arch and all(features.get(need) for need in target.needs)
    )


def runs_here(target: Target) -> bool:
    known = (it.extensions for it in available_targets() if it.name == target.name)
    return any(set(target.extensions) <= set(extensions) for extensions in known)


def current_target() -> Target:
    """The fastest target, or the one that `CENOTE_CPU` names; "avx2-plain" has no extensions."""
    targets = available_targets()
    if not targets:
        raise DeviceError(
            f"device='cpu' needs x86-64 with SSE4.2 or 64-bit Arm, and this is "
            f"{process_architecture()}; use device='reference'"
        )
    chosen = os.environ.get("CENOTE_CPU", "").strip().lower() or targets[0].name
    for target in targets:
        if target.name == chosen:
            return target
        if f"{target.name}-plain" == chosen:
            return replace(target, extensions=(), has_adders=False)
    names = ", ".join(target.name for target in targets)
    raise ArgumentError(f"CENOTE_CPU={chosen!r} does not run on this machine; use one of {names}")


@functools.cache
def cache_bytes() -> int:
    """The size of a core's second-level cache; 1 MiB where the system does not say."""
    return min(max(host.second_level_cache() or 1 << 20, 256 << 10), 2 << 20)
