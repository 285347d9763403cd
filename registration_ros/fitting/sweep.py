"""Try every x, y and heading, for a scan that knows which way is down.

A point's score at every position of the vehicle is one slice of an occupancy volume, shifted by where the point lies.
Summing the slices of a few hundred points is a run of byte additions, which vectorizes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from registration_ros.fitting.floor import floor_heights
from registration_ros.geometry import se3
from registration_ros.geometry.surface import Surface
from registration_ros.jit import kernel

LEVEL = 0.8  # a normal with more than this in z is of a floor or a ceiling, which fit wherever the vehicle is
_MARGIN = 64  # cells: the farthest that a point counts, and so the volume's empty border
_TILE = 8  # cells along a floor tile
_LAYERS, _MOST_CELLS = 40, 1_500_000
_HEADINGS, _SECTOR = 120, 10  # each sector of headings keeps its own peaks, so that a half turn is a rival
_POINTS = 360


@dataclass(frozen=True)
class Volume:
    """Upright surfaces by height above the floor, in a grid that is turned to fit the map tightly."""

    scores: np.ndarray  # uint8: layer, y, x
    floor: np.ndarray  # float32 for each y, x; NaN where no vehicle can stand
    T_map_grid: np.ndarray
    cell: float

    @classmethod
    def of(cls, surface: Surface, walls: np.ndarray) -> Volume:
        patches = surface.patches[: len(surface)]
        T_map_grid, extent = _tightest_frame(patches[:: len(patches) // 20_000 + 1, :3].astype(float))
        cell = max(3 * surface.size, math.sqrt(extent[0] * extent[1] / _MOST_CELLS))
        T_map_grid = T_map_grid @ se3.from_xyz_rpy([-_MARGIN * cell, -_MARGIN * cell, 0, 0, 0, 0])
        columns, rows = (math.ceil((length / cell + 2 * _MARGIN) / _TILE) + 1 for length in extent)
        T_grid_map = se3.invert(T_map_grid)
        some = patches[:: max(1, min(len(patches) // 200_000, 8))]
        placed = se3.transform(T_grid_map, some[:, :3])
        inside = ((placed[:, :2] >= 0) & (placed[:, :2] < np.array([columns, rows]) * _TILE * cell)).all(axis=1)
        floor = floor_heights(placed[inside], np.abs(some[inside, 5]) > 0.95, _TILE * cell, (rows, columns))
        floor = floor.repeat(_TILE, 0).repeat(_TILE, 1)
        scores = np.zeros((1 if surface.flat else _LAYERS, *floor.shape), np.uint8)
        _paint(scores, floor, patches, walls, T_grid_map, cell)
        floor[:_MARGIN], floor[-_MARGIN:], floor[:, :_MARGIN], floor[:, -_MARGIN:] = (np.nan,) * 4
        layers = 1 + max(np.flatnonzero(scores.any(axis=(1, 2))), default=0)
        return cls(scores[:layers].copy(), floor, T_map_grid, cell)

    def floor_at(self, position: np.ndarray) -> float:
        """The floor's z under a place in the map, or NaN."""
        x, y, _ = se3.transform(se3.invert(self.T_map_grid), position) / self.cell
        inside = 0 <= y < self.floor.shape[0] and 0 <= x < self.floor.shape[1]
        return float(self.floor[int(y), int(x)]) if inside else math.nan


