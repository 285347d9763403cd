"""How well a scan's returns agree with a map at a pose. Tracking, search and loop closure all choose by this.

A return is on the map, short of it, beyond it, or in unmapped space. Neighbouring returns share their luck, so each
region of the scan votes as one. Walls and goods are two witnesses, since all the goods may have been moved.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from registration_ros.fitting.field import field_cell
from registration_ros.fitting.plane_model import RANGE, SENSOR
from registration_ros.fitting.surface_icp import Fit
from registration_ros.geometry import se3
from registration_ros.geometry.cells import voxel_hash
from registration_ros.geometry.patches import LEVEL, NORMAL_Z
from registration_ros.geometry.rays import CLEAR, WALL
from registration_ros.geometry.surface import Surface
from registration_ros.jit import kernel, single, whole

ON_WALL, ON_GOODS, ON_LEVEL, UNMAPPED, SHORT, BEYOND_GOODS, BEYOND_WALL = range(7)
# The log of how much likelier each kind is at the right pose than at a wrong one, and whether the building tells it.
_NATS, _OF_BUILDING = np.array([1.0, 1, 1, 0, 0, -1, -1]), np.array([1, 0, 0, 0, 0, 0, 1])
_GOODS = 0.5  # how much their word counts
_REGION = 3  # cells of the field
_SLOTS = 4096


class Extent(NamedTuple):
    """Where a map has something to say: up to which z in each square."""

    tops: np.ndarray  # float32: y, x
    T_grid_map: np.ndarray
    square: float


EVERYWHERE = Extent(np.zeros((0, 0), np.float32), np.eye(4), 1.0)


class Regions(NamedTuple):
    labels: np.ndarray  # of each point
    weights: np.ndarray  # of each point. A region's add up to nearly 1, and a lone point, which may be dust, has less

    @classmethod
    def of(cls, points: np.ndarray, surface: Surface) -> Regions:
        return cls(*_regions(points, 1 / (_REGION * field_cell(surface))))


class Evidence(NamedTuple):
    fit: Fit
    regions: Regions
    kinds: np.ndarray  # of each point
    totals: list[float]  # of each kind, in regions
    on: float  # regions on the map, floors and ceilings apart
    off: float  # regions that are off the map where it has something to say
    share: float  # of those two, the first
    map_error: float  # the variance of the error that neighbouring returns share: the map's own, or a skew

    @classmethod
    def of(cls, fit: Fit, regions: Regions, kinds: np.ndarray) -> Evidence:
        sums, shared = _tally(kinds, fit.errors, *regions)
        totals = sums.tolist()
        on, off = totals[ON_WALL] + totals[ON_GOODS], totals[SHORT] + totals[BEYOND_GOODS] + totals[BEYOND_WALL]
        return cls(fit, regions, kinds, totals, on, off, on / (on + off + 1), shared * fit.rmse**2)

    @property
    def cover(self) -> float:
        """The share of all regions, so that it also falls where the map ends."""
        return self.on / (self.on + self.off + self.totals[UNMAPPED] + 1)

    @property
    def beyond(self) -> float:
        """Nats from the rays that passed through the map."""
        return self.totals[BEYOND_WALL] + _GOODS * self.totals[BEYOND_GOODS]

    @property
    def nats(self) -> float:
        """The log-likelihood. To compare two poses, `log_odds` is the better guide."""
        return self.totals[ON_WALL] + _GOODS * (self.totals[ON_GOODS] + self.totals[ON_LEVEL]) - self.beyond

    def log_odds(self, rival: Evidence, nearby: bool = False) -> float:
        """For this pose against another for the same points. A witness counts as far as its regions agree.

        Between poses `nearby`, a moment after the last fit, goods are as good as walls; and what either puts in
        unmapped space says nothing, or else the vehicle would be drawn back into the map.
        """
        return _log_odds(self.kinds, rival.kinds, *self.regions, nearby)


def assess(surface: Surface, walls: np.ndarray, extent: Extent, regions: Regions, fit: Fit) -> Evidence:
    """With no ray followed, so that nothing is beyond the map yet."""
    return Evidence.of(fit, regions, _kinds(surface.patches, walls, *extent, fit.hits, fit.placed))


def traced(surface: Surface, walls: np.ndarray, points: np.ndarray, evidence: Evidence) -> Evidence:
    """With the rays followed that end off the map. One that ends on it may have passed glass or a painted line."""
    fit, kinds = evidence.fit, evidence.kinds.copy()
    off = np.flatnonzero(fit.hits < 0)
    starts = se3.transform(fit.T_target_source, points[off, SENSOR:RANGE])
    passed = surface.pierced(walls, starts, fit.placed[:, off].T)
    kinds[off[passed != CLEAR]], kinds[off[passed == WALL]] = BEYOND_GOODS, BEYOND_WALL
    return Evidence.of(fit, evidence.regions, kinds)


@kernel
def _regions(points: np.ndarray, per_metre: float) -> tuple[np.ndarray, np.ndarray]:
    labels, counts = np.empty(len(points), np.uint16), np.zeros(_SLOTS, np.int32)
    weights = np.empty(len(points), np.float32)
    for i in range(len(points)):
        labels[i] = voxel_hash(points[i, 0], points[i, 1], points[i, 2], per_metre) & (_SLOTS - 1)
    for i in range(len(points)):
        counts[labels[i]] += 1
    for i in range(len(points)):
        weights[i] = 1 / (counts[labels[i]] + 1)
    return labels, weights


@kernel
def _kinds(
    patches: np.ndarray,
    walls: np.ndarray,
    tops: np.ndarray,
    T: np.ndarray,
    square: float,
    hits: np.ndarray,
    placed: np.ndarray,
) -> np.ndarray:
    kinds, off, count = np.empty(len(hits), np.uint8), np.empty(len(hits) + 1, np.int32), 0
    for i in range(len(hits)):  # no branches: misses come at random
        patch, off[count] = np.uint32(max(hits[i], 0)), i
        level = abs(patches[patch, NORMAL_Z]) > LEVEL
        kinds[i] = ON_LEVEL * level + ON_GOODS * (not level) * (not walls[patch])
        count += hits[i] < 0
    for i in off[:count]:
        x, y, z = placed[0, i], placed[1, i], placed[2, i]
        column = (T[0, 0] * x + T[0, 1] * y + T[0, 2] * z + T[0, 3]) / square
        row = (T[1, 0] * x + T[1, 1] * y + T[1, 2] * z + T[1, 3]) / square
        inside = 0 <= row < tops.shape[0] and 0 <= column < tops.shape[1]
        kinds[i] = SHORT if not len(tops) or (inside and z <= tops[whole(row), whole(column)]) else UNMAPPED
    return kinds


@kernel
def _tally(kinds: np.ndarray, errors: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The total of each kind, and the correlation between each error and the one before it in its region."""
    totals, last, products, squares = np.zeros(BEYOND_WALL + 1), np.zeros(_SLOTS, np.float32), single(0), single(1)
    for kind in range(len(totals)):
        total = single(0)
        for i in range(len(kinds)):
            total += weights[i] * (kinds[i] == kind)
        totals[kind] = total
    for i in range(len(kinds)):
        error, other = errors[i] if kinds[i] < UNMAPPED else single(0), last[labels[i]]
        products, squares, last[labels[i]] = products + error * other, squares + error * error * (other != 0), error
    return totals, max(products / squares, 0.0)


@kernel
def _log_odds(mine: np.ndarray, theirs: np.ndarray, labels: np.ndarray, weights: np.ndarray, nearby: bool) -> float:
    votes, odds = np.zeros((2, _SLOTS), np.float32), 0.0
    for i in range(len(mine)):
        witness = _OF_BUILDING[mine[i]] | _OF_BUILDING[theirs[i]]
        silent = nearby and UNMAPPED in (mine[i], theirs[i])
        votes[witness, labels[i]] += (not silent) * weights[i] * (_NATS[mine[i]] - _NATS[theirs[i]])
    for witness in range(2):
        net = gross = single(0)
        for region in range(_SLOTS):
            net, gross = net + votes[witness, region], gross + abs(votes[witness, region])
        odds += net * abs(net) / (gross + 1) * (1.0 if witness or nearby else _GOODS)
    return odds
