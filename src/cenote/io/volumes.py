"""Opening an array in a file of any format that cenote reads."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cenote.errors import ArgumentError, CenoteError, FileError
from cenote.io import netcdf, pixels, stores
from cenote.io.description import WORLD_FILE, Description
from cenote.io.images import HEIF_SUFFIXES
from cenote.io.packing import Packing, held_by, with_nodata
from cenote.io.volume import Box, Volume, in_memory, mapped
from cenote.runtime.arrays import as_array
from cenote.spec import Array, Spec

_NO_MEMORY = 8  # as Windows numbers its errors
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".tf2", ".gtiff", ".lsm", ".stk", ".svs")
_KINDS = {
    ".npy": "npy",
    ".zarr": "zarr",
    **dict.fromkeys(TIFF_SUFFIXES, "tiff"),
    **dict.fromkeys(netcdf.SUFFIXES, "netcdf"),
    **dict.fromkeys((*pixels.FORMATS, *HEIF_SUFFIXES), "image"),
}


def kind_of(path: Path) -> str:
    """Whether a file of this name is "npy", "zarr", "tiff", "netcdf" or "image"."""
    suffix = path.suffix.lower()
    if suffix != ".npy" and (
        stores.is_store(path) or (not suffix and stores.is_store(path.parent))
    ):
        return "zarr"
    if suffix not in _KINDS:
        raise ArgumentError(
            f"{path} has no known format; use a name that ends in .npy, .zarr, .ome.zarr, .tif "
            f"or one of {' '.join(pixels.FORMATS)}, or for an input FILE.nc:VARIABLE"
        )
    return _KINDS[suffix]


def is_image_file(source: Path) -> bool:
    """Whether only `open_volume` reads it, and not NumPy."""
    path = split(source)[0]
    return _KINDS.get(path.suffix.lower(), "npy") != "npy" or stores.is_store(path)


def split(source: Path) -> tuple[Path, str | None]:
    """The file and the member that FILE:MEMBER names."""
    text = str(source)
    colons = (index for index in range(2, len(text)) if text[index] == ":")  # not a drive's
    end = next((index for index in colons if os.path.exists(text[:index])), None)
    if end is None or os.path.exists(source):
        return source, None
    return Path(text[:end]), text[end + 1 :]


def open_volume(source: Path, as_labels: bool = False, nodata: Any = None) -> Volume:
    """Its true values, unpacked. `nodata` is one more mark, or "none" to disregard the file's."""
    path, member = split(source)
    if not os.path.exists(path):
        raise FileError(f"cannot find {path}; check the path")
    with _reading(path):
        stored = _open(path, member, as_labels)
    dtype = as_array(np.empty(0, stored.dtype), str(source)).dtype.newbyteorder("=")
    packing = stored.packing
    if nodata == "none":
        packing = packing._replace(marks=())
    elif nodata is not None:
        packing = with_nodata(packing, nodata, dtype, "--nodata ")
    if stored.mask is not None and nodata != "none":
        packing = packing._replace(marks=packing.marks or held_by(dtype, [math.nan]))
        stored = _masked(path, stored, stored.mask, packing.marks)

    def read(box: Box) -> Array:
        with _reading(path):
            return np.asarray(packing.unpack(stored.read(box)))

    others = {**stored.description.others, **_beside(path)}
    description = stored.description._replace(marks=packing.unpacked_marks, others=others)
    dtype = packing.unpack(np.empty(0, dtype)).dtype
    return stored._replace(
        dtype=dtype, read=read, description=description, packing=Packing(), mask=None
    )


def _masked(path: Path, stored: Volume, mask: Volume, marks: tuple[float, ...]) -> Volume:
    """Hidden cells take the first mark. Any integer may be data, so none is chosen here."""
    if not marks:
        warnings.warn(
            f"{path} has a mask, which is not applied, so the cells that it hides count as data; "
            "to leave them out, pool with --nodata and a value that the data does not use",
            stacklevel=1,
        )
        return stored
    plane = [stored.description.names.index(name) for name in "yx"]
    across = [axis for axis in range(len(stored.shape)) if axis not in plane]

    def read(box: Box) -> Array:
        shown = np.expand_dims(mask.read(tuple(box[axis] for axis in plane)), across)
        return np.where(shown, stored.read(box), stored.dtype.type(marks[0]))

    return stored._replace(read=read)


def _beside(path: Path) -> dict[str, None]:
    """In words, the files in which maps keep what the format does not. None of them is read."""
    suffix = path.suffix
    worlds = (f"{suffix}w", f"{suffix[:2]}{suffix[-1:]}w", ".wld") if suffix else ()
    names = {WORLD_FILE: [path.stem + x for x in worlds], ".aux.xml file": [f"{path.name}.aux.xml"]}
    return {
        words: None
        for words, each in names.items()
        if any(os.path.isfile(path.parent / name) for name in each)
    }


def _open(path: Path, member: str | None, as_labels: bool) -> Volume:
    kind = kind_of(path)
    if kind == "zarr":
        return stores.open_array(path / member if member else path)
    if kind == "netcdf":
        return netcdf.open_variable(path, member)
    if kind == "tiff":
        from cenote.io.tiff.reading import open_series

        return open_series(path, member, as_labels)
    if member is not None:
        raise ArgumentError(f"{path} holds one array; leave out :{member}")
    if kind == "npy":
        try:
            stored = np.lib.format.open_memmap(path, "r")
        except OSError as error:
            if getattr(error, "winerror", None) == _NO_MEMORY:  # for a mapping past a file's end
                raise ValueError("it is shorter than its header says") from error
            raise
        return mapped(
            path, stored.offset, Spec.of(stored), "C" if stored.flags.c_contiguous else "F"
        )
    x, colours, key = pixels.read(path, as_labels)
    description = Description(colours=colours).named("yxc"[: x.ndim])
    if isinstance(key, tuple):
        description = description._replace(others={"transparent colour": None})
    marks = held_by(x.dtype, [key] if isinstance(key, int) else [])
    return in_memory(x)._replace(description=description, packing=Packing(marks))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (CenoteError, MemoryError):
        raise
    except Exception as error:  # header parsers and decompressors raise all kinds
        if isinstance(error, OSError) and error.strerror and (error.errno or 0) > 0:
            raise FileError(f"cannot read {path}: {error.strerror}; check the path") from error
        raise FileError(
            f"cannot read {path}: it is damaged, or not what its suffix says ({error}); "
            "write it again"
        ) from error
