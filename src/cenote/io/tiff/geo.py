"""GeoTIFF's tags: where an image lies on the map."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from cenote.io.description import Dimension
from cenote.spec import Array

SCALE, TIEPOINTS, MATRIX, KEYS, GDAL_METADATA = 33550, 33922, 34264, 34735, 42112
# The types of these, and of the keys' numbers and text.
TYPES = {SCALE: "d", TIEPOINTS: "d", MATRIX: "d", KEYS: "H", 34736: "d", 34737: "s"}
TYPES |= {GDAL_METADATA: "s"}

_RASTER_TYPE, _PIXEL_IS_POINT = 1025, 2
_STATISTIC = re.compile(r'\s*<Item name="STATISTICS_[^>]*>[^<]*</Item>')


def placing(y: Array, x: Array) -> dict[int, Any]:
    """The tags for cells whose centres are evenly spaced. They name no coordinate system."""
    matrix = np.diag([1.0, 1.0, 0.0, 1.0])
    for row, centres in enumerate((x, y)):
        step = (float(centres[-1]) - float(centres[0])) / (len(centres) - 1)
        matrix[row, row], matrix[row, 3] = step, float(centres[0]) - step / 2
    return {MATRIX: matrix.ravel().tolist()}


def resampled(tags: Mapping[int, Any], y: Dimension, x: Dimension) -> dict[int, Any]:
    """The tags for the new pixels. Raster coordinates count from a corner, or from a centre."""
    keys = np.reshape(tags.get(KEYS, ()), (-1, 4))[1:]
    centre = 0 if [_RASTER_TYPE, _PIXEL_IS_POINT] in keys[:, ::3].tolist() else 0.5
    steps = np.array([x.step, y.step], float)
    start = np.array([x.shift, y.shift]) + centre * (1 - steps)  # the new 0, in the old raster
    new = dict(tags)
    if MATRIX in tags:
        matrix = np.reshape(tags[MATRIX], (4, 4)).astype(float)
        matrix[:, 3] += matrix[:, :2] @ start
        matrix[:, :2] *= steps
        new[MATRIX] = matrix.ravel().tolist()
    if TIEPOINTS in tags:
        points = np.reshape(tags[TIEPOINTS], (-1, 6)).astype(float)
        if SCALE in tags:  # many readers take the point to be the corner, so it stays that
            points[:, 3:5] += (start - points[:, :2]) * tags[SCALE][:2] * (1, -1)
            points[:, :2] = 0
        else:
            points[:, :2] = (points[:, :2] - start) / steps
        new[TIEPOINTS] = points.ravel().tolist()
    if SCALE in tags:
        new[SCALE] = [*(steps * tags[SCALE][:2]).tolist(), *tags[SCALE][2:]]
    if GDAL_METADATA in tags:
        new[GDAL_METADATA] = _STATISTIC.sub("", tags[GDAL_METADATA])
    return new
