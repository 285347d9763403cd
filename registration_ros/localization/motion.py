"""Where the vehicle should be at the next scan, and how surely: a Kalman filter over the pose and the wheels' errors.

The state is the pose's error in the base frame, then the wheels' scale error, their turn error, and their veer per
metre. The wheels' errors are learned wherever the scene fixes the pose, and carry the pose where it does not.
Predictors only propose, and none of them changes anything.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.fitting.observability import YAW, X, Y, Z
from registration_ros.fitting.surface_icp import Fit, Prior
from registration_ros.geometry.se3 import between, compose, exp, log
from registration_ros.geometry.small_matrices import congruent, corner, inverse
from registration_ros.jit import inner, kernel, whole
from registration_ros.localization.inertial import GYRO_NOISE
from registration_ros.localization.scan import FASTEST, Scan

GATE = 50.0  # squared deviations past which a prediction has failed
WHEELS, MOMENTUM, GYRO, SCANS = "odometry", "momentum", "the IMU", "the last scans"  # the predictors
SCALE, TURN, VEER = range(6, 9)  # rows of the state
_WHEEL_DOUBT = np.array([0.03, 0.05, 0.01]) ** 2  # of the three errors, before anything is learned
_WHEELS_CHANGE = 1e5  # metres, in which loads and floors make those errors anew
_LEAST_NOISE = 0.003  # metres and radians that a metre or a radian of any odometry adds, at random
_SCAN_DRIFT = np.array([0.01] * 3 + [0.001] * 3) ** 2  # that a metre adds to a pose carried by the last scans
_USUAL_ACCELERATION, _HARDEST_ACCELERATION = 1.5, 3.5  # m/s² and rad/s²
_UNKNOWN_SPEED = np.array([FASTEST / 5, 1, 1, 1, 1, 1]) ** 2
_LEARNING = 0.05  # the share of a running mean that one scan makes up
_CORRELATION = 5.0  # an error that a region shares comes back in so many scans, so it must not count as new in each
_AGILITY = (_USUAL_ACCELERATION / 2) ** 2 * np.array([1, 1, *[_LEARNING] * 3, 1])  # a sensor that sways more teaches so
_CHECKING = np.array([1, 1, 0, 0, 0, 1]) * 3**2
_POSE_VARIANCES = slice(0, 6 * 13, 13)  # of a prior's covariance, laid flat
_NO_SLOPES = np.zeros((6, 3))


class Prediction(NamedTuple):
    T_map_base: np.ndarray
    covariance: np.ndarray  # 9 x 9
    prior: Prior
    noise: np.ndarray  # the variances that this step adds
    spread: float  # how far off it may leave a point, in metres
    source: str  # the predictor
    seconds: float

    def innovation(self, T_map_base: np.ndarray, metres: float = 0.0, radians: float = 0.0) -> float:
        """Squared deviations, with the prediction made so much vaguer."""
        return _innovation(self.T_map_base, self.covariance, T_map_base, metres, radians)


class Motion(NamedTuple):
    scan: Scan
    T_map_base: np.ndarray
    covariance: np.ndarray
    lever: float  # a typical range
    twist: np.ndarray
    twist_seconds: float = 0.0  # that it is a mean over; 0 while it is unknown
    wheel_errors: np.ndarray = np.zeros(3)
    # Running squares of each predictor's misses per second, so that rough floors and poor wheels need no setting.
    wheel_misses: np.ndarray = np.full(6, _LEAST_NOISE**2 / _LEARNING)
    momentum_misses: np.ndarray = np.zeros(6)
    correlation: float = _CORRELATION
    coasted: float = 0.0  # seconds since the wheels or the scene last fixed the velocity
    slipped: float = 0.0  # metres that the wheels may have gained, where the scene could not tell

    @classmethod
    def at(cls, scan: Scan, T_map_base: np.ndarray, covariance: np.ndarray, lever: float) -> Motion:
        state = np.diag([0.0] * len(covariance) + list(_WHEEL_DOUBT))
        state[:6, :6] = covariance
        return cls(scan, T_map_base, state, lever, scan.deskewed_by)

    def at_speed_of(self, other: Motion) -> Motion:
        """With what another filter knows of the speed and of the predictors."""
        learned = "twist", "twist_seconds", "wheel_errors", "wheel_misses", "momentum_misses"
        return self._replace(**{name: getattr(other, name) for name in learned})

    def seconds_to(self, scan: Scan) -> float:
        return max((scan.stamp_ns - self.scan.stamp_ns) / 1e9, _LEAST_NOISE)

    def by_wheels(self, scan: Scan, planar: bool, checked: bool) -> Prediction | None:
        """If `checked`, they hold a fit less where momentum differs. A local map would follow a drag."""
        before, now, seconds = self.scan.T_odom_base, scan.T_odom_base, self.seconds_to(scan)
        if before is None or now is None or scan.odometry_source != self.scan.odometry_source:
            return None
        step, slopes, noise, velocity = _roll(
            before, now, self.wheel_errors, self.wheel_misses, scan.deskewed_by, seconds
        )
        if math.hypot(step[X], step[Y]) > FASTEST * seconds:
            return None
        velocity[YAW] *= scan.turned is None  # or else the IMU's turn has been taken out, not the wheels'
        guess = self._predict(step, slopes, noise, velocity, seconds, planar, WHEELS)
        if checked and self.twist_seconds:
            guess.prior.covariance.ravel()[_POSE_VARIANCES] += _CHECKING * (step - self.twist * seconds) ** 2
        return guess

    def by_momentum(self, scan: Scan, planar: bool, gyro: bool = False) -> Prediction:
        """With `gyro`, the turn is the IMU's."""
        # An unseen acceleration adds up with the square of the time, not as a random walk.
        seconds, coasted = self.seconds_to(scan), self.coasted + self.twist_seconds / 2  # the twist lags
        unseen = _AGILITY * ((coasted + seconds) ** 4 - coasted**4)
        noise = unseen + (self.momentum_misses * seconds if self.twist_seconds else _UNKNOWN_SPEED * seconds**2)
        step, velocity = self.twist * seconds, self.twist - scan.deskewed_by
        if gyro and scan.turned is not None:
            step[:3] += np.cross(scan.turned - step[3:], step[:3]) / 2
            step[3:], velocity[3:], noise[3:] = scan.turned, 0, (GYRO_NOISE * (seconds + np.abs(scan.turned))) ** 2
        guess = self._predict(step, _NO_SLOPES, noise, velocity, seconds, planar, GYRO if gyro else MOMENTUM)
        if not self.twist_seconds:  # then the last scan was not deskewed either
            guess.prior.covariance[6:, 6:] = np.eye(6) * _LEAST_NOISE**2
        return guess

    def by_scans(self, scan: Scan, planar: bool, step: np.ndarray, guess: Prediction, fit: Fit) -> Prediction:
        """From the step that a fit to the last scans found, which began with `guess`."""
        noise = _SCAN_DRIFT * (math.hypot(*step) + _LEAST_NOISE) + np.abs(fit.unfixed.diagonal()) * guess.noise
        # The local map holds a small error of one fit from adding to the next. It takes a large one in.
        error = np.linalg.inv(fit.information + np.diag(1 / guess.noise)).diagonal()
        noise += error**2 / (error + _SCAN_DRIFT / _LEARNING)
        return self._predict(step, _NO_SLOPES, noise, fit.velocity, self.seconds_to(scan), planar, SCANS)

    def _predict(
        self,
        step: np.ndarray,
        slopes: np.ndarray,
        noise: np.ndarray,
        velocity: np.ndarray,
        seconds: float,
        planar: bool,
        source: str,
    ) -> Prediction:
        T, covariance, belief, spread = _propagate(
            self.T_map_base, self.covariance, step, slopes, noise, seconds, planar, self.lever
        )
        return Prediction(
            T, covariance, Prior(belief, velocity, planar, self.correlation), noise, spread, source, seconds
        )

    def corrected(self, scan: Scan, wheels: Prediction | None, guess: Prediction, fit: Fit) -> Motion:
        """After a fit that began with `guess`. The wheels' noise is learned even while they are not believed."""
        seconds, T, learning = self.seconds_to(scan), fit.T_target_source, bool(self.twist_seconds) and not fit.weak
        wheel_misses, twist_seconds, slipped = self.wheel_misses, self.twist_seconds / 2 + seconds, 0.0
        if wheels and learning:
            wheel_misses = _learned(wheel_misses, between(wheels.T_map_base, T), wheels.noise, seconds)
        covariance, errors = _correct(
            guess.T_map_base, guess.covariance, T, fit.information, fit.unfixed, self.wheel_errors
        )
        twist, momentum_misses, gain = _speed(
            self.T_map_base, T, self.twist, self.momentum_misses, seconds, twist_seconds, learning
        )
        # A wheel that changes speed faster than a vehicle can is slipping. Where the scene cannot tell, all the way
        # that it gains on the earlier speed is in doubt.
        unseen = guess is wheels and "x" in fit.weak and self.twist_seconds
        if unseen and abs(gain) > _HARDEST_ACCELERATION * twist_seconds + math.sqrt(GATE * guess.noise[X]) / seconds:
            slipped, twist[X] = self.slipped + abs(gain) * seconds, self.twist[X]
            covariance[X, X] += slipped**2 - self.slipped**2
        correlation = _CORRELATION * min(max(fit.correlation / 2, 1 / 2), _CORRELATION)
        correlation = self.correlation + _LEARNING * (correlation - self.correlation)
        coasted = self.coasted + seconds if fit.weak and guess.source in (MOMENTUM, GYRO) else 0.0
        if coasted:  # a sway does not go on unseen, and a speed that no fit has shown is still unknown
            twist[Z:YAW] *= 1 - np.clip(fit.unfixed.diagonal()[Z:YAW], 0, 1)
            twist_seconds *= bool(self.twist_seconds or not {"x", "y"} & {*fit.weak})
        learned = errors, wheel_misses, momentum_misses, correlation
        return Motion(scan, T, covariance, self.lever, twist, twist_seconds, *learned, coasted, slipped)


