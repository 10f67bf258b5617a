"""From a histogram to the range that 256 codes should cover."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cenote.spec import Array

STEPS = 255
BINS = 16 * STEPS
PERCENTILE = 99.999
# Clipped neighbours all err one way, so at the outputs they add up where rounding errors cancel,
# and later inputs go further than the samples. Chosen on PaddleOCR's recognisers and two ResNets.
CLIPPING = 16
# A scale for values that are all zero. The product of two is still a normal float32.
LEAST_SCALE = 2.0**-60


class Grid(NamedTuple):
    """The numbers `(i - zero) * scale`, for `i` from 0 to a number of steps."""

    scale: float
    zero: int

    @classmethod
    def covering(cls, low: float, high: float, steps: int = STEPS) -> Grid:
        """The range is stretched to hold 0, since padding and ReLU need a code for it."""
        low, high = min(low, 0), max(high, 0)
        scale = float(np.float32(max((high - low) / steps, LEAST_SCALE)))
        return cls(scale, min(round(-low / scale), steps))


# Takes the bins' centres, one of which is 0, and their counts. Gives the least and the most.
Method = Callable[[Array, Array], tuple[float, float]]


def _min_max(centres: Array, counts: Array) -> tuple[float, float]:
    return centres[0], centres[-1]


def _percentile(centres: Array, counts: Array) -> tuple[float, float]:
    shares = np.cumsum(counts) / counts.sum()
    first, last = np.searchsorted(shares, [1 - PERCENTILE / 100, PERCENTILE / 100])
    return centres[first], centres[last]


def _mse(centres: Array, counts: Array, clipping: float = 1) -> tuple[float, float]:
    """Rounding costs a twelfth of a step squared, except at 0; clipping, the excess squared."""
    shares = np.linspace(1, 1 / 16, 121)
    lows, highs = shares * centres[0], shares * centres[-1]
    below = np.maximum(lows[:, None] - centres, 0) ** 2 @ counts
    above = np.maximum(centres - highs[:, None], 0) ** 2 @ counts
    rounding = ((highs - lows[:, None]) / STEPS) ** 2 / 12 * counts[centres != 0].sum()
    errors = clipping * (below[:, None] + above) + rounding
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return lows[row], highs[column]


def _outputs(centres: Array, weights: Array) -> tuple[float, float]:
    """As `_mse`, where each element counts by how far it moves the outputs."""
    return _mse(centres, weights, CLIPPING)


def _entropy(centres: Array, counts: Array) -> tuple[float, float]:
    """The range whose codes change the distribution least, by Kullback-Leibler divergence."""
    counts = np.where(centres == 0, 0, counts)  # ReLU's zeros are exact, and would swamp the rest

    def divergence(share: float) -> float:
        low, high = share * centres[0], share * centres[-1]
        (kept,) = np.nonzero((centres >= low) & (centres <= high))
        inside = counts[kept]
        if not inside.any():
            return np.inf
        clipped = np.bincount(np.arange(len(counts)).clip(kept[0], kept[-1]) - kept[0], counts)
        used = clipped > 0
        codes = np.rint((centres[kept][used] - low) / (high - low) * STEPS).astype(int)
        # Each code's count is spread evenly over the bins that it stands for.
        spread = np.bincount(codes, inside[used])[codes] / np.bincount(codes)[codes]
        p, q = clipped[used] / counts.sum(), spread / counts.sum()
        return float(p @ np.log(p / np.maximum(q, 1e-12)))

    best = min(np.linspace(1, 1 / 8, 57), key=divergence)
    return best * centres[0], best * centres[-1]


METHODS: dict[str, Method] = {
    "outputs": _outputs,
    "mse": _mse,
    "minmax": _min_max,
    "percentile": _percentile,
    "entropy": _entropy,
}
