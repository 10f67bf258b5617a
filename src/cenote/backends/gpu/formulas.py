"""Formulas as WGSL functions: on their own, after a layer, or before a reduction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cenote.backends.buffers import View
from cenote.backends.gpu import dtypes
from cenote.backends.gpu.expressions import EXPRESSIONS, express
from cenote.backends.gpu.shader import Operand
from cenote.graph import trace_formula
from cenote.graph.graph import spelled_out
from cenote.ops import Term
from cenote.ops.elementwise import Elementwise
from cenote.ops.fused import IDENTITY, Formula
from cenote.spec import FLOAT32, DType, Spec


def _statements(
    formula: Formula, inputs: Sequence[tuple[str, DType]], lanes: int
) -> tuple[list[str], list[str]]:
    """The lines that compute every lane from these bundles, and each output as a bundle."""
    lines: list[str] = []

    def apply(op: Elementwise, operands: list[tuple[str, DType]]) -> tuple[str, DType]:
        dtype = op.result_dtype(*(Spec((), dtype) for _, dtype in operands))
        if type(op) in EXPRESSIONS:
            text = express(op, operands, dtype)
        else:
            parts, numbers = spelled_out(op, FLOAT32)
            texts = [operands[0][0], *(dtypes.literal(number, FLOAT32) for number in numbers)]
            text = dtypes.narrowed(parts.run([(x, FLOAT32) for x in texts], apply)[0][0], dtype)
        name = f"v{len(lines)}"
        lines.append(f"    let {name} = {text};")
        return name, dtype

    by_lane = [
        formula.run([(f"{name}[{lane}]", dtype) for name, dtype in inputs], apply)
        for lane in range(lanes)
    ]
    return lines, [
        f"{dtypes.bundle(cells[0][1], lanes)}({', '.join(name for name, _ in cells)})"
        for cells in zip(*by_lane, strict=True)
    ]


def _loads(
    prefix: str, views: Sequence[View], lanes: int
) -> tuple[list[str], list[tuple[str, DType]], dict[str, Operand]]:
    """The lines that read the views at `at`, the names that they give, and their operands."""
    lines = [f"    let a{index} = {prefix}{index}(at);" for index in range(len(views))]
    names = [(f"a{index}", view.dtype) for index, view in enumerate(views)]
    return lines, names, {f"{prefix}{i}": Operand(view, lanes) for i, view in enumerate(views)}


def emit_terms(
    formula: Formula, views: Sequence[View], dtype: DType, lanes: int
) -> tuple[str, dict[str, Operand]]:
    """`terms(at)`: the one output of a formula of views."""
    loads, names, operands = _loads("term", views, lanes)
    lines, (result,) = _statements(formula, names, lanes)
    opening = f"fn terms(at: u32) -> {dtypes.bundle(dtype, lanes)} {{"
    return "\n".join([opening, *loads, *lines, f"    return {result};", "}"]), operands


class Ending(NamedTuple):
    """`outputs = formula(head, *operands)`, where a kernel supplies the head if it has a dtype.

    All the views have one shape.
    """

    formula: Formula
    head: DType | None
    operands: Sequence[View]
    outputs: Sequence[View]

    @classmethod
    def into(cls, output: View) -> Ending:
        return cls(IDENTITY, output.dtype, [], [output])

    @property
    def views(self) -> list[View]:
        return [*self.operands, *self.outputs]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.outputs[0].shape

    def after(self, op: Elementwise, *others: View, head: DType | None = None) -> Ending:
        """This ending, for a head that goes through `op(head, *others)` first."""
        head = head or self.head
        assert head is not None

        def function(x: Term, *rest: Term) -> Sequence[Term]:
            inputs = [x.apply(op, *rest[: len(others)]), *rest[len(others) :]]
            return self.formula.run(inputs, lambda op, terms: terms[0].apply(op, *terms[1:]))

        operands = [*(view.broadcast(self.shape) for view in others), *self.operands]
        formula = trace_formula(function, [head, *(view.dtype for view in operands)])
        return Ending(formula, head, operands, self.outputs)

    def given(self, head: View) -> Ending:
        """This ending as a plain formula, with its head read from a view."""
        return self._replace(head=None, operands=[head.broadcast(self.shape), *self.operands])

    def on(self, views: Sequence[View]) -> Ending:
        """This ending with other `views`."""
        count = len(self.operands)
        return self._replace(operands=views[:count], outputs=views[count:])

    def viewed(self, change: Callable[[View], View]) -> Ending:
        return self.on(list(map(change, self.views)))

    def along(self, axis: int, kept: range) -> Ending:
        return self.viewed(lambda view: view.along(axis, kept))

    def emit(self, lanes: int) -> tuple[str, dict[str, Operand]]:
        """`finish(at, head)`, or `finish(at)` if there is no head."""
        loads, names, operands = _loads("operand", self.operands, lanes)
        opening = "fn finish(at: u32) {"
        if self.head is not None:
            opening = f"fn finish(at: u32, head: {dtypes.bundle(self.head, lanes)}) {{"
            names.insert(0, ("head", self.head))
        lines, results = _statements(self.formula, names, lanes)
        for index, (view, result) in enumerate(zip(self.outputs, results, strict=True)):
            operands[f"output{index}"] = Operand(view, lanes, "write")
            lines.append(f"    output{index}(at, {result});")
        return "\n".join([opening, *loads, *lines, "}"]), operands
