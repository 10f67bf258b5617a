"""Ops that read between cells."""

from typing import Any

import numpy as np

from cenote.ops.sampling import Blend, RoiAlign
from cenote.selftest.cases.table import Cases, case, makes
from cenote.selftest.drawing import Rng, between, random_array


@makes(Blend)
def _blend(kind: Any, rng: Rng, dtype: str) -> Cases:
    for taps, channels in ((4, 37), (6, 1)):
        x, shape = random_array(rng, (2, 11, channels), dtype), (taps, 2, 67)
        yield case(
            kind(), x, rng.integers(-2, 13, shape, np.int32), random_array(rng, shape, dtype)
        )


@makes(RoiAlign)
def _regions(kind: Any, rng: Rng, dtype: str) -> Cases:
    x, boxes = random_array(rng, (2, 9, 13, 19), dtype), between(rng, -6, 30, (9, 4), dtype)
    boxes[0] = -300, -90, 200, 100
    for op in (kind((2, 3), 0.5), kind((3, 2), 0.4, 2, False), kind((2, 2), 0.5, mode="max")):
        yield case(op, x, boxes, rng.integers(0, 2, 9))
