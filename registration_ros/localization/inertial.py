"""An IMU's turns and its "down", believed only for as long as they agree with the scans."""

from __future__ import annotations

import math
from bisect import bisect_left

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry.se3 import between, compose, exp, identity
from registration_ros.jit import kernel
from registration_ros.localization.faults import Faults
from registration_ros.localization.frames import JUMP_NS, FrameHistory
from registration_ros.localization.messages import Imu

GYRO_NOISE = 0.02  # rad/s, and as a share of the turn rate: what is left after the bias
_WIDEST_GAP = 0.1  # seconds between two samples, or after the last
_MOST_SAMPLES = 4000
_SETTLING = 5.0  # seconds over which the bias, the agreement and gravity are learned
_LYING = 25.0  # mean squared deviations from the scans' turn rates


class Inertial:
    def __init__(self, frames: FrameHistory, base_frame: str, faults: Faults) -> None:
        self._frames, self._base_frame, self._faults, self._frame = frames, base_frame, faults, ""
        self._stamps: list[int] = []
        self._samples: list[tuple[float, ...]] = []
        self._last: tuple[int, np.ndarray] | None = None  # an instant, and the base's attitude by the gyro then
        self._turn: np.ndarray | None = None  # its rate up to that instant, since the one before
        self._bias, self._force, self._misses, self._checked = np.zeros(3), np.zeros(3), 2 * _LYING, 0.0

    def add(self, imu: Imu) -> None:
        if not math.isfinite(sum(imu.reading)):
            raise InputError("it holds numbers that are not finite")
        if self._stamps and abs(imu.stamp_ns - self._stamps[-1]) > JUMP_NS:
            del self._stamps[:], self._samples[:]
        if not self._stamps or imu.stamp_ns > self._stamps[-1]:
            self._frame = imu.frame
            self._stamps.append(imu.stamp_ns)
            self._samples.append(imu.reading)
        if len(self._stamps) > _MOST_SAMPLES:
            del self._stamps[: _MOST_SAMPLES // 2], self._samples[: _MOST_SAMPLES // 2]

    def is_late_for(self, stamp_ns: int) -> bool:
        return bool(self._stamps) and 0 < stamp_ns - self._stamps[-1] < _WIDEST_GAP * 1e9 * 2

    @property
    def up(self) -> np.ndarray | None:
        """In the base frame at the last scan. Only the force's direction counts, so it may come in any unit."""
        if self._last is None or self._misses > _LYING or not self._force.any():
            return None
        return np.asarray(self._force @ self._last[1][:3, :3] / np.linalg.norm(self._force))

    def attitudes(self, stamps_ns: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray | None] | None:
        """For a sweep's start, middle and end: the base's turn from the middle. Also its turn since the last scan."""
        (start_ns, middle_ns, end_ns), last, self._last, self._turn = stamps_ns, self._last, None, None
        if not self._stamps:
            return None
        T_base_imu = self._frames.lookup(self._base_frame, self._frame, middle_ns)
        if T_base_imu is None:
            self._faults.note("bad_imu", f"TF has no {self._base_frame} -> {self._frame}, so the IMU is not used")
            return None
        last = last if last and self._stamps[0] <= last[0] < middle_ns else None
        times_ns = (last[0] if last else start_ns, *stamps_ns)
        first = max(bisect_left(self._stamps, min(times_ns)) - 1, 0)
        chosen = slice(first, bisect_left(self._stamps, end_ns) + 1)
        seconds = (np.array([*self._stamps[chosen], *times_ns]) - middle_ns) / 1e9
        count = len(seconds) - len(times_ns)
        if np.diff([seconds[count:].min(), *seconds[:count], seconds[-1]]).max() > _WIDEST_GAP:
            self._faults.note("bad_imu", "the IMU has stopped, or is on another clock; it is not used meanwhile")
            return None
        turns, force = _integrate(
            seconds[:count], np.array(self._samples[chosen]), T_base_imu, self._bias, seconds[count:]
        )
        T_gyro_base, step = compose(last[1], exp(between(turns[0], turns[2]))) if last else identity(), None
        if last:
            step, elapsed = between(turns[0], turns[2])[3:], (middle_ns - last[0]) / 1e9
            self._turn, self._force = step / elapsed, self._force * math.exp(-elapsed / _SETTLING)
        self._force = self._force * bool(last) + T_gyro_base[:3, :3] @ force
        self._last = middle_ns, T_gyro_base
        return (turns[1:], step) if self._misses <= _LYING else None

    def check(self, turned: np.ndarray, seconds: float) -> None:
        """Against the turn that the scans found up to the last one."""
        if self._turn is None:
            return
        miss, self._checked = self._turn - turned / seconds, self._checked + seconds
        noise = GYRO_NOISE * (1 + np.linalg.norm(turned) / seconds) + GYRO_NOISE**2 * 2 / seconds
        squares, rate = float(miss @ miss / noise**2), min(seconds / min(self._checked, _SETTLING), 1)
        # One bad turn is enough to stop using it, and it takes some seconds of agreement to start again.
        self._misses = max(min(squares / 2, _LYING**2), self._misses + rate * (min(squares, _LYING**2) - self._misses))
        self._bias = self._bias + rate * miss * (squares < _LYING)
        if self._misses > _LYING:
            self._faults.note("bad_imu", "the IMU's turns disagree with the scans', so it is not used; check its TF")


@kernel
def _integrate(
    seconds: np.ndarray, samples: np.ndarray, T_base_imu: np.ndarray, bias: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The base's attitude at each time from that at time 0, and the mean force in that frame."""
    turns, force, step = np.empty((len(times), 4, 4)), np.zeros(3), np.zeros(6)
    for n, time in enumerate(times):
        T, now = identity(), 0.0
        for count in range(len(seconds)):
            k = count if time > 0 else len(seconds) - 1 - count
            beyond = k + 1 if time > 0 else k - 1  # each sample holds until half way to the next
            until = (seconds[k] + seconds[beyond]) / 2 if 0 <= beyond < len(seconds) else time
            span = min(max(until, min(now, time)), max(now, time)) - now
            for i in range(3):
                step[3 + i] = -bias[i] * span
                for j in range(3):
                    step[3 + i] += T_base_imu[i, j] * samples[k, j] * span
                    for m in range(3 * (n == 0)):
                        force[i] += T[i, j] * T_base_imu[j, m] * samples[k, 3 + m] * abs(span)
            T, now = compose(T, exp(step)) if span else T, now + span
        for i in range(4):
            for j in range(4):
                turns[n, i, j] = T[i, j]
    return turns, force
