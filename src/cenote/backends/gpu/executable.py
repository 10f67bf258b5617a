"""Dispatches with their pipelines built and their weights uploaded."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cenote.backends.arena import lifetimes
from cenote.backends.buffers import Buffer
from cenote.backends.gpu.arrays import DeviceArray
from cenote.backends.gpu.device import MAX_GROUPS, Pipeline
from cenote.backends.gpu.lowering import Lowering, Stored
from cenote.backends.gpu.memory import ALIGNMENT, Block, assign_slots
from cenote.backends.gpu.queue import Command
from cenote.backends.gpu.shader import Dispatch, bindings_of, render
from cenote.backends.protocol import Step, WeightStore
from cenote.backends.steps import describe_node
from cenote.graph import Node
from cenote.spec import Array
from cenote.support.locks import cached_property
from cenote.support.lru import Lru
from cenote.window import ceil_div

# A model always gets the same buffers from the pool. An op in training meets several sets of them.
MAX_BUFFER_SETS = 32

# Pairs of ports that are one buffer, as in a run in place.
Aliases = tuple[tuple[int, int], ...]


class _Launch(NamedTuple):
    """A piece of a dispatch that lacks only its buffers. A range is (slot, start, size)."""

    pipeline: Pipeline
    ranges: list[tuple[int, int, int]]
    groups: int
    work: float


class GpuExecutable:
    """Slots count through the inputs, the outputs, the working buffers, constants and sizes."""

    def __init__(self, lowered: Lowering, weights: WeightStore) -> None:
        self._device, self._dispatches = lowered.device, lowered.calls
        self._nodes, self._checks = lowered.steps, lowered.checks
        self._output_specs = [view.spec for view in lowered.outputs]
        ports = [*lowered.inputs, *lowered.outputs, *(check.values for check in self._checks)]
        self._ports = [view.buffer for view in ports]
        self._slots = {buffer: slot for slot, buffer in enumerate(self._ports)}
        self._sizes = [buffer.nbytes for buffer in self._ports]
        constants = self._plan_memory(lowered.halved)
        self.arena_bytes = sum(self._sizes[len(self._ports) :])
        self._device.require_room(max([*self._sizes, *(c.nbytes for c in constants)], default=0))
        self._slots.update(zip(constants, itertools.count(len(self._sizes))))
        self._pieces = [self._cut(dispatch) for dispatch in self._dispatches]
        self._work = sum(dispatch.work for dispatch in self._dispatches)
        self._launches: dict[Aliases, tuple[list[_Launch], Block]] = {}
        self._commands: Lru[tuple[int, ...], list[Command]] = Lru(MAX_BUFFER_SETS)
        with self._device:
            self._constants = [self._upload(c, c in lowered.halved, weights) for c in constants]
            self._build(())

    def _plan_memory(self, halved: set[Buffer]) -> list[Stored]:
        """Give the intermediates their slots, and return the constants."""
        used = [[b.buffer for b in bindings_of(each.operands, {})] for each in self._dispatches]
        lives = {b: life for b, life in lifetimes(used).items() if b not in self._slots}
        constants = [buffer for buffer in lives if isinstance(buffer, Stored)]
        working = {
            buffer: life._replace(nbytes=life.nbytes // 2) if buffer in halved else life
            for buffer, life in lives.items()
            if not isinstance(buffer, Stored)
        }
        slots, sizes = assign_slots(list(working.values()))
        self._slots.update(zip(working, (len(self._ports) + s for s in slots), strict=True))
        self._sizes += sizes
        return constants

    def _upload(self, constant: Stored, is_halved: bool, weights: Any) -> Block:
        key = (self._device.name, constant.key, is_halved)
        block: Block | None = weights.get(key)
        if block is None:
            with np.errstate(over="ignore"):
                array = constant.make().astype(np.float16) if is_halved else constant.make()
            block = weights[key] = self._device.upload(array, self._device.pool.exact(array.nbytes))
        return block

    def _cut(self, dispatch: Dispatch) -> list[range]:
        """Its workgroups, in pieces that one command can launch and that no watchdog will end."""
        groups = dispatch.groups
        count = math.ceil(dispatch.work / self._device.pace.dispatch_budget)
        step = ceil_div(groups, max(count, ceil_div(groups, MAX_GROUPS)))
        return [range(first, min(first + step, groups)) for first in range(0, groups, step)]

    def _build(self, aliases: Aliases) -> tuple[list[_Launch], Block]:
        """The launches, and the buffer that has the sizes of them all."""
        if aliases in self._launches:
            return self._launches[aliases]
        same = {self._ports[port]: self._ports[first] for port, first in aliases}
        launches, table = [], bytearray()
        for dispatch, pieces in zip(self._dispatches, self._pieces, strict=True):
            source, bindings, words = render(dispatch, same)
            kinds = ["storage" if b.writable else "read-only-storage" for b in bindings]
            pipeline = self._device.pipeline(source, (*kinds, "uniform"))
            ranges = [(self._slots[b.buffer], b.start, b.stop - b.start) for b in bindings]
            for piece in pieces:
                words[0], work = piece.start, dispatch.work * len(piece) / dispatch.groups
                sizes = (-1, len(table), words.nbytes)
                launches.append(_Launch(pipeline, [*ranges, sizes], len(piece), work))
                table += words.tobytes() + bytes(-words.nbytes % ALIGNMENT)
        block = self._device.pool.exact(len(table))
        self._device.queue.upload(np.frombuffer(table, np.uint8), block.buffer)
        return self._launches.setdefault(aliases, (launches, block))

    def _borrow(self, arrays: Sequence[Any], inputs: int) -> list[Block]:
        """A block for each slot but the constants. Arrays on the device bring their own."""
        device, blocks = self._device, []
        for array, size in zip(arrays, self._sizes, strict=False):
            if type(array) is DeviceArray:
                assert array.owner is device
                blocks.append(array.block)
            else:
                block = device.pool.take(size)
                blocks.append(device.upload(array, block) if len(blocks) < inputs else block)
        return blocks + list(map(device.pool.take, self._sizes[len(blocks) :]))

    def _bind(self, blocks: list[Block], inputs: int) -> list[Command]:
        serials = tuple([block.serial for block in blocks])
        if (commands := self._commands.get(serials)) is None:
            written = {serials[port]: port for port in range(inputs, len(self._ports))}
            aliases = tuple((i, written[s]) for i, s in enumerate(serials[:inputs]) if s in written)
            launches, sizes = self._build(aliases)
            slots = [*blocks, *self._constants, sizes]
            commands = [
                self._device.command(
                    pipeline, [(slots[s], at, n) for s, at, n in spans], groups, work
                )
                for pipeline, spans, groups, work in launches
            ]
            self._commands.put(serials, commands)
        return commands

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> Sequence[Any]:
        device, count = self._device, len(inputs)
        stays = DeviceArray in map(type, out or inputs)
        with device:
            blocks = self._borrow([*inputs, *(out or ())], count)
            device.queue.run(self._bind(blocks, count), self._work)
            if stays:
                pairs = zip(self._output_specs, blocks[count:], strict=False)
                return out or [DeviceArray(spec, device, block) for spec, block in pairs]
            out = out or [np.empty(*spec) for spec in self._output_specs]
            checked = [np.empty(*check.values.spec) for check in self._checks]
            device.read(list(zip(blocks[count:], [*out, *checked], strict=False)))
        for check, values in zip(self._checks, checked, strict=True):
            check.verify(values)
        return out

    def time_steps(self, inputs: Sequence[Array]) -> list[float]:
        with self._device:
            blocks = self._borrow(inputs, len(inputs))
            commands = self._bind(blocks, len(inputs))
            starts = [0, *itertools.accumulate(map(len, self._pieces))]
            spans = [slice(starts[span.start], starts[span.stop]) for _, span in self._nodes]
            return self._device.time([commands[span] for span in spans])

    def time_whole(self, inputs: Sequence[Array]) -> float:
        """The seconds that the device takes for a run, without the transfers."""
        with self._device:
            blocks = self._borrow(inputs, len(inputs))
            return self._device.time([self._bind(blocks, len(inputs))])[0]

    @cached_property
    def steps(self) -> list[Step]:
        return [_describe(node, [self._dispatches[i] for i in span]) for node, span in self._nodes]


def _describe(node: Node, dispatches: Sequence[Dispatch]) -> Step:
    return describe_node(
        node,
        ", ".join(dict.fromkeys(dispatch.label for dispatch in dispatches)) or "view",
        emit=lambda: "\n".join(dict.fromkeys(render(each, {}).source for each in dispatches)),
    )
