"""An array in a file, read and written a box at a time. Each format makes one of these."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from cenote.io.description import Description
from cenote.io.packing import Packing
from cenote.spec import Array, DType, Shape, Spec
from cenote.window import ceil_div

Box: TypeAlias = tuple[slice, ...]

# A run of this many cells is as quick to read as a longer one.
_RUN = 1 << 14


def _read_only(box: Box, values: Array) -> None:
    raise AssertionError("this volume is an input")


class Volume(NamedTuple):
    shape: Shape
    dtype: DType
    chunks: Shape
    """The least that is worth reading at once."""
    read: Callable[[Box], Array]
    write: Callable[[Box, Array], None] = _read_only
    description: Description = Description()
    packing: Packing = Packing()
    """What `read` has still to undo. `volumes.open_volume` leaves nothing."""
    is_encoded: bool = False
    """Whether reading any of a chunk takes decoding all of it."""
    mask: "Volume | None" = None
    """Over the axes y and x, 0 where cells are not data. `volumes.open_volume` leaves none."""

    def transposed(self, order: Sequence[int]) -> "Volume":
        """Axis `i` of the result is axis `order[i]` of this one."""
        back = np.argsort(order).tolist()

        def arranged(items: Sequence[Any], places: Sequence[int] = order) -> tuple[Any, ...]:
            return tuple(items[place] for place in places) if items else ()

        return self._replace(
            shape=arranged(self.shape),
            chunks=arranged(self.chunks),
            read=lambda box: self.read(arranged(box, back)).transpose(order),
            write=lambda box, values: self.write(arranged(box, back), values.transpose(back)),
            description=self.description._replace(dimensions=arranged(self.description.dimensions)),
        )

    def remembering(self) -> "Volume":
        """The same, but what is written is read back from memory."""
        held = np.empty(self.shape, self.dtype)

        def write(box: Box, values: Array) -> None:
            self.write(box, values)
            held[box] = values

        return self._replace(read=held.__getitem__, write=write)


class Level(NamedTuple):
    """A volume that is to be written."""

    spec: Spec
    chunks: Shape
    description: Description


def whole(shape: Shape) -> Box:
    return tuple(slice(0, size) for size in shape)


def within(cells: Sequence[slice], outer: Sequence[slice]) -> Box:
    """`cells`, counted from the corner of `outer`."""
    pairs = zip(cells, outer, strict=True)
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)


def chunks_under(box: Box, chunks: Shape) -> Iterator[tuple[Shape, Box, Box]]:
    """For each chunk that `box` meets: its index, its own box, and the cells that both have."""
    spans = (range(s.start // n, ceil_div(s.stop, n)) for s, n in zip(box, chunks, strict=True))
    for index in itertools.product(*spans):
        held = tuple(slice(i * n, (i + 1) * n) for i, n in zip(index, chunks, strict=True))
        pairs = zip(box, held, strict=True)
        yield (
            index,
            held,
            tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs),
        )


def in_memory(x: Array) -> Volume:
    return Volume(x.shape, x.dtype, (1,) * x.ndim, x.__getitem__, x.__setitem__)


def mapped(path: str | Path, offset: int, spec: Spec, order: Literal["C", "F"] = "C") -> Volume:
    """Each box maps the file afresh: pages count as the process's memory while they are mapped."""

    def read(box: Box) -> Array:
        return np.asarray(np.memmap(path, spec.dtype, "r", offset, spec.shape, order)[box])

    def write(box: Box, values: Array) -> None:
        np.memmap(path, spec.dtype, "r+", offset, spec.shape, order)[box] = values

    return Volume(spec.shape, spec.dtype, runs(spec.shape, order), read, write)


def runs(shape: Shape, order: str = "C") -> Shape:
    """The chunks of an array that is stored in one piece."""
    fastest = len(shape) - 1 if order == "C" else 0
    return tuple(min(size, _RUN) if i == fastest else 1 for i, size in enumerate(shape))


def reserve(path: Path, offset: int, size: int) -> None:
    """Take all the room now. A full disk met through a mapping would kill the process."""
    with path.open("rb+") as file:
        if allocate := getattr(os, "posix_fallocate", None):
            allocate(file.fileno(), offset, size)
            return
        file.seek(offset)
        for start in range(0, size, 1 << 20):
            file.write(bytes(min(1 << 20, size - start)))
