"""Telling processors apart without LLVM, whose import would take as long as a warm start."""

import ctypes
import functools
import os
import struct
import sys

from cenote import host
from cenote.native.loader import executable_copy

# `void ask(uint32_t words[4])` for x86-64, with the pointer in r8. Words 0 and 2 hold the question.
_CPUID = bytes.fromhex(
    "53"  # push rbx
    "418b00 418b4808"  # mov eax, [r8]; mov ecx, [r8 + 8]
    "0fa2"  # cpuid
    "418900 41895804 41894808 4189500c"  # the four answers to [r8] and on
    "5b c3"  # pop rbx; ret
)
# Leaf, subleaf and which answers count: the maker, the model, the features, and the registers that
# the system saves. The others tell cores apart.
_QUESTIONS = ((0, 0, (1, 2, 3)), (1, 0, (0, 2, 3)), (7, 0, (1, 2)), (7, 1, (0,)), (13, 0, (0, 1)))


def cpuid_function(system: str = sys.platform) -> bytes:
    return bytes.fromhex("4989c8" if system == "win32" else "4989f8") + _CPUID  # from rcx, or rdi


def _x86_facts() -> list[int]:
    ask = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(executable_copy(cpuid_function()))
    facts = []
    for leaf, subleaf, kept in _QUESTIONS:
        words = (ctypes.c_uint32 * 4)(leaf, 0, subleaf, 0)
        ask(words)
        facts += [words[index] for index in kept]
    return facts


@functools.cache
def _facts() -> tuple[object, ...]:
    # What this interpreter was built for, which the hardware may only be emulating.
    machine = sys.version if sys.platform == "win32" else os.uname().machine
    is_x86 = (
        any(name in machine.lower() for name in ("x86_64", "amd64")) and struct.calcsize("P") == 8
    )
    return machine, _x86_facts() if is_x86 else host.arm_features(), host.second_level_cache()


def identity() -> tuple[object, ...]:
    """Equal wherever the CPU backend would choose the same kernels."""
    return *_facts(), os.environ.get("CENOTE_CPU", "").strip().lower()
