"""The process's one pool of native worker threads. The CPU backend writes the code they run.

Threads and locks come from CPython's C API, which offers them on every platform and needs no
GIL for them. The workers never enter Python.
"""

import ctypes
import os
import threading
from typing import Any

from cenote.errors import DeviceError
from cenote.native import layouts
from cenote.settings import MAX_THREADS

_POINTER = ctypes.c_void_p
_WORDS = layouts.SEATS + MAX_THREADS * layouts.SEAT_WORDS
_LINE = 128


def _c_function(name: str, result: Any, *parameters: Any) -> Any:
    # A prototype of our own: setting `argtypes` on the shared object would affect other packages.
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_calloc = _c_function("PyMem_RawCalloc", _POINTER, ctypes.c_size_t, ctypes.c_size_t)
_new_lock = _c_function("PyThread_allocate_lock", _POINTER)
_acquire = _c_function("PyThread_acquire_lock", ctypes.c_int, _POINTER, ctypes.c_int)
_release = _c_function("PyThread_release_lock", None, _POINTER)
_start_thread = _c_function("PyThread_start_new_thread", ctypes.c_long, _POINTER, _POINTER)


class Pool:
    """Workers start when a program first needs them, and are never pinned to a core."""

    def __init__(self) -> None:
        raw = _calloc(8 * _WORDS + _LINE, 1)  # never freed: workers outlive the interpreter
        self.address: int = raw + -raw % _LINE
        self._words = (ctypes.c_uint64 * _WORDS).from_address(self.address)
        self.reset()

    def reset(self) -> None:
        """Forget all workers, as a forked child must: it has none of its parent's threads."""
        ctypes.memset(self.address, 0, 8 * _WORDS)
        for word, function in ((layouts.ACQUIRE, _acquire), (layouts.RELEASE, _release)):
            self._words[word] = ctypes.cast(function, _POINTER).value or 0
        self._growing = threading.Lock()
        self.size = 0

    def grow(self, threads: int, work: int) -> None:
        """Have seats for `threads` threads, the caller's included. `work` is their loop."""
        with self._growing:
            for number in range(self.size, threads):
                seat = layouts.SEATS + number * layouts.SEAT_WORDS
                lock = _new_lock()
                _acquire(lock, 0)  # held from the start, so that acquiring it means sleeping
                self._words[seat + layouts.SEAT_LOCK] = lock
                self._words[seat + layouts.SEAT_NUMBER] = number
                self.size = number + 1  # first, or Ctrl-C could leave two workers on one seat
                if number and _start_thread(work, self.address + 8 * seat) == -1:
                    self.size = number
                    raise DeviceError(
                        f"threads={threads}: the system allows only {number}; ask for fewer"
                    )


pool = Pool()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.reset)
