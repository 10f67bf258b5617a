"""Samples for `cenote.quantize` from files, and the metadata that goes into its result."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from cenote.errors import ArgumentError, FileError
from cenote.graph import Savable
from cenote.io.arrays import read_inputs
from cenote.io.images import files_below, find_photos, read_image
from cenote.runtime.model import Model, outputs_of
from cenote.spec import Array
from cenote.zoo.photos import ImageInput, imagenet_labels

_ARRAYS = (".npy", ".npz")


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in _ARRAYS


def find_samples(path: Path) -> list[Path]:
    """The file itself, or a folder's photos, or if it has none its arrays."""
    try:
        return find_photos(path)
    except FileError:
        if os.path.isdir(path) and (arrays := files_below(path, _ARRAYS)):
            return arrays
        raise


def at_most(count: int, files: Sequence[Path]) -> list[Path]:
    """Spread evenly, since sorted files often come a class at a time."""
    count = min(count, len(files))
    return [files[index * len(files) // count] for index in range(count)]


def read_samples(
    files: Sequence[Path], model: Model, skip: Callable[[FileError], object]
) -> Iterator[tuple[Array, ...]]:
    """The files' batches. `skip` is told of each photo that cannot be read.

    Where the model fixes its batch, the last photos are repeated to fill theirs.
    """
    photos: list[Array] = []
    for file in files:
        if holds_arrays(file):
            yield tuple(read_inputs([str(file)], model.inputs))
            continue
        try:
            image = read_image(file)
        except FileError as error:
            skip(error)
            continue
        wanted = ImageInput(model)
        photos.append(wanted.prepare(image))
        if len(photos) == (wanted.batch or 1):
            yield (np.stack(photos),)
            photos.clear()
    if photos:
        yield (np.resize(photos, (ImageInput(model).batch or 1, *photos[0].shape)),)


def described(source: Savable, metadata: Mapping[str, str]) -> Savable:
    """`source` with more metadata. It must be the caller's own, fresh from `read_source`."""
    vars(source)["metadata"] = {**source.metadata, **metadata}
    return source


def photo_metadata(model: Model, labels: Sequence[str] | None, *, from_zoo: bool) -> dict[str, str]:
    """How the model's photos are prepared and what its classes are called, spelled out in full."""
    photos = ImageInput(model)
    metadata = photos.preprocessing.to_metadata() if photos.dtype != np.uint8 else {}
    if labels is not None or (from_zoo and "labels" not in model.metadata):
        blank = photos.prepare(Image.new("RGB", (photos.width, photos.height)))
        scores = outputs_of(model, [np.stack([blank] * (photos.batch or 1))])[0]
        classes = scores.size // max(len(scores), 1) if scores.ndim else 1
        names = imagenet_labels() if labels is None else list(labels)
        if len(names) == classes:
            metadata["labels"] = json.dumps(names)
        elif labels is not None:
            raise ArgumentError(
                f"there are {len(names)} labels for the model's {classes} classes; "
                "give one for each with --labels"
            )
    return metadata
