"""Exact neighbours. Searches release the GIL."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from registration_ros.jit import kernel, whole

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

unsigned = cast(Callable[[Any], int], np.uint64)  # for kernels: such an index is not checked for a sign

_BITS = 20  # of a cell's key, for each axis
# To the middle of each column of three cells that comes after a cell's own, in the order of the keys.
_LATER_COLUMNS = np.array([0, 1, (1 << _BITS) - 1, 1 << _BITS, (1 << _BITS) + 1]) << _BITS


def kd_tree(points: np.ndarray) -> cKDTree:
    from scipy.spatial import cKDTree  # slow to import, and plain tracking never needs it

    return cKDTree(points, balanced_tree=False, compact_nodes=False)


def close_pairs(points: np.ndarray, radius: float, most: int | None = None) -> np.ndarray:
    """Rows of two indices: each pair of N x 3 finite points within `radius`, once.

    With `most`, a point in a crowd is first in only so many pairs, evenly chosen, so that memory is linear.
    A grid, since the tree's `query_pairs` takes three times as long and cannot thin a crowd.
    """
    if not len(points):
        return np.zeros((0, 2), np.int32)
    half = 1 << (_BITS - 1)
    # Far strays share the outermost cells, which costs time and loses no pair.
    cells = np.clip(np.floor((points - points[len(points) // 2]) / radius), 1 - half, half - 2).astype(np.int64) + half
    keys = (cells[:, 0] << 2 * _BITS) + (cells[:, 1] << _BITS) + cells[:, 2]
    order = np.argsort(keys, kind="stable")
    keys, firsts = np.unique(keys[order], return_index=True)
    firsts, columns = np.append(firsts, len(points)), keys[:, None] + _LATER_COLUMNS
    starts, stops = firsts[np.searchsorted(keys, columns - 1)], firsts[np.searchsorted(keys, columns + 2)]
    xyz, room = np.ascontiguousarray(points[order].T, float), len(points) * (most or 32)
    while True:
        pairs = np.empty((room, 2), np.int32)  # pages that are never filled cost no memory
        count = _pair_up(xyz, order, firsts, starts, stops, float(radius), most or len(points), pairs)
        if count <= room:
            return pairs[:count]
        room = count


@kernel
def _pair_up(
    xyz: np.ndarray,
    order: np.ndarray,
    firsts: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    radius: float,
    most: int,
    pairs: np.ndarray,
) -> int:
    """Returns how many pairs there are, and writes those that there is room for."""
    count, near = 0, np.empty(len(order), np.int32)
    for cell in range(len(starts)):
        for i in range(firsts[cell], firsts[cell + 1]):
            x, y, z, found = xyz[0, i], xyz[1, i], xyz[2, i], unsigned(0)
            for column in range(starts.shape[1]):
                for j in range(unsigned(max(starts[cell, column], i + 1)), unsigned(stops[cell, column])):
                    near[found] = order[j]  # with no branch, which would be mispredicted
                    found += unsigned((xyz[0, j] - x) ** 2 + (xyz[1, j] - y) ** 2 + (xyz[2, j] - z) ** 2 <= radius**2)
            taken = min(whole(found), most)
            stride = found / max(taken, 1)
            for k in range(taken if count + taken <= len(pairs) else 0):
                pairs[count + k, 0], pairs[count + k, 1] = order[i], near[unsigned((k + 0.5) * stride)]
            count += taken
    return count
