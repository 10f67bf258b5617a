"""A network that runs in stages, as plain data: which steps there are, and which values go where.

Values lie in numbered slots, the network's inputs first. A body shares those of its block.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from cenote.spec import Spec

ABSENT = -1  # the slot of an optional input that is left out; it holds None


class Stage(NamedTuple):
    """Run network number `part`. The last `known` of the step's inputs steer its planning."""

    part: int
    known: int


class Between(NamedTuple):
    """Call `function` with a function for each body, and then the step's inputs."""

    op: str
    function: Callable[..., Sequence[Any]]
    bodies: tuple[Block, ...]


class Step(NamedTuple):
    """`spent` are the slots that nothing reads after this step."""

    name: str
    action: Stage | Between
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    spent: tuple[int, ...] = ()

    def slots(self) -> Iterator[int]:
        """All that it reads and writes, in its bodies too."""
        yield from (*self.inputs, *self.outputs)
        for body in self.action.bodies if isinstance(self.action, Between) else ():
            yield from body.slots()


class Block(NamedTuple):
    inputs: tuple[int, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    @classmethod
    def of(cls, inputs: tuple[int, ...], steps: Sequence[Step], outputs: tuple[int, ...]) -> Block:
        """A block that lets go of each value that it makes as soon as it can."""
        living = {slot for step in steps for slot in step.outputs}.difference(outputs)
        marked = []
        for step in reversed(steps):
            spent = living.intersection(step.slots())
            marked.append(step._replace(spent=tuple(sorted(spent))))
            living -= spent
        return cls(inputs, tuple(reversed(marked)), outputs)

    def slots(self) -> Iterator[int]:
        yield from (*self.inputs, *self.outputs)
        for step in self.steps:
            yield from step.slots()


class Known(NamedTuple):
    """A value that steers a stage: its bytes, or for a few integers the numbers themselves.

    A number that is None is free. The stage gets it as the length of an empty input, so that the
    plan which serves many sizes of an image serves many such numbers too.
    """

    spec: Spec
    numbers: tuple[int | None, ...] | bytes
