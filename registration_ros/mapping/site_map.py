"""From a finished drive to its map: new, or an old one brought up to date."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.geometry import se3
from registration_ros.geometry.surface import Surface
from registration_ros.geometry.voxels import voxelize
from registration_ros.mapping.closure import Scale
from registration_ros.mapping.floor_plan import OBSTACLE_HEIGHTS, FloorPlan, above_floor, floor_plan
from registration_ros.mapping.fusion import Placed, fuse, seen_through, sightings
from registration_ros.mapping.graph import Corrections, Graph
from registration_ros.mapping.levelling import level


class OldMap(NamedTuple):
    points: np.ndarray
    free: np.ndarray  # N x 3: places that its occupancy grid has as free, if it has one
    cell: float  # of its patches
    resolution: float  # of its grid; 0 if it has none


class SiteMap(NamedTuple):
    points: np.ndarray
    plan: FloorPlan
    corrections: Corrections
    loops: np.ndarray  # K x 2 x 3: the two ends of each closure
    drift: float  # the most that a closure found, in metres
    levelled: bool
    cleared: int  # points of this drive that later rays saw through
    added: np.ndarray  # these two against the old map
    removed: np.ndarray


def build_map(graph: Graph, old: OldMap | None = None) -> SiteMap:
    (corrections, loops), scale, keyframes = graph.solve(), graph.scale, graph.keyframes
    voxel, levelled, base_height = _voxel(scale), old is None and (scale.upright or scale.flat), 0.0
    poses = [corrections.pose(one.travelled, one.T_drive_base) for one in keyframes]
    if scale.upright and not scale.flat:
        T_level_map, base_height = level(keyframes, poses, scale.cell)
        if old is None:
            corrections, poses = corrections.moved(T_level_map), [T_level_map @ T for T in poses]
    # Near the origin for float32's sake, and with a floor at z = 0 in the middle of a layer of voxels.
    origin = np.round(poses[0][:3, 3]) - (0, 0, voxel / 2)
    if scale.flat:
        if old is not None and len(old.free):  # on the old grid's cells, so that no wall shifts
            voxel = old.resolution
            origin = old.free[0] + voxel * (np.round((origin - old.free[0]) / voxel) - 0.5)
        origin[2] = poses[0][2, 3] - voxel / 2
    placed = [(one, se3.from_xyz_rpy([*-origin, 0, 0, 0]) @ T) for one, T in zip(keyframes, poses, strict=True)]

    seen = fuse(placed, voxel)
    hits, passes = sightings(seen, voxel, placed)
    unwanted = seen_through(seen, voxel, hits, passes, scale.flat)
    points = seen[~(unwanted | _fringe(seen, voxel, hits) if scale.flat else unwanted)]
    cleared, added, removed, free = len(seen) - len(points), seen[:0], seen[:0], seen[:0]
    if old is not None:
        before, free = old.points - origin, old.free - origin
        if scale.flat:
            before[:, 2] = points[:, 2] = voxel / 2
        gone = _gone(before, points, voxel, placed, scale.flat)
        added, removed = _new(before[~gone], _beside(before[~gone], points, voxel), old.cell, scale.flat), before[gone]
        points = np.vstack([before[~gone], added])

    obstacles, top = points, math.inf
    if not scale.flat:
        heights, top = above_floor(points, placed, base_height), OBSTACLE_HEIGHTS[1] - base_height
        obstacles = points[(heights > OBSTACLE_HEIGHTS[0]) & (heights < OBSTACLE_HEIGHTS[1])]
        obstacles = obstacles[_in_company(obstacles, voxel)]
        free = np.vstack([free, points[np.abs(heights) <= OBSTACLE_HEIGHTS[0]]])
    # Cells finer than the points are apart would leave holes in the walls.
    resolution = voxel if scale.flat else max(voxel, 0.05, (old.resolution or round(old.cell, 2)) if old else 0)
    plan = floor_plan(obstacles, free, placed, resolution, top)
    points += origin
    if scale.flat:
        points[:, 2] = 0.0 if old is None else old.points[0, 2]
    ends = [[corrections.pose(one.travelled, one.T_drive_submap)[:3, 3] for one in loop[:2]] for loop in loops]
    return SiteMap(
        points,
        plan._replace(corner=plan.corner + origin[:2]),
        corrections,
        np.reshape(ends, (-1, 2, 3)),
        max((loop.metres for loop in loops), default=0.0),
        levelled,
        cleared,
        added + origin,
        removed + origin,
    )


def _voxel(scale: Scale) -> float:
    """About half a cell, and a size that the occupancy grid's cells are whole multiples of."""
    return 0.05 if scale.flat else 0.05 * 2 ** round(math.log2(scale.cell / 0.075))


def _fringe(points: np.ndarray, voxel: float, hits: np.ndarray) -> np.ndarray:
    """A scanner hits each wall so often that its noise would fill the cells on both sides, and narrow every door."""
    most = np.zeros(len(points))
    for shift in (0, 1):
        regions = voxelize(points + shift * voxel, 3 * voxel)[1]
        peaks = np.zeros(regions.max() + 1)
        np.maximum.at(peaks, regions, hits)
        most = np.maximum(most, peaks[regions])
    return hits < 0.35 * most


def _in_company(points: np.ndarray, voxel: float) -> np.ndarray:
    """A speck of dust that no ray happened to cross would close a lane to the planner."""
    kept = np.zeros(len(points), bool)
    for shift in (0, 2):
        regions = voxelize(points + shift * voxel, 4 * voxel)[1]
        kept |= np.bincount(regions)[regions] >= 3
    return kept


def _gone(before: np.ndarray, now: np.ndarray, voxel: float, placed: Placed, flat: bool) -> np.ndarray:
    """Which old points the drive saw through. What it did not see stays."""
    centroids, labels = voxelize(before, voxel)
    # Today's surfaces are there too, so that a ray knows when it is clear of the one that it hits.
    hits, passes = sightings(np.vstack([centroids, _beside(centroids, now, voxel)]), voxel, placed)
    return seen_through(centroids, voxel, hits[: len(centroids)] + 0.5, passes[: len(centroids)], flat)[labels]


def _beside(old: np.ndarray, now: np.ndarray, voxel: float) -> np.ndarray:
    """Those of today's points whose voxel holds no old one, so that no number of updates can crowd a map."""
    labels = voxelize(np.vstack([old, now]), voxel)[1]
    return now[labels[len(old) :] > labels[: len(old)].max(initial=-1)]


def _new(kept: np.ndarray, now: np.ndarray, cell: float, flat: bool) -> np.ndarray:
    """Those of today's points that lie on no old surface. The rest would only blur it."""
    if not len(kept) or not len(now):
        return now
    scale = (1, 1, not flat)
    surface = Surface.of(kept * scale, cell, flat)
    nearest = surface.nearest(now * scale)
    offsets, normals = now * scale - surface.patches[nearest, :3], surface.patches[nearest, 3:6]
    known = (np.abs(np.einsum("ij,ij->i", offsets, normals)) < 0.4 * cell) & (np.linalg.norm(offsets, axis=1) < cell)
    return now[~known | (nearest < 0)]
