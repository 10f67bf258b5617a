"""One command a chore, each in a virtual environment that it sets up on first use.

python dev.py classify [PHOTO ...]   classify the sample photo, or your own
python dev.py test [PYTEST ARGS]     lint, type-check and test; with arguments, only test
python dev.py lowest [PYTEST ARGS]   test with the oldest dependencies that pyproject.toml allows
python dev.py format                 format the code and apply safe lint fixes
python dev.py docs [MKDOCS ARGS]     preview the manual in a browser
python dev.py refresh                rewrite the files that are generated from the code
python dev.py hooks                  have pre-commit run `format` before each commit
python dev.py bench NAME [ARGS]      run benchmarks/NAME.py beside the peers
python dev.py windows [PYTEST ARGS]  test on Windows's Python, under Wine
python dev.py arm [PYTEST ARGS]      test on 64-bit Arm, under qemu
python dev.py exports [TARGET ...]   link an export for every system; run it under qemu and Wine
python dev.py shaders [--every N]    translate the shaders for Metal and Direct3D, and compile those
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
GENERATORS = (
    "docs/figures/draw.py",
    "docs/figures/speed.py",
    "scripts/onnx_ops.py",
    "scripts/op_table.py",
    "scripts/plans.py",
    "scripts/surface.py",
)
WHOLE_SUITE = ("-q", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile")


def run(program, *arguments, folder=ROOT):
    status = subprocess.call([PROGRAMS / program, *arguments], cwd=folder)
    if status:
        sys.exit(status)


def install(extra=None):
    """Install the project with an extra, unless that was done for this pyproject.toml."""
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:16]
    stamp = ENVIRONMENT / f"installed-{extra or 'base'}-{digest}"
    if stamp.exists():
        return
    if not (PROGRAMS / ("pip.exe" if os.name == "nt" else "pip")).exists():
        venv.create(ENVIRONMENT, with_pip=True)
    print(f"Installing cenote into {ENVIRONMENT} ...", file=sys.stderr)
    run("python", "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]" if extra else ".")
    stamp.touch()


def has_gpu_adapter():
    code = "from cenote.backends.gpu.adapters import adapters; raise SystemExit(not adapters())"
    return subprocess.call([PROGRAMS / "python", "-c", code], stderr=subprocess.DEVNULL) == 0


def install_lavapipe_with_apt():
    if not shutil.which("apt-get") or not (os.geteuid() == 0 or shutil.which("sudo")):
        return
    apt = [*(["sudo", "--non-interactive"] if os.geteuid() else []), "apt-get", "-qq"]
    packages = ["--no-install-recommends", "mesa-vulkan-drivers", "libvulkan1"]
    for arguments in (["update"], ["install", "--yes", *packages]):
        subprocess.call([*apt, *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)


def install_lavapipe_with_conda():
    """It goes inside the virtual environment, so it needs no rights."""
    prefix = ENVIRONMENT / "lavapipe"
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if conda and not prefix.exists():
        packages = ["--override-channels", "-c", "conda-forge", "mesa-lavapipe", "libvulkan-loader"]
        subprocess.call([conda, "create", "--quiet", "--yes", "--prefix", prefix, *packages])
    for driver in prefix.glob("share/vulkan/icd.d/lvp_icd*.json"):
        os.environ["VK_DRIVER_FILES"] = str(driver)
        folders = [str(prefix / "lib"), os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))


def provide_gpu_adapter():
    """Without a card, Mesa's lavapipe runs the shaders on the processor."""
    if has_gpu_adapter():
        return
    if sys.platform == "linux":
        print("No GPU adapter found; getting Mesa's lavapipe ...", file=sys.stderr)
        for installer in (install_lavapipe_with_apt, install_lavapipe_with_conda):
            installer()
            if has_gpu_adapter():
                return
    print(
        "There is no GPU adapter, so the GPU's tests will fail. Install your card's driver or "
        "Mesa's lavapipe: mesa-vulkan-drivers on Debian, Ubuntu and Fedora, vulkan-swrast on Arch.",
        file=sys.stderr,
    )


def classify(*arguments):
    install()
    run("cenote", "classify", *(arguments or ["--sample"]), folder=Path.cwd())


def test(*arguments):
    install("test")
    provide_gpu_adapter()
    # Tests start many interpreters, and CI may forbid each of them to keep its bytecode.
    run("python", "-m", "compileall", "-q", "src")
    if not arguments:
        run("ruff", "check", ".")
        run("ruff", "format", "--check", ".")
        run("mypy")
        run("lint-imports")
    run("pytest", *(arguments or WHOLE_SUITE))


def lowest_versions():
    """A pin for each lower bound of the project and of the extras that the tests install."""
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    tested = re.search(r"cenote\[(.*?)\]", " ".join(extras["test"]))[1].split(",")
    used = [line for name in tested if name not in ("docs", "examples") for line in extras[name]]
    bounds = (
        re.match(r"(.+?)>=([\w.]+)[^;]*(.*)", line) for line in project["dependencies"] + used
    )
    return list(dict.fromkeys(f"{found[1]}=={found[2]}{found[3]}" for found in bounds if found))


def lowest(*arguments):
    """They go in a folder that comes first on the path, so that PyTorch is not fetched again."""
    install("test")
    provide_gpu_adapter()
    pins = lowest_versions()
    folder = ENVIRONMENT / f"lowest-{hashlib.sha256(repr(pins).encode()).hexdigest()[:16]}"
    if not folder.exists():
        print(f"Installing {' '.join(pins)} ...", file=sys.stderr)
        shutil.rmtree(draft := ENVIRONMENT / "lowest.part", ignore_errors=True)
        # Each release of Numba, which one test imports, works with one release of llvmlite.
        options = ["--quiet", "--no-warn-conflicts", "--target", draft]
        run("python", "-m", "pip", "install", *options, *pins, "numba")
        draft.rename(folder)
    paths = [str(folder), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # the hidden, newer versions list plugins
    run("pytest", "-p", "xdist", *(arguments or WHOLE_SUITE))


def format_code():
    install("test")
    run("ruff", "format", ".")
    run("ruff", "check", "--fix", ".")


def docs(*arguments):
    install("docs")
    run("mkdocs", "serve", *arguments)


def refresh():
    install("test")
    for generator in GENERATORS:
        run("python", generator)


def hooks():
    install("test")
    run("pre-commit", "install")


def bench(name="models", *arguments):
    install("test" if name == "gpu" else "bench")  # so that a tested checkout needs no network
    run("python", ROOT / "benchmarks" / f"{name}.py", *arguments, folder=Path.cwd())


def script(name, extra="test"):
    """A command that is `scripts/NAME.py`."""

    def command(*arguments):
        install(extra)
        run("python", ROOT / "scripts" / f"{name}.py", *arguments, folder=Path.cwd())

    return command


COMMANDS = {
    "classify": classify,
    "test": test,
    "lowest": lowest,
    "format": format_code,
    "docs": docs,
    "refresh": refresh,
    "hooks": hooks,
    "bench": bench,
    **{name: script(name) for name in ("windows", "arm", "shaders")},
    "exports": script("exports", "linking"),
}

if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before anything has checked it)
        sys.exit(f"cenote needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    COMMANDS[sys.argv[1]](*sys.argv[2:])
