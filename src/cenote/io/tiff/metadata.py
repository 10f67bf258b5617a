"""From a TIFF's tags to a description."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from cenote.io.description import (
    CHANNEL,
    GEO_TAGS,
    MAX_SAMPLES,
    SPACE,
    TIFF,
    TIME,
    Colours,
    Description,
    Dimension,
    unit_named,
)
from cenote.io.packing import Packing, held_by
from cenote.io.tiff import geo

NO_DATA, RESOLUTION_UNITS = 42113, {2: "inch", 3: "centimeter"}
GREY, RGB, PALETTE, YCBCR = 1, 2, 3, 6

_KINDS = {"T": TIME, "C": CHANNEL, "S": CHANNEL, "Z": SPACE, "Y": SPACE, "X": SPACE}
_IMAGEJ_DISPLAY = ("mode", "LUTs", "Ranges", "min", "max")
_IMAGEJ_OTHERS = ("Info", "Labels", "Overlays", "ROI", "Properties")
_OME_OTHERS = {"AcquisitionDate", "Description", "Experimenter", "Instrument", "Plane", "Plate"}
_OME_OTHERS |= {"ROI", "StageLabel", "StructuredAnnotations"}
_TEXT_TAGS = ("ImageDescription", "Artist", "Copyright", "DateTime", "Make", "Model")
_RATIONAL_POLYNOMIALS = 50844
# Of 65,535. A table for labels jumps by more between most of its neighbouring colours.
_MAX_RAMP_STEP = 1 << 13


class Style(NamedTuple):
    """How a TIFF was laid out, which one made from it follows."""

    dialect: str
    axes: str
    """tifffile's letters; S is a pixel's samples."""
    photometric: int
    extra_samples: tuple[int, ...]
    samples: int
    colormap: Any
    geo_tags: Mapping[int, Any]
    imagej: Mapping[str, Any]

    @classmethod
    def of_map(cls, geo_tags: Mapping[int, Any], dialect: str = "plain") -> "Style":
        return cls(dialect, "", GREY, (), 0, None, geo_tags, {})

    def only_places(self) -> "Style":
        tags = {code: value for code, value in self.geo_tags.items() if code != geo.GDAL_METADATA}
        return Style.of_map(tags, self.dialect)


def describe(file: Any, series: Any, number: int) -> tuple[Description, Packing]:
    page, axes = series.keyframe, _letters(series)
    tags = {tag.code: tag.value for tag in page.tags if tag.code in (*geo.TYPES, NO_DATA)}
    geo_tags = {code: value for code, value in tags.items() if code != NO_DATA}
    imagej = (file.imagej_metadata or {}) if series.kind == "imagej" else {}
    sizes, names = _resolution(page, imagej), ()
    if not sizes and geo.SCALE in tags:
        sizes = {x: (abs(size), None) for x, size in zip("XY", tags[geo.SCALE], strict=False)}
    others: dict[str, str | None] = {}
    if series.kind == "ome":
        root = ElementTree.fromstring(file.ome_metadata)
        ome_sizes, names = _from_ome(root.findall("{*}Image/{*}Pixels")[number])
        sizes |= ome_sizes
        if rest := sorted({node.tag.rpartition("}")[2] for node in root.iter()} & _OME_OTHERS):
            others[f"OME-XML {rest}"] = None
    if geo_tags.keys() - {geo.GDAL_METADATA}:
        others[GEO_TAGS] = TIFF
    if geo.GDAL_METADATA in tags:
        others["GDAL metadata (such as band scales)"] = TIFF
    own = series.kind in ("shaped", "imagej", "ome")  # their description is read, not dropped
    lost = [name for name in _TEXT_TAGS[own:] if name in page.tags]
    lost += [key for key in _IMAGEJ_OTHERS if key in imagej]
    lost += ["RPCCoefficients"] * (_RATIONAL_POLYNOMIALS in page.tags)
    others |= {f"tags {lost}": None} if lost else {}

    dimensions = []
    for index, letter in enumerate(axes):
        name = "c" if letter == "S" and "C" not in axes else letter.lower()
        name += str(index) * (axes.count(letter) > 1)
        spacing, unit = sizes.get(letter, (None, None))
        dimensions.append(Dimension(name, _KINDS.get(letter, "other"), unit, spacing))
    photometric = RGB if page.photometric == YCBCR else int(page.photometric)
    has_table = np.ndim(page.colormap) == 2
    if has_table and photometric == GREY and not imagej:
        photometric = PALETTE  # GDAL leaves it grey where the table came after the pixels
    style = Style(
        series.kind if series.kind in ("ome", "imagej") else "plain",
        axes,
        photometric,
        tuple(map(int, page.extrasamples)),
        page.samplesperpixel,
        page.colormap,
        geo_tags,
        {key: imagej[key] for key in _IMAGEJ_DISPLAY if key in imagej},
    )
    has_palette = photometric == PALETTE and has_table
    palette = (page.colormap.T[:256] >> 8).ravel().tolist() if has_palette else None
    is_ramp = bool(imagej and has_palette) and _is_smooth(page.colormap)
    channels = series.shape[axes.index("C")] if "C" in axes else 1
    description = Description(
        tuple(dimensions),
        colours=Colours(page.iccprofile, palette, is_ramp),
        channel_names=names if len(names) == channels and "S" not in axes else (),
        native={TIFF: style},
        others=others,
    )
    return description, Packing(_marks(tags.get(NO_DATA), series.dtype))


def _is_smooth(colormap: Any) -> bool:
    """The ends are left out: some tables give them colours that warn of clipping."""
    return bool(np.abs(np.diff(colormap[:, 1:-1].astype(int))).max(initial=0) <= _MAX_RAMP_STEP)


def _letters(series: Any) -> str:
    """Where the file does not say what its pages are, they are depth, then channels, then time."""
    axes: str = series.axes
    if axes.endswith("XQ") and "S" not in axes:
        axes = axes[:-1] + "S"
    if (
        axes == "QYX"
        and series.kind == "shaped"
        and series.shape[2] <= MAX_SAMPLES < series.shape[1]
    ):
        axes = "YXS"  # an array of a few bands that tifffile was not told of
    unused = [letter for letter in "TCZ" if letter not in axes]
    return "".join(unused.pop() if x in "QI" and unused else x for x in axes[::-1])[::-1]


def _resolution(page: Any, imagej: Mapping[str, Any]) -> dict[str, tuple[float, str | None]]:
    unit = unit_named(imagej.get("unit")) or RESOLUTION_UNITS.get(page.resolutionunit)
    sizes = {}
    for letter in "XY":
        pixels, length = page.tags.valueof(f"{letter}Resolution", (0, 0))[:2]
        if pixels > 0 and length > 0 and (unit or pixels != length):
            sizes[letter] = length / pixels, unit_named(imagej.get(f"{letter.lower()}unit")) or unit
    if _is_size(imagej.get("spacing")):
        sizes["Z"] = abs(imagej["spacing"]), unit_named(imagej.get("zunit")) or unit
    if _is_size(imagej.get("finterval")):
        sizes["T"] = abs(imagej["finterval"]), unit_named(imagej.get("tunit", "s"))
    return sizes


def _is_size(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < abs(value) < math.inf


def _from_ome(pixels: ElementTree.Element) -> tuple[dict[str, tuple[float, str | None]], Any]:
    keys = {**{letter: f"PhysicalSize{letter}" for letter in "XYZ"}, "T": "TimeIncrement"}
    sizes = {
        letter: (abs(size), unit_named(pixels.get(f"{key}Unit", "s" if letter == "T" else "µm")))
        for letter, key in keys.items()
        if _is_size(size := float(pixels.get(key, 0)))
    }
    names = [channel.get("Name") for channel in pixels.findall("{*}Channel")]
    return sizes, tuple(names) if all(names) else ()


def _marks(text: str | None, dtype: Any) -> tuple[float, ...]:
    if text is None or not (text := text.strip().replace(",", ".")):
        return ()
    try:
        marks = [int(text) if text.lstrip("+-").isdigit() else float(text)]
    except ValueError:
        raise ValueError(f"its GDAL_NODATA, {text!r}, is not a number") from None
    largest = float(np.finfo(np.float32).max)
    if dtype == np.float32 and math.isclose(abs(marks[0]), largest, rel_tol=1e-5):
        marks.insert(0, math.copysign(largest, marks[0]))  # it is often written with six digits
    return held_by(dtype, marks)
