"""A graph compiled for one device and one set of input shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cenote.backends import Executable, Step
from cenote.errors import ArgumentError
from cenote.runtime.arrays import as_array, dense
from cenote.spec import Spec, format_shape
from cenote.support.tables import format_table


def _table(steps: Sequence[Step], seconds: Sequence[float] | None = None) -> str:
    rows = [["layer", "op", "output", "MFLOP", "kernel"]]
    for step in steps:
        shapes = ", ".join(map(format_shape, step.outputs))
        rows.append([step.name, step.op, shapes, f"{step.flops / 1e6:.1f}", step.kernel])
    if seconds is not None:
        for row, cell in zip(rows, ["ms", *(f"{s * 1e3:.3f}" for s in seconds)], strict=True):
            row.insert(0, cell)
    return format_table(rows, {"ms", "MFLOP"})


@dataclass(frozen=True)
class Profile:
    """The median time of each step. Printing it gives a table."""

    steps: Sequence[Step]
    seconds: Sequence[float]

    def __str__(self) -> str:
        return _table(self.steps, self.seconds)


class Plan:
    """What a model does for inputs of one shape. Printing it gives a row a step."""

    def __init__(
        self,
        specs: Sequence[Spec],
        executable: Executable,
        conditions: Callable[[], Sequence[str]] = tuple,
    ) -> None:
        self._specs, self._executable, self._conditions = list(specs), executable, conditions

    @property
    def conditions(self) -> tuple[str, ...]:
        """What inputs of other sizes must meet to run without being planned, once these have."""
        return tuple(self._conditions())

    @property
    def steps(self) -> Sequence[Step]:
        return self._executable.steps

    @property
    def flops(self) -> int:
        return sum(step.flops for step in self.steps)

    @property
    def arena_bytes(self) -> int:
        """The memory that one run needs beyond its inputs, outputs and weights."""
        return self._executable.arena_bytes

    def profile(self, *inputs: Any, repeat: int = 20) -> Profile:
        """Time each step over `repeat` runs on these inputs."""
        arrays = [dense(as_array(x, "inputs")) for x in inputs]
        given, planned = [Spec.of(x) for x in arrays], self._specs
        if given != planned:
            raise ArgumentError(
                f"profile: the inputs are {', '.join(map(str, given))}, but this plan is for "
                f"{', '.join(map(str, planned))}; get theirs from Model.plan_for"
            )
        if not isinstance(repeat, int) or repeat < 1:
            raise ArgumentError(f"profile: repeat={repeat!r}; use a whole number from 1 up")
        self._executable.run(arrays)  # the first run pays for fresh memory
        import statistics

        runs = [self._executable.time_steps(arrays) for _ in range(repeat)]
        return Profile(self.steps, [statistics.median(times) for times in zip(*runs, strict=True)])

    def __str__(self) -> str:
        return _table(self.steps)
