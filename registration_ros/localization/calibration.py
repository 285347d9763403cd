"""Holds the scans' motion against the wheels' while driving, to find a sensor that is turned, late or reversed.

Each finding is used at once. Trackers go on in the base frame as TF has it, so a turned sensor changes only the
odometry that goes in and the pose that comes out.
"""

from __future__ import annotations

import cmath
import math
import statistics
from collections import deque

import numpy as np

from registration_ros.fitting.observability import PITCH, YAW, X, Y, Z
from registration_ros.fitting.plane_model import RANGE, SENSOR, TIME
from registration_ros.geometry import se3
from registration_ros.jit import kernel
from registration_ros.localization.faults import Faults
from registration_ros.localization.motion import WHEELS
from registration_ros.localization.scan import Scan
from registration_ros.localization.tracker import CERTAIN, LEARNING, Tracker

_SIGMAS = 5.0  # by which a finding must stand out
_STRETCH, _KEPT = 0.4, 48  # metres over which one direction of travel is measured, and how many of them are kept
_LEAST_TURN = math.radians(0.7)  # of a sensor, that is worth a fault
_PITCH_BIAS, _YAW_BIAS = 1.5, 2.2  # of the direction of travel, in units of its noise: rough wheels are biased too
_MOST_SWAY = 0.075  # metres of standard deviation that a wrong mount or clock is taken to add
_SPELL = 0.19  # seconds over which one change of speed is measured
_LEAST_OFFSET, _USUAL_OFFSET = 0.01, 0.1  # seconds


class Calibration:
    def __init__(self, faults: Faults) -> None:
        self.T_base_turned: np.ndarray | None = None  # the base where the scans put it, in the true base
        self.offset_ns = 0  # from a scan's stamp to the odometry of that instant
        self.rays_reversed = False
        self.changes = 0  # of the first two; odometry from before and after one does not join up
        self.leads_ns: deque[int] = deque(maxlen=_KEPT)  # of the last scans' ends over the odometry, on arrival
        self._faults, self._direction, self._clock = faults, _Direction(), _Clock()
        self._order_odds = self._sway = self._scatter = self._last_miss = 0.0

    @property
    def stamp_offset_ns(self) -> int:
        """What to add to a pose's stamp. Either clock may be the wrong one, unless scans come before their time."""
        ahead = self.offset_ns < 0 and min(self.leads_ns, default=0) > -self.offset_ns / 2
        return self.offset_ns if ahead else 0

    def doubt(self, speed: float, turn_rate: float) -> tuple[float, float, float]:
        """The variances that a pose gains from the timing and the mount: along, across, and in heading."""
        late = self._clock.doubt + abs(self.offset_ns - self.stamp_offset_ns) / 1e9 / 2
        along = min(max(self._scatter, 0) + (late * speed) ** 2, _MOST_SWAY**2)
        return self._sway**2 + along, self._sway**2, (late * turn_rate) ** 2

    def observe(self, before: Scan, tracker: Tracker) -> None:
        """The step that the tracker has just taken from the scan `before`."""
        scan, guess, evidence, motion, _ = tracker.last
        if before.T_odom_base is None or scan.T_odom_base is None or guess is None:
            return self._clock.interrupt()
        if evidence.fit.weak or before.odometry_source != scan.odometry_source:
            return self._clock.interrupt()
        seen, rolled = motion.tolist(), se3.between(before.T_odom_base, scan.T_odom_base).tolist()
        # A stamp that is off makes one step too long and the next too short. Slip does not.
        miss = (seen[X] - rolled[X]) * (guess.source == WHEELS)
        self._scatter, self._last_miss = self._scatter - LEARNING / 2 * (miss * self._last_miss + self._scatter), miss
        if found := self._direction.add(self._in_true_base(seen), self._in_true_base(rolled)):
            self._turn(found, scan.points[np.abs(scan.points[:, TIME]).argmin(), SENSOR:RANGE].astype(float))
        seconds, lead = (scan.stamp_ns - before.stamp_ns) / 1e9, min(self.leads_ns, default=0) / 1e9
        if shift := self._clock.add(seen, rolled, seconds, self.offset_ns / 1e9, lead):
            self.offset_ns, self.changes = self.offset_ns + round(shift * 1e9), self.changes + 1
            late = f"{abs(self.offset_ns) / 1e9:.3f} s {'later' if self.offset_ns < 0 else 'earlier'}"
            remedy = "that is allowed for. Check how the two drivers stamp their messages"
            self._faults.hold("time_offset", f"scans are stamped {late} than the odometry; {remedy}")
        # Deskewing by wheels that run backwards mimics rays that do.
        if scan.flat and not _are_opposed(seen, rolled) and tracker.matcher and self._order_odds > -2 * CERTAIN:
            self._order_odds += tracker.matcher.odds_of_reversed_rays(guess, evidence.fit, scan.deskewed_by)
            if self._order_odds > CERTAIN:
                self.rays_reversed, self._order_odds = not self.rays_reversed, 0.0

    def _in_true_base(self, step: list[float]) -> list[float]:
        T = self.T_base_turned
        return step if T is None else (np.reshape(step, (2, 3)) @ T[:3, :3].T).ravel().tolist()

    def _turn(self, pitch_and_yaw: tuple[float, float], sensor: np.ndarray) -> None:
        T = se3.invert(se3.from_xyz_rpy([0, 0, 0, 0, *pitch_and_yaw]))
        T[:3, 3] = sensor - T[:3, :3] @ sensor  # about the sensor
        self.T_base_turned = T = T if self.T_base_turned is None else T @ self.T_base_turned
        self.changes += 1
        if abs(pitch_and_yaw[1]) > _STRETCH:  # the speeds that it has compared were not along the same axis
            self._clock, self._order_odds = _Clock(), 0.0
        # The direction of travel shows neither a roll nor a shift, which a mount that is turned may have too.
        pitch, yaw = se3.to_xyz_rpy(T)[PITCH:]
        self._sway = min(math.hypot(pitch, yaw) * (1 + float(np.linalg.norm(sensor))) / 2, _MOST_SWAY)
        self._faults.clear("turned_sensor")
        if math.hypot(pitch, yaw) > _LEAST_TURN:
            angles = f"{math.degrees(yaw):+.1f}° in yaw and {math.degrees(pitch):+.1f}° in pitch"
            remedy = "poses are corrected for it. Check its mount, and mend TF"
            self._faults.hold("turned_sensor", f"the sensor is turned by {angles} from what TF says; {remedy}")


