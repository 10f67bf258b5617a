"""What each operating system says about the processor."""

import ctypes
import struct
import sys
from pathlib import Path

# Each Arm feature by LLVM's name. On Linux it is a bit of an entry in the auxiliary vector.
AUXILIARY_BITS = {"dotprod": (16, 20), "i8mm": (26, 13), "bf16": (26, 14)}
APPLE_NAMES = {"dotprod": "FEAT_DotProd", "i8mm": "FEAT_I8MM", "bf16": "FEAT_BF16"}
WINDOWS_NUMBERS = {"dotprod": 43, "i8mm": 66, "bf16": 68}

# SYSTEM_LOGICAL_PROCESSOR_INFORMATION: a mask of CPUs, a relation, and a cache's level and size.
_RECORD = struct.Struct("<QI4xB3xI8x")
_CORE, _CACHE = 0, 2


def arm_features() -> dict[str, bool]:
    """LLVM misses these under emulation, and on macOS lists none."""
    if sys.platform == "darwin":
        found = {name: bool(_number(f"hw.optional.arm.{it}")) for name, it in APPLE_NAMES.items()}
        return found | {"dotprod": True}  # every Mac with an Arm processor has it
    if sys.platform == "win32":
        has = ctypes.windll.kernel32.IsProcessorFeaturePresent
        return {name: bool(has(number)) for name, number in WINDOWS_NUMBERS.items()}
    if sys.platform != "linux":
        return {}
    ask = ctypes.CDLL(None).getauxval
    ask.argtypes, ask.restype = [ctypes.c_ulong], ctypes.c_ulong
    return {name: bool(ask(entry) >> bit & 1) for name, (entry, bit) in AUXILIARY_BITS.items()}


def second_level_cache() -> int:
    """The bytes of it that a fast core has to itself, or 0 where the system does not say."""
    if sys.platform == "darwin":
        shared = _number("hw.perflevel0.l2cachesize")
        return shared // max(_number("hw.perflevel0.cpusperl2"), 1) or _number("hw.l2cachesize")
    if sys.platform == "win32":
        records = list(_RECORD.iter_unpack(_processor_records()))
        cores = [mask for mask, relation, *_ in records if relation == _CORE]
        shares = (
            size // max(sum(bool(core & mask) for core in cores), 1)
            for mask, relation, level, size in records
            if (relation, level) == (_CACHE, 2)
        )
        return int(max(shares, default=0))
    try:
        text = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(text.strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        return 0


def efficiency_cpus() -> int:
    """How many of a Mac's CPUs are the slow kind, whose last task would hold up every step."""
    if sys.platform != "darwin":
        return 0
    levels = (f"hw.perflevel{level}" for level in range(1, _number("hw.nperflevels")))
    slow = (level for level in levels if _sysctl(f"{level}.name").startswith(b"Efficiency"))
    return sum(_number(f"{level}.logicalcpu") for level in slow)


def _sysctl(name: str) -> bytes:
    """Empty if this version of macOS has no such name."""
    value, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
    ask = ctypes.CDLL(None).sysctlbyname
    failed = ask(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]


def _number(name: str) -> int:
    return int.from_bytes(_sysctl(name), "little")


def _processor_records() -> bytes:
    records = ctypes.create_string_buffer(1024 * _RECORD.size)  # it tells of 64 CPUs at most
    size = ctypes.c_uint32(len(records))
    if sys.platform == "win32":
        ask = ctypes.windll.kernel32.GetLogicalProcessorInformation
        return records.raw[: size.value] if ask(records, ctypes.byref(size)) else b""
    return b""
