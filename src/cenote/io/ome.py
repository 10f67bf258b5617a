"""OME-Zarr's metadata, to and from a description. yaozarrs holds the specification."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from cenote.errors import FileError
from cenote.io.description import CHANNEL, OME_ZARR, SPACE, TIME, Description, Dimension, kind_named
from cenote.io.extras import require

KEEPS = ("pixel size", "origin", "no-data mark", "channel names")

_RANKS = {TIME: 0, SPACE: 2}
_LETTERS = {TIME: "t", CHANNEL: "c"}
_COLOURS = ("00FF00", "FF00FF", "00FFFF", "FFFF00", "FF0000", "0000FF")
_RGB = {"Red": "FF0000", "Green": "00FF00", "Blue": "0000FF"}


def _models() -> Any:
    return require("yaozarrs", OME_ZARR).v05  # in 0.4, a multiscale has the same members


def metadata_of(group: Any) -> Mapping[str, Any]:
    """Version 0.5 has it under one key."""
    attributes = dict(group.attrs)
    return dict(attributes["ome"]) if isinstance(attributes.get("ome"), dict) else attributes


def levels_of(metadata: Mapping[str, Any], name: str) -> dict[str, Description]:
    """Each level of the first image by its path, the finest first."""
    given = metadata["multiscales"][0]
    try:
        with warnings.catch_warnings(action="ignore"):  # about what the specification only advises
            image = _models().Multiscale.model_validate(_upgraded(given))
    except ValueError as error:
        finest = (given.get("datasets") or [{}])[0].get("path", "0")
        raise FileError(
            f"{name} is not OME-Zarr 0.1 to 0.5 ({_first_problem(error)}); "
            f"correct it, or name one array, as in {name}/{finest}"
        ) from error
    native = {key: metadata[key] for key in ("omero", "image-label") if key in metadata}
    channels = native.get("omero", {}).get("channels", [])
    names = tuple(str(channel["label"]) for channel in channels if channel.get("label"))
    shared = Description(
        is_labels="image-label" in native,
        channel_names=names if len(names) == len(channels) else (),
        native={OME_ZARR: native | {"name": image.name}},
        others={"display settings": OME_ZARR} if any(native.values()) else {},
    )
    levels = {}
    for dataset in image.datasets:
        steps = [*dataset.coordinateTransformations, *(image.coordinateTransformations or ())]
        dimensions = []
        for index, axis in enumerate(image.axes):
            spacing, origin = 1.0, 0.0
            for step in steps:
                if step.type == "scale":
                    spacing, origin = spacing * step.scale[index], origin * step.scale[index]
                else:
                    origin += step.translation[index]
            known = spacing if spacing != 1 or axis.unit else None
            dimensions.append(Dimension(axis.name, axis.type or CHANNEL, axis.unit, known, origin))
        levels[dataset.path] = shared._replace(dimensions=tuple(dimensions))
    return levels


def _upgraded(image: Mapping[str, Any]) -> Mapping[str, Any]:
    """Before 0.4 there were no scales, and axes were letters: until 0.3, always all five."""
    if image.get("version") not in ("0.1", "0.2", "0.3"):
        return image
    axes = [{"name": name, "type": kind_named(name)} for name in image.get("axes", "tczyx")]
    unscaled = {"coordinateTransformations": [{"type": "scale", "scale": [1] * len(axes)}]}
    return {**image, "axes": axes, "datasets": [unscaled | x for x in image["datasets"]]}


def axis_order(description: Description) -> list[int]:
    """The format has time first and space last, as z, y and x."""
    keys = [(_RANKS.get(x.kind, 1), x.side) for x in description.dimensions]
    return sorted(range(len(keys)), key=keys.__getitem__)


def axis_names(description: Description) -> list[str]:
    """In the format's order. Viewers know the axes only by these letters."""
    dimensions = [description.dimensions[index] for index in axis_order(description)]
    space = list("zyx")
    names = [
        space.pop() if x.kind == SPACE and space else _LETTERS.get(x.kind, x.name)
        for x in dimensions[::-1]
    ]
    return names[::-1]


def attributes(
    levels: Sequence[Description],
    zarr_format: int,
    brightest: Sequence[tuple[float, float]] = (),
    is_rgb: bool = False,
) -> dict[str, Any]:
    """A group's, for arrays named 0, 1, ... `brightest` is each channel's range, for viewers."""
    order, native = axis_order(levels[0]), dict(levels[0].native.get(OME_ZARR, {}))
    ordered = [[level.dimensions[index] for index in order] for level in levels]
    if sum(x.kind not in _RANKS for x in ordered[0]) > 1:
        raise FileError(
            f"OME-Zarr cannot hold the axes {levels[0].names}, as it has only one besides time "
            "and space; use a plain .zarr"
        )
    image = {
        "name": native.pop("name", None) or "image",
        "axes": [
            {"name": name, "type": x.kind, "unit": x.unit}
            for name, x in zip(axis_names(levels[0]), ordered[0], strict=True)
        ],
        "datasets": [
            {
                "path": str(number),
                "coordinateTransformations": [
                    {"type": "scale", "scale": [x.scale for x in dimensions]},
                    {"type": "translation", "translation": [x.offset for x in dimensions]},
                ],
            }
            for number, dimensions in enumerate(ordered)
        ],
    }
    try:
        with warnings.catch_warnings(action="ignore"):
            image = _models().Multiscale.model_validate(image).model_dump(exclude_none=True)
    except ValueError as error:
        raise FileError(
            f"OME-Zarr cannot hold the axes {levels[0].names} ({_first_problem(error)}); "
            "use a plain .zarr"
        ) from error
    if levels[0].is_labels:  # its source was a path from where it lay
        label = native.get("image-label", {})
        native["image-label"] = {key: value for key, value in label.items() if key != "source"}
    if brightest and "omero" not in native:
        colours = itertools.cycle(_COLOURS) if len(brightest) > 1 else ["FFFFFF"]
        rows = zip(levels[0].channel_names, colours, brightest, strict=False)
        native["omero"] = {"channels": [_channel(*row) for row in rows]}
    if is_rgb and "omero" not in native:  # or a viewer would show three grey images
        native["omero"] = {"channels": [_channel(*row, (0, 255)) for row in _RGB.items()]}
    if zarr_format == 2:
        return {"multiscales": [image | {"version": "0.4"}], **native}
    return {"ome": {"version": "0.5", "multiscales": [image], **native}}


def _channel(name: str, colour: str, values: tuple[float, float]) -> dict[str, Any]:
    window = dict(zip(("min", "max", "start", "end"), values * 2, strict=True))
    return {"label": name, "color": colour, "active": True, "window": window}


def _first_problem(error: Any) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))}: {' '.join(problem['msg'].split())}".lstrip(": ")
