"""Surface normals from each point's neighbours."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry.neighbours import close_pairs, unsigned
from registration_ros.geometry.patches import plane_of
from registration_ros.geometry.voxels import as_rows
from registration_ros.jit import kernel


def estimate_normals(points: np.ndarray, radius: float, viewpoint: Sequence[float] | None = None) -> np.ndarray:
    """Unit normals that face `viewpoint`, or without one, the convex side. Zero for a point with under 2 neighbours.

    Time and memory grow with the number of points within `radius`, so reduce a dense cloud to voxels first.
    """
    points = as_rows(points)
    if not radius > 0 or not np.isfinite(points).all():
        raise InputError("normals need finite points and a positive radius")
    normals = normals_from_pairs(points, close_pairs(points, radius), radius)
    if viewpoint is not None:
        normals[np.einsum("ij,ij->i", normals, np.asarray(viewpoint, float) - points) < 0] *= -1
    return normals


def normals_from_pairs(points: np.ndarray, pairs: np.ndarray, radius: float) -> np.ndarray:
    """Planes through the pairs within `radius`. Each normal faces away from the mean of all its point's pairs.

    That rule needs no viewpoint, so a scan and a fused map agree on it wherever the surface bends.
    """
    sums, normals = np.zeros((len(points), 14)), np.zeros((len(points), 3))
    _fit_normals(points, pairs, float(radius), sums, normals)
    return normals


@kernel
def _fit_normals(points: np.ndarray, pairs: np.ndarray, radius: float, sums: np.ndarray, normals: np.ndarray) -> None:
    scale = 1.0 / radius
    for n in range(len(pairs)):
        i, j = unsigned(pairs[n, 0]), unsigned(pairs[n, 1])
        x, y = (points[j, 0] - points[i, 0]) * scale, (points[j, 1] - points[i, 1]) * scale
        z = (points[j, 2] - points[i, 2]) * scale
        # Far pairs count for little, so they decide only where near ones are few or in a line, as on a LiDAR's ring.
        w = 1.0 if x * x + y * y + z * z <= 1.0 else 0.005
        even = (w * x * x, w * x * y, w * x * z, w * y * y, w * y * z, w * z * z, w, 1.0)
        odd = (w * x, w * y, w * z, x, y, z)
        for k in range(8):
            sums[i, k] += even[k]
            sums[j, k] += even[k]
        for k in range(6):
            sums[i, 8 + k] += odd[k]
            sums[j, 8 + k] -= odd[k]
    for i in range(len(points)):
        s = sums[i]
        if s[7] >= 2:
            x, y, z, w = s[8], s[9], s[10], 1.0 / (s[6] + 1.0)
            xx, xy, xz = s[0] - w * x * x, s[1] - w * x * y, s[2] - w * x * z
            x, y, z, _, _ = plane_of(xx, xy, xz, s[3] - w * y * y, s[4] - w * y * z, s[5] - w * z * z)
            sign = -1.0 if x * s[11] + y * s[12] + z * s[13] > 0 else 1.0
            normals[i, 0], normals[i, 1], normals[i, 2] = sign * x, sign * y, sign * z
