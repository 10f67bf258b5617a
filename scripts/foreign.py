"""What the scripts that set up another system's Python share. It all goes in `build/`."""

import hashlib
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"

# By distribution, the modules that are left out there. Most are too large or too slow under
# emulation, and wgpu finds no adapter.
ABSENT = {
    "matplotlib": "matplotlib",
    "mkdocs": "mkdocs",
    "mkdocs-material": "material",
    "numba": "numba",
    "onnxscript": "onnxscript",
    "timm": "timm",
    "torch": "torch",
    "torchvision": "torchvision",
    "wgpu": "wgpu",
    "ziglang": "ziglang",
}
_TOOLS = {"import-linter", "mypy", "pre-commit", "ruff"}


def require(advice, *programs):
    """The first of these programs that is installed."""
    return next(filter(None, map(shutil.which, programs)), None) or sys.exit(
        f"This needs {programs[0]}: {advice}"
    )


def requirements(*also_absent):
    """cenote's and its tests', but for the absent."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    found, pending = set(), [*project["dependencies"], "cenote[test]"]
    while pending:
        requirement = Requirement(pending.pop())
        if requirement.name == "cenote":
            pending += (r for e in requirement.extras for r in project["optional-dependencies"][e])
        elif requirement.name not in {*ABSENT, *_TOOLS, *also_absent}:
            found.add(str(requirement))
    return sorted(found)


def install(folder, version, platforms, packages, *options):
    """Unpack wheels into a folder of their own, unless these very ones were."""
    stamp = folder / f"installed-{hashlib.sha256(repr(packages).encode()).hexdigest()[:16]}"
    if stamp.exists():
        return
    print(f"Installing into {folder} ...", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", folder]
    pip += ["--only-binary=:all:", f"--python-version={version}", "--no-warn-conflicts", *options]
    subprocess.check_call([*pip, *(f"--platform={name}" for name in platforms), *packages])
    stamp.touch()


def pytest_arguments(arguments, *also_absent):
    absent = ",".join([*ABSENT.values(), *also_absent])
    return ["-m", "pytest", "-q", "-p", "no:cacheprovider", f"--without={absent}", *arguments]
