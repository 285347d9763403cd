"""Where the vehicle should be at the next scan, and how surely: a Kalman filter over the pose and the wheels' errors.

The state is the pose's error in the base frame, then the wheels' scale error, their turn error, and their veer per
metre. The wheels' errors are learned wherever the scene fixes the pose, and carry the pose where it does not.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.fitting.surface_icp import Fit, Prior
from registration_ros.geometry.se3 import compose, exp, invert, log
from registration_ros.geometry.small_matrices import congruent, corner, inverse
from registration_ros.jit import inner, kernel, whole
from registration_ros.localization.scan import FASTEST, Scan

SURPRISE = 50.0  # squared deviations past which a prediction has failed
_WHEEL_DOUBT = (0.03**2, 0.05**2, 0.01**2)  # variances of the three errors before anything is learned
_USUAL_ACCELERATION = 1.5  # m/s² and rad/s²
# An error that a region shares comes back in the next scans too, so it must not be counted as new evidence each time.
_LEAST_CORRELATION, _SCANS_IN_VIEW = 2.4, 5.5
_HARDEST_START, _HARDEST_BRAKING = 2.0, 3.5  # m/s²
_UNKNOWN_SPEED = np.array([3.0, 3.0, 0.5, 0.2, 0.2, 1.0])


class Prediction(NamedTuple):
    T_map_base: np.ndarray
    covariance: np.ndarray  # 9 x 9
    prior: Prior
    spread: float  # how far off it may leave a point, in metres
    by_wheels: bool


class Motion:
    def __init__(self, scan: Scan, T_map_base: np.ndarray, covariance: np.ndarray, lever: float) -> None:
        """`lever` is a typical range."""
        self.scan, self.T_map_base, self._lever = scan, T_map_base, lever
        self.covariance = np.diag([0.0] * 6 + list(_WHEEL_DOUBT))
        self.covariance[:6, :6] = covariance
        self.wheel_errors = np.zeros(3)
        self.twist = scan.deskewed_by
        self.twist_known = bool(self.twist.any())
        self._lessons, self._correlation = 2, 4.0
        self._coasting, self._grip_speed, self._spun = False, float(self.twist[0]), 0.0
        self._unseen = 0.0  # seconds since the wheels or the scene last fixed the velocity
        # Running squares of each predictor's misses per second, so that rough floors and poor wheels need no setting.
        self._wheel_misses, self._momentum_misses = np.array([1, 1, 1, 0.2, 0.2, 0.2]) * 1e-3, np.zeros(6)

    @property
    def spinning(self) -> bool:
        """The wheels' speed has just changed faster than a vehicle's can."""
        return self._spun > 0

    def inherit(self, earlier: Motion) -> None:
        """Take over what was learned of the wheels before the pose was lost, a little less surely."""
        self.wheel_errors, self.covariance[6:, 6:] = earlier.wheel_errors, 2 * earlier.covariance[6:, 6:]
        self.covariance[6:, :6] = self.covariance[:6, 6:] = 0

    def by_wheels(self, scan: Scan, planar: bool) -> Prediction | None:
        before, now, seconds = self.scan.T_odom_base, scan.T_odom_base, self.seconds_to(scan)
        if before is None or now is None or scan.odometry_source != self.scan.odometry_source:
            return None
        step, slopes, noise, velocity = _roll(
            before, now, self.wheel_errors, self._wheel_misses, scan.deskewed_by, seconds
        )
        if math.hypot(step[0], step[1]) > FASTEST * seconds:
            return None
        self._doubt_spin(step[0] / seconds, noise, seconds)
        return self._predict(step, slopes, noise, velocity, seconds, planar, True)

    def _doubt_spin(self, speed: float, noise: np.ndarray, seconds: float) -> None:
        """A wheel that changes speed faster than a vehicle can is spinning or locked. Where the scene cannot tell,
        the whole distance that it gains on the earlier speed is in doubt."""
        excess, doubt = abs(speed - self._grip_speed) * seconds, self._spun
        hardest = _HARDEST_START if abs(speed) > abs(self._grip_speed) else _HARDEST_BRAKING
        if self.twist_known and excess > hardest * seconds**2 + 3 * math.sqrt(noise[0]):
            self._spun += excess
            noise[0] += (self._spun**2 - doubt**2) * self._coasting
        else:
            self._grip_speed, self._spun = speed, 0.0

    def by_momentum(self, scan: Scan, planar: bool) -> Prediction:
        seconds = self.seconds_to(scan)
        # An unseen acceleration adds up with the square of the time, not as a random walk.
        unseen = _USUAL_ACCELERATION**2 * ((self._unseen + seconds) ** 4 - self._unseen**4) / 4
        noise = unseen + self._momentum_misses * seconds + (0 if self.twist_known else (_UNKNOWN_SPEED * seconds) ** 2)
        velocity = self.twist - scan.deskewed_by
        return self._predict(self.twist * seconds, np.zeros((6, 3)), noise, velocity, seconds, planar, False)

    def seconds_to(self, scan: Scan) -> float:
        return max((scan.stamp_ns - self.scan.stamp_ns) * 1e-9, 1e-3)

    def _predict(
        self,
        step: np.ndarray,
        slopes: np.ndarray,
        noise: np.ndarray,
        velocity: np.ndarray,
        seconds: float,
        planar: bool,
        by_wheels: bool,
    ) -> Prediction:
        T, covariance, belief, spread = _propagate(
            self.T_map_base, self.covariance, step, slopes, noise, seconds, planar, self._lever
        )
        return Prediction(T, covariance, Prior(belief, velocity, planar, self._correlation), spread, by_wheels)

    def _learning_rate(self, prediction: Prediction, fit: Fit) -> float:
        if fit.weak or not (prediction.by_wheels or self.twist_known):
            return 0.0
        self._lessons += 1
        return max(0.05, 1 / self._lessons)

    def accept(self, scan: Scan, prediction: Prediction, fit: Fit) -> None:
        seconds, misses = self.seconds_to(scan), self._wheel_misses if prediction.by_wheels else self._momentum_misses
        self.covariance, self.twist = _correct(
            self.T_map_base,
            prediction.T_map_base,
            prediction.covariance,
            fit.T_target_source,
            fit.information,
            fit.unfixed,
            self.wheel_errors,
            misses,
            seconds,
            self._learning_rate(prediction, fit),
        )
        correlation = min(max(_LEAST_CORRELATION, _SCANS_IN_VIEW * fit.correlation), 100.0)
        self._correlation += 0.2 * (correlation - self._correlation)
        self._coasting = "x" in fit.weak
        if not self._coasting:
            self._grip_speed, self._spun = float(self.twist[0]), 0.0
        self._unseen = self._unseen + seconds if fit.weak and not prediction.by_wheels else 0.0
        self.scan, self.T_map_base, self.twist_known = scan, fit.T_target_source, True


@kernel
def surprise(T_predicted: np.ndarray, covariance: np.ndarray, T_fitted: np.ndarray) -> float:
    """The squared Mahalanobis distance of a pose from a prediction in x, y and yaw. The other axes merely sway."""
    miss, level, total = log(compose(invert(T_predicted), T_fitted)), np.zeros((3, 3)), 0.0
    miss[2] = miss[5]
    for i in range(3):
        for j in range(3):
            level[i, j] = covariance[i if i < 2 else 5, j if j < 2 else 5]
    stiffness = inverse(level)
    for i in range(3):
        for j in range(3):
            total += miss[i] * stiffness[i, j] * miss[j]
    return total


@kernel
def in_map_axes(T_map_base: np.ndarray, covariance: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, float]:
    """The pose's 6 x 6 covariance, and the long half-axis of its 95 % horizontal ellipse."""
    turn, C = np.zeros((6, 6)), corner(covariance, whole(0), whole(6))
    for i in range(6):
        for j in range(6):
            C[i, j] += bias[i, j]
    for i in range(3):
        for j in range(3):
            turn[i, j] = turn[3 + i, 3 + j] = T_map_base[i, j]
    C = congruent(turn, C)
    longest = (C[0, 0] + C[1, 1]) / 2 + math.sqrt((C[0, 0] - C[1, 1]) ** 2 / 4 + C[0, 1] ** 2)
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
    step, slopes = log(compose(invert(T_odom_before), T_odom_now)), np.zeros((6, 3))
    noise, velocity = np.zeros(6), np.zeros(6)
    turning = abs(step[5]) > 0.05 * seconds  # a slower turn is mostly noise, which would pass for a turn error
    slopes[0, 0], slopes[1, 0], slopes[5, 1], slopes[5, 2] = step[0], step[1], step[5] * turning, step[0]
    slopes[1, 2] = step[0] ** 2 / 2
    velocity[0], velocity[1] = errors[0] * deskewed_by[0], errors[0] * deskewed_by[1]
    velocity[5] = errors[1] * deskewed_by[5] + errors[2] * deskewed_by[0]
    metres, radians = math.sqrt(step[0] ** 2 + step[1] ** 2), abs(step[5])
    for k in range(6):
        step[k] += slopes[k, 0] * errors[0] + slopes[k, 1] * errors[1] + slopes[k, 2] * errors[2]
        least = 0.003**2 * (metres + radians) if k < 3 else 0.002**2 * metres + 0.005**2 * radians
        noise[k] = max(misses[k] * seconds, least + 1e-6 * seconds)
    noise[1], noise[2] = noise[1] + noise[5] * metres**2 / 3, noise[2] + noise[4] * metres**2 / 3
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
    if planar:
        step[2] = step[3] = step[4] = 0.0
    move, F = exp(step), np.zeros((9, 9))
    for i in range(3):
        F[6 + i, 6 + i] = 1.0
        for j in range(3):
            F[i, j] = F[3 + i, 3 + j] = move[j, i]
            a, b = (j + 1) % 3, (j + 2) % 3  # an error in heading becomes one in position
            F[i, 3 + j] = move[b, i] * step[a] - move[a, i] * step[b]
            F[i, 6 + j], F[3 + i, 6 + j] = slopes[i, j], slopes[3 + i, j]
    P, belief, spread = congruent(F, covariance), np.zeros((12, 12)), 0.0
    metres = math.sqrt(step[0] ** 2 + step[1] ** 2)
    for k in range(3):  # loads and floors change, so what was learned fades over kilometres
        P[6 + k, 6 + k] += 1e-5 * metres * (0.03**2 if k < 2 else 0.01**2)
    for i in range(6):
        P[i, i] += noise[i]
        belief[6 + i, 6 + i] = 4 * noise[i] / seconds**2
        spread += P[i, i] * (lever * lever if i > 2 else 1.0) * (not planar or i < 2 or i == 5)
        for j in range(6):
            belief[i, j] = P[i, j]
    # Through a quaternion, so that rounding cannot build up into a skewed rotation.
    return exp(log(compose(T, move))), P, belief, math.sqrt(spread)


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
    spared[6, 6], spared[7, 7] = unfixed[0, 0] + unfixed[1, 1] > 0.15, unfixed[5, 5] > 0.15
    spared[8, 8] = spared[7, 7]
    for i in range(9):
        for j in range(9):
            gained[i, j] = P[i, j] - after[i, j]
            if j < 6:
                spared[i, j] = unfixed[i, j] if i < 6 else 0.0
                gain[i, j] *= i < 6 or not spared[i, i]
    gained = congruent(spared, gained)
    for i in range(9):
        for j in range(9):
            after[i, j] += gained[i, j]
    return after, gain


@kernel
def _correct(
    T_before: np.ndarray,
    T_predicted: np.ndarray,
    covariance: np.ndarray,
    T_fitted: np.ndarray,
    information: np.ndarray,
    unfixed: np.ndarray,
    errors: np.ndarray,
    misses: np.ndarray,
    seconds: float,
    rate: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The new covariance and twist. The wheels' `errors` and the running `misses` change in place."""
    miss, P = log(compose(invert(T_predicted), T_fitted)), covariance.copy()
    failed = surprise(T_predicted, covariance, T_fitted) > SURPRISE
    for i in range(6):
        misses[i] += rate * (min(miss[i] ** 2, 9 * P[i, i]) / seconds - misses[i])
        for j in range(6):
            P[i, j] += failed * miss[i] * miss[j]
    P, gain = _narrowed(P, information, unfixed)
    twist = log(compose(invert(T_before), T_fitted))
    for k in range(6):
        twist[k] /= seconds
        for i in range(3):
            errors[i] += (not failed) * gain[6 + i, k] * miss[k]
    return P, twist
