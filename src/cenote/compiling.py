"""`cenote.compile`: from Python code on tensors to a `Model`."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from cenote.errors import ArgumentError, CenoteError
from cenote.graph import Constant, Graph, Input, Port, numbered
from cenote.nn.module import Module
from cenote.runtime.model import Model, planner_of
from cenote.sizes import any_free
from cenote.spec import Spec
from cenote.tensor.tracing import Tracer, example_spec

_SPATIAL_NAMES = {3: ("length",), 4: ("height", "width"), 5: ("depth", "height", "width")}


def compile(
    module: Module | Callable[..., Any],
    example: Any,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "float32",
) -> Model:
    """Compile a module, or a function of tensors, for inference.

    `example` is an input, or a tuple of them; only shapes and dtypes are used. The model has the
    weights as they are now, in eval mode. It takes any batch size, and other spatial sizes where
    the code does. The last axis stays as in the example.
    """
    examples = example if isinstance(example, tuple) else (example,)
    source = module_source(module, examples)
    model = Model(source, device, threads, precision)
    planner_of(model).prepare(model.threads, source.example)
    return model


def module_source(
    module: Module | Callable[..., Any],
    examples: Sequence[Any],
    *,
    metadata: Mapping[str, str] | None = None,
    copy: bool = True,
) -> ModuleSource:
    """A source for `examples`, arrays or specs. Without `copy`, the module must never change."""
    if not callable(module) or isinstance(module, type | Model) or hasattr(module, "_parameters"):
        raise ArgumentError(
            f"compile: module is a {type(module).__name__}; pass a cenote.nn.Module or a function "
            "of tensors. cenote.load takes files and names, and cenote.from_torch PyTorch's modules"
        )
    specs = tuple(example_spec(x, "compile: example") for x in examples)
    if copy and isinstance(module, Module):
        try:
            module = deepcopy(module)
        except TypeError as error:
            raise ArgumentError(
                f"compile: the module cannot be copied ({error}); "
                "pass a function that calls it, such as lambda x: module(x)"
            ) from error
    return ModuleSource(module, specs, dict(metadata or {}))


class ModuleSource:
    """Traces its code again for each input shape."""

    def __init__(
        self, function: Callable[..., Any], example: tuple[Spec, ...], metadata: dict[str, str]
    ) -> None:
        self.example, self.metadata, self._function = example, metadata, function
        _require_arity(function, len(example))
        self.inputs = list(map(_port, numbered("input", len(example)), example))
        if isinstance(function, Module):
            paths = {id(layer): path for path, layer in function.named_modules()}
            self._tracer = Tracer(function.state_dict().values(), paths)
        else:
            self._tracer = Tracer((), {})
        self._example_graph = self._trace(example)
        self.output_names = numbered("output", len(self._example_graph.outputs))

    def __reduce__(self) -> tuple[object, ...]:
        arguments = self._function, self.example, self.metadata
        # A module is this source's own copy, but a function's tensors may have trained since.
        if not isinstance(self._function, Module):
            then, now = map(
                _constants, (self._example_graph, ModuleSource(*arguments)._example_graph)
            )
            if then != now:
                raise ArgumentError(
                    "the model cannot be pickled: it was compiled from a function whose tensors "
                    "have changed since; compile it again, or compile an nn.Module"
                )
        return ModuleSource, arguments

    def graph(self, specs: Sequence[Spec]) -> Graph:
        if not any(any_free(x.shape) for x in specs) and tuple(specs) == self.example:
            return self._example_graph
        try:
            return self._trace(specs)
        except CenoteError as error:
            given, known = (", ".join(map(str, part)) for part in (specs, self.example))
            raise type(error)(f"the model takes {known}, but not {given}: {error}") from error

    def save(self, path: str | os.PathLike[str], more: Mapping[str, str] | None = None) -> None:
        from cenote.frontends.onnx import write
        from cenote.frontends.onnx.export import export

        write(*export(self, more), path)

    def _trace(self, specs: Sequence[Spec]) -> Graph:
        inputs = [Input(spec, port.name) for spec, port in zip(specs, self.inputs, strict=True)]
        return self._tracer.trace(self._function, inputs)


def _constants(graph: Graph) -> list[bytes]:
    values = (x for node in graph.nodes for x in node.inputs)
    return [x.array().tobytes() for x in values if isinstance(x, Constant)]


def _require_arity(function: Callable[..., Any], count: int) -> None:
    try:
        signature = inspect.signature(getattr(function, "forward", function))
        signature.bind(*range(count))
    except TypeError as error:
        raise ArgumentError(
            f"compile: example holds {count} inputs, which the code does not take ({error}); "
            "pass an array such as np.zeros(shape, 'float32'), or a tuple of one for each input"
        ) from None


def _port(name: str, spec: Spec) -> Port:
    if spec.ndim < 2:
        return Port(name, ("batch",) * spec.ndim, spec.dtype)
    middle = _SPATIAL_NAMES.get(spec.ndim) or [f"size{axis}" for axis in range(1, spec.ndim - 1)]
    own = "" if name == "input" else f"{name}_"  # in ONNX, sizes of one name must be equal
    return Port(name, (f"{own}batch", *(own + n for n in middle), spec.shape[-1]), spec.dtype)
