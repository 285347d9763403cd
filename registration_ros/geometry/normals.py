"""Surface normals from each point's neighbours."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry.neighbours import kd_tree
from registration_ros.geometry.voxels import as_rows
from registration_ros.jit import kernel


def estimate_normals(points: np.ndarray, radius: float, viewpoint: Sequence[float] | None = None) -> np.ndarray:
    """Unit normals that face `viewpoint`, or without one, the convex side. Zero for a point with under 2 neighbours.

    Time and memory grow with the number of points within `radius`, so reduce a dense cloud to voxels first.
    """
    points = as_rows(points)
    if not radius > 0 or not np.isfinite(points).all():
        raise InputError("normals need finite points and a positive radius")
    normals = normals_from_pairs(points, kd_tree(points).query_pairs(radius, output_type="ndarray"), radius)
    if viewpoint is not None:
        normals[np.einsum("ij,ij->i", normals, np.asarray(viewpoint, float) - points) < 0] *= -1
    return normals


def normals_from_pairs(points: np.ndarray, pairs: np.ndarray, radius: float) -> np.ndarray:
    """Planes through the pairs within `radius`. Each normal faces away from the mean of all its point's pairs.

    That rule needs no viewpoint, so a scan and a fused map agree on it wherever the surface bends.
    """
    moments, pull = np.zeros((len(points), 4, 4)), np.zeros((len(points), 4))
    _add_moments(points, pairs, float(radius), moments, pull)
    count = moments[:, 3, 3, None] + 1
    mean = moments[:, 3, :3] / count
    normals = np.linalg.eigh(moments[:, :3, :3] / count[:, None] - mean[:, :, None] * mean[:, None, :])[1][:, :, 0]
    return normals * (
        np.where(np.einsum("ij,ij->i", normals, pull[:, :3]) > 0, -1.0, 1.0)[:, None] * (pull[:, 3:] >= 2)
    )


@kernel
def _add_moments(points: np.ndarray, pairs: np.ndarray, radius: float, moments: np.ndarray, pull: np.ndarray) -> None:
    for n in range(len(pairs)):
        i, j = pairs[n, 0], pairs[n, 1]
        d = (points[j, 0] - points[i, 0], points[j, 1] - points[i, 1], points[j, 2] - points[i, 2])
        # Far pairs count for little, and so decide only where the near ones are few or in a line, as on a LiDAR's ring.
        weight = 1.0 if d[0] * d[0] + d[1] * d[1] + d[2] * d[2] <= radius * radius else 0.005
        for end, sign in ((i, 1.0), (j, -1.0)):
            pull[end, 3] += 1.0
            moments[end, 3, 3] += weight
            for a in range(3):
                pull[end, a] += sign * d[a]
                moments[end, 3, a] += sign * weight * d[a]
                for b in range(a + 1):
                    moments[end, a, b] += weight * d[a] * d[b]
