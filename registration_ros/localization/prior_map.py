"""A map made ready for tracking and searching."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.fitting.field import TILE, Field, field_cell
from registration_ros.fitting.floor import storeys
from registration_ros.fitting.likelihood import Extent
from registration_ros.geometry import pages, se3
from registration_ros.geometry.groups import group_bounds, groups_near
from registration_ros.geometry.patches import LEVEL, NORMAL_Z, THIN, TILT
from registration_ros.geometry.planes import plane_sizes
from registration_ros.geometry.surface import Surface
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.localization.map_features import describe_in_squares
from registration_ros.registration.fpfh import Features, describe

FORMAT = 14  # of `to_arrays`, and of how `build` fills them
_WALL_AREA, _WALL_LENGTH = 6.0, 2.0  # m², and m in a 2D map: larger than the face of any load
_FEWEST_POINTS = 50
_FARTHEST = 40_000.0  # metres from the origin
_SAMPLE = 200_000  # points that stand for a map
_NEAR = 400  # cells of the surface
_FINEST, _COARSEST = 0.02, 0.1  # metres, unless the points are farther apart


class CentredCloud(NamedTuple):
    """A map's points in half the memory: float32 keeps its millimetres only near an origin."""

    points: np.ndarray
    origin: np.ndarray
    flat: bool
    across: float  # metres, without the strays

    @classmethod
    def of(cls, points: np.ndarray, flat: bool = False) -> CentredCloud:
        if len(points) < _FEWEST_POINTS:
            raise InputError(f"the map has only {len(points)} points; give a map of the whole site")
        some = points[:: len(points) // _SAMPLE + 1]
        centre, (low, high) = np.median(some, axis=0), np.percentile(some, [1, 99], axis=0)
        origin = np.round(centre, -2) if np.abs(centre).max() > 1000 else np.zeros(3)
        flat = flat or not np.ptp(points[:, 2].astype(np.float32))
        local = np.subtract(points, origin, out=np.empty(points.shape, np.float32), casting="unsafe")
        if max(-local.min(), local.max()) > _FARTHEST:  # such as the (0, 0, 0) of a missed return in a UTM map
            inside = np.abs(local).max(axis=1) <= _FARTHEST
            local = local[inside] if inside.mean() > LEVEL else local
        if flat:
            local[:, 2], origin[2] = 0, points[0, 2]
        return cls(local, origin, flat, float(np.linalg.norm(high - low)))


class PriorMap:
    """Everything in it is relative to `origin`, so that float32 keeps its millimetres."""

    growing = False

    def __init__(self, surface: Surface, origin: np.ndarray, identity: str = "", thickness: float = 0.0) -> None:
        """`thickness` is that of a grid's walls, somewhere inside which the true surface lies."""
        self.surface, self.origin, self.identity, self.thickness = surface, origin, identity, thickness
        self._free = np.zeros((0, 3))
        self._features: dict[float, Features] = {}
        self._near = NearField()
        self._last_place = np.zeros(3)

    @classmethod
    def build(
        cls,
        points: np.ndarray,
        settings: Settings,
        flat: bool = False,
        identity: str = "",
        free: np.ndarray | None = None,
        thickness: float = 0.0,
    ) -> PriorMap:
        """`free` are places that a grid knows to be empty."""
        return cls.of(CentredCloud.of(points, flat), settings, identity, free, thickness)

    @classmethod
    def of(
        cls,
        cloud: CentredCloud,
        settings: Settings,
        identity: str = "",
        free: np.ndarray | None = None,
        thickness: float = 0.0,
        folder: Path | None = None,
    ) -> PriorMap:
        """With a `folder`, the large arrays lie in nameless files there."""
        points, origin, flat, across = cloud
        size = settings.map_resolution or _resolution(points, across, flat)
        prior = cls(Surface.of(points, size, flat, folder), origin, identity, thickness)
        prior._free = prior._free if free is None else free - origin
        return cls.from_arrays(prior.to_arrays(), identity, folder)  # without what only building needs

    def to_arrays(self) -> dict[str, np.ndarray]:
        surface, field = self.surface, self.field
        numbers = [surface.size, surface.flat, surface.roughness, self.thickness, field.cell, *self.origin]
        return {
            "numbers": np.array(numbers),
            "table": surface.table,
            "cells": surface.cells[: surface.used[1]],
            "patches": surface.patches[: len(surface)],
            "walls": self.walls,
            "scores": field.scores,
            "T_map_grid": field.T_map_grid,
            "tops": self.extent.tops,
            "floors": self.floors,
            "bounds": self.bounds,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], identity: str = "", folder: Path | None = None) -> PriorMap:
        size, flat, roughness, thickness, cell, *origin = arrays["numbers"].tolist()
        patches, cells = arrays["patches"], arrays["cells"]
        used, no_centroids = np.array([len(patches), len(cells)]), np.zeros((0, 4), np.float32)
        surface = Surface(size, bool(flat), arrays["table"], cells, patches, no_centroids, used, roughness, folder)
        prior = cls(surface, np.array(origin), identity, thickness)
        prior.walls, prior.floors, prior.bounds = arrays["walls"], arrays["floors"], arrays["bounds"]
        prior.field = Field(arrays["scores"], arrays["T_map_grid"], cell)
        prior.extent = _extent(prior.field, arrays["tops"])
        return prior

    @property
    def flat(self) -> bool:
        return self.surface.flat

    @functools.cached_property
    def walls(self) -> np.ndarray:
        """Which patches are part of the building, by the size of the plane that they lie in."""
        surface = self.surface
        slack = THIN * (1 + self.flat)  # a grid's walls are ragged
        least = _WALL_LENGTH / surface.size if self.flat else _WALL_AREA / surface.size**2
        return plane_sizes(surface, slack) >= max(least, _WALL_AREA)

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        return group_bounds(self.surface)

    @functools.cached_property
    def field(self) -> Field:
        """Levelled by the floor, and turned to fit the map tightly. Stray points have no planes, and are left out."""
        patches = self.surface.patches[: len(self.surface)]
        some, large = self._some()
        floors = some[large & (np.abs(some[:, NORMAL_Z]) > LEVEL), 3:6].astype(float)
        x, y, z = np.median(floors * np.sign(floors[:, 2:]), axis=0) if len(floors) else (0, 0, 1)
        tilt = se3.from_xyz_rpy([0, 0, 0, -math.asin(y), math.atan2(x, z), 0])
        points = some[(some[:, TILT] < 1) | (some[:, TILT].min() == 1), :3].astype(float)
        turns = [tilt @ se3.from_xyz_rpy([0, 0, 0, 0, 0, yaw]) for yaw in np.linspace(0, math.pi / 2, 2 * TILE)]
        turn = min(turns, key=lambda T: float(np.ptp(points[::TILE] @ T[:3, :2], axis=0).prod()))
        field = Field.spanning(points, turn, field_cell(self.surface), self.flat)
        for run in pages.runs(len(patches)):
            field.paint(patches[run])
        return field

    def field_near(self, position: np.ndarray) -> Field:
        """The whole map's, unless the map is so large that its cells had to be longer."""
        if math.dist(position, self._last_place) > _NEAR * self.surface.size / 4:
            self._last_place = position.copy()
            pages.trim()
        fine = self.field.cell <= field_cell(self.surface)
        return self.field if fine else self._near.of(self.surface, position, self.bounds)

    @functools.cached_property
    def extent(self) -> Extent:
        """A cloud speaks for the space up to its highest point nearby. A grid also speaks for its free cells."""
        from scipy.ndimage import maximum_filter

        extent = _extent(self.field, np.zeros((0, 0), np.float32))
        tops = np.full(np.ceil(np.array(self.field.scores.shape[1:]) / 2).astype(int), -np.inf, np.float32)
        for points in (self._some()[0], self._free):
            x, y, _ = (se3.transform(extent.T_grid_map, points[:, :3]) / extent.square).T
            inside = (x >= 0) & (x < tops.shape[1]) & (y >= 0) & (y < tops.shape[0])
            np.maximum.at(tops, (y[inside].astype(int), x[inside].astype(int)), points[inside, 2] + extent.square)
        return extent._replace(tops=maximum_filter(tops, 3 + 2 * self.flat))

    @functools.cached_property
    def floors(self) -> np.ndarray:
        """Where a vehicle may stand: for each tile of the field and each storey, the corner and the floor, in cells."""
        field, (some, large) = self.field, self._some()
        points, (rows, columns) = se3.transform(self.extent.T_grid_map, some[:, :3]), field.scores.shape[1:]
        inside = ((points[:, :2] >= 0) & (points[:, :2] < np.array([columns, rows]) * field.cell)).all(axis=1)
        level = np.abs(some[:, 3:6] @ field.T_map_grid[:3, 2]) > (1 + LEVEL) / 2
        shape = rows // TILE + 1, columns // TILE + 1
        floors = storeys(points[inside], level[inside], large[inside], TILE * field.cell, shape)
        mapped = np.zeros(shape, bool)
        mapped[tuple(np.argwhere(np.isfinite(self.extent.tops)).T * 2 // TILE)] = True
        if len(self._free):
            floors = np.column_stack([*np.nonzero(mapped)[::-1], np.full(mapped.sum(), points[0, 2])])
        floors = floors[mapped[floors[:, 1].astype(int), floors[:, 0].astype(int)] | self.flat]
        return floors * (TILE, TILE, 1 / field.cell)

    def far_faces(self, hits: np.ndarray, sensor: np.ndarray) -> float:
        """The share of these patches that are the far face of a thick wall, as seen from a position."""
        patches = self.surface.patches[hits]
        places, normals = patches[:, :3], patches[:, 3:6]
        normals = normals * np.sign(np.einsum("ij,ij->i", normals, sensor - places))[:, None]
        nearer = self.surface.nearest(places + self.thickness * LEVEL * normals)
        gaps = np.einsum("ij,ij->i", self.surface.patches[nearer, :3] - places, normals)
        return float(np.sum((nearer >= 0) & (gaps > max(self.thickness / 2, self.surface.size))) / (len(hits) + 1))

    def _some(self) -> tuple[np.ndarray, np.ndarray]:
        """An even sample of the patches, and which of them are walls."""
        step = min(len(self.surface) // _SAMPLE + 1, TILE // 2)
        return pages.every(self.surface.patches[: len(self.surface)], step), self.walls[::step]

    def features(self, voxel: float) -> Features:
        if voxel not in self._features:
            if self.surface.patches[: len(self.surface)].nbytes > pages.LARGE:
                self._features[voxel] = describe_in_squares(self.surface, self.bounds, TILE // 2, voxel)
            else:
                self._features[voxel] = describe(self._some()[0][:, :3], voxel)
        return self._features[voxel]

    def sample(self, limit: int) -> np.ndarray:
        """At most so many points, in the map frame."""
        return pages.every(self.surface.points, math.ceil(len(self.surface) / limit)) + self.origin


class NearField:
    """The field of a surface around a moving position. Patches that the surface gains are painted in."""

    def __init__(self) -> None:
        self._made: tuple[Field, Surface, np.ndarray] | None = None
        self._painted = 0

    def of(self, surface: Surface, position: np.ndarray, bounds: np.ndarray | None = None) -> Field:
        """With the `bounds` of its groups, only the patches nearby are read."""
        reach = _NEAR * surface.size * np.array([1, 1, 1 / 4])
        if self._made is None or self._made[1] is not surface or (abs(position - self._made[2]) > reach / 4).any():
            corners = np.array([position - reach, position + reach])
            field = Field.spanning(corners, np.eye(4), field_cell(surface), surface.flat)
            self._made, self._painted = (field, surface, position.copy()), 0
            if bounds is not None:
                for group in groups_near(surface, bounds, position, reach[0] + TILE * field.cell):
                    field.paint(group)
                self._painted = len(surface)
        self._made[0].paint(surface.patches[self._painted : len(surface)])
        self._painted = len(surface)
        return self._made[0]


def _extent(field: Field, tops: np.ndarray) -> Extent:
    return Extent(tops, se3.invert(field.T_map_grid), 2 * field.cell)


def _resolution(points: np.ndarray, extent: float, flat: bool) -> float:
    """Finer for a room than for a hall, and never much finer than the points are apart."""
    size = min(max(extent * 2 / _NEAR, _FINEST), _COARSEST * (1 - THIN * flat))
    # A few whole slabs stand for the map, since a random sample would hide how dense it is.
    slabs = len(points) // _SAMPLE + 1
    some = points[np.floor(points[:, 0] / np.float32(extent / TILE / slabs + 2)) % slabs == 0]
    some = some if len(some) > _NEAR else points
    # Doubling a cell that is well filled quarters the count on a surface, and halves it on a line.
    while size < extent / TILE and len(voxel_centroids(some, size)) < (2.5 - flat) * len(
        voxel_centroids(some, 2 * size)
    ):
        size /= LEVEL
    return size
