"""Where the floor is: under one scan, as one plane, and across a map. It may slope and need not be at z = 0."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.geometry import se3
from registration_ros.geometry.filters import above_ground
from registration_ros.geometry.samples import some_of, without_strays

_STEEPEST = 0.25  # rise over run of anything that a vehicle drives on
_HEADROOM = 1.8  # metres, of the lowest storey
_MOST_TILT, _SAME_WAY = math.radians(40), math.radians(5)  # of a map that is not level; between normals of one floor
_ON_FLOOR, _TILE = 0.05, 2.0  # metres
_LEAST_SPREAD = 0.3  # metres, across the narrow side of a patch of floor
_NEAR = 32  # cells, over which any floor is about level
_STRAYS = 16  # one point in so many may lie under the floor, as reflections do
_FEWEST_POINTS = 30
_UP = np.array([0.0, 0.0, 1.0])


class Floor(NamedTuple):
    point: np.ndarray
    up: np.ndarray
    share: float  # of the ground that lies in this plane

    @classmethod
    def through(cls, ground: np.ndarray, up: np.ndarray = _UP, within: float = 2 * _ON_FLOOR) -> Floor:
        """Fitted to the nearer part of the points each time, so that ramps, docks and the feet of walls drop out."""
        off = np.abs(ground @ up - np.median(ground @ up))
        for _ in range(8):
            inliers = ground[off <= 2 * np.median(off) + 1e-6]
            centre, normal = inliers.mean(axis=0), np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
            off = np.abs((ground - centre) @ normal)
        return cls(centre, normal * math.copysign(1, normal @ up), float(np.mean(off < within)))

    @property
    def tilt(self) -> float:
        return math.acos(min(self.up[2], 1.0))

    def height_at(self, xy: np.ndarray) -> np.ndarray:
        return self.point[2] - (xy - self.point[:2]) @ self.up[:2] / self.up[2]


def upright_turn(up: np.ndarray) -> np.ndarray:
    """The least turn, 4 x 4, that points `up` along z."""
    axis = np.cross(up, (0, 0, 1))
    sine = float(np.linalg.norm(axis))
    return se3.exp(np.concatenate([np.zeros(3), (axis / sine if sine else np.eye(3)[0]) * math.atan2(sine, up[2])]))


def base_height(points: np.ndarray, cell: float) -> float:
    """Of the origin above the lowest layer near it, which is a `cell` thick. With no floor in view, 0."""
    x, y, z = points.T
    below = np.sort(z[(z < cell) & (np.hypot(x, y) < _NEAR * cell)])
    return -float(np.median(below[below < below[len(below) // _STRAYS] + cell])) if len(below) > _STRAYS else 0.0


def floor_under(points: np.ndarray) -> tuple[float, float, float] | None:
    """The slopes along x and y and the height at the origin, from a scan in the base frame. None if no floor shows."""
    ground = points[~above_ground(points)].astype(float)
    if len(ground) < _FEWEST_POINTS:
        return None
    # No floor is a plane for long, and the vehicle stands on the near part.
    reach = np.hypot(ground[:, 0], ground[:, 1])
    ground = ground[reach <= 2 * np.median(reach)]
    floor = Floor.through(ground)
    on = ground[np.abs((ground - floor.point) @ floor.up) < _ON_FLOOR / 3, :2]
    if len(on) < _FEWEST_POINTS or np.linalg.eigvalsh(np.cov(on.T))[0] < _LEAST_SPREAD**2:
        return None
    return -floor.up[0] / floor.up[2], -floor.up[1] / floor.up[2], float(floor.height_at(np.zeros(2)))


def floor_of(points: np.ndarray, normals: np.ndarray) -> Floor | None:
    """The plane of a map's lowest ground, if any slopes by under 40°. `normals` are of a sample of its flat patches."""
    level = (normals * np.sign(normals[:, 2:]))[np.abs(normals[:, 2]) > math.cos(_MOST_TILT)]
    if len(level) < max(10, 0.02 * len(normals)):
        return None
    alike = level @ level.T > math.cos(_SAME_WAY)
    up = np.median(level[alike[alike.sum(axis=1).argmax()]], axis=0)
    up /= np.linalg.norm(up)
    some = without_strays(some_of(points, 200_000))
    turned = se3.transform(upright_turn(up), some - some[0])
    low = turned[:, 2] < ground_under(turned, turned[:, :2]) + 3 * _ON_FLOOR
    if np.count_nonzero(low) < _FEWEST_POINTS:
        return None
    floor = Floor.through(some[low], up=up)
    return floor if floor.up @ up > math.cos(_SAME_WAY) else None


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


