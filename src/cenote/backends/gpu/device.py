"""An open adapter: its memory, its pipelines and its queue, and what is said when it fails."""

from __future__ import annotations

import functools
import os
import warnings
from collections import Counter
from collections.abc import Sequence
from types import TracebackType
from typing import Any, NamedTuple

import numpy as np

from cenote.backends.gpu import adapters
from cenote.backends.gpu.memory import Block, Pool
from cenote.backends.gpu.pace import Pace
from cenote.backends.gpu.queue import Command, Queue, UnfinishedError
from cenote.backends.gpu.staging import Staging
from cenote.backends.gpu.templates import fill
from cenote.errors import DeviceError, UnsupportedError
from cenote.spec import Array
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
    "min-uniform-buffer-offset-alignment": 256,
}
MAX_PIPELINES = 2048
_MAX_STAMPED = 2048  # a query set holds 4096


class Pipeline(NamedTuple):
    handle: Any
    layout: Any


class Device:
    """Use it inside `with device:`, which admits one thread and turns wgpu's errors into cenote's.

    `counts` tells how often data and work have crossed over.
    """

    def __init__(self, adapter: Any, name: str) -> None:
        self.name, self._wgpu = name, adapters.import_wgpu()
        self._lock, self._process, self._is_lost = Lock(), os.getpid(), False
        self.counts: Counter[str] = Counter()
        self.features = {feature for feature in adapters.FEATURES if feature in adapter.features}
        self.max_buffer: int = adapter.limits["max-buffer-size"]
        self.max_binding: int = min(adapter.limits["max-storage-buffer-binding-size"], 1 << 31)
        # Mesa's software driver silently leaves a shader's loops after this many turns in all.
        self.max_turns = 65535 if "llvmpipe" in adapter.info["device"] else 1 << 31
        # DXC 1.8.2502 makes invalid code of what naga writes for `dot4I8Packed`, and FXC has none.
        self.has_packed_dots: bool = adapter.info["backend_type"] != "D3D12"
        self.pace = Pace(adapter.info["adapter_type"])
        self.pipeline = functools.lru_cache(MAX_PIPELINES)(self._compile)
        with self:
            self._handle = adapter.request_device_sync(
                required_features=sorted(self.features), required_limits=_PORTABLE_LIMITS
            )
            self._open()
        if drawback := adapters.drawback(adapter):
            warnings.warn(f"device={name!r} {drawback}", RuntimeWarning, stacklevel=2)

    def _open(self) -> None:
        usage = self._wgpu.BufferUsage
        storage = usage.STORAGE | usage.UNIFORM | usage.COPY_SRC | usage.COPY_DST
        counter = Block(-1, self._handle.create_buffer(size=16, usage=storage), None)
        tick = self.command(self._compile(fill("tick"), ("storage",)), [(counter, 0, 4)], 1, 0)

        def maker(usage: int, *, mapped: bool = False) -> functools.partial[Any]:
            return functools.partial(self._create, usage, mapped=mapped)

        self._uploads = Staging(maker(usage.MAP_WRITE | usage.COPY_SRC, mapped=True))
        self._downloads = Pool(maker(usage.MAP_READ | usage.COPY_DST), self.max_buffer)
        self.queue = Queue(
            self._handle,
            self.pace,
            self.counts,
            self._uploads,
            self._downloads,
            tick,
            counter.buffer,
        )
        self.pool = Pool(maker(storage), self.max_buffer, before_release=self.queue.submit)

    def __enter__(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                f"device={self.name!r} was opened before this process forked, and drivers do not "
                "survive that; start workers with multiprocessing's 'spawn'"
            )
        self._lock.__enter__()
        if self._is_lost:
            self._lock.__exit__()
            raise self._lost()

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._lock.__exit__()
        if error is not None and isinstance(error, self._wgpu.GPUError | UnfinishedError):
            raise self._explained(error) from error

    def _lost(self) -> DeviceError:
        self._is_lost = True
        return DeviceError(
            f"device={self.name!r} was lost, with all that it held: the system ended its work, the "
            "driver reset it, or it was unplugged. Restart the process; if this recurs, use "
            "smaller batches"
        )

    def _explained(self, error: BaseException) -> DeviceError:
        if isinstance(error, UnfinishedError) or "lost" in str(error).lower():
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

    def _is_out_of_memory(self, error: BaseException) -> bool:
        is_typed = isinstance(error, self._wgpu.GPUOutOfMemoryError)
        return is_typed or "enough memory" in str(error).lower()

    # Memory

    def require_room(self, nbytes: int) -> None:
        if nbytes > self.max_buffer - 256:
            raise UnsupportedError(
                f"device={self.name!r}: an array of {nbytes} bytes is past the adapter's "
                f"max-buffer-size of {self.max_buffer}; use a smaller batch, or device='cpu'"
            )

    def _create(self, usage: int, size: int, *, mapped: bool = False) -> Any:
        self.counts["buffers"] += 1
        try:
            return self._handle.create_buffer(size=size, usage=usage, mapped_at_creation=mapped)
        except self._wgpu.GPUError as error:
            if not self._is_out_of_memory(error):
                raise
        self.queue.wait()
        for idle in (self.pool, self._downloads, self._uploads):
            idle.release()
        self.queue.wait()  # which is when wgpu frees them
        return self._handle.create_buffer(size=size, usage=usage, mapped_at_creation=mapped)

    def upload(self, array: Array, block: Block) -> Block:
        self.counts["uploads"] += bool(array.size)
        self.queue.upload(array, block.buffer)
        return block

    def copy(self, source: Block, target: Block, nbytes: int) -> None:
        if source is not target and nbytes:
            self.queue.copy(source.buffer, target.buffer, nbytes)

    def read(self, wanted: Sequence[tuple[Block, Array]]) -> None:
        """Wait for all that has been asked of the device, and fill each array from its block."""
        self.require_room(sum(array.nbytes + 7 for _, array in wanted))
        self.queue.read([(block.buffer, array) for block, array in wanted if array.size])

    # Work

    def _compile(self, source: str, kinds: tuple[str, ...]) -> Pipeline:
        """`kinds` has each binding's type of buffer."""
        self.counts["pipelines"] += 1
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
        self, pipeline: Pipeline, ranges: Sequence[tuple[Block, int, int]], groups: int, work: float
    ) -> Command:
        self.counts["bind groups"] += 1
        entries = [
            {"binding": index, "resource": {"buffer": block.buffer, "offset": start, "size": size}}
            for index, (block, start, size) in enumerate(ranges)
        ]
        bind_group = self._handle.create_bind_group(layout=pipeline.layout, entries=entries)
        return Command(pipeline.handle, bind_group, groups, work)

    def time(self, batches: Sequence[Sequence[Command]]) -> list[float]:
        """The seconds that the device itself takes for each batch of commands."""
        if "timestamp-query" not in self.features:
            raise self._untimed("has no timestamp queries to time steps with")
        parts = [(i, part) for i, batch in enumerate(batches) for part in self.queue.parts(batch)]
        seconds, usage = [0.0] * len(batches), self._wgpu.BufferUsage
        for first in range(0, len(parts), _MAX_STAMPED):
            owners, some = zip(*parts[first : first + _MAX_STAMPED], strict=True)
            resolved = self._create(usage.QUERY_RESOLVE | usage.COPY_SRC, 16 * len(some))
            starts, stops = self.queue.stamp(some, resolved).astype(np.int64).T
            if not ((starts > 0) & (stops >= starts)).all():  # Metal's mark for an error is -1
                raise self._untimed("gave timestamps that are zero or out of order")
            for owner, ticks in zip(owners, (stops - starts).tolist(), strict=True):
                seconds[owner] += ticks * self._seconds_a_tick()
        return seconds

    def _untimed(self, reason: str) -> UnsupportedError:
        return UnsupportedError(f"device={self.name!r} {reason}; time whole calls instead")

    def _seconds_a_tick(self) -> float:
        from wgpu.backends.wgpu_native._ffi import lib  # wgpu's Python side does not pass it on

        return float(lib.wgpuQueueGetTimestampPeriod(self._handle.queue._internal)) * 1e-9
