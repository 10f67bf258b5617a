"""Running a model over an image in a file, a tile at a time, into another file."""

import contextlib
import math
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cenote.errors import ArgumentError
from cenote.io.arrays import converted, note_unscaled
from cenote.io.description import CHANNEL, SPACE, Description, Dimension
from cenote.io.extras import require
from cenote.io.packing import marked
from cenote.io.targets import Target
from cenote.io.volume import Box, Level, Volume
from cenote.io.volumes import open_volume
from cenote.jobs.tiles import map_tiles
from cenote.jobs.tiles.probing import Prober
from cenote.runtime.model import Model, planner_of
from cenote.spec import Array, DType, Shape, Spec, is_float
from cenote.window import PerAxis, ceil_div

# A compressed input is decoded in blocks of whole chunks, at least this many cells a side.
_LEAST_BLOCK = 256


class Layout(NamedTuple):
    """For each axis of a model's array after the batch, the file's axis, or None if it has none.

    The file's other axes, such as time, are the batch.
    """

    axes: tuple[int | None, ...]
    shape: Shape
    """The file's."""

    @property
    def items(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.axes]

    @property
    def model_shape(self) -> Shape:
        sizes = (1 if axis is None else self.shape[axis] for axis in self.axes)
        return math.prod(self.shape[axis] for axis in self.items), *sizes

    @property
    def order(self) -> list[int]:
        return [*self.items, *(axis for axis in self.axes if axis is not None)]

    def boxes(self, box: Box) -> list[Box]:
        """The file's box for each item in a box of the model's array."""
        boxes = []
        for item in range(box[0].start, box[0].stop):
            places = np.unravel_index(item, [self.shape[axis] for axis in self.items] or [1])
            spans = {a: slice(int(i), int(i) + 1) for a, i in zip(self.items, places, strict=False)}
            spans |= {a: span for a, span in zip(self.axes, box[1:], strict=True) if a is not None}
            boxes.append(tuple(spans[axis] for axis in range(len(self.shape))))
        return boxes


class _Input:
    """The file as the array that the model takes. Missing cells are NaN."""

    def __init__(self, volume: Volume, layout: Layout, model: Model) -> None:
        self._volume, self._layout, self._port = volume, layout, model.inputs[0]
        self.shape, self.dtype = layout.model_shape, self._port.dtype
        self.ndim = len(self.shape)

    def __getitem__(self, box: Box) -> Array:
        box = tuple(slice(*span.indices(n)[:2]) for span, n in zip(box, self.shape, strict=True))
        y = np.empty([span.stop - span.start for span in box], self.dtype)
        for item, cells in zip(y, self._layout.boxes(box), strict=True):
            x = self._volume.read(cells).transpose(self._layout.order).reshape(item.shape)
            if (marks := self._volume.description.marks) and is_float(self.dtype):
                x = np.where(marked(x, marks), np.nan, x)
            item[...] = converted(x, self._port)
        return y


class _Output:
    """Takes blocks of a model's result, and keeps each one's least and greatest value."""

    def __init__(self, volume: Volume, layout: Layout, done: Callable[[], None]) -> None:
        self._volume, self._layout, self._done = volume, layout, done
        self.ends: list[float] = []

    def __setitem__(self, box: Box, y: Array) -> None:
        order, dtype = self._layout.order, self._volume.dtype
        if y.dtype.kind in "iu" and y.dtype != dtype and (lost := y[y != y.astype(dtype)]).size:
            raise ArgumentError(
                f"an output has the value {lost[0]}, and this format holds {dtype.name}; "
                "use -o with a .zarr, .ome.zarr, .tif or .npy"
            )
        for item, cells in zip(y, self._layout.boxes(box), strict=True):
            sizes = [cells[axis].stop - cells[axis].start for axis in order]
            self._volume.write(cells, item.reshape(sizes).transpose(np.argsort(order)))
        self.ends += [np.fmin.reduce(y, None), np.fmax.reduce(y, None)] if y.size else []
        self._done()


