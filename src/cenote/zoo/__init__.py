"""Well-known image classifiers, their pretrained weights, and photos made ready for them.

`SAMPLE_PHOTO` is the path of the photo of a cat that comes with cenote.
"""

from cenote.zoo.catalog import names
from cenote.zoo.creation import create
from cenote.zoo.photos import SAMPLE_PHOTO, imagenet_labels, preprocess

__all__ = ["SAMPLE_PHOTO", "create", "imagenet_labels", "names", "preprocess"]
