"""The scheduler's pool on the system's own threads, as `native.threads` has it on CPython's.

All the models of a program share one pool, so that one's idle workers never spin beside another's.
"""

import contextlib
from collections.abc import Iterator

from cenote.backends.cpu.codegen import I32, I64, Pointer, Val
from cenote.backends.cpu.codegen.values import ADDRESS
from cenote.backends.cpu.export.module import Function, Module
from cenote.native import cache, layouts
from cenote.settings import MAX_THREADS
from cenote.spec import BYTE, INT64

# After the seats: a lock on these words, the process that the workers are in, and how many seats
# are ready. Then what each seat sleeps on: a POSIX mutex, a condition and a flag, with room for the
# largest of any system.
_LOCK = layouts.SEATS + MAX_THREADS * layouts.SEAT_WORDS
_OWNER, _SIZE, _SLEEPERS = _LOCK + 1, _LOCK + 2, _LOCK + 16
_CONDITION, _FLAG, _SLEEPER_WORDS = 8, 16, 32
_FOREVER = -1


def pool_name(worker: bytes) -> str:
    """Objects share a pool only if the same loop would work in it."""
    layout = repr((_SLEEPERS, _CONDITION, _FLAG, _SLEEPER_WORDS)).encode()
    return f"cenote.pool.{cache.digest([worker, layout]).hex()[:16]}"


@contextlib.contextmanager
def locked(k: Function, word: Pointer) -> Iterator[Val]:
    """A short turn for one thread. It yields the process's number, which is what the word holds
    meanwhile, so a forked child finds free what a thread of its parent had taken."""
    is_windows = k.system.platform == "win32"
    process = k.index(1) if is_windows else k.call(I32, "getpid").to(I64)
    with k.forever() as leave_if:
        leave_if(word.atomic("xchg", process).ne(process))
        k.call(I32, "SwitchToThread" if is_windows else "sched_yield")
    yield process
    word.atomic("xchg", 0)


def _emit_sleeping(module: Module) -> None:
    """The pool's `acquire` blocks until `release` has been called once more than it has."""
    is_windows = module.system.platform == "win32"
    for name, flag in (("pool.acquire", 0), ("pool.release", 1)):
        with module.function(name, I32, ADDRESS, *[I32] * (not flag)) as k:
            lock = k.parameters[0]
            if is_windows:
                wait = [] if flag else [k.const(I32, _FOREVER)]
                k.give(k.call(I32, "SetEvent" if flag else "WaitForSingleObject", lock, *wait))
                continue
            words = Pointer(lock, INT64)
            condition = (words + _CONDITION).address
            k.call(I32, "pthread_mutex_lock", lock)
            if not flag:
                with k.forever() as leave_if:
                    leave_if(words[_FLAG].ne(0))
                    k.call(I32, "pthread_cond_wait", condition, lock)
            words[_FLAG] = k.index(flag)
            k.call(I32, "pthread_mutex_unlock", lock)
            k.give(k.call(I32, "pthread_cond_signal", condition) if flag else 1)


def _start(k: Function, pool: Pointer, number: Val, work: Val) -> Val:
    """Make a seat ready, and say whether that failed. Seat 0 is the caller's."""
    seat = pool + (number * layouts.SEAT_WORDS + layouts.SEATS)
    seat[layouts.SEAT_NUMBER], zero = number, k.const(I32, 0)
    if k.system.platform == "win32":
        with k.when(seat[layouts.SEAT_LOCK].eq(0)):  # else it is left from an attempt that failed
            event = k.call(ADDRESS, "CreateEventA", k.null, zero, zero, k.null)
            (seat + layouts.SEAT_LOCK).store_pointer(Pointer(event, BYTE))
        failed = k.variable(seat[layouts.SEAT_LOCK].eq(0))
        with k.when(~failed.value & (number > 0)):
            arguments = k.null, k.index(0), work, seat.address, zero, k.null
            failed.value = k.is_null(thread := k.call(ADDRESS, "CreateThread", *arguments))
            with k.when(~failed.value):
                k.call(I32, "CloseHandle", thread)
        return failed.value
    sleeper = pool + (number * _SLEEPER_WORDS + _SLEEPERS)
    (seat + layouts.SEAT_LOCK).store_pointer(sleeper)
    status = k.call(I32, "pthread_mutex_init", sleeper.address, k.null)
    status |= k.call(I32, "pthread_cond_init", (sleeper + _CONDITION).address, k.null)
    failed = k.variable(status.ne(0))
    with k.when(~failed.value & (number > 0)):
        handle = k.stack(INT64, 1).address
        failed.value = k.call(I32, "pthread_create", handle, k.null, work, seat.address).ne(0)
    return failed.value


def emit_pool(module: Module, name: str) -> None:
    """`pool.grow(threads, work)` says whether so many seats are ready. Workers never end."""
    module.words(name, _SLEEPERS + MAX_THREADS * _SLEEPER_WORDS, shared=True)
    _emit_sleeping(module)
    with module.function("pool.grow", I64, I64, ADDRESS) as k:
        (threads, work), pool = k.parameters, k.symbol(name)
        with locked(k, pool + _LOCK) as process:
            with k.when(pool[_OWNER].ne(process)):  # a forked child has none of its parent's
                with k.loop(layouts.SEATS + pool[_SIZE] * layouts.SEAT_WORDS) as index:
                    pool[index] = k.index(0)
                with k.loop(pool[_SIZE] * _SLEEPER_WORDS) as index:
                    pool[index + _SLEEPERS] = k.index(0)
                (pool + layouts.ACQUIRE).store_pointer(k.symbol("pool.acquire"))
                (pool + layouts.RELEASE).store_pointer(k.symbol("pool.release"))
                pool[_OWNER], pool[_SIZE] = process, k.index(0)
            with k.forever() as leave_if:
                leave_if(pool[_SIZE] >= threads)
                leave_if(_start(k, pool, pool[_SIZE], work))
                pool[_SIZE] += 1
            enough = pool[_SIZE] >= threads
        k.give(enough.to(I64))
