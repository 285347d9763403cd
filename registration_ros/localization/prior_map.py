"""A map made ready for tracking and searching."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.fitting.sweep import Volume
from registration_ros.geometry.patches import plane_labels
from registration_ros.geometry.surface import Surface
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.registration.fpfh import Features, describe

FORMAT = 5  # of `to_arrays`, and of how `build` fills them
_WALL_AREA, _WALL_LENGTH = 6.0, 2.0  # m², and m in a 2D map: larger than the face of any load
_FEWEST_POINTS = 50
_FARTHEST = 40_000.0  # metres from the origin


class PriorMap:
    """Everything in it is relative to `origin`, so that float32 keeps its millimetres."""

    def __init__(self, surface: Surface, origin: np.ndarray, identity: str = "") -> None:
        self.surface, self.origin, self.identity = surface, origin, identity
        self._walls: np.ndarray | None = None
        self._volume: Volume | None = None
        self._features: dict[float, Features] = {}

    @classmethod
    def build(cls, points: np.ndarray, settings: Settings, flat: bool = False, identity: str = "") -> PriorMap:
        if len(points) < _FEWEST_POINTS:
            raise InputError(f"the map has only {len(points)} points; give a map of the whole site")
        some = points[:: len(points) // 50_000 + 1]
        centre, (low, high) = np.median(some, axis=0), np.percentile(some, [1, 99], axis=0)
        origin = np.round(centre, -2) if np.abs(centre).max() > 1000 else np.zeros(3)
        flat = flat or bool(np.ptp(points[:, 2]) < 1e-6)
        local = np.subtract(points, origin, out=np.empty(points.shape, np.float32), casting="unsafe")
        if max(-local.min(), local.max()) > _FARTHEST:  # such as the (0, 0, 0) of a missed return in a UTM map
            inside = np.abs(local).max(axis=1) <= _FARTHEST
            local = local[inside] if inside.mean() > 0.95 else local
        if flat:
            local[:, 2], origin[2] = 0, points[0, 2]
        size = settings.map_resolution or _resolution(local, float(np.linalg.norm(high - low)), flat)
        prior = cls(Surface.of(local, size, flat), origin, identity)
        return cls.from_arrays(prior.to_arrays(), identity)  # without what only building needs

    def to_arrays(self) -> dict[str, np.ndarray]:
        surface, volume = self.surface, self.volume
        return {
            "numbers": np.array([surface.size, surface.flat, surface.roughness, volume.cell, *self.origin]),
            "table": surface.table,
            "cells": surface.cells[: surface.used[1]],
            "patches": surface.patches[: len(surface)],
            "walls": self.walls,
            "scores": volume.scores,
            "floor": volume.floor,
            "T_map_grid": volume.T_map_grid,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], identity: str = "") -> PriorMap:
        size, flat, roughness, cell, *origin = arrays["numbers"].tolist()
        patches, cells = arrays["patches"], arrays["cells"]
        used, no_centroids = np.array([len(patches), len(cells)]), np.zeros((0, 4), np.float32)
        surface = Surface(size, bool(flat), arrays["table"], cells, patches, no_centroids, used, roughness)
        prior = cls(surface, np.array(origin), identity)
        prior._walls = arrays["walls"]
        prior._volume = Volume(arrays["scores"], arrays["floor"], arrays["T_map_grid"], cell)
        return prior

    @property
    def flat(self) -> bool:
        return self.surface.flat

    @property
    def partial(self) -> bool:
        """Whether this is a map that is still being gathered."""
        return len(self.surface.centroids) > 0

    @property
    def top(self) -> float:
        """About the greatest height in the map. Users often cut the roof off."""
        return float(self.surface.points[:: len(self.surface) // 1000 + 1, 2].max()) + self.surface.size

    @property
    def walls(self) -> np.ndarray:
        """Which patches are part of the building, by the size of the plane that they lie in."""
        if self._walls is None:
            surface = self.surface
            labels = plane_labels(surface.table, surface.cells, surface.patches[: len(surface)], surface.size)
            least = _WALL_LENGTH / surface.size if self.flat else _WALL_AREA / surface.size**2
            self._walls = (np.bincount(labels) >= max(least, 10))[labels]
        return self._walls

    @property
    def volume(self) -> Volume:
        if self._volume is None:
            self._volume = Volume.of(self.surface, self.walls)
        return self._volume

    def features(self, voxel: float) -> Features:
        if voxel not in self._features:
            self._features[voxel] = describe(self.surface.points[:: len(self.surface) // 2_000_000 + 1], voxel)
        return self._features[voxel]

    def sample(self, limit: int) -> np.ndarray:
        """At most so many points, in the map frame."""
        return self.surface.points[:: math.ceil(len(self.surface) / limit)] + self.origin


def _resolution(points: np.ndarray, extent: float, flat: bool) -> float:
    """Finer for a room than for a hall, and never much finer than the points are apart."""
    size = min(max(extent / 200, 0.02), 0.05 if flat else 0.1)
    # A few whole slabs stand for the map, since a random sample would hide how dense it is.
    slabs = len(points) // 200_000 + 1
    some = points[np.floor(points[:, 0] / np.float32(extent / 20 / slabs + 2)) % slabs == 0] if slabs > 1 else points
    some = some if len(some) > 1000 else points
    # Doubling a cell that is well filled quarters the count on a surface, and halves it on a line.
    while size < extent / 20 and len(voxel_centroids(some, size)) < (1.5 if flat else 2.5) * len(
        voxel_centroids(some, 2 * size)
    ):
        size *= 1.25
    return size
