"""The kinds of processor that an object has plans for, and how it finds out which one it is on."""

from collections.abc import Sequence
from dataclasses import replace

from cenote import host
from cenote.backends.cpu.codegen import I32, I64, MASK, Pointer, Val
from cenote.backends.cpu.export.module import Function
from cenote.backends.cpu.export.systems import System
from cenote.backends.cpu.target import (
    AVX2,
    AVX512,
    EXTENSIONS,
    NEON,
    SSE4,
    Target,
    current_target,
    process_architecture,
)
from cenote.errors import ArgumentError
from cenote.spec import BYTE, INT32

# The fastest first. All but sse4 go into an object unless it is told which.
PROCESSORS = {
    "zen4": replace(AVX512, extensions=("vnni", "vbmi", "bf16"), has_adders=True),
    "avx512-bf16": replace(AVX512, extensions=("vnni", "vbmi", "bf16")),
    "avx512-vbmi": replace(AVX512, extensions=("vnni", "vbmi")),
    "avx512-vnni": replace(AVX512, extensions=("vnni",)),
    "avx512": AVX512,
    "avx2-vnni": replace(AVX2, extensions=("vnni",)),
    "avx2": AVX2,
    "sse4": SSE4,
    "neon-bf16": replace(NEON, extensions=("dotprod", "i8mm", "bf16")),
    "neon-i8mm": replace(NEON, extensions=("dotprod", "i8mm")),
    "neon-dotprod": replace(NEON, extensions=("dotprod",)),
    "neon": NEON,
}

# CPUID's leaf and subleaf, which of its four answers counts, and each feature's bit there.
_X86_BITS = {
    (1, 0, 2): {"fma": 12, "sse4.2": 20, "movbe": 22, "popcnt": 23, "osxsave": 27, "f16c": 29},
    (7, 0, 1): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17}
    | {"avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
    (7, 0, 2): {"avx512vbmi": 1, "avx512vnni": 11},
    (7, 1, 0): {"avxvnni": 4, "avx512bf16": 5},
    (0x80000001, 0, 2): {"lzcnt": 5, "sse4a": 6},
}
# The registers that the system must save for a thread, as bits of XCR0.
_YMM, _ZMM = 0x06, 0xE6


def needs(target: Target) -> list[str]:
    """By LLVM's names. Only AMD has SSE4a."""
    extensions = (EXTENSIONS[target.name][name] for name in target.extensions)
    return [*target.needs, *extensions, *["sse4a"] * target.has_adders]


def choose_processors(
    names: Sequence[str] | None, system: System, *, integers: bool, bfloat16: bool
) -> dict[str, Target]:
    """Each without the extensions that the network has no use for, so that some become one."""
    known = {name: it for name, it in PROCESSORS.items() if it.arch == system.arch}
    wanted = set(known) - {"sse4"} if names is None else {_find(n, known, system) for n in names}
    if process_architecture() != "x86_64" and "zen4" in wanted:
        # One of its loops is assembly, which llvmlite reads only for the machine that it is on.
        if names is not None:
            raise ArgumentError("cpu='zen4' exports only from an x86-64 machine; use avx512")
        wanted.remove("zen4")
    if bfloat16:
        able = [name for name, it in known.items() if "bf16" in it.extensions]
        if names is not None and not wanted <= set(able):
            raise ArgumentError(
                f"cpu={min(wanted - set(able))!r} lacks precision='bfloat16'; "
                f"use {' or '.join(able)}"
            )
        wanted &= set(able)

    def trimmed(target: Target) -> Target:
        used = (x for x in target.extensions if bfloat16 or (integers and x != "bf16"))
        return replace(target, extensions=tuple(used))

    plainest = {trimmed(target): name for name, target in known.items()}
    return {plainest[trimmed(it)]: trimmed(it) for name, it in known.items() if name in wanted}


def _find(name: object, known: dict[str, Target], system: System) -> str:
    text = name.strip().lower() if isinstance(name, str) else ""
    if text == "native" and (here := current_target()).arch == system.arch:
        return next(n for n, target in known.items() if set(needs(target)) <= set(needs(here)))
    if text not in known:
        raise ArgumentError(f"cpu={name!r} is not one of {system}; use any of {', '.join(known)}")
    return text


def _x86_features(k: Function, cpuid: Pointer) -> dict[str, Val]:
    words = k.stack(INT32, 4)

    def ask(leaf: int, subleaf: int, answer: int) -> Val:
        words[0], words[2] = k.const(I32, leaf), k.const(I32, subleaf)
        k.call_void(cpuid, words.address)
        return words[answer]

    last_leaf, has = ask(0, 0, 0), dict[str, Val]()
    for question, bits in _X86_BITS.items():
        answer = ask(*question)
        if question[0] == 7:  # past its last leaf, a processor answers with another's
            answer = k.select(last_leaf >= 7, answer, 0)
        has |= {name: (answer >> bit & 1).ne(0) for name, bit in bits.items()}
    saved = k.variable(0)
    with k.when(has["osxsave"]):
        saved.value = k.call(I64, "llvm.x86.xgetbv", k.const(I32, 0))
    wide = _YMM if k.system.platform == "darwin" else _ZMM  # it saves those from their first use
    has["avx2"] &= (saved.value & _YMM).eq(_YMM)
    has["avx512f"] &= (saved.value & wide).eq(wide)
    return has


def _arm_has(k: Function, feature: str) -> Val:
    if k.system.platform == "win32":
        number = k.const(I32, host.WINDOWS_NUMBERS[feature])
        return k.call(I32, "IsProcessorFeaturePresent", number).ne(0)
    if k.system.platform == "linux":
        entry, bit = host.AUXILIARY_BITS[feature]
        return (k.call(I64, "getauxval", k.index(entry)) >> bit & 1).ne(0)
    text = f"hw.optional.arm.{host.APPLE_NAMES[feature]}\0".encode()
    name, value, size = k.stack(BYTE, len(text)), k.stack(INT32, 1), k.variable(4)
    for index, letter in enumerate(text):
        name[index] = k.const(name[0].type, letter)
    value[0] = k.const(I32, 0)  # which it stays if the system does not know the name
    k.call(I32, "sysctlbyname", name.address, value.address, size.slot, k.null, k.index(0))
    return value[0].ne(0)


def first_that_runs(k: Function, targets: Sequence[Target], cpuid: Pointer) -> Val:
    """Its place among them, or their count if this processor can run none."""
    if k.system.arch == "x86_64":
        has = _x86_features(k, cpuid)
    else:
        features = dict.fromkeys(name for target in targets for name in needs(target))
        has = {name: _arm_has(k, name) for name in features}
    place = k.index(len(targets))
    for index, target in reversed(list(enumerate(targets))):
        runs = k.const(MASK, 1)
        for name in needs(target):
            runs &= has[name]
        place = k.select(runs, index, place)
    return place
