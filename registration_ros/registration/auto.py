"""The default method, and the verdict on every other: propose many poses, fit each, and let the surfaces decide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from registration_ros.fitting.surface_icp import align, as_source, loose_prior, usual_noise
from registration_ros.geometry import se3
from registration_ros.geometry.surface import Surface
from registration_ros.registration.evidence import Evidence, weigh
from registration_ros.registration.matching import subset
from registration_ros.registration.metrics import point_error
from registration_ros.registration.prepared import Pair, Prepared
from registration_ros.registration.verdict import judge

_APART = 2.0  # voxels, RMS, between poses that are rivals
_SETTLED = 0.6  # voxels, RMS, that a further fit may still move an accepted pose


@dataclass(frozen=True, eq=False)
class Outcome:
    T_target_source: np.ndarray
    reason: str
    evidence: Evidence
    rivals: list[np.ndarray]  # other poses that were tried


def decide(
    pair: Pair, second_look: Callable[[], Pair], hints: Sequence[np.ndarray], answer: np.ndarray | None
) -> Outcome:
    """`search`, and if that is not accepted, once more on the pair from `second_look`."""
    first = search(pair, hints, answer)
    if first.reason in ("accepted", "local minimum"):
        return first
    known = [first.T_target_source, *first.rivals]
    second = search(second_look(), known, answer)
    if second.reason == "accepted":
        return second
    return search(pair, [*hints, second.T_target_source, *second.rivals], answer)


def search(pair: Pair, hints: Sequence[np.ndarray] = (), answer: np.ndarray | None = None) -> Outcome:
    """The best pose among the hints and RANSAC's, with its verdict; or, given an `answer`, the verdict on that."""
    source, target = pair.source, pair.target
    with ThreadPoolExecutor(1) as worker:  # both jobs release the GIL, and neither reads the other's results
        surfaces = worker.submit(lambda: (source.sample, target.sample, target.fine_surface, target.fine_tree))
        guesses = [pair.to_local(T) for T in hints] + pair.proposals
        surfaces.result()
    few = source.sample[subset(len(source.sample), 600), :3]
    fits = [_fit(target.surface, few, guess, 2.0) for guess in guesses or [np.eye(4)]]
    tried = sorted((weigh(source, target, T) for T in fits), key=lambda evidence: -evidence.score)
    own = weigh(source, target, polish(pair, tried[0].T) if answer is None else pair.to_local(answer))
    tried += [weigh(source, target, _fit(target.surface, few, turn @ own.T, 2.0)) for turn in _symmetries(target)]
    rivals = [rival for rival in tried if point_error(few, rival.T, own.T) > _APART]
    reason = judge(own, rivals, min(len(source.surface), len(target.surface)))
    if answer is not None and reason == "accepted" and point_error(few, polish(pair, own.T), own.T) > _SETTLED:
        reason = "poor fit"
    T_target_source = pair.from_local(own.T) if answer is None else answer
    return Outcome(T_target_source, reason, own, [pair.from_local(rival.T) for rival in rivals])


def polish(pair: Pair, T: np.ndarray, reach: float = 0.0) -> np.ndarray:
    """The last fit, on patches of half a voxel, of a local pose that may be `reach` voxels off."""
    if reach:
        T = _fit(pair.target.surface, pair.source.sample[:, :3], T, reach)
    surface, points = pair.target.fine_surface, pair.source.fine.take(subset(len(pair.source.fine), 6000), axis=0)
    for _ in range(4):
        # Points beyond the target's edge would be drawn to planes that do not reach them.
        moved = se3.transform(T, points)
        gaps = moved - surface.patches.take(surface.nearest(moved), axis=0)[:, :3]
        T = _fit(surface, points.compress(np.einsum("ij,ij->i", gaps, gaps) < 0.7**2, axis=0), T, 0.0, 0.4)
    return T


def _symmetries(cloud: Prepared) -> list[np.ndarray]:
    """Turns about its principal axes that leave the cloud roughly in place. Sparse descriptors would miss them."""
    points = cloud.points[subset(len(cloud.points), 2000)]
    centre, few, turns = points.mean(axis=0), points[subset(len(points), 100)], []
    for axis in np.linalg.eigh(np.cov(points.T))[1].T:
        for fold in (2, 3, 5, 7):
            turn = se3.exp(np.concatenate([np.zeros(3), axis * 2 * np.pi / fold]))
            turn[:3, 3] = centre - turn[:3, :3] @ centre
            if np.count_nonzero(cloud.surface.nearest(se3.transform(turn, few)) >= 0) > 0.65 * len(few):
                turns.append(turn)
    return turns


def _fit(surface: Surface, points: np.ndarray, guess: np.ndarray, reach: float, noise: float = 1.0) -> np.ndarray:
    guess = np.ascontiguousarray(guess)
    return align(
        surface, as_source(points), guess, reach, loose_prior(surface), noise * usual_noise(surface)
    ).T_target_source
