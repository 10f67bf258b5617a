"""Dispatches with their pipelines built and their weights uploaded. A run is one submission."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cenote.backends.arena import lifetimes
from cenote.backends.buffers import Buffer
from cenote.backends.gpu.arrays import DeviceArray
from cenote.backends.gpu.device import Command, Pipeline
from cenote.backends.gpu.lowering import Lowering, Stored
from cenote.backends.gpu.memory import Block, assign_slots
from cenote.backends.gpu.shader import Dispatch, bindings_of, render
from cenote.backends.protocol import Step, WeightStore
from cenote.backends.steps import describe_node
from cenote.graph import Node
from cenote.spec import Array
from cenote.support.locks import cached_property
from cenote.support.lru import Lru

# A model always gets the same buffers from the pool. An op in training meets several sets of them.
MAX_BUFFER_SETS = 32

# Pairs of ports that are one buffer, as in a run in place.
Aliases = tuple[tuple[int, int], ...]


class _Launch(NamedTuple):
    """A dispatch that lacks only its buffers. A range is (slot, start, size)."""

    pipeline: Pipeline
    ranges: list[tuple[int, int, int]]
    width: int
    height: int


class GpuExecutable:
    """Slots count through the inputs, the outputs, the working buffers and the constants."""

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
        self._launches: dict[Aliases, list[_Launch]] = {}
        self._commands: Lru[tuple[int, ...], list[Command]] = Lru(MAX_BUFFER_SETS)
        with self._device.session():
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

    def _build(self, aliases: Aliases) -> list[_Launch]:
        if aliases not in self._launches:
            same = {self._ports[port]: self._ports[first] for port, first in aliases}
            self._launches[aliases] = [self._launch(each, same) for each in self._dispatches]
        return self._launches[aliases]

    def _launch(self, dispatch: Dispatch, same: dict[Buffer, Buffer]) -> _Launch:
        source, bindings = render(dispatch, same)
        pipeline = self._device.pipeline(source, tuple(b.writable for b in bindings))
        ranges = [(self._slots[b.buffer], b.start, b.stop - b.start) for b in bindings]
        return _Launch(pipeline, ranges, dispatch.width, dispatch.height)

    def _borrow(self, arrays: Sequence[Any], inputs: int) -> list[Block]:
        """A block for each slot but the constants. Arrays on the device bring their own."""
        blocks = []
        for slot, (size, array) in enumerate(itertools.zip_longest(self._sizes, arrays)):
            if isinstance(array, DeviceArray):
                assert array.owner is self._device
                blocks.append(array.block)
                continue
            blocks.append(self._device.pool.take(size))
            if slot < inputs:
                self._device.upload(array, blocks[-1])
        return blocks

    def _bind(self, blocks: list[Block], inputs: int) -> list[Command]:
        serials = tuple([block.serial for block in blocks])
        if (commands := self._commands.get(serials)) is None:
            written = {serials[port]: port for port in range(inputs, len(self._ports))}
            aliases = tuple((i, written[s]) for i, s in enumerate(serials[:inputs]) if s in written)
            slots = [*blocks, *self._constants]
            commands = [
                self._device.command(pipeline, [(slots[s], at, n) for s, at, n in ranges], *grid)
                for pipeline, ranges, *grid in self._build(aliases)
            ]
            self._commands.put(serials, commands)
        return commands

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> Sequence[Any]:
        device, count = self._device, len(inputs)
        stays = any(isinstance(x, DeviceArray) for x in out or inputs)
        with device.session():
            blocks = self._borrow([*inputs, *(out or ())], count)
            commands = self._bind(blocks, count)
            if stays:
                device.execute(commands)
                pairs = zip(self._output_specs, blocks[count:], strict=False)
                return out or [DeviceArray(spec, device, block) for spec, block in pairs]
            out = out or [np.empty(*spec) for spec in self._output_specs]
            checked = [np.empty(*check.values.spec) for check in self._checks]
            device.execute(commands, list(zip(blocks[count:], [*out, *checked], strict=False)))
        for check, values in zip(self._checks, checked, strict=True):
            check.verify(values)
        return out

    def time_steps(self, inputs: Sequence[Array]) -> list[float]:
        with self._device.session():
            blocks = self._borrow(inputs, len(inputs))
            commands = self._bind(blocks, len(inputs))
            return self._device.time([commands[span.start : span.stop] for _, span in self._nodes])

    def time_whole(self, inputs: Sequence[Array]) -> float:
        """The seconds that the device takes for a run, without the transfers."""
        with self._device.session():
            blocks = self._borrow(inputs, len(inputs))
            return self._device.time([self._bind(blocks, len(inputs))])[0]

    @cached_property
    def steps(self) -> list[Step]:
        return [_describe(node, [self._dispatches[i] for i in span]) for node, span in self._nodes]


def _describe(node: Node, dispatches: Sequence[Dispatch]) -> Step:
    return describe_node(
        node,
        ", ".join(dict.fromkeys(dispatch.label for dispatch in dispatches)) or "view",
        emit=lambda: "\n".join(dict.fromkeys(render(each, {})[0] for each in dispatches)),
    )