def _are_opposed(seen: list[float], rolled: list[float]) -> bool:
    """Whether one step goes forward and the other back."""
    return seen[X] * rolled[X] < -(_LEAST_OFFSET**2)


class _Direction:
    """The angle between the way that the scans travel and the way that the wheels do."""

    def __init__(self) -> None:
        self._seen, self._rolled, self._rise, self._turned = 0j, 0j, 0.0, 0.0
        self._pitch, self._yaw = _Angle(_PITCH_BIAS), _Angle(_YAW_BIAS)
        self._forward = 0  # stretches in which the two agree in sign, less those in which they do not

    def add(self, seen: list[float], rolled: list[float]) -> tuple[float, float] | None:
        """The pitch and yaw by which the scans' frame sees the wheels' way turned, once the latest stretches agree."""
        # Steps are taken at their middle, so that an error in turning cancels.
        self._seen += complex(seen[X], seen[Y]) * cmath.rect(1, -seen[YAW] / 2)
        self._rolled += complex(rolled[X], rolled[Y]) * cmath.rect(1, -rolled[YAW] / 2)
        self._rise += seen[Z] - rolled[Z] + (seen[X] * seen[PITCH] - rolled[X] * rolled[PITCH]) / 2
        self._turned += abs(seen[YAW])
        level, wheels, rise, turned = self._seen, self._rolled, self._rise, self._turned
        if max(abs(wheels), turned) < _STRETCH:
            return None
        self._seen, self._rolled, self._rise, self._turned = 0j, 0j, 0.0, 0.0
        if not (turned < abs(wheels) / _SIGMAS and abs(level) / 2 < abs(wheels) < 2 * abs(level)):
            return None
        pitch, yaw = -math.atan(rise / abs(level)) * math.copysign(1, wheels.real), cmath.phase(level / wheels)
        # Some wheels say forward while they reverse, so only the long run can show that a sensor faces backwards.
        backward = abs(yaw) > math.pi - _STRETCH
        self._forward = min(self._forward + 1 - 2 * backward, _KEPT)
        if self._forward < -2:
            self._forward = 0
            return 0.0, math.pi
        found = (0.0, 0.0) if backward else (self._pitch.add(pitch), self._yaw.add(yaw))
        return found if any(found) else None


