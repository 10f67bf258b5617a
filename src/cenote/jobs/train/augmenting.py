"""Random changes to a photo that keep its class."""

import math

import numpy as np
from PIL.Image import Image, Resampling

from cenote.runtime.preprocessing import Preprocessing
from cenote.spec import Array

LEAST_AREA = 0.5
MOST_STRETCH = 4 / 3
# How far brightness, contrast and saturation go either way. Hue stays, since it may be the class.
COLOUR_CHANGE = 0.2

_LUMA = np.array([0.299, 0.587, 0.114])


def augmented(
    image: Image, preprocessing: Preprocessing, flips: bool, random: np.random.Generator
) -> Array:
    """A crop of the model's size, perhaps mirrored, in other colours, as bytes."""
    area, stretch, across, down, mirror, *colour = random.random(8)
    # A share of the centre square's area, which is what the model will see, from anywhere.
    side = min(image.size) * math.sqrt(LEAST_AREA + (1 - LEAST_AREA) * area)
    ratio = MOST_STRETCH ** (stretch - 0.5)
    width, height = min(side * ratio, image.width), min(side / ratio, image.height)
    left, top = (image.width - width) * across, (image.height - height) * down
    box = left, top, min(left + width, image.width), min(top + height, image.height)
    method = Resampling[preprocessing.interpolation.upper()]
    crop = image.resize((preprocessing.input_size[1], preprocessing.input_size[0]), method, box)
    brightness, contrast, saturation = (1 + COLOUR_CHANGE * (2 * draw - 1) for draw in colour)
    mixing = (saturation * np.eye(3) + (1 - saturation) * _LUMA) * contrast
    matrix = np.c_[mixing, [128 * (1 - contrast)] * 3] * brightness  # all three in one pass
    pixels = np.asarray(crop.convert("RGB", tuple(matrix.ravel())))
    return pixels[:, ::-1] if flips and mirror < 0.5 else pixels
