"""Running a chain: each band is a small plan of its own, on one thread, in its scratch memory.

Bands differ only at the image's edges, so a few plans serve them all, at different offsets.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cenote.backends.buffers import Buffer, View
from cenote.backends.cpu import scheduler
from cenote.backends.cpu.chains.links import (
    Link,
    row_axis,
    weights_of,
    with_rows,
)
from cenote.backends.cpu.kernel import Kernel, KernelBuilder, Subplan
from cenote.backends.cpu.kernels.reduction import reduce_views
from cenote.backends.cpu.link import scratch_bytes
from cenote.backends.cpu.lowering import Lowering, OwnOp
from cenote.graph import Constant, Graph, Input, Node, Value, apply_all
from cenote.graph.graph import trace_formula
from cenote.native import layouts
from cenote.ops import Op
from cenote.ops.reduction import Mean, Sum
from cenote.passes.affine import is_per_channel
from cenote.spec import BYTE, INT64, Array, Spec
from cenote.window import Axis
from cenote.window.parts import part_of

PLANE_MEAN = Mean((1, 2))
# A chain's plans are rounded up to a multiple of this, so that few kernels serve all chains.
PLANS_A_KERNEL = 4


@dataclass(frozen=True)
class Chain(OwnOp):
    """The last link's result, in bands of `images` × `rows`; and with `mean`, each plane's mean."""

    links: tuple[Link, ...]
    images: int
    rows: int
    mean: bool

    def _walk(self, inputs: Sequence[Spec]) -> Iterator[tuple[Op, list[Spec], Spec]]:
        result = inputs[0]
        for op, operands in self.links:
            specs = [result if index is None else inputs[index] for index in operands]
            (result,) = op.results(specs)
            yield op, specs, result

    def infer(self, *inputs: Spec) -> tuple[Spec, ...]:
        *_, (_, _, y) = self._walk(inputs)
        return (y, PLANE_MEAN.infer(y)) if self.mean else (y,)

    def flops(self, *inputs: Spec) -> int:
        return sum(op.flops(*specs) for op, specs, _ in self._walk(inputs))

    def lower(self, lowering: Lowering, node: Node) -> None:
        _lower_chain(lowering, self, node)

    def __str__(self) -> str:
        return " > ".join([*(str(link.op) for link in self.links), *["mean"] * self.mean])


@dataclass(frozen=True)
class Bands(Kernel):
    """A unit is a row of `bands`: the number of a plan, then each port's offset in bytes."""

    def __str__(self) -> str:
        return "in bands"

    def emit(self, k: KernelBuilder) -> None:
        slots = k.stack(INT64, layouts.FIRST_PORT_SLOT + len(k["ports"]))
        slots[layouts.CONSTANT_SLOT] = k.index(0)
        (slots + layouts.ARENA_SLOT).store_pointer(k.scratch(BYTE))
        with k.units() as unit:
            band = k["bands"] + unit * (1 + len(k["ports"]))
            for index, port in enumerate(k["ports"], 1):
                (slots + (layouts.ARENA_SLOT + index)).store_pointer(port + band[index])
            plan = k["plans"][0]
            for number, other in enumerate(k["plans"][1:], 1):
                plan = other.where(band[0].eq(number), plan)
            scheduler.run_alone(k, plan, slots, k.scratch(BYTE))


class _Band(NamedTuple):
    axes: tuple[Axis | None, ...]
    """Each link's window down the rows."""
    rows: dict[int, range]
    """Of each of the chain's inputs that is an image, and under -1 of its result."""

    @classmethod
    def of(cls, chain: Chain, first: int, stop: int) -> "_Band":
        axes, rows, wanted = [], {-1: range(first, stop)}, range(first, stop)
        for op, (main, *others) in reversed(chain.links):
            images = others[len(weights_of(op, [main, *others])) :]
            rows |= {index: wanted for index in images if index is not None}
            if axis := row_axis(op):
                cells, _, inner = part_of(axis, wanted.start, wanted.stop)
                assert isinstance(inner, Axis)
                axis, wanted = inner, range(cells.start, cells.stop)
            rows |= {} if main is None else {main: wanted}
            axes.append(axis)
        return cls(tuple(reversed(axes)), rows)


