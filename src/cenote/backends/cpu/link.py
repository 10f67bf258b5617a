"""From kernel calls to an image: one table, and a recipe for what the table cannot hold yet."""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from cenote import sizes
from cenote.backends.arena import assign_offsets, lifetimes
from cenote.backends.buffers import Buffer, View, Words
from cenote.backends.cpu import filler, jit, scheduler
from cenote.backends.cpu.kernel import Call, Places, Subplan, flatten
from cenote.backends.cpu.recipes import Given, Recipe, word_of
from cenote.backends.cpu.target import Target, baseline
from cenote.native import layouts, pool
from cenote.native.image import Code, Fault, Image, Output, Runtime
from cenote.native.program import Loaded, Program
from cenote.sizes import least, most
from cenote.spec import INT64, Array

# Handing work to a thread that is awake takes about a microsecond, and its caches are cold.
MIN_TASK_CYCLES = 12_000
# More tasks than threads, so that those that finish early can take some of a slow one's.
TASKS_PER_THREAD = 8
_MAX_CYCLES = 1 << 56

RUNTIME = (filler.emit_filler, scheduler.emit_entry, scheduler.emit_worker)
Compiler = Callable[[object, Target, Callable[[str], str]], Future[Code]]


class Ports(NamedTuple):
    """What a run brings, each in a slot of its own."""

    inputs: Sequence[View] = ()
    outputs: Sequence[View] = ()
    fault_words: Buffer | None = None
    faults: Sequence[tuple[str, Sequence[int]]] = ()

    @property
    def buffers(self) -> list[Buffer]:
        views = [view.buffer for view in (*self.inputs, *self.outputs)]
        return [*views, self.fault_words] if self.fault_words and self.faults else views


def plan_arena(calls: Sequence[Call], ports: Sequence[Buffer]) -> tuple[Places, int]:
    """Places for what the calls use, and the arena's size."""
    places = {port: (slot, 0) for slot, port in enumerate(ports, layouts.FIRST_PORT_SLOT)}
    used = ([view.buffer for view in call.views] for call in calls)
    lives = {
        buffer: life
        for buffer, life in lifetimes(used).items()
        if buffer.array is None and buffer not in places and not isinstance(buffer, Words)
    }
    offsets, total = assign_offsets(list(lives.values()), pool.ALIGNMENT)
    places |= {b: (layouts.ARENA_SLOT, offset) for b, offset in zip(lives, offsets, strict=True)}
    return places, total


def task_count(call: Call, thread_count: int) -> int:
    if thread_count == 1:
        return 1
    worth = math.floor(call.cycles / MIN_TASK_CYCLES)
    tasks = least(call.units, worth, thread_count * TASKS_PER_THREAD)
    uneven = least(most(tasks - thread_count, 0), most(call.units - tasks, 0), 1)
    return most(tasks - tasks % thread_count * uneven, 1)


def scratch_bytes(calls: Sequence[Call]) -> int:
    """What each thread needs, in whole cache lines."""
    largest = most(0, *(call.scratch for call in calls))
    return largest + -largest % pool.ALIGNMENT


def request_kernel(call: Call, target: Target, compiler: Compiler = jit.request) -> Future[Code]:
    return compiler((call.kernel, call.signature), target, functools.partial(call.source, target))


def request_runtime(target: Target, compiler: Compiler = jit.request) -> list[Future[Code]]:
    """They have no vectors, so one compilation serves every target of an architecture."""
    plain = baseline(target.arch)
    return [compiler(emit.__name__, plain, functools.partial(emit, plain)) for emit in RUNTIME]


