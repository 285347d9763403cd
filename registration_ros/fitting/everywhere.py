"""Try every position and heading on every floor, for a scan that knows which way is down."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.fitting.field import MOST_POINTS, TILE, Field, cells_of, score_tile
from registration_ros.geometry import se3
from registration_ros.jit import kernel, whole

_HEADINGS = 120
_SIFTING = 6  # the first pass takes one point in so many, and leaves one pose in so many
_MOST_PAIRS = 20_000
_HOPELESS = 0.65  # of the best score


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
    corners, cell = floors.astype(np.int64), field.cell
    # A few points show which headings on which tiles are hopeless.
    pairs = np.arange(len(floors) * _HEADINGS)
    tops = _score(field.scores, corners, points[: MOST_POINTS // _SIFTING], T, cell, pairs, False).ravel()
    pairs = np.sort(np.argsort(tops, kind="stable")[-max(min(len(pairs) // _SIFTING, _MOST_PAIRS), _HEADINGS) :])
    sums = _score(field.scores, corners, points, T, cell, pairs, True).ravel()
    least = np.partition(sums, -(wanted := min(len(sums), most * TILE * _SIFTING)))[-wanted]
    strong = np.flatnonzero(sums >= max(least, sums.max() * _HOPELESS, 1))
    strong = strong[np.argsort(~sums[strong], kind="stable")]
    pair, y, x = np.unravel_index(strong, (len(pairs), TILE, TILE))
    tile, heading = np.divmod(pairs[pair], _HEADINGS)
    places = floors[tile] + np.column_stack([x + 0.5, y + 0.5, 0 * x])
    kept = _apart(places, heading.astype(np.int64), most)
    poses: list[list[float]] = [
        [*(places[k] * cell).tolist(), 0, 0, math.tau * int(heading[k]) / _HEADINGS] for k in kept
    ]
    return field.T_map_grid @ np.reshape([se3.from_xyz_rpy(pose) for pose in poses], (-1, 4, 4)) @ T_floor_base


@kernel
def _score(
    scores: np.ndarray,
    floors: np.ndarray,
    points: np.ndarray,
    T: np.ndarray,
    cell: float,
    pairs: np.ndarray,
    each: bool,
) -> np.ndarray:
    """For each pair of a tile and a heading: the score at `each` position, or else only the best."""
    found = np.empty((len(pairs), TILE * TILE if each else 1), np.uint16)
    sums, offsets = np.empty(TILE * TILE, np.uint16), np.empty(len(points) + 1, np.int64)
    turned = [cells_of(points, T, 2 * math.pi * heading / _HEADINGS, cell) for heading in range(_HEADINGS)]
    for n, pair in enumerate(pairs):
        tile, out = pair // _HEADINGS, whole(found[n].ctypes.data if each else sums.ctypes.data)
        x, y, z = floors[tile, 0], floors[tile, 1], floors[tile, 2]
        score_tile(scores, turned[pair % _HEADINGS], x, y, z, offsets, out, whole(2 * TILE))
        if not each:
            top = np.uint16(0)
            for i in range(TILE * TILE):
                top = max(top, sums[i])
            found[n, 0] = top
    return found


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
            alone &= (gap > 2) | (min(turn, _HEADINGS - turn) > _SIFTING)
        if alone:
            kept[count] = i
            count += 1
    return kept[:count]
