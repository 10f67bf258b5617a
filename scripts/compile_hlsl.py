"""Compile HLSL files with DXC and FXC, with the options that wgpu gives them. shaders.py runs it.

python compile_hlsl.py COMPILERS SOURCES EVERY
"""

import ctypes
import re
import sys
import uuid
from ctypes import byref, c_long, c_size_t, c_uint, c_void_p, c_wchar_p
from pathlib import Path

COMPILER_CLASS = uuid.UUID("73e22d93-e6ce-47f3-b5bf-f0664f39c1b0").bytes_le
COMPILER = uuid.UUID("228b4687-5a6a-4730-900c-9702b2203f54").bytes_le  # IDxcCompiler3
RESULT = uuid.UUID("58346cda-dde7-4497-9461-6f87af5e0659").bytes_le  # IDxcResult
DXC_OPTIONS = "-E main -T cs_6_5 -HV 2018 -no-warnings -Ges -enable-16bit-types"
FXC_STRICTNESS, UTF_8 = 1 << 11, 65001
FXC_MODEL = b"cs_5_0"  # wgpu asks for 5.1, which this old copy lacks
# FXC takes 50 times as long or more with the statements that zero workgroup memory.
ZEROING = re.compile(rb"^ +\w+ = \(\w+\[\d+\]\)0;", re.MULTILINE)


class Source(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char_p), ("size", c_size_t), ("encoding", c_uint))


def call(instance, index, returns, *arguments):
    """A method of a COM object, by its place in the table."""
    table = ctypes.cast(instance, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0]
    return ctypes.cast(table[index], ctypes.CFUNCTYPE(returns))(instance, *arguments)


def text_of(blob):
    if not blob:
        return "it gave no message"
    return (
        ctypes.string_at(call(blob, 3, c_void_p), call(blob, 4, c_size_t))
        .decode("latin-1")
        .strip("\0\n")
    )


def dxc(library, source):
    """What is wrong with the source, if anything."""
    compiler, result, status, errors = c_void_p(), c_void_p(), c_long(-1), c_void_p()
    library.DxcCreateInstance(COMPILER_CLASS, COMPILER, byref(compiler))
    options = (c_wchar_p * len(DXC_OPTIONS.split()))(*DXC_OPTIONS.split())
    buffer = Source(source, len(source), UTF_8)
    call(compiler, 3, c_long, byref(buffer), options, len(options), None, RESULT, byref(result))
    call(result, 3, c_long, byref(status))
    call(result, 5, c_long, byref(errors))
    return text_of(errors) if status.value else None


def fxc(library, source):
    code, errors, source = c_void_p(), c_void_p(), ZEROING.sub(b"", source)
    target = b"main", FXC_MODEL, FXC_STRICTNESS, 0
    size = c_size_t(len(source))
    failed = library.D3DCompile(source, size, None, None, None, *target, byref(code), byref(errors))
    return text_of(errors) if failed else None


def main(compilers, sources, every):
    failures = 0
    for compile_one, name in ((dxc, "dxcompiler.dll"), (fxc, "d3dcompiler_47.dll")):
        library = ctypes.CDLL(str(next(Path(compilers).rglob(name))))
        paths = sorted(Path(sources).glob(f"*.{compile_one.__name__}.hlsl"))[:: int(every)]
        faults = {path.name: compile_one(library, path.read_bytes()) for path in paths}
        faults = [f"{path}: {fault}" for path, fault in faults.items() if fault]
        verdict = f"{name}: {len(paths) - len(faults)} compiled, {len(faults)} failed"
        print(*faults, verdict, sep="\n", flush=True)
        failures += len(faults)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
