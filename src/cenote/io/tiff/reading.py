"""Reading a box of a TIFF's series from just the strips or tiles under it."""

import contextlib
import logging
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from cenote.errors import FileError, UnsupportedError
from cenote.io import pixels
from cenote.io.description import TIFF, Dimension, kind_named
from cenote.io.tiff import metadata
from cenote.io.volume import Box, Volume, chunks_under, in_memory, mapped, runs, within
from cenote.spec import Array, Shape, Spec
from cenote.window import ceil_div

# tifffile logs a fault and goes on, with zeros or with fewer pages. These lose pixels, or the tags
# for axes, colours, placement or the no-data mark.
_SERIOUS = re.compile(
    r"series|page offset|offset to|tag list|circular|missing|incorrect Strip|no pages|incompletely"
    r"|TiffTag (270|320|33550|33922|34264|3473[567]|42113) .*invalid value offset"
)
_WHITE_IS_ZERO, _PREMULTIPLIED, _ORIENTATION = 0, 1, 274


def open_series(path: Path, member: str | None, as_labels: bool) -> Volume:
    """The file's first image, or the one that `member` numbers."""
    with _faults() as faults, tifffile.TiffFile(path) as file:
        len(file.pages)  # follows the chain of pages to its end
        found = file.series if member is not None else _stacked(file.series)
        count, number = len(found), int(member) if member and member.isdecimal() else 0
        if faults or not count:
            raise ValueError(next(iter(faults), "it has no image"))
        if member is not None and (not member.isdecimal() or number >= count):
            raise FileError(f"{path} has no image {member!r}; number one from 0 to {count - 1}")
        series = found[number]
        description, packing = metadata.describe(file, series, number)
        page, volume = series.keyframe, _lazy(series)
        volume = volume._replace(description=description, packing=packing)
        rest = [x for x in found[1:] if member is None and not x.keyframe.is_reduced]
        mask = _mask(path, series, [x for x in rest if x.keyframe.is_mask])
        if faults:
            raise ValueError(faults[0])
        lacks_codec = not _has_codecs(page)
        as_numbers = as_labels or description.colours.is_ramp
        if len(file.pages) == count == 1 and (lacks_codec or _is_picture(page, as_numbers)):
            with contextlib.suppress(FileError):  # Pillow lacks its type of pixel
                return _picture(path, page, as_numbers, volume)._replace(mask=mask)
        if lacks_codec:
            raise UnsupportedError(
                f"{path} has {page.bitspersample}-bit samples and the compression "
                f"{getattr(page.compression, 'name', page.compression)}, which needs "
                "imagecodecs; install it with: pip install 'cenote[volumes]'"
            )
    if others := sum(not x.keyframe.is_mask for x in rest):
        warnings.warn(
            f"{path} holds {others + 1} separate images, and the first is read; "
            f"name another as {path}:1",
            stacklevel=1,
        )
    return volume._replace(mask=mask)


def _stacked(found: list[Any]) -> list[Any]:
    """tifffile makes a series of each page that was saved by itself. Pages alike are a stack."""
    pages = [x.keyframe for x in found if x.kind == "shaped" and x.shape == x.keyframe.shape]
    if not 1 < len(found) == len(pages) or len({page.hash for page in pages}) > 1:
        return found
    first = found[0]
    shape, axes = (len(pages), *first.shape), f"I{first.axes}"
    return [tifffile.TiffPageSeries(pages, shape, first.dtype, axes, kind=first.kind)]


def _mask(path: Path, series: Any, inner: list[Any]) -> Volume | None:
    """GDAL's mask of all the bands, from the file or from the one beside it."""
    mask = _lazy(inner[0]) if inner else None
    if mask is None and (beside := path.with_name(f"{path.name}.msk")).is_file():
        mask = open_series(beside, "0", as_labels=True)
    plane = series.keyframe.imagelength, series.keyframe.imagewidth
    if mask is not None and mask.shape != plane:
        warnings.warn(
            f"{path} has a mask of shape {mask.shape}, not {plane}, so it is not applied",
            stacklevel=1,
        )
        return None
    return mask


@contextlib.contextmanager
def _faults() -> Iterator[list[str]]:
    faults: list[str] = []

    def record(entry: logging.LogRecord) -> bool:
        if _SERIOUS.search(message := re.sub(r"^<tifffile[^>]*> ", "", entry.getMessage())):
            faults.append(message.removesuffix(". Missing data are zeroed"))  # here they are not
        return False

    logger = logging.getLogger("tifffile")
    level = logger.level
    logger.setLevel(logging.WARNING)
    logger.addFilter(record)
    try:
        yield faults
    finally:
        logger.removeFilter(record)
        logger.setLevel(level)


def _has_codecs(page: Any) -> bool:
    known = tifffile.TIFF
    if page.bitspersample not in (1, 8, 16, 32, 64, 128) and not find_spec("imagecodecs"):
        return False
    return page.compression in known.DECOMPRESSORS and page.predictor in known.UNPREDICTORS


def _is_picture(page: Any, as_labels: bool) -> bool:
    """Whether its numbers are not what a viewer shows, as with inks or a turned photo."""
    if page.bitspersample > 8 or page.sampleformat != 1:
        return False
    plain = metadata.GREY, metadata.RGB, metadata.YCBCR, *([metadata.PALETTE] * as_labels)
    if page.is_shaped and page.photometric == _WHITE_IS_ZERO:
        return False  # how tifffile saves a mask
    is_turned = page.tags.valueof(_ORIENTATION, 1) != 1
    return page.photometric not in plain or is_turned or _PREMULTIPLIED in page.extrasamples


