"""A float function between Dequantize and Quantize, run as a model would run it: in integers."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from cenote.backends import Executable
from cenote.errors import ArgumentError
from cenote.graph import Constant, Graph, Input, fold
from cenote.graph.codes import Grid
from cenote.ops.convolution import Conv
from cenote.ops.linear import Linear
from cenote.ops.quantized import Dequantize, Quantize
from cenote.passes.integers import to_integers
from cenote.quant.array import Quantized, grid_of
from cenote.runtime.eager import compile_graph
from cenote.settings import get_threads
from cenote.spec import Array, Spec
from cenote.tensor.core import check_device
from cenote.tensor.dispatch import apply
from cenote.tensor.tracing import Traced, Tracer

_Plans: TypeAlias = dict[Hashable, Executable]

MAX_PLANS = 256
_plans: _Plans = {}
# A layer's plan holds its packed weights, so it lives only as long as they do.
_layer_plans = weakref.WeakKeyDictionary[Quantized, _Plans]()


def stored(codes: Array, grid: Grid) -> Traced:
    """The real numbers of constant codes, in the form in which a layer finds those again."""
    return Traced(fold(Dequantize(), [Constant(codes), *grid.operands])[0])


def integer_graph(
    caller: str, function: Callable[..., Any], operands: Sequence[Quantized], grid: Grid
) -> Graph:
    def between_codes(*codes: Traced) -> Any:
        pairs = zip(codes, operands, strict=True)
        y = function(*(apply(Dequantize(), q, *grid_of(x)) for q, x in pairs))
        return apply(Quantize(), y, *grid)

    inputs = [Input(Spec.of(x.codes)) for x in operands]
    graph = to_integers(Tracer((), {}).trace(between_codes, inputs), float_biases=False)
    layers = (node for node in graph.nodes if isinstance(node.op, Conv | Linear))
    if any(all(x.spec.size for x in (*n.inputs, n.output)) for n in layers):
        raise ArgumentError(
            f"{caller}: with this weight and bias, a sum could pass 32 bits, in steps of x's scale "
            "times weight's; check that bias is finite, or use larger scales"
        )
    return graph


def evaluate(
    caller: str,
    function: Callable[..., Any],
    settings: object,
    operands: Sequence[Quantized],
    grid: Grid,
    device: str | None,
    weight: Quantized | None = None,
) -> Quantized:
    """The repr of `settings`, with `weight`, must tell all else that `function` depends on."""
    device, threads = check_device("cpu" if device is None else device), get_threads()
    numbers = [
        (g.scale.item(), g.zero.item(), g.zero.dtype) for g in (grid, *map(grid_of, operands))
    ]
    key = caller, repr(settings), device, threads, *numbers, *(x.shape for x in operands)
    plans = _plans if weight is None else _layer_plans.setdefault(weight, {})
    if (plan := plans.get(key)) is None:
        plan = compile_graph(integer_graph(caller, function, operands, grid), device, threads)
        if len(plans) >= MAX_PLANS:
            plans.clear()
        plans[key] = plan
    return Quantized._owning(plan.run([x.codes for x in operands])[0], grid)
