"""What a finished cloud says of itself: how thick its walls are, which way they face, and where its floor is."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.fitting.floor import floor_heights
from registration_ros.geometry import se3
from registration_ros.geometry.neighbours import kd_tree
from registration_ros.geometry.voxels import voxel_centroids

_SAMPLES, _MOST_POINTS = 2000, 1_000_000
_FINEST, _RADIUS = 0.03, 0.4  # metres: between the points that are looked at, and of a patch
_STEEPEST = math.radians(40)  # of a floor in a map that is not level
_SAME_WAY = math.radians(5)
_ON_FLOOR = 0.05  # metres
_TILE = 2.0


class Surfaces(NamedTuple):
    spacing: float  # between neighbouring points
    normals: np.ndarray  # of a sample of flat patches
    thickness: float  # of the band that holds 95 % of a wall's points; NaN with no wall
    crossing: float  # how much of the walls faces their least covered direction: 0 in a bare corridor, 0.5 at best


class Floor(NamedTuple):
    point: np.ndarray
    up: np.ndarray
    share: float  # of the ground that lies in this plane

    @property
    def tilt(self) -> float:
        return math.acos(min(self.up[2], 1.0))

    def height_at(self, xy: np.ndarray) -> np.ndarray:
        return self.point[2] - (xy - self.point[:2]) @ self.up[:2] / self.up[2]


def some_of(points: np.ndarray, most: int) -> np.ndarray:
    """At random, since a file's order may repeat with any stride."""
    return points if len(points) <= most else points[np.random.default_rng(0).integers(len(points), size=most)]


def without_strays(points: np.ndarray) -> np.ndarray:
    """Without those that lie farther outside the rest than the rest is wide."""
    low, high = np.percentile(some_of(points, 50_000), [1, 99], axis=0)
    reach = max((high - low).max(), 10.0)
    inside = ((points >= low - reach) & (points <= high + reach)).all(axis=1)
    return points if inside.all() else points[inside]


def surfaces_of(points: np.ndarray, flat: bool) -> Surfaces:
    if (step := len(points) // _MOST_POINTS + 1) > 1:  # whole columns, which keep their density
        columns = (np.floor(points[:, :2] / (10 * _RADIUS)) @ (7919, 104729)) % step
        points = points[columns == columns[len(columns) // 2]]
    points = voxel_centroids(points - points[0], _FINEST)
    tree, centres, axes = kd_tree(points), some_of(points, _SAMPLES), 2 if flat else 3
    spacing = float(np.median(tree.query(centres, 3 if flat else 5)[0][:, -1]))
    groups = tree.query_ball_point(centres, max(_RADIUS, 3 * spacing)) if math.isfinite(spacing) else []
    spreads = [np.cov(points[group, :axes].T) for group in groups if len(group) > 2 * axes]
    variances, directions = np.linalg.eigh(np.reshape(spreads, (-1, axes, axes)))
    normals = np.pad(directions[:, :, 0], ((0, 0), (0, 3 - axes)))
    wide = variances[:, 1] > 0.1 * variances[:, -1]  # a pipe or one ring of a LiDAR has no normal
    walls, planar = wide & (np.abs(normals[:, 2]) < 0.5), wide & (variances[:, 0] < 0.3 * variances[:, 1])
    # Corners and clutter are thick in any map, so the thinner patches stand for the walls.
    thickness = 4 * math.sqrt(abs(np.percentile(variances[walls, 0], 10))) if walls.any() else math.nan
    facing = normals[walls, :2]
    crossing = float(np.linalg.eigvalsh(facing.T @ facing)[0]) / max(len(facing), 1)
    return Surfaces(spacing, normals[planar], thickness, crossing)


def ground_under(points: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """The height of the ground at each place, in a cloud that is roughly level."""
    some = without_strays(some_of(points, 300_000))
    corner, size = some[:, :2].min(axis=0), np.ptp(some[:, :2], axis=0)
    tile = max(_TILE, size.max() / 1000)
    shape = int(size[1] / tile) + 1, int(size[0] / tile) + 1
    heights = floor_heights(some - (*corner, 0), np.ones(len(some), bool), tile, shape).astype(float)
    heights[np.isnan(heights)] = np.nanmedian(heights)
    columns, rows = np.clip((xy - corner) / tile, 0, np.array(shape[::-1]) - 1).astype(np.int64).T
    return heights[rows, columns]


def upright_turn(up: np.ndarray) -> np.ndarray:
    """The least turn, 4 x 4, that points `up` along z."""
    axis = np.cross(up, (0, 0, 1))
    return se3.exp(np.concatenate([np.zeros(3), axis / np.sinc(math.acos(min(up[2], 1.0)) / math.pi)]))


def floor_of(points: np.ndarray, surfaces: Surfaces) -> Floor | None:
    """The plane of the lowest ground, if there is any that slopes by under 40°."""
    normals = surfaces.normals * np.sign(surfaces.normals[:, 2:])
    normals = normals[normals[:, 2] > math.cos(_STEEPEST)]
    if len(normals) < max(10, 0.02 * len(surfaces.normals)):
        return None
    alike = normals @ normals.T > math.cos(_SAME_WAY)
    up = np.median(normals[alike[alike.sum(axis=1).argmax()]], axis=0)
    up /= np.linalg.norm(up)
    some = without_strays(some_of(points, 200_000))
    turned = se3.transform(upright_turn(up), some - some[0])
    low = turned[:, 2] < ground_under(turned, turned[:, :2]) + 3 * _ON_FLOOR
    ground, heights = some[low], turned[low, 2]
    if len(ground) < 30:
        return None
    off = np.abs(heights - np.median(heights))
    for _ in range(8):  # the nearer part each time, so that ramps, docks and the feet of walls drop out
        inliers = ground[off <= 1.5 * np.median(off) + 1e-6]
        centre, normal = inliers.mean(axis=0), np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
        off = np.abs((ground - centre) @ normal)
    if abs(normal @ up) < math.cos(_SAME_WAY):
        return None
    return Floor(centre, normal * np.sign(normal[2]), float(np.mean(off < 2 * _ON_FLOOR)))
