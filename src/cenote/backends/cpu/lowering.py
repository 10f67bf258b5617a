"""From a graph to kernel calls on views. The rules for each op are in `kernels`.

Reshape, transpose, slice and broadcast only make views. A rule says what layout it can read
(`view`, `rows` or `dense`), and gets a copy only if the value is not laid out that way already.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from cenote.backends import registry
from cenote.backends.buffers import Buffer, View, dense_strides
from cenote.backends.cpu import jit, link
from cenote.backends.cpu.calling import Caller
from cenote.backends.cpu.kernel import Call, Subplan
from cenote.backends.cpu.kernels.copying import copy
from cenote.backends.cpu.target import Target, available_targets, runs_here
from cenote.backends.lowering import NodeLoop
from cenote.backends.protocol import WeightStore
from cenote.graph import Constant, Graph, Node, Value
from cenote.native import pool
from cenote.native.image import Image
from cenote.ops import Op
from cenote.sizes import (
    Record,
    hint,
    is_free,
    require,
)
from cenote.spec import INT64, Array, DType, Shape, Spec
from cenote.support import spilling

# How much larger than at first a free size may get, where a constant must be as large as it.
ROOM_TO_GROW = 16

Rule = TypeVar("Rule", bound=Callable[["Lowering", Node], None])


def lowers(*ops: type[Op], dtypes: Iterable[str]) -> Callable[[Rule], Rule]:
    """A decorator: `rule(lowering, node)` runs these ops when their first operand has a dtype."""
    return registry.register("cpu", *ops, dtypes=dtypes)


class OwnOp(Op):
    """An op that this backend makes for itself, and that therefore is in no registry."""

    def lower(self, lowering: Lowering, node: Node) -> None:
        raise NotImplementedError


class Lowering(Caller, NodeLoop[Call]):
    family = "cpu"

    def __init__(
        self,
        graph: Graph,
        target: Target,
        threads: int,
        weights: WeightStore,
        precision: str,
        ports: Sequence[View] = (),
        compiles: bool = False,
    ) -> None:
        """If it `compiles`, other threads start on each kernel as soon as it is chosen."""
        Caller.__init__(self, target, threads)
        NodeLoop.__init__(self, graph, ports)
        self.precision, self._weights, self._compiles = precision, weights, compiles
        self.constants: list[Array] = []  # the store holds only what some plan does
        self._preparing = False
        self._fault_words = Buffer(0)
        self._faults: list[tuple[str, Sequence[int]]] = []
        self._lower(graph)

    def _apply_rule(self, op: Op, node: Node) -> None:
        if isinstance(op, OwnOp):
            op.lower(self, node)
        else:
            super()._apply_rule(op, node)

    def copy(self, source: View, target: View) -> None:
        copy(self, source, target)

    # Reading

    def _constant(self, value: Constant) -> View:
        return self.stored(value.key, value.array)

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
        size = 1 << (hint(count) * (ROOM_TO_GROW if is_free(count) else 1)).bit_length()
        require(count <= size)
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
            self._preparing, target = True, self.target
            if not runs_here(target):  # the layout is settled, and any processor can write it
                self.target = available_targets()[0]
            fill(View.of(value.array()), View.of(array))
            self._preparing, self.target = False, target
            if array.nbytes >= spilling.LEAST_ARRAY_BYTES:
                spilling.release()
            return array

        return self.stored((value.key, form, spec), make)

    # Calling

    def _add(self, call: Call) -> None:
        if self._preparing:
            link.run_now(call, self.target, self.threads)
            return
        self.calls.append(call)
        if self._compiles:
            link.request_kernel(call, self.target)

    def nested(self, graph: Graph, ports: Sequence[View]) -> Subplan:
        """A graph for a kernel to run on its own thread, with the same weights."""
        inner = Lowering(
            graph, self.target, 1, self._weights, self.precision, ports, self._compiles
        )
        self.constants += inner.constants
        assert not inner._faults
        return Subplan(inner.calls, *link.plan_arena(inner.calls, [port.buffer for port in ports]))

    def fault(self, message: str, *numbers: int) -> View:
        """An int64 that is 0. If a kernel leaves another number there, the run raises.

        The `ArgumentError` says `message.format(that_number, *numbers)`.
        """
        self._faults.append((message, numbers))
        self._fault_words.nbytes += INT64.itemsize
        return View(self._fault_words, INT64, (), (), len(self._faults) - 1)

    def image(self, record: Record | None = None, compiler: link.Compiler = jit.request) -> Image:
        ports = link.Ports(self.inputs, self.outputs, self._fault_words, self._faults)
        return link.link(self.calls, ports, self.target, self.threads, record, compiler)


def _filled(size: int, dtype: DType, value: int) -> Array:
    array = pool.allocate_constant((size,), dtype)
    array[...] = value
    return array
