"""What a search leaves to be believed: a few places, or none of them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.fitting.likelihood import BEYOND_WALL, ON_GOODS, SHORT, UNMAPPED, Evidence
from registration_ros.fitting.window import log_student
from registration_ros.geometry import se3
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.tracker import CERTAIN

CLICK, CONTINUITY = 2 * CERTAIN - 2, 3 * CERTAIN  # the log odds for a pose that an operator gave, or that was tracked
_THIS_SITE = CERTAIN + 4  # the log odds that the map is of this building, and not of its twin
_RESTOCKED = 3.0  # goods on the map for each region off it, that even another stock may have
_GUTTED = 0.65  # regions off the map for each on it, past what any change of stock leaves
_UNKNOWN = 0.1  # what a region counts against a place if it is unmapped, or off the map past that
_PLAUSIBLE = 0.35  # share on the map
_ABOVE_TRAFFIC = 2.7  # metres
_STOREY = 2.0  # metres
_SAME_METRES, _SAME_CELLS, _SAME_RADIANS = 0.45, 7, 0.08


class Hint(NamedTuple):
    """Prior odds for the places near a pose."""

    T_map_base: np.ndarray
    odds: float  # as a log. With 0 it only says where to look first
    spread: float = 0.25  # metres, of a Student-t whose tail reaches ten times as far
    has_height: bool = True  # RViz always sends z = 0

    @property
    def reach(self) -> float:
        return 10 * self.spread

    def covers(self, T: np.ndarray) -> bool:
        storey = not self.has_height or abs(T[2, 3] - self.T_map_base[2, 3]) < _STOREY
        return storey and self._miss(T) < self.reach

    def odds_for(self, T: np.ndarray) -> float:
        return max(self.odds + log_student(self._miss(T) ** 2 / self.spread**2), 0.0) * self.covers(T)

    def _miss(self, T: np.ndarray) -> float:
        """A radian counts as a metre."""
        return math.hypot(math.dist(T[:2, 3], self.T_map_base[:2, 3]), se3.separation(T, self.T_map_base)[1])


class Belief(NamedTuple):
    places: list[Evidence]  # the leader, and each rival that it does not beat; empty if nothing fits
    certain: bool = False
    hinted: bool = False  # the leader is where the hint said
    foreign: float = 0.0  # the most that the building has had against a place that led


def is_same_place(T_a: np.ndarray, T_b: np.ndarray, cell: float) -> bool:
    near = math.dist(T_a[:3, 3], T_b[:3, 3]) < min(_SAME_METRES, _SAME_CELLS * cell)
    return near and se3.separation(T_a, T_b)[1] < _SAME_RADIANS


def believe(
    prior: PriorMap,
    query: np.ndarray,
    found: list[Evidence],
    hint: Hint | None,
    region: tuple[float, ...],
    foreign: float,
) -> Belief:
    def prior_odds(place: Evidence) -> float:
        T = place.fit.T_target_source
        inside = all(region[k] <= T[k, 3] <= region[k + 2] for k in (0, 1) if region)
        return (hint.odds_for(T) if hint else 0.0) - CLICK * (not inside)

    priors = np.array([prior_odds(place) for place in found])
    odds = np.array([[one.log_odds(other) for other in found] for one in found]).reshape(len(found), len(found))
    odds += priors[:, None] - priors + np.diag(np.full(len(found), np.inf))
    if not found:
        return Belief([], foreign=foreign)
    for one, other in np.argwhere(np.abs(odds) < CERTAIN):  # the pose may be either of two that are this close
        if is_same_place(found[one].fit.T_target_source, found[other].fit.T_target_source, prior.surface.size):
            odds[one, other] = np.inf if one < other else -np.inf
    best = int(odds.min(axis=1).argmax())  # the most votes need not be the strongest case
    leader, lead = found[best], min(float(odds[best].min()), found[best].nats + priors[best])
    if leader.share < _PLAUSIBLE or priors[best] < 0:
        return Belief([], foreign=foreign)
    # The best place in a twin hall still wins. That hall is told from this one, restocked, only by what the building
    # has against the place. Goods that fit far better than restocked ones speak for it, and far worse against it.
    against, fitting = _contradictions(prior, query, leader), leader.totals[ON_GOODS] - _RESTOCKED * leader.off
    goods = max(fitting, 0.0) - _UNKNOWN * max(leader.off - leader.on * _GUTTED, 0.0)
    here = _THIS_SITE + goods + priors[best] - max(against, foreign)
    if here < CERTAIN:
        return Belief([], foreign=max(foreign, against * (lead > CERTAIN / 2)))
    places = [leader, *(found[k] for k in np.argsort(odds[best]) if odds[best, k] < CERTAIN and priors[k] >= 0)]
    certain = lead >= CERTAIN and not {"x", "y", "yaw"} & {*leader.fit.weak}
    return Belief(places, certain, bool(hint and hint.covers(leader.fit.T_target_source)), foreign)


def _contradictions(prior: PriorMap, query: np.ndarray, place: Evidence) -> float:
    """Regions that were seen through a wall, or that stand too tall for traffic where the map has nothing near."""
    fit = place.fit
    rows = prior.field.upright(query, fit.T_target_source)
    tall = query[rows, 2] > _ABOVE_TRAFFIC
    unknown = place.regions.weights[
        (place.kinds == UNMAPPED) & (query[:, 2] < _ABOVE_TRAFFIC)
    ].sum()  # roofs are cut off
    rows = rows[(place.kinds[rows] == SHORT) & tall]
    strays = rows[prior.surface.nearest(fit.placed[:, rows].T, 2) < 0]
    counts = np.unique(place.regions.labels[strays], return_counts=True)[1]  # a lone point is dust
    return float(place.totals[BEYOND_WALL] + _UNKNOWN * unknown + np.sum(1 - 1 / counts))
