"""Coherent Point Drift (Myronenko and Song, 2010), rigid and non-rigid, in memory that grows with the points alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.registration.checks import checked_cloud
from registration_ros.registration.kabsch import fit_pairs
from registration_ros.registration.matching import subset

MAX_POINTS = 50_000  # time grows with the product of the two counts
_COARSE = 1000  # points of each cloud that do the early, blurred iterations
_MAX_RANK = 300


@dataclass(frozen=True, eq=False)
class Warp:
    """A smooth motion of space. Call it on any N x 3 points in the source's frame."""

    anchors: np.ndarray
    weights: np.ndarray
    width: float
    shift: np.ndarray
    sigma: float  # the noise left between the warped source and the target

    def __call__(self, points: np.ndarray) -> np.ndarray:
        points = np.asarray(points, float)
        blocks = np.array_split(points, len(points) // 4096 + 1)
        bends = [_gaussian(block, self.anchors, self.width) @ self.weights for block in blocks]
        return points + self.shift + np.vstack(bends)


def rigid_cpd(source: np.ndarray, target: np.ndarray, outliers: float = 0.1, iterations: int = 150) -> np.ndarray:
    """T_target_source, for clouds within about 60 degrees. `outliers` is the share of the target with no partner."""
    source, target, source_centre, target_centre, size = _normalized(source, target, outliers)
    T = np.eye(4)

    def fit(rows: np.ndarray, mass: np.ndarray, pull: np.ndarray, _variance: float) -> np.ndarray:
        T[:] = fit_pairs(source[rows], pull / np.maximum(mass, 1e-300)[:, None], mass)
        return se3.transform(T, source)

    _drift(source, target, fit, outliers, iterations)
    T[:3, 3] = size * T[:3, 3] + target_centre - T[:3, :3] @ source_centre
    return T


def nonrigid_cpd(
    source: np.ndarray,
    target: np.ndarray,
    width: float = 2.0,
    stiffness: float = 2.0,
    outliers: float = 0.0,
    iterations: int = 150,
) -> Warp:
    """The warp that bends the source onto the target.

    `width` (the paper's beta, in RMS radii of the source) is how far points move together; `stiffness` is its lambda.
    """
    if not (0 < width < math.inf and 0 < stiffness < math.inf):
        raise InputError(f"width {width} and stiffness {stiffness} are not valid; give positive numbers")
    source, target, source_centre, target_centre, size = _normalized(source, target, outliers)
    anchors, basis = _low_rank(source, width)
    amounts = np.zeros((len(anchors), 3))

    def fit(rows: np.ndarray, mass: np.ndarray, pull: np.ndarray, variance: float) -> np.ndarray:
        part = basis[rows]
        system = (part.T * mass) @ part + stiffness * variance * np.eye(len(anchors))
        amounts[:] = np.linalg.solve(system, part.T @ (pull - mass[:, None] * source[rows]))
        return source + basis @ amounts

    sigma = _drift(source, target, fit, outliers, iterations)
    weights = np.linalg.solve(basis[anchors].T, amounts)
    anchor_points = size * source[anchors] + source_centre
    return Warp(anchor_points, size * weights, size * width, target_centre - source_centre, size * sigma)


def _normalized(
    source: np.ndarray, target: np.ndarray, outliers: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
    source, target = checked_cloud(source, "source"), checked_cloud(target, "target")
    if max(len(source), len(target)) > MAX_POINTS:
        raise InputError(f"cpd takes up to {MAX_POINTS:,} points a cloud; reduce them with voxel_centroids first")
    if not 0 <= outliers < 1:
        raise InputError(f"outliers is {outliers}; give a share from 0 to below 1")
    source_centre, target_centre = source.mean(axis=0), target.mean(axis=0)
    size = math.sqrt(source.var(axis=0).sum())
    return (source - source_centre) / size, (target - target_centre) / size, source_centre, target_centre, size


def _drift(
    source: np.ndarray,
    target: np.ndarray,
    fit: Callable[[np.ndarray, np.ndarray, np.ndarray, float], np.ndarray],
    outliers: float,
    iterations: int,
) -> float:
    """Expectation and maximization, on a sample and then on everything. Returns the noise that is left."""
    moved, variance = source, float(source.var(axis=0).sum() + target.var(axis=0).sum()) / 3
    for limit in (_COARSE, MAX_POINTS):
        rows, goal = subset(len(source), limit), target[subset(len(target), limit)]
        for _ in range(iterations):
            mass, pull, spread = _expect(moved[rows], goal, variance, outliers)
            if not mass.any():
                break
            before, moved = moved, fit(rows, mass, pull, variance)
            residual = spread - 2 * (pull * moved[rows]).sum() + mass @ (moved[rows] ** 2).sum(axis=1)
            previous, variance = variance, max(residual / (3 * mass.sum()), 1e-6)
            if abs(variance - previous) < 3e-3 * previous and ((moved - before) ** 2).mean() < 1e-4 * variance:
                break
    return math.sqrt(variance)


def _expect(
    moved: np.ndarray, target: np.ndarray, variance: float, outliers: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each source point's share of the target points, its weighted sum of them, and their weighted squared length."""
    clutter = (2 * math.pi * variance) ** 1.5 * outliers / (1 - outliers) * len(moved) / len(target)
    columns = np.vstack([moved.T, -0.5 * (moved**2).sum(axis=1), np.ones(len(moved))]) / variance
    sums = np.zeros((5, len(moved)))
    for block in np.array_split(target, len(target) * len(moved) // 200_000 + 1):
        squares = (block**2).sum(axis=1)
        rows = np.column_stack([block, np.ones(len(block)), -0.5 * squares])
        likelihood = (rows @ columns).astype(np.float32)
        np.exp(np.maximum(likelihood, -60, out=likelihood), out=likelihood)  # denormal numbers are slow
        totals = likelihood.sum(axis=1) + clutter + 1e-18
        sums += (rows.T / totals).astype(np.float32) @ likelihood
    return sums[3], sums[:3].T, -2 * float(sums[4].sum())


def _low_rank(points: np.ndarray, width: float) -> tuple[list[int], np.ndarray]:
    """Pivots and a basis B with B B^T close to the points' Gaussian kernel matrix, by pivoted Cholesky."""
    basis, left, pivots = np.zeros((_MAX_RANK, len(points))), np.ones(len(points)), list[int]()
    while len(pivots) < _MAX_RANK and left.max() > 1e-7:
        rank, pivot = len(pivots), int(left.argmax())
        column = _gaussian(points, points[pivot : pivot + 1], width)[:, 0] - basis[:rank, pivot] @ basis[:rank]
        basis[rank] = column / math.sqrt(left[pivot])
        left -= basis[rank] ** 2
        pivots.append(pivot)
    return pivots, np.ascontiguousarray(basis[: len(pivots)].T)


def _gaussian(points: np.ndarray, anchors: np.ndarray, width: float) -> np.ndarray:
    from scipy.spatial.distance import cdist

    return np.exp(cdist(points, anchors, "sqeuclidean") / (-2 * width**2))