class TiledRun:
    """Checks all that it can and plans the tiles, before anything is written."""

    def __init__(
        self,
        model: Model,
        source: Path,
        target: Target,
        tile: PerAxis | None,
        overlap: PerAxis | None,
    ) -> None:
        if len(model.inputs) != 1:
            raise ArgumentError(f"the model has {len(model.inputs)} inputs; only one can be tiled")
        volume, self._targets = open_volume(source), target.each(len(model.output_names))
        for each in self._targets:
            each.require_apart(source)
        description, layout = _layout(model, volume, source)
        array: Any = _Input(volume, layout, model)
        if volume.is_encoded:  # or every tile would decode the strips that it crosses again
            sizes = [1 if axis is None else volume.chunks[axis] for axis in layout.axes]
            blocks = [1, *(ceil_div(_LEAST_BLOCK, size) * size for size in sizes)]
            lazy = require("dask.array", "A tiled run", "dask")
            array = lazy.from_array(array, blocks, name=False, meta=np.empty(0, array.dtype))
        try:
            results = map_tiles(model, array, tile, overlap=overlap)
        except ArgumentError as error:
            message = str(error).removeprefix("map_tiles: ").replace("overlap=, such as ", "")
            raise ArgumentError(message.replace("overlap=", "--overlap ")) from error
        self._results = results if isinstance(results, tuple) else (results,)
        prober = Prober(planner_of(model), Spec(array.shape, array.dtype))
        self._plans = [
            _plan(prober, number, y, target.for_labels(y.dtype), layout, description)
            for number, y in enumerate(self._results)
        ]
        note_unscaled(volume.dtype, model.inputs[0])
        if not all(map(math.isnan, description.marks)) and is_float(array.dtype):
            warnings.warn(
                f"{source} marks missing cells with {description.marks[0]}; the model gets NaN",
                stacklevel=1,
            )

    @property
    def tiles(self) -> int:
        return sum(y.npartitions for y in self._results)

    def run(self, threads: int, done: Callable[[], None]) -> list[tuple[Spec, Array]]:
        """For each output, what its file holds, and some values that include the extremes."""
        with contextlib.ExitStack() as stack:
            outputs = [
                _Output(stack.enter_context(target.creating([level]))[0], layout, done)
                for target, (level, layout) in zip(self._targets, self._plans, strict=True)
            ]
            with ThreadPoolExecutor(threads) as pool:  # its tasks end before the files do
                lazy = require("dask.array", "A tiled run", "dask")
                lazy.store(list(self._results), outputs, lock=False, scheduler="threads", pool=pool)
        pairs = zip(self._plans, outputs, strict=True)
        return [
            (level.spec, np.array([x for x in output.ends if x == x]))
            for (level, _), output in pairs
        ]


def _layout(model: Model, volume: Volume, source: Path) -> tuple[Description, Layout]:
    """The model's channels are its second axis or its last, whichever is fixed and smaller."""
    description, shape = volume.description, volume.shape
    sizes = model.inputs[0].shape or ("",) * (4 if description.dimensions else len(shape))
    if not 3 <= (rank := len(sizes)) <= 5:
        raise ArgumentError(f"the model takes {model.inputs[0]}, which is no batch of images")
    fixed = {axis: n for axis in (1, rank - 1) if isinstance(n := sizes[axis], int)}
    is_first = min(fixed, key=fixed.__getitem__, default=1) == 1
    count = min(fixed.values(), default=None)
    if not description.dimensions and rank - 2 <= len(shape) <= 5:
        description = description.named(_guessed(shape, list("zyx"[5 - rank :]), is_first, count))
    kinds = [dimension.kind for dimension in description.dimensions]
    space = [axis for axis, kind in enumerate(kinds) if kind == SPACE][2 - rank :]
    channels = [axis for axis, kind in enumerate(kinds) if kind == CHANNEL]
    channel = max(channels, key=shape.__getitem__, default=None)
    spare = [axis for axis, size in enumerate(shape) if axis not in space and size == count != 1]
    if channel is None and kinds and len(spare) == 1:  # bands that were saved as pages
        (channel,) = spare
        warnings.warn(
            f"{source} has no axis of channels, so its {count} cells along "
            f"{description.names[channel]!r} are taken as the model's",
            stacklevel=1,
        )
        named = list(description.dimensions)
        named[channel] = Dimension("c", CHANNEL)
        description = description._replace(dimensions=tuple(named))
    found = 1 if channel is None else shape[channel]
    if len(space) < rank - 2 or found != (count or found):
        raise ArgumentError(
            f"{source} has shape {shape}{f' and the axes {description.names}' * bool(kinds)}, but "
            f"the model takes {model.inputs[0]}; it needs {rank - 2} axes of space and "
            f"{count or 'some'} channels"
        )
    return description, Layout((channel, *space) if is_first else (*space, channel), shape)


