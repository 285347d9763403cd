"""Whether a fit can still be believed. A good fitness alone is no proof: the next aisle fits well too."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.fitting.surface_icp import Fit
from registration_ros.fitting.sweep import LEVEL
from registration_ros.geometry.cells import voxel_hash
from registration_ros.geometry.rays import CLEAR, WALL
from registration_ros.geometry.surface import Surface
from registration_ros.jit import kernel, single
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.scan import is_narrow

_RAYS = np.arange(48)
_MEMORY = 15  # scans for which something unmapped is remembered
_NEWS, _ONE_TRUCK = 0.1, 130  # a share of the scan, and some points more, may be new at once
_THROUGH = 0.15  # share of the rays; open doors and glass let some through
_OFF_MAP = 0.75  # misfit
_PATIENCE_CONTRADICTED, _PATIENCE_BLOCKED = 0.5, 15.0  # seconds off the map
_FEW = 30  # points, added to each share's divisor so that a handful cannot raise an alarm


class Integrity:
    def __init__(self, world: PriorMap | Surface, flat_scans: bool) -> None:
        """A bare Surface is a map that is still growing, to which much is new by rights."""
        self._one_truck = _ONE_TRUCK // (4 if flat_scans else 1)
        self.surface = world.surface if isinstance(world, PriorMap) else world
        self.walls: np.ndarray | None = world.walls if isinstance(world, PriorMap) else None
        self._top = world.top if isinstance(world, PriorMap) else math.inf
        self.misfit = 0.0  # share of the last scan's points, floor and ceiling apart, that were off the map
        self._last_seen, self._scans = np.zeros(1 << 16, np.uint8), 0
        self._usual_novelty = self._through_walls = self._impatience = 0.0

    def grow(self, surface: Surface) -> None:
        self.surface, self.walls, self._top = surface, None, math.inf

    @property
    def off_map(self) -> bool:
        return self.misfit > _OFF_MAP

    def objection(self, points: np.ndarray, fit: Fit, seconds: float, jolted: bool) -> str:
        """Why trust must end, if it must. A jolt, which is a gap or a poor prediction, lowers the bar."""
        surface, T = self.surface, fit.T_target_source
        self._scans += 1
        off, novel, upright = _count(
            surface.patches, surface.size, self._top, points, T, fit.hits, self._last_seen, self._scans
        )
        self.misfit, upright = off / (upright + _FEW), upright + _FEW
        # Moved stock is off the map too, but in the same places as a moment ago. In the next aisle it is not.
        news = novel / upright - self._usual_novelty
        self._usual_novelty += (0.6 if self._scans <= 3 else 0.3) * news
        news /= _NEWS + self._one_truck / upright
        if self._scans > 1 and news > 0.5 and news > self._most_news(points, jolted):
            return "the scene changed from one scan to the next"
        off_map, contradicted = self.off_map, True
        if self.walls is not None:
            behind = surface.pierced(self.walls, T, points, _RAYS[: len(points)], not off_map).tobytes()
            self._through_walls += 0.2 * (behind.count(WALL) / len(_RAYS) - self._through_walls)
            contradicted = behind.count(CLEAR) < (1 - _THROUGH) * len(behind)
        if self._through_walls > _THROUGH:
            return "rays pass through the map's walls"
        # A truck ahead hides the map, but only a wrong pose sees through it.
        patience = _PATIENCE_CONTRADICTED if contradicted else _PATIENCE_BLOCKED
        self._impatience = self._impatience + seconds / patience if off_map else 0.0
        return "the scans no longer lie on the map" if self._impatience > 1 else ""

    def _most_news(self, points: np.ndarray, jolted: bool) -> float:
        """In units of what a truck that came into view could explain."""
        if jolted or self.walls is not None:
            return 0.5 if jolted else 1.0
        # A truck can fill a camera's view, and without a prior map a lost pose is seldom found again.
        return 4.0 if self._scans <= 5 else 2.0 if is_narrow(points) else 1.0


@kernel
def _count(
    patches: np.ndarray,
    size: float,
    top: float,
    points: np.ndarray,
    T: np.ndarray,
    hits: np.ndarray,
    last_seen: np.ndarray,
    scan: int,
) -> tuple[int, int, int]:
    """How many points are off the map, how many of those are new, and how many are not on a floor or ceiling."""
    slots, off, level, novel, now = np.empty(len(points) + 1, np.int64), 0, 0, 0, scan % 255 + 1
    rows = np.empty(len(points) + 1, np.int64)
    for i in range(len(points)):
        rows[off] = i
        above = T[2, 0] * points[i, 0] + T[2, 1] * points[i, 1] + T[2, 2] * points[i, 2] + T[2, 3] > top
        missed, flat = hits[i] < 0, abs(patches[np.uint32(max(hits[i], 0)), 5]) > LEVEL
        off += missed & (not above)  # no branch: misses come at random
        level += (missed & above) | (flat & (not missed))
    for k in range(off):
        x, y, z = points[rows[k], 0], points[rows[k], 1], points[rows[k], 2]
        slots[k] = (len(last_seen) - 1) & voxel_hash(
            single(T[0, 0] * x + T[0, 1] * y + T[0, 2] * z + T[0, 3]),
            single(T[1, 0] * x + T[1, 1] * y + T[1, 2] * z + T[1, 3]),
            single(T[2, 0] * x + T[2, 1] * y + T[2, 2] * z + T[2, 3]),
            0.2 / size,
        )
        novel += (last_seen[slots[k]] == 0) | ((now - last_seen[slots[k]]) % 255 > _MEMORY)
    for k in range(off):
        last_seen[slots[k]] = now
    # Forget a slice each scan, before the one-byte clock comes round and makes old entries look new.
    share = len(last_seen) // 128
    for k in range(scan % 128 * share, (scan % 128 + 1) * share):
        last_seen[k] *= (now - last_seen[k]) % 255 <= _MEMORY
    return off, novel, len(points) - level
