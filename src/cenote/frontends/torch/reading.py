"""From the nodes of an FX graph of ATen ops to a `Program`."""

import functools
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from cenote.backends import get_backend, registry
from cenote.errors import ArgumentError, UnsupportedError
from cenote.frontends.torch.converters import CONVERTERS
from cenote.frontends.torch.program import ARITHMETIC, SIZES, Instruction, Program, Slot
from cenote.graph import Graph, Input
from cenote.ops import Term
from cenote.passes.expansion import expand
from cenote.spec import ALL_DTYPES, DType, Spec

_NOT_THESE = "cenote lacks it with these arguments"
SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
# Layouts are cenote's to choose, and each result's dtype is in the graph already.
UNUSED_OPTIONS = {"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"}


@functools.cache
def dtype_of(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in ALL_DTYPES:
        raise UnsupportedError(f"cenote has no {name}")
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    return np.dtype(name)


def example(node: Node) -> Any:
    """The stand-in that PyTorch traced with: a fake tensor, a symbolic number, or several."""
    return node.meta.get("val")


def number(value: Any) -> Any:
    """A symbolic number's value in the example. Reading it so adds no guard."""
    return value.node.hint if isinstance(value, SYMBOLS) else value


def spec_of(tensor: Any) -> Spec:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        raise UnsupportedError("cenote takes dense tensors on the CPU")
    if free_unbacked_symbols(tensor):
        raise UnsupportedError("its shape depends on the data")
    return Spec(tuple(map(number, tensor.shape)), dtype_of(tensor.dtype))


def converter_name(target: Any) -> str | None:
    if not isinstance(target, torch._ops.OpOverload):
        return None
    overload = str(target).removeprefix("aten.").removeprefix("prims.")
    return next((n for n in (overload, overload.rpartition(".")[0]) if n in CONVERTERS), None)


def op_name(node: Node) -> str:
    return str(getattr(node.target, "overloadpacket", getattr(node.target, "__name__", "")))


def is_arithmetic(node: Node) -> bool:
    return op_name(node) in ARITHMETIC and node.target is not operator.getitem


def is_size(node: Node) -> bool:
    return op_name(node).removeprefix("aten.") in SIZES


def is_known_op(node: Node) -> bool:
    others = op_name(node) in ARITHMETIC or is_size(node)
    return node.op != "call_function" or converter_name(node.target) is not None or others


def layer_of(node: Node) -> str:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path, kind = next(reversed(stack.values()), ("", ""))
    # Both tracers start the path with their own name for the whole module.
    path = re.sub(r"\._modules\['(\w+)'\]", r".\1", path).partition(".")[2]
    kind = getattr(kind, "__name__", str(kind)).rpartition(".")[2]
    return f"{path} ({kind})" if path else f"{kind or 'the'} module's forward"


def instruction_of(node: Node, slots: Mapping[Node, Slot]) -> Instruction:
    def plain(argument: Any) -> Any:
        if isinstance(argument, Node):
            return slots[argument]
        if isinstance(argument, list | tuple):
            return list(map(plain, argument))
        return dtype_of(argument) if isinstance(argument, torch.dtype) else argument

    if (name := converter_name(node.target)) is None:
        name = op_name(node).removeprefix("aten.")
        return Instruction(name, plain(node.args), {}, (), layer_of(node))
    results = example(node) if isinstance(example(node), list | tuple) else [example(node)]
    dtypes = tuple(None if y is None else dtype_of(y.dtype) for y in results)
    options = {k: plain(v) for k, v in node.kwargs.items() if k not in UNUSED_OPTIONS}
    return Instruction(name, plain(node.args), options, dtypes, layer_of(node))


def program_of(inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node]) -> Program:
    slots = {node: Slot(index) for index, node in enumerate((*inputs, *nodes))}
    return Program([instruction_of(node, slots) for node in nodes], [slots[y] for y in outputs])


def _stand_in(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return Input(spec_of(value))
    if isinstance(value, SYMBOLS) and number(value) is None:
        raise UnsupportedError("an argument depends on the data")
    return number(value)


def why_lacking(node: Node) -> str | None:
    """Converts the node alone, at the example's sizes. None if that gives what PyTorch expects."""
    if converter_name(node.target) is None:
        return "cenote lacks it"
    inputs = node.all_input_nodes
    try:
        (result,) = program_of(inputs, [node], [node]).run([_stand_in(example(x)) for x in inputs])
        one = isinstance(result, Term)
        pairs = zip([result], [example(node)]) if one else zip(result, example(node))  # noqa: B905
        terms = {term: spec_of(wanted) for term, wanted in pairs if term and wanted is not None}
        # The statistics that batch norm leaves out in eval mode are empty, or not, by version.
        if any(term.spec != spec for term, spec in terms.items() if term.spec.size):
            return _NOT_THESE
        get_backend("cpu")
        graph = expand(Graph([], list(terms)), lambda part: not registry.lacking("cpu", part))
        missing = [pair for part in graph.nodes for pair in registry.lacking("cpu", part)]
        return f"cenote lacks it for {missing[0][1].name}" if missing else None
    except UnsupportedError as error:
        return str(error).rpartition(": ")[2]
    except ArgumentError:
        return _NOT_THESE
