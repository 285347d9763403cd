"""A scan's score at every pose near one: where its peak is, and whether it has one."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.fitting.field import MOST_POINTS, PEAK, TILE, Field
from registration_ros.fitting.observability import AXES, YAW, X, Y, weak_axes
from registration_ros.fitting.surface_icp import Fit, deskewed, mean_range
from registration_ros.geometry import se3
from registration_ros.jit import kernel, single

_INDEPENDENT = 40  # points that a small sample counts as, and half as many as a large one
_LEAST_TURN, _MOST_TILES = 0.35, 4  # radians each way, and tiles across
_TAIL = 2.5  # the power by which a Student-t with two degrees of freedom falls off, in three dimensions
_PEAKED = 0.015  # the most variance, in squares of the window's width; a flat score has a twelfth
_SHARP = 0.7  # cells of standard deviation
_LEVEL = np.eye(6)[[X, Y, YAW]]


def is_vague(fit: Fit, field: Field) -> bool:
    """Whether a window could tell the pose better than the planes did."""
    return bool(fit.weak or min(fit.information[X, X], fit.information[Y, Y]) * field.cell**2 < TILE)


class Window(NamedTuple):
    field: Field
    T_map_base: np.ndarray  # at its middle
    turns: np.ndarray
    nats: np.ndarray  # the log-likelihood by turn, y and x

    @classmethod
    def around(
        cls, field: Field, scan: np.ndarray, T: np.ndarray, velocity: np.ndarray, metres: float, radians: float
    ) -> Window:
        """Of N x 8 points with that velocity taken out, at least so far each way from the pose T."""
        points = np.ascontiguousarray(deskewed(scan, velocity).T)
        lever = mean_range(scan) or float(np.linalg.norm(points, axis=1).mean())  # a cloud may have no viewpoint
        points = points[field.upright(points, T)[: MOST_POINTS // 2]]
        tiles = min(max(math.ceil(2 * metres / (TILE * field.cell)), 1), _MOST_TILES)
        step = min(field.cell / lever, 2 * _LEAST_TURN / TILE)
        count = int(min(max(radians, _LEAST_TURN), math.pi / 2) / step)
        turns, scale = np.arange(-count, count + 1) * step, 2 * _INDEPENDENT / PEAK / (len(points) + _INDEPENDENT)
        return cls(field, T, turns, field.window(points, T, turns, tiles) * np.float32(scale))

    def peak(self, T_guess: np.ndarray, variances: np.ndarray, toll: float = 0.0) -> tuple[float, np.ndarray]:
        """With a Student-t prior about a guess, in its x, y and yaw: the top's height over the middle, and its pose.
        Each metre from the guess costs the share `toll` of the score."""
        miss, middle = _LEVEL @ se3.between(T_guess, self.T_map_base), len(self.nats[0]) // 2
        top, x, y, turn = _highest(self.nats, self.turns, self._to_base(), miss, variances, toll)
        pose = self.field.moved(self.T_map_base, x, y, turn) if x or y or turn else self.T_map_base
        return top - self.nats[len(self.turns) // 2, middle, middle], pose

    def firmed(self, fit: Fit, covariance: np.ndarray, rolled: bool = False) -> Fit:
        """An axis that the planes leave open is weak only if the score is flat along it too: trunks and bushes have
        no planes, and fix a pose all the same. `covariance` is that of the guess that the fit began with.

        In 3D, a broad peak is off the same way in scan after scan. It must not add up to overrule a surer guess that
        the wheels have `rolled`.
        """
        (mean, spread), to_base, side = _moments(self.nats, self.turns), self._to_base(), len(self.nats[0])
        widths = np.array([side, side, np.ptp(self.turns)])
        variances, axes = np.linalg.eigh(spread / np.outer(widths, widths))
        useful = max((covariance[X, X] + covariance[Y, Y]) / self.field.cell**2, _SHARP**2) / side**2
        peaked = min(_PEAKED, useful) if rolled and len(self.field.scores) > 1 else _PEAKED
        axes, to_widths = axes[:, variances < peaked], np.linalg.inv(to_base * widths)
        open_ = np.diag(_LEVEL.sum(axis=0)) if is_vague(fit, self.field) and not fit.weak else fit.unfixed
        rows = np.linalg.solve(to_widths, axes @ axes.T @ to_widths) @ _LEVEL @ open_
        if np.trace(_LEVEL.T @ rows) < 1 / 2:
            return fit
        spread += np.diag([1, 1, self.turns[1] - self.turns[0]]) ** 2 / TILE
        information = rows.T @ np.linalg.inv(to_base @ spread @ to_base.T) @ rows
        believed = np.linalg.inv(covariance) + fit.information + information
        step = np.linalg.solve(believed, information @ _LEVEL.T @ to_base @ mean)
        if np.linalg.norm(np.linalg.solve(to_base, _LEVEL @ step)[:2]) > TILE / 4:  # another peak, for a fit to try
            return fit
        unfixed, T = (fit.unfixed - _LEVEL.T @ rows) * bool(fit.weak), se3.compose(self.T_map_base, se3.exp(step))
        fit = fit._replace(T_target_source=T, information=fit.information + information)
        weak = weak_axes(unfixed)
        return fit._replace(unfixed=unfixed * np.isin(AXES, weak), weak=weak)

    def _to_base(self) -> np.ndarray:
        """From the window's x, y and turn to the base's x, y and yaw."""
        steps = self.T_map_base[:3, :3].T @ self.field.T_map_grid[:3, :3]
        steps[:2, :2] *= self.field.cell
        steps[2, :2] = steps[:2, 2] = 0
        return steps


@kernel
def log_student(squares: float) -> float:
    """The log density at so many squared deviations, less that at the middle."""
    return -_TAIL * math.log1p(squares / 2)


@kernel
def _highest(
    nats: np.ndarray, turns: np.ndarray, steps: np.ndarray, miss: np.ndarray, variances: np.ndarray, toll: float
) -> tuple[float, float, float, float]:
    """Of the likelihood plus a prior that the window's middle misses by `miss`: the top, and its x, y and turn."""
    middle, best = nats.shape[1] // 2, (-np.inf, 0.0, 0.0, 0.0)
    for n in range(len(turns)):
        t = (n + len(turns) // 2) % len(turns)  # the likely turns first, so that most entries are below the top
        yaw = miss[2] + steps[2, 2] * turns[t]
        least, slab, hopeful = single(best[0] - log_student(yaw * yaw / variances[2])), nats[t].ravel(), 0
        for k in range(len(slab)):
            hopeful += slab[k] > least
        if not hopeful:  # a count vectorizes, and most turns end here
            continue
        for j in range(-middle, middle):
            for i in range(-middle, middle):
                if nats[t, j + middle, i + middle] > best[0]:
                    x, y = miss[0] + steps[0, 0] * i + steps[0, 1] * j, miss[1] + steps[1, 0] * i + steps[1, 1] * j
                    squares = x * x / variances[0] + y * y / variances[1] + yaw * yaw / variances[2]
                    kept = nats[t, j + middle, i + middle] / (1 + toll * math.sqrt(x * x + y * y))
                    height = kept + log_student(squares)
                    if height > best[0]:
                        best = (height, float(i), float(j), turns[t])
    return best


@kernel
def _moments(nats: np.ndarray, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of x, y and turn, by the likelihood alone."""
    middle, top, total = nats.shape[1] // 2, nats.max(), 0.0
    at, mean, spread = np.zeros(3), np.zeros(3), np.zeros((3, 3))
    for t in range(len(turns)):
        for j in range(2 * middle):
            for i in range(2 * middle):
                if nats[t, j, i] > top - TILE / 2:
                    weight, at[0], at[1], at[2] = math.exp(nats[t, j, i] - top), i - middle, j - middle, turns[t]
                    total += weight
                    for a in range(3):
                        mean[a] += weight * at[a]
                        for b in range(3):
                            spread[a, b] += weight * at[a] * at[b]
    for a in range(3):
        for b in range(3):
            spread[a, b] = (spread[a, b] - mean[a] * mean[b] / total) / total
    for a in range(3):
        mean[a] /= total
    return mean, spread
