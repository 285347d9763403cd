"""Filters over N x 3 finite points. Each returns a mask of the points to keep."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry.neighbours import kd_tree
from registration_ros.geometry.voxels import as_rows


def statistical_inliers(points: np.ndarray, sigmas: float = 2.0, neighbours: int = 8) -> np.ndarray:
    """Drop points whose mean distance to their neighbours is `sigmas` deviations above the cloud's mean."""
    points = _finite(points)
    if neighbours < 1:
        raise InputError(f"neighbours is {neighbours}; give 1 or more")
    if len(points) <= neighbours:
        return np.ones(len(points), bool)
    spacing = kd_tree(points).query(points, neighbours + 1)[0][:, 1:].mean(axis=1)
    return spacing <= spacing.mean() * (1 + 1e-9) + sigmas * spacing.std()


def radius_inliers(points: np.ndarray, radius: float, neighbours: int = 2) -> np.ndarray:
    """Drop points with fewer than `neighbours` others within `radius`."""
    points = _finite(points)
    if neighbours < 1 or not radius > 0:
        raise InputError(f"{neighbours} neighbours within {radius} is not a filter; give positive values")
    return np.isfinite(kd_tree(points).query(points, [neighbours + 1], distance_upper_bound=radius)[0][:, 0])


def above_ground(
    points: np.ndarray, thickness: float = 0.1, up: Sequence[float] = (0.0, 0.0, 1.0), max_slope: float = 0.26
) -> np.ndarray:
    """Drop the ground: a large plane within `max_slope` radians of level, with next to nothing beneath it.

    Where there is no such plane, everything is kept.
    """
    points = _finite(points)
    keep = np.ones(len(points), bool)
    if len(points) < 10:
        return keep
    upward = np.asarray(up, float) / math.hypot(*up)
    points = points - points[0]
    random = np.random.default_rng(0)
    sample = points[random.integers(len(points), size=600)]
    low = sample[np.argsort(sample @ upward, kind="stable")]
    # Triples from the lowest tenth find a floor that is barely seen; those from higher up, one that slopes.
    a, b, c = low[(random.random((3, 96)) * np.linspace(0.1, 0.6, 96) * len(low)).astype(int)]
    normals = np.cross(b - a, c - a)
    normals *= (np.sign(normals @ upward) / np.maximum(np.linalg.norm(normals, axis=1), 1e-300))[:, None]
    heights = normals @ sample.T - np.einsum("ij,ij->i", normals, a)[:, None]
    on, below = (np.abs(heights) < thickness).mean(axis=1), (heights < -thickness).mean(axis=1)
    closeness = np.maximum(1 - np.abs(heights) / thickness, 0).mean(axis=1)
    # A level slice through walls holds points too, but no more than the slice above it.
    over = (np.abs(heights - 2 * thickness) < thickness).mean(axis=1)
    score = closeness * ((normals @ upward > math.cos(max_slope)) & (below < 0.2 * on) & (on > 1.5 * over + 0.03))
    if not score.any():
        return keep
    ground = sample[np.abs(heights[score.argmax()]) < thickness]
    centre = ground.mean(axis=0)
    normal = np.linalg.eigh((ground - centre).T @ (ground - centre))[1][:, 0]
    return np.abs((points - centre) @ normal) >= thickness if abs(normal @ upward) > math.cos(max_slope) else keep


def _finite(points: np.ndarray) -> np.ndarray:
    points = as_rows(points)
    if not np.isfinite(points).all():
        raise InputError("some points are NaN or infinite; drop them before filtering")
    return points
