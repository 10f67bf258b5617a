"""The plans of one network on one device."""

import os
import weakref
from collections.abc import Sequence
from typing import Any

from cenote.backends import WeightStore, get_backend
from cenote.errors import ArgumentError
from cenote.graph import Graph, Savable
from cenote.runtime.arrays import as_host_array, dense
from cenote.runtime.plan import Plan
from cenote.spec import Array, Spec
from cenote.support.locks import Lock
from cenote.support.lru import Lru

# A plan holds no weights and no activations of its own, so this bounds mostly Python objects.
MAX_PLANS = 64


class Planner:
    """Makes a plan for each set of input shapes, and keeps them. A pickle holds no plans."""

    def __init__(self, source: Savable, device: str, precision: str = "float32") -> None:
        self.source, self.device, self.precision = source, device, precision
        self.identity = os.urandom(16).hex()  # shared by its pickles, for workers to know it by
        self.why_fixed = ""  # for whoever gives a size that an input does not take
        self.weights: WeightStore = weakref.WeakValueDictionary()
        self.plans: Lru[tuple[tuple[Spec, ...], int], Plan] = Lru(MAX_PLANS)
        self._planning = Lock()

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

    def plan(self, specs: tuple[Spec, ...], threads: int) -> Plan:
        key = specs, threads
        if plan := self.plans.get(key):
            return plan
        with self._planning:
            return self.plans.get(key) or self.plans.put(key, self._compile(specs, threads))

    def prepare(self, threads: int) -> None:
        """Plan for the source's example, if it has one."""
        if self.source.example is not None:
            self.plan(tuple(self.source.example), threads)

    def plan_for(self, inputs: Sequence[Any], threads: int) -> Plan:
        return self.plan(tuple(map(Spec.of, self.arrays(inputs))), threads)

    def run(self, inputs: Sequence[Any], threads: int) -> Sequence[Array]:
        arrays = self.arrays(inputs)
        plan = self.plan(tuple([Spec(x.shape, x.dtype) for x in arrays]), threads)
        return plan._executable.run(arrays)

    def _compile(self, specs: tuple[Spec, ...], threads: int) -> Plan:
        graph, backend = self.graph(specs), get_backend(self.device)
        return Plan(specs, backend.compile(graph, threads, self.weights, self.precision))
