"""The voxel size that suits two clouds."""

from __future__ import annotations

import numpy as np

from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.registration.matching import subset

_KEYPOINTS = 1500  # in the smaller cloud: enough to describe its shape, and no more
_MOST_KEYPOINTS = 200_000  # in the larger one


def choose_voxel(source: np.ndarray, target: np.ndarray) -> float:
    small, large = sorted(_voxel_for(points, min(_KEYPOINTS, 0.6 * len(points))) for points in (source, target))
    return max(small, large * (_KEYPOINTS / _MOST_KEYPOINTS) ** 0.5)


def _voxel_for(points: np.ndarray, count: float) -> float:
    """The size at which the points fill about `count` voxels."""
    sample = points.take(subset(len(points), 8 * _KEYPOINTS), axis=0)
    few = sample[:: len(sample) // 500 + 1]
    radii = np.linalg.norm(few - few[len(few) // 2], axis=1)
    radius = float(np.median(radii[radii > 0]) if radii.any() else np.ptp(points, axis=0).max())
    voxel = 2 * radius / count**0.5
    for _ in range(8):
        ratio = len(voxel_centroids(sample, voxel)) / count
        if 0.85 < ratio < 1.15:
            break
        voxel *= ratio**0.6  # a surface would need the square root; sparse scans thin out more slowly
    return voxel
