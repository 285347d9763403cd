"""Whether the best of the weighed places may be trusted."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.geometry import se3
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.scan import is_narrow
from registration_ros.localization.verifier import Candidate

LEAD = 4.0  # deviations by which a place must beat every rival
GOOD_FIT = 0.25  # misfit
HINT_METRES, _HINT_RADIANS = 2.5, math.radians(50)
_VOUCHED_LEADS = ((0.05, -1.5), (GOOD_FIT, 0.5), (1.0, 2.0))  # for a place that is vouched for, by its misfit
_UNMAPPED, _THROUGH_WALLS, _SEEN_THROUGH = 0.2, 0.004, 0.01  # the most, of the shares that a Candidate has
_ABOVE_TRAFFIC = 2.7  # metres
_RECKONED = 0.5  # metres
_STRANGE_WALL = 10  # regions


class Hint(NamedTuple):
    T_map_base: np.ndarray
    vouched: bool  # by an operator or by dead reckoning. Otherwise it only says where to look first

    def covers(self, T: np.ndarray) -> bool:
        metres, radians = math.dist(T[:2, 3], self.T_map_base[:2, 3]), se3.separation(T, self.T_map_base)[1]
        return metres < HINT_METRES and radians < _HINT_RADIANS


class Verdict(NamedTuple):
    places: list[Candidate]  # the leader, and each rival that it does not beat; empty if nothing fits
    certain: bool = False
    foreign: bool = False  # a place fitted, but the building around it is not the map's


def contenders(found: list[Candidate]) -> list[Candidate]:
    """The leader, if it fits at all, and each rival that it does not beat."""
    return [one for one in found if found[0].plausible and found[0].lead_over(one) < LEAD]


def decide(prior: PriorMap, query: np.ndarray, found: list[Candidate], hint: Hint | None, wary: bool) -> Verdict:
    """When `wary`, the goods must fit too: some corners of another building show no sign of it."""
    places = contenders(found)
    if not places:
        return Verdict([])
    upheld = hint is not None and hint.vouched and _upheld(hint, places)
    places = [upheld] if upheld else places
    place, certain = places[0], len(places) == 1 and places[0].fit.weak in ((), ("z",))  # the floor gives z
    # The best place in the wrong map still wins, so the winner must also stand on its own.
    if prior.partial:
        return Verdict(places, certain) if _is_unchanged(place, query, hint) else Verdict([])
    if upheld and place.misfit <= GOOD_FIT:
        return Verdict(places, certain)
    # A site that resembles itself resembles others too, and there only the building tells.
    common = place.misfit > 2 * GOOD_FIT or any(one.plausible and one is not place for one in found)
    if place.unmapped > _UNMAPPED or (
        common and (place.through_walls > _THROUGH_WALLS or _strange_wall(place, query) >= _STRANGE_WALL)
    ):
        return Verdict([], foreign=len(places) == 1)
    return Verdict(places, certain and not (wary and common and not upheld and place.goods_misfit > GOOD_FIT))


def _upheld(hint: Hint, places: list[Candidate]) -> Candidate | None:
    """The better the hinted place fits, the less it must lead by. Between true twins, only a hint can tell."""
    hinted = next((one for one in places if hint.covers(one.T_map_base)), None)
    if hinted is None:
        return None
    needed = next(lead for misfit, lead in _VOUCHED_LEADS if hinted.misfit <= misfit)
    rivals = (one for one in places if one is not hinted)
    beaten = (hinted.lead_over(one) >= (LEAD / 2 if hint.covers(one.T_map_base) else needed) for one in rivals)
    return hinted if all(beaten) else None


def _is_unchanged(place: Candidate, query: np.ndarray, hint: Hint | None) -> bool:
    """A map that is minutes old may lack the true place, but where it has it, little has changed."""
    metres = math.inf if hint is None else math.dist(place.T_map_base[:3, 3], hint.T_map_base[:3, 3])
    if hint is not None and hint.vouched and metres > _RECKONED and is_narrow(query):
        return False  # all that it sees may be a truck, which that map holds in many places
    near = metres < HINT_METRES
    return place.seen_through < _SEEN_THROUGH and place.misfit < (0.4 if near else 0.1)


def _strange_wall(place: Candidate, query: np.ndarray) -> int:
    """In regions, the largest tall upright plane that stands where the map has nothing: a Hough vote."""
    strays = np.flatnonzero(place.far_off & (query[:, 2] > _ABOVE_TRAFFIC))
    strays = strays[np.unique(place.regions[strays], return_index=True)[1]]
    angles = np.radians(np.arange(0, 180, 0.5))
    normals = np.array([np.cos(angles), np.sin(angles)])
    offsets = np.floor(query[strays, :2] @ normals / 0.25).astype(np.int64)
    lines, votes = np.unique(offsets * len(angles) + np.arange(len(angles)), return_counts=True)
    largest = 0
    for k in np.argsort(-votes, kind="stable")[:20]:
        offset, angle = divmod(lines[k], len(angles))
        # A hole in a mapped wall is no new wall, and a line across an unmapped ceiling is not tall.
        in_line = np.abs(query[:, :2] @ normals[:, angle] - (offset + 0.5) * 0.25) < 0.3
        low, high = np.percentile(query[strays[offsets[:, angle] == offset], 2], [15, 85])
        if high - low > 1:
            largest = max(largest, votes[k] - len(np.unique(place.regions[place.on_wall & in_line])))
    return largest
