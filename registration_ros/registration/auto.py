"""The default method, and the verdict on every other: propose many poses, fit each, and let the surfaces decide."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from registration_ros.fitting.surface_icp import align, as_source, loose_prior, usual_noise
from registration_ros.geometry import se3
from registration_ros.geometry.distinct import distinct
from registration_ros.geometry.surface import Surface
from registration_ros.registration.agreement import Agreement, examine
from registration_ros.registration.matching import subset
from registration_ros.registration.metrics import point_error
from registration_ros.registration.odds import OUTLINES, SURFACES, judge, lookalikes
from registration_ros.registration.prepared import USUAL, Effort, Pair, Prepared

_APART = 3.0  # voxels, RMS, between poses that are rivals
_SETTLED = 0.6  # voxels, RMS, that a further fit may still move an accepted pose
_SURE = 6.0  # log odds, or a lead in them, that a harder search is not likely to overturn
_FINALISTS = 3  # poses of each search that are fitted again, with more points
_NEAR_GUESS = 0.5  # RMS radii of the source, or a turn of 30 degrees: farther, and the guess was not a good one


class Decision(NamedTuple):
    T_target_source: np.ndarray
    reason: str
    agreement: Agreement
    log_odds: float


class _Contest:
    """The distinct local poses that have been tried, best first."""

    def __init__(self, pair: Pair) -> None:
        self.pair, self.model = pair, OUTLINES if pair.source.flat else SURFACES
        self.few, self.many = (pair.source.points[subset(len(pair.source.points), count)] for count in (200, 800))
        self.poses: list[Agreement] = []

    def enter(self, guesses: Sequence[np.ndarray]) -> None:
        source, target = self.pair.source, self.pair.target
        if not guesses:
            return
        fits = [_fit(target.surface, self.few, guess, 2.0) for guess in guesses]
        known = [one.T for one in self.poses]
        new = distinct(np.array(known + fits), self.few, _SETTLED, len(known + fits)) - len(known)
        entered = self._ranked([examine(source, target, fits[k]) for k in new[new >= 0]])
        for k, one in enumerate(entered[:_FINALISTS]):
            if self.model.log_odds(one) > min(self.model.log_odds(entered[0]), _SURE) - 2 * _SURE:
                entered[k] = examine(source, target, _fit(target.surface, self.many, one.T, 1.0))
        self.poses = self._ranked(self.poses + entered)

    def settle(self) -> None:
        """A leader that is in doubt may only have stopped short."""
        if self.model.log_odds(self.poses[0]) < _SURE:
            settled = examine(self.pair.source, self.pair.target, polish(self.pair, self.poses[0].T))
            self.poses = self._ranked([settled, *self.poses])

    def rivals(self, own: Agreement) -> list[Agreement]:
        poses = np.array([own.T, *(one.T for one in self.poses)])
        return [self.poses[k - 1] for k in distinct(poses, self.few, _APART, len(poses))[1:]]

    def singles_out(self, guess: np.ndarray, own: Agreement, rivals: Sequence[Agreement]) -> bool:
        """Whether the guess is near this pose, and nearer than to any that looks alike."""
        others = [point_error(self.few, guess, one.T) for one in lookalikes(self.model, own, rivals)]
        return point_error(self.few, guess, own.T) < min([_NEAR_GUESS * self.few.var(axis=0).sum() ** 0.5, *others])

    def _ranked(self, poses: list[Agreement]) -> list[Agreement]:
        return sorted(poses, key=self.model.log_odds, reverse=True)


def decide(
    pair: Pair, hints: Sequence[np.ndarray], answer: np.ndarray | None = None, guess: np.ndarray | None = None
) -> Decision:
    """The best pose among the hints and the proposals, with its verdict; or, given an `answer`, the verdict on that.

    `guess` is the user's own, from which a local method reached the answer. The search grows until it is sure.
    """
    source, target, contest = pair.source, pair.target, _Contest(pair)
    model, starts = contest.model, [pair.to_local(T) for T in hints]
    worker = ThreadPoolExecutor(1)  # both threads release the GIL, and wait for whatever they need of the other
    coarse, fine = pair.build_surfaces(worker)
    worker.shutdown(wait=False)
    if not source.flat:
        pair.proposals(pair.efforts[0])
    coarse.result()
    given = None if answer is None else examine(source, target, pair.to_local(answer))
    turns = _symmetries(target)
    for effort in pair.efforts:
        contest.enter([*starts, *pair.proposals(effort)] or [np.eye(4)])
        contest.enter([turn @ (given or contest.poses[0]).T for turn in turns])
        fine.result()
        if given is None:
            contest.settle()
        own, starts = given or contest.poses[0], []
        rivals, odds = contest.rivals(own), model.log_odds(own)
        guessed = guess is not None and contest.singles_out(pair.to_local(guess), own, rivals)
        reason = judge(model, own, rivals, min(len(source.patches), len(target.patches)), guessed)
        lead = odds - max((model.log_odds(rival) for rival in rivals), default=0.0)
        enough = effort == USUAL or (odds > _SURE / 2 and lead > _SURE)
        if reason == "local minimum" or (reason == "accepted" and enough):
            break
    if reason == "accepted" and odds < _SURE and not guessed and _mirror_image_is_better(pair, own, effort):
        reason = "mirrored"
    polished = polish(pair, own.T)
    # A pose that the last fit carries off has not been judged where it ends.
    if reason == "accepted" and point_error(contest.few, polished, own.T) > (_APART if answer is None else _SETTLED):
        reason = "poor fit"
    return Decision(pair.from_local(polished) if answer is None else answer, reason, own, odds)


def polish(pair: Pair, T: np.ndarray, reach: float = 0.0) -> np.ndarray:
    """The last fit, on patches of half a voxel, of a local pose that may be `reach` voxels off."""
    if reach:
        T = _fit(pair.target.surface, pair.source.points[subset(len(pair.source.points), 2000)], T, reach)
    surface, points = pair.target_near(T).fine_surface, pair.source.fine[subset(len(pair.source.fine), 6000)]
    for _ in range(12):
        # Points beyond the target's border would be drawn to planes that do not reach them.
        moved = se3.transform(T, points)
        gaps = moved - surface.patches.take(surface.nearest(moved), axis=0)[:, :3]
        inside = points.compress(np.einsum("ij,ij->i", gaps, gaps) < 0.7**2, axis=0)
        T, before = _fit(surface, inside, T, 0.0, 0.4), T
        if point_error(points[::50], T, before) < 0.03:
            break
    return T


def _mirror_image_is_better(pair: Pair, own: Agreement, effort: Effort) -> bool:
    """Most made things are nearly their own mirror images, so a left-handed cloud can pass for a right-handed one."""
    mirror = _Contest(pair.mirrored())
    mirror.enter(mirror.pair.proposals(effort))
    return any(
        mirror.model.log_odds(one) > mirror.model.log_odds(own) and one.overlap > 1.1 * own.overlap
        for one in mirror.poses
    )


def _symmetries(cloud: Prepared) -> list[np.ndarray]:
    """Turns about its principal axes that leave the cloud roughly in place. Sparse descriptors would miss them."""
    if cloud.flat:  # every heading is proposed
        return []
    points = cloud.points[subset(len(cloud.points), 2000)]
    centre, few = points.mean(axis=0), points[subset(len(points), 100)]
    axes = np.linalg.eigh((points - centre).T @ (points - centre))[1].T
    turns = np.array([se3.exp(np.append([0, 0, 0], axis * 2 * np.pi / fold)) for axis in axes for fold in (2, 3, 5, 7)])
    turns[:, :3, 3] = centre - turns[:, :3, :3] @ centre
    found = cloud.surface.nearest(np.vstack([se3.transform(turn, few) for turn in turns])).reshape(len(turns), -1)
    return list(turns[(found >= 0).mean(axis=1) > 0.65])


def _fit(surface: Surface, points: np.ndarray, guess: np.ndarray, reach: float, noise: float = 1.0) -> np.ndarray:
    guess, prior = np.ascontiguousarray(guess), loose_prior(surface, surface.flat)
    return align(surface, as_source(points), guess, reach, prior, noise * usual_noise(surface)).T_target_source
