"""Weighs the places that were proposed against each other, whoever proposed them.

Among racks every aisle fits, so a place is never judged alone. Each region of the query votes between two places, and
the leader must win by more than chance would give it, against every rival. Walls count for more than goods.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from registration_ros.fitting.surface_icp import Fit, align, loose_prior, usual_noise
from registration_ros.fitting.sweep import LEVEL
from registration_ros.geometry import se3
from registration_ros.geometry.rays import OTHER, WALL
from registration_ros.geometry.voxels import voxelize
from registration_ros.localization.prior_map import PriorMap

_GOODS = 0.3  # the vote of a point on something that may have moved; one on a wall has 1
_SCREENING_POINTS = 400
_REGION = 10  # cells: points closer than this share their luck, so they vote as one


@dataclass(frozen=True)
class Candidate:
    fit: Fit
    regions: np.ndarray  # of each point
    votes: np.ndarray  # of each region, between -1 and 1
    on_wall: np.ndarray  # these four are masks of the points
    in_the_void: np.ndarray
    far_off: np.ndarray
    behind_wall: np.ndarray
    misfit: float  # share of the points, floor and ceiling apart, that are off the map
    goods_misfit: float  # the same, with the walls apart too
    through_walls: float  # share of the regions that could only be seen through a wall
    unmapped: float  # share of the regions that lie far from all that the map has
    seen_through: float  # share of the points that lie behind something in the map

    @property
    def T_map_base(self) -> np.ndarray:
        return self.fit.T_target_source

    @property
    def plausible(self) -> bool:
        return self.misfit < 0.65 and self.through_walls < 0.1

    def lead_over(self, rival: Candidate) -> float:
        """By all the evidence or, where moved goods drown that in noise, by the building's alone."""
        for_me = (self.on_wall & rival.in_the_void) | (rival.behind_wall & ~self.behind_wall)
        for_rival = (rival.on_wall & self.in_the_void) | (self.behind_wall & ~rival.behind_wall)
        mine, theirs = np.bincount(self.regions, for_me), np.bincount(self.regions, for_rival)
        leads = _deviations(self.votes - rival.votes), _deviations((mine - theirs) / (mine + theirs + 1))
        return max(leads) + min(0.0, min(leads) + 1)  # less what the other one has against it


def _deviations(preferences: np.ndarray) -> float:
    """How far the sum is from what it would be if each region's preference were a coin toss."""
    return float(preferences.sum() / np.sqrt(preferences @ preferences + _GOODS**2))


def screen(prior: PriorMap, query: np.ndarray, proposals: np.ndarray, planar: bool, most: int = 12) -> list[np.ndarray]:
    """The most promising distinct poses, by a quick fit of a few points."""
    surface, few = prior.surface, query[:_SCREENING_POINTS]
    belief, noise = loose_prior(surface, planar), usual_noise(surface)
    fits = [align(surface, few, guess, 3 * surface.size, belief, noise) for guess in proposals]
    fits.sort(key=lambda fit: -_point_votes(prior, fit).sum())
    return [fits[k].T_target_source for k in _distinct([fit.T_target_source for fit in fits], surface.size, most)]


def weigh(prior: PriorMap, query: np.ndarray, guesses: list[np.ndarray], planar: bool) -> list[Candidate]:
    """The distinct places that the guesses lead to, best first."""
    surface = prior.surface
    belief, noise = loose_prior(surface, planar), usual_noise(surface)
    guesses = [guesses[k] for k in _distinct(guesses, surface.size, len(guesses))]
    regions = voxelize(query[:, :3], _REGION * surface.size / (2 if prior.flat else 1))[1]
    fits = [align(surface, query, guess, 2 * surface.size, belief, noise) for guess in guesses]
    candidates = sorted((_candidate(prior, query, regions, fit) for fit in fits), key=lambda one: -one.votes.sum())
    found = [candidates[k] for k in _distinct([one.T_map_base for one in candidates], surface.size, len(candidates))]
    top = found[:4]
    if len(top) > 1:  # the most votes need not be the strongest case
        cases = [min(one.lead_over(other) for other in top if other is not one) for one in top]
        found.insert(0, found.pop(int(np.argmax(cases))))
    return found


def _point_votes(prior: PriorMap, fit: Fit) -> np.ndarray:
    wall = prior.walls[fit.hits] & (np.abs(prior.surface.patches[fit.hits, 5]) <= LEVEL)
    return np.where(wall, 1.0, _GOODS) * (fit.hits >= 0)


def _candidate(prior: PriorMap, query: np.ndarray, regions: np.ndarray, fit: Fit) -> Candidate:
    surface, T, votes = prior.surface, fit.T_target_source, _point_votes(prior, fit)
    missed, placed = np.flatnonzero(fit.hits < 0), se3.transform(T, query[:, :3])
    behind = surface.pierced(prior.walls, T, query, missed)
    votes[missed[behind == WALL]], votes[missed[behind == OTHER]] = -1, -_GOODS
    off = missed[placed[missed, 2] <= prior.top]
    in_the_void, far_off = np.zeros((2, len(query)), bool)
    in_the_void[off] = surface.nearest(placed[off]) < 0
    far_off[off] = surface.nearest(placed[off], 2 if surface.size > 0.07 else 3) < 0
    upright = np.count_nonzero((fit.hits >= 0) & (np.abs(surface.patches[fit.hits, 5]) <= LEVEL))
    sizes = np.bincount(regions) + 2
    shares = 1 / sizes[regions] / (1 - 2 / sizes).sum()
    return Candidate(
        fit,
        regions,
        votes=np.bincount(regions, votes) / sizes,
        on_wall=votes == 1,
        in_the_void=in_the_void,
        far_off=far_off,
        behind_wall=votes == -1,
        misfit=(len(off) + 10) / (len(off) + 10 + upright),
        goods_misfit=(len(off) + 10) / (len(off) + 10 + upright - np.count_nonzero(votes == 1)),
        through_walls=float(shares[votes == -1].sum()),
        unmapped=float(shares[far_off].sum()),
        seen_through=np.count_nonzero(behind) / len(query),
    )


def _distinct(poses: list[np.ndarray], size: float, most: int) -> list[int]:
    kept: list[int] = []
    for k, pose in enumerate(poses):
        if len(kept) == most:
            break
        gaps = (se3.separation(pose, poses[other]) for other in kept)
        if np.isfinite(pose).all() and all(m > 2.5 * size or rad > 0.05 for m, rad in gaps):
            kept.append(k)
    return kept
