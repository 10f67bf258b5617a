"""An exported model as a shared library, to call on arrays that lie against guard pages."""

import ctypes
import functools
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from cenote.backends.cpu.target import process_architecture
from tests.guarded import guarded

# `driver THREADS IN OUT` runs the model `net` once, from one file of raw numbers to another.
DRIVER = Path(__file__).with_name("driver.c")
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")


@functools.cache
def _can_link():
    """Under emulation, `cc` is that of the machine underneath."""
    if os.name != "posix":
        return False
    machine = subprocess.check_output(["cc", "-dumpmachine"], text=True)
    return machine.replace("arm64", "aarch64").startswith(process_architecture())


def cc(*arguments, compiler="cc"):
    if not _can_link():
        pytest.skip("this needs a POSIX system's own C compiler")
    command = [compiler, *STRICT, *arguments, "-pthread"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert (done.returncode, done.stderr) == (0, "")


def pointers(arrays):
    return (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))


def _against_guard(x, at_end):
    (placed := guarded(x.shape, x.dtype, at_end=at_end))[...] = x
    return placed


class Linked:
    def __init__(self, stem):
        cc("-shared", f"{stem}.o", "-o", f"{stem}.so")
        self.header, self._prefix = Path(f"{stem}.h").read_text("ascii"), Path(stem).name
        self._library = ctypes.CDLL(f"{stem}.so")
        self.workspace_bytes = self.function("workspace_bytes", ctypes.c_size_t)()

    def function(self, name, result=ctypes.c_int):
        return ctypes.CFUNCTYPE(result)((f"{self._prefix}_{name}", self._library))

    def macro(self, name):
        return int(re.search(rf"#define \w*{name} (\d+)", self.header)[1])

    def measure(self, sizes):
        """The status, the workspace's bytes, and the outputs' sizes."""
        nbytes, shapes = ctypes.c_size_t(), guarded((self.macro("OUTPUT_AXES"),), "i8", at_end=True)
        sizes = _against_guard(np.array(sizes, np.int64), True)
        status = self.function("measure")(sizes.ctypes, ctypes.byref(nbytes), shapes.ctypes)
        return status, nbytes.value, shapes.tolist()

    def run(self, inputs, like, threads=1, *, sizes=None, at_end=True):
        """The status, and outputs of the shapes and dtypes in `like`."""
        given = [_against_guard(x, at_end) for x in inputs]
        outputs = [guarded(y.shape, y.dtype, at_end=at_end) for y in like]
        nbytes = (sizes and self.measure(sizes)[1]) or self.workspace_bytes
        workspace = guarded((nbytes,), np.uint8, at_end=at_end)
        run = self.function("run")
        if sizes:
            run = functools.partial(self.function("run_sized"), np.array(sizes, np.int64).ctypes)
        status = run(pointers(given), pointers(outputs), workspace.ctypes, threads)
        for x, original in zip(given, inputs, strict=True):
            np.testing.assert_array_equal(x, original)
        return status, outputs

    def __call__(self, *arguments, **options):
        status, outputs = self.run(*arguments, **options)
        assert status == 0
        return outputs
