"""Whether a scan goes on from the ones before. A good fit is no proof: the next aisle fits well too.

Moved stock and a room that comes into view are off the map, but contradict nothing that was just seen. After a
kidnapping, returns come from where the last scan saw open space, or from behind what it hit.
"""

from __future__ import annotations

import math

import numpy as np

from registration_ros.fitting.field import field_cell
from registration_ros.fitting.likelihood import Evidence
from registration_ros.fitting.plane_model import RANGE, SENSOR
from registration_ros.geometry.cells import voxel_hash
from registration_ros.geometry.surface import Surface
from registration_ros.jit import inner, kernel, single

_MEMORY = 1.5  # seconds for which something off the map is remembered
_SLOTS, _DIRECTIONS = 1 << 14, 16  # of the two hash tables; cells of the view to a radian
_MOVED = 4  # cells by which a range must differ
_TRAFFIC = 2.0  # regions that may change in any scan
_LEEWAY = 1.4  # times the usual change, that is still no sign of anything
_POISSON = 0.25  # the mean excess of a Poisson count
_LEARNING = 0.1


class Continuity:
    def __init__(self, surface: Surface, growing: bool, evidence: Evidence) -> None:
        size = surface.size
        self._coarseness = max(3 * size / field_cell(surface) / (1 + surface.flat), 1)  # large things change together
        self._size, self._last, self._share, self._growing = size, evidence.fit.placed, evidence.share, growing
        self._seen, self._seconds = np.full(_SLOTS, -np.inf), 0.0
        self.usual = 2 * _LEARNING  # share of the regions that change
        self._scans = 0
        self._changed = self._shared = self._excess = 0.0
        self._dispersion = 0.0  # how many times more these counts vary here than a Poisson count would
        self._slots = np.zeros(0, np.intp)

    def surprise(self, points: np.ndarray, evidence: Evidence, periods: float, skew: float) -> float:
        """The log odds that the vehicle is not where the fit has it, so many periods after the last scan.

        `skew` is the share of the scan that a turn may have smeared.
        """
        fit, since = evidence.fit, self._seconds - _MEMORY
        self._changed, self._shared, self._slots = _changes(
            self._last,
            points,
            fit.T_target_source,
            fit.placed,
            fit.hits,
            evidence.regions.weights,
            self._seen,
            since,
            self._size,
        )
        expected = _TRAFFIC + (_LEEWAY * self.usual * math.sqrt(max(periods, 1)) + skew) * self._shared
        # What comes into view may be off the map by rights, but seldom much of it at once.
        shortfall = _excess(evidence.off, (1 - self._share + 2 * skew) * (evidence.on + evidence.off) + _TRAFFIC)
        self._excess = (_excess(self._changed, expected) + shortfall * (not self._growing)) / self._coarseness
        return self._excess / max(self._dispersion, 1)

    def accept(self, evidence: Evidence, seconds: float) -> None:
        """The scan whose surprise was asked for last."""
        self._last, self._seconds, self._scans = evidence.fit.placed, self._seconds + seconds, self._scans + 1
        self._dispersion += _LEARNING / 2 * (self._excess / _POISSON - self._dispersion)
        self._seen[self._slots], self._share = self._seconds, evidence.share
        self.usual += max(_LEARNING, 1 / (self._scans + 1)) * (self._changed / (self._shared + 1) - self.usual)


def _excess(count: float, expected: float) -> float:
    """The log of how much likelier a Poisson count is at its own rate than at the expected one, if it is higher."""
    return count * math.log(count / expected) - count + expected if count > expected else 0.0


@inner
def _view(placed: np.ndarray, x: float, y: float, z: float) -> tuple[np.ndarray, np.ndarray]:
    """The direction's cell and the range of each column, as seen from x, y, z."""
    cells, ranges = np.empty(placed.shape[1], np.uint32), np.empty(placed.shape[1], np.float32)
    for i in range(len(cells)):
        dx, dy, dz = placed[0, i] - single(x), placed[1, i] - single(y), placed[2, i] - single(z)
        ranges[i] = math.sqrt(dx * dx + dy * dy + dz * dz)
        per_metre = single(_DIRECTIONS) / ranges[i]
        cells[i] = voxel_hash(dx * per_metre, dy * per_metre, dz * per_metre + single(0.5), 1.0) & (_SLOTS - 1)
    return cells, ranges


@kernel
def _changes(
    before: np.ndarray,
    points: np.ndarray,
    T: np.ndarray,
    placed: np.ndarray,
    hits: np.ndarray,
    weights: np.ndarray,
    seen: np.ndarray,
    since: float,
    size: float,
) -> tuple[float, float, np.ndarray]:
    """The regions that changed and that both scans show, and the slots of the points that are off the map."""
    p, sensor = points[0, SENSOR:RANGE], np.empty(3)
    for k in range(3):
        sensor[k] = T[k, 0] * p[0] + T[k, 1] * p[1] + T[k, 2] * p[2] + T[k, 3]
    nearest, farthest = np.full(_SLOTS, np.inf, np.float32), np.zeros(_SLOTS, np.float32)
    cells, ranges = _view(before, sensor[0], sensor[1], sensor[2])
    for i in range(len(cells)):
        nearest[cells[i]], farthest[cells[i]] = min(nearest[cells[i]], ranges[i]), max(farthest[cells[i]], ranges[i])
    cells, ranges = _view(placed, sensor[0], sensor[1], sensor[2])
    off, count, changed, shared = np.empty(len(hits) + 1, np.intp), 0, 0.0, single(0)
    for i in range(len(hits)):
        off[count], shared = i, shared + weights[i] * (farthest[cells[i]] > 0)
        count += hits[i] < 0
    for n in range(count):
        i, slack = off[n], _MOVED * size
        off[n] = voxel_hash(placed[0, i], placed[1, i], placed[2, i], 1 / slack) & (_SLOTS - 1)
        differs = (ranges[i] < nearest[cells[i]] - slack) | (ranges[i] > farthest[cells[i]] + slack)
        changed += weights[i] * (differs & (farthest[cells[i]] > 0) & (seen[off[n]] < since))
    return changed, shared, off[:count]
