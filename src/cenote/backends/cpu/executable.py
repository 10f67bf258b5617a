"""A program that remembers the graph it came from, and so can describe and time its steps."""

import functools
from collections.abc import Sequence

from cenote.backends.cpu.kernel import Call
from cenote.backends.cpu.lowering import Lowering
from cenote.backends.protocol import Step
from cenote.backends.steps import describe_node
from cenote.graph import Node
from cenote.native.program import Loaded
from cenote.spec import Array


class CpuExecutable:
    def __init__(self, lowered: Lowering) -> None:
        self.image = lowered.image()
        program = Loaded(self.image).program()
        assert program is not None
        self._program, self._target = program, lowered.target
        self._nodes, self._calls, self._constants = lowered.steps, lowered.calls, lowered.constants
        self.arena_bytes, self.run = program.arena_bytes, program.run

    def time_steps(self, inputs: Sequence[Array]) -> list[float]:
        return self._program.time_calls(inputs, [span for _, span in self._nodes])

    @functools.cached_property
    def steps(self) -> list[Step]:
        return [self._describe(node, [self._calls[i] for i in span]) for node, span in self._nodes]

    def _describe(self, node: Node, calls: Sequence[Call]) -> Step:
        inner, target = [inner for call in calls for inner in call.innermost], self._target
        return describe_node(
            node,
            ", ".join(dict.fromkeys(str(call.kernel) for call in (*calls, *inner))) or "view",
            scratch=max((call.scratch for call in calls), default=0),
            emit=lambda: "\n".join(dict.fromkeys(call.source(target) for call in inner)),
        )
