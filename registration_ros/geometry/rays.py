"""Which rays would have had to pass through a surface."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.geometry.cells import patch_near
from registration_ros.geometry.patches import THICKNESS, THIN
from registration_ros.jit import kernel, whole

CLEAR, OTHER, WALL = range(3)
_STRIDE = 4  # cells: one of the next coarser level
_SWAY = 0.02  # radians by which a ray may be off


@kernel
def pierced(
    table: np.ndarray,
    cells: np.ndarray,
    patches: np.ndarray,
    size: float,
    walls: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    """For each row of `starts` and `ends`: CLEAR, or what the ray ends well behind."""
    found, along = np.full(len(ends), CLEAR, np.uint8), np.zeros(3)
    for n in range(len(ends)):
        start, end, t = starts[n], ends[n], 2 * size
        length = math.sqrt((end[0] - start[0]) ** 2 + (end[1] - start[1]) ** 2 + (end[2] - start[2]) ** 2)
        for k in range(3):
            along[k] = (end[k] - start[k]) / length
        while t < length and found[n] != WALL:
            x, y, z = start[0] + t * along[0], start[1] + t * along[1], start[2] + t * along[2]
            guide = patch_near(table, cells, size, x, y, z, whole(1))
            t += _STRIDE * size * (1 + (guide < 0))
            if guide < 0 or not (walls[guide] or found[n] == CLEAR):
                continue
            # The coarse level names a plane nearby; the fine one says if it is there where the ray meets it.
            p = patches[guide]
            slope = p[3] * along[0] + p[4] * along[1] + p[5] * along[2]
            meets = (p[3] * (p[0] - start[0]) + p[4] * (p[1] - start[1]) + p[5] * (p[2] - start[2])) / slope
            if not (meets > 2 * size and (length - meets) * abs(slope) > _STRIDE * size + _SWAY * length):
                continue
            x, y, z = start[0] + meets * along[0], start[1] + meets * along[1], start[2] + meets * along[2]
            patch = patch_near(table, cells, size, x, y, z, whole(0))
            q = patches[patch]
            if patch >= 0 and q[THICKNESS] < (2 * THIN * size) ** 2:
                close = (q[0] - x) ** 2 + (q[1] - y) ** 2 + (q[2] - z) ** 2 < size**2 / 2
                if close and (p[3] * q[3] + p[4] * q[4] + p[5] * q[5]) ** 2 > 1 - THIN:
                    found[n] = WALL if walls[patch] else OTHER
    return found
