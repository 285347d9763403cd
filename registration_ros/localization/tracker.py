"""Follows one pose through one map, from scan to scan."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.fitting.field import TILE
from registration_ros.fitting.likelihood import Evidence, Regions, assess, traced
from registration_ros.fitting.observability import YAW, X
from registration_ros.fitting.plane_model import NOISE_BINS, RANGE, SENSOR, TIME, noise_bin
from registration_ros.fitting.surface_icp import Fit, align, loose_prior, usual_noise
from registration_ros.geometry import se3
from registration_ros.jit import kernel
from registration_ros.localization.continuity import Continuity
from registration_ros.localization.matching import Match, Matcher, World
from registration_ros.localization.motion import GATE, Motion, Prediction, in_map_axes
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.scan import Scan

CERTAIN = 7.0  # log odds: a thousand to one
_LOOK_EVERY = 0.5  # seconds
_SAG = 0.85  # of the usual share on the map
_BY_CHANCE = 0.2  # share of a scan that may lie on the map at any pose
_NARROW = 0.8  # length of the mean ray, which is 0.64 over a half turn
_LEARNING = 0.1
_SHIFTS = np.diag([1.0, 1, 1, 0, 0, 0])
_MEDIAN_ERROR = 0.55  # deviations


class Step(NamedTuple):
    """What came of one scan."""

    scan: Scan
    guess: Prediction | None  # None for the first
    evidence: Evidence
    motion: np.ndarray  # since the last step, as `se3.log` has it
    surprise: float  # the log odds that the pose is wrong; if they are CERTAIN, the tracker has not taken it

    @property
    def fit(self) -> Fit:
        return self.evidence.fit


class Tracker:
    def __init__(
        self, world: World, settings: Settings, scan: Scan, guess: np.ndarray, information: np.ndarray
    ) -> None:
        """`information` is what is known of the guess, 6 x 6 in the base frame."""
        self.world, self.settings, surface = world, settings, world.surface
        self._thickness = world.thickness if isinstance(world, PriorMap) else None
        self._flat, self._noise, self._depth = surface.flat or scan.flat, usual_noise(surface), 0.0
        points, prior = self._sample(scan), loose_prior(surface, self._flat or settings.planar)
        if settings.planar and guess[2, 2] > math.cos(_LEARNING):  # stand level, at the height that the search found
            x, y, z, _, _, yaw = se3.to_xyz_rpy(guess)
            guess = se3.from_xyz_rpy([x, y, z, 0, 0, yaw])
        information = information + np.linalg.inv(prior.covariance[:6, :6])
        prior.covariance[:6, :6] = np.linalg.inv(information)
        fit = align(surface, points, guess, 0.0, prior, self._noise)
        evidence = assess(surface, world.walls, world.extent, Regions.of(points, surface), fit)
        self.motion = Motion.at(scan, fit.T_target_source, np.linalg.inv(information + fit.information), _lever(points))
        self.last = Step(scan, None, evidence, np.zeros(6), 0.0)
        self._continuity, self._share = Continuity(surface.size, evidence), evidence.share
        self._looked_ns, self._credit, self._wheels_failed = scan.stamp_ns, 0.0, False
        self._map_error = evidence.map_error / 2  # a fit averages some of it out
        self._matcher: Matcher | None = None  # of the last step

    def inherit(self, odometer: Tracker, earlier: Tracker | None) -> None:
        """Take over the speed that an odometer has found, and what an earlier tracker learned."""
        moving = odometer.motion if odometer.motion.twist_seconds or earlier is None else earlier.motion
        self.motion = self.motion._replace(twist=moving.twist, twist_seconds=moving.twist_seconds)
        if earlier is not None:
            self._noise, self._depth, self._continuity.usual = earlier._noise, earlier._depth, earlier._continuity.usual

    @property
    def tilt(self) -> float:
        """Between the pose's up and the odometry's. A sensor that TF has the wrong way up still fits the map."""
        T_odom_base, up = self.motion.scan.T_odom_base, self.world.field_near(self.motion.T_map_base[:3, 3]).T_map_grid
        if T_odom_base is None:
            return 0.0
        return math.acos(min(max(up[:3, 2] @ self.motion.T_map_base[:3, :3] @ T_odom_base[2, :3], -1), 1))

    def step(self, scan: Scan, periods: float, carried: Step | None = None) -> Step:
        """`periods` have passed since the sensor's last scan. `carried` is this scan's step through a local map."""
        guesses = self._predict(scan, carried)
        points = self._sample(scan)
        regions = Regions.of(points, self.world.surface)
        matcher = Matcher(self.world, points, regions, guesses, self.motion.lever, self._noise, self._depth)
        match = matcher.fit(guesses[0])
        match, looked = self._choose(matcher, match, scan)
        surprise = self._judge(matcher, match, periods, looked)
        step = se3.log(se3.compose(se3.invert(self.motion.T_map_base), match.T_map_base))
        outcome = Step(scan, match.guess, match.evidence, step, surprise)
        if surprise < CERTAIN:
            self._accept(outcome, matcher, match)
        return outcome

    def _predict(self, scan: Scan, carried: Step | None) -> list[Prediction]:
        motion, planar = self.motion, self._flat or self.settings.planar
        guesses = [motion.by_momentum(scan, planar)]
        if wheels := motion.by_wheels(scan, planar):
            guesses.insert(self._wheels_failed and motion.seconds_to(scan) < _LOOK_EVERY, wheels)
        if carried and carried.guess:
            guesses.insert(0, motion.by_scans(scan, planar, carried.motion, carried.guess, carried.fit))
        return guesses

    def _choose(self, matcher: Matcher, match: Match, scan: Scan) -> tuple[Match, bool]:
        """The local fit stands unless there is cause to look around. Also whether there was."""
        first, size = match, self.world.surface.size
        suspect = match.innovation > GATE or match.evidence.share < _SAG * self._share or match.guess.spread > 2 * size
        suspect |= matcher.apart(matcher.guesses[-1].T_map_base, match.T_map_base) > 2 * size
        looked = (
            suspect
            or bool(match.evidence.fit.weak or self._credit)
            or scan.stamp_ns - self._looked_ns > _LOOK_EVERY * 1e9
        )
        if looked:
            (match, self._credit), self._looked_ns = matcher.look_around(match, suspect, self._credit), scan.stamp_ns
        if match.evidence.share < _BY_CHANCE or match.evidence.on < CERTAIN / 2:
            match = matcher.unfitted(first.guess)
        elif self._thickness is None and first.guess.source == "odometry" and _may_be_dragged(matcher.points, match):
            match = matcher.better(match, matcher.unfitted(first.guess), CERTAIN)
        return match, looked

    def _judge(self, matcher: Matcher, match: Match, periods: float, looked: bool) -> float:
        surprise = self._continuity.surprise(matcher.points, match.evidence, periods)
        evidence = match.evidence
        if looked:  # wheels leap far more often than vehicles are carried, so a poor prediction counts half
            surprise -= matcher.log_prior(match.T_map_base, False) / 2
        if evidence.share < 1 / 2:  # a truck hides the map, but only a wrong pose sees through it
            evidence = traced(self.world.surface, self.world.walls, matcher.points, evidence)
            surprise += 2 * max(evidence.beyond - evidence.on, 0) * (self._thickness is not None)
        return surprise if np.isfinite(match.T_map_base).all() else math.inf

    def _accept(self, step: Step, matcher: Matcher, match: Match) -> None:
        fit, size = step.fit, self.world.surface.size
        self._continuity.accept(step.evidence, self.motion.seconds_to(step.scan))
        self.motion, self.last = self.motion.corrected(step.scan, matcher.guesses, match.guess, fit), step
        self._matcher = matcher
        if step.scan.stamp_ns == self._looked_ns:
            self.motion = self.motion._replace(lever=(self.motion.lever + _lever(matcher.points)) / 2)
        wheels = [guess for guess in matcher.guesses if guess.source == "odometry"]
        self._wheels_failed = bool(wheels) and match._replace(guess=wheels[0]).innovation > GATE
        self._map_error = max(step.evidence.map_error / 2, self._map_error * (1 - _LEARNING))
        self._share += _LEARNING * (step.evidence.share - self._share)
        beyond = _learn_noise(self._noise, matcher.points, fit.hits, fit.errors, size)
        self._depth = min(max(self._depth + _LEARNING * beyond * size, 0.0), (self._thickness or 0.0) / 2)

    def odds_of_reversed_rays(self) -> float:
        """The log odds that the last scan's rays were measured in the opposite order. 0 unless it was moving."""
        matcher, (guess, evidence) = self._matcher, self.last[1:3]
        if matcher is None or guess is None:
            return 0.0
        twist = self.last.scan.deskewed_by
        skew = (abs(twist[X]) + abs(twist[YAW]) * matcher.lever) * abs(matcher.points[:NOISE_BINS, TIME]).max()
        if skew < self.world.surface.size / 2:
            return 0.0
        rigid = guess.prior.covariance * np.repeat([1, 0], 6) + np.eye(12) * 1e-10
        reversed_, listed = (
            matcher.fit(
                guess._replace(prior=guess.prior._replace(covariance=rigid, velocity=velocity)),
                evidence.fit.T_target_source,
            )
            for velocity in (-2 * twist, 0 * twist)
        )
        return reversed_.evidence.log_odds(listed.evidence)

    def _sample(self, scan: Scan) -> np.ndarray:
        """A local map is rough and has holes, so it takes more points to fit it as well."""
        return scan.points[: self.settings.max_points * (3 if self._thickness is None else 1)]

    def uncertainty(self, more: np.ndarray | float = 0.0) -> tuple[np.ndarray, float]:
        """The covariance in the map's axes, and the deviation; with `more` added in the base frame."""
        return in_map_axes(self.motion.T_map_base, self.motion.covariance, self.last.fit.bias + more + self._map_error * _SHIFTS)


