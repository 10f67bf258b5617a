"""Zarr stores in folders. A new one takes an old one's place only when it is whole."""

import contextlib
import functools
import itertools
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cenote.errors import CenoteError, FileError
from cenote.io import netcdf, ome
from cenote.io.description import CHANNEL, OME_ZARR, SPACE, Description
from cenote.io.extras import require
from cenote.io.packing import Packing, attributes_of
from cenote.io.volume import Box, Level, Volume, chunks_under, within
from cenote.spec import Array
from cenote.support.files import drafting

# The attribute that marks a group as a pyramid of ours, which a later one may replace.
_PYRAMID = "cenote_pyramid"
# Along each axis of space, the cells that are looked at to set a channel's contrast.
_GLIMPSE = 256


def _zarr() -> Any:
    return require("zarr", "Zarr", "dask")


def is_store(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in ("zarr.json", ".zarray", ".zgroup"))


def _volume(array: Any) -> Volume:
    access = array.__getitem__, array.__setitem__
    return Volume(array.shape, array.dtype, array.chunks, *access, is_encoded=True)


def open_array(path: Path) -> Volume:
    """An array, or the finest level of an OME-Zarr image."""
    zarr = _zarr()
    if not is_store(path):
        raise FileError(f"{path} is not a Zarr store; name a folder that holds a Zarr array")
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Group):
        return _open_image(path, node)
    volume, place = _volume(node), Path(os.path.abspath(path))
    folders = list(itertools.takewhile(is_store, place.parents))
    groups = [zarr.open_group(folder, mode="r", use_consolidated=False) for folder in folders]
    for folder, group in zip(folders, groups, strict=True):  # a level may lie in a group of its own
        with contextlib.suppress(CenoteError, KeyError):  # it is still an array
            levels = ome.levels_of(ome.metadata_of(group), str(folder))
            return _as_level(node, levels[place.relative_to(folder).as_posix()])
    names = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    axes: dict[str, Any] = dict.fromkeys(names if names and all(names) else ())
    for name in axes if groups else ():
        if isinstance(values := groups[0].get(name), zarr.Array) and values.ndim == 1:
            axes[name] = values[...], dict(values.attrs)
    return netcdf.described(volume, axes, dict(node.attrs) | attributes_of(node))


def _open_image(path: Path, group: Any) -> Volume:
    metadata = ome.metadata_of(group)
    if "bioformats2raw.layout" in metadata and "0" in group and "1" not in group:
        return open_array(path / "0")
    if "multiscales" not in metadata:
        ranks = {name: getattr(member, "ndim", 0) for name, member in group.members()}
        likeliest = max(sorted(ranks), key=ranks.__getitem__, default="0")  # not a coordinate
        raise FileError(
            f"{path} is a Zarr group that holds {sorted(ranks)}; "
            f"name one array, as in {path / likeliest}"
        )
    name, description = next(iter(ome.levels_of(metadata, str(path)).items()))
    if not isinstance(array := group.get(name), _zarr().Array):
        raise ValueError(f"its metadata lists the array {name!r}, which is missing")
    if "labels" in group:
        description = description._replace(others={**description.others, "labels": None})
    return _as_level(array, description)


def _as_level(array: Any, description: Description) -> Volume:
    if len(description.dimensions) != array.ndim:
        raise ValueError(f"its metadata has the axes {description.names} for shape {array.shape}")
    packing = Packing.of(dict(array.attrs), array.dtype)
    return _volume(array)._replace(description=description, packing=packing)


@contextlib.contextmanager
def creating(path: Path, levels: Sequence[Level], is_pyramid: bool) -> Iterator[list[Volume]]:
    """Yield one array, or a group's, which are numbered from 1."""
    with _drafting(path) as (draft, version):
        if is_pyramid:
            _zarr().create_group(draft, attributes={_PYRAMID: True}, zarr_format=version)
        places = [draft / str(n + 1) if is_pyramid else draft for n in range(len(levels))]
        pairs = zip(places, levels, strict=True)
        yield [_volume(_create(*pair, zarr_format=version)) for pair in pairs]


@contextlib.contextmanager
def creating_ome(path: Path, levels: Sequence[Level]) -> Iterator[list[Volume]]:
    """Yield an OME-Zarr image's levels, with their axes in the order that `levels` has."""
    zarr, descriptions = require("zarr", OME_ZARR), [level.description for level in levels]
    order = ome.axis_order(descriptions[0])
    with _drafting(path) as (draft, version):
        attributes = ome.attributes(descriptions, version, is_rgb=_is_rgb(levels[0]))
        attributes[_PYRAMID] = True
        group = zarr.create_group(draft, attributes=attributes, zarr_format=version)
        # What OME's own converter uses. Shuffling the bytes makes a camera's noise cheap to skip.
        codec = require("numcodecs", OME_ZARR).Blosc("lz4", clevel=5, shuffle=1)
        options: dict[str, Any] = {
            "compressors": zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"),
            "dimension_names": ome.axis_names(descriptions[0]),
        }
        if version == 2:
            options = {"compressors": codec, "chunk_key_encoding": {"name": "v2", "separator": "/"}}
        options["config"] = {"write_empty_chunks": True}  # looking costs more than compressing
        volumes = []
        for number, (spec, chunks, description) in enumerate(levels):
            shape, chunks = (
                tuple(sizes[index] for index in order) for sizes in (spec.shape, chunks)
            )
            level = Level(spec._replace(shape=shape), chunks, description)
            array = _create(place := draft / str(number), level, zarr_format=version, **options)
            volume = _volume(array)._replace(write=functools.partial(_write, array, place, codec))
            volumes.append(volume.transposed(np.argsort(order).tolist()))
        yield volumes
        if descriptions[0].channel_names:
            ranges = _ranges(volumes[-1], descriptions[-1])
            group.attrs.update(ome.attributes(descriptions, version, ranges))