def sweep(volume: Volume, points: np.ndarray, height: float, count: int, region: tuple[float, ...] = ()) -> np.ndarray:
    """The best K x 4 x 4 poses for level points whose origin is `height` above the floor, best first.

    Any prefix of the points must be an even sample. `region` is xmin, ymin, xmax, ymax in the map.
    """
    layers, rows, columns = volume.scores.shape
    cells = points[:, :3] / volume.cell + (0, 0, height / volume.cell if layers > 1 else 0)
    layer = np.floor(cells[:, 2]).astype(np.int64) * (layers > 1)
    useful = (np.hypot(cells[:, 0], cells[:, 1]) < _MARGIN - 1) & (layer >= 0) & (layer < layers)
    if layers > 1 and np.ptp(cells[:, 2]) > 1:
        useful &= cells[:, 2] > 0.5
    cells, layer = cells[useful], layer[useful]
    # One point a cell, and floors and ceilings apart: they show as layers far fuller than the rest.
    first = np.sort(np.unique(np.floor(cells) @ (1, 1e3, 1e6), return_index=True)[1])
    fullness = np.bincount(layer[first], minlength=layers)
    first = first[fullness[layer[first]] <= 3 * np.percentile(fullness[fullness > 0], 75)] if len(first) else first
    cells, layer = cells[first[:_POINTS]], layer[first[:_POINTS]]

    allowed = np.isfinite(volume.floor)
    if region:
        y, x = np.ogrid[:rows, :columns]
        for axis, (a, b, _, c) in enumerate(volume.T_map_grid[:2]):
            along = (a * (x + 0.5) + b * (y + 0.5)) * volume.cell + c
            allowed &= (along >= region[axis] - volume.cell) & (along <= region[axis + 2] + volume.cell)
    if not len(cells) or not allowed.any():
        return np.zeros((0, 4, 4))
    angles = np.arange(_HEADINGS)[:, None] * (2 * math.pi / _HEADINGS)
    x = np.rint(np.cos(angles) * cells[:, 0] - np.sin(angles) * cells[:, 1]).astype(np.int64)
    y = np.rint(np.sin(angles) * cells[:, 0] + np.cos(angles) * cells[:, 1]).astype(np.int64)
    shifts = np.sort((layer * rows + y) * columns + x, axis=1)
    best = _best_headings(volume.scores.reshape(-1), shifts, allowed.reshape(-1), columns)
    places, headings = _peaks(best, columns, count)
    poses = np.tile(np.eye(4), (len(places), 1, 1))
    cos, sin = np.cos(angles[headings, 0]), np.sin(angles[headings, 0])
    poses[:, 0, 0], poses[:, 0, 1], poses[:, 1, 0], poses[:, 1, 1] = cos, -sin, sin, cos
    poses[:, 0, 3], poses[:, 1, 3] = (places % columns + 0.5) * volume.cell, (places // columns + 0.5) * volume.cell
    poses[:, 2, 3] = volume.floor.flat[places] + height
    return volume.T_map_grid @ poses


def _tightest_frame(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A frame at the corner of the smallest level rectangle around the points, and that rectangle's sides."""
    turns = [se3.from_xyz_rpy([0, 0, 0, 0, 0, yaw]) for yaw in np.radians(np.arange(0, 90, 3))]
    turn = min(turns, key=lambda T: np.ptp(points @ T[:3, 0]) * np.ptp(points @ T[:3, 1]))
    turned = points @ turn[:3, :2]
    return turn @ se3.from_xyz_rpy([*turned.min(axis=0), 0, 0, 0, 0]), np.ptp(turned, axis=0)


def _peaks(best: np.ndarray, columns: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The highest entries that have no higher one close by in place and heading."""
    sample = best.reshape(-1)[::7]
    wanted = min(len(sample) - 1, 3 * count)
    strong = np.flatnonzero(best.reshape(-1) >= max(np.partition(sample, -wanted - 1)[-wanted - 1], 16))
    strong = strong[np.argsort(-best.flat[strong].astype(np.int32), kind="stable")][: 40 * count]
    places, headings = strong % best.shape[1], strong // best.shape[1] * _SECTOR + best.flat[strong] % 16
    kept = _apart(places % columns, places // columns, headings.astype(np.int64), count)
    return places[kept], headings[kept]


@kernel
def _apart(x: np.ndarray, y: np.ndarray, headings: np.ndarray, count: int) -> np.ndarray:
    kept, n = np.empty(count, np.int64), 0
    for i in range(len(x)):
        alone = n < count
        for j in kept[: n * alone]:
            turn = abs(headings[i] - headings[j])
            alone &= (abs(x[i] - x[j]) > 1) | (abs(y[i] - y[j]) > 1) | (min(turn, _HEADINGS - turn) > 4)
        if alone:
            kept[n] = i
            n += 1
    return kept[:n]


@kernel
def _paint(
    scores: np.ndarray, floor: np.ndarray, patches: np.ndarray, walls: np.ndarray, T: np.ndarray, cell: float
) -> None:
    """A cell scores by how near an upright patch comes to its centre, and more for a wall, since goods move."""
    layers, rows, columns = scores.shape
    for n in range(len(patches)):
        p = patches[n]
        x, y = (T[0, 0] * p[0] + T[0, 1] * p[1] + T[0, 3]) / cell, (T[1, 0] * p[0] + T[1, 1] * p[1] + T[1, 3]) / cell
        if abs(p[5]) > LEVEL or not (1 <= x < columns - 1 and 1 <= y < rows - 1):
            continue
        height = (p[2] - floor[int(y), int(x)]) / cell if layers > 1 else 0.0
        if 0 <= height < layers:
            for j in range(int(y) - 1, int(y) + 2):
                for i in range(int(x) - 1, int(x) + 2):
                    square = (i + 0.5 - x) ** 2 + (j + 0.5 - y) ** 2
                    score = ((square < 0.6**2) + (square < 1.1**2)) * (1 + walls[n])
                    scores[int(height), j, i] = max(scores[int(height), j, i], score)


@kernel
def _best_headings(scores: np.ndarray, shifts: np.ndarray, allowed: np.ndarray, columns: int) -> np.ndarray:
    """For each sector and place: 16 times the best score, plus the heading within the sector that gave it."""
    best, points = np.zeros((_HEADINGS // _SECTOR, len(allowed)), np.uint16), shifts.shape[1]
    part, total, start = np.zeros(4096, np.uint8), np.zeros(4096, np.uint16), _MARGIN * columns + _MARGIN
    last = len(allowed) - start
    while start < last:
        if not allowed[start]:
            start += 1
            continue
        n = min(len(part), last - start)
        while not allowed[start + n - 1]:
            n -= 1
        for heading in range(_HEADINGS):
            at = shifts[heading]
            for i in range(n):
                total[i] = 0
            for first in range(0, points, 60):  # so many scores of at most 4 fit in a byte
                for i in range(n):
                    part[i] = 0
                for k in range(first, min(first + 60, points - 3), 4):
                    a, b = scores[start + at[k] :], scores[start + at[k + 1] :]
                    c, d = scores[start + at[k + 2] :], scores[start + at[k + 3] :]
                    for i in range(n):
                        part[i] += a[i] + b[i] + c[i] + d[i]
                for i in range(n):
                    total[i] += part[i]
            out, open_ = best[heading // _SECTOR, start:], allowed[start:]
            for i in range(n):
                out[i] = max(out[i], np.uint16((total[i] * 16 + heading % _SECTOR) * open_[i]))
        start += n
    return best
