"""A list of kernel calls as one table that native code walks."""

import array
import ctypes
import functools
import struct
import threading
from collections.abc import Sequence

from cenote.backends.arena import assign_offsets, lifetimes
from cenote.backends.buffers import View
from cenote.backends.cpu import jit, pacing, scheduler, threads
from cenote.backends.cpu.kernel import BYTE, Call, Places, Subplan, flatten
from cenote.backends.cpu.target import Target
from cenote.native import pool
from cenote.spec import Array

# Handing work to a thread that is awake takes about a microsecond, and its caches are cold.
MIN_TASK_CYCLES = 12_000
# More tasks than threads, so that those that finish early can take some of a slow one's.
TASKS_PER_THREAD = 8

# Passes for an array object whose data pointer is null, which makes an offset an address.
_ABSOLUTE = (ctypes.c_uint64 * 16)()
_ABSOLUTE_ADDRESS = ctypes.addressof(_ABSOLUTE)


def plan_arena(steps: Sequence[Sequence[View]], ports: Sequence[View]) -> tuple[Places, int]:
    """Places for what each step uses, and the arena's size. A port has an array to itself."""
    places = {port.buffer: (i, 0) for i, port in enumerate(ports, scheduler.ARENA_SLOT + 1)}
    lives = lifetimes(
        (view.buffer for view in views if view.buffer.array is None and view.buffer not in places)
        for views in steps
    )
    offsets, total = assign_offsets(list(lives.values()), pool.ALIGNMENT)
    for buffer, offset in zip(lives, offsets, strict=True):
        places[buffer] = (scheduler.ARENA_SLOT, offset)
    return places, total


def task_count(call: Call, thread_count: int) -> int:
    if thread_count == 1:
        return 1
    tasks = min(call.units, int(call.cycles / MIN_TASK_CYCLES), thread_count * TASKS_PER_THREAD)
    if thread_count < tasks < call.units:
        tasks -= tasks % thread_count
    return max(tasks, 1)


def scratch_bytes(calls: Sequence[Call]) -> int:
    """What each thread needs, in whole cache lines."""
    largest = max((call.scratch for call in calls), default=0)
    return largest + -largest % pool.ALIGNMENT


class Program:
    """Its table never changes once built, so any number of runs can share it.

    A run brings the arrays: the arena first, whose bytes from `scratch_offset` on are divided
    among the threads, and then `array_count` more.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        places: Places,
        array_count: int,
        scratch_offset: int,
        target: Target,
        thread_count: int,
    ) -> None:
        self._kept: list[Array | Program] = []  # all that the tables point at
        self._arguments = [self._encode(call, places, target) for call in calls]
        tasks = [task_count(call, thread_count) for call in calls]
        self._threads = min(max(tasks, default=1), thread_count)
        scratch = scratch_bytes(calls)
        self.arena_bytes = scratch_offset + (scratch and scratch * self._threads + pool.ALIGNMENT)

        words = [threads.pool.address, len(calls), self._threads, scratch_offset, scratch]
        for call, arguments, count in zip(calls, self._arguments, tasks, strict=True):
            code = jit.load(
                (call.kernel, call.signature), target, functools.partial(call.source, target)
            )
            words += [code, arguments.buffer_info()[0], 0, call.units, count]
        self._table = array.array("q", words)
        self._address = self._table.buffer_info()[0]
        self._run = threads.runner()
        self._pack = struct.Struct(f"{2 + array_count}P").pack
        cycles = [call.cycles for call in calls]
        may_be_long = sum(cycles) > pacing.SHORT_CYCLES
        self._pacer = pacing.Pacer(self._table, cycles) if may_be_long else None

    def _encode(self, call: Call, places: Places, target: Target) -> "array.array[int]":
        words = []
        for argument in flatten(list(call.arguments.values())):
            if isinstance(argument, int):
                words.append(argument)
                continue
            if isinstance(argument, Subplan):
                inner = Program(argument.calls, argument.places, 0, argument.arena_bytes, target, 1)
                self._kept.append(inner)
                words += [scheduler.ABSOLUTE_SLOT, inner._address]
                continue
            if (constant := argument.buffer.array) is None:
                slot, start = places[argument.buffer]
            else:
                slot, start = scheduler.ABSOLUTE_SLOT, constant.ctypes.data
                self._kept.append(constant)
            words += [slot, start + argument.offset * argument.dtype.itemsize]
        return array.array("q", words)

    def __call__(self, *arrays: Array) -> None:
        if threads.pool.size < self._threads > 1:
            threads.pool.grow(self._threads)
        packed = self._pack(_ABSOLUTE_ADDRESS, *map(id, arrays))
        # Only the main thread gets signals.
        if self._pacer is None or threading.current_thread() is not threading.main_thread():
            self._run(self._address, packed)
        elif not self._pacer.run(self._run, packed):
            self._pacer = None  # it proved short, so from now on it is one native call


def run_now(call: Call, target: Target, thread_count: int) -> None:
    """Run a call in which every buffer has its array already."""
    program = Program([call], {}, 0, 0, target, thread_count)
    program(pool.allocate((program.arena_bytes,), BYTE))
