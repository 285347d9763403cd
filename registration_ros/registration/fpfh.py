"""Fast Point Feature Histograms (Rusu, Blodow and Beetz, 2009), in a form that needs no viewpoint."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import pages
from registration_ros.geometry.neighbours import close_pairs, kd_tree, unsigned
from registration_ros.geometry.normals import normals_from_pairs
from registration_ros.geometry.voxels import as_rows, voxel_centroids
from registration_ros.jit import kernel, leaf

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

_BINS = 11
LENGTH = 3 * _BINS  # of a descriptor
_NORMAL_RADIUS, _FEATURE_RADIUS = 2.0, 5.0  # in voxels
_MOST_PAIRS = 100  # for each keypoint: a surface gives about 50, and a filled volume 260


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
        finite = all(np.isfinite(descriptors[run]).all() for run in pages.runs(len(descriptors)))
        if not (np.isfinite(points).all() and finite and 0 < self.voxel < math.inf):
            raise InputError("features are not valid; give finite points and descriptors, and a positive voxel size")
        object.__setattr__(self, "points", points)
        object.__setattr__(self, "descriptors", descriptors)

    @functools.cached_property
    def tree(self) -> cKDTree:
        return kd_tree(self.points)


def describe(points: np.ndarray, voxel: float) -> Features:
    """One keypoint a voxel, less those too isolated to have a normal. There may be none."""
    keypoints = voxel_centroids(points, voxel)
    pairs = close_pairs(keypoints, _FEATURE_RADIUS * voxel, _MOST_PAIRS)
    normals = normals_from_pairs(keypoints, pairs, _NORMAL_RADIUS * voxel)
    own = np.zeros((len(keypoints), LENGTH), np.float32)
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
    """A batch at a time, so that the arithmetic between the scattered reads and writes vectorizes."""
    f, size = np.float32, 256
    batch = np.zeros((16, size), np.float32)
    for first in range(0, len(pairs), size):
        count = min(size, len(pairs) - first)
        for n in range(count):
            i, j = unsigned(pairs[first + n, 0]), unsigned(pairs[first + n, 1])
            for k in range(3):
                batch[k, n], batch[3 + k, n], batch[6 + k, n] = (
                    normals[i, k],
                    normals[j, k],
                    points[j, k] - points[i, k],
                )
        _darboux(batch)
        for n in range(count):
            for end in range(2):
                i = unsigned(pairs[first + n, end])
                for k in range(3):
                    place = batch[9 + 3 * end + k, n]
                    low = unsigned(np.int32(place))
                    share = batch[15, n] * (place - f(np.int32(place)))
                    histograms[i, unsigned(k * _BINS) + low] += batch[15, n] - share
                    histograms[i, unsigned(k * _BINS + 1) + low] += share


@leaf
def _darboux(batch: np.ndarray) -> None:
    """From rows of two normals and the step between them, to alpha, phi and theta as each end sees them, in bins.

    Each end sees the other's normal turned to agree with its own. The last row is 0 where a normal is missing.
    """
    f = np.float32
    for n in range(batch.shape[1]):
        ux, uy, uz, mx, my, mz = batch[0, n], batch[1, n], batch[2, n], batch[3, n], batch[4, n], batch[5, n]
        dx, dy, dz = batch[6, n], batch[7, n], batch[8, n]
        scale, cosine = f(1) / np.sqrt(dx * dx + dy * dy + dz * dz + f(1e-30)), ux * mx + uy * my + uz * mz
        sign = f(1) if cosine >= 0 else f(-1)
        rise, other_rise = (ux * dx + uy * dy + uz * dz) * scale, -(mx * dx + my * dy + mz * dz) * scale
        twist = sign * scale * (dx * (uy * mz - uz * my) + dy * (uz * mx - ux * mz) + dz * (ux * my - uy * mx))
        batch[9, n], batch[10, n], batch[11, n] = _places(twist, rise, sign * other_rise, abs(cosine))
        batch[12, n], batch[13, n], batch[14, n] = _places(twist, other_rise, sign * rise, abs(cosine))
        batch[15, n] = (ux * ux + uy * uy + uz * uz) * (mx * mx + my * my + mz * mz)


@leaf
def _places(twist: float, rise: float, other_rise: float, cosine: float) -> tuple[float, float, float]:
    across = np.float32(1) / np.sqrt(max(np.float32(1) - rise * rise, np.float32(1e-9)))
    bend = (rise * cosine + other_rise) * across
    return _place(twist * across), _place(rise), _place(bend / (abs(bend) + cosine + np.float32(1e-9)))


@leaf
def _place(value: Any) -> Any:
    """From -1 to 1, to a fractional bin."""
    middle = np.float32((_BINS - 1) / 2)
    return min(max(np.float32(0), middle * value + middle), np.float32(_BINS - 1.001))


@kernel
def _add_neighbours(points: np.ndarray, pairs: np.ndarray, voxel: float, own: np.ndarray, around: np.ndarray) -> None:
    for n in range(len(pairs)):
        i, j = unsigned(pairs[n, 0]), unsigned(pairs[n, 1])
        dx, dy, dz = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1], points[j, 2] - points[i, 2]
        weight = np.float32(voxel / max(math.sqrt(dx * dx + dy * dy + dz * dz), 0.5 * voxel))
        for k in range(own.shape[1]):  # a constant count would be unrolled, and then not vectorized
            around[i, k] += weight * own[j, k]
        for k in range(own.shape[1]):
            around[j, k] += weight * own[i, k]