class _Angle:
    def __init__(self, bias: float) -> None:
        self._bias, self._latest = bias, deque[float](maxlen=_KEPT)
        self._noise, self._count = _LEAST_TURN, 0  # between one stretch and the next

    def add(self, angle: float) -> float:
        """What the latest stretches agree on, or 0. A large angle needs few of them, and a small one many."""
        if self._latest:
            self._count += 1
            change = min(abs(angle - self._latest[0]), _SIGMAS * self._noise)
            self._noise += (change - self._noise) / min(self._count + 1, _KEPT / LEARNING)
        self._latest.appendleft(angle)
        count = kept = len(self._latest)
        while count > 2:
            least = self._noise * (self._bias + _SIGMAS / math.sqrt(count)) + _LEAST_TURN * kept / count / 2
            if abs(angle) > least and abs(found := statistics.median(list(self._latest)[:count])) > least:
                self._latest.clear()
                return found
            count //= 2
        return 0.0


class _Clock:
    """A scan that is late lags the wheels by more the faster they go. So its steps miss theirs by the offset times
    each change of speed: a line, fitted to the driving and to the turning, beside an error of scale."""

    def __init__(self) -> None:
        self.doubt = 0.0  # seconds by which the offset in use may be off
        self._steps: list[tuple[float, ...]] = []  # x and yaw as seen, the same as rolled, and seconds
        self._seconds = 0.0
        self._sums, self._variances = np.zeros((2, 2, 3)), np.full(2, _LEAST_OFFSET**2)

    def interrupt(self) -> None:
        self._steps, self._seconds = [], 0.0

    def add(self, seen: list[float], rolled: list[float], seconds: float, offset: float, lead: float) -> float:
        """By how much the offset in use should change. Scans that `lead` the odometry bear out a late stamp."""
        if _are_opposed(seen, rolled):
            self.interrupt()
        self._steps.append((seen[X], seen[YAW], rolled[X], rolled[YAW], seconds))
        if len(self._steps) <= 2:
            return 0.0
        self._seconds += self._steps[-2][-1]
        if self._seconds < _SPELL:
            return 0.0
        estimate, error = _fit_clock(np.array(self._steps), offset, self._sums, self._variances)
        self._steps, self._seconds = self._steps[-2:], 0.0
        found = bool(offset) or abs(estimate) > _LEAST_OFFSET + (2 if lead > -estimate / 2 > 0 else _SIGMAS) * error
        self.doubt = math.hypot(estimate - offset, error) * (found or abs(estimate) > 2 * error)
        if not found or abs(estimate - offset) < error + _LEAST_OFFSET * LEARNING:
            return 0.0
        return max(estimate - offset, -seconds * (1 - LEARNING))  # stamps must not go back


@kernel
def _fit_clock(steps: np.ndarray, offset: float, sums: np.ndarray, variances: np.ndarray) -> tuple[float, float]:
    """Adds all steps but the outer two to each line's normal equations. Gives the offset and its standard error."""
    information, weighted = _USUAL_OFFSET**-2, 0.0
    for k in range(2):
        seen, rolled, S = steps[1:-1, k].sum(), steps[1:-1, 2 + k].sum(), sums[k]
        after, before = steps[-2:, 2 + k].sum() / steps[-2:, -1].sum(), steps[:2, 2 + k].sum() / steps[:2, -1].sum()
        row = (after - before, rolled, seen - rolled + offset * (after - before))
        for final in range(2):
            scale = S[1, 1] + LEARNING**-2
            stiffness, pull = S[0, 0] - S[0, 1] ** 2 / scale, S[0, 2] - S[0, 1] * S[1, 2] / scale
            if final:
                information, weighted = information + stiffness, weighted + pull
                continue
            late, vague = pull / (stiffness + _USUAL_OFFSET**-2), row[0] ** 2 / (stiffness + _USUAL_OFFSET**-2)
            square = (row[2] - late * row[0] - (S[1, 2] - S[0, 1] * late) / scale * rolled) ** 2
            # Speeds are differences over a scan, so a sharp change of speed is known only roughly.
            variance = variances[k] + (row[0] * _LEAST_OFFSET) ** 2
            weight = 1 / (variance * (1 + square / (variance + vague) / _SIGMAS))
            variances[k] += LEARNING / 2 * (min(square, _SIGMAS * variances[k]) - variances[k]) + _LEAST_OFFSET**4
            for i in range(2):
                for j in range(3):
                    S[i, j] = S[i, j] * (1 - LEARNING / _KEPT) + weight * row[i] * row[j]
    return weighted / information, information**-0.5
