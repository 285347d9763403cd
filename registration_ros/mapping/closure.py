"""Whether a stretch of the drive shows a place that a map has, and where in it.

An unfinished map may lack the true place, so a look-alike aisle could win a search unopposed. A closure must therefore
lie within the drift that the path allows, have no rival there, and send next to no ray through the map's walls.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.fitting.field import MOST_POINTS, TILE, Field
from registration_ros.fitting.likelihood import BEYOND_WALL, EVERYWHERE, Evidence, Regions, assess, traced
from registration_ros.fitting.plane_model import SENSOR
from registration_ros.fitting.surface_icp import Fit, align, loose_prior, mean_range, usual_noise
from registration_ros.geometry import se3
from registration_ros.geometry.surface import Surface
from registration_ros.geometry.voxels import voxelize
from registration_ros.localization.belief import is_same_place
from registration_ros.localization.prior_map import PriorMap
from registration_ros.localization.tracker import CERTAIN
from registration_ros.mapping.fusion import standing
from registration_ros.mapping.keyframes import Placed, rays_of

LOCAL = 5  # cells of drift, within which a fit needs no search
_TARGET_POINTS, _QUERY_POINTS = 50_000, 2000
_LEAST_OVERLAP = 0.4  # share of the query, floor and ceiling apart, that must lie on the target
_MANY = 100  # regions
_MOST_CONTRADICTED = 0.1  # regions seen through the target's walls, per region that lies on the target
_MOST_CHANGED = 0.35  # the same, where the place is not in doubt
_PEAKS, _RIVAL = 4, 0.75  # of a window; and the share of the best one's score that a rival has
_MOST_TILES = 12
_LEAST_ERROR = 0.05  # cells: no fit is more exact


class Guess(NamedTuple):
    T_target_query: np.ndarray
    metres: float  # by which it may be off, at most
    radians: float


class Closure(NamedTuple):
    """The best fit near a guess, whether or not it holds."""

    evidence: Evidence
    unrivalled: bool
    expected: bool  # it lies where the guess had it, as a look-alike would only by chance

    @property
    def T_target_query(self) -> np.ndarray:
        return self.evidence.fit.T_target_source

    @property
    def contradicted(self) -> bool:
        return bool(self.evidence.totals[BEYOND_WALL] > _MOST_CONTRADICTED * self.evidence.on + 1)

    @property
    def overlaps(self) -> bool:
        """Half the overlap will do where much fits, and next to nothing speaks against it."""
        evidence = self.evidence
        plain = evidence.on >= _MANY and evidence.totals[BEYOND_WALL] < _MOST_CONTRADICTED / 2 * evidence.on
        return evidence.cover >= _LEAST_OVERLAP / (1 + plain) and evidence.on >= CERTAIN

    @property
    def holds(self) -> bool:
        changed = self.expected and self.evidence.totals[BEYOND_WALL] < _MOST_CHANGED * self.evidence.on
        return self.unrivalled and self.overlaps and (changed or not self.contradicted)

    @property
    def fixed(self) -> bool:
        return not self.evidence.fit.weak


def target_of(placed: Placed, cell: float, flat: bool) -> PriorMap:
    """Of a few keyframes. Every surface counts as a wall, unless their own rays show that it moved."""
    points = np.vstack([one.ends(T, _TARGET_POINTS // len(placed) + 1) for one, T in placed])
    points[:, 2] *= not flat
    target = PriorMap(Surface.of(points, cell, flat), np.zeros(3))
    target.walls, target.extent = standing(target.surface.points, cell, placed, flat), EVERYWHERE
    return target


def query_of(placed: Placed, cell: float, flat: bool, most: int = _QUERY_POINTS) -> np.ndarray:
    """One ray a voxel, shuffled, so that no place counts twice."""
    rays = rays_of(placed, 2 * most)
    if flat:
        rays[:, 2] = rays[:, SENSOR + 2] = 0
    firsts = np.unique(voxelize(rays[:, :3], cell)[1], return_index=True)[1]
    return rays[np.random.default_rng(0).permutation(firsts)[:most]]


def covariance_of(fit: Fit, cell: float, lever: float, loose: float) -> np.ndarray:
    """In the base frame. What the fit leaves open is off by `loose` metres."""
    squares = np.repeat([1.0, lever**-2], 3)
    fitted = np.linalg.inv(fit.information + np.diag(1 / (squares * loose**2)))
    return np.asarray(fitted + fit.bias + np.diag(squares * (_LEAST_ERROR * cell) ** 2))


def find_closure(target: PriorMap, query: np.ndarray, guess: Guess, others: tuple[np.ndarray, ...] = ()) -> Closure:
    """`others` are more poses to look around."""
    surface, cell, (T, metres, radians) = target.surface, target.surface.size, guess
    regions, prior, noise = Regions.of(query, surface), loose_prior(surface, surface.flat), usual_noise(surface)
    lever = mean_range(query)
    starts, reach = [T], min(metres + cell, LOCAL * cell)
    if metres > LOCAL * cell or radians * lever > 2 * LOCAL * cell:
        starts += [peak for around in (T, *others) for peak in _peaks(target.field, query, around, guess, lever)]
    found: list[Evidence] = []
    for start in starts:
        fit = align(surface, query, start, reach if start is T or not surface.flat else 2 * cell, prior, noise)
        moved, turned = se3.separation(T, fit.T_target_source)
        known = any(is_same_place(fit.T_target_source, one.fit.T_target_source, cell) for one in found)
        if not known and ((moved <= metres + 2 * cell and turned <= radians + 2 * cell / lever) or not found):
            found.append(
                traced(surface, target.walls, query, assess(surface, target.walls, target.extent, regions, fit))
            )
    best = max(found, key=lambda one: one.nats)
    if found[0].fit.weak and best.log_odds(found[0]) < CERTAIN:  # down a bare corridor, the guess is as good as any
        best = found[0]
    rivals = [one for one in found if one is not best and not _slides_to(best.fit, one.fit, cell)]
    moved, turned = se3.separation(T, best.fit.T_target_source)
    allowed = moved <= metres + 2 * cell and turned <= radians + 2 * cell / lever
    return Closure(best, allowed and all(best.log_odds(rival) > CERTAIN for rival in rivals), moved <= LOCAL * cell)


def _slides_to(fit: Fit, other: Fit, cell: float) -> bool:
    """Whether the two differ only along what the first leaves open."""
    step = se3.between(fit.T_target_source, other.T_target_source)
    return bool(fit.weak) and is_same_place(np.eye(4), se3.exp(step - fit.unfixed @ step), cell)


def _peaks(field: Field, query: np.ndarray, T: np.ndarray, guess: Guess, lever: float) -> list[np.ndarray]:
    """The best few poses of a window around T, and none that is far behind."""
    points = query[field.upright(query, T)[:MOST_POINTS], :3].copy()
    if not len(points):
        return []
    tiles, step = min(math.ceil(2 * guess.metres / (TILE * field.cell)), _MOST_TILES), field.cell / lever
    count = math.ceil(min(guess.radians, math.pi) / step)
    turns = np.arange(-count, count + 1) * step
    sums = field.window(points, T, turns, max(tiles, 1))
    scores, middle, peaks = sums.max(axis=0), sums.shape[1] // 2, []
    y, x = np.ogrid[-middle:middle, -middle:middle]
    scores[np.hypot(x, y) > guess.metres / field.cell + 1] = 0
    least = _RIVAL * scores.max()
    for _ in range(_PEAKS):
        row, column = divmod(int(scores.argmax()), 2 * middle)
        if scores[row, column] <= least:
            break
        peaks.append(field.moved(T, column - middle, row - middle, turns[sums[:, row, column].argmax()]))
        scores[max(row - 3, 0) : row + 4, max(column - 3, 0) : column + 4] = 0
    return peaks
