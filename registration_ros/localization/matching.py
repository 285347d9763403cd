"""Which pose explains a scan best: the fit from each prediction, or the peak of a window around them."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from registration_ros.fitting.field import TILE, Field
from registration_ros.fitting.likelihood import Evidence, Extent, Regions, assess
from registration_ros.fitting.observability import YAW, X, weak_axes
from registration_ros.fitting.plane_model import HELD, TIME
from registration_ros.fitting.surface_icp import ROUGH, Fit, align
from registration_ros.fitting.window import Window, is_vague, log_student
from registration_ros.geometry import se3
from registration_ros.geometry.patches import TILT
from registration_ros.geometry.surface import Surface
from registration_ros.localization.motion import GATE, WHEELS, Prediction, level_covariance

BY_CHANCE = 0.2  # share of a scan that may lie on the map at any pose
_SHARPNESS = 1.5  # nats that a region on the map is worth
_DRIFT = 4.0  # nats by which a look-alike may lead in every scan, as where stock has moved
_FIGURE = 0.5  # metres from the middle of a person or a trolley
_STRAY_PLANES = 0.02  # share of a local map's planes that may face any way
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
    toll: float  # the share of a scan that a leap of a metre may spare from new ground
    foggy: bool  # the planes seem to fix every direction, and do not

    def fit(self, guess: Prediction, start: np.ndarray | None = None) -> Match:
        """From the guess, or from a `start` that is good to a cell of the field."""
        surface, prior, reach = self.world.surface, guess.prior, guess.spread
        recent = self.world.growing and start is None  # a peak is too rough a start to stop near
        if start is not None:
            reach, covariance = 2 * surface.size, prior.covariance.copy()
            covariance[:6, :6] += np.diag([reach**2] * 3 + [(reach / self.lever) ** 2] * 3)
            # A start far from a vague guess tells that the speed has changed too.
            surplus = se3.between(guess.T_map_base, start) / guess.seconds
            prior = prior._replace(
                covariance=covariance, velocity=prior.velocity + surplus * (covariance.diagonal()[6:] >= 1 / 2)
            )
        start, reach = (
            guess.T_map_base if start is None else start,
            min(max(reach, surface.size), _WIDEST * surface.size),
        )
        fit = align(surface, self.points, start, reach, prior, self.noise, self.depth, recent)
        return self._match(guess, _freed(fit, start) if self.foggy and not fit.weak else fit)

    def corroborated(self, match: Match, wheels: Prediction, metres: float) -> Match:
        """What moves gets into a local map, and one who walks ahead down a bare corridor passes for its end. Two
        rings of a LiDAR may pass for a plane. So one small witness, or a few stray ones, may refine the `metres` that
        the wheels have rolled, but not overrule them."""
        fit, surface = match.evidence.fit, self.world.surface
        miss = se3.between(wheels.T_map_base, fit.T_target_source)
        least = (metres + surface.size / 2) / 3
        if math.hypot(*miss[:2]) < least or fit.weak or abs(miss @ (way := _least_known(fit))) < least:
            return match
        patches = surface.patches[fit.hits[fit.hits >= 0]]
        facing = np.abs(patches[:, 3:6] @ fit.T_target_source[:3, :3] @ way[:3]) > 1 / 2
        places = patches[facing & (patches[:, TILT] < 1), :2]
        many = len(places) > _STRAY_PLANES * len(patches)
        if many and np.percentile(np.hypot(*(places - np.median(places, axis=0)).T), 75) > _FIGURE:
            return match
        return self._match(wheels, _freed(fit, wheels.T_map_base))

    def pull(self, guess: Prediction, fit: Fit) -> float:
        """The share of the way that a fit comes back, when it is moved along the direction that it knows least of.
        In a map that is blurred into a fog, each point finds a plane wherever it lies, and the fit stays put."""
        reach = 2 * self.world.surface.size
        way, prior = _least_known(fit), guess.prior._replace(velocity=fit.velocity)
        start, covariance = fit.T_target_source @ se3.exp(reach * way), prior.covariance.copy()
        covariance[:6, :6] += np.outer(way, way) * self.lever**2
        prior = prior._replace(covariance=covariance)
        back = align(self.world.surface, self.points, start, reach, prior, self.noise, self.depth).T_target_source
        return min(max(1 - float(se3.between(fit.T_target_source, back) @ way) / reach, 0.0), 1.0)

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
        variances = level_covariance(guess.covariance, size, size / self.lever).diagonal().copy()
        return variances, -math.log(math.prod(variances.tolist()) * self.lever**2 / size**6) / 2

    def is_chance(self, match: Match, regions: float) -> bool:
        """Whether as much would fit anywhere. A poor fit needs more `regions`, the more poses its guess allowed."""
        share, growing = match.evidence.share, self.world.growing
        regions -= 0.0 if growing else 2 * (1 - share) * self._sharpness(match.guess)[1]
        return share < BY_CHANCE / (1 + growing) or match.evidence.on < regions

    def odds_of_reversed_rays(self, guess: Prediction, fit: Fit, deskewed_by: np.ndarray) -> float:
        """The log odds that the rays were measured in the opposite order. 0 unless the vehicle was moving."""
        speed = abs(deskewed_by[X]) + abs(deskewed_by[YAW]) * self.lever
        if speed * max(map(abs, self.points[:TILE, TIME].tolist())) < self.world.surface.size / 2:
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
        """By the scan alone. A moment after the last fit, goods are as good as walls.

        A local map ends just ahead, so among like rows more of a scan fits one row back. A leap must gain more than
        the new ground that it could be spared.
        """
        odds = _SHARPNESS * rival.evidence.log_odds(match.evidence, True) * (not self._is_anchored(rival))
        return odds - (self.toll and self.toll * max(self._leap(rival) - self._leap(match), 0.0) * match.evidence.on)

    def _is_anchored(self, match: Match) -> bool:
        """A sensor's rings and its reach travel with it, so a scan scores best on a local map where the last one was
        taken. Along an axis that the planes leave open, that score counts only in foliage with no wheels, or for a 2D
        scanner that they hold in check."""
        fit, surface = match.evidence.fit, self.world.surface
        if not (self.world.growing and fit.weak):
            return False
        rolling = any(guess.source == WHEELS for guess in self.guesses)
        if surface.flat or rolling:
            return not (surface.flat and rolling)
        return bool(3 * np.sum(surface.patches[fit.hits[fit.hits >= 0], TILT] > ROUGH) < np.sum(fit.hits >= 0))

    def _leap(self, match: Match) -> float:
        return min(math.dist(match.T_map_base[:3, 3], guess.T_map_base[:3, 3]) for guess in self.guesses)

    def better(self, match: Match, rival: Match, credit: float = 0.0) -> Match:
        odds = self.odds(rival, match) + self.log_prior(rival.T_map_base) - self.log_prior(match.T_map_base)
        return rival if odds + credit > 1 else match  # a tie leaves things as they are

    def comb(self, match: Match) -> Match:
        """The best of the fits from all along the vehicle's axis. While the speed is a guess, the next bush of a row
        is as near as this one, and only a fit tells them apart."""
        guess, step = match.guess, 2 * self.world.surface.size
        for k in range(-TILE // 2, TILE // 2 + 1):
            rival = self.fit(guess, guess.T_map_base @ se3.from_xyz_rpy([k * step, 0, 0, 0, 0, 0]))
            match = match if rival.evidence.fit.weak else self.better(match, rival)
        return match

    def look_around(self, match: Match, widely: bool, credit: float) -> tuple[Match, float]:
        """The best of the match, of the other predictions' fits if `widely`, and of a window's peaks.

        A pose that the scans prefer but the predictors do not gains `credit` from look to look. That is returned too.
        """
        for guess in self.guesses if widely else ():
            match = match if guess is match.guess else self.better(match, self.fit(guess))
        first, guess, fit, gained = match, match.guess, match.evidence.fit, 0.0
        astray = match.evidence.share < 1 / 2 and guess.spread > _WIDEST * self.world.surface.size / 2
        window = self._window(guess, *((guess.T_map_base, guess.prior.velocity) if astray else fit[:2]))
        peaks = []
        for guess in self.guesses:
            variances, sharpness = self._sharpness(guess)
            height, pose = window.peak(guess.T_map_base, variances, self.toll)
            peaks.append((height + sharpness, guess, pose))
        _, guess, likeliest = max(peaks, key=lambda peak: peak[0])
        lead, preferred = window.peak(guess.T_map_base, np.full(3, np.inf))
        for peak in (likeliest, preferred) if lead > _DRIFT else (likeliest,):
            if self._apart(peak, match.T_map_base) > window.field.cell / 2:
                rival = self.fit(guess, peak)
                if rival.evidence.share > BY_CHANCE * (2 - self.world.growing):  # among so many poses, some do
                    gained = max(credit + self.odds(rival, match) - _DRIFT, 0.0)
                    match = self.better(match, rival, credit * (gained > credit))
        gained *= match is first
        if is_vague(match.evidence.fit, window.field) and not self._is_anchored(match):
            window = window if match is first and not astray else self._window(match.guess, *match.evidence.fit[:2])
            fit = window.firmed(match.evidence.fit, match.guess.covariance[:6, :6], match.guess.source == WHEELS)
            match = match._replace(evidence=match.evidence._replace(fit=fit))
        return match, gained

    def _apart(self, T_a: np.ndarray, T_b: np.ndarray) -> float:
        metres, radians = se3.separation(T_a, T_b)
        return metres + self.lever * radians

    def _window(self, guess: Prediction, T: np.ndarray, velocity: np.ndarray) -> Window:
        """As far as the prediction may be off."""
        x, y, *_, yaw = np.sqrt(GATE * guess.covariance.diagonal()[:6]).tolist()
        return Window.around(self.world.field_near(T[:3, 3]), self.points, T, velocity, max(x, y) / 2, yaw / 2)


def _least_known(fit: Fit) -> np.ndarray:
    """A level direction, as a motion."""
    return np.append(np.linalg.eigh(fit.information[:2, :2])[1][:, 0], np.zeros(4))


def _freed(fit: Fit, start: np.ndarray) -> Fit:
    """With no say along the direction that it knows least of."""
    unfixed = np.outer(way := _least_known(fit), way)
    keep = np.eye(6) - unfixed
    T = start @ se3.exp(keep @ se3.between(start, fit.T_target_source))
    information = keep @ fit.information @ keep
    return fit._replace(T_target_source=T, information=information, unfixed=unfixed, weak=weak_axes(unfixed))
