"""The plans of one network on one device."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from cenote.backends import Executable, Runnable, WeightStore, get_backend
from cenote.errors import ArgumentError
from cenote.native.program import Loaded, Program
from cenote.native.store import Store
from cenote.runtime.arrays import as_host_array, dense
from cenote.runtime.families import Families
from cenote.runtime.plan import Plan
from cenote.spec import Array, Spec
from cenote.support.collecting import seldom_collecting
from cenote.support.locks import Lock, cached_property
from cenote.support.lru import Lru

if TYPE_CHECKING:
    from cenote.graph import Graph, Savable

# A plan holds no weights and no activations of its own, so this bounds mostly Python objects.
MAX_PLANS = 64
# A plan of its own runs a size up to a fifth faster. Making it takes about this many cycles a step.
PLANNING_CYCLES = 6_000_000
# A size earns one when a run of so many calls, and nothing between them, has taken half as long as
# that, or when all its calls have taken this many times as long.
LEAST_RUN, LONG_USE = 8, 20

Key: TypeAlias = tuple[tuple[Spec, ...], int]  # the inputs, and the number of threads


class Planner:
    """Finds a plan for each set of input shapes: in memory, on disk, or by compiling.

    Plans are on disk only for a source with a `fingerprint`. A pickle holds none.
    """

    def __init__(self, source: Savable, device: str, precision: str = "float32") -> None:
        self.source, self.device, self.precision = source, device, precision
        self.identity = os.urandom(16).hex()  # shared by its pickles, for workers to know it by
        self.why_fixed = ""  # for whoever gives a size that an input does not take
        # Counts of boxes jump about, so one plan must serve them all, and none earns its own.
        self.has_counts = False
        # Whether a first batch also leaves a plan for other batches, which later processes bring.
        self.plans_ahead = False
        self.weights: WeightStore = weakref.WeakValueDictionary()
        self.plans: Lru[Key, Runnable] = Lru(MAX_PLANS)
        fingerprint = getattr(source, "fingerprint", None) if device == "cpu" else None
        self._store = Store(fingerprint, precision) if fingerprint else None
        self._families, self._has_plans = Families(self, self._store), False
        self._planning, self._latest = Lock(), 0

    def __reduce__(self) -> tuple[object, ...]:
        state = {"identity": self.identity, "why_fixed": self.why_fixed}
        return type(self), (self.source, self.device, self.precision), state

    def check_count(self, inputs: Sequence[Any]) -> None:
        ports = self.source.inputs
        if len(inputs) != len(ports):
            raise ArgumentError(
                f"the model got {len(inputs)} inputs; pass {len(ports)}: "
                + ", ".join(map(str, ports))
            )

    def arrays(self, inputs: Sequence[Any]) -> list[Array]:
        """Whatever a caller gave for each input, as arrays that kernels can read."""
        self.check_count(inputs)
        pairs = zip(inputs, self.source.inputs, strict=True)
        return [dense(as_host_array(x, port.name, self.device)) for x, port in pairs]

    def graph(self, specs: Sequence[Spec]) -> Graph:
        for port, spec in zip(self.source.inputs, specs, strict=True):
            port._check(spec, self.why_fixed)
        return self.source.graph(specs)

    def prepare(self, threads: int, specs: Sequence[Spec] | None = None) -> None:
        """Plan now for inputs that will come often, or else for the only ones that it takes."""
        example, shapes = self.source.example, [port.shape for port in self.source.inputs]
        if specs is None and example is not None and shapes == [x.shape for x in example]:
            specs = example
        if specs is not None:
            self.expect(specs, threads)

    def plan_for(self, inputs: Sequence[Any], threads: int) -> Plan:
        return self.plan(tuple(map(Spec.of, self.arrays(inputs))), threads)

    def run(self, inputs: Sequence[Any], threads: int) -> Sequence[Array]:
        # Dense arrays that are like earlier ones need no more checks, and tiny models feel those.
        seen: Any = [(x.shape, x.dtype) for x in inputs if type(x) is np.ndarray and x.flags.carray]
        if len(seen) == len(inputs) and (plan := self.plans.get((tuple(seen), threads))):
            return plan.run(inputs)
        arrays = self.arrays(inputs)
        specs = tuple([Spec(x.shape, x.dtype) for x in arrays])
        return (self.plans.get((specs, threads)) or self.runnable(specs, threads)).run(arrays)

    def runnable(self, specs: tuple[Spec, ...], threads: int) -> Runnable:
        """The quickest way to run these inputs."""
        key = specs, threads
        with self._planning:
            return self.plans.get(key) or self.plans.put(key, self._find(key))

    def expect(self, specs: Sequence[Spec], threads: int) -> Runnable:
        """These inputs will come often, so they get a plan of their own now."""
        key = tuple(specs), threads
        with self._planning:
            found = self.plans.get(key)
            if found is None or isinstance(found, _Borrowed):
                found = self.plans.put(key, self._saved(key) or self._compile(key))
            return found

    def conditions(self, specs: tuple[Spec, ...], threads: int) -> Sequence[str]:
        """What other inputs must meet to share a plan with these."""
        with self._planning:
            return self._families.conditions((specs, threads)) if self.device == "cpu" else ()

    def plan(self, specs: tuple[Spec, ...], threads: int) -> Plan:
        """A plan for these inputs alone that knows its steps. They run on it from now on."""
        key = specs, threads
        with self._planning:
            found: Any = self.plans.get(key)
            if not hasattr(found, "time_steps"):
                found = self.plans.put(key, self._compile(key))
            return Plan(specs, found, functools.partial(self.conditions, specs, threads))

    def _find(self, key: Key) -> Runnable:
        if found := self._saved(key):
            return found
        for port, spec in zip(self.source.inputs, key[0], strict=True):
            port._check(spec, self.why_fixed)
        # Where only the batch is free, the first is likely to be the only one.
        example, has_others = self.source.example, self._has_plans or self._saved_names
        is_usual = example is not None and (tuple(example) == key[0] or not has_others)
        if self.device == "cpu" and not is_usual and (program := self._families.program(key)):
            return program if self.has_counts else _Borrowed(weakref.ref(self), key, program)
        if is_usual and self.plans_ahead and self._store:
            self._families.program(key)
        return self._compile(key)

    @cached_property
    def _saved_names(self) -> set[str]:
        return set(self._store.names("one")) if self._store else set()

    def _saved(self, key: Key) -> Runnable | None:
        if not (self._store and self._saved_names):
            return None
        name = self._store.name("one", key)
        image = self._store.load(name) if name in self._saved_names else None
        return image and Loaded(image).program()

    @seldom_collecting()
    def _compile(self, key: Key) -> Executable:
        graph, backend = self.graph(key[0]), get_backend(self.device)
        executable: Any = backend.compile(graph, key[1], self.weights, self.precision)
        self._has_plans = True
        if self._store:
            self._store.save(name := self._store.name("one", key), executable.image)
            self._saved_names.add(name)
        return executable  # type: ignore[no-any-return]


class _Borrowed:
    """A size on a plan for many, until it has earned its own.

    It goes by estimated cycles and not by the clock, so that the same calls give the same bits.
    """

    def __init__(self, planner: weakref.ref[Planner], key: Key, program: Program) -> None:
        self._planner, self._key, self._program = planner, key, program
        self.arena_bytes, self._calls, self._in_a_row = program.arena_bytes, 0, 0
        planning = PLANNING_CYCLES * program.step_count / max(program.cycles, 1)
        self._enough_in_a_row, self._enough = max(planning / 2, LEAST_RUN), LONG_USE * planning

    def run(self, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> Sequence[Array]:
        if planner := self._planner():
            self._in_a_row = self._in_a_row + 1 if planner._latest == id(self) else 1
            self._calls, planner._latest = self._calls + 1, id(self)
            if self._in_a_row > self._enough_in_a_row or self._calls > max(self._enough, LEAST_RUN):
                return planner.expect(*self._key).run(inputs, out)
        return self._program.run(inputs, out)
