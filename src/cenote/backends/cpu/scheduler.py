"""The native side of the thread pool: the loop that runs a program, and the workers' loop.

A step's tasks are dealt into one share a thread. A thread takes tasks from the front of its own
share, so it mostly rereads what it wrote in the step before, and then from the back of the
others'. The caller works too, and waits only for tasks that were claimed: a worker that is asleep
or descheduled holds nothing up.

A share is one word: (threads, end, next). A thread learns what a task is only after it has
claimed it, and a step cannot end with a claimed task open. So a worker that wakes late either
finds nothing or joins a later step, and never sees memory of a run that is over.
"""

from collections.abc import Callable

from cenote.backends.cpu.codegen import I32, Builder, Pointer, Val
from cenote.backends.cpu.codegen.values import ADDRESS
from cenote.backends.cpu.target import Target
from cenote.native.layouts import (
    ACQUIRE,
    ARENA_SLOT,
    ARGUMENTS,
    BUSY,
    CONSTANT_SLOT,
    FIRST,
    HEADER_WORDS,
    KERNEL,
    OFFER_SCRATCH,
    OFFER_SCRATCH_BYTES,
    OFFER_SLOTS,
    OFFER_STEP,
    OPEN_TASKS,
    POOL,
    RELEASE,
    SCRATCH_BYTES,
    SCRATCH_OFFSET,
    SEAT_ASLEEP,
    SEAT_LOCK,
    SEAT_NUMBER,
    SEAT_SHARE,
    SEAT_WORDS,
    SEATS,
    STEP_COUNT,
    STEP_WORDS,
    TASKS,
    THREADS,
    UNITS,
)
from cenote.native.pool import ALIGNMENT
from cenote.spec import BYTE, INT64

# Where NumPy's C API keeps an array's data pointer: right after the object's header. Reading it
# natively saves a microsecond an array over `array.ctypes.data`.
_DATA_OFFSET = object.__basicsize__

_TASK_BITS = 24
_TASK_MASK = (1 << _TASK_BITS) - 1

# A pause lasts 3 to 47 ns, so a thread sleeps after 25 to 400 µs without work. That spans the
# gaps between the steps of a model, and between eager calls.
SPINS = 8192


def _seat(pool: Pointer, number: Val | int) -> Pointer:
    return pool + (number * SEAT_WORDS + SEATS)


def _has_tasks(share: Val) -> Val:
    return (share & _TASK_MASK) < ((share >> _TASK_BITS) & _TASK_MASK)


def _wait(k: Builder, pool: Pointer, seat: Pointer, ready: Callable[[], Val]) -> None:
    """Spin, then sleep, until `ready()`."""
    spins, asleep = k.variable(0), seat + SEAT_ASLEEP
    with k.forever() as leave_if:
        leave_if(ready())
        k.pause()
        spins.value += 1
        with k.when(spins.value > SPINS):
            spins.value = k.index(0)
            asleep.atomic("xchg", 1)
            must_block = k.variable(1)
            with k.when(ready()):  # too late to stay up if a waker has already taken the flag
                must_block.value = 1 - asleep.atomic("xchg", 0)
            with k.when(must_block.value.ne(0)):
                lock = (seat + SEAT_LOCK).follow(BYTE).address
                k.call(I32, (pool + ACQUIRE).follow(BYTE), lock, k.const(I32, 1))


def _wake(k: Builder, pool: Pointer, seat: Pointer) -> None:
    asleep = seat + SEAT_ASLEEP
    with k.when(asleep.atomic_load().ne(0)), k.when(asleep.atomic("xchg", 0).ne(0)):
        k.call_void((pool + RELEASE).follow(BYTE), (seat + SEAT_LOCK).follow(BYTE).address)


def _call(
    k: Builder, step: Pointer, slots: Pointer, begin: Val, end: Val, scratch: Pointer
) -> None:
    kernel, arguments = (step + KERNEL).follow(BYTE), (step + ARGUMENTS).follow(BYTE)
    begin, end = begin + step[FIRST], end + step[FIRST]
    with k.when(begin < end):  # at some sizes a step has no work
        k.call_void(kernel, arguments.address, slots.address, begin, end, scratch.address)


def run_alone(k: Builder, program: Pointer, slots: Pointer, arena: Pointer) -> None:
    """A whole program on the calling thread. The arena is aligned already."""
    with k.loop(program[STEP_COUNT]) as index:
        step = program + (index * STEP_WORDS + HEADER_WORDS)
        _call(k, step, slots, k.index(0), step[UNITS], arena + program[SCRATCH_OFFSET])


