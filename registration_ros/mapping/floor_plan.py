"""The map as an occupancy grid."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.fitting.floor import floor_heights
from registration_ros.jit import kernel
from registration_ros.mapping.keyframes import Placed

OBSTACLE_HEIGHTS = (0.15, 2.0)  # above the floor
_MOST_CELLS = 100_000_000
_RAYS, _TILE = 1000, 2.0
_SLOPE = 0.04  # of the floor beside the path; what rises faster is a shelf, and what falls faster a reflection


class FloorPlan(NamedTuple):
    occupied: np.ndarray  # rows are y, from the least. What is neither occupied nor free is unknown
    free: np.ndarray
    corner: np.ndarray  # x, y
    resolution: float

    def cells_of(self, points: np.ndarray) -> np.ndarray:
        """A mask of those that hold a point."""
        cells, mask = np.floor((points[:, :2] - self.corner) / self.resolution), np.zeros_like(self.free)
        columns, rows = cells[((cells >= 0) & (cells < mask.shape[::-1])).all(axis=1)].astype(np.int64).T
        mask[rows, columns] = True
        return mask


def above_floor(points: np.ndarray, placed: Placed, base_height: float) -> np.ndarray:
    """Each point's height. The floor is the lowest surface that could be driven to, or else is under the path."""
    corner = (*points[:, :2].min(axis=0), 0)
    tile = max(_TILE, math.sqrt(np.ptp(points[:, 0]) * np.ptp(points[:, 1]) / 1e6))
    columns, rows = ((points[:, :2] - corner[:2]) / tile).astype(np.int64).T
    shape, step = (int(rows.max()) + 1, int(columns.max()) + 1), len(points) // 300_000 + 1
    path = np.array([T[:3, 3] for _, T in placed]) - (0, 0, base_height)
    some = points[::step] - corner
    floor = floor_heights(some, np.ones(len(some), bool), tile, shape).astype(float)
    # The floor may be hidden, or be seen as a few noisy points; near the path's own height, that is the better guide.
    tiles = np.argwhere(np.isfinite(floor))
    for part in np.array_split(tiles, len(tiles) // 500 + 1):
        few = path[:: len(path) // 2000 + 1]
        gaps = np.linalg.norm(((part[:, ::-1] + 0.5) * tile + corner[:2])[:, None] - few[:, :2], axis=2)
        driven, seen = few[gaps.argmin(axis=1), 2], floor[part[:, 0], part[:, 1]]
        gap = gaps.min(axis=1)
        same = (np.abs(seen - driven) < OBSTACLE_HEIGHTS[0]) | (seen - driven > _SLOPE * gap)
        floor[part[:, 0], part[:, 1]] = np.where(same, driven, np.maximum(seen, driven - _SLOPE * gap))
    return points[:, 2] - np.nan_to_num(floor, nan=float(np.median(path[:, 2])))[rows, columns]


def floor_plan(
    obstacles: np.ndarray, open_floor: np.ndarray, placed: Placed, resolution: float, top: float, old: FloorPlan | None
) -> FloorPlan:
    """Free are the cells of `open_floor`, and those that a ray crossed less than `top` above the base.

    It spans the `old` plan too, whose cells it shares.
    """
    known = [part[:, :2] for part in (obstacles, open_floor, np.array([T[:3, 3] for _, T in placed])) if len(part)]
    anchor, resolution = (old.corner, old.resolution) if old else (np.zeros(2), resolution)
    known += [anchor + resolution * (np.array([(1, 1), old.free.shape[::-1]]) - 0.5)] if old else []
    low, high = np.min([part.min(axis=0) for part in known], 0), np.max([part.max(axis=0) for part in known], 0)
    while np.prod((high - low) / resolution + 4) > _MOST_CELLS and not old:
        resolution *= 2
    corner = anchor + (np.floor((low - anchor) / resolution) - 1) * resolution
    blank = np.zeros(((high - corner) / resolution + 2).astype(int)[::-1], bool)
    occupied, free = map(FloorPlan(blank, blank, corner, resolution).cells_of, (obstacles, open_floor))
    for keyframe, T in placed:
        T = T.copy()
        T[:2, 3] -= corner
        _clear(free, keyframe.starts(T, _RAYS), keyframe.ends(T, _RAYS), resolution, T[2, 3] + top)
    return FloorPlan(occupied, free & ~occupied, corner, resolution)


@kernel
def _clear(free: np.ndarray, starts: np.ndarray, ends: np.ndarray, resolution: float, top: float) -> None:
    for i in range(len(starts)):
        dx, dy, dz = ends[i, 0] - starts[i, 0], ends[i, 1] - starts[i, 1], ends[i, 2] - starts[i, 2]
        steps = max(abs(dx), abs(dy)) / resolution
        for step in range(int(steps) if min(starts[i, 2], ends[i, 2]) < top else 0):
            t = step / steps
            x, y = (starts[i, 0] + t * dx) / resolution, (starts[i, 1] + t * dy) / resolution
            if starts[i, 2] + t * dz < top and 0 <= y < free.shape[0] and 0 <= x < free.shape[1]:
                free[int(y), int(x)] = True
