"""Work on its way to the device: gathered, submitted in short parts, and accounted for.

Nothing is submitted until a result is read or enough has gathered, so a training step's hundreds
of ops share a few submissions.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cenote.backends.gpu.memory import Pool
from cenote.backends.gpu.pace import Pace
from cenote.backends.gpu.staging import Staging
from cenote.spec import Array

# With this many dispatches gathered, the device starts on them while the host goes on.
ENOUGH_COMMANDS = 160
# Submissions hold memory until they have run, so the host may not get further ahead than this.
MAX_PENDING = 8
_RECEIPT_BYTES = 8


class Command(NamedTuple):
    pipeline: Any
    bind_group: Any
    groups: int
    work: float


# A list is a compute pass. Anything else records itself on the encoder that it is called with.
Step: TypeAlias = list[Command] | Callable[[Any], object]


class UnfinishedError(Exception):
    """The device did not do all that it was given."""


class Queue:
    """`tick` adds 1 to `counter`. It ends every pass, and a read checks that none was missed.

    Metal reports nothing when it kills a pass, and the buffers then hold an earlier answer.
    """

    def __init__(
        self,
        handle: Any,
        pace: Pace,
        counts: Counter[str],
        uploads: Staging,
        downloads: Pool,
        tick: Command,
        counter: Any,
    ) -> None:
        self._handle, self._pace, self._counts = handle, pace, counts
        self._uploads, self._downloads = uploads, downloads
        self._tick, self._counter, self._ticks = tick, counter, 0
        self._steps: list[Step] = []
        self._size, self._work = 0, 0.0  # of the steps
        self._pending: list[tuple[float, float]] = []  # when each was submitted, and its work
        self._awaited: list[Any] = []

    # Gathering

    def run(self, commands: Sequence[Command], work: float) -> None:
        """`work` is that of all the commands."""
        if self._size >= ENOUGH_COMMANDS:
            self.submit()
        if self._work + work <= self._pace.budget:
            self._add(commands, work)
            return
        for command in commands:
            self._make_room(command.work)
            self._add([command], command.work)

    def _make_room(self, work: float) -> None:
        if self._work and self._work + work > self._pace.budget:
            self.submit()

    def _add(self, commands: Sequence[Command], work: float) -> None:
        if self._steps and isinstance(last := self._steps[-1], list):
            last.extend(commands)
        elif commands:
            self._steps.append(list(commands))
        self._size += len(commands)
        self._work += work

    def copy(self, source: Any, target: Any, nbytes: int, start: int = 0, offset: int = 0) -> None:
        """From `start` in the source, to `offset` in the target."""
        self._steps.append(_copier(source, start, target, offset, nbytes))
        self._size += 1

    def upload(self, array: Array, target: Any) -> None:
        data, done = np.ascontiguousarray(array).reshape(-1).view(np.uint8), 0
        if self._size >= ENOUGH_COMMANDS:
            self.submit()
        while done < data.size:
            if self._uploads.is_spent:
                self.wait()
            chunk, start, count = self._uploads.write(data[done:])
            self.copy(chunk, target, count, start, done)
            done += count

    # Submitting

    def submit(self, last: Sequence[Step] = ()) -> None:
        """Hand over what has been gathered, and then `last`."""
        steps = self._steps
        if not steps and not last:
            return
        if not any(isinstance(step, list) for step in steps):
            steps = [*steps, []]  # for its tick
        encoder, ticks = self._handle.create_command_encoder(), 0
        for step in (*steps, *last):
            if isinstance(step, list):
                _encode(encoder.begin_compute_pass(), [*step, self._tick])
                ticks += 1
            else:
                step(encoder)
        encoded = encoder.finish()
        if len(self._pending) >= MAX_PENDING:
            self._drain(self._handle.queue.on_submitted_work_done_async)
        self._counts["submissions"] += 1
        self._pending.append((time.perf_counter(), self._work))
        try:
            self._uploads.seal()
            self._handle.queue.submit([encoded])
        finally:  # whatever an interrupt did, nothing runs twice, and a loss shows in the ticks
            self._steps, self._size, self._work, self._ticks = [], 0, 0.0, self._ticks + ticks

    def wait(self) -> None:
        """Return when all that has been gathered is done."""
        self.submit()
        self._drain(self._handle.queue.on_submitted_work_done_async)

    def _drain(self, ask: Callable[[], Any]) -> None:
        """Wait for the promise that `ask` gives, which is kept once all submissions have run."""
        self._uploads.recall()
        start = time.perf_counter()
        self._awaited.append(ask())  # it owns a callback, which must outlive an interrupt
        try:
            self._awaited[-1].sync_wait()
        except RuntimeError as error:
            raise UnfinishedError from error
        self._awaited.clear()
        if self._pending:
            now, work = time.perf_counter(), sum(work for _, work in self._pending)
            self._pace.observe(work, now - self._pending[0][0], now - start)
            self._pending.clear()

    # Reading

    def read(self, wanted: Sequence[tuple[Any, Array]]) -> None:
        """Run all that has been gathered, and fill each array from its buffer."""
        starts, total = [], _RECEIPT_BYTES
        for _, array in wanted:
            starts.append(total)
            total += array.nbytes + -array.nbytes % 8
        block = self._downloads.take(total)
        copies = [
            _copier(buffer, 0, block.buffer, start, array.nbytes)
            for (buffer, array), start in zip(wanted, starts, strict=True)
        ]
        self.submit([*copies, _copier(self._counter, 0, block.buffer, 0, 4)])
        self._counts["read-backs"] += 1
        try:
            # With "READ", wgpu would first make a submission of its own.
            self._drain(lambda: block.buffer.map_async("READ_NOSYNC", 0, total))
        except BaseException:  # after an interrupt, the buffer is left half mapped
            block.discard()
            raise
        try:
            data = np.frombuffer(block.buffer.read_mapped(0, total, copy=False), np.uint8)
            is_whole = int.from_bytes(data[:4].tobytes(), "little") == self._ticks % 2**32
            for (_, array), start in zip(wanted if is_whole else (), starts, strict=False):
                cells = data[start : start + array.nbytes]
                array[...] = cells.view(array.dtype).reshape(array.shape)
        finally:
            data = cells = np.empty(0, np.uint8)  # no traceback may keep a view of the mapping
            block.buffer.unmap()
        if not is_whole:
            raise UnfinishedError

    def stamp(self, batches: Sequence[Sequence[Command]], resolved: Any) -> Array:
        """The device's clock before and after each batch. `resolved` is a buffer with room."""
        stamps = np.zeros((len(batches), 2), np.uint64)
        queries = self._handle.create_query_set(type="timestamp", count=stamps.size)
        for index, commands in enumerate(batches):
            self._make_room(work := sum(command.work for command in commands))
            self._steps.append(_timer(commands, queries, 2 * index))
            self._work += work
        self.wait()  # Metal resolves a stamp to zero if its pass has not finished
        self._steps.append(lambda to: to.resolve_query_set(queries, 0, stamps.size, resolved, 0))
        self.read([(resolved, stamps)])
        return stamps

    def parts(self, commands: Sequence[Command]) -> Iterator[Sequence[Command]]:
        """The commands in runs that each fit a submission."""
        first, work = 0, 0.0
        for index, command in enumerate(commands):
            if work and work + command.work > self._pace.budget:
                yield commands[first:index]
                first, work = index, 0.0
            work += command.work
        if commands:
            yield commands[first:]


def _copier(source: Any, start: int, target: Any, offset: int, nbytes: int) -> Step:
    size = nbytes + -nbytes % 4
    return lambda encoder: encoder.copy_buffer_to_buffer(source, start, target, offset, size)


def _timer(commands: Sequence[Command], queries: Any, first: int) -> Step:
    writes = {
        "query_set": queries,
        "beginning_of_pass_write_index": first,
        "end_of_pass_write_index": first + 1,
    }
    return lambda encoder: _encode(encoder.begin_compute_pass(timestamp_writes=writes), commands)


def _encode(compute: Any, commands: Sequence[Command]) -> None:
    """It calls wgpu's C side, as the Python methods would take a third of a call's host time.

    These three calls only record. A fault in one is raised when the encoder is finished.
    """
    from wgpu.backends.wgpu_native._ffi import ffi, lib

    handle, no_offsets = compute._internal, ffi.NULL
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
    dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
    for pipeline, bind_group, groups, _ in commands:
        set_pipeline(handle, pipeline._internal)
        set_bind_group(handle, 0, bind_group._internal, 0, no_offsets)
        dispatch(handle, groups, 1, 1)
    compute.end()
