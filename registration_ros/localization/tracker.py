"""Follows one pose through one map, from scan to scan."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.fitting.field import TILE
from registration_ros.fitting.likelihood import Evidence, Regions, assess, traced
from registration_ros.fitting.observability import YAW
from registration_ros.fitting.plane_model import NOISE_BINS, RANGE, SENSOR, TIME, noise_bin
from registration_ros.fitting.surface_icp import Fit, align, loose_prior, mean_range, usual_noise
from registration_ros.fitting.window import Window
from registration_ros.geometry import se3
from registration_ros.jit import kernel
from registration_ros.localization.continuity import Continuity
from registration_ros.localization.matching import BY_CHANCE, Match, Matcher, World
from registration_ros.localization.motion import GATE, SCANS, Motion, Prediction, in_map_axes
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.scan import Scan

CERTAIN = 7.0  # log odds: a thousand to one
LEARNING = 0.1  # the share of a running mean that one scan makes up
_LOOK_EVERY = 0.5  # seconds
_SWEEP = 0.1  # seconds that a cloud with no point times may have taken
_SAG = 0.85  # of the usual share on the map
_NARROW = 0.72  # length of the mean ray, which is 0.64 over a half turn
_NEARBY = 8.0  # metres of mean range
_CRISP, _UNSEEN_BEND = 0.01, 0.035  # metres: of error that any map shows, and the most that a fit is taken to hide
_MEDIAN_ERROR = 0.55  # deviations


class Step(NamedTuple):
    """What came of one scan."""

    scan: Scan
    guess: Prediction | None  # that the fit began with; None for the first scan
    evidence: Evidence
    motion: np.ndarray  # since the last step, as `se3.between` has it
    surprise: float  # the log odds that the pose is wrong; if they are CERTAIN, the tracker has not taken it

    @property
    def fit(self) -> Fit:
        return self.evidence.fit


class Tracker:
    def __init__(
        self,
        world: World,
        settings: Settings,
        scan: Scan,
        guess: np.ndarray,
        information: np.ndarray,
        velocity: np.ndarray,
    ) -> None:
        """`information` is what is known of the guess, 6 x 6 in the base frame. `velocity` is left in the scan."""
        self.world, self.settings, surface = world, settings, world.surface
        self._flat, self._noise, self._depth = surface.flat or scan.flat, usual_noise(surface), 0.0
        points, prior = self._sample(scan), loose_prior(surface, self._flat or settings.planar)
        if settings.planar and guess[2, 2] > math.cos(LEARNING):  # stand level, at the height that the search found
            x, y, z, _, _, yaw = se3.to_xyz_rpy(guess)
            guess = se3.from_xyz_rpy([x, y, z, 0, 0, yaw])
        information = information + np.linalg.inv(prior.covariance[:6, :6])
        prior.covariance[:6, :6] = np.linalg.inv(information)
        fit = align(surface, points, guess, 0.0, prior._replace(velocity=velocity), self._noise)
        if fit.weak:
            window = Window.around(world.field_near(guess[:3, 3]), points, fit.T_target_source, fit.velocity, 0.0, 0.0)
            fit = window.firmed(fit, prior.covariance[:6, :6])
        evidence = assess(surface, world.walls, world.extent, Regions.of(points, surface), fit)
        self.motion = Motion.at(
            scan, fit.T_target_source, np.linalg.inv(information + fit.information), mean_range(points)
        )
        self.last = Step(scan, None, evidence, np.zeros(6), 0.0)
        self.matcher: Matcher | None = None  # of the last step
        self._narrow = _is_narrow(points)
        self._continuity = Continuity(surface, world.growing, evidence)
        self._share, self._map_error, self._pull = evidence.share, evidence.map_error, _SAG
        self._looked_ns, self._credit, self._wheels_failed = scan.stamp_ns, 0.0, False
        self.deviation = self.uncertainty()[1]

    def step(self, scan: Scan, periods: float, carried: Step | None = None) -> Step:
        """`periods` have passed since the sensor's last scan. `carried` is this scan's step through a local map."""
        wheels, guess = self._predict(scan, carried)
        matcher, local = self._fit(self._matcher(scan, guess), scan, None if wheels else carried)
        matcher, match = self._choose(matcher, local, wheels, scan)
        step = self._judge(matcher, match, scan, periods)
        if step.surprise >= CERTAIN and match is not local and local.evidence.share > 1 / 2:
            step = self._judge(matcher, local, scan, periods)  # continuity outweighs a look-alike
        if step.surprise < CERTAIN:
            self._accept(step, matcher, wheels)
        return step

    def _predict(self, scan: Scan, carried: Step | None) -> tuple[Prediction | None, Prediction]:
        """By the wheels, and by the predictor that has lately been the best."""
        motion, planar = self.motion, self._flat or self.settings.planar
        wheels = motion.by_wheels(scan, planar, self.world.growing and not self._narrow)
        if carried and carried.guess and not (wheels and self._narrow):
            return wheels, motion.by_scans(scan, planar, carried.motion, carried.guess, carried.fit)
        if wheels and not (self._wheels_failed and motion.seconds_to(scan) < _LOOK_EVERY):
            return wheels, wheels
        return wheels, motion.by_momentum(scan, planar, scan.turned is not None)

    def _matcher(self, scan: Scan, guess: Prediction) -> Matcher:
        world, points, lever = self.world, self._sample(scan), self.motion.lever
        ahead = world.growing and math.dist(self.motion.T_map_base[:3, 3], guess.T_map_base[:3, 3])
        toll = min(ahead / (LEARNING * lever), 1) / lever  # at rest there is no new ground to be spared
        regions = Regions.of(points, world.surface)
        return Matcher(world, points, regions, [guess], lever, self._noise, self._depth, toll, self._pull < 1 / 2)

    def _fit(self, matcher: Matcher, scan: Scan, carried: Step | None) -> tuple[Matcher, Match]:
        """Where this map fixes the pose better than the last scans do, they would only mislead: momentum serves."""
        match = matcher.fit(guess := matcher.guesses[0])
        if carried and carried.guess and self.motion.twist_seconds and _grip(match.evidence.fit) > _grip(carried.fit):
            other = matcher.fit(self.motion.by_momentum(scan, guess.prior.planar, scan.turned is not None))
            if not other.evidence.fit.weak:
                return matcher._replace(guesses=[other.guess]), other
        return matcher, match

    def _is_suspect(self, match: Match, scan: Scan) -> bool:
        """Whether the score sags, the prediction was vague or failed, or momentum disagrees."""
        motion, guess, near = self.motion, match.guess, 2 * self.world.surface.size
        x, y, *_, yaw = (
            se3.between(motion.T_map_base, match.T_map_base) - motion.twist * motion.seconds_to(scan)
        ).tolist()
        failed = guess.spread > near or guess.innovation(match.T_map_base) > GATE
        return failed or match.evidence.share < _SAG * self._share or math.hypot(x, y, yaw * motion.lever / 2) > near

    def _choose(self, matcher: Matcher, match: Match, wheels: Prediction | None, scan: Scan) -> tuple[Matcher, Match]:
        """The local fit stands unless there is cause to look around: among the predictors, the poses near them, and
        no fit at all."""
        guess, suspect = match.guess, self._is_suspect(match, scan)
        suspect |= guess.source == SCANS and match.evidence.share < 1 / 2 and match.evidence.on < 2 * CERTAIN
        if suspect or match.evidence.fit.weak or self._credit or scan.stamp_ns - self._looked_ns > _LOOK_EVERY * 1e9:
            gyros = {False, scan.turned is not None}
            others = [wheels, *(self.motion.by_momentum(scan, guess.prior.planar, gyro) for gyro in gyros)]
            others = [one for one in others if one and one.source != guess.source]
            matcher = matcher._replace(guesses=[guess, *filter(None, others)])
            (match, self._credit), self._looked_ns = matcher.look_around(match, suspect, self._credit), scan.stamp_ns
            if wheels is None and self.last.guess is None and not self.world.growing:
                match = matcher.comb(match)
            if matcher.is_chance(match, CERTAIN / 2):
                return matcher, matcher.unfitted(guess)
            if guess.source == SCANS and suspect and match.evidence.cover < 1 / 2:  # so little may fit by chance
                return matcher, matcher.better(matcher.unfitted(guess), match)
        if wheels and self._narrow and self.world.growing and self._is_dragged(match, wheels, scan):
            return matcher, matcher.unfitted(wheels)
        if wheels and self.world.growing:
            rolled = math.dist(self.motion.T_map_base[:3, 3], wheels.T_map_base[:3, 3])
            return matcher, matcher.corroborated(match, wheels, rolled)
        return matcher, match

    def _is_dragged(self, match: Match, wheels: Prediction, scan: Scan) -> bool:
        """What moves gets into a local map, and one truck can fill a narrow view. Slip sets the wheels against the
        fit too, but then momentum sides with the fit."""
        momentum = self.motion.by_momentum(scan, wheels.prior.planar)
        here, rolled, coasted, fitted = (one.T_map_base[:3, 3] for one in (self.motion, wheels, momentum, match))
        tolerance = LEARNING * (math.dist(here, rolled) + self.world.surface.size)
        return math.dist(fitted, rolled) > tolerance and 2 * math.dist(fitted, coasted) > math.dist(rolled, coasted)

    def _judge(self, matcher: Matcher, match: Match, scan: Scan, periods: float) -> Step:
        world, evidence = self.world, match.evidence
        motion, untimed = se3.between(self.motion.T_map_base, match.T_map_base), not matcher.points[-1, TIME]
        skew = untimed and _SWEEP * abs(motion[YAW]) / match.guess.seconds
        surprise = self._continuity.surprise(matcher.points, evidence, periods, skew)
        if self._looked_ns == scan.stamp_ns:
            surprise -= matcher.log_prior(match.T_map_base, False)
        if evidence.share < 1 / 2 and not world.growing:  # a truck hides the map, but only a wrong pose sees through it
            surprise += 2 * max(traced(world.surface, world.walls, matcher.points, evidence).beyond - evidence.on, 0)
        return Step(scan, match.guess, evidence, motion, surprise if math.isfinite(sum(motion.tolist())) else math.inf)

    def _accept(self, step: Step, matcher: Matcher, wheels: Prediction | None) -> None:
        fit, size = step.fit, self.world.surface.size
        guess = min(matcher.guesses[0], step.guess or matcher.guesses[0], key=lambda one: one.spread)
        beyond = _learn_noise(self._noise, matcher.points, fit.hits, fit.errors, size)
        self._continuity.accept(step.evidence, self.motion.seconds_to(step.scan))
        self.motion, self.last, self.matcher = self.motion.corrected(step.scan, wheels, guess, fit), step, matcher
        if self._looked_ns == step.scan.stamp_ns:
            if isinstance(self.world, PriorMap) and self.world.thickness > 3 * size:
                far = self.world.far_faces(fit.hits[fit.hits >= 0], fit.T_target_source[:3, 3])
                beyond += CERTAIN * max(far - BY_CHANCE / 4, 0)  # the pose has slid to one side of the walls
            if self.world.surface.is_rough and not self.world.growing and (matcher.foggy or not fit.weak):
                self._pull += (matcher.pull(guess, fit) - self._pull) * 3 * LEARNING
            self._narrow = self._narrow and _is_narrow(matcher.points)
            self.motion = self.motion._replace(lever=(self.motion.lever + mean_range(matcher.points)) / 2)
        contested = guess is not wheels or len(matcher.guesses) > 1
        self._wheels_failed = bool(contested and wheels and wheels.innovation(fit.T_target_source) > GATE)
        self._share += LEARNING * (step.evidence.share - self._share)
        self._map_error = max(step.evidence.map_error, self._map_error * (1 - LEARNING))
        beyond *= step.evidence.share**2  # a poor fit says little of the walls
        self._depth = min(max(self._depth + LEARNING * beyond * size, 0.0), max(self.world.thickness - size, 0.0) / 2)
        self.deviation = self.uncertainty()[1]

    def _sample(self, scan: Scan) -> np.ndarray:
        """A local map is rough and has holes, so it takes more points to fit it as well."""
        return scan.points[: self.settings.max_points * (1 + 3 * self.world.growing)]

    def uncertainty(self, along: float = 0.0, across: float = 0.0, turn: float = 0.0) -> tuple[np.ndarray, float]:
        """The covariance in the map's axes, and the deviation; with these variances added in the base frame."""
        # A fit takes up the part of a map's error that its whole view shares, and the residuals show only the rest.
        unseen = min(6 * max(self._map_error - _CRISP**2, 0.0), _UNSEEN_BEND**2)
        shift = 0.0 if self.world.growing else self._map_error + unseen
        more = shift + along, shift + across, shift, 0.0, 0.0, turn
        return in_map_axes(self.motion.T_map_base, self.motion.covariance, self.last.fit.bias, more)

    def inherit(self, odometer: Tracker, earlier: Tracker | None) -> None:
        """Take over the speed that an odometer has found, and what an earlier tracker learned."""
        moving = odometer.motion if odometer.motion.twist_seconds or earlier is None else earlier.motion
        self.motion = self.motion.at_speed_of(moving)
        if earlier is not None:
            self._noise, self._depth, self._continuity.usual = earlier._noise, earlier._depth, earlier._continuity.usual

    @property
    def tilt(self) -> float:
        """Between the pose's up and the odometry's. A sensor that TF has the wrong way up still fits the map."""
        T_map_base, T_odom_base = self.motion.T_map_base, self.motion.scan.T_odom_base
        up = self.world.field_near(T_map_base[:3, 3]).T_map_grid[:3, 2] @ T_map_base[:3, :3]
        return 0.0 if T_odom_base is None else math.acos(min(max(up @ T_odom_base[2, :3], -1), 1))


