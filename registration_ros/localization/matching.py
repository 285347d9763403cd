"""Which pose explains a scan best: the fit from each prediction, or the peak of a window around them."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from registration_ros.fitting.field import MOST_POINTS, PEAK, TILE, Field
from registration_ros.fitting.likelihood import Evidence, Extent, Regions, assess
from registration_ros.fitting.observability import YAW, X, Y, weak_axes
from registration_ros.fitting.plane_model import TIME
from registration_ros.fitting.surface_icp import HELD, Fit, align, deskewed
from registration_ros.geometry import se3
from registration_ros.geometry.surface import Surface
from registration_ros.jit import kernel
from registration_ros.localization.motion import GATE, Prediction, level_covariance

BY_CHANCE = 0.2  # share of a scan that may lie on the map at any pose
_INDEPENDENT = 40  # points that a window's sample counts as
_LEAST_TURN, _MOST_TILES = 0.35, 4  # of a window: radians each way, and tiles across
_TAIL = 2.5  # the power by which a Student-t prior with two degrees of freedom falls off, in three dimensions
_SHARPNESS = 1.5  # nats that a region on the map is worth
_DRIFT = 4.0  # nats by which a look-alike may lead in every scan, as where stock has moved
_PEAKED = 0.015  # the most variance, in squares of a window's width; a flat score has a twelfth
_WIDEST = 16  # cells that a fit can reach


class World(Protocol):
    """A prior map, or a local one."""

    surface: Surface
    growing: bool
    thickness: float  # of a grid's walls, somewhere inside which the true surface lies

    @property
    def walls(self) -> np.ndarray: ...

    @property
    def extent(self) -> Extent: ...

    def field_near(self, position: np.ndarray) -> Field: ...


class Match(NamedTuple):
    guess: Prediction  # that it began with
    evidence: Evidence

    @property
    def T_map_base(self) -> np.ndarray:
        return self.evidence.fit.T_target_source


class Matcher(NamedTuple):
    """One scan against one map."""

    world: World
    points: np.ndarray
    regions: Regions
    guesses: list[Prediction]  # the likeliest first
    lever: float
    noise: np.ndarray
    depth: float

    @classmethod
    def of(
        cls, world: World, points: np.ndarray, guess: Prediction, lever: float, noise: np.ndarray, depth: float
    ) -> Matcher:
        return cls(world, points, Regions.of(points, world.surface), [guess], lever, noise, depth)

    def fit(self, guess: Prediction, start: np.ndarray | None = None) -> Match:
        """From the guess, or from a `start` that is good to a cell of the field."""
        surface, prior, reach = self.world.surface, guess.prior, guess.spread
        if start is not None:
            reach, covariance = 2 * surface.size, prior.covariance.copy()
            covariance[range(6), range(6)] += np.repeat([reach, reach / self.lever], 3) ** 2
            prior = prior._replace(covariance=covariance)
        start, reach = (
            guess.T_map_base if start is None else start,
            min(max(reach, surface.size), _WIDEST * surface.size),
        )
        return self._match(guess, align(surface, self.points, start, reach, prior, self.noise, self.depth))

    def unfitted(self, guess: Prediction) -> Match:
        """The prediction as it stands, with no say for the scan."""
        prior = guess.prior._replace(covariance=np.eye(12) * HELD**2)
        fit = align(self.world.surface, self.points, guess.T_map_base, 0.0, prior, self.noise, self.depth)
        nothing, everything = np.zeros((6, 6)), np.eye(6)
        fit = fit._replace(information=nothing, bias=nothing, unfixed=everything, weak=weak_axes(everything))
        return self._match(guess, fit)

    def _match(self, guess: Prediction, fit: Fit) -> Match:
        return Match(guess, assess(self.world.surface, self.world.walls, self.world.extent, self.regions, fit))

    def log_prior(self, T_map_base: np.ndarray, density: bool = True) -> float:
        """By the predictor that bears the pose best. It is 0 at a prediction, unless as a `density` that is vaguer
        than the map."""
        return max(self._log_prior(guess, T_map_base, density) for guess in self.guesses)

    def _log_prior(self, guess: Prediction, T_map_base: np.ndarray, density: bool = True) -> float:
        size = self.world.surface.size / 2
        return log_student(guess.innovation(T_map_base, size, size / self.lever)) + (
            density and self._sharpness(guess)[1]
        )

    def _sharpness(self, guess: Prediction) -> tuple[np.ndarray, float]:
        size = self.world.surface.size / 2
        level = level_covariance(guess.covariance, size, size / self.lever)
        return level, -math.log(level[0, 0] * level[1, 1] * level[2, 2] * self.lever**2 / size**6) / 2

    def odds_of_reversed_rays(self, guess: Prediction, fit: Fit, deskewed_by: np.ndarray) -> float:
        """The log odds that the rays were measured in the opposite order. 0 unless the vehicle was moving."""
        speed = abs(deskewed_by[X]) + abs(deskewed_by[YAW]) * self.lever
        if speed * abs(self.points[:TILE, TIME]).max() < self.world.surface.size / 2:
            return 0.0
        rigid = guess.prior.covariance * np.repeat([1, 0], 6) + np.eye(12) * HELD
        reversed_, listed = (
            self.fit(
                guess._replace(prior=guess.prior._replace(covariance=rigid, velocity=velocity)), fit.T_target_source
            )
            for velocity in (-2 * deskewed_by, 0 * deskewed_by)
        )
        return reversed_.evidence.log_odds(listed.evidence)

    def odds(self, rival: Match, match: Match) -> float:
        """By the scan alone. A moment after the last fit, goods are as good as walls."""
        return _SHARPNESS * rival.evidence.log_odds(match.evidence, 1.0)

    def better(self, match: Match, rival: Match, credit: float = 0.0) -> Match:
        odds = self.odds(rival, match) + self.log_prior(rival.T_map_base) - self.log_prior(match.T_map_base)
        return rival if odds + credit > 1 else match  # a tie leaves things as they are

    def look_around(self, match: Match, widely: bool, credit: float) -> tuple[Match, float]:
        """The best of the match, of the other predictions' fits if `widely`, and of a window's peaks.

        A pose that the scans prefer but the predictors do not gains `credit` from look to look. That is returned too.
        """
        field = self.world.field_near(match.T_map_base[:3, 3])
        for guess in self.guesses if widely else ():
            match = match if guess is match.guess else self.better(match, self.fit(guess))
        points = np.ascontiguousarray(deskewed(self.points, match.evidence.fit.velocity).T)
        points = points[field.upright(points, match.T_map_base)[: MOST_POINTS // 2]]
        if not len(points):
            return match, 0.0
        first, (nats, turns), gained = match, self._window(field, points, match), 0.0
        peaks, (turn, y, x), middle = (
            [self._peak(field, nats, turns, match)],
            np.unravel_index(nats.argmax(), nats.shape),
            nats.shape[1] // 2,
        )
        if nats[turn, y, x] > nats[len(turns) // 2, middle, middle] + _DRIFT:
            peaks.append(field.moved(match.T_map_base, x - middle, y - middle, turns[turn]))
        for peak in peaks:
            if self.apart(peak, match.T_map_base) > field.cell / 2:
                rival = self.fit(max(self.guesses, key=lambda one: self._log_prior(one, peak)), peak)
                if rival.evidence.share < BY_CHANCE * (2 - self.world.growing):  # among so many poses, some do
                    continue
                gained = max(credit + self.odds(rival, match) - _DRIFT, 0.0)
                match = self.better(match, rival, credit * (gained > credit))
        if match.evidence.fit.weak:
            match = self._firmed(
                field, *((nats, turns) if match is first else self._window(field, points, match)), match
            )
        return match, gained * (match.evidence.kinds is first.evidence.kinds)

    def apart(self, T_a: np.ndarray, T_b: np.ndarray) -> float:
        metres, radians = se3.separation(T_a, T_b)
        return metres + self.lever * radians

    def _window(self, field: Field, points: np.ndarray, match: Match) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood around a match, by turn, y and x, as far as its prediction may be off; and the turns."""
        variances = match.guess.covariance.diagonal()
        tiles = min(math.ceil(math.sqrt(GATE * max(variances[:2]) / 2) / (TILE * field.cell)), _MOST_TILES)
        turn, step = min(max(math.sqrt(GATE * variances[YAW]) / 2, _LEAST_TURN), math.pi / 2), field.cell / self.lever
        step = min(step, _LEAST_TURN * 2 / TILE)
        turns = np.arange(-int(turn / step), int(turn / step) + 1) * step
        sums = field.window(points, match.T_map_base, turns, max(tiles, 1))
        return sums * np.float32(2 * _INDEPENDENT / PEAK / (len(points) + _INDEPENDENT)), turns

    def _peak(self, field: Field, nats: np.ndarray, turns: np.ndarray, match: Match) -> np.ndarray:
        """The pose where likelihood and prior together are highest."""
        T, steps = match.T_map_base, _steps(field, match.T_map_base)
        peaks = []
        for guess in self.guesses:
            level, height = self._sharpness(guess)
            miss = se3.between(guess.T_map_base, T)[[0, 1, YAW]]
            top, x, y, turn = _highest(nats, turns, steps, miss, level)
            peaks.append((top + height, x, y, turn))
        return field.moved(T, *max(peaks)[1:])

    def _firmed(self, field: Field, nats: np.ndarray, turns: np.ndarray, match: Match) -> Match:
        """An axis that the planes leave open is weak only if the window's score is flat along it too: trunks and
        bushes have no planes, and fix a pose all the same."""
        fit, (mean, spread) = match.evidence.fit, _moments(nats, turns)
        if max(spread.diagonal() / np.array([len(nats[0]), len(nats[0]), np.ptp(turns)]) ** 2) > _PEAKED:
            return match
        level, to_base = np.eye(6)[[X, Y, YAW]], _steps(field, match.T_map_base)
        spread += np.diag([1, 1, turns[1] - turns[0]]) ** 2 / 2**2
        rows = level @ fit.unfixed
        information = rows.T @ np.linalg.inv(to_base @ spread @ to_base.T) @ rows
        believed = np.linalg.inv(match.guess.covariance[:6, :6]) + fit.information
        step = np.linalg.solve(believed + information, information @ level.T @ to_base @ mean)
        unfixed = fit.unfixed - level.T @ rows
        fit = fit._replace(T_target_source=se3.compose(match.T_map_base, se3.exp(step)), weak=weak_axes(unfixed))
        fit = fit._replace(information=fit.information + information, unfixed=unfixed)
        return match._replace(evidence=match.evidence._replace(fit=fit))


