"""A PyTorch module's traces as the source of a `Model`. Using them needs no PyTorch."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from cenote.errors import ArgumentError
from cenote.frontends.torch.program import Program
from cenote.frontends.torch.tidying import graph_of
from cenote.graph import Constant, Graph, Input, Port, numbered
from cenote.spec import Array, Shape, Spec

_SPATIAL_NAMES = {3: ("length",), 4: ("height", "width"), 5: ("depth", "height", "width")}
_FUNCTIONS = {"__builtins__": {"abs": abs, "max": max, "min": min, "round": round}, "math": math}


class Trace(NamedTuple):
    """What the module does to inputs whose sizes meet the conditions."""

    program: Program
    """It takes the weights, and then the inputs."""
    weights: Sequence[Array]
    symbols: Mapping[str, tuple[int, int]]
    """The input and the axis that each name in a condition is the size of."""
    conditions: Sequence[str]
    """Python expressions, as PyTorch prints its guards."""

    def serves(self, shapes: Sequence[Shape]) -> bool:
        sizes = {name: shapes[index][axis] for name, (index, axis) in self.symbols.items()}
        try:
            return all(eval(condition, _FUNCTIONS, sizes) for condition in self.conditions)
        except (NameError, ZeroDivisionError):  # a size or a function that only PyTorch knows
            return False


def is_batched(spec: Spec, example: Sequence[Spec]) -> bool:
    return spec.ndim > 0 and spec.shape[:1] == example[0].shape[:1]


class Tracer(Protocol):
    def takes(self, shapes: Sequence[Shape]) -> bool:
        """Whether the module runs on inputs of these shapes."""

    def trace(self, shapes: Sequence[Shape]) -> list[Trace]:
        """New traces, of which the last serves these shapes."""


class TorchSource:
    """For sizes that no trace serves, it asks for another. A pickle leaves the tracer out."""

    def __init__(
        self, tracer: Tracer, example: Sequence[Spec], output_names: Sequence[str]
    ) -> None:
        self._tracer = tracer
        self._traces = tracer.trace([spec.shape for spec in example])
        self.example, self.output_names = example, output_names
        names = numbered("input", len(example))
        self.inputs = [self._port(name, spec) for name, spec in zip(names, example, strict=True)]
        is_image = len(example) == 1 and example[0].ndim == 4 and example[0].shape[1] in (1, 3)
        self.metadata = {"input_size": str(list(example[0].shape[2:]))} if is_image else {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tracer": None}

    def _port(self, name: str, spec: Spec) -> Port:
        own = "" if name == "input" else f"{name}_"
        spatial = dict(enumerate(_SPATIAL_NAMES.get(spec.ndim, ()), 2))
        sizes: list[int | str] = [
            own + spatial.get(axis, f"size{axis}") if self._can_grow(spec, axis) else size
            for axis, size in enumerate(spec.shape)
        ]
        if is_batched(spec, self.example):
            sizes[0] = "batch"
        return Port(name, tuple(sizes), spec.dtype)

    def _can_grow(self, spec: Spec, axis: int) -> bool:
        """Whether it can be doubled, with the same axis of other inputs, or with all like it."""

        def doubled(axes: Sequence[int]) -> list[Shape]:
            return [
                tuple(
                    n * (1 + (i in axes and n == spec.shape[axis])) for i, n in enumerate(x.shape)
                )
                for x in self.example
            ]

        if axis == 0 or (axis == 1 and spec.ndim >= 4) or spec.shape[axis] <= 1:
            return False
        tries = [doubled([axis]), *([doubled(range(2, 5))] if axis >= 2 else [])]
        return any(map(self._traces[0].serves, tries)) or any(map(self._tracer.takes, tries))

    def _trace_for(self, shapes: Sequence[Shape]) -> Trace:
        if found := next((trace for trace in self._traces if trace.serves(shapes)), None):
            return found
        if self._tracer is None:
            raise ArgumentError(
                f"the module was not traced for inputs of shape {', '.join(map(str, shapes))}, "
                "and a pickled model cannot trace it; call the model on them before you pickle it"
            )
        self._traces += self._tracer.trace(shapes)
        return self._traces[-1]

    def graph(self, specs: Sequence[Spec]) -> Graph:
        trace = self._trace_for([spec.shape for spec in specs])
        inputs = [Input(spec, port.name) for spec, port in zip(specs, self.inputs, strict=True)]
        return graph_of(inputs, trace.program.run([*map(Constant, trace.weights), *inputs]))

    def save(self, path: str | os.PathLike[str], more: Mapping[str, str] | None = None) -> None:
        from cenote.frontends.onnx import write
        from cenote.frontends.onnx.export import export

        write(*export(self, more), path)
