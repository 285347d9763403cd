"""TEASER (Yang, Shi and Carlone, 2020): a pose, and if asked a scale, from matches that are nearly all wrong."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.errors import InputError
from registration_ros.registration.clique import maximum_clique
from registration_ros.registration.kabsch import fit_pairs, nearest_rotation
from registration_ros.registration.matching import matched_points

MAX_MATCHES = 5000  # memory grows with their number squared
_CLIQUES = 6


def teaser(
    source: np.ndarray, target: np.ndarray, tolerance: float, scale: bool = False
) -> tuple[np.ndarray, np.ndarray] | None:
    """T_target_source and the rows that agree with it, or None if no three do.

    The rows of `source` and `target` are matched, and a right match is off by at most `tolerance`.
    With `scale`, the transform's upper left block is the scale times the rotation.
    """
    from scipy.spatial.distance import pdist, squareform

    source, target = matched_points(source, target, tolerance)
    if len(source) > MAX_MATCHES:
        raise InputError(f"teaser takes {MAX_MATCHES:,} matches, not {len(source):,}; keep the best or the mutual ones")
    if len(source) < 3:
        return None
    before, after = pdist(source), pdist(target)
    factor, apart = 1.0, before > 0
    if scale and apart.any():
        factor = _vote(after[apart] / before[apart], 2 * tolerance / before[apart])
    stretch, inliers = np.abs(after - factor * before), np.zeros(0, int)
    # Wrong matches can form the largest clique by chance. They then fit no rigid motion, and the next is tried.
    # Right ones may stretch by twice the tolerance but seldom do, and a tighter graph has fewer such chances.
    for joined in (squareform(stretch <= bound) for bound in (tolerance, 2 * tolerance)):
        for _ in range(_CLIQUES):
            clique = maximum_clique(joined, 300_000)
            if len(clique) <= max(len(inliers), 2):
                break
            R, shift = _motion(factor * source[clique], target[clique], tolerance)
            gaps = np.linalg.norm(factor * source @ R.T + shift - target, axis=1)
            inliers = max(inliers, np.flatnonzero(gaps <= 1.25 * tolerance), key=len)
            joined[np.ix_(clique, clique)] = False
    if len(inliers) < 3:
        return None
    return fit_pairs(source[inliers], target[inliers], np.ones(len(inliers)), scale), inliers


def _motion(source: np.ndarray, target: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The rotation, from differences between matches, which no translation changes; then the translation by axis."""
    steps = range(1, min(len(source), 6))
    a, b = (np.vstack([points - np.roll(points, step, axis=0) for step in steps]) for points in (source, target))
    R = _rotation(a, b, 2 * tolerance)
    return R, np.array([_vote(shifts, np.full(len(shifts), tolerance)) for shifts in (target - source @ R.T).T])


def _vote(values: np.ndarray, bounds: np.ndarray) -> float:
    """The number of least truncated squared error. The inliers change only at the ends of the values' intervals."""
    origin = float(np.median(values))
    values = values - origin
    order = np.argsort(np.concatenate([values - bounds, values + bounds]), kind="stable")
    signs, which = np.where(order < len(values), 1.0, -1.0), order % len(values)
    weights, values = signs / bounds[which] ** 2, values[which]
    inside, total, first, second = (np.cumsum(x) for x in (signs, weights, weights * values, weights * values**2))
    means = first / np.where(inside > 0, total, 1.0)
    return origin + float(means[np.where(inside > 0, second - means * first - inside, np.inf).argmin()])


def _rotation(source: np.ndarray, target: np.ndarray, bound: float) -> np.ndarray:
    """Truncated least squares by graduated non-convexity."""
    weights, sharpness = np.ones(len(source)), 0.0
    for _ in range(100):
        R = nearest_rotation((target * weights[:, None]).T @ source)
        errors = np.maximum(((target - source @ R.T) ** 2).sum(axis=1) / bound**2, 1e-12)
        if errors.max() <= 1:
            break
        sharpness = 1.4 * sharpness or 1 / (2 * errors.max() - 1)
        previous, weights = weights, np.clip(math.sqrt(sharpness * (sharpness + 1)) / np.sqrt(errors) - sharpness, 0, 1)
        if np.array_equal(previous, weights) or not weights.any():
            break
    return R
