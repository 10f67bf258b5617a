"""From the flow of a program to steps. The tasks that wait for the same cuts are one stage.

So independent counts stay in stages of their own, each with one free size, and stages that are
alike share their plans: SSD's 90 classes are 90 calls of one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from cenote.frontends.onnx.program import Program
from cenote.frontends.onnx.staging.flow import Region, Task, Wire, follow
from cenote.frontends.onnx.staging.parts import PartWriter, likeness
from cenote.graph import Constant
from cenote.runtime.steps import ABSENT, Between, Block, Stage, Step


@dataclass
class _Members:
    tasks: set[Task] = field(default_factory=set)
    inputs: set[Wire] = field(default_factory=set)
    outlines: set[Wire] = field(default_factory=set)  # inputs of which only the shape is read
    outputs: set[Wire] = field(default_factory=set)


def cut(program: Program) -> tuple[Block, list[Program]] | None:
    """The steps and the networks that their stages run, or None if the program needs no cut."""
    main = follow(program, {})
    try:
        if not main.cuts:
            return None
        cutter = _Cutter(main.inputs)
        cutter.demand(main.outputs)
        return cutter.block(main), cutter.parts
    finally:
        main.dismantle()


class _Cutter:
    def __init__(self, inputs: Sequence[Wire]) -> None:
        self._inputs = set(inputs)
        self.parts: list[Program] = []
        self._numbers: dict[Hashable, int] = {}
        self._stages: dict[Region, dict[int, _Members]] = defaultdict(lambda: defaultdict(_Members))
        self._between: dict[Region, set[Task]] = defaultdict(set)
        self._stored: set[Wire] = set()
        self._outlined: set[Wire] = set()
        self._slots: dict[Wire, int] = {}

    def demand(self, outputs: Iterable[Wire]) -> None:
        """Find all that must run for these wires to be stored."""
        # A wire, the stage that reads it or None to store it, and whether its shape is enough.
        pending: list[tuple[Wire, _Members | None, bool]] = [(y, None, False) for y in outputs]
        while pending:
            wire, reader, is_outline = pending.pop()
            origin = wire.origin
            if isinstance(origin, Task) and origin.action is None:
                home = self._stages[wire.region][wire.cuts]
                if reader is None:
                    self._stored.add(wire)
                    home.outputs.add(wire)
                elif wire.is_settled or reader is home:
                    home = reader
                elif is_outline:
                    reader.outlines.add(wire)
                    self._outlined.add(wire)
                    home.outputs.add(wire)
                else:
                    reader.inputs.add(wire)
                    pending.append((wire, None, False))
                if origin not in home.tasks:
                    home.tasks.add(origin)
                    pending += [(x, home, origin.is_settled) for x in origin.operands if x]
            elif isinstance(origin, Constant):
                if reader is None:
                    self._stored.add(wire)
                    self._stages[wire.region][0].outputs.add(wire)
            elif isinstance(origin, Wire):
                pending.append((origin, None, False))
            else:
                if reader:
                    reader.inputs.add(wire)
                if origin and origin not in self._between[wire.region]:
                    self._between[wire.region].add(origin)
                    read = [*origin.operands, *(y for body in origin.bodies for y in body.outputs)]
                    pending += [(x, None, False) for x in read if x]

    def block(self, region: Region) -> Block:
        inputs = self._slots_of(region.inputs)
        # What a step waits for comes from steps that wait for less, or from a stage that waits
        # for the same.
        ranked = [
            ((cuts.bit_count(), -1), self._stage(members))
            for cuts, members in self._stages[region].items()
            if members.outputs
        ]
        for task in sorted(self._between[region], key=lambda task: task.serial):
            assert task.action
            action = Between(task.call.op_type, task.action, tuple(map(self.block, task.bodies)))
            ends = self._slots_of(task.operands), self._slots_of(task.results)
            ranked.append(
                ((task.cuts.bit_count(), task.serial), Step(task.call.name, action, *ends))
            )
        steps = [step for _, step in sorted(ranked, key=lambda pair: pair[0])]
        return Block.of(inputs, steps, self._slots_of(region.outputs))

    def _stage(self, members: _Members) -> Step:
        hollow = self._outlined - self._stored
        writer = PartWriter(members.inputs | members.outlines, hollow)
        for task in sorted(members.tasks, key=lambda task: task.serial):
            writer.add(task)
        part = writer.finish(members.outputs)
        ports = [
            x if x in self._inputs else None for x in writer.inputs
        ]  # their sizes are declared
        number = self._numbers.setdefault((likeness(part), *ports), len(self.parts))
        if number == len(self.parts):
            self.parts.append(part)
        inputs = self._slots_of([*writer.inputs, *writer.known])
        return Step(
            writer.name, Stage(number, len(writer.known)), inputs, self._slots_of(writer.outputs)
        )

    def _slots_of(self, wires: Iterable[Wire | None]) -> tuple[int, ...]:
        slots = self._slots
        return tuple(slots.setdefault(x, len(slots)) if x else ABSENT for x in wires)
