"""`Model`: a network that is ready to run."""

import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from cenote.backends import WeightStore, get_backend
from cenote.backends.registry import require_precision
from cenote.errors import ArgumentError
from cenote.graph import Graph, Port, Source
from cenote.runtime.arrays import as_host_array, dense
from cenote.runtime.plan import Plan
from cenote.settings import check_threads, get_threads
from cenote.spec import Array, Spec

# A plan holds no weights and no activations of its own, so this bounds mostly Python objects.
MAX_PLANS = 32

_planning = threading.RLock()


def _renew_lock() -> None:
    global _planning
    _planning = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Model:
    """A compiled network, from `cenote.compile` or `cenote.load`.

    It plans once for each input shape that it meets, and is safe to call from several threads.
    A pickle holds the network and its weights, and compiles at its first call, wherever that is.
    """

    def __init__(
        self,
        source: Source,
        device: str = "cpu",
        threads: int | None = None,
        precision: str = "float32",
    ) -> None:
        if not hasattr(source, "example"):
            raise ArgumentError(
                f"Model: source is a {type(source).__name__}; "
                "get a Model from cenote.load or cenote.compile"
            )
        get_backend(device)
        require_precision(device, precision)
        self._source, self._device, self._precision = source, device, precision
        self._threads = None if threads is None else check_threads(threads)
        self._identity = os.urandom(16).hex()  # shared by its pickles, for workers to know it by
        self._forget_plans()
        if source.example is not None:
            self._plan(tuple(source.example))

    def _forget_plans(self) -> None:
        self._plans: dict[tuple[tuple[Spec, ...], int], Plan] = {}
        self._weights: WeightStore = weakref.WeakValueDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_plans", "_weights")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_plans()

    def _for_tasks(self) -> "Model":
        """A twin with the same plans and weights, for tasks that run side by side."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _threads=self._threads or 1)
        return twin

    @property
    def device(self) -> str:
        """Where it runs."""
        return self._device

    @property
    def precision(self) -> str:
        """The float type that it was asked to compute in."""
        return self._precision

    @property
    def threads(self) -> int:
        """How many CPU threads a call uses: its own number, or else `cenote.get_threads()`."""
        return self._threads or get_threads()

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Each input's name, shape and dtype. A size given as text may differ between calls."""
        return tuple(self._source.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        """The outputs' names, in the order that a call returns them."""
        return tuple(self._source.output_names)

    @property
    def metadata(self) -> Mapping[str, str]:
        """Text that travels with the model, such as its preprocessing and labels."""
        return MappingProxyType(self._source.metadata)

    def __call__(self, *inputs: Any) -> Any:
        """The output as a NumPy array, or a tuple of them if there are several."""
        outputs = self._execute(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Inputs by name in, outputs by name out."""
        names = [port.name for port in self._source.inputs]
        if not isinstance(inputs, Mapping) or set(inputs) != set(names):
            given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            raise ArgumentError(f"run: inputs is {given}; pass a dict with the keys {names}")
        outputs = self._execute([inputs[name] for name in names])
        return dict(zip(self._source.output_names, outputs, strict=True))

    def plan_for(self, *inputs: Any) -> Plan:
        """The plan that these inputs get, to print or to profile."""
        return self._plan(tuple(map(Spec.of, self._arrays(inputs))))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as an ONNX file. An interrupted save leaves the old file whole."""
        from cenote.frontends.onnx import save

        save(self._source, path)

    def __repr__(self) -> str:
        inputs = ", ".join(map(str, self.inputs))
        return f"<Model ({inputs}) -> {', '.join(self.output_names)} on {self._device}>"

    def _execute(self, inputs: Sequence[Any]) -> Sequence[Array]:
        arrays = self._arrays(inputs)
        plan = self._plan(tuple([Spec(x.shape, x.dtype) for x in arrays]))
        return plan._executable.run(arrays)

    def _check_count(self, inputs: Sequence[Any]) -> None:
        ports = self._source.inputs
        if len(inputs) != len(ports):
            raise ArgumentError(
                f"the model got {len(inputs)} inputs; pass {len(ports)}: "
                + ", ".join(map(str, ports))
            )

    def _arrays(self, inputs: Sequence[Any]) -> list[Array]:
        self._check_count(inputs)
        pairs = zip(inputs, self._source.inputs, strict=True)
        return [dense(as_host_array(x, port.name, self._device)) for x, port in pairs]

    def _graph(self, specs: Sequence[Spec]) -> Graph:
        for port, spec in zip(self._source.inputs, specs, strict=True):
            port._check(spec)
        return self._source.graph(specs)

    def _plan(self, specs: tuple[Spec, ...]) -> Plan:
        key = (specs, self.threads)
        if plan := self._plans.get(key):
            return plan
        with _planning:
            if plan := self._plans.get(key):
                return plan
            graph, backend = self._graph(specs), get_backend(self._device)
            executable = backend.compile(graph, key[1], self._weights, self._precision)
            plan = Plan(graph, executable)
            if len(self._plans) == MAX_PLANS:
                del self._plans[next(iter(self._plans))]
            self._plans[key] = plan
        return plan
