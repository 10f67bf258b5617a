"""What a file says about its array besides the values, in terms that every format shares."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cenote.errors import ArgumentError

SPACE, TIME, CHANNEL = "space", "time", "channel"
TIFF, OME_ZARR = "TIFF", "OME-Zarr"
PLACEMENTS = GEO_TAGS, COORDINATES, WORLD_FILE = "GeoTIFF placement", "coordinates", "world file"
# An unnamed last axis no longer than this is a pixel's colours.
MAX_SAMPLES = 4

# OME-Zarr's names for units, and for those of length their size.
METRES = {
    "picometer": 1e-12,
    "angstrom": 1e-10,
    "nanometer": 1e-9,
    "micrometer": 1e-6,
    "millimeter": 1e-3,
    "centimeter": 1e-2,
    "inch": 0.0254,
    "meter": 1.0,
    "kilometer": 1e3,
}
SYMBOLS = {
    **dict(zip(METRES, ("pm", "Å", "nm", "µm", "mm", "cm", "in", "m", "km"), strict=True)),
    "nanosecond": "ns",
    "microsecond": "µs",
    "millisecond": "ms",
    "second": "s",
    "minute": "min",
    "hour": "h",
    "day": "d",
}
_SPELLINGS = {symbol.casefold(): unit for unit, symbol in SYMBOLS.items()} | {
    **dict.fromkeys(("um", "micron", "\\u00b5m"), "micrometer"),
    "sec": "second",
    "hr": "hour",
    "us": "microsecond",
    "metre": "meter",
}
_KINDS = {
    **dict.fromkeys(("t", "times", "frame"), TIME),
    **dict.fromkeys(("c", "s", "channel", "channels", "band", "bands", "rgb"), CHANNEL),
    **dict.fromkeys(("n", "batch", "sample"), "batch"),
}
# The names that mark an image's or a map's two axes, and which of them each is.
_PLANES = (
    *(("y", "x"), ("lat", "lon"), ("latitude", "longitude"), ("northing", "easting")),
    *(("row", "col"), ("row", "column"), ("rows", "cols"), ("rows", "columns")),
    *(("rlat", "rlon"), ("grid_latitude", "grid_longitude"), ("nlat", "nlon"), ("yc", "xc")),
    *(("south_north", "west_east"), ("south_north_stag", "west_east_stag")),  # WRF
    *(("j", "i"), ("nj", "ni"), ("yh", "xh"), ("yq", "xq"), ("yt_ocean", "xt_ocean")),  # oceans
    *((f"eta_{grid}", f"xi_{grid}") for grid in ("rho", "u", "v", "psi")),  # ROMS
)
PLANE = {name: side for pair in _PLANES for side, name in enumerate(pair, 1)}
_DEPTHS = ("z", "Z", "k", "K")


def unit_named(text: object) -> str | None:
    """OME-Zarr's name for a unit such as "µm" or "hours since 2020", if it is a common one."""
    word = str(text).casefold().partition(" ")[0]
    forms = (word, word.removesuffix("s"))
    return next(
        (x if x in SYMBOLS else _SPELLINGS[x] for x in forms if x in SYMBOLS | _SPELLINGS), None
    )


def kind_named(name: object) -> str:
    folded = str(name).casefold()
    return TIME if TIME in folded.split("_") else _KINDS.get(folded, SPACE)


class Dimension(NamedTuple):
    """One axis. `spacing` and `origin`, the centre of its first cell, are those of the file read.

    Cell `i` has its centre where that file has `i * step + shift`.
    """

    name: str
    kind: str = SPACE
    unit: str | None = None
    spacing: float | None = None
    origin: float | None = None
    step: float = 1
    shift: float = 0
    declared_side: int = 0

    @property
    def side(self) -> int:
        """1 for a plane's y and 2 for its x, by what the file declares or by the name; else 0."""
        return self.declared_side or PLANE.get(self.name.casefold(), 0)

    @property
    def scale(self) -> float:
        return (self.spacing or 1.0) * self.step

    @property
    def offset(self) -> float:
        return (self.origin or 0.0) + (self.spacing or 1.0) * self.shift

    def resampled(self, step: float, shift: float) -> "Dimension":
        return self._replace(step=self.step * step, shift=self.shift + self.step * shift)


def usual_axes(dimensions: Sequence[Dimension]) -> list[int]:
    """Those of space. Beside a plane's two, only z: pressure levels or members are not to mix."""
    space = {i: x for i, x in enumerate(dimensions) if x.kind == SPACE}
    has_plane = {x.side for x in space.values()} >= {1, 2}
    return [i for i, x in space.items() if not has_plane or x.side or x.name in _DEPTHS]


class Colours(NamedTuple):
    """What an image's numbers stand for, which an image made from them must say too."""

    profile: bytes | None = None
    palette: list[int] | None = None
    is_ramp: bool = False
    """Whether the palette shows amounts, as a microscope's lookup table does, and not labels."""


class Description(NamedTuple):
    dimensions: tuple[Dimension, ...] = ()
    """One for each axis, or none."""
    marks: tuple[float, ...] = ()
    """The values that are not data. The first is written where a result is missing."""
    colours: Colours = Colours()
    is_labels: bool = False
    channel_names: tuple[str, ...] = ()
    native: Mapping[str, Any] = {}
    """By format, what only its own writer can keep."""
    others: Mapping[str, str | None] = {}
    """Other metadata, in words, and the format whose `native` holds it, if any does."""

    @property
    def names(self) -> list[str]:
        return [dimension.name for dimension in self.dimensions]

    def named(self, names: Sequence[str]) -> "Description":
        return self._replace(dimensions=tuple(Dimension(x, kind_named(x)) for x in names))

    def without_channels(self) -> "Description":
        """For a result whose channels are not the input's."""
        native = {name: kept for name, kept in self.native.items() if name != OME_ZARR}
        others = {name: kept for name, kept in self.others.items() if kept != OME_ZARR}
        return self._replace(channel_names=(), native=native, others=others)

    def only_places(self, dimensions: tuple[Dimension, ...]) -> "Description":
        """For other values at the same places, such as a model's."""
        native = {TIFF: self.native[TIFF].only_places()} if TIFF in self.native else {}
        places = {name: kept for name, kept in self.others.items() if name in PLACEMENTS}
        return Description(dimensions, native=native, others=places)

    def contents(self) -> list[str]:
        """In words, what a writer might drop."""
        held = {
            "pixel size": any(dimension.spacing for dimension in self.dimensions),
            "origin": any(dimension.origin for dimension in self.dimensions),
            "no-data mark": any(mark == mark for mark in self.marks[:1]),
            "colour profile": self.colours.profile,
            "palette": self.colours.palette,
            "channel names": self.channel_names,
        }
        return [*(name for name, value in held.items() if value), *self.others]


def numbered(caller: str, axes: Sequence[Any], names: Sequence[Any]) -> list[Any]:
    """`axes` with each name replaced by its place in `names`, in any letter case."""
    folded = [str(name).casefold() for name in names]
    numbers = []
    for axis in axes:
        if isinstance(axis, str) and axis not in names and axis.casefold() not in folded:
            have = f"use {', '.join(map(repr, names))}" if names else "its axes have no names"
            raise ArgumentError(
                f"{caller}: the input has no axis {axis!r}; {have}, or give numbers"
            )
        if isinstance(axis, str):
            axis = names.index(axis) if axis in names else folded.index(axis.casefold())
        numbers.append(axis)
    return numbers
