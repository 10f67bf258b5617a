"""Importing our lazy modules one thread at a time.

Python locks each module by itself. Two threads that enter a package by different modules get
half-made ones, or an error about a deadlock.
"""

import importlib
import threading
from types import ModuleType

# The holder may be waiting for a module that this thread imports, or be gone after a fork.
_PATIENCE_SECONDS = 10

_lock = threading.RLock()


def import_in_turn(name: str) -> ModuleType:
    acquired = _lock.acquire(timeout=_PATIENCE_SECONDS)
    try:
        return importlib.import_module(name)
    finally:
        if acquired:
            _lock.release()
