"""Go-ICP (Yang, Li, Campbell and Jia, 2016): branch and bound over every rigid motion, with no features."""

from __future__ import annotations

import heapq
import itertools
import math
import time
from dataclasses import dataclass

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.jit import kernel
from registration_ros.registration.checks import checked_cloud
from registration_ros.registration.icp import Icp
from registration_ros.registration.matching import subset

_CELLS = 128  # of the distance grid, along its longest side
_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_BOXES = 600  # translation boxes split for one rotation cube; stopping early only loosens its bound


@dataclass(frozen=True, eq=False)
class Optimum:
    T_target_source: np.ndarray
    error: float  # trimmed RMS distance to the target
    gap: float  # no pose has an error below `error - gap`, to within a cell of the distance grid
    finished: bool  # the gap closed to the tolerance before the time limit


def goicp(
    source: np.ndarray, target: np.ndarray, tolerance: float, trim: float = 0.1, time_limit: float = 30.0
) -> Optimum:
    """The pose of least RMS distance, over all but the worst share `trim` of the source, to within `tolerance`.

    The source's centre is sought within the target's bounding box. About 1,000 source points are enough.
    """
    deadline = time.monotonic() + time_limit
    source, target = checked_cloud(source, "source"), checked_cloud(target, "target")
    if not (0 <= trim < 1 and tolerance > 0 and time_limit > 0):
        raise InputError("goicp needs a trim from 0 to below 1, a positive tolerance and a positive time limit")
    source_centre, target_centre = source.mean(axis=0), (target.min(axis=0) + target.max(axis=0)) / 2
    search = _Search(source - source_centre, target - target_centre, trim)
    # Cubes of rotation vectors: bound, half side negated so that large ones go first, error at the centre, centre.
    cubes: list[tuple[float, float, float, tuple[float, ...]]] = [(0.0, -math.pi, 0.0, (0.0, 0.0, 0.0))]
    search.descend(np.eye(4))
    while cubes and search.error - cubes[0][0] > tolerance and time.monotonic() < deadline:
        parent_bound, side, _, parent = heapq.heappop(cubes)
        half = -side / 2
        for centre in parent + _CORNERS * half:
            if math.hypot(*centre) - math.sqrt(3) * half <= math.pi:
                bound, error = search.explore(centre, half, tolerance)
                if bound < search.error:
                    heapq.heappush(cubes, (max(bound, parent_bound), -half, error, tuple(centre)))
    gap = max(search.error - cubes[0][0], 0.0) if cubes else 0.0
    T = search.T.copy()
    T[:3, 3] += target_centre - T[:3, :3] @ source_centre
    return Optimum(T, search.error, gap, gap <= tolerance)


class _Search:
    """The best pose so far, and the bounds for a cube of rotations."""

    def __init__(self, source: np.ndarray, target: np.ndarray, trim: float) -> None:
        from scipy.ndimage import distance_transform_edt

        self.source, self.trim, self.kept = source, trim, math.ceil((1 - trim) * len(source))
        self.few = source[subset(len(source), 100)]
        self.radii = np.linalg.norm(source, axis=1)
        self.extent = target.max(axis=0)
        reach = self.extent + 0.5 * self.extent.max()
        self.cell = 2 * float(reach.max()) / _CELLS
        self.corner = -reach
        empty = np.ones(np.ceil(2 * reach / self.cell).astype(int) + 1, bool)
        empty[tuple(np.rint((target - self.corner) / self.cell).astype(int).T)] = False
        self.distances = distance_transform_edt(empty).astype(np.float32)
        self.icp = Icp(target, "point", self.cell)
        self.T, self.error = np.eye(4), math.inf

    def explore(self, centre: np.ndarray, half: float, tolerance: float) -> tuple[float, float]:
        """A lower bound for the cube, and the least error found at its centre."""
        T = se3.exp(np.concatenate([np.zeros(3), centre]))
        turned = (self.source @ T[:3, :3].T - self.corner) / self.cell
        slack = 2 * math.sin(min(math.sqrt(3) * half, math.pi) / 2) * self.radii / self.cell
        bound = self._translate(turned, slack, tolerance, _BOXES)[0]
        if bound >= self.error:
            return bound, math.inf
        _, error, T[:3, 3] = self._translate(turned, np.zeros_like(slack), tolerance, _BOXES // 10, math.inf)
        # Large cubes are few, and ICP from each usually finds the optimum long before the bounds would.
        if half > math.pi / 10 or error < 1.5 * self.error:
            self.descend(T)
        return bound, error

    def descend(self, T: np.ndarray) -> None:
        T = self.icp.fit(self.few, T, math.inf, 20, self.trim).T_target_source
        if self._error(T) < 1.3 * self.error:
            T = self.icp.fit(self.source, T, math.inf, 200, self.trim).T_target_source
            if (error := self._error(T)) < self.error:
                self.T, self.error = T, error

    def _error(self, T: np.ndarray) -> float:
        return math.sqrt((np.sort(self.icp.tree.query(se3.transform(T, self.source))[0])[: self.kept] ** 2).mean())

    def _translate(
        self, turned: np.ndarray, slack: np.ndarray, tolerance: float, boxes: int, ceiling: float | None = None
    ) -> tuple[float, float, np.ndarray]:
        """Over all translations: a lower bound on the error, the least error found, and where."""
        best, where = self.error if ceiling is None else ceiling, np.zeros(3)
        queue = [(0.0, 0.0, 1.0, (0.0, 0.0, 0.0))]
        gaps = np.empty((8, len(turned)), np.float32)
        for _ in range(boxes):
            if not queue or best - queue[0][0] <= tolerance / 2:
                break
            _, _, share, parent = heapq.heappop(queue)
            half = self.extent * share / 2
            centres = parent + _CORNERS * half
            _look_up(self.distances, turned, slack, centres / self.cell, gaps)
            least = np.partition(gaps, self.kept - 1, axis=1)[:, : self.kept] * self.cell
            reduced = np.maximum(least - math.hypot(*half), 0)
            errors, bounds = (np.sqrt(np.einsum("ij,ij->i", x, x) / self.kept).tolist() for x in (least, reduced))
            for centre, error, bound in zip(centres, errors, bounds, strict=True):
                if error < best:
                    best, where = error, centre
                if bound < best:
                    heapq.heappush(queue, (bound, error, share / 2, tuple(centre)))
        return min(queue[0][0], best) if queue else best, best, where


@kernel
def _look_up(grid: np.ndarray, points: np.ndarray, slack: np.ndarray, shifts: np.ndarray, gaps: np.ndarray) -> None:
    """Each shifted point's distance to the target, less its slack, in cells."""
    for s in range(len(shifts)):
        for n in range(len(points)):
            x, y, z = points[n, 0] + shifts[s, 0], points[n, 1] + shifts[s, 1], points[n, 2] + shifts[s, 2]
            u = min(max(x, 0.0), grid.shape[0] - 1.0)
            v = min(max(y, 0.0), grid.shape[1] - 1.0)
            w = min(max(z, 0.0), grid.shape[2] - 1.0)
            # From outside the grid, the way in and the way on from there meet at a right angle or more.
            inside = grid[int(u + 0.5), int(v + 0.5), int(w + 0.5)]
            gaps[s, n] = max(math.sqrt(inside**2 + (x - u) ** 2 + (y - v) ** 2 + (z - w) ** 2) - slack[n], 0.0)
