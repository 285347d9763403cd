"""What stands free and is the size of a person. One who walks ahead down a bare corridor would pass for its end."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.fitting.plane_model import SENSOR
from registration_ros.jit import kernel

_BEARINGS = 240  # so that each holds a ray of the coarsest scanners
_WIDEST, _GAP = 0.9, 0.4  # metres: of a figure, and between it and what is behind
_KNEE, _CHEST, _TALLEST = 0.4, 1.5, 2.2  # metres above the base


@kernel
def in_figures(rows: np.ndarray, flat: bool) -> np.ndarray:
    """Which of N x 8 points belong to figures, as seen from the first one's sensor."""
    bearings, ranges = np.empty(len(rows), np.int64), np.empty(len(rows))
    nearest, figure = np.full(_BEARINGS, np.inf), np.zeros(_BEARINGS, np.bool_)
    for i in range(len(rows)):
        x, y = rows[i, 0] - rows[0, SENSOR], rows[i, 1] - rows[0, SENSOR + 1]
        bearing = math.floor(math.atan2(y, x) * _BEARINGS / math.tau) % _BEARINGS
        bearings[i], ranges[i] = bearing, math.sqrt(x * x + y * y)
        if flat or _KNEE < rows[i, 2] < _CHEST:
            nearest[bearing] = min(nearest[bearing], ranges[i])
    for first in range(_BEARINGS):
        if nearest[first - 1] > nearest[first] + _GAP:
            for count in range(int(_WIDEST / (nearest[first] + _GAP) * _BEARINGS / math.tau)):
                step = nearest[(first + count + 1) % _BEARINGS] - nearest[(first + count) % _BEARINGS]
                if abs(step) > _GAP:
                    for k in range((count + 1) * (step > 0)):
                        figure[(first + k) % _BEARINGS] = True
                    break
    found = np.empty(len(rows), np.bool_)
    for i in range(len(rows)):
        found[i] = abs(ranges[i] - nearest[bearings[i]]) < _GAP
        figure[bearings[i]] &= not (found[i] and rows[i, 2] > _TALLEST)  # a post, or a trunk
    for i in range(len(rows)):
        found[i] &= figure[bearings[i]]
    return found
