"""What lowering is on every device: each node in turn becomes calls on views."""

from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

from cenote.backends import registry
from cenote.backends.buffers import View
from cenote.backends.placement import choose_homes
from cenote.graph import Constant, Graph, Node, Value
from cenote.ops import Op
from cenote.ops.fused import Formula, parts_of

Call = TypeVar("Call")


class NodeLoop(Generic[Call]):
    """A device's rules add to `calls`. `steps` says which of them each node made."""

    family: ClassVar[str]
    calls: list[Call]

    def __init__(self, graph: Graph, ports: Sequence[View] = ()) -> None:
        """`ports` are where the inputs and then the outputs lie, if not in dense arrays."""
        ports = ports or [View.new(value.spec) for value in (*graph.inputs, *graph.outputs)]
        self.inputs, self.outputs = ports[: len(graph.inputs)], ports[len(graph.inputs) :]
        self.steps: list[tuple[Node, range]] = []
        self._views: dict[Value, View] = dict(zip(graph.inputs, self.inputs, strict=True))
        self._homes = choose_homes(graph, self.outputs)

    def _lower(self, graph: Graph) -> None:
        for node in graph.nodes:
            first = len(self.calls)
            if any(value.spec.size for value in node.outputs):
                self._apply_rule(parts_of(node.op, node.inputs).head, node)
            else:
                self._views.update({value: View.new(value.spec) for value in node.outputs})
            for value in node.outputs:
                if value in self._homes:
                    self.copy(self._views[value], self._homes[value])
            self.steps.append((node, range(first, len(self.calls))))
        # What is left are outputs that repeat an input, a constant or another output.
        for value, output in zip(graph.outputs, self.outputs, strict=True):
            if self._homes.get(value) is not output:
                self.copy(self.view(value), output)

    def _apply_rule(self, op: Op, node: Node) -> None:
        dtype = node.outputs[0].dtype if isinstance(op, Formula) else node.inputs[0].dtype
        registry.find_kernel(self.family, op, dtype)(self, node)

    def _constant(self, value: Constant) -> View:
        raise NotImplementedError

    def copy(self, source: View, target: View) -> None:
        """Copy, with broadcasting, unless the two are the same memory."""
        raise NotImplementedError

    def view(self, value: Value) -> View:
        """The value as it lies, with any strides."""
        if isinstance(value, Constant) and value not in self._views:
            self._views[value] = self._constant(value)
        return self._views[value]

    def bind(self, value: Value, view: View) -> None:
        """Say that a result lies in memory that exists already."""
        self._views[value] = view

    def home(self, value: Value) -> View | None:
        """Where the value must end up, with any strides, if that is settled."""
        return self._homes.get(value)
