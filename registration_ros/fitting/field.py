"""A map's upright surfaces, blurred into a volume of bytes, in which a scan is scored at very many poses at once.

A point's score at every position of a tile is one slice of the volume, shifted by where the point lies. Summing the
slices of a few hundred points is a run of vector additions (Olson, Real-Time Correlative Scan Matching, 2009).
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from registration_ros.geometry import se3
from registration_ros.geometry.cells import voxel_hash
from registration_ros.geometry.patches import LEVEL, NORMAL_Z
from registration_ros.geometry.surface import Surface
from registration_ros.jit import cgutils, extending, inner, kernel, types, whole

TILE = 16  # cells along the square of positions that one pass scores
_ASKEW = 0.03  # radians: no 2D scanner is mounted quite level
PEAK = 127  # the score of a point on a surface
MOST_POINTS = 400  # so that a sum fits in 16 bits
_BLUR = 1.7  # cells from a surface, where the score has fallen to nothing. It begins to fall a cell sooner
_TRUNK = 0.3  # metres
_MOST_CELLS = 100_000_000
_intrinsic: Any = extending.intrinsic  # its annotations count the typing context as an argument


def field_cell(surface: Surface) -> float:
    """Long enough for a search to be quick, and short enough to tell one trunk or post from the next."""
    return min((3 - surface.flat) * surface.size, max(surface.size, _TRUNK))


class Field(NamedTuple):
    scores: np.ndarray  # uint8: layer, y, x. A flat map has one layer
    T_map_grid: np.ndarray  # the volume's corner; its z is up
    cell: float

    @classmethod
    def spanning(cls, points: np.ndarray, turn: np.ndarray, cell: float, flat: bool) -> Field:
        """An empty one around the points, with the axes of `turn`. Its cells are longer than asked if they must be."""
        turned = points @ turn[:3, :3]
        low, extent = turned.min(axis=0), np.ptp(turned, axis=0)
        while (shape := (extent / cell + (2 * TILE, 2 * TILE, 2)).astype(int)).prod(dtype=float) > _MOST_CELLS:
            cell *= math.sqrt(2)
        corner = se3.from_xyz_rpy([*(low - cell * np.array([TILE, TILE, 0.5])), 0, 0, 0])
        return cls(np.zeros((1 if flat else shape[2], shape[1], shape[0]), np.uint8), turn @ corner, cell)

    def paint(self, patches: np.ndarray) -> None:
        _paint(self.scores, patches, se3.invert(self.T_map_grid), self.cell)

    def upright(self, points: np.ndarray, T_map_base: np.ndarray) -> np.ndarray:
        """The rows of the points that stand over one another, one for each cell: floors fit wherever the base is."""
        turn = se3.compose(se3.invert(self.T_map_grid), T_map_base)
        return _upright(points, turn, self.cell, len(self.scores) == 1 or _is_flat(points))

    def window(self, points: np.ndarray, T_map_base: np.ndarray, turns: np.ndarray, tiles: int) -> np.ndarray:
        """The summed score by turn, y and x, over `tiles` each way. The middle entry is the given position."""
        T_grid_base = se3.compose(se3.invert(self.T_map_grid), T_map_base)
        return _window(self.scores, points[:MOST_POINTS], T_grid_base, self.cell, turns, tiles)

    def moved(self, T_map_base: np.ndarray, x: float, y: float, turn: float) -> np.ndarray:
        """The pose shifted by cells and turned about the field's up, as an entry of a window has it."""
        T = se3.compose(se3.invert(self.T_map_grid), T_map_base)
        position = T[:3, 3] + (x * self.cell, y * self.cell, 0)
        T[:3, 3] = 0
        return self.T_map_grid @ se3.from_xyz_rpy([*position, 0, 0, turn]) @ T


def _is_flat(points: np.ndarray) -> bool:
    x, y, z = np.ptp(points[: TILE**2, :3], axis=0).tolist()
    return bool(z < _ASKEW * math.hypot(x, y))


@kernel
def _paint(scores: np.ndarray, patches: np.ndarray, T: np.ndarray, cell: float) -> None:
    layers, rows, columns = scores.shape
    for n in range(len(patches)):
        p = patches[n]
        x, y = (
            (T[0, 0] * p[0] + T[0, 1] * p[1] + T[0, 2] * p[2] + T[0, 3]) / cell,
            (T[1, 0] * p[0] + T[1, 1] * p[1] + T[1, 2] * p[2] + T[1, 3]) / cell,
        )
        z = (T[2, 0] * p[0] + T[2, 1] * p[1] + T[2, 2] * p[2] + T[2, 3]) / cell + 0.5 if layers > 1 else 0.0
        if abs(p[NORMAL_Z]) > LEVEL or not (2 <= x < columns - 2 and 2 <= y < rows - 2 and 0 <= z < layers):
            continue
        for j in range(int(y - 0.5) - 1, int(y + 0.5) + 2):
            for i in range(int(x - 0.5) - 1, int(x + 0.5) + 2):
                distance = math.sqrt((i + 0.5 - x) ** 2 + (j + 0.5 - y) ** 2)
                score = whole(PEAK * min(max(_BLUR - distance, 0.0), 1.0))
                for k in range(max(int(z) - 1, 0), int(z) + 1):  # the two nearest layers
                    scores[k, j, i] = max(scores[k, j, i], score)


