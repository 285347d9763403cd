"""A cloud made ready for the global methods and the verdict."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry.neighbours import kd_tree
from registration_ros.geometry.surface import Surface
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.registration.fpfh import Features, describe
from registration_ros.registration.matching import subset
from registration_ros.registration.ransac import propose

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

MAX_KEYPOINTS = 1_000_000
_REACH = 100_000  # voxels from the centre; float32 still resolves a hundredth of a voxel there
_SAMPLE = 150_000


class Prepared:
    """Centred, and measured in voxels, so that neither the unit nor the size of the coordinates matters."""

    def __init__(self, points: np.ndarray, voxel: float) -> None:
        # On a corner of the grid, so that voxels nest.
        self.centre = np.round(np.median(points[:: len(points) // 300 + 1], axis=0) / voxel) * voxel
        self.voxel = voxel
        sample = points.take(subset(len(points), _SAMPLE), axis=0) if len(points) > 2 * _SAMPLE else points
        fine = voxel_centroids(sample, voxel / 2)
        if len(sample) < len(points) and len(fine) > _SAMPLE / 8:  # too few points a voxel to stand for the rest
            fine = voxel_centroids(points, voxel / 2)
        fine = self.local(fine)
        self.fine = fine[np.einsum("ij,ij->i", fine, fine) < _REACH**2]
        self.points = voxel_centroids(self.fine, 1.0)
        if not 4 <= len(self.points) <= MAX_KEYPOINTS or len(self.fine) < len(fine) / 2:
            remedy = "a smaller" if len(fine) < 32 else "a larger"
            raise InputError(f"voxel size {voxel:g} does not suit these clouds; give {remedy} one, in their own unit")

    def local(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) / self.voxel

    @functools.cached_property
    def features(self) -> Features:
        return describe(self.points, 1.0)

    @functools.cached_property
    def surface(self) -> Surface:
        return Surface.of(self.fine, 1.0)

    @functools.cached_property
    def fine_surface(self) -> Surface:
        return Surface.of(self.fine, 0.5)

    @functools.cached_property
    def fine_tree(self) -> cKDTree:
        return kd_tree(self.fine)

    @functools.cached_property
    def sample(self) -> np.ndarray:
        """Rows of `surface.patches`."""
        return self.surface.patches[subset(len(self.surface), 2000)]


class Pair:
    """Two clouds prepared at one voxel size. A transform is local if it is between the prepared clouds."""

    def __init__(self, source: np.ndarray, target: np.ndarray, voxel: float, effort: int = 1) -> None:
        self.source, self.target = Prepared(source, voxel), Prepared(target, voxel)
        self.voxel, self.effort = voxel, effort

    @functools.cached_property
    def proposals(self) -> list[np.ndarray]:
        """RANSAC's distinct poses: local, best first."""
        found = propose(self.source.features, self.target.features, 10 * self.effort, matches=1000 * self.effort)
        return [proposal.T_target_source for proposal in found]

    def to_local(self, T: np.ndarray) -> np.ndarray:
        local = T.copy()
        local[:3, 3] = self.target.local(T[:3, :3] @ self.source.centre + T[:3, 3])
        return local

    def from_local(self, local: np.ndarray) -> np.ndarray:
        T = local.copy()
        T[:3, 3] = local[:3, 3] * self.voxel + self.target.centre - local[:3, :3] @ self.source.centre
        return T
