"""Pooling one file into another, or into a pyramid, in bounded memory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from cenote.chunked import streaming
from cenote.chunked.blocks import on_this_thread
from cenote.chunked.streaming import Tiling, axes_of, choose_grain
from cenote.errors import ArgumentError
from cenote.functional.pooling.arguments import entries, pooled_axes, sliding
from cenote.functional.pooling.missing import Rules, pool_present
from cenote.io.description import CHANNEL, MAX_SAMPLES, Description, numbered, usual_axes
from cenote.io.targets import Target
from cenote.io.volume import Level, Volume
from cenote.io.volumes import kind_of, open_volume, split
from cenote.ops.pooling import AvgPool, MaxPool, MinPool, ModePool, Pool
from cenote.spec import Array, Shape, Spec
from cenote.window import Axis, Padding, PerAxis, per_axis
from cenote.window.bounds import check_bounds


class Pooling(NamedTuple):
    """`reduction` is "max", "min", "avg", "mode", or None for what suits the file.

    The rest is as in `cenote.avg_pool` and `cenote.mode_pool`.
    """

    reduction: str | None
    kernel: PerAxis
    stride: PerAxis | None
    padding: Padding
    ceil_mode: bool
    axes: Any
    skip_nan: bool
    count_padding: bool
    keep_dtype: bool = False
    nodata: Any = None
    min_count: int | None = None
    ties: Any = "smallest"
    ignore: tuple[float, ...] = ()

    def op(self, shape: Shape, description: Description) -> Pool:
        """Where names choose the axes, one that is too short for the window is left as it is."""
        axes = self.axes or self._usual_axes(len(shape), description)
        axes = numbered("--axes", entries(axes) or [axes], description.names)
        axes, sizes = pooled_axes("pool", shape, "channels_last", axes), list(shape)
        if self.axes is None and description.dimensions and self.padding in (0, "valid"):
            kernels = dict(zip(axes, per_axis(self.kernel, len(axes), "pool: kernel"), strict=True))
            short = [i for i in axes if shape[i] < (2 if self.ceil_mode else kernels[i])]
            for index in short if len(short) < len(axes) else ():
                sizes[index] = kernels[index]
        geometry = self.kernel, self.stride, self.padding, 1, self.ceil_mode, "channels_last", axes
        window, _ = sliding("pool", tuple(sizes), *geometry)
        window = tuple(
            axis if axis.size == shape[index] else Axis.identity(shape[index])
            for index, axis in zip(axes, window, strict=True)
        )
        check_bounds("pool", window)
        if self.reduction == "avg":
            return AvgPool(window, axes, self.count_padding, skip_nan=self.skip_nan)
        if self.reduction == "mode":
            return ModePool(window, axes, self.skip_nan, self.ties, self.ignore)
        return (MaxPool if self.reduction == "max" else MinPool)(window, axes, self.skip_nan)

    def _usual_axes(self, rank: int, description: Description) -> list[int]:
        """Sizes for every axis of the array ask for them all, whatever their names."""
        options = {"--kernel": self.kernel, "--stride": self.stride, "--padding": self.padding}
        counts = {option: len(x) for option, x in options.items() if isinstance(x, tuple)}
        if not description.dimensions or rank in counts.values():
            return [*range(rank)]
        axes = usual_axes(description.dimensions)
        for option, count in counts.items():
            if count != len(axes):
                raise ArgumentError(
                    f"{option} has {count} sizes for {[description.names[i] for i in axes]}; give "
                    f"one or {len(axes)}, or choose among {description.names} with --axes"
                )
        return axes


class FilePooling:
    """Checks all that it can and plans every level, before anything is written."""

    def __init__(self, source: Path, target: Path, pooling: Pooling, levels: int | None) -> None:
        self._target = Target.at(target, levels)
        self._source = open_volume(source, pooling.reduction in (None, "mode"), pooling.nodata)
        self._target.require_apart(source)
        spec, chunks = Spec(self._source.shape, self._source.dtype), self._source.chunks
        if spec.size == 0 or not spec.shape:
            raise ArgumentError(f"{source} holds {spec}, which has nothing to pool; check the file")
        description = self._target.named(self._source.description, spec.shape)
        if pooling.reduction is None:
            colours = description.colours
            is_labels = description.is_labels or (colours.palette and not colours.is_ramp)
            pooling = pooling._replace(reduction="mode" if is_labels else "avg")
        if pooling.reduction == "mode":
            _refuse_colours(source, self._target, description, spec.shape)
            if spec.dtype.kind in "iu":  # so that nobody averages the result
                description = description._replace(is_labels=True)
        keep_dtype = pooling.keep_dtype or self._target.is_image
        prefers_nan = pooling.nodata is None and not self._target.is_image
        grain = self._target.usual_chunks(description)

        self._steps: list[tuple[Tiling, Rules]] = []
        self._levels: list[Level] = []
        for level in range(levels or 1):
            try:
                op = pooling.op(spec.shape, description)
            except ArgumentError as error:
                if not level:
                    raise
                raise ArgumentError(
                    f"--levels {levels} is too many: level {level} has shape {spec.shape}, "
                    f"which the window does not fit; use {level} at most"
                ) from error
            axes, (result,) = axes_of(op, spec.shape), op.results([spec])
            if grain and not level:
                grain = choose_grain(axes, chunks, grain, spec.dtype.itemsize)
                if levels:
                    self._levels.append(
                        Level(spec, tuple(map(min, grain, spec.shape)), description)
                    )
            rules = Rules(description.marks, pooling.min_count, keep_dtype, prefers_nan)
            is_plain = not rules.marks and rules.min_count is None and self._target.is_image
            itemsize = max(spec.dtype.itemsize, 1 if is_plain else result.dtype.itemsize)
            tiling = Tiling(op, spec.shape, chunks, itemsize, grain)
            spec = Spec(result.shape, rules.dtype(op, spec))
            chunks = tuple(map(min, grain, spec.shape)) if grain else tiling.steps
            description = _pooled(description, axes)
            if rules.marks or rules.min_count is not None:
                description = description._replace(marks=rules.marks_of_result(spec.dtype))
            self._steps.append((tiling, rules))
            self._levels.append(Level(spec, chunks, description))

    @property
    def tiles(self) -> int:
        return sum(len(tiling) for tiling, _ in self._steps)

    def run(self, device: str, threads: int, done: Callable[[], None]) -> None:
        """`done` is called for each of `tiles`. Each level is pooled from the one before."""
        source = self._source
        with self._target.creating(self._levels) as targets:
            copy = targets.pop(0) if len(targets) > len(self._steps) else None
            # A small level is not decoded again to make the next.
            targets[:-1] = (x.remembering() if _is_small(x) else x for x in targets[:-1])
            for (tiling, rules), target in zip(self._steps, targets, strict=True):

                def pool(op: Pool, x: Array, rules: Rules = rules) -> Any:
                    return pool_present(op, x, rules, on_this_thread(device))[0]

                tiling.run(source, target, pool, threads, done, copy)
                source, copy = target, None


def _is_small(volume: Volume) -> bool:
    return Spec(volume.shape, volume.dtype).nbytes <= streaming.TILE_BYTES


def _pooled(description: Description, axes: list[Axis]) -> Description:
    """A result's cell lies at the centre of its window."""
    pairs = list(zip(description.dimensions, axes, strict=False))
    if any(x.kind == CHANNEL and not axis.is_identity for x, axis in pairs):
        description = description.without_channels()
    moved = (x.resampled(axis.stride, (axis.extent - 1) / 2 - axis.before) for x, axis in pairs)
    return description._replace(dimensions=tuple(moved))


def _refuse_colours(source: Path, target: Target, description: Description, shape: Shape) -> None:
    has_picture = {kind_of(split(source)[0]), target.kind} & {"image", "tiff"}
    if has_picture and description.names == [*"yxc"] and 1 < shape[-1] <= MAX_SAMPLES:
        raise ArgumentError(
            f"--mode would vote on each channel of {source} apart, and invent colours; "
            "save the labels as a greyscale or palette image, .npy or Zarr"
        )
