"""Photos as a model wants them, and the names of ImageNet's classes."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cenote.errors import ArgumentError
from cenote.io.images import as_seen, read_image
from cenote.io.labels import parse_labels
from cenote.runtime.preprocessing import Preprocessing
from cenote.spec import Array, is_float

if TYPE_CHECKING:
    from PIL.Image import Image

    from cenote.graph import Source
    from cenote.runtime.model import Model

_DATA = Path(__file__).with_name("data")
SAMPLE_PHOTO = _DATA / "cat.jpg"

_USUAL_SIDE = 224


def _example_sides(metadata: Mapping[str, str], channels_first: bool) -> tuple[int, ...]:
    """Those that a file with free sides was compiled or calibrated at, if it says."""
    sizes = re.fullmatch(r".*=\d+,(\d{1,4}),(\d{1,4}),(\d{1,4})", metadata.get("sample_shapes", ""))
    sides = tuple(map(int, sizes.groups()[channels_first:][:2])) if sizes else ()
    return sides if sides and all(sides) else (_USUAL_SIDE,) * 2


class ImageInput:
    """How a model wants its photos, from the shape of its input and from its metadata."""

    def __init__(self, model: Model | Source) -> None:
        port, *others = model.inputs or (None,)
        shape = (port and port.shape) or ()
        channel_axes = [axis for axis in (1, 3) if len(shape) == 4 and shape[axis] in (1, 3)]
        if port is None or others or not channel_axes:
            raise ArgumentError(
                f"the model takes ({', '.join(map(str, model.inputs))}), which is not a photo; use "
                "a model with one input of shape (N, 3, H, W) or (N, H, W, 3), or of 1 channel"
            )
        if not is_float(port.dtype) and port.dtype != np.uint8:
            raise ArgumentError(f"the model takes {port}; photos can be given as floats or uint8")
        self.channels_first = channel_axes[0] == 1
        self.grey = shape[channel_axes[0]] == 1
        self.batch = shape[0] if isinstance(shape[0], int) else None
        sides = shape[2:] if self.channels_first else shape[1:3]
        self.preprocessing = Preprocessing.from_metadata(model.metadata)
        example = _example_sides(model.metadata, self.channels_first)
        usual = zip(sides, self.preprocessing.input_size or example, strict=True)
        self.height, self.width = (side if isinstance(side, int) else n for side, n in usual)
        self.dtype = port.dtype

    def prepare(self, image: Image) -> Array:
        """An upright RGB image as one item of a batch."""
        crop = self.preprocessing.crop(image, self.height, self.width)
        pixels = np.atleast_3d(np.asarray(crop.convert("L") if self.grey else crop))
        if self.dtype != np.uint8:  # a model that takes bytes normalises them itself
            pixels = self.preprocessing.normalize(pixels)
        return np.array(
            pixels.transpose(2, 0, 1) if self.channels_first else pixels, self.dtype, order="C"
        )


def preprocess(photo: str | os.PathLike[str] | Image, model: Model) -> Array:
    """A photo, given as a path or a Pillow image, as a batch of one that `model` takes.

    It is turned upright, resized, cropped and normalised as the model's metadata says, or else
    as is usual for ImageNet, and has the model's layout and dtype.
    """
    import PIL.Image

    from cenote.runtime.model import Model

    if not isinstance(model, Model):
        raise ArgumentError(
            f"preprocess: model is a {type(model).__name__}; pass what cenote.load returns"
        )
    if not isinstance(photo, str | os.PathLike | PIL.Image.Image):
        raise ArgumentError(
            f"preprocess: photo is a {type(photo).__name__}; pass a path or a Pillow image "
            "(PIL.Image.fromarray makes one from an array)"
        )
    image = as_seen(photo) if isinstance(photo, PIL.Image.Image) else read_image(photo)
    return ImageInput(model).prepare(image)[None]


def imagenet_labels() -> list[str]:
    """The names of ImageNet's 1,000 classes, in the order of a pretrained model's scores."""
    return parse_labels((_DATA / "imagenet_classes.txt").read_text("utf-8"))
