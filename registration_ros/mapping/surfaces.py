"""What a finished cloud says of itself: how thick its walls are, and which way they face."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.geometry.neighbours import kd_tree
from registration_ros.geometry.samples import some_of
from registration_ros.geometry.voxels import voxel_centroids

_SAMPLES, _MOST_POINTS = 2000, 1_000_000
_FINEST, _RADIUS = 0.03, 0.4  # metres: between the points that are looked at, and of a patch


class Surfaces(NamedTuple):
    spacing: float  # between neighbouring points
    normals: np.ndarray  # of a sample of flat patches
    thickness: float  # of the band that holds 95 % of a wall's points; NaN with no wall
    crossing: float  # how much of the walls faces their least covered direction: 0 in a bare corridor, 0.5 at best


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
