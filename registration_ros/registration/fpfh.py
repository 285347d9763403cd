"""Fast Point Feature Histograms (Rusu, Blodow and Beetz, 2009), in a form that needs no viewpoint."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry.neighbours import kd_tree
from registration_ros.geometry.normals import normals_from_pairs
from registration_ros.geometry.voxels import as_rows, voxel_centroids
from registration_ros.jit import kernel

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

_BINS = 11
_NORMAL_RADIUS, _FEATURE_RADIUS = 2.0, 5.0  # in voxels


@dataclass(frozen=True, eq=False)
class Features:
    """Keypoints with a descriptor each: FPFH from `describe`, or your own, compared by Euclidean distance."""

    points: np.ndarray  # N x 3
    descriptors: np.ndarray  # N x D
    voxel: float  # the spacing of the keypoints, which sets every tolerance

    def __post_init__(self) -> None:
        points, descriptors = as_rows(self.points), np.require(self.descriptors, np.float32, ["C", "W", "A", "E"])
        if descriptors.ndim != 2 or len(descriptors) != len(points) or not descriptors.shape[1]:
            raise InputError(f"descriptors have shape {descriptors.shape}; give a row for each of {len(points)} points")
        if not (np.isfinite(points).all() and np.isfinite(descriptors).all() and 0 < self.voxel < math.inf):
            raise InputError("features are not valid; give finite points and descriptors, and a positive voxel size")
        object.__setattr__(self, "points", points)
        object.__setattr__(self, "descriptors", descriptors)

    @functools.cached_property
    def tree(self) -> cKDTree:
        return kd_tree(self.points)


def describe(points: np.ndarray, voxel: float) -> Features:
    """One keypoint a voxel, less those too isolated to have a normal. There may be none."""
    keypoints = voxel_centroids(points, voxel)
    pairs = kd_tree(keypoints).query_pairs(_FEATURE_RADIUS * voxel, output_type="ndarray")
    normals = normals_from_pairs(keypoints, pairs, _NORMAL_RADIUS * voxel)
    own = np.zeros((len(keypoints), 3 * _BINS), np.float32)
    _count_angles(keypoints, normals, pairs, own)
    own /= np.maximum(own[:, :_BINS].sum(axis=1, keepdims=True), 1)
    around = np.zeros_like(own)
    _add_neighbours(keypoints, pairs, float(voxel), own, around)
    around /= np.maximum(around[:, :_BINS].sum(axis=1, keepdims=True), 1e-9)
    kept = own.any(axis=1)
    # Roots turn Euclidean distance into Hellinger's, in which the bin of flat surfaces does not drown the rest.
    return Features(keypoints[kept], np.sqrt(own[kept] + around[kept]), voxel)


@kernel
def _count_angles(points: np.ndarray, normals: np.ndarray, pairs: np.ndarray, histograms: np.ndarray) -> None:
    """Each end of a pair sees the other's normal turned to agree with its own."""
    for n in range(len(pairs)):
        i, j = pairs[n, 0], pairs[n, 1]
        ux, uy, uz, mx, my, mz = (
            normals[i, 0],
            normals[i, 1],
            normals[i, 2],
            normals[j, 0],
            normals[j, 1],
            normals[j, 2],
        )
        dx, dy, dz = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1], points[j, 2] - points[i, 2]
        if (ux * ux + uy * uy + uz * uz) * (mx * mx + my * my + mz * mz) == 0.0:
            continue
        scale = 1.0 / math.sqrt(dx * dx + dy * dy + dz * dz + 1e-300)
        cosine = ux * mx + uy * my + uz * mz
        sign = 1.0 if cosine >= 0 else -1.0
        rise, other_rise = (ux * dx + uy * dy + uz * dz) * scale, -(mx * dx + my * dy + mz * dz) * scale
        twist = sign * scale * (dx * (uy * mz - uz * my) + dy * (uz * mx - ux * mz) + dz * (ux * my - uy * mx))
        for _ in range(2):
            across = 1.0 / math.sqrt(max(1.0 - rise * rise, 1e-9))
            bend = sign * (rise * cosine + other_rise) * across
            # The Darboux angles alpha, phi and theta, each as a value from -1 to 1.
            values = (twist * across, rise, bend / (abs(bend) + abs(cosine) + 1e-9))
            for k in range(3):
                place = min(max((values[k] + 1.0) * 0.5 * (_BINS - 1), 0.0), _BINS - 1.001)
                low = int(place)
                histograms[i, k * _BINS + low] += low + 1 - place
                histograms[i, k * _BINS + low + 1] += place - low
            i, rise, other_rise = j, other_rise, rise


@kernel
def _add_neighbours(points: np.ndarray, pairs: np.ndarray, voxel: float, own: np.ndarray, around: np.ndarray) -> None:
    for n in range(len(pairs)):
        i, j = pairs[n, 0], pairs[n, 1]
        dx, dy, dz = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1], points[j, 2] - points[i, 2]
        weight = np.float32(voxel / max(math.sqrt(dx * dx + dy * dy + dz * dz), 0.5 * voxel))
        for k in range(3 * _BINS):
            around[i, k] += weight * own[j, k]
        for k in range(3 * _BINS):
            around[j, k] += weight * own[i, k]
