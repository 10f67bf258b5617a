"""Tracing a module for `from_torch`, with as many of its inputs' sizes free as it allows."""

import contextlib
import logging
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.fx.experimental import _config as shape_settings
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.printers import PythonPrinter

from cenote.errors import ArgumentError, UnsupportedError
from cenote.frontends.torch import reading
from cenote.frontends.torch.reading import example
from cenote.frontends.torch.source import Trace, is_batched
from cenote.frontends.torch.spellings import export_decompositions
from cenote.frontends.torch.tensors import array_of, tensor_of
from cenote.spec import Array, Shape, Spec

aten = torch.ops.aten


@contextlib.contextmanager
def evaluating(module: Any) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in module.modules()]
    try:
        module.eval()
        with torch.no_grad():
            yield
    finally:
        for layer, training in modes:
            layer.training = training


def call(module: Any, inputs: Sequence[Any], problem: str, fix: str) -> Any:
    try:
        return module(*inputs)
    except (RuntimeError, TypeError, ValueError, LookupError, AssertionError) as error:
        given = ", ".join(f"{x.dtype}{list(x.shape)}" for x in inputs)
        raise ArgumentError(f"{problem}, {given}: {error}; {fix}") from error


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """A failed attempt is followed by another, so its complaints are of no use."""
    level = logging.root.manager.disable
    with warnings.catch_warnings(), contextlib.redirect_stderr(None):
        warnings.simplefilter("ignore")
        logging.disable(logging.ERROR)
        try:
            yield
        finally:
            logging.disable(level)


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """The module with plain tensors in and out."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Any) -> list[Any]:
        return tensors_in(self.module(*inputs))


def tensors_in(result: Any) -> list[Any]:
    return [y for y in tree_leaves(result) if torch.is_tensor(y)]


def _place(tensor: Any) -> object:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


class Tracer:
    """Every trace gets the weights as they were when this was made."""

    def __init__(self, module: Any, examples: Sequence[Any]) -> None:
        self._flat, self._examples = _Flat(module), [array_of(x).copy() for x in examples]
        self._places = self._weight_places()
        self._copies: dict[object, tuple[Any, Array]] = {}
        for tensor in (*module.parameters(), *module.buffers()):
            self._copy(tensor)

    def _weight_places(self) -> list[object]:
        return list(map(_place, (*self._flat.parameters(), *self._flat.buffers())))

    def _copy(self, tensor: Any) -> Array:
        if (key := _place(tensor)) not in self._copies:  # the tensor keeps its place taken
            self._copies[key] = tensor.detach(), array_of(tensor).copy()
        return self._copies[key][1]

    def takes(self, shapes: Sequence[Shape]) -> bool:
        try:
            with evaluating(self._flat):
                self._flat(*self._inputs(shapes))
        except Exception:  # whatever the module raises
            return False
        return True

    def trace(self, shapes: Sequence[Shape]) -> list[Trace]:
        shapes = [tuple(map(int, shape)) for shape in shapes]
        if self._weight_places() != self._places:
            raise ArgumentError(
                f"inputs of shape {', '.join(map(str, shapes))} need the module traced again, but "
                "its weights have been replaced since; call from_torch again"
            )
        with evaluating(self._flat):
            inputs = self._inputs(shapes)
            call(self._flat, inputs, "the module fails on the input", "pass sizes that it takes")
            traces = self._with_free_sizes(shapes) if all(map(all, shapes)) else []
            if not traces or not traces[0].serves(shapes):
                traces.append(self._with_fixed_sizes(inputs))
        return traces

    def _inputs(self, shapes: Sequence[Shape]) -> tuple[Any, ...]:
        return tuple(map(tensor_of, map(np.resize, self._examples, shapes)))

    def _with_free_sizes(self, shapes: Sequence[Shape]) -> list[Trace]:
        specs = list(map(Spec.of, self._examples))
        # PyTorch takes a size of 1 to be fixed.
        shapes = [
            (max(shape[0], 2), *shape[1:]) if is_batched(spec, specs) else shape
            for shape, spec in zip(shapes, specs, strict=True)
        ]
        free = tuple(
            {
                axis: torch.export.Dim.AUTO
                for axis, size in enumerate(shape)
                if size > 1 and (axis != 1 or len(shape) < 4)
            }
            for shape in shapes
        )
        try:
            return [self._read(_export(self._flat, self._inputs(shapes), (free,)))]
        except Exception:  # PyTorch raises all kinds; with fixed sizes the cause shows, if it lasts
            return []

    def _with_fixed_sizes(self, inputs: tuple[Any, ...]) -> Trace:
        try:
            exported = _export(self._flat, inputs)
        except Exception:  # as for TorchScript, and for code that reads a tensor's values
            exported = _export_as_run(self._flat, inputs)
        return self._read(exported)

    def _read(self, exported: Any) -> Trace:
        graph, stored = exported.graph, {**exported.state_dict, **exported.constants}
        places = zip(
            graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs, strict=True
        )
        tensors = {node: stored.get(spec.target) for node, spec in places}
        inputs = [node for node, tensor in tensors.items() if tensor is None]
        known = {node: self._copy(tensor) for node, tensor in tensors.items() if tensor is not None}
        results = graph.output_node().args[0]
        outputs = results[len(results) - len(exported.graph_signature.user_outputs) :]
        nodes = _needed(graph, outputs)
        for node in nodes:
            if not reading.is_known_op(node):
                known |= _folded(node, known)
        nodes = [node for node in _needed(graph, outputs, known) if node.op == "call_function"]
        _require_known(nodes)
        program = reading.program_of([*known, *inputs], nodes, outputs)
        return Trace(program, list(known.values()), *_conditions(inputs, nodes))


def _export(module: Any, inputs: tuple[Any, ...], free: Any = None) -> Any:
    # Or each stride adds a guard that some size is not 1.
    with _quietly(), shape_settings.patch(backed_size_oblivious=True):
        exported = torch.export.export(module, inputs, dynamic_shapes=free)
        exported = exported.run_decompositions(export_decompositions())
    if exported.graph.find_nodes(op="call_function", target=aten._local_scalar_dense.default):
        raise UnsupportedError("from_torch: the module reads a tensor's value")
    return exported


def _export_as_run(module: Any, inputs: tuple[Any, ...]) -> Any:
    """Records what one real run does, and exports that."""
    try:
        with _quietly():
            run = make_fx(lambda *xs: module(*xs), _error_on_data_dependent_ops=False)(*inputs)
        reads = run.graph.find_nodes(op="call_function", target=aten._local_scalar_dense.default)
        run.graph.eliminate_dead_code()
        run.recompile()
        exported = _export(run, inputs)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise UnsupportedError(
            f"from_torch: PyTorch cannot trace this module ({reason}); replace the layer that it "
            "names, or use torch.compile(module, backend='cenote')"
        ) from error
    if reads:
        warnings.warn(
            "from_torch: the module reads a tensor's value in Python, and the model keeps to what "
            "it was for the example; torch.compile(module, backend='cenote') follows the data",
            stacklevel=2,
        )
    return exported


def _needed(graph: Any, outputs: Sequence[Node], known: Any = ()) -> list[Node]:
    found = set(outputs)
    for node in reversed(graph.nodes):
        if node in found and node not in known:
            found.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in found and node not in known]


def _folded(node: Node, known: dict[Node, Array]) -> dict[Node, Array]:
    """An op that cenote lacks does no harm where PyTorch can compute it now, from the weights."""
    steps, values = _needed(node.graph, [node], known), dict[Node, Any]()
    if any(
        step.op != "call_function"
        or torch.Tag.nondeterministic_seeded in getattr(step.target, "tags", ())
        for step in steps
    ):
        return {}
    for step in steps:
        arguments, options = torch.fx.node.map_arg(
            (step.args, step.kwargs), lambda x: tensor_of(known[x]) if x in known else values[x]
        )
        values[step] = step.target(*arguments, **options)
    result = values[node]
    return {node: array_of(result)} if torch.is_tensor(result) and not result.is_complex() else {}


def _require_known(nodes: Sequence[Node]) -> None:
    lacking = [node for node in nodes if not reading.is_known_op(node)]
    layers = {reading.op_name(node): reading.layer_of(node) for node in reversed(lacking)}
    lines = [
        f"  {name}, in {layers[name]}" + f" and {count - 1} more places" * (count > 1)
        for name, count in Counter(map(reading.op_name, lacking)).items()
    ]
    if lines:
        fix = "Replace them, or use torch.compile(module, backend='cenote'), which leaves them be."
        raise UnsupportedError("\n".join(["from_torch: cenote lacks these ops:", *lines, fix]))


def _conditions(
    inputs: Sequence[Node], nodes: Sequence[Node]
) -> tuple[dict[str, tuple[int, int]], list[str]]:
    """A name for each of the inputs' sizes, and what the trace assumed of them."""
    symbols: dict[str, tuple[int, int]] = {}
    conditions, known, text = [], None, PythonPrinter().doprint
    for index, node in enumerate(inputs):
        for axis, size in enumerate(example(node).shape):
            name = f"size{index}_{axis}"
            if isinstance(size, torch.SymInt):
                known, size = size.node.shape_env, size.node.expr
                symbols |= {str(size): (index, axis)} if size.is_symbol else {}
            symbols[name] = index, axis
            conditions.append(f"{name} == {text(size)}")
    if known:  # a guard may name a size that has since been fixed, or found to equal another
        conditions += [text(known.replace(guard.expr)) for guard in known.guards]
    for node in nodes:  # a squeeze that found no axis of size 1 must not find one later
        if reading.op_name(node) == "aten.squeeze":
            before, after = example(node.args[0]).shape, example(node).shape
            dims = np.ravel(node.args[1]) if node.args[1:] else range(len(before))
            kept = [before[dim] for dim in dims if len(after) > len(before) - len(dims)]
            conditions += [f"{text(n.node.expr)} != 1" for n in kept if not isinstance(n, int)]
    return symbols, conditions
