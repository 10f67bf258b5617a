"""A graph is its inputs and outputs; the nodes are whatever lies between them."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

from cenote.graph.printer import format_graph
from cenote.graph.values import Constant, Input, Node, Value, named
from cenote.ops import Term
from cenote.ops.elementwise import Elementwise
from cenote.ops.fused import Formula, Instruction
from cenote.spec import DType, Spec
from cenote.support.locks import cached_property

# Given a node and its rewritten inputs, the values that replace its outputs; None keeps it.
Rule = Callable[[Node, tuple[Value, ...]], Sequence[Term] | None]


class Graph:
    def __init__(self, inputs: Sequence[Input], outputs: Sequence[Term]) -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(value for value in outputs if isinstance(value, Value))
        assert len(self.outputs) == len(outputs)
        found: set[Node] = set()
        pending = list(self.outputs)
        while pending:
            node = pending.pop().node
            if node is not None and node not in found:
                found.add(node)
                pending += node.inputs
        self.nodes = tuple(sorted(found, key=lambda node: node.serial))

    @cached_property
    def users(self) -> dict[Value, list[Node | None]]:
        """The nodes that read each value, once a use; None stands for being an output."""
        users: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                users[value].append(node)
        for value in self.outputs:
            users[value].append(None)
        return users

    def __str__(self) -> str:
        return format_graph(self.inputs, self.nodes, self.outputs)


def trace(function: Callable[..., Sequence[Term]], specs: Sequence[Spec]) -> Graph:
    """The graph of what `function` does to inputs of these specs."""
    inputs = [Input(spec, f"input{index}") for index, spec in enumerate(specs)]
    return Graph(inputs, function(*inputs))


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Rebuild a graph a node at a time. Nodes that nothing reads any more drop out."""
    replaced: dict[Value, Value] = {}
    for node in graph.nodes:
        inputs = tuple(replaced.get(value, value) for value in node.inputs)
        with named(node.name):
            results = rule(node, inputs)
            if results is None and inputs != node.inputs:
                results = node.reading(inputs).outputs
        for old, new in zip(node.outputs, results or (), strict=False):
            assert isinstance(new, Value)
            assert new.spec == old.spec, f"{node.op} was {old.spec} and became {new.spec}"
            replaced[old] = new
    return Graph(graph.inputs, [replaced.get(value, value) for value in graph.outputs])


def operands_of(nodes: Sequence[Node]) -> list[Value]:
    """What these nodes read, other than each other's results."""
    inside = {value for node in nodes for value in node.outputs}
    return list(dict.fromkeys(x for node in nodes for x in node.inputs if x not in inside))


def formula_of(nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]) -> Formula:
    """Elementwise nodes, in order, as one op on `inputs`."""
    numbers = {value: index for index, value in enumerate(inputs)}
    instructions = []
    for node in nodes:
        assert isinstance(node.op, Elementwise)
        instructions.append(Instruction(node.op, tuple(numbers[x] for x in node.inputs)))
        numbers[node.output] = len(numbers)
    return Formula(tuple(instructions), tuple(numbers[value] for value in outputs))


def trace_formula(function: Callable[..., Sequence[Term]], dtypes: Sequence[DType]) -> Formula:
    """One op from a function made of elementwise ops. Pass its numbers in as scalar operands."""
    graph = trace(function, [Spec((), dtype) for dtype in dtypes])
    return formula_of(graph.nodes, graph.inputs, graph.outputs)


@functools.lru_cache(maxsize=256)
def spelled_out(op: Elementwise, dtype: DType) -> tuple[Formula, list[float]]:
    """An activation's `expand` as a formula, and the numbers that it takes after its input."""
    graph = trace(lambda x: op.expand(x) or (), [Spec((), dtype)])
    numbers = [x for x in operands_of(graph.nodes) if isinstance(x, Constant)]
    formula = formula_of(graph.nodes, [*graph.inputs, *numbers], graph.outputs)
    return formula, [number.array().item() for number in numbers]
