"""Which of many poses are different places."""

from __future__ import annotations

import numpy as np

from registration_ros.jit import kernel


def distinct(poses: np.ndarray, points: np.ndarray, apart: float, count: int) -> np.ndarray:
    """The rows of the first `count` poses that each put the points over `apart`, RMS, from where earlier ones do."""
    centre = points.mean(axis=0, dtype=float)
    offsets = points - centre
    variances, axes = np.linalg.eigh(offsets.T @ offsets / len(points))
    # A pose times this is 12 numbers, whose distance from another's is the RMS distance between the moved clouds.
    spread = np.zeros((4, 4))
    spread[:3, :3], spread[:3, 3], spread[3, 3] = axes * np.sqrt(np.maximum(variances, 0)), centre, 1.0
    places = (np.reshape(poses, (-1, 4, 4))[:, :3].reshape(-1, 4) @ spread).reshape(-1, 12)
    chosen = np.empty(min(count, len(places)), np.int64)
    return chosen[: _choose(places, float(apart), chosen)]


@kernel
def _choose(places: np.ndarray, apart: float, chosen: np.ndarray) -> int:
    count = 0
    for row in range(len(places)):
        new = count < len(chosen)
        for earlier in range(count if new else 0):
            square = 0.0
            for k in range(12):
                square += (places[row, k] - places[chosen[earlier], k]) ** 2
            if square <= apart * apart:
                new = False
                break
        if new:
            chosen[count] = row
            count += 1
    return count
