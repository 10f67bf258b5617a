"""Writing a TIFF: the tags first, then uncompressed pixels in any order."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from cenote.errors import FileError
from cenote.io.description import (
    CHANNEL,
    METRES,
    SPACE,
    SYMBOLS,
    TIFF,
    TIME,
    Description,
    Dimension,
)
from cenote.io.tiff import geo
from cenote.io.tiff.metadata import GREY, NO_DATA, PALETTE, RESOLUTION_UNITS, RGB, Style
from cenote.io.volume import Volume, in_memory, mapped, reserve
from cenote.spec import Spec

_STRIP_BYTES = 1 << 18
_MAX_CLASSIC_BYTES = (1 << 32) - (1 << 25)
_IMAGEJ_DTYPES = ("uint8", "uint16", "int16", "float32")
_ALPHA = 2


@contextlib.contextmanager
def creating(draft: Path, name: Path, spec: Spec, description: Description) -> Iterator[Volume]:
    """`draft` will become `name`."""
    if spec.dtype.kind not in "biuf" or len(description.dimensions) < 2:
        raise FileError(f"cannot write {name}: TIFF cannot hold {spec}; use .npy or .zarr")
    order, spec, description = _upright(spec, description)
    options, back = _options(name, spec, description), np.argsort(order).tolist()

    def write(**pixels: Any) -> Any:
        try:
            return tifffile.imwrite(draft, **pixels, **options)
        except (ValueError, tifffile.OmeXmlError) as error:
            raise FileError(
                f"cannot write {name}: {'OME-' * options['ome']}TIFF cannot hold {spec} with axes "
                f"{options['metadata']['axes']} ({error}); use .npy or .zarr"
            ) from error

    if spec.dtype.kind == "b":  # eight to a byte, so they cannot be mapped
        yield in_memory(values := np.empty(*spec)).transposed(back)
        write(data=values)
        return
    offset, size = write(shape=spec.shape, dtype=spec.dtype, returnoffset=True)
    reserve(draft, offset, size)
    yield mapped(draft, offset, spec).transposed(back)


def _upright(spec: Spec, description: Description) -> tuple[list[int], Spec, Description]:
    """Pages come first, then y and x, then a pixel's samples. A TIFF's own order stays."""
    style, dimensions = description.native.get(TIFF), description.dimensions
    ranks = [x.side for x in dimensions]
    if (style and style.axes) or sorted(filter(None, ranks)) != [1, 2]:
        return [*range(spec.ndim)], spec, description
    if dimensions[-1].kind == CHANNEL:
        ranks[-1] = 3
    order = sorted(range(spec.ndim), key=ranks.__getitem__)
    shape, dimensions = tuple(spec.shape[i] for i in order), tuple(dimensions[i] for i in order)
    return order, spec._replace(shape=shape), description._replace(dimensions=dimensions)


def keeps(name: Path, spec: Spec, description: Description) -> list[str]:
    """Of `description.contents()`, what the file will hold."""
    _, spec, description = _upright(spec, description)
    dialect = _dialect(name, spec, description)
    kept = ["no-data mark", "colour profile", "palette", *["channel names"] * (dialect == "ome")]
    style, pages = description.native.get(TIFF), [x for x in description.dimensions if not x.side]
    kept += ["origin"] * bool(style and style.geo_tags and not any(x.origin for x in pages))
    return (
        kept
        if dialect == "plain" and _has_page_spacing(spec, description)
        else [*kept, "pixel size"]
    )


def _has_page_spacing(spec: Spec, description: Description) -> bool:
    pairs = zip(description.dimensions, _letters(spec, description), strict=True)
    return any(dimension.spacing for dimension, letter in pairs if letter not in "YX")


def _dialect(name: Path, spec: Spec, description: Description) -> str:
    """The source's, or OME-TIFF where the name asks for it or plain tags would not do."""
    style, axes = description.native.get(TIFF), _letters(spec, description)
    suits_ome = spec.dtype.name not in ("int64", "uint64", "float16")
    if name.stem.lower().endswith(".ome") or (style and style.dialect == "ome" and suits_ome):
        return "ome"
    samples = spec.shape[axes.index("S")] if "S" in axes else 1
    is_rgb = axes.endswith("S") and samples in (3, 4) and spec.dtype == np.uint8
    fits = spec.dtype.name in _IMAGEJ_DTYPES and spec.nbytes < _MAX_CLASSIC_BYTES
    fits &= list(axes) == [letter for letter in "TZCYXS" if letter in axes]
    if style and style.dialect == "imagej" and fits and (samples == 1 or is_rgb):
        return "imagej"
    has_more = _has_page_spacing(spec, description) or description.channel_names
    return "ome" if has_more and suits_ome and set(axes) <= set("TCZYXS") else "plain"


def _letters(spec: Spec, description: Description) -> str:
    style: Style | None = description.native.get(TIFF)
    if style and style.axes:
        return style.axes
    kinds = [dimension.kind for dimension in description.dimensions]
    if style and style.geo_tags and kinds == [CHANNEL, SPACE, SPACE]:
        return "SYX"  # GDAL's bands
    has_samples = spec.ndim > 2 and kinds[-1] == CHANNEL
    unused = {TIME: "T", CHANNEL: "C", SPACE: "Z"}
    pages = kinds[: spec.ndim - 2 - has_samples]
    return "".join(unused.pop(kind, "Q") for kind in pages[::-1])[::-1] + "YX" + "S" * has_samples


