"""Whether a fit can still be believed. A good fitness alone is no proof: the next aisle fits well too."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from registration_ros.geometry.cells import voxel_hash
from registration_ros.geometry.rays import pierced
from registration_ros.geometry.surface import Surface
from registration_ros.jit import kernel
from registration_ros.registration.surface_icp import Fit
from registration_ros.registration.sweep import LEVEL

_RAYS = np.arange(48)
_MEMORY = 15  # scans for which something unmapped is remembered
_FEW = 30  # points, added to each share's divisor so that a handful cannot raise an alarm


class Signs(NamedTuple):
    misfit: float  # share of the points, floor and ceiling apart, that are off the map
    novelty: float  # share of them that are off the map and where nothing was a moment ago
    through_walls: float  # share of the rays that end behind a wall


class Integrity:
    def __init__(self, surface: Surface, walls: np.ndarray | None) -> None:
        self.surface, self._walls = surface, walls
        self._last_seen, self._scans = np.full(1 << 16, 0, np.uint8), 0
        self.usual = self.last = Signs(0.0, 0.0, 0.0)

    def measure(self, points: np.ndarray, fit: Fit) -> Signs:
        surface, T, through_walls = self.surface, fit.T_target_source, 0.0
        self._scans += 1
        off, novel, upright = _count(surface.patches, surface.size, points, T, fit.hits, self._last_seen, self._scans)
        if self._walls is not None:
            rays = _RAYS[: len(points)]
            blocked = pierced(surface.table, surface.cells, surface.patches, surface.size, self._walls, T, points, rays)
            through_walls = np.count_nonzero(blocked + 1) / len(_RAYS)
        return Signs(off / (upright + _FEW), novel / (upright + _FEW), through_walls)

    def objection(self, signs: Signs, jolted: bool) -> str:
        """Why trust must end, if it must. A jolt, which is a gap or a failed prediction, lowers the bar."""
        usual, last, self.last = self.usual, self.last, signs
        if self._scans <= 3:  # novelty needs a past
            self.usual = Signs(signs.misfit, signs.novelty, usual.through_walls)
            if self._scans > 1 and signs.misfit - last.misfit > (0.1 if jolted else 0.3):
                return "the scene changed from one scan to the next"
            return ""
        self.usual = Signs(
            usual.misfit + 0.1 * (signs.misfit - usual.misfit),
            usual.novelty + 0.3 * (signs.novelty - usual.novelty),
            usual.through_walls + 0.2 * (signs.through_walls - usual.through_walls),
        )
        if signs.novelty - usual.novelty > (0.06 if jolted else 0.2):
            return "the scene changed from one scan to the next"
        if self.usual.through_walls > 0.15:
            return "rays pass through the map's walls"
        if self.usual.misfit > 0.75:
            return "the scans no longer lie on the map"
        return ""


@kernel
def _count(
    patches: np.ndarray,
    size: float,
    points: np.ndarray,
    T: np.ndarray,
    hits: np.ndarray,
    last_seen: np.ndarray,
    scan: int,
) -> tuple[int, int, int]:
    """Points off the map, those of them that are new, and all that are not on a floor or ceiling."""
    slots, off, level, novel, now = np.empty(len(points) + 1, np.int64), 0, 0, 0, scan % 255 + 1
    for i in range(len(points)):
        slots[off] = i
        off += hits[i] < 0
        level += (hits[i] >= 0) & (abs(patches[max(hits[i], 0), 5]) > LEVEL)
    for k in range(off):
        x, y, z = points[slots[k], 0], points[slots[k], 1], points[slots[k], 2]
        slots[k] = (len(last_seen) - 1) & voxel_hash(
            np.float32(T[0, 0] * x + T[0, 1] * y + T[0, 2] * z + T[0, 3]),
            np.float32(T[1, 0] * x + T[1, 1] * y + T[1, 2] * z + T[1, 3]),
            np.float32(T[2, 0] * x + T[2, 1] * y + T[2, 2] * z + T[2, 3]),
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
