"""Ops that give a table and a count."""

from typing import Any

import numpy as np

from cenote.graph import Constant, Value, apply_all
from cenote.ops import Op, Term
from cenote.ops.selection import NonMaxSuppression, NonZero, Unique
from cenote.selftest.cases.table import Case, Cases, case, makes
from cenote.selftest.drawing import Rng, awkward, between
from cenote.spec import Array


def _counted(op: Op, *inputs: Array) -> Case:
    def found(*operands: Value) -> list[Term]:
        table, count, *others = apply_all(op, *operands)
        written = Constant(np.arange(table.shape[0])[:, None]) < count
        return [table.where(written, 0), count, *others]

    return case(found, *inputs, exact=True)


@makes(NonZero)
def _masks(kind: Any, rng: Rng, dtype: str) -> Cases:
    for shape, share in (((200,), 0.1), ((3, 7, 19), 0.5), ((64,), 1), ((5,), 0), ((0,), 1)):
        yield _counted(kind(), rng.random(shape) < share)


@makes(Unique)
def _repeats(kind: Any, rng: Rng, dtype: str) -> Cases:
    for width, ascending in ((1, True), (3, True), (2, False)):
        values = awkward(rng, (5,), dtype, nans=0.2)
        yield _counted(kind(ascending), values[rng.integers(5, size=(70, width))])


@makes(NonMaxSuppression)
def _boxes(kind: Any, rng: Rng, dtype: str) -> Cases:
    for centred, count, limit, overlap, least in (
        (False, 150, 2**62, 0.3, -np.inf),
        (True, 70, 9, 0.1, -1),
        (False, 33, 33, 0, 0),
        (False, 0, 5, 0.5, 0),
    ):
        boxes = between(rng, 0, 12, (2, count, 4), dtype).round()  # some have no area
        numbers = np.array(limit), np.array(overlap, dtype), np.array(least, dtype)
        yield _counted(kind(centred), boxes, awkward(rng, (2, 3, count), dtype), *numbers)
