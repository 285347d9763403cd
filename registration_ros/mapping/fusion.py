"""From keyframes to one point a voxel, and which of those points the drive's rays saw through."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from registration_ros.geometry import cells as grid
from registration_ros.geometry import se3
from registration_ros.geometry.cells import cell_of, entry_at
from registration_ros.geometry.voxels import voxelize
from registration_ros.jit import kernel, leaf, whole
from registration_ros.mapping.keyframes import MOST_RAYS, Placed

_BATCH = 20  # keyframes
_RAYS, _FEWEST_RAYS = 1_800_000, 3000  # in all, and of a keyframe, whose first are the long ones
_FEW_RAYS, _UNMERGED = 1000, 1_000_000
_NEAR, _SKIMMED = 0.5, 12  # voxels: how near a ray must pass to a point, and the most of its end that does not count
_SEEN_THROUGH, _SEEN_THROUGH_FLAT = 0.27, 0.6  # share of the sightings; in one plane, rays cross a place far more often
_HITS, _PASSES, _LAST_SEEN = 3, 4, 5  # columns of a tally, after the point


def fuse(placed: Placed, voxel: float) -> np.ndarray:
    """The mean of each voxel's points, without ever holding all of them."""
    parts = [np.zeros((0, 4), np.float32)]
    for first in range(0, len(placed), _BATCH):
        means, labels = voxelize(np.vstack([one.ends(T) for one, T in placed[first : first + _BATCH]]), voxel)
        parts.append(np.column_stack([means, np.bincount(labels)]).astype(np.float32))
        if sum(map(len, parts[1:])) > max(len(parts[0]) / 2, _UNMERGED):
            parts = [_merged(parts, voxel)]
    return _merged(parts, voxel)[:, :3].astype(float)


def _merged(parts: list[np.ndarray], voxel: float) -> np.ndarray:
    """Rows are a mean and its count."""
    rows = np.vstack(parts)
    labels = voxelize(rows[:, :3], voxel)[1]
    counts = np.bincount(labels, rows[:, 3])
    merged = np.empty((len(counts), 4), np.float32)
    for k in range(3):
        merged[:, k] = np.bincount(labels, rows[:, k].astype(float) * rows[:, 3]) / counts
    merged[:, 3] = counts
    return merged


