"""A run of ATen ops that cenote computes in one call, on PyTorch's tensors."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.weak import WeakTensorKeyDictionary

from cenote.frontends.torch.program import Program
from cenote.frontends.torch.reading import dtype_of, example, number, program_of
from cenote.frontends.torch.tensors import array_of, memory_order, tensor_of
from cenote.frontends.torch.tidying import graph_of
from cenote.frontends.torch.weights import Watch
from cenote.graph import Constant, Graph, Input, Port, Value
from cenote.ops import Order, Term
from cenote.ops.base import inverse
from cenote.ops.movement import Transpose
from cenote.runtime.planner import Planner
from cenote.spec import BOOL, Array, Spec
from cenote.support.lru import Lru

MAX_VARIANTS = 16
# Packing costs about as much as this many calls gain by it. Weights that change sooner, such as a
# teacher's moving average, are read as they lie until they have kept still for as long.
CALLS_A_PACKING = 16

_IN_ORDER = [tuple(range(rank)) for rank in range(65)]


def _is_size(value: Any) -> bool:
    return isinstance(value, torch.SymInt) and statically_known_true(value >= 0)


def _port(node: Node, order: Order) -> Port:
    """A size crosses as the shape of an empty array, so that one plan can serve many."""
    value = example(node)
    shape = (value, 0) if _is_size(value) else [value.shape[axis] for axis in order]
    sizes = [n.node.expr if isinstance(n, torch.SymInt) else n for n in shape]
    named = tuple(str(n) if getattr(n, "free_symbols", None) else int(n) for n in sizes)
    return Port(node.name, named, BOOL if _is_size(value) else dtype_of(value.dtype))


class _Source:
    """The program, for inputs that lie in memory in the given `orders`, or are `known`.

    An output whose order is None lies as its producer leaves it, mostly with channels last.
    """

    metadata: Mapping[str, str] = {}
    example = None

    def __init__(
        self,
        program: Program,
        inputs: Sequence[Node],
        orders: Mapping[int, Order | None],
        known: Mapping[int, Any],
        output_orders: Sequence[Order | None],
    ) -> None:
        self._program, self._orders, self._known = program, orders, known
        self.inputs = [_port(inputs[index], order or ()) for index, order in orders.items()]
        self.output_names = [f"output{index}" for index in range(len(output_orders))]
        self._output_orders = list(output_orders)
        self.restoring: list[Order] = []

    def graph(self, specs: Sequence[Spec]) -> Graph:
        inputs = [Input(spec, port.name) for spec, port in zip(specs, self.inputs, strict=True)]
        values = {
            i: Constant(v) if isinstance(v, np.ndarray) else v for i, v in self._known.items()
        }
        for x, (index, order) in zip(inputs, self._orders.items(), strict=True):
            values[index] = x.shape[0] if order is None else x.transpose(inverse(order))
        nothing = Constant(np.zeros((), BOOL))
        outputs = [
            y if isinstance(y, Term) else nothing.broadcast_to((y, 0))
            for y in self._program.run([values[index] for index in sorted(values)])
        ]
        tidy = graph_of(inputs, outputs).outputs
        if not self.restoring:  # once, since the caller knows of only one order an output
            pairs = zip(tidy, self._output_orders, strict=True)
            self.restoring = [_lying(y) if order is None else inverse(order) for y, order in pairs]
        return Graph(inputs, list(map(Term.transpose, tidy, map(inverse, self.restoring))))


def _lying(value: Value) -> Order:
    """The transpose that the value is, of what was computed."""
    op = value.node.op if value.node else None
    return op.order if isinstance(op, Transpose) else tuple(range(value.ndim))


class _Packing:
    """The plans for one module's weights, while those stay as they are."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self.watch = Watch(weights)
        self.planners: Lru[Any, Planner] = Lru(MAX_VARIANTS)
        self._calls, self._restless = 0, False

    def serves(self, weights: Sequence[Any]) -> bool:
        if self.watch.has_changed(weights):
            self.planners = Lru(MAX_VARIANTS)
            self._calls, self._restless = 0, self._calls < CALLS_A_PACKING
        self._calls += 1
        return not self._restless or self._calls > CALLS_A_PACKING


class Part:
    """`weights` are the inputs that seldom change. `exposed` outputs get eager's strides."""

    __name__ = "cenote"  # for FX

    def __init__(
        self,
        inputs: Sequence[Node],
        nodes: Sequence[Node],
        outputs: Sequence[Node],
        weights: Collection[Node],
        exposed: Collection[Node],
    ) -> None:
        self._program, self._inputs = program_of(inputs, nodes, outputs), inputs
        self._weights = [index for index, x in enumerate(inputs) if x in weights]
        self._others = [index for index, x in enumerate(inputs) if x not in weights]
        self._sizes = {index for index, x in enumerate(inputs) if _is_size(example(x))}
        self._gives_tensor = [isinstance(example(y), torch.Tensor) for y in outputs]
        self._output_orders = [eager_order(y) if y in exposed else None for y in outputs]
        self._planners: Lru[Any, Planner] = Lru(MAX_VARIANTS)
        # By the first weight, since modules of one class share their compiled code.
        self._packings = WeakTensorKeyDictionary()

    def _packing(self, inputs: Sequence[Any]) -> _Packing | None:
        weights = [inputs[index] for index in self._weights]
        if (packing := self._packings.get(weights[0])) is None:
            packing = self._packings[weights[0]] = _Packing(weights)
        return packing if packing.serves(weights) else None

    def __call__(self, *inputs: Any) -> list[Any]:
        packing = self._packing(inputs) if self._weights else None
        arrays, orders, known = [], dict[int, Order | None](), {}
        for index in self._others if packing else range(len(inputs)):
            if isinstance(x := inputs[index], torch.Tensor):
                if (array := array_of(x)).flags.c_contiguous:
                    orders[index] = _IN_ORDER[array.ndim]
                else:
                    order = orders[index] = memory_order(array.shape, array.strides)
                    array = array.transpose(order)
                arrays.append(array)
            elif index in self._sizes:
                orders[index] = None
                arrays.append(np.empty((x, 0), BOOL))
            else:
                known[index] = x
        planners = packing.planners if packing else self._planners
        key = tuple(orders.values()), repr(known)
        if (planner := planners.get(key)) is None:
            known |= dict(zip(self._weights, packing.watch.arrays, strict=True)) if packing else {}
            source: Any = _Source(self._program, self._inputs, orders, known, self._output_orders)
            planner = planners.put(key, Planner(source, "cpu"))
        return self._tensors(planner.run(arrays, torch.get_num_threads()), planner.source)

    def _tensors(self, arrays: Sequence[Array], source: Any) -> list[Any]:
        return [
            tensor_of(array.transpose(order) if order[1:] else array) if is_tensor else len(array)
            for array, order, is_tensor in zip(
                arrays, source.restoring, self._gives_tensor, strict=True
            )
        ]


def eager_order(node: Node) -> Order | None:
    if not isinstance(value := example(node), torch.Tensor):
        return None
    return memory_order(tuple(map(number, value.shape)), tuple(map(number, value.stride())))
