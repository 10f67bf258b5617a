"""Running the docs' shell commands. CONTRIBUTING.md says how set-up commands are treated."""

import os
import re
import runpy
import shutil
import subprocess
import sysconfig
import tomllib
from pathlib import Path

import pytest

from tests.backends.cpu.export.linking import cc
from tests.cli.invoking import invoke
from tests.docs.blocks import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def run(command):
    words, output = [os.path.expandvars(word) for word in command.words], None
    if words[-2:-1] == [">"]:
        *words, _, output = words
    with pytest.MonkeyPatch.context() as patch:
        while re.fullmatch(r"[A-Z_]+=.*", words[0]):
            patch.setenv(*words.pop(0).split("=", 1))
        printed = _run_program(words)
    if output:
        Path(output).write_text(printed, encoding="utf-8")
    pattern = ".*".join(map(re.escape, command.shown.split("...")))
    assert re.match(pattern, printed, re.DOTALL), f"{words} printed\n{printed}"


def _run_program(words):
    match words:
        case ["cenote", *arguments]:
            result = invoke(*arguments)
            assert result.exit_code == 0, f"{words} failed:\n{result.output}"
            return result.stdout
        case ["cc", *arguments]:
            cc(*arguments)
        case ["./main"]:
            return subprocess.check_output(words, text=True)
        case ["pip", "install", target]:
            checkout = re.fullmatch(r"\.(?:\[(.+)\])?", target)
            assert checkout, f"cenote is not on PyPI, so install '.' and not {target!r}"
            _check_extras(checkout[1])
        case ["python3", "dev.py", name, *arguments]:
            chore = runpy.run_path(str(ROOT / "dev.py"))["COMMANDS"][name]
            set_up = {"install": _check_extras, "provide_gpu_adapter": lambda: None}
            chore.__globals__.update(set_up, run=_start, subprocess=None)
            chore(*arguments)
        case _:
            raise AssertionError(f"this test cannot run {words}; teach it, or say it in prose")
    return ""


def _check_extras(extras=None):
    for extra in extras.split(",") if extras else ():
        assert extra in PROJECT["optional-dependencies"], f"there is no extra {extra!r}"


def _start(program, *arguments, folder=None):
    """In place of `dev.run`. To start the others would run this suite again, or rewrite files."""
    if program == "cenote":
        _run_program([program, *arguments])
    assert shutil.which(program, path=sysconfig.get_path("scripts")), f"{program} is not installed"
    for path in map(str, arguments):
        assert not re.search(r"/|\.py$", path) or (ROOT / path).exists(), f"there is no {path}"
