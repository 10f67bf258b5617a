"""An open adapter: its memory, its pipelines and its queue. All calls to wgpu are made here."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cenote.backends.gpu import adapters
from cenote.backends.gpu.memory import Block, Pool
from cenote.errors import DeviceError, UnsupportedError
from cenote.spec import Array, Spec
from cenote.support.locks import Lock

# What WebGPU guarantees. Asking for no more keeps every shader portable.
MAX_BINDINGS = 8
MAX_GROUPS = 65535
_PORTABLE_LIMITS = {
    "max-storage-buffers-per-shader-stage": MAX_BINDINGS,
    "max-compute-workgroups-per-dimension": MAX_GROUPS,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-storage-size": 16384,
    "min-storage-buffer-offset-alignment": 256,
}
# Submissions hold memory until they have run, so the host may not get further ahead than this.
MAX_PENDING = 64
# The same for uploads, each of which waits in a copy of its own until the device has taken it.
MAX_PENDING_BYTES = 256 << 20
MAX_PIPELINES = 2048


class Pipeline(NamedTuple):
    handle: Any
    layout: Any


class Command(NamedTuple):
    pipeline: Any
    bind_group: Any
    width: int
    height: int


class Device:
    """Use it inside `session()`. `counts` tells how often data and work have crossed over."""

    def __init__(self, adapter: Any, name: str) -> None:
        self.name, self._wgpu = name, adapters.import_wgpu()
        self._lock, self._process = Lock(), os.getpid()
        self._is_lost, self._pending, self._pending_bytes = False, 0, 0
        self.counts: Counter[str] = Counter()
        self.features = {feature for feature in adapters.FEATURES if feature in adapter.features}
        self.max_buffer: int = adapter.limits["max-buffer-size"]
        self.max_binding: int = min(adapter.limits["max-storage-buffer-binding-size"], 1 << 31)
        # Mesa's software driver silently leaves a shader's loops after this many turns in all.
        self.max_turns = 65535 if "llvmpipe" in adapter.info["device"] else 1 << 31
        with self.session():
            self._handle = adapter.request_device_sync(
                required_features=sorted(self.features), required_limits=_PORTABLE_LIMITS
            )
        usage = self._wgpu.BufferUsage
        storage = usage.STORAGE | usage.COPY_SRC | usage.COPY_DST
        self.pool = Pool(functools.partial(self._create, storage), self.max_buffer)
        readable = usage.MAP_READ | usage.COPY_DST
        self._staging = Pool(functools.partial(self._create, readable), self.max_buffer)
        self.pipeline = functools.lru_cache(MAX_PIPELINES)(self._compile)
        if adapters.is_software(adapter):
            warnings.warn(
                f"device={name!r} is {adapter.info['device']}, which only imitates a GPU on the "
                "processor; install the card's driver, or use device='cpu', which is far faster",
                RuntimeWarning,
                stacklevel=2,
            )

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        """One thread at a time, with wgpu's errors turned into cenote's."""
        if os.getpid() != self._process:
            raise DeviceError(
                f"device={self.name!r} was opened before this process forked, and drivers do not "
                "survive that; start workers with multiprocessing's 'spawn'"
            )
        with self._lock:
            if self._is_lost:
                raise self._lost()
            try:
                yield
            except self._wgpu.GPUError as error:
                raise self._explained(error) from error

    def _lost(self) -> DeviceError:
        self._is_lost = True
        return DeviceError(
            f"device={self.name!r} was lost, with all that it held: the driver reset it, or it was "
            "unplugged. Restart the process; if this recurs, use smaller batches"
        )

    def _explained(self, error: Exception) -> DeviceError:
        if "lost" in str(error).lower():
            return self._lost()
        if self._is_out_of_memory(error):
            return DeviceError(
                f"device={self.name!r} is out of memory; use a smaller batch, "
                "precision='float16', or device='cpu'"
            )
        return DeviceError(
            f"device={self.name!r} failed; update its driver, and check it with "
            f"`cenote selftest --device {self.name}`. It said: {error}"
        )

    def _is_out_of_memory(self, error: Exception) -> bool:
        is_typed = isinstance(error, self._wgpu.GPUOutOfMemoryError)
        return is_typed or "enough memory" in str(error).lower()

    # Memory

    def require_room(self, nbytes: int) -> None:
        if nbytes > self.max_buffer - 256:
            raise UnsupportedError(
                f"device={self.name!r}: an array of {nbytes} bytes is past the adapter's "
                f"max-buffer-size of {self.max_buffer}; use a smaller batch, or device='cpu'"
            )

    def _create(self, usage: int, size: int) -> Any:
        self.counts["buffers"] += 1
        try:
            return self._handle.create_buffer(size=size, usage=usage)
        except self._wgpu.GPUError as error:
            if not self._is_out_of_memory(error):
                raise
        self.pool.release()
        self._staging.release()
        self.wait()
        return self._handle.create_buffer(size=size, usage=usage)

    def upload(self, array: Array, block: Block) -> Block:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if data.size:
            if self._pending_bytes > MAX_PENDING_BYTES:
                self.wait()
            self.counts["uploads"] += 1
            self._pending_bytes += data.size + 1024  # with wgpu's own record of it
            data = np.pad(data, (0, -data.size % 4)) if data.size % 4 else data
            self._handle.queue.write_buffer(block.buffer, 0, data)
        return block

    def copy(self, source: Block, target: Block, nbytes: int) -> None:
        if source is not target:
            encoder = self._handle.create_command_encoder()
            encoder.copy_buffer_to_buffer(source.buffer, 0, target.buffer, 0, nbytes + -nbytes % 4)
            self._finish(encoder, ())

    # Work

    def _compile(self, source: str, writable: tuple[bool, ...]) -> Pipeline:
        kinds = ["storage" if writes else "read-only-storage" for writes in writable]
        stage = self._wgpu.ShaderStage.COMPUTE
        layout = self._handle.create_bind_group_layout(
            entries=[
                {"binding": index, "visibility": stage, "buffer": {"type": kind}}
                for index, kind in enumerate(kinds)
            ]
        )
        handle = self._handle.create_compute_pipeline(
            layout=self._handle.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": self._handle.create_shader_module(code=source)},
        )
        return Pipeline(handle, layout)

    def command(
        self, pipeline: Pipeline, ranges: Sequence[tuple[Block, int, int]], width: int, height: int
    ) -> Command:
        self.counts["bind groups"] += 1
        entries = [
            {"binding": index, "resource": {"buffer": block.buffer, "offset": start, "size": size}}
            for index, (block, start, size) in enumerate(ranges)
        ]
        bind_group = self._handle.create_bind_group(layout=pipeline.layout, entries=entries)
        return Command(pipeline.handle, bind_group, width, height)

    def execute(
        self, commands: Sequence[Command], wanted: Sequence[tuple[Block, Array]] = ()
    ) -> None:
        """One submission, which also fills each `wanted` array from its block."""
        encoder = self._handle.create_command_encoder()
        if commands:
            _encode(encoder.begin_compute_pass(), commands)
        self._finish(encoder, [(block.buffer, array) for block, array in wanted if array.size])

    def time(self, batches: Sequence[Sequence[Command]]) -> list[float]:
        """The seconds that the device itself takes for each batch of commands."""
        if "timestamp-query" not in self.features:
            raise UnsupportedError(
                f"device={self.name!r} has no timestamp queries to time steps with; "
                "time whole calls instead"
            )
        ticks = np.zeros((len(batches), 2), np.uint64)
        usage = self._wgpu.BufferUsage
        for part in range(0, len(batches), 2048):  # a query set holds 4096
            stamps = ticks[part : part + 2048]
            queries = self._handle.create_query_set(type="timestamp", count=stamps.size)
            resolved = self._create(usage.QUERY_RESOLVE | usage.COPY_SRC, stamps.nbytes)
            encoder = self._handle.create_command_encoder()
            for index, commands in enumerate(batches[part : part + 2048]):
                writes = {
                    "query_set": queries,
                    "beginning_of_pass_write_index": 2 * index,
                    "end_of_pass_write_index": 2 * index + 1,
                }
                _encode(encoder.begin_compute_pass(timestamp_writes=writes), commands)
            encoder.resolve_query_set(queries, 0, stamps.size, resolved, 0)
            self._finish(encoder, [(resolved, stamps)])
        elapsed = np.diff(ticks.astype(np.int64))[:, 0].clip(0) * self._seconds_a_tick()
        return [float(seconds) for seconds in elapsed]

    def _seconds_a_tick(self) -> float:
        from wgpu.backends.wgpu_native._ffi import lib  # wgpu's Python side does not pass it on

        return float(lib.wgpuQueueGetTimestampPeriod(self._handle.queue._internal)) * 1e-9

    def _finish(self, encoder: Any, wanted: Sequence[tuple[Any, Array]]) -> None:
        if not wanted:
            self._submit(encoder)
            if self._pending >= MAX_PENDING:
                self.wait()
            return
        sizes = [array.nbytes + -array.nbytes % 8 for _, array in wanted]
        self.require_room(sum(sizes))
        staging, start = self._staging.take(sum(sizes)), 0
        for (buffer, _), size in zip(wanted, sizes, strict=True):
            encoder.copy_buffer_to_buffer(buffer, 0, staging.buffer, start, size)
            start += size
        self._submit(encoder)
        self.counts["read-backs"] += 1
        try:
            # With "READ", wgpu would first make a submission of its own.
            staging.buffer.map_sync("READ_NOSYNC", 0, start)
        except RuntimeError as error:
            raise self._lost() from error
        except BaseException:  # an interrupt: the buffer is left half mapped
            staging.discard()
            raise
        try:
            data, start = np.frombuffer(staging.buffer.read_mapped(0, start, copy=False), "u1"), 0
            for (_, array), size in zip(wanted, sizes, strict=True):
                spec = Spec.of(array)
                array[...] = data[start : start + spec.nbytes].view(spec.dtype).reshape(spec.shape)
                start += size
            del data
        finally:
            staging.buffer.unmap()
        self._pending = self._pending_bytes = 0

    def _submit(self, encoder: Any) -> None:
        self.counts["submissions"] += 1
        self._pending += 1
        self._handle.queue.submit([encoder.finish()])

    def wait(self) -> None:
        """Return when all that has been submitted or uploaded is done."""
        if self._pending_bytes:
            self._handle.queue.submit([])
        self._handle.queue.on_submitted_work_done_sync()
        self._pending = self._pending_bytes = 0


def _encode(compute: Any, commands: Sequence[Command]) -> None:
    """It calls wgpu's C side, as the Python methods would take a third of a call's host time.

    These three calls only record. A fault in one is raised when the encoder is finished.
    """
    from wgpu.backends.wgpu_native._ffi import ffi, lib

    handle, no_offsets = compute._internal, ffi.NULL
    for pipeline, bind_group, width, height in commands:
        lib.wgpuComputePassEncoderSetPipeline(handle, pipeline._internal)
        lib.wgpuComputePassEncoderSetBindGroup(handle, 0, bind_group._internal, 0, no_offsets)
        lib.wgpuComputePassEncoderDispatchWorkgroups(handle, width, height, 1)
    compute.end()
