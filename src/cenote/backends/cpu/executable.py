"""A lowered graph with its memory planned and its kernels loaded."""

import functools
import itertools
import time
from collections.abc import Callable, Sequence

import numpy as np

from cenote.backends.buffers import View
from cenote.backends.cpu.kernel import BYTE, Call, Places
from cenote.backends.cpu.lowering import HostCall, Lowering
from cenote.backends.cpu.program import Program, plan_arena
from cenote.backends.protocol import Step
from cenote.backends.steps import describe_node
from cenote.graph import Node
from cenote.native import pool
from cenote.spec import Array

_NO_ARENA = np.empty(0, BYTE)


class CpuExecutable:
    """Unless an op runs on the reference, a run is one native call."""

    def __init__(self, lowered: Lowering) -> None:
        self._target, self._threads = lowered.target, lowered.threads
        self._nodes = [(node, [lowered.calls[i] for i in span]) for node, span in lowered.steps]
        self._constants = lowered.constants
        self._output_specs = [view.spec for view in lowered.outputs]
        ports = [*lowered.inputs, *lowered.outputs]
        self._port_count = len(ports)
        self._places, self._scratch_offset = plan_arena([c.views for c in lowered.calls], ports)
        self._stages = self._stage(lowered.calls)
        programs = [stage for stage in self._stages if isinstance(stage, Program)]
        self.arena_bytes = max([self._scratch_offset, *(p.arena_bytes for p in programs)])

    def _stage(self, calls: Sequence[Call | HostCall]) -> list[Callable[..., None]]:
        stages: list[Callable[..., None]] = []
        for _, group in itertools.groupby(calls, type):
            run = list(group)
            if native := [call for call in run if isinstance(call, Call)]:
                layout = (self._places, self._port_count, self._scratch_offset)
                stages.append(Program(native, *layout, self._target, self._threads))
            hosted = [call for call in run if isinstance(call, HostCall)]
            stages += [functools.partial(_run_on_host, call, self._places) for call in hosted]
        return stages

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> Sequence[Array]:
        if out is None:
            out = [pool.allocate(shape, dtype) for shape, dtype in self._output_specs]
        arena = pool.allocate((self.arena_bytes,), BYTE) if self.arena_bytes else _NO_ARENA
        for stage in self._stages:
            stage(arena, *inputs, *out)
        return out

    @functools.cached_property
    def _stages_by_step(self) -> list[list[Callable[..., None]]]:
        return [self._stage(calls) for _, calls in self._nodes]

    def time_steps(self, inputs: Sequence[Array]) -> list[float]:
        out = [pool.allocate(*spec) for spec in self._output_specs]
        arrays = (pool.allocate((self.arena_bytes,), BYTE), *inputs, *out)
        seconds = []
        for stages in self._stages_by_step:
            start = time.perf_counter()
            for stage in stages:
                stage(*arrays)
            seconds.append(time.perf_counter() - start)
        return seconds

    @functools.cached_property
    def steps(self) -> list[Step]:
        return [self._describe(node, calls) for node, calls in self._nodes]

    def _describe(self, node: Node, calls: Sequence[Call | HostCall]) -> Step:
        native = [call for call in calls if isinstance(call, Call)]
        if len(native) < len(calls):
            return describe_node(node, "reference")
        inner = [inner for call in native for inner in call.innermost]
        return describe_node(
            node,
            ", ".join(dict.fromkeys(str(call.kernel) for call in (*native, *inner))) or "view",
            scratch=max((call.scratch for call in native), default=0),
            emit=lambda: "\n".join(dict.fromkeys(call.source(self._target) for call in inner)),
        )


def _run_on_host(call: HostCall, places: Places, *arrays: Array) -> None:
    def array_of(view: View) -> Array:
        if view.size == 0:
            return np.empty(view.shape, view.dtype)
        slot, start = places.get(view.buffer, (0, 0))
        whole = arrays[slot - 1] if view.buffer.array is None else view.buffer.array
        start += view.offset * view.dtype.itemsize
        raw = whole.reshape(-1).view(BYTE)[start : start + view.spec.nbytes]
        return raw.view(view.dtype).reshape(view.shape)

    results = call.op.evaluate([array_of(view) for view in call.inputs])
    for view, result in zip(call.outputs, results, strict=True):
        array_of(view)[...] = result
