"""Variables of NetCDF files, and the axes of any array that follows the CF conventions."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cenote.errors import FileError
from cenote.io.description import (
    COORDINATES,
    SPACE,
    TIFF,
    TIME,
    Description,
    Dimension,
    kind_named,
    unit_named,
)
from cenote.io.extras import require
from cenote.io.packing import MARK_KEYS, PACKING_KEYS, Packing, held_by
from cenote.io.tiff import geo
from cenote.io.tiff.metadata import Style
from cenote.io.volume import Box, Volume, runs
from cenote.spec import Array
from cenote.support.locks import Lock

SUFFIXES = (".nc", ".nc4", ".cdf")
# How a coordinate declares that it is a map's y or x.
_SIDES = {
    text: side
    for side, (axis, word, way) in enumerate(
        [("Y", "latitude", "north"), ("X", "longitude", "east")], 1
    )
    for text in (
        f"axis={axis}",
        f"standard_name={word}",
        f"standard_name=projection_{axis.lower()}_coordinate",
        *(f"units=degree{s}_{end}" for s in ("", "s") for end in (way, way[0].upper())),
    )
}

_library = Lock()  # NetCDF's C code takes one thread at a time


def open_variable(path: Path, name: str | None) -> Volume:
    netcdf = require("netCDF4", "NetCDF")
    with _library, netcdf.Dataset(path) as file:
        if file.disk_format == "NETCDF3" and os.path.getsize(path) < _classic_size(file):
            raise ValueError("it is cut short")  # the library would read zeros
        file.set_auto_maskandscale(False)
        name = _chosen(path, file, name)
        variable = file[name]
        attributes, dtype = dict(vars(variable)), np.dtype(variable.dtype)
        if dtype.kind == "f" and dtype.itemsize > 2:  # what cells that were never written hold
            attributes.setdefault("_FillValue", netcdf.default_fillvals[dtype.str[1:]])
        axes = {}
        for axis in variable.get_dims():
            values = axis.group().variables.get(axis.name)
            axes[axis.name] = None if values is None else (values[...], vars(values))
        chunks = variable.chunking()
        if not isinstance(chunks, list):
            chunks = runs(variable.shape)
        shape = variable.shape

    def read(box: Box) -> Array:
        with _library, netcdf.Dataset(path) as file:
            file.set_auto_maskandscale(False)
            return np.asarray(file[name][box])

    volume = Volume(shape, dtype, tuple(chunks), read)
    return described(volume._replace(is_encoded=chunks != runs(shape)), axes, attributes)


def _chosen(path: Path, file: Any, name: str | None) -> str:
    variables: dict[str, Any] = {}
    groups = [file]
    for group in groups:
        groups += group.groups.values()
        variables |= {f"{group.path}/{key}".lstrip("/"): x for key, x in group.variables.items()}
    links = (vars(x).get(key, "") for x in variables.values() for key in ("bounds", "coordinates"))
    auxiliary = " ".join(map(str, links)).split()
    numbers = {key: x for key, x in variables.items() if getattr(x.dtype, "kind", "S") in "iuf"}
    grids = [key for key, x in numbers.items() if x.ndim > 1 and x.name not in auxiliary]
    if name is None and len(grids) == 1:
        return grids[0]
    if name is not None and (key := name.replace(os.sep, "/").lstrip("/")) in variables:
        return key
    names = grids or list(variables)
    problem = f"holds {names}" if name is None else f"has no variable {name!r}, only {names}"
    raise FileError(f"{path} {problem}; name one, as in {path}:{next(iter(names), 'NAME')}")


def _classic_size(file: Any) -> int:
    """The least bytes that a NetCDF 3 file with these contents takes, by its specification."""
    count = 8 if file.data_model == "NETCDF3_64BIT_DATA" else 4
    offset = 4 if file.data_model == "NETCDF3_CLASSIC" else 8

    def padded(size: int) -> int:
        return size + -size % 4

    def item(value: Any) -> int:
        return count + padded(
            len(value.encode()) if isinstance(value, str) else np.array(value).nbytes
        )

    def attributes(owner: Any) -> int:
        values = {key: owner.getncattr(key, "latin-1") for key in owner.ncattrs()}
        texts = {key: "x" * len(x) for key, x in values.items() if isinstance(x, str)}
        return 4 + count + sum(item(key) + 4 + item(x) for key, x in (values | texts).items())

    size = 12 + 3 * count + sum(item(name) + count for name in file.dimensions) + attributes(file)
    records = [x for x in file.variables.values() if x.ndim and x.get_dims()[0].isunlimited()]
    for name, x in file.variables.items():
        size += item(name) + count * (2 + x.ndim) + attributes(x) + 4 + offset
        rows = len(x) if len(records) > 1 and any(x is y for y in records) else 1
        size += rows and rows * padded(math.prod(x.shape) // rows * x.dtype.itemsize)
    return int(size) - 3  # the last padding may be left out


def described(
    volume: Volume,
    axes: Mapping[str, tuple[Array, Mapping[str, Any]] | None],
    attributes: Mapping[str, Any],
) -> Volume:
    """`axes` gives each one's coordinates and their attributes. As in xarray, NaN is missing."""
    dimensions = tuple(_dimension(name, *(found or (None, {}))) for name, found in axes.items())
    others: dict[str, str | None] = {}
    native, placed = {}, sorted((x for x in dimensions if x.side), key=lambda x: x.side)
    centres = [found[0] for x in placed if x.spacing and (found := axes[x.name])]
    if len(centres) == 2 and [x.side for x in placed] == [1, 2]:
        native[TIFF] = Style.of_map(geo.placing(*centres))
    if unplaced := {x for x in dimensions if axes[x.name] and x.origin is None}:
        others[COORDINATES] = TIFF if native and unplaced <= {*placed} else None
    if keys := [
        key for key in attributes if key not in (*MARK_KEYS, *PACKING_KEYS, "_ARRAY_DIMENSIONS")
    ]:
        others[f"attributes {keys}"] = None
    packing = Packing.of(attributes, volume.dtype)
    if dimensions:
        packing = packing._replace(
            marks=held_by(packing.stored(volume.dtype), [*packing.marks, math.nan])
        )
    if len(dimensions) != len(volume.shape):  # a name may be used twice
        return volume._replace(description=Description(others=others), packing=packing)
    return volume._replace(
        description=Description(dimensions, native=native, others=others), packing=packing
    )


def _dimension(name: str, values: Array | None, attributes: Mapping[str, Any]) -> Dimension:
    """Even steps are a spacing. Only rising ones in a known unit, or in none, have an origin."""
    units = str(attributes.get("units", ""))
    is_time = str(attributes.get("axis")) == "T" or " since " in units
    declared = (f"{key}={attributes.get(key)}" for key in ("axis", "standard_name", "units"))
    side = next((_SIDES[text] for text in declared if text in _SIDES), 0)
    kind = TIME if is_time else kind_named(name)
    dimension = Dimension(name, kind, unit_named(units), declared_side=side)
    if values is None or values.ndim != 1 or len(values) < 2 or values.dtype.kind not in "iuf":
        return dimension
    places = values.astype(np.float64)
    step = float(places[-1] - places[0]) / (len(places) - 1)
    if dimension.kind not in (SPACE, TIME) or not np.allclose(np.diff(places), step, 1e-2, 0):
        return dimension
    is_placed = step > 0 and " since " not in units
    return dimension._replace(spacing=abs(step), origin=float(places[0]) if is_placed else None)