def _is_narrow(points: np.ndarray) -> bool:
    """Whether the rays all point much the same way and end nearby, as a camera's do: one truck could take them all."""
    some = points[:: len(points) // TILE**2 + 1]
    mean_ray = np.mean((some[:, :TIME] - some[:, SENSOR:RANGE]) / some[:, RANGE:], axis=0)
    return bool(np.linalg.norm(mean_ray) > _NARROW and mean_range(points) < _NEARBY)


def _grip(fit: Fit) -> float:
    """The information in the level direction that has the least."""
    return 0.0 if fit.weak else float(np.linalg.eigvalsh(fit.information[:2, :2])[0])


@kernel
def _learn_noise(noise: np.ndarray, points: np.ndarray, hits: np.ndarray, errors: np.ndarray, size: float) -> float:
    """Nudges the noise at each range until half of the errors there are within their median. Returns by what share
    the returns beyond their planes outnumber those short of them."""
    counts, excess, beyond, some = np.zeros(NOISE_BINS), np.zeros(NOISE_BINS), 0.0, min(len(points), 2 * TILE**2)
    for i in range(some):
        k, counted = noise_bin(points[i, RANGE]), hits[i] >= 0
        counts[k] += counted
        excess[k] += counted * (2 * (abs(errors[i]) > _MEDIAN_ERROR) - 1)
        beyond += np.sign(errors[i]) / some
    for k in range(NOISE_BINS):
        nudged = noise[k] * (1 + 2 * LEARNING * excess[k] / (counts[k] + NOISE_BINS))
        noise[k] = min(max(nudged, size * LEARNING / 2), size)
    return beyond
