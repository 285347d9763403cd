"""One point for each occupied cube of a grid."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.errors import InputError
from registration_ros.jit import kernel


def as_rows(points: np.ndarray) -> np.ndarray:
    """The one array type that kernels are compiled for. Copies only if it must."""
    rows = np.require(points, np.float64, ["C", "W", "A", "E"])
    if rows.ndim != 2 or rows.shape[1] != 3:
        raise InputError(f"points have shape {rows.shape}; give N rows of x, y, z")
    return rows


def voxel_centroids(points: np.ndarray, voxel: float) -> np.ndarray:
    """The mean of each voxel's points, in order of first appearance. Non-finite points are skipped."""
    return voxelize(points, voxel)[0]


def voxelize(points: np.ndarray, voxel: float) -> tuple[np.ndarray, np.ndarray]:
    """The centroids, and for each point the row of its centroid, or -1 if it is not finite."""
    if not 0 < voxel < math.inf:
        raise InputError(f"voxel size {voxel} is not valid; give a positive length")
    points = as_rows(points)
    # Zeroed pages cost nothing until touched, so room for the worst case is cheap.
    table = np.zeros(1 << (2 * len(points)).bit_length(), np.int32)
    cells, sums, labels = np.empty((len(points), 3)), np.zeros((len(points), 4)), np.empty(len(points), np.int32)
    count = _accumulate(points, 1 / float(voxel), table, cells, sums, labels)
    return sums[:count, :3] / sums[:count, 3:], labels


@kernel
def _accumulate(
    points: np.ndarray, scale: float, table: np.ndarray, cells: np.ndarray, sums: np.ndarray, labels: np.ndarray
) -> int:
    """Whole cell coordinates are compared, not packed keys, so no extent can overflow."""
    count, mask = 0, len(table) - 1
    for n in range(len(points)):
        x, y, z = np.floor(points[n, 0] * scale), np.floor(points[n, 1] * scale), np.floor(points[n, 2] * scale)
        if not abs(x) + abs(y) + abs(z) < math.inf:
            labels[n] = -1
            continue
        slot = (int(x) * 73856093 + int(y) * 19349663 + int(z) * 83492791) & mask
        row = table[slot] - 1
        while row >= 0 and (cells[row, 0] != x or cells[row, 1] != y or cells[row, 2] != z):
            slot = (slot + 1) & mask
            row = table[slot] - 1
        if row < 0:
            row, count = count, count + 1
            table[slot] = count
            cells[row, 0], cells[row, 1], cells[row, 2] = x, y, z
        for k in range(3):
            sums[row, k] += points[n, k]
        sums[row, 3] += 1.0
        labels[n] = row
    return count
