"""The field's measures of an alignment. Lengths are in the clouds' unit and angles in radians."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.geometry.neighbours import kd_tree


def fitness_and_rmse(source: np.ndarray, target: np.ndarray, T: np.ndarray, cutoff: float) -> tuple[float, float]:
    """The share of moved source points within `cutoff` of the target, and their RMS distance (0 if there are none)."""
    return summarize(kd_tree(_some(target)).query(se3.transform(T, _some(source)), distance_upper_bound=cutoff)[0])


def summarize(distances: np.ndarray) -> tuple[float, float]:
    """Fitness and inlier RMSE, from distances that are infinite beyond the cutoff."""
    inliers = distances[np.isfinite(distances)]
    return len(inliers) / len(distances), math.sqrt((inliers**2).sum() / max(len(inliers), 1))


def rotation_error(T: np.ndarray, T_true: np.ndarray) -> float:
    """RRE: the angle between the two rotations."""
    return se3.separation(T_true, T)[1]


def translation_error(T: np.ndarray, T_true: np.ndarray) -> float:
    """RTE: the distance between the two translations. For a cloud far from its origin, `point_error` says more."""
    return math.dist(T[:3, 3], T_true[:3, 3])


def point_error(source: np.ndarray, T: np.ndarray, T_true: np.ndarray) -> float:
    """The RMS distance between where the two transforms put the source's points."""
    return math.sqrt((se3.transform(T - T_true, _some(source)) ** 2).sum(axis=1).mean())


def registration_recall(
    estimates: Sequence[np.ndarray], truths: Sequence[np.ndarray], max_rotation: float, max_translation: float
) -> float:
    """The share of pairs whose RRE and RTE are both within the limits."""
    if len(estimates) != len(truths) or not len(truths):
        raise InputError(f"{len(estimates)} estimates and {len(truths)} truths do not pair up; give one of each a pair")
    return sum(
        rotation_error(T, T_true) <= max_rotation and translation_error(T, T_true) <= max_translation
        for T, T_true in zip(estimates, truths, strict=True)
    ) / len(truths)


def inlier_ratio(source: np.ndarray, target: np.ndarray, T_true: np.ndarray, tolerance: float) -> float:
    """Of matched rows of points, the share that the true transform brings within `tolerance`."""
    if not len(source):
        return 0.0
    return float((np.linalg.norm(se3.transform(T_true, source) - target, axis=1) <= tolerance).mean())


def feature_match_recall(inlier_ratios: Sequence[float], threshold: float = 0.05) -> float:
    """The share of pairs whose inlier ratio is above `threshold`."""
    if not len(inlier_ratios):
        raise InputError("there are no inlier ratios; give one for each pair of clouds")
    return float((np.asarray(inlier_ratios) > threshold).mean())


def chamfer_distance(a: np.ndarray, b: np.ndarray) -> float:
    """The mean distance from `a` to `b`, plus that from `b` to `a`. Not squared."""
    return float(kd_tree(_some(b)).query(_some(a))[0].mean() + kd_tree(a).query(b)[0].mean())


def _some(points: np.ndarray) -> np.ndarray:
    if not len(points) or not np.isfinite(points).all():
        raise InputError("a cloud is empty or not finite; measure only clouds of finite points")
    return np.asarray(points, float)
