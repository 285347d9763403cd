"""From keyframes to one point a voxel, and which of those points the drive's rays saw through."""

from __future__ import annotations

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from registration_ros.geometry import cells as grid
from registration_ros.geometry.cells import cell_of, entry_at
from registration_ros.geometry.voxels import voxelize
from registration_ros.jit import kernel
from registration_ros.mapping.keyframes import Keyframe

Placed = list[tuple[Keyframe, np.ndarray]]  # each with its T_map_base

_BATCH = 1_000_000  # points
_RAYS = 3000  # of each keyframe; they are thinned by voxel, and so are mostly the long ones
_HITS, _PASSES, _LAST_SEEN = 3, 4, 5  # columns of a tally, after the point


def fuse(clouds: Iterable[np.ndarray], voxel: float) -> np.ndarray:
    """The mean of each voxel's points, without ever holding all of them."""
    centroids, weights, batch, waiting = np.zeros((0, 3)), np.zeros(0), [], 0
    for cloud in clouds:
        batch.append(cloud)
        waiting += len(cloud)
        if waiting > max(_BATCH, len(centroids)):
            (centroids, weights), batch, waiting = _merged(centroids, weights, batch, voxel), [], 0
    return _merged(centroids, weights, batch, voxel)[0]


def _merged(
    centroids: np.ndarray, weights: np.ndarray, batch: list[np.ndarray], voxel: float
) -> tuple[np.ndarray, np.ndarray]:
    means, labels = voxelize(np.vstack([centroids, *batch]), voxel)
    counts, old, more = np.bincount(labels).astype(float), labels[: len(weights)], weights - 1  # each counted once
    totals = counts + np.bincount(old, more, len(counts))
    for axis in range(3):
        means[:, axis] = (means[:, axis] * counts + np.bincount(old, more * centroids[:, axis], len(counts))) / totals
    return means, totals


def sightings(points: np.ndarray, voxel: float, placed: Placed) -> tuple[np.ndarray, np.ndarray]:
    """For points that have a voxel each: how many keyframes saw something there, and how many saw through it."""
    table, cells = _index(points, voxel)

    def count(share: Placed) -> np.ndarray:
        tally = np.zeros((len(points), 6), np.float32)
        tally[:, :3] = points
        for number, (keyframe, T) in enumerate(share, 1):
            _trace(table, cells, tally, voxel, keyframe.ends(T), keyframe.starts(T, _RAYS), number)
        return tally[:, _HITS : _PASSES + 1]

    with ThreadPoolExecutor(2) as pool:
        hits, passes = np.add(*pool.map(count, (placed[: len(placed) // 2], placed[len(placed) // 2 :]))).T
    return hits, passes


def seen_through(points: np.ndarray, voxel: float, hits: np.ndarray, passes: np.ndarray) -> np.ndarray:
    """Rays also slip past the edges of what stands still, but there the neighbourhood is hit often."""
    regions = voxelize(points, 3 * voxel)[1]
    around = (np.bincount(regions, passes) / (np.bincount(regions, hits) + 1))[regions]
    return (passes / (hits + 0.5)) * around > 4


def _index(points: np.ndarray, voxel: float) -> tuple[np.ndarray, np.ndarray]:
    """A table and its cells, for `entry_at`, which then gives a point's row."""
    keys, places = _addresses(points, voxel)
    keys, blocks = np.unique(keys, return_inverse=True)
    table, cells = (
        np.zeros((1 << (4 * len(keys)).bit_length(), 2), np.int64),
        np.full((len(keys) + 1, 64), -1, np.int32),
    )
    table[:, 0], cells[blocks + 1, places] = -1, np.arange(len(points))
    grid.fill_table(table, keys, np.arange(1, len(cells)))
    return table, cells


@kernel
def _addresses(points: np.ndarray, voxel: float) -> tuple[np.ndarray, np.ndarray]:
    keys, places = np.empty(len(points), np.int64), np.empty(len(points), np.uint8)
    for i in range(len(points)):
        x, y, z = cell_of(points[i, 0], 1 / voxel), cell_of(points[i, 1], 1 / voxel), cell_of(points[i, 2], 1 / voxel)
        keys[i], places[i] = grid.block_key(x, y, z, np.int64(0)), grid.place_in_block(x, y, z)
    return keys, places


@kernel
def _trace(
    table: np.ndarray,
    cells: np.ndarray,
    tally: np.ndarray,
    voxel: float,
    ends: np.ndarray,
    starts: np.ndarray,
    keyframe: int,
) -> None:
    """A keyframe counts once for each point, and a hit outweighs a pass."""
    per_metre, finest = 1 / voxel, np.int64(0)
    for i in range(len(ends)):
        x, y, z = cell_of(ends[i, 0], per_metre), cell_of(ends[i, 1], per_metre), cell_of(ends[i, 2], per_metre)
        row = entry_at(table, cells, x, y, z, finest)
        if row >= 0 and tally[row, _LAST_SEEN] != keyframe:
            tally[row, _HITS], tally[row, _LAST_SEEN] = tally[row, _HITS] + 1, keyframe
    for i in range(len(starts)):
        ex, ey, ez = ends[i, 0], ends[i, 1], ends[i, 2]
        dx, dy, dz = starts[i, 0] - ex, starts[i, 1] - ey, starts[i, 2] - ez
        length = math.sqrt(dx * dx + dy * dy + dz * dz)
        dx, dy, dz = dx / length, dy / length, dz / length
        # Backward from the end. A slanting ray skims the surface that it hits, so it counts only once clear of it.
        clear = 0
        for step in range(1, int(length * per_metre)):
            t = step * voxel
            x, y, z = cell_of(ex + t * dx, per_metre), cell_of(ey + t * dy, per_metre), cell_of(ez + t * dz, per_metre)
            row = entry_at(table, cells, x, y, z, finest)
            if row < 0:
                clear += 1
            elif clear < 2 and step < 12:
                clear = 0
            elif tally[row, _LAST_SEEN] != keyframe:
                px, py, pz = tally[row, 0] - ex, tally[row, 1] - ey, tally[row, 2] - ez
                if px * px + py * py + pz * pz - (px * dx + py * dy + pz * dz) ** 2 < (0.35 * voxel) ** 2:
                    tally[row, _PASSES], tally[row, _LAST_SEEN] = tally[row, _PASSES] + 1, keyframe