def _in_halves(work: Callable[[Placed], np.ndarray], placed: Placed) -> list[np.ndarray]:
    """Always two, so that the number of cores cannot change a sum."""
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, (placed[: len(placed) // 2], placed[len(placed) // 2 :])))


def sightings(points: np.ndarray, voxel: float, placed: Placed) -> tuple[np.ndarray, np.ndarray]:
    """For points that have a voxel each: how many keyframes saw something there, and how many saw through it."""
    index, rays = _index(points, voxel), min(max(_RAYS // len(placed), _FEWEST_RAYS), MOST_RAYS)
    hits, passes = np.add(*_in_halves(lambda share: _count(index, points, voxel, share, rays, None), placed)).T
    return hits, passes


def _count(
    index: tuple[np.ndarray, ...], points: np.ndarray, voxel: float, placed: Placed, rays: int, ends: int | None
) -> np.ndarray:
    tally, (table, cells, sieve) = np.zeros((len(points), 6), np.float32), index
    tally[:, :3] = points
    for number, (keyframe, T) in enumerate(placed, 1):
        _trace(table, cells, sieve, tally, voxel, keyframe.ends(T, ends), keyframe.starts(T, rays), number)
    return tally[:, _HITS : _PASSES + 1]


def standing(points: np.ndarray, voxel: float, placed: Placed, flat: bool) -> np.ndarray:
    """A quick look, with few rays, at which points of a few keyframes stood still."""
    lift = np.array([0, 0, flat * voxel / 2])
    points, placed = points + lift, [(one, se3.from_xyz_rpy([*lift, 0, 0, 0]) @ T) for one, T in placed]
    hits, passes = _count(_index(points, voxel), points, voxel, placed, _FEW_RAYS, _FEW_RAYS).T
    return np.asarray(passes <= _SEEN_THROUGH * (hits + passes + 1))


def seen_through(points: np.ndarray, voxel: float, hits: np.ndarray, passes: np.ndarray, flat: bool) -> np.ndarray:
    """Rays also slip past the edges of what stands still, and miss parts of what left, so neighbours vote together."""
    own, votes = passes / (passes + hits + 0.5), np.zeros(len(points))
    for shift in (0, 2):  # two grids, so that no point depends on where a border happens to fall
        regions = voxelize(points + shift * voxel, 4 * voxel)[1]
        votes += (np.bincount(regions, own) / np.bincount(regions))[regions] / 2
    limit = _SEEN_THROUGH_FLAT if flat else _SEEN_THROUGH
    steady = (hits >= 3) & (own < limit)  # such as the floor under a truck
    return (votes > limit) & ~steady


def _index(points: np.ndarray, voxel: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A table and its cells, in which `entry_at` finds a point's row, and a sieve that spares most such lookups."""
    sieve = np.zeros(1 << 24, np.uint8)
    keys, places = _addresses(points, voxel, sieve)
    keys, blocks = np.unique(keys, return_inverse=True)
    table, cells = (
        np.zeros((1 << (4 * len(keys)).bit_length(), 2), np.int64),
        np.full((len(keys) + 1, 64), -1, np.int32),
    )
    table[:, 0], cells[blocks + 1, places] = -1, np.arange(len(points))
    grid.fill_table(table, keys, np.arange(1, len(cells)))
    return table, cells, sieve


@leaf
def _in_sieve(x: int, y: int, z: int) -> tuple[int, int]:
    """A voxel's byte and bit. The sieve wraps around, so a set bit may be that of a voxel far away."""
    return np.uint64(((x & 1023) << 14) | ((y & 1023) << 4) | ((z >> 3) & 15)), z & 7  # type: ignore[return-value]


@kernel
def _addresses(points: np.ndarray, voxel: float, sieve: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    keys, places = np.empty(len(points), np.int64), np.empty(len(points), np.uint8)
    for i in range(len(points)):
        x, y, z = cell_of(points[i, 0], 1 / voxel), cell_of(points[i, 1], 1 / voxel), cell_of(points[i, 2], 1 / voxel)
        keys[i], places[i] = grid.block_key(x, y, z, whole(0)), grid.place_in_block(x, y, z)
        byte, bit = _in_sieve(x, y, z)
        sieve[byte] |= 1 << bit
    return keys, places


@kernel
def _trace(
    table: np.ndarray,
    cells: np.ndarray,
    sieve: np.ndarray,
    tally: np.ndarray,
    voxel: float,
    ends: np.ndarray,
    starts: np.ndarray,
    keyframe: int,
) -> None:
    """A keyframe counts once for each point, and a hit outweighs a pass."""
    per_metre, fine, finest, steps = 1 / voxel, (1 << 16) / voxel, whole(0), np.empty(1024, np.int64)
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
        # Backward from the end, in fixed point. Most steps are in the open, which one bit of the sieve shows.
        x, y, z = int(ex * fine), int(ey * fine), int(ez * fine)
        ux, uy, uz = int(dx * (1 << 16)), int(dy * (1 << 16)), int(dz * (1 << 16))
        found = 0
        for step in range(1, min(int(length * per_metre), len(steps))):
            byte, bit = _in_sieve((x + step * ux) >> 16, (y + step * uy) >> 16, (z + step * uz) >> 16)
            steps[found] = step
            found += (sieve[byte] >> bit) & 1
        skimmed = 0  # a slanting ray skims the surface that it hits, so it counts only once it is clear of that
        for k in range(found):
            step = steps[k]
            if step <= min(skimmed + 2, _SKIMMED):
                skimmed = step
                continue
            row = entry_at(table, cells, (x + step * ux) >> 16, (y + step * uy) >> 16, (z + step * uz) >> 16, finest)
            if row >= 0 and tally[row, _LAST_SEEN] != keyframe:
                px, py, pz = tally[row, 0] - ex, tally[row, 1] - ey, tally[row, 2] - ez
                if px * px + py * py + pz * pz - (px * dx + py * dy + pz * dz) ** 2 < (_NEAR * voxel) ** 2:
                    tally[row, _PASSES], tally[row, _LAST_SEEN] = tally[row, _PASSES] + 1, keyframe
