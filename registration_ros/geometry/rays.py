"""Which rays would have had to pass through a surface."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.geometry.cells import patch_near
from registration_ros.geometry.patches import THICKNESS
from registration_ros.jit import kernel, whole

CLEAR, OTHER, WALL = range(3)


@kernel
def pierced(
    table: np.ndarray,
    cells: np.ndarray,
    patches: np.ndarray,
    size: float,
    walls: np.ndarray,
    walls_only: bool,
    T: np.ndarray,
    points: np.ndarray,
    rays: np.ndarray,
) -> np.ndarray:
    """For the chosen rows of a scan at pose T: CLEAR, or what the ray ends well behind."""
    found, start, along = np.empty(len(rays), np.uint8), np.zeros(3), np.zeros(3)
    for n in range(len(rays)):
        ray, found[n] = points[rays[n]], CLEAR
        length = math.sqrt((ray[0] - ray[4]) ** 2 + (ray[1] - ray[5]) ** 2 + (ray[2] - ray[6]) ** 2)
        for k in range(3):
            start[k] = T[k, 0] * ray[4] + T[k, 1] * ray[5] + T[k, 2] * ray[6] + T[k, 3]
            along[k] = (T[k, 0] * ray[0] + T[k, 1] * ray[1] + T[k, 2] * ray[2] + T[k, 3] - start[k]) / length
        t = 2 * size
        while t < length:
            x, y, z = start[0] + t * along[0], start[1] + t * along[1], start[2] + t * along[2]
            guide = patch_near(table, cells, size, x, y, z, whole(1))
            t += 4 * size if guide >= 0 else 6 * size
            if guide < 0 or not (walls[guide] or (found[n] == CLEAR and not walls_only)):
                continue
            # The coarse level names a plane nearby; the fine one says if it is there where the ray meets it.
            p = patches[guide]
            slope = p[3] * along[0] + p[4] * along[1] + p[5] * along[2]
            meets = (p[3] * (p[0] - start[0]) + p[4] * (p[1] - start[1]) + p[5] * (p[2] - start[2])) / slope
            if not (meets > 2 * size and (length - meets) * abs(slope) > 2 * size + 0.02 * length):
                continue
            x, y, z = start[0] + meets * along[0], start[1] + meets * along[1], start[2] + meets * along[2]
            patch = patch_near(table, cells, size, x, y, z, whole(0))
            q = patches[patch]
            if (
                patch >= 0
                and (walls[patch] or not walls_only)
                and abs(slope) > 0.15
                and q[THICKNESS] < (0.25 * size) ** 2
            ):
                close = (q[0] - x) ** 2 + (q[1] - y) ** 2 + (q[2] - z) ** 2 < (0.7 * size) ** 2
                if close and abs(p[3] * q[3] + p[4] * q[4] + p[5] * q[5]) > 0.9:
                    found[n] = WALL if walls[patch] else OTHER
                    if walls[patch]:
                        break
    return found
