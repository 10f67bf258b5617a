"""Ops that find a number of things that only the data decides.

Each gives a table with room for the most that it could find, and a count. The rows past the count
hold nothing of meaning: the reference leaves zeros there, and a kernel leaves them unwritten.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cenote.ops.base import Op
from cenote.spec import BOOL, FLOAT32, INT64, Array, Spec, compute_dtype

_COUNT = Spec((), INT64)


def _padded(rows: Any, table: Spec) -> tuple[Array, int]:
    padded = np.zeros(table.shape, INT64)
    padded[: len(rows)] = np.reshape(rows, (-1, table.shape[1]))
    return padded, len(rows)


@dataclass(frozen=True)
class NonZero(Op):
    """`numpy.argwhere`: a row of indices for each true element."""

    def infer(self, mask: Spec) -> tuple[Spec, Spec]:
        self.require(mask.dtype == BOOL and mask.ndim, f"the mask is {mask}; use bools on an axis")
        return Spec((mask.size, mask.ndim), INT64), _COUNT

    def reference(self, mask: Array) -> tuple[Array, int]:
        return _padded(np.argwhere(mask), self.infer(Spec.of(mask))[0])


@dataclass(frozen=True)
class Unique(Op):
    """A row (first position, occurrences) for each distinct row of `x`, in ascending order or in
    order of appearance. The third result says which of them each row of `x` is.

    NaN is larger than any number, and equal to itself.
    """

    ascending: bool = True

    def infer(self, x: Spec) -> tuple[Spec, Spec, Spec]:
        self.require(x.ndim == 2, f"the input has shape {x.shape}; use a matrix")
        return Spec((x.shape[0], 2), INT64), _COUNT, Spec(x.shape[:1], INT64)

    def reference(self, x: Array) -> tuple[Array, int, Array]:
        rows = x.astype(compute_dtype(x.dtype)).tolist()
        keys = [tuple((v != v, v if v == v else 0) for v in row) for row in rows]
        places: dict[Any, list[int]] = {}
        for position, key in enumerate(keys):
            places.setdefault(key, []).append(position)
        ranks = {key: i for i, key in enumerate(sorted(places) if self.ascending else places)}
        table = [(places[key][0], len(places[key])) for key in ranks]
        return *_padded(table, self.infer(Spec.of(x))[0]), np.array([ranks[key] for key in keys])


@dataclass(frozen=True)
class NonMaxSuppression(Op):
    """A row (image, class, box) for each box that no better one of its class overlaps too much.

    `boxes` is (images, n, 4) and `scores` is (images, classes, n). A class keeps at most `limit`
    boxes, of those that score over `least`; the others are scalars too. Among equal scores the
    earlier box is the better. A box is two opposite corners, or if `centred` a centre and sides.
    """

    centred: bool = False

    def infer(
        self, boxes: Spec, scores: Spec, limit: Spec, overlap: Spec, least: Spec
    ) -> tuple[Spec, Spec]:
        self.require(
            scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4),
            f"boxes of shape {boxes.shape} and scores of shape {scores.shape} do not fit; "
            "use (images, n, 4) and (images, classes, n)",
        )
        self.require(
            self.common_dtype(boxes, scores, overlap, least) == FLOAT32 and limit.dtype == INT64,
            "use float32 boxes, scores and thresholds, and an int64 limit",
        )
        self.require(limit.size == overlap.size == least.size == 1, "use one number a threshold")
        return Spec((scores.size, 3), INT64), _COUNT

    def reference(
        self, boxes: Array, scores: Array, limit: Array, overlap: Array, least: Array
    ) -> tuple[Array, int]:
        a, b = boxes[..., :2], boxes[..., 2:]
        if self.centred:
            lows, highs = a - b / 2, a + b / 2
        else:
            lows, highs = np.where(a < b, a, b), np.where(a < b, b, a)
        rows = []
        for image, kind in np.ndindex(scores.shape[:2]):
            low, high, score = lows[image], highs[image], scores[image, kind]
            area, kept = (high - low).prod(-1), list[int]()
            for box in np.argsort(-score, kind="stable"):
                if len(kept) >= limit.item() or not score[box] > least.item():
                    break
                sides = np.minimum(high[box], high[kept]) - np.maximum(low[box], low[kept])
                shared = sides.prod(-1)
                ratio = shared / (area[box] + area[kept] - shared)
                if not ((sides > 0).all(-1) & (ratio > overlap.item())).any():
                    kept.append(int(box))
            rows += [(image, kind, box) for box in kept]
        return _padded(rows, Spec((scores.size, 3), INT64))
