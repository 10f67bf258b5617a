"""From a graph to kernel calls on views. The rules for each op are in `kernels`.

Reshape, transpose, slice and broadcast only make views. A rule says what layout it can read
(`view`, `rows` or `dense`), and gets a copy only if the value is not laid out that way already.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from cenote.backends import registry
from cenote.backends.buffers import View, dense_strides
from cenote.backends.cpu.kernel import Argument, Call, Kernel, Subplan
from cenote.backends.cpu.kernels.copying import copy
from cenote.backends.cpu.program import plan_arena, run_now
from cenote.backends.cpu.target import Target
from cenote.backends.placement import choose_homes
from cenote.backends.protocol import WeightStore
from cenote.graph import Constant, Graph, Node, Value
from cenote.native import pool
from cenote.ops import Op
from cenote.ops.fused import Formula, Fused
from cenote.spec import Array, DType, Shape, Spec
from cenote.support import spilling

Rule = TypeVar("Rule", bound=Callable[["Lowering", Node], None])


def lowers(*ops: type[Op], dtypes: Iterable[str]) -> Callable[[Rule], Rule]:
    """A decorator: `rule(lowering, node)` runs these ops when their first operand has a dtype."""
    return registry.register("cpu", *ops, dtypes=dtypes)


class OwnOp(Op):
    """An op that this backend makes for itself, and that therefore is in no registry."""

    def lower(self, lowering: Lowering, node: Node) -> None:
        raise NotImplementedError


class HostCall(NamedTuple):
    """An op that runs on its NumPy reference, between native calls. The views are dense."""

    op: Op
    inputs: list[View]
    outputs: list[View]

    @property
    def views(self) -> list[View]:
        return [*self.inputs, *self.outputs]


class Lowering:
    def __init__(
        self,
        graph: Graph,
        target: Target,
        threads: int,
        weights: WeightStore,
        precision: str,
        ports: Sequence[View] = (),
    ) -> None:
        """`ports` are where the inputs and then the outputs lie, if not in dense arrays."""
        self.target, self.threads, self.precision = target, threads, precision
        self._weights = weights
        self.constants: list[Array] = []  # the store holds only what some plan does
        ports = ports or [View.new(value.spec) for value in (*graph.inputs, *graph.outputs)]
        self.inputs, self.outputs = ports[: len(graph.inputs)], ports[len(graph.inputs) :]
        self._views: dict[Value, View] = dict(zip(graph.inputs, self.inputs, strict=True))
        self._homes = choose_homes(graph, self.outputs)
        self._preparing = False
        self._calls: list[Call | HostCall] = []
        self.steps: list[tuple[Node, list[Call | HostCall]]] = []
        for node in graph.nodes:
            self._lower(node)
        # What is left are outputs that repeat an input, a constant or another output.
        for value, output in zip(graph.outputs, self.outputs, strict=True):
            copy(self, self.view(value), output)
        self.calls = self._calls

    def _lower(self, node: Node) -> None:
        first = len(self._calls)
        if not any(value.spec.size for value in node.outputs):
            self._views.update({value: View.new(value.spec) for value in node.outputs})
        else:
            op = node.op.head if isinstance(node.op, Fused) else node.op
            dtype = node.outputs[0].dtype if isinstance(op, Formula) else node.inputs[0].dtype
            rule = op.lower if isinstance(op, OwnOp) else registry.find_kernel("cpu", op, dtype)
            rule(self, node)
        for value in node.outputs:
            if value in self._homes:
                copy(self, self._views[value], self._homes[value])
        self.steps.append((node, self._calls[first:]))

    # Reading

    def view(self, value: Value) -> View:
        """The value as it lies, with any strides."""
        if isinstance(value, Constant) and value not in self._views:
            self._views[value] = self.stored(value.key, value.array)
        return self._views[value]

    def rows(self, value: Value) -> View:
        """The value with a `pitch`: dense along the last axis, and evenly spaced rows."""
        view = self.view(value)
        return view if view.pitch is not None else self.dense(value)

    def dense(self, value: Value) -> View:
        view = self.view(value)
        if not view.is_dense:
            self._views[value] = self.temporary(value.shape, value.dtype)
            copy(self, view, self._views[value])
        return self._views[value]

    # Writing

    def output(self, value: Value, *, pitched: bool = False) -> View:
        """Where to write a result: dense, or with `pitched` perhaps inside a concatenation."""
        home = self._homes.get(value)
        if home is None or not (home.pitch is not None if pitched else home.is_dense):
            home = View.new(value.spec)
        self._views[value] = home
        return home

    def bind(self, value: Value, view: View) -> None:
        """Say that a result lies in memory that exists already."""
        self._views[value] = view

    def home(self, value: Value) -> View | None:
        """Where the value must end up, with any strides, if that is settled."""
        return self._homes.get(value)

    def named(self, view: View) -> Value:
        """A value for memory that a rule has filled, to hand to another rule."""
        value = Value(view.spec)
        self.bind(value, view)
        return value

    def temporary(self, shape: Shape, dtype: DType, slack: int = 0) -> View:
        """Dense memory in the arena, reserved from the first call that uses it to the last.

        `slack` more elements after it may be read.
        """
        spec = Spec((math.prod(shape) + slack,), dtype)
        flat = View.of(pool.allocate(*spec)) if self._preparing else View.new(spec)
        return flat._replace(shape=shape, strides=dense_strides(shape))

    # Constants

    def table(self, array: Array) -> View:
        """A constant that the rule has worked out, such as offsets or divisors."""
        stored = pool.allocate_constant(array.shape, array.dtype)
        stored[...] = array
        return View.of(stored)

    def stored(self, key: Hashable, make: Callable[[], Array]) -> View:
        """A dense constant that all the model's plans share."""
        array = self._weights.get(key)
        if array is None:
            # A view, because the key may hold the array itself, and the store must let go of it.
            array = self._weights[key] = np.require(make(), requirements=["C", "A"]).view()
        self.constants.append(array)
        return View.of(array)

    def zeros(self, count: int, dtype: DType, zero: int = 0) -> View:
        """At least `count` zeros, or zero points, to stand in for padding."""
        size = 1 << count.bit_length()
        return self.stored(("zeros", size, dtype, zero), lambda: _filled(size, dtype, zero))

    def prepared(
        self, value: Value, form: Hashable, spec: Spec, fill: Callable[[View, View], None]
    ) -> View:
        """`value` rearranged by the calls that `fill(source, destination)` makes.

        For a constant they run now, and once for each `form`; otherwise in every run.
        """
        if not isinstance(value, Constant):
            destination = self.temporary(*spec)
            fill(self.view(value), destination)
            return destination

        def make() -> Array:
            array = pool.allocate_constant(*spec)
            self._preparing = True
            fill(View.of(value.array()), View.of(array))
            self._preparing = False
            if array.nbytes >= spilling.LEAST_ARRAY_BYTES:
                spilling.release()
            return array

        return self.stored((value.key, form, spec), make)

    # Calling

    def call(
        self, kernel: Kernel, units: int, cycles: float, scratch: int = 0, /, **arguments: Argument
    ) -> None:
        """Run `units` units of a kernel, which cost about `cycles` in all.

        Each thread gets `scratch` bytes. The kernel finds each argument as `k[name]`.
        """
        if units == 0:
            return
        assert math.isfinite(cycles)
        call = Call(kernel, units, cycles, scratch, arguments)
        if self._preparing:
            run_now(call, self.target, self.threads)
        else:
            self._calls.append(call)

    def nested(self, graph: Graph, ports: Sequence[View]) -> Subplan:
        """A graph for a kernel to run on its own thread, with the same weights."""
        inner = Lowering(graph, self.target, 1, self._weights, self.precision, ports)
        self.constants += inner.constants
        calls = [call for call in inner.calls if isinstance(call, Call)]
        assert len(calls) == len(inner.calls)
        return Subplan(calls, *plan_arena([call.views for call in calls], ports))

    def call_reference(self, node: Node) -> None:
        inputs = [self.dense(value) for value in node.inputs]
        self._calls.append(HostCall(node.op, inputs, [self.output(y) for y in node.outputs]))


def _filled(size: int, dtype: DType, value: int) -> Array:
    array = pool.allocate_constant((size,), dtype)
    array[...] = value
    return array