class _Table:
    """Words as they are laid out, with what must be added to each once the plan is loaded."""

    def __init__(self, target: Target, compiler: Compiler) -> None:
        self._target, self._compiler = target, compiler
        self.words: list[int] = []
        self.kernels: dict[Future[Code], int] = {}
        self.constants: dict[int, tuple[int, Array]] = {}
        self.kernel_sites: list[tuple[int, int]] = []
        self.constant_sites: list[tuple[int, int]] = []
        self.patches: list[tuple[int, Given | float]] = []

    def append(self, numbers: Sequence[float]) -> range:
        start = self.reserve(len(numbers))
        self.write(start, numbers)
        return range(start, len(self.words))

    def reserve(self, count: int) -> int:
        self.words += [0] * count
        return len(self.words) - count

    def write(self, start: int, numbers: Sequence[float]) -> None:
        for position, number in enumerate(numbers, start):
            if sizes.is_free(number):
                self.patches.append((position, number))
            else:
                self.words[position] = word_of(number)

    def _point(self, position: int, at: int) -> None:
        self.write(position, [8 * at])
        self.patches.append((position, Given(layouts.TABLE_VALUE)))

    def add_plan(self, plan: Subplan, thread_count: int) -> int:
        """Where its header is."""
        calls, scratch = plan.calls, scratch_bytes(plan.calls)
        tasks = [task_count(call, thread_count) for call in calls]
        threads = least(most(1, *tasks), thread_count)
        spare = least(scratch, pool.ALIGNMENT)  # to align the scratch memory by
        arena = plan.arena_bytes + scratch * threads + spare
        header = self.append([0, len(calls), threads, plan.arena_bytes, scratch, arena]).start
        self.patches.append((header + layouts.POOL, Given(layouts.POOL_VALUE)))
        step = self.reserve(len(calls) * layouts.STEP_WORDS)
        for call, count in zip(calls, tasks, strict=True):
            cycles = least(math.floor(call.cycles), _MAX_CYCLES)
            self.write(step + layouts.UNITS, [call.units, count, cycles])
            code = request_kernel(call, self._target, self._compiler)
            self.kernel_sites.append((step, self.kernels.setdefault(code, len(self.kernels))))
            self._point(step + layouts.ARGUMENTS, self._add_arguments(call, plan.places))
            step += layouts.STEP_WORDS
        return header

    def _add_arguments(self, call: Call, places: Places) -> int:
        start, inner = len(self.words), list[tuple[int, Subplan | Words, int]]()
        for argument in flatten(list(call.arguments.values())):
            if isinstance(argument, Subplan):
                inner.append((self.append([layouts.CONSTANT_SLOT, 0])[1], argument, 0))
            elif isinstance(argument, View) and isinstance(argument.buffer, Words):
                position = self.append([layouts.CONSTANT_SLOT, 0])[1]
                inner.append((position, argument.buffer, argument.offset))
            elif isinstance(argument, View):
                self._add_pointer(argument, places)
            else:
                self.append([argument])
        starts = {
            part: self.append(part.numbers).start
            if isinstance(part, Words)
            else self.add_plan(part, 1)
            for part in dict.fromkeys(part for _, part, _ in inner)
        }
        for position, part, offset in inner:
            self._point(position, starts[part] + offset)
        return start

    def _add_pointer(self, view: View, places: Places) -> None:
        array, offset = view.buffer.array, view.offset * view.dtype.itemsize
        slot, start = places[view.buffer] if array is None else (layouts.CONSTANT_SLOT, 0)
        _, position = self.append([slot, start + offset])
        if array is not None:
            number, _ = self.constants.setdefault(id(array), (len(self.constants), array))
            self.constant_sites.append((position, number))


def link(
    calls: Sequence[Call],
    ports: Ports,
    target: Target,
    thread_count: int,
    record: sizes.Record | None = None,
    compiler: Compiler = jit.request,
) -> Image:
    """`record` has the free sizes of the inputs, if there are any."""
    runtime = request_runtime(target, compiler)
    table = _Table(target, compiler)
    table.add_plan(Subplan(calls, *plan_arena(calls, ports.buffers)), thread_count)
    outputs = tuple(Output(view.dtype, table.append(view.shape)) for view in ports.outputs)
    faults = tuple(Fault(message, table.append(more)) for message, more in ports.faults)

    first_constant = layouts.FIRST_KERNEL_VALUE + len(table.kernels)
    recipe = Recipe(first_constant + len(table.constants), record)
    patches = [
        *((at, Given(layouts.FIRST_KERNEL_VALUE + number)) for at, number in table.kernel_sites),
        *((at, Given(first_constant + number)) for at, number in table.constant_sites),
        *table.patches,
    ]
    return Image(
        Runtime(*(code.result() for code in runtime)),
        tuple(code.result() for code in table.kernels),
        tuple(array for _, array in table.constants.values()),
        np.array(table.words, INT64),
        recipe.finish(patches),
        record.shapes if record else tuple(view.shape for view in ports.inputs),
        outputs,
        faults,
        record.conditions() if record else (),
    )


def program_of(calls: Sequence[Call], target: Target, thread_count: int) -> Program:
    """For calls in which every buffer has its array already. Run it with no inputs."""
    urgently = functools.partial(jit.request, is_urgent=True)
    program = Loaded(link(calls, Ports(), target, thread_count, compiler=urgently)).program()
    assert program is not None
    return program


def run_now(call: Call, target: Target, thread_count: int) -> None:
    program_of([call], target, thread_count).run([])
