"""One search for the vehicle: a job that needs nothing but its arguments, so that any thread can run it."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from registration_ros.geometry import se3
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.verifier import Candidate, screen, weigh
from registration_ros.registration.fpfh import describe
from registration_ros.registration.ransac import propose
from registration_ros.registration.sweep import sweep

_PROPOSALS = 96
_LEAD = 4.0  # deviations by which a place must beat every rival
_GOOD_FIT = 0.25  # misfit
_VOUCHED_LEADS = ((0.05, -1.5), (_GOOD_FIT, 0.5), (1.0, 2.0))  # the same for a place that is vouched for, by its misfit
_HINT_METRES, _HINT_RADIANS = 2.5, math.radians(50)
_UNMAPPED, _THROUGH_WALLS, _SEEN_THROUGH = 0.2, 0.004, 0.01  # the most, of the shares that a Candidate has


class Hint(NamedTuple):
    T_map_base: np.ndarray
    vouched: bool  # by an operator or by dead reckoning. Otherwise it only says where to look first


class Result(NamedTuple):
    places: list[Candidate]  # the leader, and each rival that it does not beat; empty if nothing fits
    certain: bool
    seconds: float


@dataclass(frozen=True)
class Search:
    prior: PriorMap
    query: np.ndarray  # N x 8, in the base frame; any prefix is an even sample
    planar: bool  # the query cannot tell height, roll and pitch
    level: bool  # the base's z is known to point up
    hint: Hint | None = None
    rivals: tuple[np.ndarray, ...] = ()  # the places that fitted last time
    region: tuple[float, ...] = ()

    def run(self) -> Result:
        started = time.perf_counter()
        height = 0.0 if self.planar else _height_above_floor(self.query, self.prior.surface.size)
        kept = [*self._near_hint(height), *self.rivals]
        found = self._weigh(self._sweep(np.eye(4), height, self.region), kept)
        if not self.planar and not (self.level and found and found[0].plausible):
            found = self._weigh(self._by_features(), [one.T_map_base for one in found[:6]]) or found
        if found and found[0].plausible and not self.planar:
            found = self._with_lookalikes(found, height)
        return Result(*self._verdict(found), time.perf_counter() - started)

    def _weigh(self, proposals: np.ndarray, kept: list[np.ndarray]) -> list[Candidate]:
        """The proposals compete for a few places among the finalists; each of `kept` has its own."""
        found = weigh(
            self.prior, self.query, kept + screen(self.prior, self.query, proposals, self.planar), self.planar
        )
        low, high = np.reshape(self.region or (-math.inf, -math.inf, math.inf, math.inf), (2, 2))
        return [one for one in found if (low <= one.T_map_base[:2, 3]).all() and (one.T_map_base[:2, 3] <= high).all()]

    def _sweep(self, tilt: np.ndarray, height: float, region: tuple[float, ...], count: int = _PROPOSALS) -> np.ndarray:
        return sweep(self.prior.volume, se3.transform(tilt, self.query[:, :3]), height, count, region) @ tilt

    def _near_hint(self, height: float) -> list[np.ndarray]:
        """The best fits around the hint, whose own height may be anything: RViz always sends 0."""
        if self.hint is None:
            return []
        T = self.hint.T_map_base
        region = (*(T[:2, 3] - _HINT_METRES), *(T[:2, 3] + _HINT_METRES))
        near = [pose for pose in self._sweep(_tilt_of(T), height, region, 48) if self._is_hinted(pose)][:16]
        proposals = np.array(near + [T] * (not self.planar)).reshape(-1, 4, 4)
        return screen(self.prior, self.query, proposals, self.planar, 3)

    def _by_features(self) -> np.ndarray:
        size = self.prior.surface.size
        voxel = 2.5 * size if len(voxel_centroids(self.query[:, :3], 5 * size)) < 1000 else 5 * size
        proposals = propose(describe(self.query[:, :3], voxel), self.prior.features(voxel))
        return np.array([proposal.T_target_source for proposal in proposals]).reshape(-1, 4, 4)

    def _with_lookalikes(self, found: list[Candidate], swept_height: float) -> list[Candidate]:
        """A leader that stands otherwise than the sweep assumed has not met its rivals yet."""
        T = found[0].T_map_base
        height = T[2, 3] - self.prior.volume.floor_at(T[:3, 3])
        if math.isnan(height) or (abs(height - swept_height) < self.prior.volume.cell and T[2, 2] > 0.998):
            return found
        return self._weigh(self._sweep(_tilt_of(T), height, self.region), [one.T_map_base for one in found[:6]])

    def _is_hinted(self, T: np.ndarray) -> bool:
        if self.hint is None:
            return False
        metres, radians = math.dist(T[:2, 3], self.hint.T_map_base[:2, 3]), se3.separation(T, self.hint.T_map_base)[1]
        return metres < _HINT_METRES and radians < _HINT_RADIANS

    def _verdict(self, found: list[Candidate]) -> tuple[list[Candidate], bool]:
        if not found or not found[0].plausible:
            return [], False
        places = [one for one in found if found[0].lead_over(one) < _LEAD]
        hinted = [one for one in places if self._is_hinted(one.T_map_base)]
        elsewhere = [one for one in places if not self._is_hinted(one.T_map_base)]
        upheld = bool(self.hint and self.hint.vouched and hinted and _upholds(hinted[0], hinted[1:], elsewhere))
        places = hinted[:1] if upheld else places
        # The best place in the wrong map still wins, so the winner must also stand on its own.
        if self.prior.partial:
            believable = self._is_unchanged(places[0])
        else:
            believable = (upheld and places[0].misfit <= _GOOD_FIT) or _is_this_site(places[0], found)
        return (places, len(places) == 1 and not places[0].fit.weak) if believable else ([], False)

    def _is_unchanged(self, place: Candidate) -> bool:
        """A map that is minutes old may lack the true place, but where it has it, little has changed."""
        near = self.hint is not None and math.dist(place.T_map_base[:3, 3], self.hint.T_map_base[:3, 3]) < _HINT_METRES
        return place.seen_through < _SEEN_THROUGH and place.misfit < (0.4 if near else 0.1)


def _is_this_site(place: Candidate, found: list[Candidate]) -> bool:
    """A site that resembles itself resembles others too, and there only the building tells."""
    repetitive = any(one.plausible and one is not place for one in found)
    limit = _THROUGH_WALLS if repetitive or place.misfit > 2 * _GOOD_FIT else 1.0
    return place.unmapped < _UNMAPPED and place.through_walls < limit


def _upholds(hinted: Candidate, nearby: list[Candidate], elsewhere: list[Candidate]) -> bool:
    """The better the hinted place fits, the less it must lead by. Between true twins, only a hint can tell."""
    needed = next(lead for misfit, lead in _VOUCHED_LEADS if hinted.misfit <= misfit)
    return all(hinted.lead_over(one) >= _LEAD / 2 for one in nearby) and all(
        hinted.lead_over(one) >= needed for one in elsewhere
    )


def _tilt_of(T: np.ndarray) -> np.ndarray:
    return se3.from_xyz_rpy([0, 0, 0, *se3.to_xyz_rpy(T)[3:5], 0])


def _height_above_floor(query: np.ndarray, size: float) -> float:
    """The base frame may be at axle height, or be the sensor's own. With no floor in view, it is taken to be on it."""
    near = query[np.hypot(query[:, 0], query[:, 1]) < 100 * size, 2]
    below = np.sort(near[near < 2 * size])
    if len(below) < max(20, 0.01 * len(near)):
        return 0.0
    return -float(np.median(below[below < below[len(below) // 20] + 2 * size]))
