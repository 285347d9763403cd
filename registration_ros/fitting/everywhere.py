"""Try every position and heading on every floor, for a scan that knows which way is down."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.fitting.field import MOST_POINTS, TILE, Field, cells_of, score_tile
from registration_ros.geometry import se3
from registration_ros.jit import kernel, whole

_HEADINGS, _SECTOR = 120, 10  # each sector of headings keeps its own peaks, so that a half turn is a rival


def best_poses(field: Field, floors: np.ndarray, points: np.ndarray, T_floor_base: np.ndarray, most: int) -> np.ndarray:
    """K x 4 x 4, best first. `floors` has a row for each tile to try: its corner's cell, and its floor's z in cells.

    `T_floor_base` is the base's height and tilt. Any prefix of the points must be an even sample.
    """
    points = points[field.upright(points, field.T_map_grid @ T_floor_base)]
    # Farther out, a step in heading would move a point past the surface that it lies on.
    near = np.hypot(points[:, 0], points[:, 1]) < field.cell * _HEADINGS / 2
    points = points[np.argsort(~near, kind="stable")[: min(max(near.sum(), MOST_POINTS // TILE), MOST_POINTS)]]
    if not len(points) or not len(floors):
        return np.zeros((0, 4, 4))
    T = se3.from_xyz_rpy([field.cell / 2] * 3 + [0, 0, 0]) @ T_floor_base
    best = _best_headings(field.scores, floors.astype(np.int64), points, T, field.cell)
    wanted = min(best.size, most * TILE)
    strong = np.argpartition(best.ravel(), -wanted)[-wanted:]
    strong = strong[np.argsort(-best.ravel()[strong].astype(np.int64), kind="stable")]
    (tile, _, y, x), heading = np.unravel_index(strong, best.shape), best.ravel()[strong] % _HEADINGS
    places = floors[tile] + np.column_stack([x + 0.5, y + 0.5, 0 * x])
    kept = _apart(places, heading.astype(np.int64), most)
    poses = [[*places[k] * field.cell, 0, 0, 2 * math.pi * heading[k] / _HEADINGS] for k in kept]
    return field.T_map_grid @ np.array([se3.from_xyz_rpy(pose) for pose in poses]) @ T_floor_base


@kernel
def _best_headings(
    scores: np.ndarray, floors: np.ndarray, points: np.ndarray, T: np.ndarray, cell: float
) -> np.ndarray:
    """By tile, sector, y and x: the best score times _HEADINGS, plus the heading that gave it."""
    best = np.zeros((len(floors), _HEADINGS // _SECTOR, TILE * TILE), np.uint32)
    sums, offsets = np.empty(TILE * TILE, np.uint16), np.empty(len(points) + 1, np.int64)
    turned = [cells_of(points, T, 2 * math.pi * heading / _HEADINGS, cell) for heading in range(_HEADINGS)]
    for tile in range(len(floors)):
        x, y, z = floors[tile, 0], floors[tile, 1], floors[tile, 2]
        for heading in range(_HEADINGS):
            score_tile(scores, turned[heading], x, y, z, offsets, whole(sums.ctypes.data), whole(2 * TILE))
            out = best[tile, heading // _SECTOR]
            for i in range(TILE * TILE):
                out[i] = max(out[i], np.uint32(sums[i] * _HEADINGS + heading))
    return best.reshape(len(floors), -1, TILE, TILE)


@kernel
def _apart(places: np.ndarray, headings: np.ndarray, most: int) -> np.ndarray:
    """Those that have no earlier one close by in place and heading."""
    kept, count = np.empty(most, np.int64), 0
    for i in range(len(places)):
        alone = count < most
        for j in kept[: count * alone]:
            turn, gap = abs(headings[i] - headings[j]), 0.0
            for k in range(3):
                gap = max(gap, abs(places[i, k] - places[j, k]))
            alone &= (gap > 2) | (min(turn, _HEADINGS - turn) > _SECTOR // 2)
        if alone:
            kept[count] = i
            count += 1
    return kept[:count]