@kernel
def _upright(points: np.ndarray, T: np.ndarray, cell: float, flat: bool) -> np.ndarray:
    slots = whole(1) << int(np.log2(TILE * len(points) + 1))
    low, high, taken = (
        np.full(slots, np.inf, np.float32),
        np.full(slots, -np.inf, np.float32),
        np.zeros(slots, np.bool_),
    )
    columns, cells, heights = np.empty(len(points), np.int64), np.empty(len(points), np.int64), np.empty(len(points))
    for n in range(len(points)):
        x, y = (
            T[0, 0] * points[n, 0] + T[0, 1] * points[n, 1] + T[0, 2] * points[n, 2],
            T[1, 0] * points[n, 0] + T[1, 1] * points[n, 1] + T[1, 2] * points[n, 2],
        )
        z = T[2, 0] * points[n, 0] + T[2, 1] * points[n, 1] + T[2, 2] * points[n, 2]
        k = columns[n] = voxel_hash(x, y, 0.0, 0.5 / cell) & (slots - 1)
        cells[n], heights[n] = voxel_hash(x, y, z, 1 / cell) & (slots - 1), z
        low[k], high[k] = min(low[k], z), max(high[k], z)
    count = 0
    for n in range(len(points)):  # the lowest point of a column may be the floor at the foot of a wall
        if (flat or heights[n] > low[columns[n]] + cell / 2) and not taken[cells[n]]:
            taken[cells[n]], cells[count] = True, n
            count += 1
    return cells[:count]


@_intrinsic
def _sum_slices(_: Any, source: Any, offsets: Any, count: Any, stride: Any, out: Any, out_stride: Any) -> Any:
    """Half a tile: the sum of the slices that start at `count` offsets, kept in registers. All else is addresses and
    strides in bytes. numba does not vectorize loops this short."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, offsets, count, stride, out, out_stride = args
        narrow, wide = (ir.VectorType(context.get_value_type(kind), TILE) for kind in (types.uint8, types.uint16))

        def row(start: Any, step: Any, number: int, kind: Any) -> Any:
            return builder.inttoptr(builder.add(start, builder.mul(step, step.type(number))), kind.as_pointer())

        sums = [cgutils.alloca_once_value(builder, wide(None)) for _ in range(TILE // 2)]
        with cgutils.for_range(builder, count) as loop:
            offset = builder.load(builder.gep(builder.inttoptr(offsets, count.type.as_pointer()), [loop.index]))
            for k, total in enumerate(sums):
                scores = builder.load(row(builder.add(source, offset), stride, k, narrow), align=1)
                builder.store(builder.add(builder.load(total), builder.zext(scores, wide)), total)
        for k, total in enumerate(sums):
            builder.store(builder.load(total), row(out, out_stride, k, wide), align=1)

    return types.void(*[types.int64] * len((source, offsets, count, stride, out, out_stride))), emit


@inner
def cells_of(points: np.ndarray, T: np.ndarray, turn: float, cell: float) -> np.ndarray:
    """3 x N: the cell of each point, with the base at T and turned about the grid's z."""
    cells, cos, sin = np.empty((3, len(points)), np.int32), math.cos(turn), math.sin(turn)
    for k in range(3):
        u, v = (cos, -sin) if k == 0 else (sin, cos) if k == 1 else (0.0, 0.0)
        a, b = u * T[0, 0] + v * T[1, 0] + (k == 2) * T[2, 0], u * T[0, 1] + v * T[1, 1] + (k == 2) * T[2, 1]
        c = u * T[0, 2] + v * T[1, 2] + (k == 2) * T[2, 2]
        for n in range(len(points)):
            cells[k, n] = np.floor((a * points[n, 0] + b * points[n, 1] + c * points[n, 2] + T[k, 3]) / cell)
    return cells


@inner
def score_tile(
    scores: np.ndarray, cells: np.ndarray, x: int, y: int, z: int, offsets: np.ndarray, out: int, out_stride: int
) -> None:
    """Writes TILE rows of TILE uint16 to the address `out`: the sums for the cells shifted by x, y, z and onward."""
    (layers, rows, columns), count = scores.shape, 0
    for n in range(cells.shape[1]):
        i, j, k = cells[0, n] + x, cells[1, n] + y, (cells[2, n] + z) * (layers > 1)
        offsets[count] = (k * rows + j) * columns + i
        count += (i >= 0) & (i <= columns - TILE) & (j >= 0) & (j <= rows - TILE) & (k >= 0) & (k < layers)
    for row in range(0, TILE, TILE // 2):
        source = whole(scores.ctypes.data) + row * columns
        _sum_slices(source, whole(offsets.ctypes.data), count, columns, out + row * out_stride, out_stride)


@kernel
def _window(
    scores: np.ndarray, points: np.ndarray, T: np.ndarray, cell: float, turns: np.ndarray, tiles: int
) -> np.ndarray:
    side = tiles * TILE
    sums, offsets = np.empty((len(turns), side, side), np.uint16), np.empty(len(points) + 1, np.int64)
    for t in range(len(turns)):
        cells = cells_of(points, T, turns[t], cell)
        for y in range(0, side, TILE):
            for x in range(0, side, TILE):
                out = whole(sums.ctypes.data) + 2 * ((t * side + y) * side + x)
                score_tile(scores, cells, x - side // 2, y - side // 2, whole(0), offsets, out, 2 * side)
    return sums
