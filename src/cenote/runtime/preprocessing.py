"""How a model's photos are prepared and its classes named, as its metadata records it."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from cenote.errors import ArgumentError, FileError
from cenote.spec import Array

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_SIDE = 16_384

_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming")
# Resizing the whole of a strip only to crop it could take gigabytes.
_MAX_ASPECT = 32


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop the centre and normalise, as timm and torchvision do. The names are timm's.

    The photo is resized until the crop takes `crop_pct` of its tighter side. `mean` and `std`
    apply to values from 0 to 1.
    """

    crop_pct: float = 0.875
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    input_size: tuple[int, ...] = ()
    """The crop's height and width, for a model that takes any."""

    def to_metadata(self) -> dict[str, str]:
        numbers = {key: json.dumps(getattr(self, key)) for key in ("crop_pct", "mean", "std")}
        size = {"input_size": json.dumps(self.input_size)} if self.input_size else {}
        return {**numbers, "interpolation": self.interpolation, **size}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Preprocessing:
        """What the metadata says, and ImageNet's usual values for the rest."""
        texts = cls().to_metadata() | {"input_size": ""} | dict(metadata)

        def numbers(key: str, counts: tuple[int, ...], low: float, high: float, fix: str) -> Any:
            try:
                values = tuple(map(float, texts[key].strip("[]() ").replace(",", " ").split()))
            except ValueError:
                values = ()
            if len(values) not in counts or not all(low <= value <= high for value in values):
                raise FileError(f"the model's metadata has {key}={texts[key]!r}; use {fix}")
            return values

        if texts["interpolation"] not in _INTERPOLATIONS:
            raise FileError(
                f"the model's metadata has interpolation={texts['interpolation']!r}; "
                f"use one of {', '.join(_INTERPOLATIONS)}"
            )
        sides = numbers("input_size", (0, 1, 2, 3), 1, MAX_SIDE, "a height and a width")
        return cls(
            input_size=tuple(map(int, sides * 2))[-2:],  # timm's has the channels in front
            crop_pct=numbers("crop_pct", (1,), 0.1, 1, "a number from 0.1 to 1")[0],
            interpolation=texts["interpolation"],
            mean=numbers("mean", (1, 3), -1, 1, "1 or 3 numbers, for pixels from 0 to 1"),
            std=numbers("std", (1, 3), 1e-6, 2, "1 or 3 positive numbers, for pixels from 0 to 1"),
        )

    def crop(self, image: Image, height: int, width: int) -> Image:
        """The resized image's centre."""
        from PIL.Image import Resampling

        method = Resampling[self.interpolation.upper()]
        least_width, least_height = (math.floor(side / self.crop_pct) for side in (width, height))
        if least_width == least_height:  # torchvision's rule rounds down; timm's own, to nearest
            size = [least_width * side // min(image.size) for side in image.size]
        else:
            shrink = min(image.width / least_width, image.height / least_height)
            size = [round(side / shrink) for side in image.size]
        left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
        if max(size) <= _MAX_ASPECT * min(size):
            return image.resize(size, method).crop((left, top, left + width, top + height))
        x, y = image.width / size[0], image.height / size[1]
        box = (left * x, top * y, (left + width) * x, (top + height) * y)
        return image.resize((width, height), method, box)

    def normalize(self, pixels: Array) -> Array:
        """uint8 (..., channels) as float32. For one channel, the three values are averaged."""
        mean, std = (np.array(values, np.float32) for values in (self.mean, self.std))
        if pixels.shape[-1] == 1:
            mean, std = mean.mean(keepdims=True), std.mean(keepdims=True)
        return np.asarray((pixels.astype(np.float32) / np.float32(255) - mean) / std)


def described(labels: object, preprocessing: object) -> dict[str, str]:
    """The metadata for `Model.save`'s arguments."""
    metadata = {} if preprocessing is None else _preprocessing_texts(preprocessing)
    if labels is not None:
        is_list = isinstance(labels, Iterable) and not isinstance(labels, str | Mapping | set)
        names = list(labels) if is_list else []  # type: ignore[call-overload]
        if not names or not all(isinstance(name, str) for name in names):
            raise ArgumentError(f"save: labels={labels!r:.60}; pass a list of names, one a class")
        metadata["labels"] = json.dumps(names)
    return metadata


def _preprocessing_texts(given: object) -> dict[str, str]:
    known = [field.name for field in fields(Preprocessing)]
    # timm's configurations say this too.
    if not isinstance(given, Mapping) or any(
        key not in known and (key, value) != ("crop_mode", "center") for key, value in given.items()
    ):
        raise ArgumentError(
            f"save: preprocessing={given!r}; pass a dict with any of {', '.join(known)}"
        )
    texts = {
        key: value if isinstance(value, str) else str(np.asarray(value).tolist())
        for key, value in given.items()
    }
    try:
        checked = Preprocessing.from_metadata(texts).to_metadata()
    except FileError as error:
        problem = str(error).removeprefix("the model's metadata")
        raise ArgumentError(f"save: preprocessing{problem}") from None
    return {key: text for key, text in checked.items() if key in given}
