"""Arrays in .npy files, Zarr stores and images, read and written a box at a time."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cenote.errors import ArgumentError, CenoteError, FileError
from cenote.io import pixels, stores
from cenote.spec import Array, DType, Shape, Spec
from cenote.support.files import replacing, require_writable

Box: TypeAlias = tuple[slice, ...]

# A run of this many cells is as quick to read as a longer one.
_RUN = 1 << 14


class Volume(NamedTuple):
    shape: Shape
    dtype: DType
    chunks: Shape
    """The least that is worth reading at once."""
    read: Callable[[Box], Array]
    write: Callable[[Box, Array], None]
    colours: pixels.Colours = pixels.Colours()


# Makes a level's volume from its number, its shape and dtype, and its chunks.
Create: TypeAlias = Callable[[int, Spec, Shape], Volume]


def kind_of(path: Path) -> str:
    """Whether a file of this name is "npy", "zarr" or "image"."""
    suffix = path.suffix.lower()
    if suffix in (".npy", ".zarr"):
        return suffix[1:]
    if stores.is_store(path) or (not suffix and stores.is_store(path.parent)):
        return "zarr"
    if suffix in pixels.FORMATS:
        return "image"
    raise ArgumentError(
        f"{path} has no known format; use a name that ends in .npy, .zarr "
        f"or one of {' '.join(pixels.FORMATS)}"
    )


def open_volume(path: Path, as_labels: bool) -> Volume:
    if not os.path.exists(path):
        raise FileError(f"cannot find {path}; check the path")
    kind = kind_of(path)
    with _reading(path):
        if kind == "image":
            x, colours = pixels.read(path, as_labels)
            return _in_memory(x)._replace(colours=colours)
        volume = _mapped(path) if kind == "npy" else _stored(stores.open_array(path))

    def read(box: Box) -> Array:
        with _reading(path):
            return volume.read(box)

    return volume._replace(read=read)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (CenoteError, MemoryError):
        raise
    except Exception as error:  # header parsers and decompressors raise all kinds
        if isinstance(error, OSError) and error.strerror:
            raise FileError(f"cannot read {path}: {error.strerror}; check the path") from error
        raise FileError(
            f"cannot read {path}: it is damaged, or not what its suffix says ({error}); "
            "write it again"
        ) from error


def level_paths(path: Path, levels: int | None) -> list[Path]:
    """The files or stores that `creating` writes."""
    if levels is None or kind_of(path) == "zarr":
        return [path]
    return [path.with_stem(f"{path.stem}-{level}") for level in range(1, levels + 1)]


@contextlib.contextmanager
def creating(path: Path, levels: int | None, colours: pixels.Colours) -> Iterator[Create]:
    """Yield what makes one volume, or each of `levels`. They appear if the block succeeds."""
    kind, paths = kind_of(path), level_paths(path, levels)
    if kind == "zarr":
        with stores.creating(path, is_pyramid=levels is not None) as create:
            yield lambda level, spec, chunks: _stored(create(level, spec, chunks))
        return
    for final in paths:
        require_writable(final)
    images: dict[int, Array] = {}
    with contextlib.ExitStack() as stack:
        drafts = [stack.enter_context(replacing(final)) for final in paths]

        def create_file(level: int, spec: Spec, chunks: Shape) -> Volume:
            if kind == "npy":
                _allocate(drafts[level - 1], spec)
                return _mapped(drafts[level - 1])
            pixels.check(path, spec)
            return _in_memory(images.setdefault(level - 1, np.empty(*spec)))

        yield create_file
        for number, image in images.items():
            pixels.write(drafts[number], image, path.suffix, colours)


def _in_memory(x: Array) -> Volume:
    return Volume(x.shape, x.dtype, (1,) * x.ndim, x.__getitem__, x.__setitem__)


def _stored(array: Any) -> Volume:
    return Volume(array.shape, array.dtype, array.chunks, array.__getitem__, array.__setitem__)


def _mapped(path: Path) -> Volume:
    """Each box maps the file afresh: pages count as the process's memory while they are mapped."""

    def read(box: Box) -> Array:
        return np.asarray(np.lib.format.open_memmap(path, "r")[box])

    def write(box: Box, values: Array) -> None:
        np.lib.format.open_memmap(path, "r+")[box] = values

    x = np.lib.format.open_memmap(path, "r")
    fastest = x.ndim - 1 if x.flags.c_contiguous else 0
    chunks = tuple(min(size, _RUN) if i == fastest else 1 for i, size in enumerate(x.shape))
    return Volume(x.shape, x.dtype, chunks, read, write)


def _allocate(path: Path, spec: Spec) -> None:
    """Take all the room now. A full disk met through a mapping would kill the process."""
    with path.open("wb") as file:
        header = {"descr": spec.dtype.str, "fortran_order": False, "shape": spec.shape}
        np.lib.format.write_array_header_1_0(file, header)
        if reserve := getattr(os, "posix_fallocate", None):
            reserve(file.fileno(), file.tell(), spec.nbytes)
            return
        for start in range(0, spec.nbytes, 1 << 20):
            file.write(bytes(min(1 << 20, spec.nbytes - start)))