def _picture(path: Path, page: Any, as_labels: bool, stored: Volume) -> Volume:
    """Read whole by Pillow, as any other photo is."""
    x, colours, _ = pixels.read(path, as_labels)
    channels, description = math.prod(x.shape[2:]), stored.description
    if channels < page.samplesperpixel - (page.photometric not in (metadata.GREY, metadata.RGB)):
        raise FileError("Pillow has left out a band")
    x = x.astype(stored.dtype) if x.dtype == np.int32 else x  # Pillow widens signed integers
    named = {dimension.name: dimension for dimension in description.dimensions}
    names = "xy" if page.tags.valueof(_ORIENTATION, 1) > 4 else "yx"
    dimensions = [named[old]._replace(name=new) for old, new in zip(names, "yx", strict=True)]
    dimensions += [Dimension("c", kind_named("c"))] * (x.ndim - 2)
    style = description.native[TIFF]._replace(axes="YXS"[: x.ndim], samples=0)
    description = description._replace(
        dimensions=tuple(dimensions), colours=colours, native={TIFF: style}
    )
    same_values = page.photometric in (metadata.GREY, metadata.RGB) or colours.palette
    volume = in_memory(x)._replace(description=description)
    return volume._replace(packing=stored.packing) if same_values else volume


def _lazy(series: Any) -> Volume:
    """Axes of size 1 aside, a series's shape is a grid of pages and then a page's shape."""
    first, shape = series.keyframe, tuple(series.shape)
    if first.dtype is None:
        raise UnsupportedError(
            f"{series.parent.filehandle.path} has samples of {first.bitspersample} bits that "
            "NumPy has no type for; convert it first"
        )
    stored = Spec(shape, series.dtype.newbyteorder(series.parent.byteorder))
    if series.transform is None and series.dataoffset is not None and not series.is_multifile:
        _require_within(series.parent, series.dataoffset + stored.nbytes)
        return mapped(series.parent.filehandle.path, series.dataoffset, stored)
    pages = list(map(_page_reader, series))
    long, inner = [i for i, n in enumerate(shape) if n > 1], [n for n in first.shaped if n > 1]
    outer = long[: len(long) - len(inner)]
    if series.transform is not None or [shape[i] for i in long[len(outer) :]] != inner:
        return in_memory(series.asarray())
    numbers = np.arange(len(pages)).reshape([shape[i] for i in outer])

    def read(box: Box) -> Array:
        spans = (box[i] for i in long[len(outer) :])
        cells = tuple(next(spans) if n > 1 else slice(0, 1) for n in first.shaped)
        wanted = np.asarray(numbers[tuple(box[i] for i in outer)]).ravel()
        values = np.empty([len(wanted), *(span.stop - span.start for span in cells)], series.dtype)
        for number, part in zip(wanted, values, strict=True):
            pages[number](cells, part)
        return values.reshape([span.stop - span.start for span in box])

    least = (size for size, n in zip(_segment_shape(first), first.shaped, strict=True) if n > 1)
    least_by_axis = dict(zip(long[len(outer) :], least, strict=True))
    chunks = tuple(min(least_by_axis.get(i, 1), n) for i, n in enumerate(shape))
    if first.is_final:
        chunks = runs(shape)
    return Volume(shape, series.dtype, chunks, read, is_encoded=not first.is_final)


def _segment_shape(page: Any) -> Shape:
    """A strip's or a tile's, along the axes of `shaped`: planes, depth, rows, columns, samples."""
    if page.is_tiled:
        return 1, page.tiledepth, page.tilelength, page.tilewidth, page.shaped[-1]
    return 1, 1, page.rowsperstrip, *page.shaped[-2:]


def _page_reader(page: Any) -> Callable[[Box, Array], None]:
    """What fills an array from a box of the page. It opens the file itself, on any thread."""
    if page is None:
        raise ValueError("a page that its metadata lists is missing")
    first, path = page.keyframe, page.parent.filehandle.path
    offsets, counts, segment = page.dataoffsets, page.databytecounts, _segment_shape(first)
    grid = tuple(map(ceil_div, first.shaped, segment))
    if not (first.is_contiguous or min(len(offsets), len(counts)) >= math.prod(grid)):
        raise ValueError(f"a page has {len(offsets)} of its {math.prod(grid)} strips or tiles")
    _require_within(page.parent, max(map(sum, zip(offsets, counts, strict=False))))
    if page.is_final and all(counts):
        spec = Spec(first.shaped, first.dtype.newbyteorder(page.parent.byteorder))
        if sum(counts) < spec.nbytes:
            raise ValueError(f"a page has {sum(counts)} of its {spec.nbytes} bytes")
        return lambda box, values: np.copyto(values, mapped(path, offsets[0], spec).read(box))
    decode, tables = first.decode, {"jpegtables": page.jpegtables, "jpegheader": first.jpegheader}

    def read(box: Box, values: Array) -> None:
        with open(path, "rb") as file:
            for place, held, cells in chunks_under(box, segment):
                index = int(np.ravel_multi_index(place, grid))
                target = within(cells, box)
                if not (offsets[index] and counts[index]):  # left out, as in a sparse GeoTIFF
                    values[target] = first.nodata
                    continue
                file.seek(offsets[index])
                decoded = decode(file.read(counts[index]), index, **tables)[0]
                values[target] = decoded[None][within(cells, held)]

    return read


def _require_within(file: Any, end: int) -> None:
    if end > (size := os.path.getsize(file.filehandle.path)):
        raise ValueError(f"it is cut short, at {size:,} of {end:,} bytes")