def _is_rgb(level: Level) -> bool:
    """Whether each pixel is three bytes side by side."""
    (shape, dtype), _, description = level
    last = [dimension.kind for dimension in description.dimensions[-1:]]
    is_colour = (last, shape[-1:], dtype.name) == ([CHANNEL], (3,), "uint8")
    return is_colour and not description.channel_names


def _create(place: Path, level: Level, **options: Any) -> Any:
    (shape, dtype), chunks, description = level
    if description.marks:
        mark = description.marks[0]
        options["attributes"] = {"_FillValue": mark if math.isfinite(mark) else str(mark)}
        options["fill_value"] = mark
    dtype = np.dtype(dtype.str)  # Zarr knows only one of NumPy's two types for 64-bit integers
    return _zarr().create_array(place, shape=shape, dtype=dtype, chunks=chunks, **options)


def _write(array: Any, place: Path, codec: Any, box: Box, values: Array) -> None:
    """Whole chunks go straight to `codec`: Zarr's copies and event loop cost as much as that."""
    for index, held, cells in chunks_under(box, array.chunks):
        part = values[within(cells, box)]
        if cells != held:
            array[cells] = part
            continue
        path = place / array.metadata.encode_chunk_key(index)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(codec.encode(np.ascontiguousarray(part, array.dtype)))


def _ranges(volume: Volume, description: Description) -> list[tuple[float, float]]:
    """Each channel's least and greatest value, about the middle of the image."""
    box, channels = [], []
    for index, (size, dimension) in enumerate(
        zip(volume.shape, description.dimensions, strict=True)
    ):
        width = min({SPACE: _GLIMPSE, CHANNEL: size}.get(dimension.kind, 1), size)
        box.append(slice((size - width) // 2, (size + width) // 2))
        channels += [index] * (dimension.kind == CHANNEL)
    x = volume.read(tuple(box))
    planes = np.moveaxis(x, channels[0], 0) if channels else [x]
    numbers = (plane[np.isfinite(plane)] for plane in planes)
    return [(float(x.min()), float(x.max())) if x.size else (0.0, 1.0) for x in numbers]


@contextlib.contextmanager
def _drafting(path: Path) -> Iterator[tuple[Path, int]]:
    """Yield an empty folder that takes the place of `path`, and the format that it needs."""
    final = Path(os.path.realpath(path))
    version = 2 if os.path.isfile(final.parent / ".zgroup") else 3  # a group sees only its own
    try:
        _require_replaceable(path)
        with drafting(final) as draft:
            draft.mkdir()
            yield draft, version
            _swap(draft, final)
        _warn_of_stale_lists(final)
    except OSError as error:
        raise FileError(
            f"cannot write {path}: {error.strerror or error}; "
            "choose a name in an existing folder that is writable and has room"
        ) from error


def _warn_of_stale_lists(array: Path) -> None:
    for folder in itertools.takewhile(is_store, array.parents):
        with contextlib.suppress(ValueError, TypeError, LookupError):  # raised if there is none
            _zarr().open_consolidated(folder, mode="r")
            warnings.warn(
                f"the consolidated metadata of {folder} is now out of date; "
                "call zarr.consolidate_metadata on it",
                stacklevel=1,
            )


def _swap(draft: Path, final: Path) -> None:
    """A folder cannot be renamed over another. The old one is a draft only once it is replaced."""
    old = draft.with_suffix(".old")
    try:
        if final.exists():
            final.rename(old)
        draft.rename(final)
    finally:
        if old.exists():
            old.rename(draft if final.exists() else final)


def _require_replaceable(path: Path) -> None:
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    zarr, node = _zarr(), None
    with contextlib.suppress(ValueError, TypeError, LookupError):
        node = zarr.open(path, mode="r") if is_store(path) else None
    if isinstance(node, zarr.Array):
        return
    held = "something other than a Zarr array or a pyramid from cenote"
    if node is not None and _PYRAMID in node.attrs:  # a viewer may have saved labels into it
        added = sorted(x.name for x in path.iterdir() if x.is_dir() and not x.name.isdecimal())
        if not added:
            return
        held = f"{added} besides its levels"
    raise FileError(f"{path} holds {held}; remove it yourself, or choose another name")
