"""Putting machine code where it can run."""

import ctypes
import mmap
import sys
from collections.abc import Sequence

from cenote.errors import DeviceError
from cenote.native.image import Code

# Arm's code finds its constants by their place in a page of this size.
PAGE = 4096

_addresses: dict[str, int] = {}


def load(codes: Sequence[Code]) -> list[int]:
    """Each function's address. It stays until the process ends, as a worker may be running it."""
    if missing := {code.name: code for code in codes if code.name not in _addresses}:
        text, entries = bytearray(), {}
        for name, code in missing.items():
            entries[name] = len(text) + code.entry
            text += code.text + bytes(-len(code.text) % PAGE)
        start = executable_copy(bytes(text))
        _addresses.update({name: start + entry for name, entry in entries.items()})
    return [_addresses[code.name] for code in codes]


def executable_copy(text: bytes) -> int:
    """The address of a copy that can run. It is never writable and executable at once."""
    size, void = ctypes.c_size_t(len(text)), ctypes.c_void_p
    if sys.platform == "win32":
        system = ctypes.WinDLL("kernel32")
        system.VirtualAlloc.restype = void
        start = system.VirtualAlloc(None, size, 0x3000, 0x04)  # reserve and commit, read and write
        if not start:
            raise MemoryError
        ctypes.memmove(start, text, len(text))
        allowed = system.VirtualProtect(void(start), size, 0x20, ctypes.byref(ctypes.c_ulong()))
        system.FlushInstructionCache(void(-1), void(start), size)
    else:
        system = ctypes.CDLL(None)
        system.mmap.restype = void
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON
        start = system.mmap(None, size, access, flags, -1, ctypes.c_int64(0))
        if start == void(-1).value:
            raise MemoryError
        ctypes.memmove(start, text, len(text))
        allowed = not system.mprotect(void(start), size, mmap.PROT_READ | mmap.PROT_EXEC)
        if sys.platform == "darwin":  # Linux does this when a page becomes executable
            system.sys_icache_invalidate(void(start), size)
    if not allowed:
        raise DeviceError(
            "device='cpu' generates machine code, which this system forbids; "
            "allow executable memory, or use device='reference'"
        )
    return int(start)