def _may_be_dragged(points: np.ndarray, match: Match) -> bool:
    """What moves gets into a local map. One truck can fill a narrow view, and then only the wheels can tell."""
    rays = (points[:TILE, :TIME] - points[:TILE, SENSOR:RANGE]) / points[:TILE, RANGE:]
    return match.innovation > GATE / 5 and bool(np.linalg.norm(rays.mean(axis=0)) > _NARROW)


def _lever(points: np.ndarray) -> float:
    return float(np.mean(points[:, RANGE]))


@kernel
def _learn_noise(noise: np.ndarray, points: np.ndarray, hits: np.ndarray, errors: np.ndarray, size: float) -> float:
    """Nudges the noise at each range until half of the errors there are within their median. Returns by what share
    the returns beyond their planes outnumber those short of them."""
    counts, excess, beyond, some = np.zeros(NOISE_BINS), np.zeros(NOISE_BINS), 0.0, min(len(points), 512)
    for i in range(some):
        k, counted = noise_bin(points[i, RANGE]), hits[i] >= 0
        counts[k] += counted
        excess[k] += counted * (2 * (abs(errors[i]) > _MEDIAN_ERROR) - 1)
        beyond += np.sign(errors[i]) / some
    for k in range(NOISE_BINS):
        nudged = noise[k] * (1 + 2 * _LEARNING * excess[k] / (counts[k] + NOISE_BINS))
        noise[k] = min(max(nudged, size * _LEARNING / 2), size)
    return beyond
