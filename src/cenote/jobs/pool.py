"""Pooling one file into another, or into a pyramid, in bounded memory."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cenote.chunked.streaming import Tiling
from cenote.errors import ArgumentError
from cenote.functional.pooling.arguments import sliding
from cenote.functional.pooling.checks import native
from cenote.io import volumes
from cenote.ops.pooling import AvgPool, MaxPool, MinPool, ModePool, Pool
from cenote.runtime.arrays import as_array
from cenote.spec import Shape, Spec
from cenote.window import Padding, PerAxis
from cenote.window.bounds import check_bounds


class Pooling(NamedTuple):
    """`reduction` is "max", "min", "avg" or "mode"; the rest is as in `cenote.max_pool`."""

    reduction: str
    kernel: PerAxis
    stride: PerAxis | None
    padding: Padding
    ceil_mode: bool
    axes: PerAxis | None
    skip_nan: bool
    count_padding: bool

    def op(self, shape: Shape, usual_axes: Shape) -> Pool:
        axes = usual_axes if self.axes is None else self.axes
        geometry = self.kernel, self.stride, self.padding, 1, self.ceil_mode, "channels_last", axes
        window = sliding("pool", shape, *geometry)
        kinds: dict[str, Any] = {"max": MaxPool, "min": MinPool, "avg": AvgPool, "mode": ModePool}
        more = {"count_padding": self.count_padding} if self.reduction == "avg" else {}
        op: Pool = kinds[self.reduction](*window, skip_nan=self.skip_nan, **more)
        check_bounds("pool", op.window)
        return op


class FilePooling:
    """Checks all that it can and plans every level, before anything is written."""

    def __init__(
        self, source: Path, target: Path, pooling: Pooling, levels: int | None, keep_dtype: bool
    ) -> None:
        self._volume = volumes.open_volume(source, as_labels=pooling.reduction == "mode")
        self._target, self._levels = target, levels
        for path in volumes.level_paths(target, levels):
            _require_apart(source, path)
        shape, chunks = self._volume.shape, self._volume.chunks
        spec = Spec(shape, native(as_array(np.empty(0, self._volume.dtype), str(source)).dtype))
        if spec.size == 0 or not shape:
            raise ArgumentError(f"{source} holds {spec}, which has nothing to pool; check the file")
        has_image = "image" in map(volumes.kind_of, (source, target))
        if pooling.reduction == "mode" and has_image and shape[2:] not in ((), (1,)):
            raise ArgumentError(
                f"--mode would vote on each channel of {source} apart, and invent colours; "
                "save the labels as a greyscale or palette image, .npy or Zarr"
            )
        usual_axes = (0, 1) if has_image else tuple(range(len(shape)))
        keep_dtype = keep_dtype or volumes.kind_of(target) == "image"
        self._plans: list[tuple[Tiling, Spec]] = []
        for level in range(levels or 1):
            try:
                op = pooling.op(spec.shape, usual_axes)
            except ArgumentError as error:
                if not level:
                    raise
                raise ArgumentError(
                    f"--levels {levels} is too many: level {level} has shape {spec.shape}, "
                    f"which the window does not fit; use {level} at most"
                ) from error
            (result,) = op.results([spec])
            tiling = Tiling(op, spec.shape, chunks, spec.dtype.itemsize, result.dtype.itemsize)
            spec = Spec(result.shape, spec.dtype) if keep_dtype else result
            self._plans.append((tiling, spec))
            chunks = tiling.steps

    @property
    def tiles(self) -> int:
        return sum(len(tiling) for tiling, _ in self._plans)

    def run(self, device: str, threads: int, done: Callable[[], None]) -> None:
        """`done` is called for each of `tiles`. Each level is pooled from the one before."""
        source = self._volume
        with volumes.creating(self._target, self._levels, source.colours) as create:
            for level, (tiling, spec) in enumerate(self._plans, 1):
                target = create(level, spec, tiling.steps)
                tiling.run(source, target, device, threads, done)
                source = target


def _require_apart(source: Path, target: Path) -> None:
    real = [Path(os.path.realpath(path)) for path in (source, target)]
    for outer, inner in (real, real[::-1]):
        around = filter(os.path.exists, (inner, *inner.parents))
        if os.path.exists(outer) and any(map(outer.samefile, around)):
            raise ArgumentError(f"writing {target} would change {source}; choose another OUT")
