"""Run the tests on 64-bit Arm Linux under qemu, from an x86-64 Debian machine.

python dev.py arm [PYTEST ARGS]

`QEMU_CPU=cortex-a72` imitates a processor that has none of the optional instructions.
"""

import os
import shlex
import shutil
import subprocess
import sys

import foreign

FOLDER = foreign.BUILD / "arm64"
SYSTEM, SITE = FOLDER / "system", FOLDER / "site"
PYTHON = SYSTEM / "usr/bin/emulated-python"
PLATFORMS = ["manylinux2014_aarch64", *(f"manylinux_2_{n}_aarch64" for n in range(24, 37))]
ADVICE = "apt-get install mmdebstrap qemu-user"
# qemu crashes as that is imported, and if the child of a process with threads starts one.
CRASHING = "onnxruntime", "threads_after_fork"


def set_up():
    qemu = foreign.require(ADVICE, "qemu-aarch64")
    if not PYTHON.exists():
        shutil.rmtree(SYSTEM, ignore_errors=True)
        FOLDER.mkdir(parents=True, exist_ok=True)
        options = ["--quiet", "--variant=extract", "--architectures=arm64", "--skip=check/qemu"]
        mmdebstrap = foreign.require(ADVICE, "mmdebstrap")
        packages = "--include=python3,libstdc++6"
        subprocess.check_call([mmdebstrap, *options, packages, "bookworm", SYSTEM])
    # The interpreter takes this script for itself, so the ones that tests start are emulated too.
    command = shlex.join(map(str, [qemu, "-L", SYSTEM, "-0", PYTHON, PYTHON.with_name("python3")]))
    PYTHON.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    PYTHON.chmod(0o755)
    foreign.install(SITE, "3.11", PLATFORMS, foreign.requirements(*CRASHING))


if __name__ == "__main__":
    set_up()
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [foreign.ROOT / "src", SITE]))
    arguments = foreign.pytest_arguments(sys.argv[1:], *CRASHING)
    sys.exit(subprocess.call([PYTHON, *arguments], cwd=foreign.ROOT))
