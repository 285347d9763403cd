"""An occupancy grid that follows its cloud, or is made from it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull, QhullError

from registration_ros.fitting.floor import ground_under
from registration_ros.geometry.samples import some_of, without_strays
from registration_ros.mapping.editing.polygons import inside
from registration_ros.mapping.floor_plan import OBSTACLE_HEIGHTS, FloorPlan

_MOST_CELLS = 100_000_000
_FINEST = 0.05
_FLOOR_GAP = 0.3  # metres from a point of the floor that count as floor too


class Grid(NamedTuple):
    """One as a file has it, which may be turned."""

    occupied: np.ndarray  # rows are y, from the least
    free: np.ndarray
    T_map_cells: np.ndarray  # 3 x 3, from columns and rows, in which a cell's centre is at a half


def moved(grid: Grid, T: np.ndarray) -> FloorPlan:
    """`T` is 3 x 3. Nav2 takes no turned grid, so it is resampled, in such a way that no wall gets a hole."""
    T = T @ grid.T_map_cells
    resolution, (rows, columns) = math.sqrt(abs(np.linalg.det(T[:2, :2]))), grid.free.shape
    outline = np.array([(0, 0), (columns, 0), (0, rows), (columns, rows)]) @ T[:2, :2].T
    resolution = _affordable(float(f"{resolution:.5g}"), np.ptp(outline, axis=0))
    first = np.floor(outline.min(axis=0) / resolution + 1e-3) - 1  # whole cells, so that a shift changes none
    shape = tuple((outline.max(axis=0) / resolution - first + 2).astype(int)[::-1])
    forward = T[:2, :2] / resolution
    back = np.linalg.inv(forward)
    shades = np.where(grid.occupied, np.uint8(2), grid.free.astype(np.uint8))
    offset = back @ (first + 0.5) - 0.5
    shades = ndimage.affine_transform(shades, back[::-1, ::-1], offset[::-1], shape, order=0, mode="grid-constant")
    walls = [(grid.occupied, (0.5, 0.5))]
    if np.abs(forward - forward.round()).max() * max(rows, columns) > 0.1:  # cells that touch at a corner may part
        rising, falling = (
            grid.occupied[:-1, :-1] & grid.occupied[1:, 1:],
            grid.occupied[1:, :-1] & grid.occupied[:-1, 1:],
        )
        walls.append((rising ^ falling, (1.0, 1.0)))
    for cells, centre in walls:
        x, y = ((np.argwhere(cells)[:, ::-1] + centre) @ forward.T - first).astype(np.int64).T
        shades[y, x] = 2
    return FloorPlan(shades == 2, shades == 1, T[:2, 2] + first * resolution, resolution)


def _affordable(resolution: float, size: np.ndarray) -> float:
    while np.prod(size / resolution + 4) > _MOST_CELLS:
        resolution *= 2
    return resolution


def _centres(plan: FloorPlan) -> tuple[np.ndarray, np.ndarray]:
    x, y = (plan.corner[k] + (np.arange(plan.free.shape[1 - k]) + 0.5) * plan.resolution for k in (0, 1))
    return x[None, :], y[:, None]


def cut(plan: FloorPlan, crop: list[np.ndarray], erase: list[np.ndarray]) -> FloorPlan:
    """What is cropped off becomes unknown, and erased obstacles become free. The margin is trimmed."""
    kept, erased = inside(crop, *_centres(plan)) if crop else True, inside(erase, *_centres(plan))
    occupied, free = plan.occupied & kept & ~erased, (plan.free | (plan.occupied & erased)) & kept
    known = occupied | free
    if not known.any():
        return plan._replace(occupied=occupied[:1, :1], free=free[:1, :1])
    columns, rows = (np.flatnonzero(known.any(axis=axis)) for axis in (0, 1))
    first = np.maximum([columns[0] - 1, rows[0] - 1], 0)
    window = np.s_[first[1] : rows[-1] + 2, first[0] : columns[-1] + 2]
    return FloorPlan(occupied[window], free[window], plan.corner + first * plan.resolution, plan.resolution)


def from_cloud(points: np.ndarray, spacing: float, flat: bool) -> tuple[FloorPlan, bool]:
    """Also whether the cloud has a floor to say what is free. If not, all within its outline is taken to be."""
    points = without_strays(points)
    low, high = points[:, :2].min(axis=0), points[:, :2].max(axis=0)
    # Cells finer than the points are apart would leave holes in the walls.
    resolution = _affordable(_FINEST * max(1, round(spacing / _FINEST) if math.isfinite(spacing) else 1), high - low)
    corner = (np.floor(low / resolution) - 1) * resolution
    occupied, floor = np.zeros((2, *((high - corner) / resolution + 2).astype(int)[::-1]), bool)
    heights = np.ones(len(points)) if flat else points[:, 2] - ground_under(points, points[:, :2])
    obstacle = (heights > OBSTACLE_HEIGHTS[0]) & (heights < OBSTACLE_HEIGHTS[1])
    for cells, chosen in ((occupied, obstacle), (floor, np.abs(heights) <= OBSTACLE_HEIGHTS[0])):
        columns, rows = ((points[chosen, :2] - corner) / resolution).astype(np.int64).T
        cells[rows, columns] = True
    plan = FloorPlan(occupied, floor, corner, resolution)
    width = 2 * math.ceil(_FLOOR_GAP / resolution) + 1
    floor = ndimage.minimum_filter(ndimage.maximum_filter(floor, width), width)
    # Where the floor was removed, the feet of the walls pass for it, and cover less than the walls do.
    seen = np.count_nonzero(floor & ~ndimage.maximum_filter(occupied, 3)) > np.count_nonzero(occupied) / 2
    free = floor if seen else inside(_outline(points), *_centres(plan))
    return plan._replace(free=free & ~occupied), bool(seen)


def _outline(points: np.ndarray) -> list[np.ndarray]:
    some = some_of(points, 100_000)[:, :2]
    try:
        return [some[ConvexHull(some - some[0]).vertices]]
    except QhullError:  # they are on one line
        return []
