"""The voxel size that suits two clouds."""

from __future__ import annotations

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.registration.matching import subset

_KEYPOINTS = 1500  # in the smaller cloud: enough to describe its shape, and no more
_OUTLINE_KEYPOINTS = 150  # the same, in a 2D scan
_MOST_KEYPOINTS = 200_000  # in the larger one
_MOST_UNEQUAL = 80  # beyond this, the smaller is left with a few dozen


def choose_voxel(source: np.ndarray, target: np.ndarray, flat: bool = False) -> float:
    keypoints = _OUTLINE_KEYPOINTS if flat else _KEYPOINTS
    (small, _), (large, larger) = sorted(((_voxel_for(p, keypoints), p) for p in (source, target)), key=lambda p: p[0])
    if large > _MOST_UNEQUAL * small:
        raise InputError(
            f"one cloud is about {large / small:.0f} times as wide as the other; "
            "give both in the same unit, or crop the larger to the part that matters"
        )
    voxel = max(small, large * (_KEYPOINTS / _MOST_KEYPOINTS) ** (1 if flat else 0.5))
    # That is the bound for a surface. A filled volume has many more.
    while len(larger) > _MOST_KEYPOINTS and keypoints * (large / voxel) ** 3 > _MOST_KEYPOINTS:
        excess = len(voxel_centroids(larger, voxel)) / _MOST_KEYPOINTS
        if excess < 1.2:
            break
        voxel *= excess**0.4
    return voxel


def _voxel_for(points: np.ndarray, keypoints: int) -> float:
    """The size at which the points fill about so many voxels, or if they are few, begin to share voxels."""
    sample = points.take(subset(len(points), 6 * keypoints), axis=0)
    few = sample[:: len(sample) // 500 + 1]
    radii = np.linalg.norm(few - few[len(few) // 2], axis=1)
    radius = float(np.median(radii[radii > 0]) if radii.any() else np.ptp(points, axis=0).max())
    different = len(voxel_centroids(sample[:: len(sample) // (3 * keypoints) or 1], 1e-6 * radius))
    count = min(keypoints, 0.6 * different)
    voxel = 2 * radius / count**0.5
    for _ in range(8):
        ratio = len(voxel_centroids(sample, voxel)) / count
        if 0.85 < ratio < 1.15:
            break
        voxel *= ratio**0.6  # a surface would need the square root; sparse scans thin out more slowly
    return voxel
