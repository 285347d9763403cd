"""Holds the scans' motion against the wheels' while driving, to find a sensor that is turned, late or reversed.

Each finding is used at once. Trackers go on in the base frame as TF has it, so a turned sensor changes only the
odometry that goes in and the pose that comes out.
"""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from registration_ros.fitting.observability import YAW, X
from registration_ros.fitting.plane_model import RANGE, SENSOR
from registration_ros.geometry import se3
from registration_ros.localization.faults import Faults
from registration_ros.localization.scan import Scan
from registration_ros.localization.tracker import CERTAIN, Step, Tracker

_SIGMAS = 5.0  # by which a finding must stand out
_STRETCH, _STRETCHES = 0.4, 48  # metres over which one direction of travel is measured, and how many are kept
_LEAST_TURN = math.radians(0.7)  # of a sensor, that is worth a fault
_MOST_SWAY = 0.15  # metres that a sensor which is turned may be displaced too
_SPELL = 0.19  # seconds over which one change of speed is measured
_LEAST_OFFSET, _USUAL_OFFSET = 0.01, 0.1  # seconds
_FORGETTING = 0.002  # a spell
_LEARNING = 0.1


class Calibration:
    def __init__(self, faults: Faults) -> None:
        self.T_base_turned: np.ndarray | None = None  # the base where the scans put it, in the true base
        self.offset_ns = 0  # from a scan's stamp to the odometry of that instant
        self.leads_ns: deque[int] = deque(maxlen=_STRETCHES)  # of the last scans' ends over the odometry, on arrival
        self.rays_reversed = False
        self.changes = 0  # of the three above; odometry from before and after one does not join up
        self._faults, self._direction, self._clock = faults, _Direction(), _Clock()
        self._order_odds = self._sway = self._scatter = self._last_miss = 0.0

    @property
    def stamp_offset_ns(self) -> int:
        """What to add to a pose's stamp. Either clock may be the wrong one, unless scans come before their time."""
        return self.offset_ns if self.offset_ns < 0 < self.offset_ns / 2 + min(self.leads_ns, default=0) else 0

    def doubt(self, twist: np.ndarray) -> np.ndarray:
        """The covariance that a pose gains from the timing and the mount, in the base frame."""
        covariance, late = np.zeros((6, 6)), self._clock.doubt + abs(self.offset_ns - self.stamp_offset_ns) / 2e9
        covariance[0, 0] = covariance[1, 1] = self._sway**2
        covariance[X, X] += min(max(self._scatter, 0) + (late * twist[X]) ** 2, _MOST_SWAY**2 / 2**2)
        covariance[YAW, YAW] = (late * twist[YAW]) ** 2
        return covariance

    def observe(self, before: Scan, step: Step, tracker: Tracker) -> None:
        """The step that the tracker has just taken from the scan `before`."""
        scan = step.scan
        if before.T_odom_base is None or scan.T_odom_base is None or before.odometry_source != scan.odometry_source:
            return self._clock.interrupt()
        if step.fit.weak or step.guess is None:
            return self._clock.interrupt()
        rolled = se3.log(se3.compose(se3.invert(before.T_odom_base), scan.T_odom_base))
        seen, wheels = step.motion.tolist(), rolled.tolist()
        # A stamp that is off makes one step too long and the next too short. Slip does not.
        miss = (seen[X] - wheels[X]) * (step.guess.source == "odometry")
        self._scatter += _LEARNING / 2 * (-miss * self._last_miss - self._scatter)
        self._last_miss = miss
        if self._direction.add(seen, wheels):
            self._turn(scan.points[0, SENSOR:RANGE].astype(float))
        seconds = (scan.stamp_ns - before.stamp_ns) / 1e9
        if shift := self._clock.add(seen, wheels, seconds, self.offset_ns / 1e9):
            self.offset_ns, self.changes = self.offset_ns + round(shift * 1e9), self.changes + 1
            late = f"{abs(self.offset_ns) / 1e6:.0f} ms {'later' if self.offset_ns < 0 else 'earlier'}"
            remedy = "that is allowed for. Check how the two drivers stamp their messages"
            self._faults.hold(
                "time_offset", f"scans are stamped {late} than the odometry of the same instant; {remedy}"
            )
        if scan.flat and self._order_odds > -2 * CERTAIN:
            self._order_odds += tracker.odds_of_reversed_rays()
            if self._order_odds > CERTAIN:
                self.rays_reversed, self._order_odds = not self.rays_reversed, 0.0

    def _turn(self, sensor: np.ndarray) -> None:
        if (found := self._direction.correction()) is None:
            return
        turn = se3.from_xyz_rpy([0, 0, 0, 0, *found])
        turn[:3, 3] = sensor - turn[:3, :3] @ sensor  # about the sensor
        T = se3.invert(turn) if self.T_base_turned is None else self.T_base_turned @ se3.invert(turn)
        self.T_base_turned, self.changes = T, self.changes + 1
        self._clock.interrupt()
        # The direction of travel shows neither a roll nor a shift, which a mount that is turned may have too.
        _, _, _, _, pitch, yaw = se3.to_xyz_rpy(T)
        self._sway = min(math.hypot(pitch, yaw) * (1 + float(np.linalg.norm(sensor))), _MOST_SWAY) / 2
        self._faults.clear("turned_sensor")
        if math.hypot(pitch, yaw) > _LEAST_TURN:
            angles = f"{math.degrees(yaw):+.1f}° in yaw and {math.degrees(pitch):+.1f}° in pitch"
            remedy = "poses are corrected for it. Check its mount, and mend TF"
            self._faults.hold("turned_sensor", f"the sensor is turned by {angles} from what TF says; {remedy}")


