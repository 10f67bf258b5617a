"""Loading a package's names on first use, one thread at a time.

Python locks each module by itself. Two threads that enter a package by different modules get
half-made ones, or an error about a deadlock.
"""

import contextlib
import importlib
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from cenote.support.habits import hinting

# The holder may be waiting for a module that this thread imports.
_PATIENCE_SECONDS = 10

_lock = threading.RLock()


def import_in_turn(name: str) -> ModuleType:
    lock = _lock
    acquired = lock.acquire(timeout=_PATIENCE_SECONDS)
    try:
        return importlib.import_module(name)
    finally:
        if acquired:
            lock.release()


def _before_fork() -> None:
    """Let another thread finish its import: the child would wait for that module for ever."""
    _lock.acquire(timeout=_PATIENCE_SECONDS)


def _after_fork_in_parent() -> None:
    with contextlib.suppress(RuntimeError):  # the wait ran out
        _lock.release()


def _after_fork_in_child() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )


def lazily(
    package: str, habits: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a package whose `__init__.pyi` imports its names, one a line.

    `habits` has names that the package lacks, each with what to use instead.
    """
    module = sys.modules[package]
    with open(os.path.join(module.__path__[0], "__init__.pyi"), encoding="utf-8") as stub:
        imports = re.findall(r"^from (\S+) import (\S+)", stub.read(), re.MULTILINE)
    homes = {name: home for home, name in imports if name != "*"}
    starred = [home for home, name in imports if name == "*"]

    refuse = hinting(package, habits)

    def names() -> list[str]:
        return sorted([*homes, *(n for home in starred for n in import_in_turn(home).__all__)])

    def find(name: str) -> Any:
        if name == "__all__":
            return names()
        if (home := homes.get(name)) == package:
            return import_in_turn(f"{package}.{name}")
        # `from package import submodule` asks here first, and must not load the starred ones.
        is_plain = name.isidentifier() and name[0] != "_"
        if not home and is_plain and not importlib.util.find_spec(f"{package}.{name}"):
            home = next((home for home in starred if name in import_in_turn(home).__all__), None)
        if not home:
            refuse(name)
        return vars(module).setdefault(name, getattr(import_in_turn(home), name))

    return find, names
