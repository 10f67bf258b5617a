"""Link exported models for every system, and run them under qemu and Wine, from x86-64 Linux.

python dev.py exports [TARGET ...]

MobileNetV3 goes in as float32 and as int8. Zig's first link for a system takes a minute or two.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import foreign
import numpy as np
import windows

import cenote
from cenote.backends.cpu.export.interface import Status
from cenote.backends.cpu.export.systems import SYSTEMS, find_system

DRIVER = foreign.ROOT / "tests/backends/cpu/export/driver.c"
SHAPE, TOLERANCE = (1, 96, 96, 3), 1e-4
VERDICTS = {True: "ok    ", False: "FAILED", None: "      "}
# Zig has these systems' C libraries. For the others it links a library that leaves those to load.
ZIG_PROGRAMS = {"linux": "linux-musl", "macos": "macos", "windows": "windows-gnu"}
ZIG_LIBRARIES = {"android": "linux-android", "ios": "ios", "ios-simulator": "ios-simulator"}


def runners():
    """For each system, how to start a program, and the status that it must give."""
    arm, x86 = (
        foreign.require("apt-get install qemu-user", f"qemu-{x}") for x in ("aarch64", "x86_64")
    )
    return {
        # Without the optional instructions, with dot products, and with all.
        "linux-arm64": [([arm, "-cpu", x], Status.OK) for x in ("cortex-a72", "cortex-a76", "max")],
        "linux-x86-64": [
            ([x86, "-cpu", "max"], Status.OK),
            *(([x86, "-cpu", x], Status.ERROR_CPU) for x in ("qemu64", "max,-avx2", "max,-xsave")),
        ],
        "windows-x86-64": [([foreign.require("apt-get install wine wine64", "wine")], Status.OK)],
    }


def link(system, folder):
    if system.name in ZIG_PROGRAMS:
        name, output = ZIG_PROGRAMS[system.name], folder / "driver.exe"
        command = ["cc", "-std=c99", "-Wall", "-Werror", "-s", "-I.", DRIVER, "-o", output]
    else:
        name = ZIG_LIBRARIES["ios-simulator" if "simulator" in system.triple else system.name]
        output = folder / "library"
        command = [
            "build-lib",
            "-dynamic",
            "-fno-compiler-rt",
            "-fallow-shlib-undefined",
            f"-femit-bin={output}",
        ]
    target = "-target", f"{system.arch}-{name}"
    zig = [sys.executable, "-m", "ziglang"]
    return subprocess.call([*zig, *command, *target, "net.o"], cwd=folder), output


def check(model, x, system, folder):
    model.export(
        folder / "net", shapes={model.inputs[0].name: SHAPE}, target=str(system), threads=[1, 3]
    )
    (status, program), expected = link(system, folder), model(x)
    x.tofile(folder / "x")
    if status < 0 and str(system) == "ios-arm64":  # Zig 0.17 does, whatever the object
        yield "is not checked: the linker crashes", None
        return
    yield "links", status == 0
    for command, wanted in () if status else runners().get(str(system), ()):
        for threads in ("1", "3"):
            (folder / "y").unlink(missing_ok=True)
            options = {"cwd": folder, "env": windows.environment(), "capture_output": True}
            status = subprocess.run([*command, program, threads, "x", "y"], **options).returncode
            about = f"{' '.join([Path(command[0]).name, *command[1:]])}, {threads} threads"
            if status or wanted:
                yield f"{about}: status {status}", status == wanted
                continue
            error = (
                abs(np.fromfile(folder / "y", np.float32) - expected).max() / abs(expected).max()
            )
            yield f"{about}: differs by {error:.1e}", bool(error <= TOLERANCE)


def main(*targets):
    rng, model = np.random.default_rng(0), cenote.load("mobilenet_v3_small")
    x, *samples = rng.standard_normal((5, *SHAPE), np.float32)
    kinds = {"float32": model, "int8": cenote.quantize(model, samples)}
    windows.PREFIX.mkdir(parents=True, exist_ok=True)
    failures = 0
    for system in map(find_system, targets) if targets else SYSTEMS:
        for kind, each in kinds.items():
            with tempfile.TemporaryDirectory() as folder:
                for line, passed in check(each, x, system, Path(folder)):
                    print(VERDICTS[passed], system, kind, line, flush=True)
                    failures += passed is False
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
