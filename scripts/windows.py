"""Run the tests, or the `cenote` command, on Windows's Python under Wine, from x86-64 Linux.

python dev.py windows [PYTEST ARGS]
python dev.py windows cenote classify --sample
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import foreign

FOLDER = foreign.BUILD / "windows"
HOME, SITE, PREFIX = FOLDER / "python", FOLDER / "site", FOLDER / "wine"
VERSION = "3.12"
# pip judges dependencies' markers by the system that it runs on.
ONLY_ON_WINDOWS = ["colorama", "tzdata"]
# Wine 8 dies in the WMI calls of `platform`. It also claims to make links and makes none, so they
# are refused, as Windows refuses them to an ordinary user. And Dask's scheduler spins until the
# clock stands still between two calls, as Windows's does.
START_UP = """import functools
import os
import sys
import time


def symlink(*arguments, **options):
    raise OSError(22, "A required privilege is not held by the client", None, 1314)


sys.modules["_wmi"], os.symlink = None, symlink
time.time = functools.partial(lambda: time.time_ns() // 15_625_000 / 64)
"""


def install(folder, packages, *options):
    foreign.install(folder, VERSION, ["win_amd64"], packages, *options)


def on_drive(path):
    return f"Z:{Path(path).resolve()}".replace("/", "\\")


def environment():
    variables = os.environ | {
        "WINEPREFIX": str(PREFIX),
        "WINEDEBUG": "-all",
        # NumPy crashes in Wine's own C runtime, and a crash would wait for a debugger's window.
        "WINEDLLOVERRIDES": "ucrtbase,d3dcompiler_47=n,b;winedbg.exe,mscoree,mshtml=d",
        "PYTHONPATH": ";".join(map(on_drive, [foreign.ROOT / "src", SITE])),
        "HF_HUB_ETAG_TIMEOUT": "30",  # Windows refuses the long ones that Linux takes
        "HF_HUB_DOWNLOAD_TIMEOUT": "60",
    }
    variables.pop("CENOTE_CACHE_DIR", None)
    return variables


def set_up():
    wine = foreign.require("apt-get install wine wine64", "wine")
    if (HOME / "ready").exists():
        return
    conda = foreign.require("see mamba.readthedocs.io", "micromamba", "mamba", "conda")
    print(f"Installing Python for Windows into {HOME} ...", file=sys.stderr)
    shutil.rmtree(HOME, ignore_errors=True)
    options = ["--quiet", "--yes", "--override-channels", "--channel=conda-forge"]
    subprocess.check_call(
        [conda, "create", *options, "--prefix", HOME, f"python={VERSION}"],
        env=os.environ | {"CONDA_SUBDIR": "win-64"},
    )
    _fill_gaps_of_wine()
    subprocess.check_call([wine, "winecfg", "-v", "win10"], env=environment())
    (HOME / "ready").touch()


def _fill_gaps_of_wine():
    # What Rust's standard library asks for random bytes.
    exports = HOME / "bcryptprimitives.def"
    exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    linker = foreign.require("apt-get install binutils-mingw-w64-x86-64", "x86_64-w64-mingw32-ld")
    library = exports.with_suffix(".dll")
    subprocess.check_call([linker, "--shared", "--entry=0", "-o", library, exports])


def python(*arguments):
    """Its exit status. Under Wine it starts only with pipes for its streams."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = ["wine", HOME / "python.exe", *arguments]
    with subprocess.Popen(command, env=environment(), **streams) as process:
        while text := process.stdout.read1():
            sys.stdout.buffer.write(text)
            sys.stdout.flush()
    return process.returncode


if __name__ == "__main__":
    set_up()
    (HOME / "Lib/sitecustomize.py").write_text(START_UP)
    install(SITE, [*foreign.requirements(), *ONLY_ON_WINDOWS])
    if sys.argv[1:2] == ["cenote"]:
        sys.exit(python("-m", *sys.argv[1:]))
    os.chdir(foreign.ROOT)
    sys.exit(python(*foreign.pytest_arguments(sys.argv[1:])))
