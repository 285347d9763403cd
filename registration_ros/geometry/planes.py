"""Which patches lie in one plane."""

from __future__ import annotations

import numpy as np

from registration_ros.geometry import pages
from registration_ros.geometry.cells import patch_near
from registration_ros.geometry.patches import LEVEL, THICKNESS
from registration_ros.geometry.surface import Surface
from registration_ros.jit import kernel, leaf, whole


def plane_sizes(surface: Surface, slack: float) -> np.ndarray:
    """For each patch, the number of thin patches that continue each other's plane with it, within `slack` cells."""
    parents = np.arange(len(surface), dtype=np.int32)
    for run in pages.runs(len(surface)):
        _join(surface.table, surface.cells, surface.patches, surface.size, slack, parents, run.start, run.stop)
    return _sizes(parents)


@leaf
def _root(parents: np.ndarray, patch: int) -> int:
    while parents[patch] != patch:
        parents[patch] = parents[parents[patch]]
        patch = whole(parents[patch])
    return patch


@kernel
def _join(
    table: np.ndarray,
    cells: np.ndarray,
    patches: np.ndarray,
    size: float,
    slack: float,
    parents: np.ndarray,
    start: int,
    stop: int,
) -> None:
    thin = (slack * size) ** 2
    for patch in range(start, stop):
        a = patches[patch]
        for axis in range(3):
            if a[THICKNESS] > thin or abs(a[3 + axis]) > LEVEL:
                continue
            x, y, z = a[0] + size * (axis == 0), a[1] + size * (axis == 1), a[2] + size * (axis == 2)
            other = patch_near(table, cells, size, x, y, z, whole(0))
            b = patches[other]
            if other >= 0 and b[THICKNESS] <= thin and abs(a[3] * b[3] + a[4] * b[4] + a[5] * b[5]) > 1 - slack**2 / 2:
                off = a[3] * (b[0] - a[0]) + a[4] * (b[1] - a[1]) + a[5] * (b[2] - a[2])
                if off * off < thin:
                    mine, theirs = _root(parents, patch), _root(parents, other)
                    parents[max(mine, theirs)] = min(mine, theirs)


@kernel
def _sizes(parents: np.ndarray) -> np.ndarray:
    """No parent comes after its child, so one pass finds every root."""
    sizes = np.zeros(len(parents), np.int32)
    for patch in range(len(parents)):
        parents[patch] = parents[parents[patch]]
        sizes[parents[patch]] += 1
    for patch in range(len(parents)):
        sizes[patch] = sizes[parents[patch]]
    return sizes