@kernel
def level_covariance(covariance: np.ndarray, metres: float, radians: float) -> np.ndarray:
    """Of x, y and yaw, widened by so much. The other axes merely sway."""
    level = np.zeros((3, 3))
    for i in range(3):
        for j in range(3):
            level[i, j] = covariance[i if i < 2 else YAW, j if j < 2 else YAW]
        level[i, i] += (metres if i < 2 else radians) ** 2
    return level


@kernel
def _innovation(T_predicted: np.ndarray, covariance: np.ndarray, T: np.ndarray, metres: float, radians: float) -> float:
    """The squared Mahalanobis distance of a pose from a prediction, by its `level_covariance`."""
    miss, stiffness, total = between(T_predicted, T), inverse(level_covariance(covariance, metres, radians)), 0.0
    miss[2] = miss[YAW]
    for i in range(3):
        for j in range(3):
            total += miss[i] * stiffness[i, j] * miss[j]
    return total


@kernel
def in_map_axes(
    T_map_base: np.ndarray, covariance: np.ndarray, bias: np.ndarray, more: tuple[float, ...]
) -> tuple[np.ndarray, float]:
    """The pose's 6 x 6 covariance, and the long half-axis of its 95 % horizontal ellipse. `more` are variances."""
    turn, C = np.zeros((6, 6)), corner(covariance, whole(0), whole(6))
    for i in range(6):
        for j in range(6):
            C[i, j] += bias[i, j] + more[i] * (i == j)
    for i in range(3):
        for j in range(3):
            turn[i, j] = turn[3 + i, 3 + j] = T_map_base[i, j]
    C = congruent(turn, C)
    longest = (C[0, 0] + C[1, 1]) / 2 + math.hypot((C[0, 0] - C[1, 1]) / 2, C[0, 1])
    return C, math.sqrt(5.991 * longest)


