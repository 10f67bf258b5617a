"""The settings of a run, and how those that are not given follow from the photos."""

import math
from typing import NamedTuple

BODY_RATE = 5e-4
HEAD_RATE = 5e-3  # it starts from nothing
WEIGHT_DECAY = 0.05
SMOOTHING = 0.1
WARMUP_SHARE = 0.1

# Small photos gain little from being enlarged, but a network that halves five times needs room.
LEAST_SIDE, MOST_SIDE = 64, 224
# A few photos take many epochs to make enough steps, and many photos need few.
PHOTOS_TO_SEE, LEAST_EPOCHS, MOST_EPOCHS = 20_000, 3, 15


class Recipe(NamedTuple):
    """Its fields are named as the command's options are."""

    model: str
    epochs: int
    size: int
    batch: int
    head_only: bool
    flip: bool
    seed: int

    def steps(self, photos: int) -> int:
        """In one epoch."""
        return math.ceil(photos / self.batch)


def usual_epochs(photos: int) -> int:
    return min(max(round(PHOTOS_TO_SEE / photos), LEAST_EPOCHS), MOST_EPOCHS)


def usual_size(photo_side: int) -> int:
    return min(max(32 * math.ceil(photo_side / 32), LEAST_SIDE), MOST_SIDE)


def usual_batch(photos: int) -> int:
    return 32 if photos >= 512 else 16
