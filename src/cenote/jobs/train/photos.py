"""One folder of photos a class, as batches. Only the files' names are held in memory."""

import hashlib
import itertools
import math
import os
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from cenote.chunked.threads import in_lanes
from cenote.errors import FileError
from cenote.io.images import find_photos, read_image
from cenote.jobs.train.augmenting import augmented
from cenote.jobs.train.recipe import MOST_SIDE
from cenote.runtime.preprocessing import Preprocessing
from cenote.spec import Array
from cenote.support.locks import Lock

# A fifth of each class is kept for validation, but no more than tells accuracies a point apart.
VALIDATION_SHARE, ENOUGH_VALIDATION = 0.2, 5000
# Each lane holds two batches ready, and this many keep any device fed.
MAX_LANES = 8

_ARCHIVERS_FOLDERS = ("__MACOSX", "@eaDir")
_PARTS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_FIX = "put the photos of each class in a subfolder of its name"


class Batch(NamedTuple):
    images: Array
    labels: Array


def _class_folders(top: Path) -> list[Path]:
    try:
        folders = sorted(path for path in top.iterdir() if path.is_dir())
    except OSError as error:
        raise FileError(f"cannot list {top}: {error.strerror}; {_FIX}") from error
    folders = [
        f for f in folders if not f.name.startswith(".") and f.name not in _ARCHIVERS_FOLDERS
    ]
    if len(folders) < 2:
        found = f"only the class {folders[0].name!r}" if folders else "no subfolders"
        raise FileError(f"{top} has {found}, and training needs two classes or more; {_FIX}")
    if all(folder.name.lower() in _PARTS for folder in folders):
        part = min(folders, key=lambda folder: not folder.name.lower().startswith("train"))
        raise FileError(
            f"the subfolders of {top} are parts of a data set, not classes; pass {part}, "
            "of which some photos will be kept for validation"
        )
    return folders


class Photos:
    """`skip` is told once of each photo that cannot be read."""

    def __init__(self, top: Path, seed: int, skip: Callable[[FileError], object]) -> None:
        folders = _class_folders(top)
        self.classes = [folder.name for folder in folders]
        self._top, self._seed, self._skip = top, seed, skip
        self._unreadable: set[int] = set()
        self._skipping = Lock()
        self._names: list[bytes] = []
        self._short_sides: list[int] = []
        counts = list(map(self._list, folders))
        self.labels = np.repeat(range(len(counts)), counts)
        members = np.split(np.arange(len(self._names)), np.cumsum(counts[:-1]))
        training, validation = zip(*map(self._divide, folders, members), strict=True)
        self.training, self.validation = np.concatenate(training), np.concatenate(validation)

    def _list(self, folder: Path) -> int:
        try:
            found = find_photos(folder)
        except FileError:
            raise FileError(
                f"the class {folder.name!r} is empty; put photos in {folder}, or remove it"
            ) from None
        self._names += (os.fsencode(path.relative_to(self._top)) for path in found)
        return len(found)

    def _divide(self, folder: Path, members: Array) -> tuple[Array, Array]:
        """A class's photos for training and for validation. The first of each can be read."""
        order = np.random.default_rng([self._seed, members[0]]).permutation(members)
        images = (self._read(index, MOST_SIDE) for index in order.tolist())
        sides = [min(image.size) for image in itertools.islice(filter(None, images), 2)]
        if len(sides) < 2:
            raise FileError(
                f"the class {folder.name!r} has {'one photo' if sides else 'no photo'} that can be "
                f"read, and needs one to train on and one to check; add photos to {folder}"
            )
        self._short_sides += sides
        order = order[~np.isin(order, list(self._unreadable))]
        most = max(ENOUGH_VALIDATION // len(self.classes), 10)
        kept = min(max(round(len(order) * VALIDATION_SHARE), 1), most)
        return np.delete(order, range(1, kept + 1)), order[1 : kept + 1]

    @property
    def usual_side(self) -> int:
        """The shorter side of a typical photo, unless that is more than any model needs."""
        return statistics.median_high(self._short_sides)

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name in self._names:
            digest.update(name + b"\0")
        return digest.hexdigest()

    def _read(self, index: int, enough: int | None = None) -> Image | None:
        if index in self._unreadable:
            return None
        try:
            return read_image(self._top / os.fsdecode(self._names[index]), enough)
        except FileError as error:
            with self._skipping:
                if index not in self._unreadable:
                    self._unreadable.add(index)
                    self._skip(error)
            return None

    def shuffled(
        self, epoch: int, size: int, preprocessing: Preprocessing, flips: bool, threads: int
    ) -> Iterator[Batch]:
        """An epoch's augmented batches, which depend on nothing but the seed and `epoch`.

        All are full: the last goes round to the start, and the next photo stands in for a bad one.
        """
        order = np.random.default_rng([self._seed, epoch]).permutation(self.training)
        side = preprocessing.input_size[0]

        def photo_at(place: int) -> tuple[Image, int]:
            for step in range(len(order)):
                index = int(order[(place + step) % len(order)])
                if image := self._read(index, 2 * side):
                    return image, index
            raise FileError(f"no photo in {self._top} can be read any more; check its disk")

        def batch(number: int) -> Batch:
            random = np.random.default_rng([self._seed, epoch, number + 1])
            pixels, labels = np.empty((size, side, side, 3), np.uint8), np.empty(size, np.int64)
            for row in range(size):
                image, index = photo_at(number * size + row)
                pixels[row] = augmented(image, preprocessing, flips, random)
                labels[row] = self.labels[index]
            return Batch(preprocessing.normalize(pixels), labels)

        return _on_threads(batch, range(math.ceil(len(order) / size)), threads)

    def plain(
        self, indices: Array, size: int, preprocessing: Preprocessing, threads: int
    ) -> Iterator[Batch]:
        """Those that can be read, as `cenote classify` prepares them, at most `size` a batch."""

        def batch(part: Sequence[int]) -> Batch:
            crops = {
                index: np.asarray(preprocessing.crop(image, *preprocessing.input_size))
                for index in part
                if (image := self._read(index))
            }
            pixels = np.array(list(crops.values()), np.uint8)
            images = preprocessing.normalize(pixels.reshape(-1, *preprocessing.input_size, 3))
            return Batch(images, self.labels[list(crops)])

        parts = (indices[start : start + size].tolist() for start in range(0, len(indices), size))
        return _on_threads(batch, parts, threads)


def _on_threads(
    make: Callable[..., Batch], items: Iterable[object], threads: int
) -> Iterator[Batch]:
    return in_lanes(make, items, min(threads, MAX_LANES), wait=False)
