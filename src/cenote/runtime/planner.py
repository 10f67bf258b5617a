"""The plans of one network on one device."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from cenote.backends import Executable, Runnable, WeightStore, get_backend
from cenote.errors import ArgumentError
from cenote.native.program import Loaded
from cenote.native.store import Store
from cenote.runtime.arrays import as_host_array, dense
from cenote.runtime.plan import Plan
from cenote.spec import Array, Spec
from cenote.support.locks import Lock
from cenote.support.lru import Lru

if TYPE_CHECKING:
    from cenote.graph import Graph, Savable

# A plan holds no weights and no activations of its own, so this bounds mostly Python objects.
MAX_PLANS = 64

Key: TypeAlias = tuple[tuple[Spec, ...], int]  # the inputs, and the number of threads


class Planner:
    """Finds a plan for each set of input shapes: in memory, on disk, or by compiling.

    Plans are on disk only for a source with a `fingerprint`. A pickle holds none.
    """

    def __init__(self, source: Savable, device: str, precision: str = "float32") -> None:
        self.source, self.device, self.precision = source, device, precision
        self.identity = os.urandom(16).hex()  # shared by its pickles, for workers to know it by
        self.why_fixed = ""  # for whoever gives a size that an input does not take
        self.weights: WeightStore = weakref.WeakValueDictionary()
        self.plans: Lru[Key, Runnable] = Lru(MAX_PLANS)
        fingerprint = getattr(source, "fingerprint", None) if device == "cpu" else None
        self._store = Store(fingerprint, precision) if fingerprint else None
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

    def prepare(self, threads: int) -> None:
        """Plan now, if the inputs have no free size."""
        example, shapes = self.source.example, [port.shape for port in self.source.inputs]
        if example is not None and shapes == [spec.shape for spec in example]:
            self.expect(example, threads)

    def plan_for(self, inputs: Sequence[Any], threads: int) -> Plan:
        return self.plan(tuple(map(Spec.of, self.arrays(inputs))), threads)

    def run(self, inputs: Sequence[Any], threads: int) -> Sequence[Array]:
        arrays = self.arrays(inputs)
        specs = tuple([Spec(x.shape, x.dtype) for x in arrays])
        return (self.plans.get((specs, threads)) or self.runnable(specs, threads)).run(arrays)

    def runnable(self, specs: tuple[Spec, ...], threads: int) -> Runnable:
        """The quickest way to run these inputs."""
        key = specs, threads
        with self._planning:
            return self.plans.get(key) or self.plans.put(key, self._own(key))

    def expect(self, specs: Sequence[Spec], threads: int) -> None:
        """These inputs will come often, so make a plan for them alone now."""
        self.runnable(tuple(specs), threads)

    def plan(self, specs: tuple[Spec, ...], threads: int) -> Plan:
        """A plan for these inputs alone that knows its steps. They run on it from now on."""
        key = specs, threads
        with self._planning:
            found: Any = self.plans.get(key)
            if not hasattr(found, "time_steps"):
                found = self.plans.put(key, self._compile(key))
            return Plan(specs, found)

    def _own(self, key: Key) -> Runnable:
        image = self._store and self._store.load(self._store.name("one", key))
        return (image and Loaded(image).program()) or self._compile(key)

    def _compile(self, key: Key) -> Executable:
        graph, backend = self.graph(key[0]), get_backend(self.device)
        executable: Any = backend.compile(graph, key[1], self.weights, self.precision)
        if self._store:
            self._store.save(self._store.name("one", key), executable.image)
        return executable  # type: ignore[no-any-return]
