import json
import os
import re
import subprocess
import sys

import pytest

import cenote
from cenote.backends import get_backend
from cenote.cli.app import COMMANDS
from tests.cli.invoking import invoke
from tests.systems import posix_only


def test_version():
    assert invoke("--version").stdout == f"cenote {cenote.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    result = invoke(command, "--help")
    assert result.exit_code == 0
    assert command in result.stdout


def test_devices_are_described():
    assert json.loads(invoke("devices", "--json").stdout)["cpu"] == get_backend("cpu").describe()
    assert "reference" in invoke("devices").stdout.splitlines()


def test_the_commands_load_without_the_engine():
    heavy = {"numpy", "llvmlite", "onnx", "rich"}
    modules = ", ".join(f"cenote.cli.{name}" for name in ("app", *COMMANDS))
    code = f"import sys, {modules}; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_code_page_without_our_signs_gets_plain_ones(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp437")
    code = "from cenote.cli.output import *; prepare_streams(); print(text); note(text)"
    command = [sys.executable, "-c", f"text = {'3×3… é 猫'!a}; {code}"]
    printed = subprocess.check_output(command, stderr=subprocess.STDOUT, encoding="cp437")
    assert printed.count(r"3x3... é \u732b") == 2


def print_into(stdout):
    command = [sys.executable, "-m", "cenote", "--version"]
    result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    return result.returncode, result.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_disk_under_the_output_is_one_message(monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    with open("/dev/full", "w") as full:
        status, message = print_into(full)
    assert status == 1
    assert re.fullmatch(r"cenote: error: cannot write the output: .*make room.*\n", message)


@posix_only
def test_a_reader_that_has_left_costs_no_message(monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert print_into(pipe) == (1, "")
