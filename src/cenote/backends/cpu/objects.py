"""From LLVM's object file to code that runs wherever it is put.

A kernel refers only to its own constants, always relative to itself. So once its sections lie in
a row and those references are filled in, loading it needs neither LLVM nor a linker.
"""

import struct
from typing import NamedTuple

from cenote.native.image import Code

_SYMBOL, _RELOCATION = struct.Struct("<IBBHQQ"), struct.Struct("<QIIq")
_SYMBOLS, _RELOCATIONS = 2, 4  # kinds of section
_OCCUPIES_MEMORY, _FUNCTION = 2, 2

# x86-64's PC32 and PLT32, and Arm's PREL32.
_RELATIVE = (2, 4, 261)
_ARM_PAGE = 275
# Arm's references to a place within a page, and by how many bits each instruction scales it.
_ARM_SHIFTS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}

# Windows grows a stack a page at a time, so code for it calls this before making a frame of over
# 4 KB. It touches each page of the `rax` bytes below the stack pointer.
_STACK_PROBE = bytes.fromhex(
    "4c8d542408 4989c3"  # lea r10, [rsp + 8]; mov r11, rax
    "4981ea00100000 418402"  # again: sub r10, 4096; test [r10], al
    "4981eb00100000 77ed"  # sub r11, 4096; ja again
    "c3"  # ret
)


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def flatten(name: str, elf: bytes) -> Code:
    """The one function of a 64-bit ELF object."""
    start, step, count = struct.unpack_from("<Q10xHH", elf, 40)
    sections = [
        _Section(*struct.unpack_from("<IIQQQQIIQQ", elf, start + i * step)) for i in range(count)
    ]
    contents = [elf[section.offset : section.offset + section.size] for section in sections]
    text, places = bytearray(), {}
    for index, section in enumerate(sections):
        if section.flags & _OCCUPIES_MEMORY:
            text += bytes(-len(text) % max(section.alignment, 1))
            places[index] = len(text)
            text += contents[index]
    table = next(index for index, section in enumerate(sections) if section.kind == _SYMBOLS)
    symbols = list(_SYMBOL.iter_unpack(contents[table]))
    for section, content in zip(sections, contents, strict=True):
        if section.kind != _RELOCATIONS or section.info not in places:
            continue
        for offset, kind, number, addend in _RELOCATION.iter_unpack(content):
            label, _, _, home, value, _ = symbols[number]
            wanted = contents[sections[table].link][label:].partition(b"\0")[0].decode()
            if home in places:
                target = places[home] + value
            elif wanted == "__chkstk":
                target = len(text)
                text += _STACK_PROBE
            else:
                raise RuntimeError(f"a kernel calls {wanted}, and kernels may call no library")
            _refer(text, places[section.info] + offset, kind, target + addend)
    (entry,) = (places[home] + at for _, info, _, home, at, _ in symbols if info & 15 == _FUNCTION)
    return Code(name, bytes(text), entry)


def _refer(text: bytearray, at: int, kind: int, target: int) -> None:
    (word,) = struct.unpack_from("<I", text, at)
    if kind in _RELATIVE:
        word = (target - at) & 0xFFFFFFFF
    elif kind == _ARM_PAGE:
        pages = (target >> 12) - (at >> 12)
        word |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    else:
        word |= (target & 0xFFF) >> _ARM_SHIFTS[kind] << 10
    struct.pack_into("<I", text, at, word)