class _Direction:
    """The angle between the way that the scans travel and the way that the wheels do."""

    def __init__(self) -> None:
        self._seen, self._rolled, self._turned = [0j, 0.0], 0j, 0.0
        self._angles: deque[tuple[float, float]] = deque(maxlen=_STRETCHES)  # pitch and yaw
        self._forward = 0  # stretches in which the two agree in sign, less those in which they do not

    def add(self, seen: list[float], rolled: list[float]) -> bool:
        """Whether that made up a stretch. Steps are taken at their middle, so that an error in turning cancels."""
        self._seen[0] += complex(*seen[:2]) * np.exp(-0.5j * seen[YAW])
        self._seen[1] += seen[2] - rolled[2] + (seen[X] * seen[4] - rolled[X] * rolled[4]) / 2
        self._rolled += complex(*rolled[:2]) * np.exp(-0.5j * rolled[YAW])
        self._turned += abs(seen[YAW])
        if max(abs(self._rolled), self._turned) < _STRETCH:
            return False
        (level, rise), wheels, straight = self._seen, self._rolled, self._turned < abs(self._rolled) / 2**2
        self._seen, self._rolled, self._turned = [0j, 0.0], 0j, 0.0
        if not (straight and abs(level) / 2 < abs(wheels) < 2 * abs(level)):
            return False
        yaw = float(np.angle(level / wheels))
        # Some wheels say forward while they reverse, so only the long run can show that a sensor faces backwards.
        backward = abs(yaw) > math.pi - _STRETCH
        self._forward = min(self._forward + 1 - 2 * backward, _STRETCHES)
        if not backward:
            self._angles.append((-math.atan(rise.real / abs(level)) * math.copysign(1, wheels.real), yaw))
        return True

    def correction(self) -> tuple[float, float] | None:
        """The pitch and yaw by which the scans' frame sees the wheels' way turned, if the latest stretches agree."""
        if self._forward < -2:
            self._forward = 0
            return 0.0, math.pi
        angles, count = np.array(self._angles), len(self._angles)
        if count <= 2:
            return None
        noise = np.sort(np.abs(np.diff(angles, axis=0)), axis=0)[(count - 1) // 2] + _LEAST_TURN / count
        while count > 2:
            found = np.sort(angles[-count:], axis=0)[[(count - 1) // 2, count // 2]].mean(axis=0)
            clear = np.abs(found) - _SIGMAS * noise * (1 / 2 + 1 / math.sqrt(count))  # rough wheels are biased too
            if clear.max() > _LEAST_TURN * len(angles) / count / 2:
                self._angles.clear()
                return found[0] * (clear[0] > 0), found[1] * (clear[1] > 0)
            count //= 2
        return None


class _Clock:
    """A scan that is late lags the wheels by more the faster they go. So its steps miss theirs by the offset times
    each change of speed: a line, fitted to the driving and to the turning, beside an error of scale."""

    def __init__(self) -> None:
        self.doubt = 0.0  # seconds by which the offset in use may be off
        self._spells: deque[tuple[float, ...]] = deque(maxlen=3)  # x and yaw, as seen and as rolled, and seconds
        self._spell = [0.0] * 5
        self._sums = np.zeros((2, 2, 3))  # for each line, its weighted normal equations
        self._noise, self._count = np.full(2, _LEAST_OFFSET), 0

    def interrupt(self) -> None:
        self._spells.clear()
        self._spell = [0.0] * len(self._spell)

    def add(self, seen: list[float], rolled: list[float], seconds: float, offset: float) -> float:
        """By how much the offset in use should change."""
        self._spell = [
            a + b for a, b in zip(self._spell, (seen[X], seen[YAW], rolled[X], rolled[YAW], seconds), strict=True)
        ]
        if self._spell[-1] < _SPELL:
            return 0.0
        self._spells.append(tuple(self._spell))
        self._spell = [0.0] * len(self._spell)
        if len(self._spells) <= 2:
            return 0.0
        estimate, error = _fit_clock(np.array(self._spells), offset, self._sums, self._noise, self._count)
        self._count += 1
        found = bool(offset) or abs(estimate) > _LEAST_OFFSET + _SIGMAS * error
        self.doubt = math.hypot(estimate - offset, error) * (found or abs(estimate) > 2 * error)
        if not found or abs(estimate - offset) < error + _LEAST_OFFSET * _LEARNING:
            return 0.0
        self.interrupt()
        return min(max(estimate - offset, -seconds * 0.9), seconds)  # stamps must not go back


def _fit_clock(
    spells: np.ndarray, offset: float, sums: np.ndarray, noise: np.ndarray, count: int
) -> tuple[float, float]:
    """Adds the middle spell to `sums`, and gives the offset and its standard error."""
    information, weighted = _USUAL_OFFSET**-2, 0.0
    for k in range(2):
        rolled = spells[1, 2 + k]
        change = (spells[2, 2 + k] / spells[2, 4] - spells[0, 2 + k] / spells[0, 4]) / 2
        miss = spells[1, k] - rolled + offset * change
        for final in (False, True):
            (a, b, p), (_, d, q) = sums[k]
            d += _LEARNING**-2
            stiffness, pull = a - b * b / d, p - b * q / d
            if not final:
                late = pull / (stiffness + _USUAL_OFFSET**-2)
                square = (miss - late * change - (q - b * late) / d * rolled) ** 2
                variance = noise[k] ** 2
                weight = 1 / (variance + square / 2)
                noise[k] = math.sqrt(
                    variance + max(_LEARNING / 2, 1 / (count + 2)) * (min(square, _SIGMAS * variance) - variance) + 1e-9
                )
                sums[k] *= 1 - _FORGETTING
                sums[k] += weight * np.outer((change, rolled), (change, rolled, miss))
        information, weighted = information + stiffness, weighted + pull
    return weighted / information, information**-0.5
