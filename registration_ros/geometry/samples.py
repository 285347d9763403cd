"""The parts of a large cloud that stand for all of it."""

from __future__ import annotations

import numpy as np


def some_of(points: np.ndarray, most: int) -> np.ndarray:
    """At random, since a file's order may repeat with any stride."""
    return points if len(points) <= most else points[np.random.default_rng(0).integers(len(points), size=most)]


def without_strays(points: np.ndarray) -> np.ndarray:
    """Without those that lie farther outside the rest than the rest is wide."""
    low, high = np.percentile(some_of(points, 50_000), [1, 99], axis=0)
    reach = max((high - low).max(), 10.0)
    inside = ((points >= low - reach) & (points <= high + reach)).all(axis=1)
    return points if inside.all() else points[inside]
