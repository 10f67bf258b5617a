"""Winograd's F(m, r): m outputs of a filter of r taps from m + r - 1 products.

`y = output @ ((filter @ g) * (input @ x))`. This is polynomial multiplication by evaluation at
m + r - 2 points and at infinity, transposed; the matrices follow from the points.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cenote.backends.cpu.codegen import Val
from cenote.spec import Array

Matrix = Sequence[Sequence[float]]

# By the number of products. Pairs ±p share their even and odd halves, which nearly halves the
# additions. For six, the textbook ±1, ±2 gives about three times the rounding error of these.
POINTS = {
    4: (0.0, 1.0, -1.0),
    6: (0.0, 0.75, -0.75, 1.5, -1.5),
    8: (0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0),
}


class Matrices(NamedTuple):
    input: Matrix
    filter: Matrix
    output: Matrix


# F(4,3) on the points 0, ±1 and ±2, scaled to whole numbers. On both axes, bytes grow by at most
# 100 and 144 times, which 16 bits hold. The sums come out 576 times too large.
WHOLE = Matrices(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]],
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 4]],
)
# 576 is 9 × 64. In 32 bits that wrap, a 9 can be undone, but the 64 takes six of them.
WHOLE_SUM_LIMIT = 2**25


def unscaled(total: Val) -> Val:
    """What `WHOLE` gave 576 times of, if that is under `WHOLE_SUM_LIMIT` in size."""
    return total * pow(9, -1, 2**32) >> 6


class Line(NamedTuple):
    """The algorithm along one axis. F(1, 1) leaves the axis as it is."""

    outputs: int
    taps: int

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    def __str__(self) -> str:
        return f"F({self.outputs},{self.taps})"


class Form(NamedTuple):
    rows: Line
    columns: Line

    @property
    def planes(self) -> int:
        return self.rows.points * self.columns.points

    @property
    def taps(self) -> int:
        return self.rows.taps * self.columns.taps

    def __str__(self) -> str:
        return "×".join(map(str, dict.fromkeys(self)))


@functools.cache
def matrices(line: Line) -> Matrices:
    if line.points == 1:
        return Matrices([[1.0]], [[1.0]], [[1.0]])
    points, (size, taps) = POINTS[line.points], line
    others = [[q for q in points if q != p] for p in points]
    # Row i of the input's matrix holds the polynomial that vanishes on all points but the i-th.
    vanishing = [[*np.poly(roots)[::-1], 0.0] for roots in others] + [np.poly(points)[::-1]]
    scales = [np.prod([p - q for q in roots]) for p, roots in zip(points, others, strict=True)]
    filter = [[p**n / scale for n in range(taps)] for p, scale in zip(points, scales, strict=True)]
    filter.append([float(n == taps - 1) for n in range(taps)])
    output = [[*(p**n for p in points), float(n == size - 1)] for n in range(size)]
    return Matrices(np.array(vanishing).tolist(), np.array(filter).tolist(), output)


@functools.cache
def untransforming(form: Form) -> Array:
    """The (taps, planes) matrix that takes transformed filters back to what they were."""

    def inverse(line: Line) -> Array:
        g = np.array(matrices(line).filter)
        trust = 1 / np.linalg.norm(g, axis=1)  # a plane's rounding error is relative to its size
        return np.asarray(np.linalg.pinv(g * trust[:, None]) * trust)

    return np.kron(*map(inverse, form)).astype(np.float32)


def _combine(terms: Sequence[tuple[float, Val]]) -> Val:
    (factor, total), *rest = sorted((t for t in terms if t[0]), key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, x in rest:
        if abs(factor) == 1:
            total = total + x if factor == 1 else total - x
        else:
            total = x.k.fma(x, factor, total) if x.type.kind == "f" else total + x * factor
    return total


def evaluate(matrix: Matrix, xs: Sequence[Val]) -> list[Val]:
    """`matrix @ xs` for the input's or the filter's matrix, whose rows for ±p come in pairs."""
    if len(matrix) == 1:
        return list(xs)
    results = [_combine(list(zip(matrix[0], xs, strict=True)))]
    for plus, minus in zip(matrix[1:-1:2], matrix[2:-1:2], strict=True):
        columns = list(zip(plus, minus, xs, strict=True))
        shared = _combine([(a, x) for a, b, x in columns if a == b])
        opposed = _combine([(a, x) for a, b, x in columns if a != b])
        results += [shared + opposed, shared - opposed]
    return [*results, _combine(list(zip(matrix[-1], xs, strict=True)))]


def interpolate(matrix: Matrix, xs: Sequence[Val]) -> list[Val]:
    """`matrix @ xs` for the output's matrix, whose columns for ±p come in pairs."""
    if len(xs) == 1:
        return list(xs)
    pairs = list(zip(xs[1:-1:2], xs[2:-1:2], strict=True))
    halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
    return [
        _combine(
            [(row[0], xs[0]), *zip(row[1:-1:2], halves[n % 2], strict=True), (row[-1], xs[-1])]
        )
        for n, row in enumerate(matrix)
    ]