def _options(name: Path, spec: Spec, description: Description) -> dict[str, Any]:
    style: Style | None = description.native.get(TIFF)
    axes, dialect = _letters(spec, description), _dialect(name, spec, description)
    dimensions = dict(zip(axes, description.dimensions, strict=True))
    y, x = (dimensions.get(letter, Dimension(letter)) for letter in "YX")
    tags = geo.resampled(style.geo_tags, y, x) if style else {}
    extra = [(code, geo.TYPES[code], len(value), value, True) for code, value in tags.items()]
    if description.marks:
        extra.append((NO_DATA, "s", 0, repr(description.marks[0]).removesuffix(".0"), True))
    row_bytes = spec.nbytes // int(np.prod(spec.shape[: axes.find("Y") + 1]))
    options: dict[str, Any] = {
        "metadata": {"axes": axes},
        "extratags": [(*tag[:3], tag[3].encode(), True) if tag[1] == "s" else tag for tag in extra],
        "rowsperstrip": max(_STRIP_BYTES // row_bytes, 1),
        "bigtiff": spec.nbytes >= _MAX_CLASSIC_BYTES,
        "imagej": dialect == "imagej",
        "ome": dialect == "ome",
        **_colour_options(spec, axes, description, dialect == "imagej"),
    }
    if dialect == "imagej":
        assert style is not None
        options["metadata"] |= _imagej(dimensions, style)
    if dialect == "ome":
        options["metadata"] |= _ome(dimensions, description)
    if (x.spacing or y.spacing) and (x.unit or geo.SCALE not in tags):
        options |= _resolution(x, y, dialect)
    return options


def _colour_options(
    spec: Spec, axes: str, description: Description, is_imagej: bool
) -> dict[str, Any]:
    style: Style | None = description.native.get(TIFF)
    samples = spec.shape[axes.index("S")] if "S" in axes else 1
    palette, profile = description.colours.palette, description.colours.profile
    is_map = bool(style and style.geo_tags)  # whose fourth band is seldom alpha
    has_alpha = not is_map and samples in (2, 4) and spec.dtype.name in ("uint8", "uint16")
    colours = 3 if samples - has_alpha == 3 else 1
    options: dict[str, Any] = {"photometric": RGB if colours == 3 else GREY}
    options["extrasamples"] = [_ALPHA] if has_alpha else [0] * (samples - colours)
    if style and style.samples == samples:
        options = {"photometric": style.photometric, "extrasamples": style.extra_samples}
        has_table = style.photometric == PALETTE or is_imagej  # which colours grey pages too
        options["colormap"] = style.colormap if has_table and spec.dtype.kind == "u" else None
    elif style and style.samples and style.photometric == GREY:
        options = {"photometric": GREY, "extrasamples": [0] * (samples - 1)}
    elif palette and spec.dtype == np.uint8:
        table = np.resize([*palette, *bytes(768)], (256, 3)).T
        options = {"photometric": PALETTE, "colormap": table.astype(np.uint16) * 257}
    if options["photometric"] == PALETTE and options["colormap"] is None:
        options["photometric"] = GREY
    if samples > 1:
        options["planarconfig"] = "contig" if axes.endswith("S") else "separate"
    kind = {GREY: b"GRAY", RGB: b"RGB ", PALETTE: b"RGB "}.get(options["photometric"])
    if profile and kind in (None, profile[16:20]):
        options["iccprofile"] = profile
    return options | {"extrasamples": options.get("extrasamples") or None}


def _resolution(x: Dimension, y: Dimension, dialect: str) -> dict[str, Any]:
    """The tags know inches and centimetres. ImageJ names its unit apart."""
    codes = {unit: code for code, unit in RESOLUTION_UNITS.items()}
    sizes, code = [x.scale, y.scale], 1
    if dialect != "imagej" and x.unit in METRES and y.unit in METRES:
        unit = x.unit if x.unit in codes else "centimeter"
        sizes, code = [d.scale * METRES[str(d.unit)] / METRES[unit] for d in (x, y)], codes[unit]
    if not all(2**-31 < size < 2**31 for size in sizes):
        return {}
    return {"resolution": [1 / size for size in sizes], "resolutionunit": code}


def _imagej(dimensions: dict[str, Dimension], style: Style) -> dict[str, Any]:
    metadata = dict(style.imagej)
    keys = {"X": "unit", "Y": "yunit", "Z": "zunit", "T": "tunit"}
    for letter, dimension in dimensions.items():
        if letter in keys and dimension.unit:
            symbol = "inch" if dimension.unit == "inch" else SYMBOLS[dimension.unit]
            metadata[keys[letter]] = symbol.replace("µ", "u").replace("Å", "angstrom")
        if letter in "ZT" and (dimension.spacing or dimension.step != 1):
            metadata["spacing" if letter == "Z" else "finterval"] = dimension.scale
    return metadata


def _ome(dimensions: dict[str, Dimension], description: Description) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for letter, dimension in dimensions.items():
        if letter in "XYZT" and dimension.spacing:
            key = "TimeIncrement" if letter == "T" else f"PhysicalSize{letter}"
            metadata[key] = dimension.scale
            if unit := SYMBOLS.get(
                dimension.unit or "", None if letter == "T" else "reference frame"
            ):
                metadata[f"{key}Unit"] = unit
    if description.channel_names:
        metadata["Channel"] = {"Name": list(description.channel_names)}
    return metadata