def _steps(field: Field, T_map_base: np.ndarray) -> np.ndarray:
    """From a window's x, y and turn to the base's x, y and yaw."""
    steps = T_map_base[:3, :3].T @ field.T_map_grid[:3, :3]
    steps[:2, :2] *= field.cell
    steps[2, :2] = steps[:2, 2] = 0
    return steps


@kernel
def log_student(squares: float) -> float:
    """The log density at so many squared deviations, less that at the middle."""
    return -_TAIL * math.log1p(squares / 2)


@kernel
def _highest(
    nats: np.ndarray, turns: np.ndarray, steps: np.ndarray, miss: np.ndarray, level: np.ndarray
) -> tuple[float, float, float, float]:
    """Of the likelihood plus a prior that the window's middle misses by `miss`: the top, and its x, y and turn."""
    middle, best = nats.shape[1] // 2, (-np.inf, 0.0, 0.0, 0.0)
    for n in range(len(turns)):
        t = (n + len(turns) // 2) % len(turns)  # the likely turns first, so that most entries are below the top
        yaw = miss[2] + steps[2, 2] * turns[t]
        for j in range(-middle, middle):
            for i in range(-middle, middle):
                if nats[t, j + middle, i + middle] > best[0]:
                    x, y = miss[0] + steps[0, 0] * i + steps[0, 1] * j, miss[1] + steps[1, 0] * i + steps[1, 1] * j
                    squares = x * x / level[0, 0] + y * y / level[1, 1] + yaw * yaw / level[2, 2]
                    height = nats[t, j + middle, i + middle] + log_student(squares)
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