def _run_task(k: Builder, pool: Pointer, me: Val, task: Val) -> None:
    step, slots = (pool + OFFER_STEP).follow(INT64), (pool + OFFER_SLOTS).follow(INT64)
    scratch = (pool + OFFER_SCRATCH).follow(BYTE) + me * pool[OFFER_SCRATCH_BYTES]
    begin, end = (index * step[UNITS] // step[TASKS] for index in (task, task + 1))
    _call(k, step, slots, begin, end, scratch)


def _work(k: Builder, pool: Pointer, me: Val) -> None:
    """Claim and run tasks until there are none, then report them."""
    threads = (_seat(pool, me) + SEAT_SHARE).atomic_load() >> 2 * _TASK_BITS
    finished = k.variable(0)
    with k.loop(threads) as turn:
        slot, own = _seat(pool, (me + turn) % threads) + SEAT_SHARE, turn.eq(0)
        with k.forever() as leave_if:
            share = slot.atomic_load()
            # A later step may have fewer threads, and then no scratch memory for this one.
            leave_if(~_has_tasks(share) | (me >= share >> 2 * _TASK_BITS))
            rest = k.select(own, share + 1, share - (1 << _TASK_BITS))
            with k.when(slot.compare_and_swap(share, rest)):
                _run_task(k, pool, me, k.select(own, share, rest >> _TASK_BITS) & _TASK_MASK)
                finished.value += 1
    count = finished.value
    with k.when(count > 0), k.when((pool + OPEN_TASKS).atomic("sub", count).eq(count)):
        _wake(k, pool, _seat(pool, 0))


def _share_out(k: Builder, pool: Pointer, tasks: Val, threads: Val) -> None:
    pool[OPEN_TASKS] = tasks
    with k.loop(threads) as number:
        first, end = (index * tasks // threads for index in (number, number + 1))
        share = (threads << _TASK_BITS | end) << _TASK_BITS | first
        (_seat(pool, number) + SEAT_SHARE).atomic("xchg", share)
        _wake(k, pool, _seat(pool, number))


def run_together(k: Builder, program: Pointer, slots: Pointer) -> None:
    """A whole program on the threads of its pool."""
    pool = (program + POOL).follow(INT64)
    scratch = (slots + ARENA_SLOT).follow(BYTE) + program[SCRATCH_OFFSET]
    scratch += -scratch.misalignment(ALIGNMENT) & (ALIGNMENT - 1)
    with k.loop(program[STEP_COUNT]) as index:
        step = program + (index * STEP_WORDS + HEADER_WORDS)
        # If another caller has the pool, the other cores are in use already: go on alone.
        shared = k.variable(0)
        with k.when(step[TASKS] > 1):
            shared.value = 1 - (pool + BUSY).atomic("xchg", 1)
        for alone in k.either(shared.value.eq(0)):
            if alone:
                _call(k, step, slots, k.index(0), step[UNITS], scratch)
                continue
            (pool + OFFER_STEP).store_pointer(step)
            (pool + OFFER_SLOTS).store_pointer(slots)
            (pool + OFFER_SCRATCH).store_pointer(scratch)
            pool[OFFER_SCRATCH_BYTES] = program[SCRATCH_BYTES]
            _share_out(k, pool, step[TASKS], k.minimum(program[THREADS], step[TASKS]))
            _work(k, pool, k.index(0))
            _wait(k, pool, _seat(pool, 0), lambda: (pool + OPEN_TASKS).atomic_load().eq(0))
            (pool + BUSY).atomic("xchg", 0)


def emit_entry(target: Target, name: str) -> str:
    """`void enter(program, words)`: a count, so many NumPy arrays, and room for their slots."""
    k = Builder(target, [ADDRESS, ADDRESS])
    program, words = (Pointer(parameter, INT64) for parameter in k.parameters)
    slots = words + (1 + words[0])
    slots[CONSTANT_SLOT] = k.index(0)
    with k.loop(ARENA_SLOT, ARENA_SLOT + words[0]) as slot:
        header = (words + slot).follow(BYTE)
        (slots + slot).store_pointer((header + _DATA_OFFSET).follow(BYTE))
    run_together(k, program, slots)
    return k.finish(name)


def emit_worker(target: Target, name: str) -> str:
    """`void work(seat)`, which never returns."""
    k = Builder(target, [ADDRESS])
    seat = Pointer(k.parameters[0], INT64)
    me = seat[SEAT_NUMBER]
    pool = seat + -(me * SEAT_WORDS + SEATS)
    with k.forever():
        _wait(k, pool, seat, lambda: _has_tasks((seat + SEAT_SHARE).atomic_load()))
        _work(k, pool, me)
    return k.finish(name)
