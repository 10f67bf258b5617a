"""Einstein's notation, as matrix products of two operands at a time."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from cenote.frontends.onnx.converters.layers import matmul
from cenote.frontends.onnx.converters.movement import sliced
from cenote.frontends.onnx.converters.operands import require, reshaped, transposed
from cenote.frontends.onnx.converters.table import converts
from cenote.ops import Term

# A letter, or for an axis in the ellipsis its distance from that one's end.
Label: TypeAlias = str | int

_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_EQUATION = re.compile(rf"{_TERM}(?:,{_TERM})*(?:->{_TERM})?")


class _Operand(NamedTuple):
    value: Term
    labels: Sequence[Label]

    @property
    def sizes(self) -> dict[Label, int]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def grouped(self, *groups: Sequence[Label]) -> Term:
        """With one axis for each group. A label that it lacks has size 1."""
        order = tuple(self.labels.index(x) for group in groups for x in group if x in self.labels)
        shape = [math.prod(self.sizes.get(x, 1) for x in group) for group in groups]
        return reshaped(transposed(self.value, order), shape)

    def keeping(self, wanted: Collection[Label]) -> "_Operand":
        """Summed over its other labels."""
        kept = [x for x in self.labels if x in wanted]
        total = self.value.sum([i for i, x in enumerate(self.labels) if x not in wanted])
        return _Operand(reshaped(total, [self.sizes[x] for x in kept]), kept)


def _labels(term: str, hidden: int) -> list[Label]:
    before, dots, after = term.partition("...")
    return [*before, *range(hidden if dots else 0, 0, -1), *after]


def _without_repeats(x: Term, labels: list[Label]) -> _Operand:
    """A label that comes twice takes a diagonal."""
    for first, second in itertools.combinations(range(x.ndim), 2):
        if labels[first] == labels[second]:
            size, rest = x.shape[first], [i for i in range(x.ndim) if i not in (first, second)]
            require(x.shape[second] == size, f"shape {x.shape} has no diagonal {labels[first]!r}")
            flat = reshaped(
                transposed(x, (first, second, *rest)), (size * size, *(x.shape[i] for i in rest))
            )
            diagonal = sliced(flat, {0: range(0, size * size, size + 1)})
            return _without_repeats(diagonal, [labels[i] for i in (first, *rest)])
    return _Operand(x, labels)


def _product(a: _Operand, b: _Operand, wanted: Collection[Label]) -> _Operand:
    a, b = a.keeping({*wanted, *b.labels}), b.keeping({*wanted, *a.labels})
    shared = [x for x in a.labels if x in b.labels]
    batch, summed = [x for x in shared if x in wanted], [x for x in shared if x not in wanted]
    rows, columns = ([x for x in side.labels if x not in shared] for side in (a, b))
    left, right = a.grouped(batch, rows, summed), b.grouped(batch, summed, columns)
    if not batch:  # so that a constant is a layer's weight
        left, right = (reshaped(x, x.shape[1:]) for x in (left, right))
    y, labels = matmul(left, right) if summed else left * right, [*batch, *rows, *columns]
    return _Operand(y.reshape([(a.sizes | b.sizes)[x] for x in labels]), labels)


def _parse(equation: str, inputs: Sequence[Term]) -> tuple[list[_Operand], list[Label]]:
    text = "".join(equation.split())
    left, arrow, right = text.partition("->")
    terms, operands = left.split(","), []
    shapes = ", ".join(f"{x.ndim} axes" for x in inputs)
    problem = f"equation={equation!r} does not fit inputs of {shapes}"
    require(_EQUATION.fullmatch(text) and len(terms) == len(inputs), problem)
    for term, x in zip(terms, inputs, strict=True):
        labels = _labels(term, x.ndim - len(term.replace("...", "")))
        require(len(labels) == x.ndim, problem)
        operands.append(_without_repeats(x, labels))
    used = {x for operand in operands for x in operand.labels}
    if not arrow:
        right = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    output = _labels(right, sum(isinstance(x, int) for x in used))
    require(len(used.intersection(output)) == len(output), problem)
    return operands, output


@converts("Einsum")
def einsum(*inputs: Term, equation: str) -> Term:
    operands, output = _parse(equation, inputs)
    sizes: dict[Label, int] = {}
    for label, size in (pair for operand in operands for pair in operand.sizes.items()):
        if sizes.get(label, 1) == 1:
            sizes[label] = size
        elif size not in (1, sizes[label]):
            require(False, f"equation={equation!r} pairs sizes {sizes[label]} and {size}")
    # An axis of size 1 that broadcasts is as good as none.
    operands = [
        _Operand(reshaped(each.value, [sizes[x] for x in full]), full)
        for each in operands
        for full in [[x for x, size in each.sizes.items() if size == sizes[x]]]
    ]

    def wanted(pair: Sequence[int]) -> set[Label]:
        return set(output).union(*(x.labels for i, x in enumerate(operands) if i not in pair))

    def result_size(pair: Sequence[int]) -> int:
        labels = dict.fromkeys(x for i in pair for x in operands[i].labels)
        return math.prod(sizes[x] for x in labels if x in wanted(pair))

    while len(operands) > 1:
        first, second = pair = min(itertools.combinations(range(len(operands)), 2), key=result_size)
        joined = _product(operands[first], operands[second], wanted(pair))
        operands = [joined, *(x for i, x in enumerate(operands) if i not in pair)]
    return operands[0].keeping(output).grouped(*([x] for x in output))
