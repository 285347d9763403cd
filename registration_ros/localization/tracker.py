"""Follows one pose from scan to scan."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.fitting.observability import AXES
from registration_ros.fitting.plane_model import NOISE_BINS, RANGE, noise_bin
from registration_ros.fitting.surface_icp import Fit, align, loose_prior, usual_noise
from registration_ros.geometry.se3 import compose, from_xyz_rpy, invert, log, to_xyz_rpy
from registration_ros.geometry.surface import Surface
from registration_ros.jit import kernel
from registration_ros.localization.integrity import Integrity
from registration_ros.localization.motion import SURPRISE, Motion, Prediction, in_map_axes, surprise
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.scan import Scan
from registration_ros.localization.traffic import Traffic

_HARDEST_ACCELERATION = 6.0  # m/s² and rad/s², for anything on wheels
_MOMENTUM_LASTS = 0.5  # seconds, after which even slipping wheels are the better guess
_LONG_GAP = 0.55  # seconds: enough to move a vehicle unseen
_HEADING_LEVER = 6.0  # metres ahead, where an error in heading must stay within max_deviation too
_COVER = 20  # cells from the sensor


class Fix(NamedTuple):
    fit: Fit
    covariance: np.ndarray  # 6 x 6, in the map's axes
    deviation: float
    twist: np.ndarray
    misfit: float
    objection: str  # why the pose cannot be believed any more; empty if it can


class Tracker:
    def __init__(
        self, world: PriorMap | Surface, settings: Settings, scan: Scan, guess: np.ndarray, information: np.ndarray
    ) -> None:
        """`information` is what is known of the guess, 6 x 6 in the base frame."""
        self.settings, self._integrity = settings, Integrity(world, scan.flat)
        surface = self.surface
        self._planar, self._traffic = surface.flat or scan.flat, Traffic(surface.size)
        self._noise, self._slipping, self._long_gap = usual_noise(surface), False, False
        points, prior = self._sample(scan), loose_prior(surface, self._planar or settings.planar)
        if settings.planar and guess[2, 2] > 0.99:  # stand level, at the height that the search found
            x, y, z, _, _, yaw = to_xyz_rpy(guess)
            guess = from_xyz_rpy([x, y, z, 0, 0, yaw])
        information = information + np.linalg.inv(prior.covariance[:6, :6])
        prior.covariance[:6, :6] = np.linalg.inv(information)
        fit = align(surface, points, guess, 0.0, prior, self._noise)
        covariance = np.linalg.inv(information + fit.information)
        self.motion = Motion(scan, fit.T_target_source, covariance, 50 * surface.size)
        self.fix = self._fix(fit, self._integrity.objection(points, fit, 0.0, False))

    @property
    def surface(self) -> Surface:
        return self._integrity.surface

    @property
    def doubt(self) -> str:
        """Why the pose needs confirming though nothing speaks against it, if it does."""
        fix, limit = self.fix, self.settings.max_deviation
        if fix.deviation > limit:
            return f"too long without a fix: the position may be {fix.deviation:.2f} m off"
        if 4 * fix.covariance[5, 5] > (limit / _HEADING_LEVER) ** 2:
            return f"too long without a fix: the heading may be {2 * math.sqrt(fix.covariance[5, 5]):.2f} rad off"
        # With anything less than a near-perfect fit, only a search can show that this is still the same aisle.
        unsure = self._long_gap and fix.misfit > (0.1 if self._integrity.walls is not None else 0.25)
        return "the pose must be confirmed after a gap in the scans" if unsure else ""

    def grow(self, surface: Surface) -> None:
        """Go on against a local map that has just taken a scan in."""
        self._integrity.grow(surface)

    def step(self, scan: Scan, after_gap: bool) -> Fix | None:
        """None, and nothing changes, if all that the sensor sees is its own cover."""
        motion, size, planar = self.motion, self.surface.size, self._planar or self.settings.planar
        points, seconds = self._sample(scan), motion.seconds_to(scan)
        wheels = motion.by_wheels(scan, planar)
        use_wheels = wheels is not None and seconds > _MOMENTUM_LASTS
        guess = wheels if wheels and (use_wheels or not self._slipping) else motion.by_momentum(scan, planar)
        fit = self._align(points, guess, size)
        if fit.fitness < 0.05 and points[:, RANGE].max() < _COVER * size:
            return None
        failed, self._long_gap = _failed(guess, fit), after_gap and seconds > _LONG_GAP
        if failed or fit.fitness < 0.85 * self.fix.fit.fitness:
            # Slipping wheels spoil both the guess and the deskew, so try again without them, and look farther.
            again = guess if use_wheels else motion.by_momentum(scan, planar)
            refit = self._align(points, again, 4 * size if wheels else 16 * size)
            if refit.fitness > fit.fitness + (-0.01 if failed else 0.05):
                guess, fit = again, refit
        may_be_dragged = self._integrity.walls is None and not self._slipping
        if wheels and may_be_dragged and (held := self._traffic.without_drag(motion, scan, wheels, fit)):
            guess, fit, failed = wheels, held, False
        self._slipping = wheels is not None and (failed if guess is wheels else _failed(wheels, fit))
        jolted = after_gap or failed or self._slipping or guess.spread > 4 * size
        objection = self._integrity.objection(points, fit, seconds, jolted)
        if self._integrity.off_map:  # the few points that lie on the map may do so by chance
            guess, self._slipping = wheels or guess, False
            fit = _without_evidence(fit, guess)
        elif self._slipping and motion.twist_known:
            objection = objection or self._leap(fit, seconds)
        motion.accept(scan, guess, fit)
        _learn_noise(self._noise, points, fit.hits, fit.errors, size)
        self.fix = self._fix(fit, objection)
        return self.fix

    def _sample(self, scan: Scan) -> np.ndarray:
        """A growing map is rough and has holes, so it takes more points to fit it as well."""
        return scan.points[: self.settings.max_points * (1 if self._integrity.walls is not None else 3)]

    def _align(self, points: np.ndarray, guess: Prediction, reach: float) -> Fit:
        reach = min(max(reach, guess.spread), 16 * self.surface.size)
        return align(self.surface, points, guess.T_map_base, reach, guess.prior, self._noise)

    def _leap(self, fit: Fit, seconds: float) -> str:
        """Wheels may slip, but momentum does not: a pose that neither explains is of a vehicle that was moved."""
        miss = log(compose(invert(self.motion.T_map_base), fit.T_target_source)) - self.motion.twist * seconds
        limit = _HARDEST_ACCELERATION * seconds * (seconds + 0.1) / 2
        if math.hypot(*miss[:2]) > limit + self.fix.deviation + self.surface.size / 2 or abs(miss[5]) > limit + 0.02:
            return "the pose leapt, and neither the wheels nor the last speed explain it"
        return ""

    def _fix(self, fit: Fit, objection: str) -> Fix:
        covariance, deviation = in_map_axes(fit.T_target_source, self.motion.covariance, fit.bias)
        if not math.isfinite(deviation):
            objection = "the fit broke down"
        return Fix(fit, covariance, deviation, self.motion.twist, self._integrity.misfit, objection)


def _failed(prediction: Prediction, fit: Fit) -> bool:
    return surprise(prediction.T_map_base, prediction.covariance, fit.T_target_source) > SURPRISE


def _without_evidence(fit: Fit, guess: Prediction) -> Fit:
    nothing, T, velocity = np.zeros((6, 6)), guess.T_map_base, guess.prior.velocity
    fit = fit._replace(T_target_source=T, velocity=velocity, information=nothing, bias=nothing)
    return fit._replace(unfixed=np.eye(6), weak=AXES)


@kernel
def _learn_noise(noise: np.ndarray, points: np.ndarray, hits: np.ndarray, errors: np.ndarray, size: float) -> None:
    """Nudge the noise at each range until half of the errors there are within the median of a normal distribution."""
    counts, excess = np.zeros(NOISE_BINS), np.zeros(NOISE_BINS)
    for i in range(min(len(points), 512)):
        k, counted = noise_bin(points[i, RANGE]), hits[i] >= 0
        counts[k] += counted
        excess[k] += counted * (2 * (errors[i] > 0.55) - 1)
    for k in range(NOISE_BINS):
        noise[k] = min(max(noise[k] * (1 + 0.3 * excess[k] / (counts[k] + 20)), 0.05 * size), size)