@kernel
def _roll(
    T_odom_before: np.ndarray,
    T_odom_now: np.ndarray,
    errors: np.ndarray,
    misses: np.ndarray,
    deskewed_by: np.ndarray,
    seconds: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The corrected step, its slopes by the wheels' errors, its noise, and the velocity that deskewing missed."""
    step, slopes = between(T_odom_before, T_odom_now), np.zeros((6, 3))
    noise, velocity = np.zeros(6), np.zeros(6)
    turning = step[YAW] ** 2 > _WHEEL_DOUBT[1] * seconds**2  # a slower turn is noise, and would pass for a turn error
    slopes[X, 0], slopes[Y, 0], slopes[YAW, 1], slopes[YAW, 2] = step[X], step[Y], step[YAW] * turning, step[X]
    slopes[Y, 2] = step[X] ** 2 / 2
    velocity[X], velocity[Y] = errors[0] * deskewed_by[X], errors[0] * deskewed_by[Y]
    velocity[YAW] = errors[1] * deskewed_by[YAW] + errors[2] * deskewed_by[X]
    metres = math.hypot(step[X], step[Y])
    least = _LEAST_NOISE**2 * (metres + abs(step[YAW]) + _LEARNING * seconds)
    for k in range(6):
        step[k] += slopes[k, 0] * errors[0] + slopes[k, 1] * errors[1] + slopes[k, 2] * errors[2]
        noise[k] = max(misses[k] * seconds, least)
    noise[1], noise[2] = noise[1] + noise[5] * metres**2 / 2, noise[2] + noise[4] * metres**2 / 2
    return step, slopes, noise, velocity


@kernel
def _propagate(
    T: np.ndarray,
    covariance: np.ndarray,
    step: np.ndarray,
    slopes: np.ndarray,
    noise: np.ndarray,
    seconds: float,
    planar: bool,
    lever: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    step = step.copy()
    if planar:
        step[2] = step[3] = step[4] = 0.0
    move, F = exp(step), np.zeros((9, 9))
    for i in range(3):
        F[6 + i, 6 + i] = 1.0
        for j in range(3):
            F[i, j] = F[3 + i, 3 + j] = move[j, i]
            F[i, 3 + j] = move[(j + 2) % 3, i] * step[(j + 1) % 3] - move[(j + 1) % 3, i] * step[(j + 2) % 3]
            F[i, 6 + j], F[3 + i, 6 + j] = slopes[i, j], slopes[3 + i, j]
    P, belief, spread = congruent(F, covariance), np.zeros((12, 12)), 0.0
    for k in range(3):
        P[6 + k, 6 + k] += _WHEEL_DOUBT[k] * math.hypot(step[X], step[Y]) / _WHEELS_CHANGE
    for i in range(6):
        P[i, i] += noise[i]
        belief[6 + i, 6 + i] = min(noise[i] * (2 / seconds) ** 2, 1 / 2)  # or a fit could bend a scan to anything
        spread += P[i, i] * (lever * lever if i > 2 else 1.0) * (not planar or i < 2 or i == YAW)
        for j in range(6):
            belief[i, j] = P[i, j]
    # Through a quaternion, so that rounding cannot build up into a skewed rotation.
    return exp(log(compose(T, move))), P, belief, math.sqrt(spread)


@kernel
def _learned(misses: np.ndarray, miss: np.ndarray, expected: np.ndarray, seconds: float) -> np.ndarray:
    """One miss teaches only so much, since it may be a slip."""
    learned = np.empty(6)
    for i in range(6):
        learned[i] = misses[i] + _LEARNING * (min(miss[i] ** 2, expected[i] / _LEARNING) / seconds - misses[i])
    return learned


@kernel
def _speed(
    T_before: np.ndarray,
    T: np.ndarray,
    twist: np.ndarray,
    misses: np.ndarray,
    seconds: float,
    over: float,
    learning: bool,
) -> tuple[np.ndarray, np.ndarray, float]:
    """The new twist and misses, and the forward speed gained. Stamps jitter, so the speed is a mean `over` a few
    scans. A turn begins too suddenly for that."""
    new, miss, expected = between(T_before, T), np.empty(6), np.empty(6)
    for k in range(6):
        miss[k], expected[k] = (
            new[k] - twist[k] * seconds,
            misses[k] * seconds + (_USUAL_ACCELERATION / 2) ** 2 * seconds**4,
        )
        new[k] = twist[k] + miss[k] / (seconds if k > 2 else over)
    return new, _learned(misses, miss, expected, seconds) if learning else misses, miss[X] / seconds


@inner
def _narrowed(P: np.ndarray, information: np.ndarray, unfixed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance once the pose is measured, and the share of a pose correction that each state takes."""
    before = corner(P, whole(0), whole(6))
    stiffness, gain = inverse(before), np.zeros((9, 6))
    for i in range(9):
        for j in range(6):
            for k in range(6):
                gain[i, j] += P[i, k] * stiffness[k, j]
    for i in range(6):
        for j in range(6):
            stiffness[i, j] += information[i, j]
    after, explained = congruent(gain, inverse(stiffness)), congruent(gain, before)
    for i in range(6, 9):
        for j in range(6, 9):
            after[i, j] += P[i, j] - explained[i, j]
    # A weak direction is never known exactly, so the others seem to tell a little about it in each scan. Down a
    # corridor that would add up to a false certainty. It is left as it was, with the wheel errors that act along it.
    spared, gained = np.zeros((9, 9)), np.zeros((9, 9))
    spared[SCALE, SCALE] = unfixed[X, X] + unfixed[Y, Y] > _LEARNING
    spared[TURN, TURN] = spared[VEER, VEER] = unfixed[YAW, YAW] > _LEARNING
    for i in range(9):
        for j in range(9):
            gained[i, j] = P[i, j] - after[i, j]
            if j < SCALE:
                spared[i, j] = unfixed[i, j] if i < SCALE and unfixed[j, j] > _LEARNING else 0.0
                gain[i, j] *= i < SCALE or not spared[i, i]
    gained = congruent(spared, gained)
    for i in range(9):
        for j in range(9):
            after[i, j] += gained[i, j]
    return after, gain


@kernel
def _correct(
    T_predicted: np.ndarray,
    covariance: np.ndarray,
    T_fitted: np.ndarray,
    information: np.ndarray,
    unfixed: np.ndarray,
    errors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The new covariance and wheel errors."""
    miss, P, errors = between(T_predicted, T_fitted), covariance.copy(), errors.copy()
    failed = _innovation(T_predicted, covariance, T_fitted, 0.0, 0.0) > GATE
    for i in range(6):
        for j in range(6):
            P[i, j] += failed * miss[i] * miss[j]
    P, gain = _narrowed(P, information, unfixed)
    for k in range(6):
        for i in range(3):
            errors[i] += (not failed) * gain[6 + i, k] * miss[k]
    return P, errors
