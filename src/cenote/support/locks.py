"""Locks that a forked child finds free, whichever thread of its parent held them."""

import functools
import os
import threading
import weakref
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    """A re-entrant lock for `with`. A pickle or a copy of it is a new one."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[object, ...]:
        return Lock, ()


class cached_property(functools.cached_property[T]):
    """Without the lock that Python 3.11 holds, for all instances, while it computes one value."""

    if not TYPE_CHECKING:

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


def _free_others() -> None:
    for lock in _locks:
        if lock._lock.acquire(blocking=False):  # free, or held by the thread that lives on
            lock._lock.release()
        else:
            lock._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_others)
