"""From a graph to dispatches on views. The rules for each op are in `kernels`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from cenote.backends import registry
from cenote.backends.buffers import Buffer, View, coalesce, dense_strides
from cenote.backends.gpu.bindings import Bindings
from cenote.backends.gpu.device import Device
from cenote.backends.gpu.formulas import Ending
from cenote.backends.gpu.shader import Dispatch, Operand, bindings_of
from cenote.backends.gpu.sizes import free
from cenote.backends.gpu.templates import fill
from cenote.backends.lowering import NodeLoop
from cenote.errors import UnsupportedError
from cenote.graph import Constant, Graph, Node, Value
from cenote.ops import Op
from cenote.ops.fused import IDENTITY, Reduced, parts_of
from cenote.ops.reduction import Reduction
from cenote.spec import FLOAT32, Array, DType, Shape, Spec
from cenote.window import ceil_div

Rule = TypeVar("Rule", bound=Callable[["Lowering", Node], None])

THREADS = 128  # in a workgroup whose invocations work alone
MAX_POSITIONS = 2**31 - 2**24  # so that they fit an i32, with a last workgroup's overhang
# For pacing, in floating-point operations: a turn of a loop on one element, a byte of memory
# traffic, and launching a dispatch.
TURN_WORK, BYTE_WORK, LAUNCH_WORK = 20, 20, 5e6


def lowers(*ops: type[Op], dtypes: Iterable[str]) -> Callable[[Rule], Rule]:
    """A decorator: `rule(lowering, node)` runs these ops when their first operand has a dtype."""
    return registry.register("gpu", *ops, dtypes=dtypes)


@dataclass(eq=False, slots=True, kw_only=True)
class Stored(Buffer):
    """A constant. It is made and uploaded only if a shader reads it, once for each `key`."""

    key: Hashable
    make: Callable[[], Array]


class Check(NamedTuple):
    """Values that are read back with the results, and a function that may raise for them."""

    values: View
    verify: Callable[[Array], object]


def lanes_for(size: int) -> int:
    return 1 if size % 4 else 4


class Lowering(NodeLoop[Dispatch]):
    family = "gpu"

    def __init__(self, graph: Graph, device: Device, precision: str) -> None:
        super().__init__(graph)
        self.device, self.uses_halves = device, precision == "float16"
        self.bindings = Bindings(device.max_binding, self.copy)
        self.checks: list[Check] = []
        self.calls = []
        self.halved: set[Buffer] = set()
        for home in self._homes.values():
            if not any(home.buffer is output.buffer for output in self.outputs):
                self._halve(home)
        self._lower(graph)

    def _halve(self, view: View) -> View:
        if self.uses_halves and view.dtype == FLOAT32 and view.size > 1:
            self.halved.add(view.buffer)
        return view

    # Values

    def _constant(self, value: Constant) -> View:
        return _stored(value.spec, value.key, value.array)

    def output(self, value: Value) -> View:
        """Where to write a result, with any strides."""
        view = self._homes.get(value)
        if view is None:
            view = View.new(value.spec)
            if value.node and not isinstance(value.node.op, Reduction | Reduced):
                self._halve(view)  # a sum may be beyond float16's range
        self._views[value] = view
        return view

    def ending(self, node: Node) -> Ending:
        """What becomes of each result of a layer: its epilogue if it has one, and the store."""
        outputs = [self.output(y) for y in node.outputs]
        op, operands, tail, extras = parts_of(node.op, node.inputs)
        if op is node.op:
            return Ending.into(outputs[0])
        (head,) = op.results([x.spec for x in operands])
        views = [self.view(x).broadcast(head.shape) for x in extras]
        return Ending(tail, head.dtype, views, outputs)

    def temporary(self, shape: Shape, dtype: DType) -> View:
        return View.new(Spec(shape, dtype))

    def table(self, array: Array) -> View:
        """A constant that the rule has worked out, such as positions or divisors."""
        if array.size and (array == array.flat[0]).all():
            return self.number(array.flat[0], array.dtype).broadcast(array.shape)
        return _stored(Spec.of(array), object(), lambda: array)

    def number(self, value: float, dtype: DType) -> View:
        return View.of(np.full((), value, dtype))

    def weights(self, view: View) -> View:
        """`view`, dense. A constant is rearranged once on the host, all else in every run."""
        source = view.buffer
        if not isinstance(source, Stored) or source.array is not None:
            return self.dense(view)

        def make() -> Array:
            cells = np.ascontiguousarray(source.make()).reshape(-1)[view.offset :]
            strides = [stride * cells.itemsize for stride in view.strides]
            return np.lib.stride_tricks.as_strided(cells, view.shape, strides)

        return self._halve(_stored(view.spec, (source.key, *view[1:]), make))

    def dense(self, view: View) -> View:
        if view.is_dense:
            return view
        self.copy(view, copy := View.new(view.spec))
        return copy

    # Dispatching

    def copy(self, source: View, target: View) -> None:
        if not source.same_as(target):
            self.map(Ending(IDENTITY, None, [source.broadcast(target.shape)], [target]))

    def fill(self, value: float, target: View) -> None:
        self.copy(self.number(value, target.dtype), target)

    def map(self, ending: Ending) -> None:
        """Compute a formula of views, an element at a time."""
        if not ending.outputs[0].size:
            return
        label = "map" if ending.formula.instructions else "copy"
        views = coalesce(ending.views)
        for box in self.bindings.boxes(views, range(len(views[0].shape))):
            self.produce(label, ending.on(box), lanes_for(box[0].size), [fill("map")])

    def produce(
        self,
        label: str,
        ending: Ending,
        lanes: int,
        texts: Sequence[str],
        turns: int = 0,
        /,
        **operands: Operand,
    ) -> None:
        """`each` over an ending's positions, for a shader that calls its `finish`."""
        finish, others = ending.emit(lanes)
        self.each(label, ending.outputs[0].size, lanes, [*texts, finish], operands | others, turns)

    def each(
        self,
        label: str,
        size: int,
        lanes: int,
        texts: Sequence[str],
        operands: Mapping[str, Operand],
        turns: int = 0,
    ) -> None:
        """Call the shader's `run(at)` for every `lanes`th position below `size`."""
        self.require_turns(label, turns)
        entry = fill("each", THREADS=THREADS, SIZE=free("positions", size), LANES=lanes)
        groups = ceil_div(size // lanes, THREADS)
        self.dispatch(label, groups, [*texts, entry], operands, size * (turns + 1) * TURN_WORK)

    def dispatch(
        self,
        label: str,
        groups: int,
        texts: Sequence[str],
        operands: Mapping[str, Operand],
        work: float,
    ) -> None:
        """Run `groups` workgroups, which do about `work` operations besides their traffic."""
        if not groups:
            return
        operands = self.bindings.few_enough({n: self._as_bound(x) for n, x in operands.items()})
        spans = [binding.stop - binding.start for binding in bindings_of(operands, {})]
        self._require(label, max(spans), self.device.max_binding, "max-storage-buffer-binding-size")
        self.require_positions(label, max(operand.view.size for operand in operands.values()))
        work += sum(spans) * BYTE_WORK + LAUNCH_WORK
        self.calls.append(Dispatch(label, "\n\n".join(texts), operands, groups, work))

    def require_turns(self, label: str, turns: int) -> None:
        self._require(label, turns, self.device.max_turns, "limit on a loop's turns")

    def require_positions(self, label: str, count: int) -> None:
        self._require(label, count, MAX_POSITIONS, "limit on an operand's elements")

    def _require(self, label: str, need: int, limit: int, name: str) -> None:
        if need > limit:
            raise UnsupportedError(
                f"device={self.device.name!r}: its {name} is {limit}, and the {label!r} shader "
                f"needs {need}; use a smaller input, or device='cpu'"
            )

    def _as_bound(self, operand: Operand) -> Operand:
        if not operand.view.size:  # never read, and there is nothing to bind
            return operand._replace(view=self.number(0, operand.view.dtype))
        return operand._replace(halved=operand.view.buffer in self.halved)


def _stored(spec: Spec, key: Hashable, make: Callable[[], Array]) -> View:
    buffer = Stored(spec.nbytes, make() if spec.size == 1 else None, key=key, make=make)
    return View(buffer, spec.dtype, spec.shape, dense_strides(spec.shape))
