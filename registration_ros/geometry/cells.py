"""A sparse grid in which every cell near a surface names the patch that is nearest to it.

The neighbour search is thus done when a point is inserted, and a query is three memory reads. Cells come in blocks of
4 x 4 x 4, found through an open-addressed table. Each coarser level has cells four times as long, and reaches as much
farther, less exactly. A cell holds -1, or twice a patch's index, plus 1 if that patch lies inside the cell.
"""

from __future__ import annotations

import math

import numpy as np

from registration_ros.jit import kernel, leaf, single, whole

LEVELS = 3
_ENOUGH = 2  # points
REACH = 2**21  # cells from the origin that a key can tell apart
BLOCKS_PER_POINT = 8 * LEVELS  # the most that one insertion adds


@leaf
def cell_of(coordinate: float, per_metre: float) -> int:
    return math.floor(coordinate * per_metre)


@leaf
def block_key(x: int, y: int, z: int, level: int) -> int:
    return (level << 60) | (((x >> 2) & 0xFFFFF) << 40) | (((y >> 2) & 0xFFFFF) << 20) | ((z >> 2) & 0xFFFFF)


@leaf
def place_in_block(x: int, y: int, z: int) -> int:
    return ((x & 3) << 4) | ((y & 3) << 2) | (z & 3)


@leaf
def scramble(key: int) -> int:
    """A well-mixed number, of which a table uses the low bits."""
    return ((key ^ (key >> 31)) * 0x2545F4914F6CDD1D >> 32) & 0x7FFFFFFF


@leaf
def voxel_hash(x: float, y: float, z: float, per_metre: float) -> int:
    """In 32 bits throughout, so that a loop of these vectorizes."""
    i, j, k = (
        np.int32(np.floor(single(x) * single(per_metre))),
        np.int32(np.floor(single(y) * single(per_metre))),
        np.int32(np.floor(single(z) * single(per_metre))),
    )
    mixed = np.uint32(i * 0x2C1B3C6D + j * 0x297A2D39 + k * 0x4F6CDD1D)
    mixed = np.uint32(np.uint32(mixed ^ (mixed >> np.uint32(15))) * np.uint32(0x2545F491))
    return whole(mixed >> np.uint32(8))


@leaf
def _slot(table: np.ndarray, key: int) -> int:
    """Where the key is, or would go. A free slot holds key -1 and block 0, whose cells are all empty."""
    slot = scramble(key) & (len(table) - 1)
    while table[slot, 0] != key and table[slot, 0] != -1:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@leaf
def block_at(table: np.ndarray, x: int, y: int, z: int, level: int) -> int:
    return table[_slot(table, block_key(x, y, z, level)), 1]


@leaf
def entry_at(table: np.ndarray, cells: np.ndarray, x: int, y: int, z: int, level: int) -> int:
    return cells[block_at(table, x, y, z, level), place_in_block(x, y, z)]


@leaf
def patch_near(table: np.ndarray, cells: np.ndarray, size: float, x: float, y: float, z: float, level: int) -> int:
    """The patch that one level names for a point, or -1."""
    per_metre = 1.0 / (size * (1 << 2 * level))
    return entry_at(table, cells, cell_of(x, per_metre), cell_of(y, per_metre), cell_of(z, per_metre), level) >> 1


@kernel
def nearest(table: np.ndarray, cells: np.ndarray, size: float, xyz: np.ndarray, levels: int) -> np.ndarray:
    """The patch near each column of xyz, or -1. The passes have no branches, so their cache misses overlap."""
    n, per_metre, last = xyz.shape[1], 1.0 / size, len(table) - 1
    keys, blocks, found = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int32)
    for i in range(n):
        x, y, z = cell_of(xyz[0, i], per_metre), cell_of(xyz[1, i], per_metre), cell_of(xyz[2, i], per_metre)
        keys[i], found[i] = block_key(x, y, z, whole(0)), place_in_block(x, y, z)
    for i in range(n):
        slot = scramble(keys[i]) & last
        blocks[i] = table[slot, 1] | -whole(table[slot, 0] != keys[i])
    for i in range(n):
        if blocks[i] < 0:
            blocks[i] = table[_slot(table, keys[i]), 1]
    for i in range(n):
        found[i] = cells[blocks[i], found[i]] >> 1
    for level in range(1, levels):
        for i in range(n):
            if found[i] < 0:
                found[i] = patch_near(table, cells, size, xyz[0, i], xyz[1, i], xyz[2, i], level)
    return found