def floor_heights(points: np.ndarray, level: np.ndarray, tile: float, shape: tuple[int, int]) -> np.ndarray:
    """A height for each tile (rows are y), or NaN far from any point. x and y start at 0; `level` marks flat spots."""
    tiles = (points[:, 1] / tile).astype(np.int64) * shape[1] + (points[:, 0] / tile).astype(np.int64)
    lowest, floor = _low(tiles, points[:, 2], shape), _low(tiles[level], points[level, 2], shape)
    # The lowest level surface of a tile may be a shelf or the ceiling. The floor is what could be driven to from below.
    reachable = lowest
    for _ in range(8):
        reachable = np.fmin(reachable, _least_neighbour(reachable) + _STEEPEST * tile)
    floor[~(floor <= reachable + 0.1 * tile)] = np.nan
    if np.isfinite(floor).sum() < 0.2 * np.isfinite(lowest).sum():  # a map with its floor removed: walls stand on it
        floor = np.where(lowest <= reachable + 0.1 * tile, lowest, np.nan)
    for _ in range(4):
        floor = np.where(np.isnan(floor), _least_neighbour(floor), floor)
    return floor


def _low(tiles: np.ndarray, heights: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Nearly the least height of each tile: a stray point or two below the floor do not count."""
    order = np.argsort(tiles * (np.ptp(heights) + 1.0 if len(heights) else 0.0) + heights)  # lexsort is far slower
    found, first, counts = np.unique(tiles[order], return_index=True, return_counts=True)
    low = np.full(shape, np.nan, np.float32)
    low.flat[found] = heights[order[first + np.minimum(counts // 4, 2)]]
    return low


def _least_neighbour(heights: np.ndarray) -> np.ndarray:
    around = np.pad(heights, 1, constant_values=np.nan)
    rows = np.fmin(np.fmin(around[:-2], around[2:]), around[1:-1])
    return np.fmin(np.fmin(rows[:, :-2], rows[:, 2:]), rows[:, 1:-1])


def storeys(
    points: np.ndarray, level: np.ndarray, large: np.ndarray, tile: float, shape: tuple[int, int]
) -> np.ndarray:
    """Rows of a tile's x and y number and a floor's height in it: the lowest floor, and each that a vehicle could
    stand on above it. `large` marks the points of large planes."""
    found, floor = [], floor_heights(points, level, tile, shape)
    x, y = (points[:, :2] / tile).astype(np.int64).T
    while np.isfinite(floor).any():
        found.append(np.column_stack([*np.nonzero(np.isfinite(floor))[::-1], floor[np.isfinite(floor)]]))
        # The next level plane is a beam or a ceiling. The floor is the first one with headroom, and is no roof.
        floor = _next_level(x, y, points[:, 2], level & large, floor + _HEADROOM)
        for _ in range(2):
            slab = level & large & (points[:, 2] >= floor[y, x])
            floor = -_next_level(x, y, -points[:, 2], slab, -floor - _HEADROOM * (1 - _STEEPEST))
        floor[np.isnan(_next_level(x, y, points[:, 2], ~level, floor + _HEADROOM))] = np.nan
    return np.vstack([np.zeros((0, 3)), *found])


def _next_level(x: np.ndarray, y: np.ndarray, z: np.ndarray, chosen: np.ndarray, above: np.ndarray) -> np.ndarray:
    chosen = chosen & (z > above[y, x])
    return _low((y * above.shape[1] + x)[chosen], z[chosen], (above.shape[0], above.shape[1]))
