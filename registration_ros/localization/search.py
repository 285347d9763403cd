"""One search for the vehicle: a job that needs nothing but its arguments, so that any thread can run it."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from registration_ros.fitting.sweep import sweep
from registration_ros.geometry import se3
from registration_ros.geometry.voxels import voxel_centroids
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.verdict import GOOD_FIT, HINT_METRES, LEAD, Hint, Verdict, decide
from registration_ros.localization.verifier import Candidate, screen, weigh
from registration_ros.registration.fpfh import describe
from registration_ros.registration.ransac import propose

_PROPOSALS, _HEAT_POINTS = 96, 1200
_UPRIGHT, _UPSIDE_DOWN = np.eye(4), np.diag([1.0, -1.0, -1.0, 1.0])


class Result(NamedTuple):
    verdict: Verdict
    seconds: float


@dataclass(frozen=True)
class Search:
    prior: PriorMap
    query: np.ndarray  # N x 8, in the base frame; any prefix is an even sample
    planar: bool  # the query cannot tell height, roll and pitch
    level: bool  # the base's z is known to point up
    hint: Hint | None = None
    rivals: tuple[np.ndarray, ...] = ()  # the places that fitted last time
    region: tuple[float, ...] = ()  # xmin, ymin, xmax, ymax
    wary: bool = False  # an earlier search found signs of another building

    def run(self) -> Result:
        started = time.perf_counter()
        found = self.candidates()
        if self.region and found:  # the best place in a wrong region still wins, unless the others are heard
            found = self._weigh(self._sweep(_UPRIGHT, self._height(_UPRIGHT)), _poses(found))
        inside = [one for one in found if self._in_region(one)]
        if inside and found[0].lead_over(inside[0]) >= LEAD / 2:
            inside = []
        return Result(decide(self.prior, self.query, inside, self.hint, self.wary), time.perf_counter() - started)

    def candidates(self) -> list[Candidate]:
        """The places in the region that the proposers lead to, best first."""
        height = self._height(_UPRIGHT)
        found = self._weigh(self._sweep(_UPRIGHT, height, self.region), [*self._near_hint(height), *self.rivals])
        if not self.planar:
            settled = found and (found[0].plausible if self.level else self.rivals and found[0].misfit < GOOD_FIT / 2)
            if not settled:
                found = self._weigh(self._by_features(), _poses(found))
            if found and found[0].misfit > GOOD_FIT and height > self.prior.volume.cell:
                # With a sensor that TF has the wrong way up, the ceiling passes for a floor far below.
                found = self._weigh(self._sweep(_UPSIDE_DOWN, self._height(_UPSIDE_DOWN), self.region), _poses(found))
            if found and found[0].plausible:
                found = self._with_lookalikes(found, height)
        return [one for one in found if self._in_region(one)]

    def _weigh(self, proposals: np.ndarray, kept: list[np.ndarray]) -> list[Candidate]:
        """The proposals compete for a few places among the finalists; each of `kept` has its own."""
        guesses = kept + screen(self.prior, self.query, proposals, self.planar)
        if len(self.query) > 2 * _HEAT_POINTS:  # those that are far behind on a sample need not be weighed on all
            heat = weigh(self.prior, self.query[:_HEAT_POINTS], guesses, self.planar)
            guesses = [one.T_map_base for k, one in enumerate(heat) if k < 3 or heat[0].lead_over(one) < 1.25 * LEAD]
        return weigh(self.prior, self.query, guesses, self.planar)

    def _in_region(self, place: Candidate) -> bool:
        return all(self.region[k] <= place.T_map_base[k, 3] <= self.region[k + 2] for k in (0, 1) if self.region)

    def _sweep(
        self, tilt: np.ndarray, height: float, region: tuple[float, ...] = (), count: int = _PROPOSALS
    ) -> np.ndarray:
        return sweep(self.prior.volume, se3.transform(tilt, self.query[:, :3]), height, count, region) @ tilt

    def _height(self, tilt: np.ndarray) -> float:
        """Of the base above the floor: it may be at axle height, or be the sensor. With no floor in view, 0."""
        size, (x, y, z) = self.prior.surface.size, se3.transform(tilt, self.query[:, :3]).T
        near = z[np.hypot(x, y) < 100 * size]
        below = np.sort(near[near < 2 * size])
        if self.planar or len(below) < max(20, 0.01 * len(near)):
            return 0.0
        return -float(np.median(below[below < below[len(below) // 20] + 2 * size]))

    def _near_hint(self, height: float) -> list[np.ndarray]:
        """The best fits around the hint, whose own height may be anything: RViz always sends 0."""
        if self.hint is None:
            return []
        T = self.hint.T_map_base
        region = (*(T[:2, 3] - HINT_METRES), *(T[:2, 3] + HINT_METRES))
        near = [pose for pose in self._sweep(_tilt_of(T), height, region, 48) if self.hint.covers(pose)][:16]
        return screen(self.prior, self.query, np.array(near + [T] * (not self.planar)), self.planar, 3)

    def _by_features(self) -> np.ndarray:
        size = self.prior.surface.size
        voxel = 2.5 * size if len(voxel_centroids(self.query[:, :3], 5 * size)) < 1000 else 5 * size
        proposals = propose(describe(self.query[:, :3], voxel), self.prior.features(voxel))
        return np.array([proposal.T_target_source for proposal in proposals])

    def _with_lookalikes(self, found: list[Candidate], swept_height: float) -> list[Candidate]:
        """A leader that stands otherwise than the sweep assumed has not met its rivals yet."""
        T = found[0].T_map_base
        height = T[2, 3] - self.prior.volume.floor_at(T[:3, 3])
        if math.isnan(height) or (abs(height - swept_height) < self.prior.volume.cell and T[2, 2] > 0.998):
            return found
        return self._weigh(self._sweep(_tilt_of(T), height, self.region), _poses(found))


def _poses(found: list[Candidate]) -> list[np.ndarray]:
    return [one.T_map_base for one in found[:8]]


def _tilt_of(T: np.ndarray) -> np.ndarray:
    return se3.from_xyz_rpy([0, 0, 0, *se3.to_xyz_rpy(T)[3:5], 0])
