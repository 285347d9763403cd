"""Whether two submaps show the same place, and how they lie to each other.

An unfinished map may lack the true place, so a look-alike aisle could win a search unopposed. A closure must therefore
lie within the drift that the path allows, and fit as only an unchanged scene does.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.fitting.surface_icp import Fit, align, loose_prior, usual_noise
from registration_ros.geometry import se3
from registration_ros.geometry.patches import LEVEL
from registration_ros.geometry.rays import CLEAR
from registration_ros.geometry.surface import Surface
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.search import Search
from registration_ros.localization.tracker import CERTAIN
from registration_ros.mapping.keyframes import Submap

_TARGET_POINTS, _QUERY_POINTS = 60_000, 4000
_ICP_REACH = 8  # cells; a larger drift takes a search
_LEAST_OVERLAP = 0.4  # share of the query, floor and ceiling apart, that must lie on the target
_MOST_CONTRADICTED = 0.06  # rays through the target's surfaces, per point that lies on them


class Scale(NamedTuple):
    """What one drive's submaps have in common."""

    cell: float  # of the tracker's map
    flat: bool
    upright: bool  # the base's z points up


def find_closure(old: Submap, new: Submap, guess: np.ndarray, drift: float, scale: Scale) -> np.ndarray | None:
    """T_old_new, if the two surely overlap. The guess may be up to `drift` metres off."""
    points, query = old.rays(_TARGET_POINTS)[:, :3], new.rays(_QUERY_POINTS)
    query = query[np.random.default_rng(0).permutation(len(query))]
    if scale.flat:
        points[:, 2] = query[:, 2] = query[:, 6] = 0
    surface, cell = Surface.of(points, scale.cell, scale.flat), scale.cell

    def fitted(start: np.ndarray, reach: float) -> Fit:
        return align(surface, query, start, reach, loose_prior(surface, scale.flat), usual_noise(surface))

    fit = fitted(guess, min(drift, 4 * cell))
    overlap, contradicted = _evidence(surface, query, fit)
    # A fit that stays where the tracker put it needs no rivals: chance would not have landed it there.
    stayed = se3.separation(guess, fit.T_target_source)[0] <= cell and contradicted <= _MOST_CONTRADICTED
    if drift > _ICP_REACH * cell and not (stayed and overlap > _LEAST_OVERLAP / 4):
        region, rivals = (*(guess[:2, 3] - drift - cell), *(guess[:2, 3] + drift + cell)), (fit.T_target_source,)
        search = Search(PriorMap(surface, np.zeros(3)), query, scale.flat, scale.upright, None, rivals, region)
        found = [
            one for one in search.places() if math.dist(one.fit.T_target_source[:2, 3], guess[:2, 3]) < drift + cell
        ]
        places = [one for one in found if found[0].log_odds(one) < CERTAIN]
        if not places:
            return None
        fit = places[0].fit
        (overlap, contradicted), *others = (_evidence(surface, query, place.fit) for place in places)
        if any(share > overlap / 2 and against <= _MOST_CONTRADICTED for share, against in others):
            return None
    metres, radians = se3.separation(guess, fit.T_target_source)
    allowed = metres <= drift and radians <= min(math.atan(drift / (50 * cell)), 0.5)
    perfect = overlap >= _LEAST_OVERLAP and contradicted <= _MOST_CONTRADICTED and not fit.weak
    return fit.T_target_source if allowed and perfect else None


def _evidence(surface: Surface, query: np.ndarray, fit: Fit) -> tuple[float, float]:
    """What is merely off the target may be new to it. Only a ray through it speaks against the fit."""
    off = np.flatnonzero(fit.hits < 0)
    on = np.count_nonzero(np.abs(surface.patches[fit.hits[fit.hits >= 0], 5]) <= LEVEL)
    starts = se3.transform(fit.T_target_source, query[off, 4:7])
    through = np.count_nonzero(surface.pierced(np.zeros(len(surface), bool), starts, fit.placed[:, off].T) != CLEAR)
    return on / (on + len(off) + 10), through / (on + 10)
