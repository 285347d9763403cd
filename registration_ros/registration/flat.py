"""Clouds that are outlines in one plane, as 2D scans are."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.geometry import se3
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.registration.matching import subset

_THINNEST = 2e-3  # RMS thickness over RMS radius: a centimetre in a room
_UPRIGHT = math.cos(math.radians(45))  # a plane that is nearer level than this is taken to be the right way up
_FILLED = 3.0  # halving the voxel doubles the count along a line, and quadruples it over an area
FLIP = np.diag([1.0, -1.0, -1.0, 1.0])


def plane_frame(points: np.ndarray) -> np.ndarray | None:
    """T_plane_cloud, which puts an outline at z = 0 by the least turn; None for any other cloud."""
    some = points[subset(len(points), 300)]
    centre = some.mean(axis=0)
    variances, axes = np.linalg.eigh((some - centre).T @ (some - centre) / len(some))
    radius = math.sqrt(variances.sum())
    if variances[0] > (_THINNEST * radius) ** 2:
        return None
    normal = axes[:, 0] * math.copysign(1, axes[2, 0])
    axis = np.cross(normal, (0, 0, 1))
    T = se3.exp(np.append([0, 0, 0], axis / np.sinc(math.acos(min(normal[2], 1.0)) / math.pi)))
    T[2, 3] = -normal @ centre
    some = se3.transform(T, points[subset(len(points), 20_000)])
    # One far stray would make any cloud look thin, so the thickness is held against the usual distance too.
    radius = float(np.median(np.linalg.norm(some - np.median(some, axis=0), axis=1)))
    if np.abs(some[:, 2]).mean() > 2 * _THINNEST * radius or not radius:
        return None
    fine, coarse = (len(voxel_centroids(some * (1, 1, 0), radius / parts)) for parts in (16, 8))
    return T if fine < _FILLED * coarse else None


def is_upright(T_plane_cloud: np.ndarray) -> bool:
    return bool(T_plane_cloud[2, 2] > _UPRIGHT)


def flattened(T_plane_cloud: np.ndarray, points: np.ndarray) -> np.ndarray:
    return se3.transform(T_plane_cloud, points) * (1, 1, 0)


def extruded(points: np.ndarray, step: float) -> np.ndarray:
    """The outline as low walls, whose normals lie in its plane."""
    return np.vstack([points + np.array([0, 0, k * step]) for k in range(-2, 3)])