def _piece(view: View, images: int, rows: int) -> View:
    """A band of an operand, at the start of a buffer of its own. Broadcast axes stay so."""
    shape = (min(images, view.shape[0]), min(rows, view.shape[1]), *view.shape[2:])
    return View(Buffer(0), view.dtype, shape, view.strides)


def _lower_band(
    lowering: Lowering, node: Node, ports: dict[int, View], band: _Band, images: int
) -> Subplan:
    """Ports -1 and -2 are the result and its sums."""
    assert isinstance(node.op, Chain)
    pieces = {i: _piece(view, images, len(band.rows.get(i, range(1)))) for i, view in ports.items()}
    inputs = {index: Input(view.spec) for index, view in pieces.items() if index >= 0}
    values: list[Value] = [inputs.get(index, x) for index, x in enumerate(node.inputs)]
    y = values[0]
    for (op, operands), axis in zip(node.op.links, band.axes, strict=True):
        arguments = (y if index is None else values[index] for index in operands)
        (y,) = apply_all(with_rows(op, axis) if axis else op, *arguments)
    outputs = {-1: y, -2: y.sum((1, 2))} if node.op.mean else {-1: y}
    graph = Graph(list(inputs.values()), list(outputs.values()))
    return lowering.nested(graph, list(pieces.values()))


def _offsets(view: View, images: Sequence[int], rows: Sequence[int]) -> Array:
    steps = [stride * (size > 1) for size, stride in zip(view.shape, view.strides, strict=True)]
    return (
        np.add.outer(np.multiply(images, steps[0]), np.multiply(rows, steps[1]))
        * view.dtype.itemsize
    )


def _lower_chain(lowering: Lowering, chain: Chain, node: Node) -> None:
    y = node.outputs[0]
    batch, height, width, channels = y.shape
    tops, firsts = range(0, height, chain.rows), range(0, batch, chain.images)
    bands = [_Band.of(chain, top, min(top + chain.rows, height)) for top in tops]
    ports = {
        index: lowering.view(x).broadcast((1,) * (4 - x.ndim) + x.shape)
        for index, x in enumerate(node.inputs)
        if index in bands[0].rows and not (isinstance(x, Constant) and is_per_channel(x, y))
    }
    ports[-1] = lowering.output(y, pitched=True)
    starts = {index: [band.rows[index].start for band in bands] for index in ports}
    if chain.mean:
        ports[-2] = lowering.temporary((batch, len(bands), 1, channels), y.dtype)
        starts[-2] = list(range(len(bands)))

    plans: dict[object, tuple[int, Subplan]] = {}
    numbers = []
    for first in firsts:
        images = min(chain.images, batch - first)
        for band in bands:
            if (key := (images, band.axes, len(band.rows[-1]))) not in plans:
                plans[key] = len(plans), _lower_band(lowering, node, ports, band, images)
            numbers.append(plans[key][0])
    subplans = [plan for _, plan in plans.values()]
    offsets = [_offsets(view, firsts, starts[index]).ravel() for index, view in ports.items()]
    lowering.call(
        Bands(),
        len(numbers),
        sum(call.cycles for number in numbers for call in subplans[number].calls),
        max(plan.arena_bytes + scratch_bytes(plan.calls) for plan in subplans),
        plans=subplans + subplans[:1] * (-len(subplans) % PLANS_A_KERNEL),
        bands=lowering.table(np.column_stack([numbers, *offsets]).astype(INT64)),
        ports=[
            view._replace(dtype=BYTE, offset=view.offset * view.dtype.itemsize)
            for view in ports.values()
        ],
    )
    if chain.mean:
        share = lowering.table(np.array(1 / (height * width), y.dtype))
        scaled = trace_formula(lambda total, share: [total * share], [y.dtype] * 2)
        reduce_views(lowering, Sum, [ports[-2], share], [lowering.output(node.outputs[1])], scaled)
