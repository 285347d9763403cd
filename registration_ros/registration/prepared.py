"""A cloud made ready for the global methods and the verdict."""

from __future__ import annotations

import copy
import functools
import math
from concurrent.futures import Executor, Future
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.geometry.neighbours import kd_tree
from registration_ros.geometry.surface import Surface
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.registration.fpfh import Features, describe
from registration_ros.registration.hough import vote
from registration_ros.registration.matching import subset
from registration_ros.registration.ransac import propose

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

MAX_KEYPOINTS = 1_000_000
_REACH = 100_000  # voxels from the centre; float32 still resolves a hundredth of a voxel there
_SAMPLE = 60_000
_SMALL = 50_000  # half-voxel centroids: a larger target is cropped to the source for the last fit


class Effort(NamedTuple):
    spacing: float  # of the keypoints, in voxels
    matches: int
    poses: int


QUICK, USUAL, THOROUGH = Effort(1.6, 300, 6), Effort(1.0, 1500, 16), Effort(0.7, 2500, 20)


class Prepared:
    """Centred, and measured in voxels, so that neither the unit nor the size of the coordinates matters."""

    def __init__(self, fine: np.ndarray, flat: bool) -> None:
        self.fine, self.flat = fine, flat  # the centroids of half voxels; whether every z is 0
        self._features: dict[float, Features] = {}

    def features(self, spacing: float = 1.0) -> Features:
        if spacing not in self._features:
            self._features[spacing] = describe(self.points if spacing == 1 else self.fine, spacing)
        return self._features[spacing]

    @functools.cached_property
    def points(self) -> np.ndarray:
        return voxel_centroids(self.fine, 1.0)

    @functools.cached_property
    def radius(self) -> float:
        return math.sqrt(np.einsum("ij,ij->i", self.points, self.points).max())

    @functools.cached_property
    def surface(self) -> Surface:
        return Surface.of(self.fine, 1.0, self.flat)

    @functools.cached_property
    def fine_surface(self) -> Surface:
        """A 2D scan has too few points for smaller patches."""
        return self.surface if self.flat else Surface.of(self.fine, 0.5)

    @functools.cached_property
    def fine_tree(self) -> cKDTree:
        return kd_tree(self.fine)

    @property
    def patches(self) -> np.ndarray:
        return self.surface.patches[: len(self.surface)]


class Pair:
    """Two clouds prepared at one voxel size. A transform is local if it is between the prepared clouds."""

    def __init__(self, source: np.ndarray, target: np.ndarray, voxel: float, flat: bool = False) -> None:
        self.voxel = voxel
        self.source, self._source_centre = _prepare(source, voxel, flat)
        self.target, self._target_centre = _prepare(target, voxel, flat)
        self._proposals: dict[Effort, list[np.ndarray]] = {}

    @property
    def efforts(self) -> tuple[Effort, ...]:
        """Ever harder searches. The last is only for clouds that are dense enough to show more, and not too large."""
        if self.source.flat:
            return (USUAL,)
        dense = all(2 * len(cloud.points) < len(cloud.fine) < 4 * _SMALL for cloud in (self.source, self.target))
        return (QUICK, USUAL, THOROUGH) if dense else (QUICK, USUAL)

    def proposals(self, effort: Effort) -> list[np.ndarray]:
        """Distinct local poses, best first."""
        if effort not in self._proposals:
            # Only the smaller cloud's points can all have a match.
            swap = len(self.source.points) > 1.5 * len(self.target.points)
            small, large = (self.target, self.source) if swap else (self.source, self.target)
            if small.flat:
                poses = list(vote(small.patches, large.patches, 3 * effort.poses))
            else:
                features = small.features(effort.spacing), large.features(effort.spacing)
                poses = [one.T_target_source for one in propose(*features, effort.poses, matches=effort.matches)]
            self._proposals[effort] = [se3.invert(T) for T in poses] if swap else poses
        return self._proposals[effort]

    def build_surfaces(self, worker: Executor) -> tuple[Future[object], Future[object]]:
        """On another thread, all that is needed whatever the pose: first by the search, then by the last fit."""
        source, target = self.source, self.target
        return (
            worker.submit(lambda: (source.surface, target.surface)),
            worker.submit(lambda: len(target.fine) <= _SMALL and (target.fine_surface, target.fine_tree)),
        )

    def target_near(self, T: np.ndarray, reach: float = 4.0) -> Prepared:
        """At least the part of the target that is within `reach` of the source at a local pose."""
        if len(self.target.fine) <= _SMALL:
            return self.target
        from scipy.spatial.distance import cdist

        near = self.target.fine[cdist(self.target.fine, T[None, :3, 3])[:, 0] < self.source.radius + reach + 1]
        return Prepared(near if len(near) else self.target.fine[:1], self.target.flat)

    def mirrored(self) -> Pair:
        """With the source's x reversed. Only local poses have a meaning in it."""
        pair = copy.copy(self)
        pair.source, pair._proposals = Prepared(self.source.fine * (-1, 1, 1), self.source.flat), {}
        return pair

    def to_local(self, T: np.ndarray) -> np.ndarray:
        local = T.copy()
        local[:3, 3] = (T[:3, :3] @ self._source_centre + T[:3, 3] - self._target_centre) / self.voxel
        if self.source.flat:
            return se3.from_xyz_rpy([*local[:2, 3], 0, 0, 0, math.atan2(T[1, 0] - T[0, 1], T[0, 0] + T[1, 1])])
        return local

    def from_local(self, local: np.ndarray) -> np.ndarray:
        T = local.copy()
        T[:3, 3] = local[:3, 3] * self.voxel + self._target_centre - local[:3, :3] @ self._source_centre
        return T


def _prepare(points: np.ndarray, voxel: float, flat: bool) -> tuple[Prepared, np.ndarray]:
    """The cloud, and the centre that was taken from it: a corner of the grid, so that voxels nest."""
    few = np.sort(points[:: len(points) // 300 + 1], axis=0)
    centre = np.round(few[len(few) // 2] / voxel) * voxel
    sample = points.take(subset(len(points), _SAMPLE), axis=0) if len(points) > 2 * _SAMPLE else points
    fine = voxel_centroids(sample, voxel / 2)
    if len(sample) < len(points) and len(fine) > _SAMPLE / 5:  # too few points a voxel to stand for the rest
        fine = voxel_centroids(points, voxel / 2)
    fine -= centre
    fine /= voxel
    near = np.einsum("ij,ij->i", fine, fine) < _REACH**2
    cloud = Prepared(fine if near.all() else fine[near], flat)
    if not 4 <= len(cloud.points) <= MAX_KEYPOINTS or len(cloud.fine) < len(fine) / 2:
        remedy = "a smaller" if len(fine) < 32 else "a larger"
        raise InputError(f"voxel size {voxel:g} does not suit these clouds; give {remedy} one, in their own unit")
    return cloud, centre
