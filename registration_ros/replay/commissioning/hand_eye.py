"""The mount, time offset and wheel errors that best turn the scans' motion into the wheels'.

A robust least-squares fit. Its uncertainty comes from leaving out one stretch of the drive at a time, since the errors
of real wheels last for many scans, and a fit's own covariance takes no account of that.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.stats import t as student

from registration_ros.geometry import se3
from registration_ros.replay.commissioning.spans import MOVING, Spans

NAMES = ("x", "y", "z", "roll", "pitch", "yaw", "time_offset", "scale_error", "turn_error", "veer")
X, Y, Z, ROLL, PITCH, YAW, TIME, SCALE, TURN, VEER = range(len(NAMES))
# For each: how far off it may be at all; the widest uncertainty that is still a result; and the narrowest, since
# tyres, floors and the sensor's own optics err by this much in a way that no drive reveals.
_PRIOR = np.array([1.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.1])
_WIDEST = np.array([0.05, 0.05, 0.05, 0.02, 0.02, 0.02, 0.05, 0.03, 0.05, 0.02])
_NARROWEST = np.array([0.005, 0.005, 0.005, 0.0005, 0.0005, 0.0005, 0.001, 0.001, 0.001, 0.0002])
_NUDGE = np.array([1e-5] * 6 + [0.03] + [1e-5] * 3)  # a wide one in time, so that the wheels' noise is no slope
_LEAST_NOISE = np.array([5e-4, 5e-4, 1e-4, 5e-4, 1e-4, 1e-4, 1e-4, 1e-4, 1e-3])
_OFFSETS = np.linspace(-1, 1, 41)  # seconds
_OUTLIER = 2.5  # deviations, at which a miss has half its weight
_TURNING = 0.08  # radians in a span
_LEAST_TURNING = math.radians(30)  # in all
_ASKEW = math.radians(20)
_STRETCHES = (8, 24)
_FEWEST_SPANS, _FEWEST_FLOORS = 5, 10
_LEAST_KNOCK = math.radians(1)


class Solution(NamedTuple):
    """The mount's change is a shift of the sensor and a turn about it, both in the base's axes."""

    values: np.ndarray  # in the order of NAMES; what the drive did not show is 0
    uncertainty: np.ndarray  # 95 % half-widths; inf for what the drive did not show
    misfit: float  # the usual difference that is left between the scans and the wheels

    @property
    def shown(self) -> np.ndarray:
        return np.isfinite(self.uncertainty)

    def mount(self, T_base_tf: np.ndarray) -> np.ndarray:
        T = se3.from_xyz_rpy([0, 0, 0, *self.values[ROLL:TIME]]) @ T_base_tf
        T[:3, 3] = T_base_tf[:3, 3] + self.values[:ROLL]
        return T


def by_scans(spans: Spans, values: np.ndarray, R_start: np.ndarray | None = None) -> np.ndarray:
    """Over each span: the x, y and yaw that the wheels should report, and the z, roll and pitch, which should be 0."""
    R = _turn(values, R_start)
    turn = spans.seen[:, 3:] @ R.T
    shift = spans.seen[:, :3] @ R.T - np.cross(turn, spans.T_base_tf[:3, 3] + values[:ROLL])
    yaw = turn[:, 2] * (1 + values[TURN]) + values[VEER] * shift[:, 0]
    return np.column_stack([shift[:, :2] * (1 + values[SCALE]), yaw, shift[:, 2], turn[:, :2]])


def _turn(values: np.ndarray, R_start: np.ndarray | None) -> np.ndarray:
    R = se3.from_xyz_rpy([0, 0, 0, *values[ROLL:TIME]])[:3, :3]
    return R if R_start is None else R @ R_start


class _Problem:
    """Residuals stand in one row: an axis of every span, then the next axis, and last the floor's three."""

    def __init__(self, spans: Spans, between: tuple[float, float]) -> None:
        self.spans, rolled = spans, spans.rolled(0.0)
        moving = np.minimum(np.abs(rolled).max(axis=1), np.abs(spans.seen).max(axis=1)) > MOVING
        self.chosen = np.flatnonzero(moving & (spans.starts >= between[0]) & (spans.starts < between[1]))
        self.floors = spans.floors[(spans.floors[:, 0] >= between[0]) & (spans.floors[:, 0] < between[1])]
        self.floors = self.floors[: len(self.floors) * (len(self.floors) >= _FEWEST_FLOORS)]
        # The floor shows the tilt far better than the vehicle's motion does.
        self.axes = 3 if spans.flat or len(self.floors) else 6
        self.turns = np.linalg.norm(spans.seen[self.chosen, 3:], axis=1)
        self.turning = (self.turns > _TURNING) & (np.abs(rolled[self.chosen, 2]) > _TURNING / 2)
        self.axis = np.append(np.repeat(np.arange(self.axes), len(self.chosen)), np.repeat([6, 7, 8], len(self.floors)))
        self.groups = 2 * self.axis + self._tiled(self.turning, np.zeros(len(self.floors), int))
        order = np.arange(len(self.chosen))
        self.order = self._tiled(order, np.searchsorted(spans.starts[self.chosen][1:], self.floors[:, 0]))
        self.R_start = np.eye(3)

    def _tiled(self, for_spans: np.ndarray, for_floors: np.ndarray) -> np.ndarray:
        return np.append(np.tile(for_spans, self.axes), np.tile(for_floors, 3))

    def start(self) -> np.ndarray:
        """Near enough to the answer, also for a sensor that faces backwards or hangs upside down."""
        seen, values = self.spans.seen[self.chosen], np.zeros(len(NAMES))
        sizes = np.linalg.norm(seen.reshape(-1, 2, 3), axis=2)

        def mismatch(offset: float) -> float:
            x, y, yaw = self.spans.rolled(offset)[self.chosen].T
            misses = np.abs(sizes - np.column_stack([np.hypot(x, y), np.abs(yaw)]))
            return float(np.log(misses + MOVING / 2).sum() + abs(offset) / _PRIOR[TIME])

        values[TIME] = min(_OFFSETS, key=mismatch)
        rolled = self.spans.rolled(values[TIME])[self.chosen]
        travel = np.column_stack([rolled[:, :2], 0 * rolled[:, 0]])
        travel /= np.maximum(np.linalg.norm(travel, axis=1) * sizes[:, 0], MOVING)[:, None]
        votes = np.sign(rolled[:, 2]) * self.turning / np.maximum(self.turns, _TURNING)
        up = votes @ seen[:, 3:] + (0, 0, 1.5)
        U, _, V = np.linalg.svd(travel.T @ seen[:, :3] + np.outer((0, 0, len(seen)), up / np.linalg.norm(up)))
        R = U @ np.diag([1, 1, np.linalg.det(U @ V)]) @ V
        if R[2, 2] < math.cos(_ASKEW):
            self.R_start = R
        elif abs(yaw := math.atan2(R[1, 0], R[0, 0])) > _ASKEW:
            self.R_start = Rotation.from_euler("z", yaw).as_matrix()
        return values

    def residuals(self, values: np.ndarray) -> np.ndarray:
        misses = by_scans(self.spans, values, self.R_start)
        misses[:, :3] -= self.spans.rolled(values[TIME])
        up = self.floors[:, 1:4] @ _turn(values, self.R_start).T
        below = self.spans.T_base_tf[2, 3] + values[Z] - self.floors[:, 4]
        return np.concatenate([*misses[self.chosen, : self.axes].T, up[:, 0], up[:, 1], below])

    def noise(self, residuals: np.ndarray) -> np.ndarray:
        """For each axis, and apart for turns, in which wheels are rougher."""
        noise = np.zeros(len(residuals))
        for group in np.unique(self.groups):
            own, axis = self.groups == group, self.axis == group // 2
            noise[own] = 1.48 * np.median(np.abs(residuals[own if own.sum() > 2 * _FEWEST_SPANS else axis]))
        return np.maximum(noise, _LEAST_NOISE[self.axis])

    def linearized(self, values: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slopes by the free values and the residuals, both in deviations."""
        residuals, nudges = self.residuals(values), np.diag(_NUDGE)[free]
        slopes = [(self.residuals(values + d) - self.residuals(values - d)) / (2 * d.sum()) for d in nudges]
        noise = self.noise(residuals)
        return np.transpose(slopes) / noise[:, None], residuals / noise

    def fit(self, values: np.ndarray, free: np.ndarray) -> np.ndarray:
        values, stiffness = values * free, _PRIOR[free] ** -2
        for _ in range(40):
            slopes, misses = self.linearized(values, free)
            weighted = slopes.T / (1 + (misses / _OUTLIER) ** 2)
            step = np.linalg.solve(weighted @ slopes + np.diag(stiffness), weighted @ misses + stiffness * values[free])
            values[free] -= step
            if (np.abs(step) < _NARROWEST[free] / 30).all():
                break
        return values

    def uncertainty(self, values: np.ndarray, free: np.ndarray) -> np.ndarray:
        slopes, misses = self.linearized(values, free)
        squares = (misses / _OUTLIER) ** 2
        pulls, curvatures = misses / (1 + squares), np.maximum(1 - squares, 0) / (1 + squares) ** 2
        whole = (slopes.T * curvatures) @ slopes + np.diag(_PRIOR[free] ** -2)
        widths = 2 * np.sqrt(np.linalg.inv(whole).diagonal())
        for count in {min(count, len(self.chosen)) for count in _STRETCHES}:
            moves = []
            for own in self.order * count // len(self.chosen) == np.arange(count)[:, None]:
                rest = whole - (slopes[own].T * curvatures[own]) @ slopes[own]
                moves.append(np.linalg.solve(rest, pulls[own] @ slopes[own]))
            widths = np.maximum(widths, student.ppf(0.975, count - 1) * np.sqrt((count - 1) * np.var(moves, axis=0)))
        uncertainty = np.full(len(NAMES), np.inf)
        uncertainty[free] = np.hypot(widths, _NARROWEST[free])
        return uncertainty


def solve(spans: Spans, between: tuple[float, float] = (-math.inf, math.inf)) -> Solution | None:
    """From the spans that begin between two times, with the floor taken to be at z = 0. None if too few moved."""
    if len(spans.starts) < _FEWEST_SPANS or len((problem := _Problem(spans, between)).chosen) < _FEWEST_SPANS:
        return None
    free, values = np.ones(len(NAMES), bool), problem.start()
    free[Z], free[[ROLL, PITCH]] = len(problem.floors) > 0, not spans.flat
    values = problem.fit(values, free)
    uncertainty = problem.uncertainty(values, free)
    shown = uncertainty < np.maximum(_WIDEST, np.abs(values) / 3)
    if problem.turns[problem.turning].sum() < _LEAST_TURNING:  # in a long straight drive, noise would pass for turns
        shown[[X, Y, TURN]], shown[ROLL] = False, shown[ROLL] and len(problem.floors) > 0
    if shown.any() and (shown != free).any():
        held = problem.fit(values, shown)
        uncertainty, values = np.hypot(uncertainty, held - values), held
    misfit = float(np.exp(np.log(problem.noise(problem.residuals(values))).mean()))
    values *= shown
    turn = np.eye(4)
    turn[:3, :3] = _turn(values, problem.R_start)
    values[ROLL:TIME] = se3.to_xyz_rpy(turn)[ROLL:]
    return Solution(values, np.where(shown, uncertainty, np.inf), misfit)


def halves(spans: Spans, parts: int = 2) -> tuple[Solution, Solution] | None:
    """Of the first and the last part of the driving, each on its own."""
    driving = spans.starts[np.abs(spans.seen).max(axis=1, initial=0) > MOVING]
    if not len(driving):
        return None
    early, late = np.quantile(driving, [1 / parts, 1 - 1 / parts])
    first, last = solve(spans, (-math.inf, early)), solve(spans, (late, math.inf))
    return (first, last) if first and last else None


def knock(spans: Spans) -> float:
    """The angle by which the sensor turned on its mount during the drive; 0 unless that is clear."""
    for first, last in filter(None, (halves(spans, parts) for parts in (_STRETCHES[0], 2))):
        change = np.abs(np.angle(np.exp(1j * (last.values - first.values))))[ROLL:TIME]
        clear = change > _LEAST_KNOCK + (first.uncertainty + last.uncertainty)[ROLL:TIME]
        if clear.any():
            return float(np.linalg.norm(change[clear]))
    return 0.0
