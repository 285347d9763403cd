"""The height of the floor across a map, which may slope and need not be at z = 0."""

from __future__ import annotations

import numpy as np

_STEEPEST = 0.25  # rise over run of anything that a vehicle drives on
_HEADROOM = 1.8  # metres, of the lowest storey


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
    order = np.lexsort((heights, tiles))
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
