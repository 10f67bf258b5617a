"""Running a network in stages. Each stage is a network of its own, with a planner of its own."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from cenote.backends import Step as Row
from cenote.errors import ArgumentError, CenoteError
from cenote.ports import Port
from cenote.runtime.kept import KeptSource
from cenote.runtime.plan import Plan
from cenote.runtime.planner import MAX_PLANS, Planner
from cenote.runtime.steps import Between, Block, Known, Stage, Step
from cenote.spec import BOOL, Array, Spec
from cenote.support.lru import Lru

# A list of integers this short, such as a shape or some bounds, has its small numbers free.
_MOST_FREE_NUMBERS = 16
_LARGEST_FREE_NUMBER = 2**24

# Called before each round of a loop and each branch, so that it can end a run by raising.
checkpoint: ContextVar[Callable[[], None]] = ContextVar("checkpoint", default=lambda: None)


if TYPE_CHECKING:  # running a saved plan imports no graph
    from cenote.graph import Savable

    class Staged(Savable, Protocol):
        @property
        def steps(self) -> Block: ...

        def part(self, number: int, inputs: Sequence[Port], known: Sequence[Known]) -> Savable:
            """The network that a stage runs when these values steer it."""


def planner_for(source: Any, device: str, precision: str) -> Planner:
    kind = StagedPlanner if getattr(source, "steps", None) else Planner
    return kind(source, device, precision)


class StagedPlanner(Planner):
    source: Staged

    def __init__(self, source: Staged, device: str, precision: str = "float32") -> None:
        super().__init__(source, device, precision)
        self._slots = max(source.steps.slots()) + 2  # the last one is ABSENT
        self._planners: dict[int, Lru[Hashable, Planner]] = {}
        self._accepted: list[tuple[Any, ...]] | None = None

    def prepare(self, threads: int, specs: Sequence[Spec] | None = None) -> None:
        """Which plans it needs is up to the data."""

    def run(self, inputs: Sequence[Any], threads: int) -> Sequence[Array]:
        return _Run(self, threads).whole(self._checked(inputs))

    def plan_for(self, inputs: Sequence[Any], threads: int) -> Plan:
        arrays = self._checked(inputs)
        return Plan([Spec.of(x) for x in arrays], _Recording(self, threads, arrays))

    def _checked(self, inputs: Sequence[Any]) -> list[Array]:
        seen = [(x.shape, x.dtype) for x in inputs if type(x) is np.ndarray and x.flags.carray]
        if len(seen) == len(inputs) and seen == self._accepted:
            return list(inputs)
        arrays = self.arrays(inputs)
        if (specs := [(x.shape, x.dtype) for x in arrays]) != self._accepted:
            for port, x in zip(self.source.inputs, arrays, strict=True):
                port._check(Spec.of(x), self.why_fixed)
            self._accepted = specs
        return arrays

    def stage(self, step: Step, arrays: list[Array]) -> Planner:
        """The planner for a stage. Its known values in `arrays` become their free numbers."""
        stage, known = step.action, []
        assert isinstance(stage, Stage)
        if stage.known:
            values, arrays[-stage.known :] = arrays[-stage.known :], ()
            known = [_known(x, arrays) for x in values]
        if (planners := self._planners.get(stage.part)) is None:
            planners = self._planners.setdefault(stage.part, Lru(MAX_PLANS))
        key = *known, *[x.dtype for x in arrays]
        if (planner := planners.get(key)) is None:
            part: Any = self._part(step, arrays, known)
            planner = Planner(part, self.device, self.precision)
            planner.weights = self.weights
            planner.has_counts = any(port.shape is None for port in part.inputs)
            planners.put(key, planner)
        return planner

    def _part(self, step: Step, arrays: Sequence[Array], known: Sequence[Known]) -> KeptSource:
        """The model is opened only if a plan of the stage is not on disk."""
        stage, source = step.action, self.source
        assert isinstance(stage, Stage)
        ports = [Port(str(i), None, x.dtype) for i, x in enumerate(arrays)]
        for index, slot in enumerate(step.inputs[: len(step.inputs) - stage.known]):
            if 0 <= slot < len(source.inputs):
                ports[index] = source.inputs[slot]
        whole = getattr(source, "fingerprint", "")
        return KeptSource(
            whole and ascii((whole, stage.part, ports, known)),
            {"inputs": ports, "example": None},
            lambda: source.part(stage.part, ports, known),
        )


def _known(value: Array, lengths: list[Array]) -> Known:
    spec = Spec(value.shape, value.dtype)
    if value.dtype.kind != "i" or value.size > _MOST_FREE_NUMBERS:
        return Known(spec, value.tobytes())
    numbers = value.ravel().tolist()
    for index, number in enumerate(numbers):
        if 0 <= number <= _LARGEST_FREE_NUMBER:
            lengths.append(np.empty((number, 0), BOOL))
            numbers[index] = None
    return Known(spec, tuple(numbers))


class _Run:
    def __init__(self, planner: StagedPlanner, threads: int) -> None:
        self._planner, self._threads = planner, threads
        self._values: list[Any] = [None] * planner._slots

    def whole(self, inputs: Sequence[Array]) -> list[Any]:
        taken = set(map(id, inputs))

        def own(y: Any) -> Any:
            """A step may hand on what it was given, and a caller may write to what it gets."""
            if isinstance(y, list):
                return list(map(own, y))
            if id(y) in taken or id(y.base) in taken:
                return y.copy()
            taken.add(id(y))
            return y

        return list(map(own, self._block(self._planner.source.steps, *inputs)))

    def _block(self, block: Block, *inputs: Any) -> list[Any]:
        checkpoint.get()()
        values = self._values
        for slot, x in zip(block.inputs, inputs, strict=True):
            values[slot] = x
        for step in block.steps:
            operands = [values[slot] for slot in step.inputs]
            run = self._stage if type(step.action) is Stage else self._between
            for slot, y in zip(step.outputs, run(step, operands), strict=False):
                values[slot] = y
            for slot in step.spent:
                values[slot] = None
        return [values[slot] for slot in block.outputs]

    def _stage(self, step: Step, arrays: list[Any]) -> Sequence[Any]:
        return self._planner.stage(step, arrays).run(arrays, self._threads)

    def _between(self, step: Step, operands: list[Any]) -> Sequence[Any]:
        action: Any = step.action
        if action.bodies:
            operands[:0] = [functools.partial(self._block, body) for body in action.bodies]
        try:
            results: Sequence[Any] = action.function(*operands)
        except CenoteError as error:
            error.args = (f"node {step.name!r} ({action.op}): {error}",)
            raise
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise ArgumentError(
                f"node {step.name!r} ({action.op}) cannot take its inputs ({error}); check the "
                "model's inputs, or export it again"
            ) from error
        return results


class _WatchedRun(_Run):
    """A run that keeps each stage's first plan, and times each row of it."""

    def __init__(self, planner: StagedPlanner, threads: int) -> None:
        super().__init__(planner, threads)
        self.plans: list[Plan] = []
        self.rows: dict[Hashable, Row] = {}
        self.seconds: dict[Hashable, float] = {}
        self._numbers: dict[int, int] = {}

    def _stage(self, step: Step, arrays: list[Any]) -> Sequence[Any]:
        assert isinstance(step.action, Stage)
        plan = self._planner.stage(step, given := list(arrays)).plan_for(given, self._threads)
        self.plans.append(plan)
        number = self._numbers.setdefault(step.action.part, len(self._numbers) + 1)
        for row, seconds in zip(plan.steps, plan.profile(*given, repeat=1).seconds, strict=True):
            self._note((number, row.name, row.op), dataclasses.replace(row, stage=number), seconds)
        return super()._stage(step, arrays)

    def _between(self, step: Step, operands: list[Any]) -> Sequence[Any]:
        assert isinstance(step.action, Between)
        key = step.action.op, step.name if step.action.bodies else len(self._numbers)
        row = Row(step.name, step.action.op, (), (), 0, 0, "between stages", stage=0)
        self._note(key, row, 0)
        start = time.perf_counter()
        results = super()._between(step, operands)
        if not step.action.bodies:
            self._note(key, row, time.perf_counter() - start)
        return results

    def _note(self, key: Hashable, row: Row, seconds: float) -> None:
        """What runs again, in a loop or for another class, adds to the row that it has."""
        if first := self.rows.get(key):
            row = dataclasses.replace(first, flops=first.flops + row.flops)
        self.rows[key], self.seconds[key] = row, self.seconds.get(key, 0) + seconds


class _Recording:
    """What one run did, as an `Executable`."""

    def __init__(self, planner: StagedPlanner, threads: int, inputs: Sequence[Array]) -> None:
        self._planner, self._threads = planner, threads
        watched = self._watch(inputs)
        self._keys, self.steps = list(watched.rows), list(watched.rows.values())
        self.arena_bytes = max((plan.arena_bytes for plan in watched.plans), default=0)

    def _watch(self, inputs: Sequence[Array]) -> _WatchedRun:
        run = _WatchedRun(self._planner, self._threads)
        run.whole(inputs)
        return run

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> Sequence[Array]:
        assert out is None
        return self._planner.run(inputs, self._threads)

    def time_steps(self, inputs: Sequence[Array]) -> list[float]:
        seconds = self._watch(inputs).seconds
        return [seconds.get(key, 0) for key in self._keys]
