"""`Model`: a network that is ready to run."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from cenote.backends.devices import check_placement
from cenote.errors import ArgumentError
from cenote.ports import Port
from cenote.runtime.outputs import output_ports
from cenote.runtime.plan import Plan
from cenote.runtime.planner import Planner
from cenote.runtime.stages import planner_for
from cenote.settings import check_threads, get_threads
from cenote.spec import Array
from cenote.support.locks import cached_property

if TYPE_CHECKING:  # running a saved plan imports no graph
    from cenote.graph import Savable


class Model:
    """A compiled network, from `cenote.compile` or `cenote.load`.

    It plans once for each input shape that it meets, and is safe to call from several threads.
    A pickle holds the network and its weights, and compiles at its first call, wherever that is.
    """

    def __init__(
        self,
        source: Savable,
        device: str = "cpu",
        threads: int | None = None,
        precision: str = "float32",
    ) -> None:
        if not hasattr(source, "example"):
            raise ArgumentError(
                f"Model: source is a {type(source).__name__}; "
                "get a Model from cenote.load or cenote.compile"
            )
        check_placement(device, threads, precision)
        self._planner = planner_for(source, device, precision)
        self._threads = None if threads is None else check_threads(threads)
        self._planner.prepare(self.threads)

    @property
    def device(self) -> str:
        """Where it runs."""
        return self._planner.device

    @property
    def precision(self) -> str:
        """The float type that it was asked to compute in."""
        return self._planner.precision

    @property
    def threads(self) -> int:
        """How many CPU threads a call uses: its own number, or else `cenote.get_threads()`."""
        return self._threads or get_threads()

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Each input's name, shape and dtype. A size given as text may differ between calls."""
        return tuple(self._planner.source.inputs)

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        """Each output's name, shape and dtype. A size given as text may differ between calls."""
        return output_ports(self._planner.source)

    @property
    def output_names(self) -> tuple[str, ...]:
        """The outputs' names, in the order that a call returns them."""
        return tuple(self._planner.source.output_names)

    @property
    def metadata(self) -> Mapping[str, str]:
        """Text that travels with the model, such as its preprocessing and labels."""
        return MappingProxyType(self._planner.source.metadata)

    def __call__(self, *inputs: Any) -> Any:
        """The output as a NumPy array, or a tuple of them if there are several."""
        outputs = self._planner.run(inputs, self.threads)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Inputs by name in, outputs by name out."""
        names = [port.name for port in self._planner.source.inputs]
        if not isinstance(inputs, Mapping) or set(inputs) != set(names):
            given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            raise ArgumentError(f"run: inputs is {given}; pass a dict with the keys {names}")
        outputs = self._planner.run([inputs[name] for name in names], self.threads)
        return dict(zip(self._planner.source.output_names, outputs, strict=True))

    def plan_for(self, *inputs: Any) -> Plan:
        """The plan that these inputs get, to print or to profile."""
        return self._planner.plan_for(inputs, self.threads)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        labels: Sequence[str] | None = None,
        preprocessing: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the model as an ONNX file. An interrupted save leaves the old file whole.

        `labels` names the classes, and `preprocessing` has any of `mean`, `std`, `crop_pct`,
        `interpolation` and `input_size`. With them, `cenote classify` needs only the file.
        """
        from cenote.runtime.preprocessing import described

        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"save: path is a {type(path).__name__}; pass a file name")
        self._planner.source.save(path, described(labels, preprocessing))

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
        free: bool = False,
        sizes: Sequence[Sequence[int]] | None = None,
        target: str | None = None,
        cpu: str | Sequence[str] | None = None,
        threads: int | Sequence[int] | None = None,
    ) -> None:
        """Write `path`.h and `path`.o, which run the model in a C program with no Python.

        `shapes` fixes inputs' free sizes, by name; a free batch is otherwise 1. With `free`, the
        object takes other sizes too, and surely those in `sizes`. `target` is a system, such as
        "android-arm64". `cpu` and `threads` say which processors and thread counts get a plan.
        """
        from cenote.runtime.exporting import export

        export(
            self._planner.source, path, self.precision, shapes, free, sizes, target, cpu, threads
        )

    def __repr__(self) -> str:
        inputs = ", ".join(map(str, self.inputs))
        return f"<Model ({inputs}) -> {', '.join(self.output_names)} on {self.device}>"


def planner_of(model: Model) -> Planner:
    """The way into a model for the rest of cenote."""
    return model._planner


def outputs_of(model: Model, inputs: Sequence[Any]) -> Sequence[Array]:
    """As a call gives them, but a sequence even if there is only one."""
    return model._planner.run(inputs, model.threads)


def for_tasks(model: Model) -> Model:
    """A twin with the same plans and weights, for tasks that run side by side."""
    twin = copy.copy(model)
    twin._threads = model._threads or 1
    return twin


def own_threads(model: Model) -> int | None:
    """The number of threads that the model was given, if any."""
    return model._threads
