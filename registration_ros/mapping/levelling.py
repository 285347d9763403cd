"""Finds the floor under a drive."""

from __future__ import annotations

import numpy as np

from registration_ros.geometry import se3
from registration_ros.mapping.keyframes import Placed

_MOST_TILT = 0.1  # radians between the vehicle's up and a floor's normal


def level(placed: Placed, cell: float) -> tuple[np.ndarray, float]:
    """The motion that lays the floor at z = 0, keeping the start's x and y; and the base's height above the floor.

    Ground that is no plane, such as a street, has z = 0 under the start. With none in view, the base is on it.
    """
    some = placed[:: len(placed) // 200 + 1]
    up, start = np.median([T[:3, :3] @ one.up for one, T in placed if one.up.any()], axis=0), placed[0][1][:3, 3]
    up /= np.linalg.norm(up)
    clouds = [one.ends(T, 1000) for one, T in some]
    heights = np.concatenate([(cloud - T[:3, 3]) @ up for cloud, (_, T) in zip(clouds, some, strict=True)])
    height = _base_height(heights, cell)
    foot = start - (height or 0.0) * up
    if height is not None:
        floor = np.vstack(clouds)[np.abs(heights + height) < cell]
        centre, normal, inliers = _plane(floor, cell)
        normal *= np.sign(normal @ up)
        if inliers > 0.7 and normal @ up > np.cos(_MOST_TILT):
            up, foot = normal, start - ((start - centre) @ normal) * normal
    axis = np.cross(up, (0, 0, 1)) if up[2] > -0.999 else np.array([1e-3, 0, 0])
    angle = np.arctan2(np.linalg.norm(axis), up[2])
    T = se3.exp(np.concatenate([np.zeros(3), axis * angle / max(np.linalg.norm(axis), 1e-15)]))
    T[:3, 3] = (*start[:2], 0) - T[:3, :3] @ foot
    return T, height or 0.0


def _base_height(heights: np.ndarray, cell: float) -> float | None:
    """By the fullest thin layer that is not above the base, if it stands out from the walls."""
    below = np.sort(heights[heights < 2 * cell])
    if len(below) < max(20, 0.005 * len(heights)):
        return None
    counts = np.searchsorted(below, below + cell / 2) - np.arange(len(below))
    first = int(np.argmax(counts >= counts.max() / 2))  # of a floor and a platform that are both full, the lower
    layer = below[(below >= below[first]) & (below < below[first] + 1.5 * cell)]
    middle = float(np.median(layer))
    above = np.count_nonzero((heights >= middle + 2 * cell) & (heights < middle + 3.5 * cell))
    return -middle if len(layer) > 1.5 * above else None


def _plane(points: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray, float]:
    """A point, the normal, and the share of the points that lie on it."""
    inside = np.ones(len(points), bool)
    for _ in range(4):
        centre = points[inside].mean(axis=0)
        _, axes = np.linalg.eigh(np.cov(points[inside].T))
        off = np.abs((points - centre) @ axes[:, 0])
        inside = off <= 3 * np.median(off)
    return centre, axes[:, 0], float(np.mean(off < cell / 3))