@kernel
def fill_table(table: np.ndarray, keys: np.ndarray, blocks: np.ndarray) -> None:
    for k in range(len(keys)):
        slot = _slot(table, keys[k])
        table[slot, 0], table[slot, 1] = keys[k], blocks[k]


@leaf
def _block(table: np.ndarray, used: np.ndarray, key: int) -> int:
    slot = _slot(table, key)
    if table[slot, 0] == -1:
        table[slot, 0], table[slot, 1] = key, used[1]
        used[1] += 1
    return table[slot, 1]


@leaf
def _distance(centroids: np.ndarray, patch: int, x: int, y: int, z: int, size: float) -> float:
    """Squared, from a cell's centre."""
    dx, dy = centroids[patch, 0] - (x + 0.5) * size, centroids[patch, 1] - (y + 0.5) * size
    return dx * dx + dy * dy + (centroids[patch, 2] - (z + 0.5) * size) ** 2


@leaf
def _announce(
    table: np.ndarray, cells: np.ndarray, centroids: np.ndarray, used: np.ndarray, size: float, patch: int
) -> None:
    """Name a new patch in the cells around it, on each level where it is the most central of its own cell."""
    for level in range(LEVELS):
        length = size * (1 << 2 * level)
        x, y = cell_of(centroids[patch, 0], 1 / length), cell_of(centroids[patch, 1], 1 / length)
        z = cell_of(centroids[patch, 2], 1 / length)
        key = block_key(x, y, z, level)
        block = _block(table, used, key)
        if level:
            old = cells[block, place_in_block(x, y, z)]
            mine = _distance(centroids, patch, x, y, z, length)
            if old >= 0 and old & 1 and _distance(centroids, old >> 1, x, y, z, length) <= 1.5 * mine:
                return
            cells[block, place_in_block(x, y, z)] = 2 * patch + 1
        for i in range(x - 1, x + 2):
            for j in range(y - 1, y + 2):
                for k in range(z - 1, z + 2):
                    if block_key(i, j, k, level) != key:
                        key = block_key(i, j, k, level)
                        block = _block(table, used, key)
                    old = cells[block, place_in_block(i, j, k)]
                    if old < 0 or (
                        not old & 1
                        and _distance(centroids, patch, i, j, k, length)
                        < _distance(centroids, old >> 1, i, j, k, length)
                    ):
                        cells[block, place_in_block(i, j, k)] = 2 * patch


@kernel
def insert(
    table: np.ndarray,
    cells: np.ndarray,
    centroids: np.ndarray,
    used: np.ndarray,
    size: float,
    points: np.ndarray,
    settled: int,
) -> np.ndarray:
    """Average points into their cells' patches while there is room; `used` counts patches and blocks.

    The first `settled` patches take no more once they have a few: a map that follows each new scan drifts with it.
    Returns, for each point dealt with, the patch that it changed, or -1.
    """
    grown, first, taken = np.empty(len(points), np.int32), used[0], 0
    # Room is kept for the blocks that announcing will add, since that waits until the centroids are final.
    room = min(len(cells), len(table) // 2) - used[1]
    while taken < len(points) and used[0] < len(centroids) and (used[0] - first + 1) * BLOCKS_PER_POINT <= room:
        x, y = cell_of(points[taken, 0], 1 / size), cell_of(points[taken, 1], 1 / size)
        z = cell_of(points[taken, 2], 1 / size)
        block, place = _block(table, used, block_key(x, y, z, whole(0))), place_in_block(x, y, z)
        if cells[block, place] < 0 or not cells[block, place] & 1:
            cells[block, place] = 2 * used[0] + 1
            used[0] += 1
        patch = cells[block, place] >> 1
        grown[taken] = patch if patch >= settled or centroids[patch, 3] < _ENOUGH else -1
        if grown[taken] >= 0:
            centroids[patch, 3] += 1
            for axis in range(3):
                centroids[patch, axis] += (points[taken, axis] - centroids[patch, axis]) / centroids[patch, 3]
        taken += 1
    for new in range(first, used[0]):
        _announce(table, cells, centroids, used, size, new)
    return grown[:taken]
