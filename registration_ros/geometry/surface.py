"""A cloud as small planar patches, with a nearest-patch lookup that takes the same time however large it is."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import cells as grid
from registration_ros.geometry import pages
from registration_ros.geometry.patches import THICKNESS, fit_planes
from registration_ros.geometry.rays import pierced

_ROUGHEST = 0.4  # cells


@dataclass
class Surface:
    """Coordinates are float32, so keep them near the origin. Patches never move in their array."""

    size: float  # of a cell, which holds at most one patch
    flat: bool  # two-dimensional: every z is 0
    table: np.ndarray
    cells: np.ndarray
    patches: np.ndarray  # rows of x, y, z, normal, THICKNESS, TILT; the first len(self) are in use
    centroids: np.ndarray  # rows of x, y, z, count; only needed for inserting
    used: np.ndarray  # patches, blocks
    roughness: float  # the error that even a patch that looks perfectly flat may have
    folder: Path | None = None  # for the arrays that grow too large for memory

    @classmethod
    def empty(cls, size: float, flat: bool = False) -> Surface:
        patches, centroids = np.zeros((1024, 8), np.float32), np.zeros((1024, 4), np.float32)
        cells = np.full((1024, 64), -1, np.int32)
        return cls(float(size), flat, _table(2048), cells, patches, centroids, np.array([0, 1]), _ROUGHEST * size)

    @classmethod
    def of(cls, points: np.ndarray, size: float, flat: bool = False, folder: Path | None = None) -> Surface:
        """Of N x 3 finite points."""
        points = np.asarray(points, np.float32)
        if not max(-points.min(), points.max()) < grid.REACH * size:
            raise InputError(f"points lie over {grid.REACH * size:.0f} m out; remove the strays, or use larger cells")
        surface = replace(cls.empty(size, flat), folder=folder)
        surface.insert(_in_order(points, size, folder))
        if surface.table.nbytes > pages.LARGE:  # it is read all over, so all of it takes memory
            surface._rehash(int(surface.used[1]) * 3 // 2)
        thickness = pages.every(surface.patches[: len(surface), THICKNESS], len(surface) // 10_000 + 1)
        surface.roughness = min(2 * float(np.sqrt(np.median(thickness))), surface.roughness)
        return surface

    def __len__(self) -> int:
        return int(self.used[0])

    @property
    def points(self) -> np.ndarray:
        return self.patches[: len(self), :3]

    @property
    def is_rough(self) -> bool:
        """Whether most patches are too thick to be planes, as in foliage."""
        return not self.flat and self.roughness >= _ROUGHEST * self.size

    def nearest(self, points: np.ndarray, levels: int = 1) -> np.ndarray:
        """The patch near each point, or -1. Sure to find one within 4 ** (levels - 1) cells of the finest level."""
        xyz = np.ascontiguousarray(points[:, :3].T, np.float32)
        return grid.nearest(self.table, self.cells, self.size, xyz, min(levels, grid.LEVELS))

    def pierced(self, walls: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """CLEAR, OTHER or WALL: what each ray ends well behind. `walls` is a mask of the patches."""
        starts, ends = np.ascontiguousarray(starts, np.float32), np.ascontiguousarray(ends, np.float32)
        return pierced(self.table, self.cells, self.patches, self.size, walls, starts, ends)

    def insert(self, points: np.ndarray) -> None:
        """Average N x 3 points in, and fit the planes of the patches that they changed."""
        points, grown, settled = np.ascontiguousarray(points, np.float32), [], len(self)
        while len(points):
            self._make_room(min(len(points), 4096, max(256, len(self) // 4)))
            grown.append(grid.insert(self.table, self.cells, self.centroids, self.used, self.size, points, settled))
            points = points[len(grown[-1]) :]
            if self.folder:
                pages.trim()
        changed = np.zeros(len(self) + 1, bool)
        while grown:
            changed[grown.pop()] = True
        if len(self) > len(self.patches):
            self.patches = _grown(self.patches[:settled], len(self.centroids), 0, self.folder)
        for run in pages.runs(len(self)):
            chosen = run.start + np.flatnonzero(changed[run])
            fit_planes(self.table, self.cells, self.centroids, self.patches, self.size, self.flat, chosen)

    def _make_room(self, points: int) -> None:
        patches, blocks = len(self) + points, int(self.used[1]) + points * grid.BLOCKS_PER_POINT // 8 + 64
        if patches > len(self.centroids):
            self.centroids = _grown(self.centroids, 2 * patches, 0, self.folder)
        if blocks > len(self.cells):
            self.cells = _grown(self.cells, blocks * 3 // 2, -1, self.folder)
        if 2 * blocks > len(self.table):
            self._rehash(2 * blocks)

    def _rehash(self, slots: int) -> None:
        keys, blocks = self.table[self.table[:, 0] != -1].T.copy()
        self.table = _table(slots)
        grid.fill_table(self.table, keys, blocks)

    def only(self, kept: np.ndarray) -> Surface:
        """A copy that has forgotten all but the patches with these numbers, which ascend."""
        entries = np.full(2 * len(self) + 1, -1, np.int32)  # the last one serves the empty cells' -1
        entries[2 * kept] = 2 * np.arange(len(kept))
        entries[2 * kept + 1] = entries[2 * kept] + 1
        keys, blocks = self.table[self.table[:, 0] != -1].T
        cells = entries[self.cells[blocks]]
        live = cells.max(axis=1) >= 0
        cells, table = np.vstack([self.cells[:1], cells[live]]), _table(len(self.table))
        grid.fill_table(table, keys[live], np.arange(1, len(cells)))
        patches, centroids = (_grown(rows[kept], len(rows), 0) for rows in (self.patches, self.centroids))
        used, cells = np.array([len(kept), len(cells)]), _grown(cells, len(self.cells), -1)
        return replace(self, table=table, cells=cells, patches=patches, centroids=centroids, used=used)


def _table(least: int) -> np.ndarray:
    table = np.zeros((1 << (least - 1).bit_length(), 2), np.int64)
    table[:, 0] = -1
    return table


def _in_order(points: np.ndarray, size: float, folder: Path | None) -> np.ndarray:
    """Neighbours in space become neighbours in memory."""
    keys = np.zeros(len(points), np.int64)
    for run in pages.runs(len(points)):
        for axis in range(3):
            keys[run] = (keys[run] << 20) + np.floor(points[run, axis] / np.float32(8 * size)).astype(np.int64)
    order, ordered = np.argsort(keys, kind="stable"), pages.zeros(points.shape, np.float32, folder)
    for run in pages.runs(len(points)):
        ordered[run] = points.take(order[run], axis=0)
    return ordered


def _grown(rows: np.ndarray, count: int, fill: int, folder: Path | None = None) -> np.ndarray:
    more = pages.zeros((count, rows.shape[1]), rows.dtype, folder)  # zeros take no memory until they are written
    for run in pages.runs(len(rows)):
        more[run] = rows[run]
    for run in pages.runs(count, len(rows)) if fill else ():
        more[run] = fill
    return more