def _guessed(shape: Shape, space: list[str], is_first: bool, count: int | None) -> list[str]:
    """Names for an array's axes: the model's own layout, or else an image's or a stack's."""
    spare = len(shape) - len(space)
    sides = {True: ["c", *space], False: [*space, "c"]}
    fitting = [
        sides[first]
        for first in (is_first, not is_first)
        if spare and count in (None, shape[spare - 1 if first else -1])
    ]
    names = fitting[0] if fitting else sides[is_first] if spare > 1 else space
    unused = [name for name in "nmtz" if name not in names]
    return [*unused[len(unused) - len(shape) + len(names) :], *names]


def _plan(
    prober: Prober, number: int, y: Any, dtype: DType, layout: Layout, description: Description
) -> tuple[Level, Layout]:
    """An output's file has the input's axes, with the output's own channels."""
    dimensions = list(description.dimensions)
    shape, sources = list(layout.shape), dict[int, int]()
    for place, axis in enumerate(layout.axes, 1):
        if axis is None or dimensions[axis].kind != SPACE:
            continue
        reach = prober.reach(place)
        track = reach.outputs[number]
        dim = track.dim if track else place
        length = reach.shapes[number][dim]
        step = float(track.step) if track else reach.size / length
        # Layers without padding are taken to crop both ends alike.
        dimensions[axis] = dimensions[axis].resampled(
            step, (reach.size - length * step + step - 1) / 2
        )
        sources[dim], shape[axis] = axis, y.shape[dim]
    rest = [dim for dim in range(1, y.ndim) if dim not in sources]
    long = [dim for dim in rest if y.shape[dim] > 1]
    if len(long) > 1 or 0 in sources or y.shape[0] != layout.model_shape[0]:
        raise ArgumentError(
            f"an output has shape {y.shape}, which is not a batch of images; use cenote.map_tiles"
        )
    keys: list[Any] = list(range(len(shape)))
    sizes, named = dict(enumerate(shape)), dict(enumerate(dimensions))
    (channel,) = (axis for axis in layout.axes if axis not in sources.values())
    if channel is not None and not rest:
        keys.remove(channel)
    elif channel is not None or long:
        dim, channel = (long or rest)[0], -1 if channel is None else channel
        if channel < 0:
            keys.insert(min(sources.values()) if dim < min(sources) else len(keys), channel)
        sources[dim], sizes[channel] = channel, y.shape[dim]
        named[channel] = Dimension(named[channel].name if channel in named else "c", CHANNEL)
    axes = tuple(keys.index(sources[dim]) if dim in sources else None for dim in range(1, y.ndim))
    result = Layout(axes, tuple(sizes[key] for key in keys))
    chunks = dict(zip(axes, y.chunksize[1:], strict=True))
    marks = (math.nan,) if description.marks and is_float(y.dtype) else ()
    described = description.only_places(tuple(named[key] for key in keys))._replace(marks=marks)
    level = Level(
        Spec(result.shape, dtype), tuple(chunks.get(i, 1) for i in range(len(keys))), described
    )
    return level, result
