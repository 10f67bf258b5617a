"""The kernel that applies a formula to every element of strided, broadcast views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cenote.backends.buffers import View, coalesce
from cenote.backends.cpu.calling import Caller
from cenote.backends.cpu.codegen import Count, Pointer, Val
from cenote.backends.cpu.kernel import Kernel, KernelBuilder
from cenote.backends.cpu.kernels.expressions import cost, emit_formula, widest
from cenote.ops.fused import IDENTITY, Formula
from cenote.sizes import is_free, least, most, surely
from cenote.window import ceil_div

# A unit is a block of about this many elements: enough to pay for finding its address.
UNIT_ELEMENTS = 4096


def step_class(stride: int) -> int | None:
    """What a kernel must know of a stride along its vectors: a small number, or just "other"."""
    return stride if not is_free(stride) and stride in (-1, 0, 1, 2) else None


def load_along(
    start: Pointer, step: int | None, stride: Val, offset: Val, lanes: int, count: Count
) -> Val:
    """Elements `offset` onward of a strided row, for a `step_class`. A step of 0 is a scalar."""
    k = start.k
    if step == 0:
        return start.load()
    if step == 1 or lanes == 1:
        return (start + (offset if step == 1 else offset * stride)).load(lanes, count)
    if step == -1 and count is None:
        return (start + (1 - lanes - offset)).load(lanes).shuffle(range(lanes - 1, -1, -1))
    if step == 2 and count is None:  # the second load ends on the last element that is wanted
        low, high = ((start + (offset * 2 + shift)).load(lanes) for shift in (0, lanes - 1))
        return low.shuffle([2 * i + (2 * i >= lanes) for i in range(lanes)], high)
    return start.gather((k.iota(lanes) + offset) * stride, count)


@dataclass(frozen=True)
class Map(Kernel):
    """Vectors run along the last axis. A unit is some rows, or a piece of a long one."""

    formula: Formula
    lanes: int
    steps: tuple[int | None, ...]
    """Each input's `step_class`. With more than one lane, the outputs' rows are dense."""

    def emit(self, k: KernelBuilder) -> None:
        *outer_sizes, height, width = k["shape"]
        unit_rows, unit_columns = k["unit"]
        grid = [*outer_sizes, k.ceil_div(height, unit_rows), k.ceil_div(width, unit_columns)]
        pointers, strides = [*k["inputs"], *k["outputs"]], k["strides"]
        dtypes = [pointer.dtype for pointer in k["inputs"]]
        with k.units() as unit:
            *outer, band, piece = k.unravel(unit, grid)
            top, left = band * unit_rows, piece * unit_columns
            corners = [
                p + k.dot([*outer, top, left], s) for p, s in zip(pointers, strides, strict=True)
            ]
            columns = k.minimum(width - left, unit_columns)
            with k.loop(k.minimum(height - top, unit_rows), nonempty=True) as row:
                rows = [(p + row * s[-2], s[-1]) for p, s in zip(corners, strides, strict=True)]
                inputs = list(zip(rows, self.steps, strict=False))
                scalars = [p.load() if step == 0 else None for (p, _), step in inputs]
                for offset, count in k.vectors(columns, self.lanes):
                    values = [
                        load_along(p, step, s, offset, self.lanes, count)
                        if scalar is None
                        else scalar
                        for ((p, s), step), scalar in zip(inputs, scalars, strict=True)
                    ]
                    results = emit_formula(k, self.formula, values, dtypes)
                    for (p, s), result in zip(rows[len(inputs) :], results, strict=True):
                        target = p + (offset * s if self.lanes == 1 else offset)
                        target.store(result.splat(self.lanes), count)

    def __str__(self) -> str:
        return "copy" if self.formula == IDENTITY else "map"


def with_rank(views: Sequence[View], least: int) -> list[View]:
    """Coalesced views, with axes of size 1 in front up to `least` axes."""
    views = coalesce(views)
    return [view.broadcast((1,) * (least - len(view.shape)) + view.shape) for view in views]


def map_views(
    lowering: Caller, formula: Formula, inputs: Sequence[View], outputs: Sequence[View]
) -> None:
    """`outputs = formula(*inputs)`, with the inputs broadcast to the outputs' shape."""
    if surely(outputs[0].size, 0):
        return
    views = with_rank([*(x.broadcast(outputs[0].shape) for x in inputs), *outputs], 2)
    inputs, outputs = views[: len(inputs)], views[len(inputs) :]
    *outer, height, width = shape = outputs[0].shape
    lanes = lowering.target.lanes(widest(formula, [x.dtype for x in inputs]))
    if not all(view.has_dense_rows for view in outputs):
        lanes = 1
    columns = least(most(width, 1), UNIT_ELEMENTS)
    rows = UNIT_ELEMENTS // most(columns, lanes)
    vectors = math.prod(shape[:-1]) * ceil_div(width, lanes)
    lowering.call(
        Map(formula, lanes, tuple(step_class(x.strides[-1]) for x in inputs)),
        math.prod(outer) * ceil_div(height, rows) * ceil_div(width, columns),
        vectors * (cost(formula) / 2 + 2 * len(views)),
        inputs=inputs,
        outputs=outputs,
        strides=[view.strides for view in views],
        shape=shape,
        unit=(rows, columns),
    )
