"""Reading an image between its cells, at places that are computed. Channels are last."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cenote.ops.base import Op
from cenote.ops.indexing import Gather, GatherElements
from cenote.ops.movement import Pad
from cenote.spec import Array, Spec, is_float

if TYPE_CHECKING:
    from cenote.ops.term import Term

# Along each axis of a bin. Detectors take 2.
MAX_SAMPLES = 256


@dataclass(frozen=True)
class Blend(Op):
    """`y[n, p] = sum(weights[t, n, p] * x[n, cells[t, n, p]] for each tap t)`

    `x` is (batch, cells, channels). A tap whose cell is out of range adds nothing.
    """

    def infer(self, x: Spec, cells: Spec, weights: Spec) -> Spec:
        self.require(is_float(x.dtype), f"the input is {x.dtype}; cast it to a float dtype")
        self.require(cells.dtype.kind == "i", f"the cells are {cells.dtype}; use signed integers")
        self.require(
            x.ndim == cells.ndim == 3 and cells.shape == weights.shape,
            "the input, the cells and their weights need 3 axes, and the last two one shape",
        )
        self.require(cells.shape[1] == x.shape[0], "the input and the places differ in batch size")
        return Spec((*cells.shape[1:], x.shape[2]), self.common_dtype(x, weights))

    def reference(self, x: Array, cells: Array, weights: Array) -> Any:
        inside = (cells >= 0) & (cells < x.shape[1])
        padded = np.pad(x.astype(np.float64), ((0, 0), (0, 1), (0, 0)))
        taps = padded[np.arange(len(x))[:, None], np.where(inside, cells, -1)]
        return (taps * np.where(inside, weights, 0)[..., None]).sum(0)

    def expand(self, x: Term, cells: Term, weights: Term) -> Sequence[Term]:
        (taps, batch, points), channels = cells.shape, x.shape[2]
        inside = (cells >= 0) & (cells < x.shape[1])
        indices, factors = (
            each.transpose((1, 0, 2)).reshape((batch, taps * points, 1))
            for each in (cells.where(inside, -1), weights.where(inside, 0))
        )
        padded = x.apply(Pad(((0, 0), (0, 1), (0, 0))))
        read = padded.apply(
            GatherElements(1), indices.broadcast_to((batch, taps * points, channels))
        )
        terms = (read * factors).reshape((batch, taps, points, channels))
        return [terms.sum((1,)).reshape((batch, points, channels))]

    def flops(self, x: Spec, cells: Spec, weights: Spec) -> int:
        return 2 * cells.size * x.shape[2]


@dataclass(frozen=True)
class RoiAlign(Op):
    """For each box (x1, y1, x2, y2) and its image's number, `bins` of bilinear samples.

    A bin has `samples` along each axis, or with 0 as many as it spans cells. A sample more than a
    cell outside the image is 0. "max" takes the largest weighted tap, as ONNX defines it.
    """

    bins: tuple[int, int]
    scale: float = 1.0
    samples: int = 0
    half_pixel: bool = True
    """Without it, as in older files, boxes lie half a cell off and span at least one."""
    mode: Literal["avg", "max"] = "avg"

    def infer(self, x: Spec, boxes: Spec, images: Spec) -> Spec:
        self.require(is_float(x.dtype), f"the input is {x.dtype}; cast it to a float dtype")
        if not (x.ndim == 4 and images.ndim == 1 and boxes.shape == (*images.shape, 4)):
            self.require(
                False,
                f"the input, the boxes and their images have shapes {x.shape}, {boxes.shape} and "
                f"{images.shape}; they need 4 axes, (n, 4) and (n,)",
            )
        self.require(images.dtype.kind == "i", f"the images are {images.dtype}; use integers")
        self.require(
            min(self.bins) > 0 and 0 <= self.samples <= MAX_SAMPLES,
            f"{self.details()}: use 1 bin or more, and 0 to {MAX_SAMPLES} samples",
        )
        self.require(not boxes.size or min(x.shape[:3]) > 0, "there is no image to take boxes from")
        return Spec((*images.shape, *self.bins, x.shape[3]), self.common_dtype(x, boxes))

    def _taps(self, low: Any, high: Any, bins: int, size: int) -> list[tuple[Array, Array]]:
        """The cells before and after each sample, with their weights, each as (bins, samples)."""
        real, shift = low.dtype.type, 0.5 * self.half_pixel
        start = low * real(self.scale) - shift
        extent = high * real(self.scale) - shift - start
        step = (extent if self.half_pixel else np.fmax(extent, 1)) / bins
        count = self.samples or (int(np.ceil(step)) if 0 < step < np.inf else 0)
        edges = start + np.arange(bins, dtype=real)[:, None] * step
        places = edges + (np.arange(count, dtype=real) + 0.5) * step / count
        inside = (places >= -1) & (places <= size)
        places = np.clip(np.where(inside, places, 0), 0, size - 1)
        cells, share = places.astype(int), (places % 1).astype(np.float64)
        return [(cells, (1 - share) * inside), (np.minimum(cells + 1, size - 1), share * inside)]

    def reference(self, x: Array, boxes: Array, images: Array) -> Any:
        y = np.zeros((len(boxes), *self.bins, x.shape[3]))
        boxes = boxes.astype(np.promote_types(np.float32, boxes.dtype))
        for result, box, image in zip(y, boxes, Gather(0).checked(images, len(x)), strict=True):
            down = self._taps(box[1], box[3], self.bins[0], x.shape[1])
            across = self._taps(box[0], box[2], self.bins[1], x.shape[2])
            taps = np.array(  # (taps, bins, samples, bins, samples, channels)
                [
                    x[image][rows][:, :, columns] * np.multiply.outer(a, b)[..., None]
                    for (rows, a), (columns, b) in itertools.product(down, across)
                ]
            )
            if taps.size:
                average = self.mode == "avg"
                result[...] = taps.sum(0).mean((1, 3)) if average else taps.max((0, 2, 4))
        return y

    def flops(self, x: Spec, boxes: Spec, images: Spec) -> int:
        return 8 * (self.samples or 1) ** 2 * self.infer(x, boxes, images).size
