"""The floor as one scan sees it."""

from __future__ import annotations

import numpy as np

from registration_ros.geometry.filters import above_ground

_FEWEST_POINTS = 30
_WIDTHS = (0.05, 0.03, 0.02, 0.015, 0.015)  # metres: ever narrower, so that the feet of walls and pallets drop out
_LEAST_SPREAD = 0.3  # metres, across the narrow side of the patch


def floor_under(points: np.ndarray) -> tuple[float, float, float] | None:
    """The slopes along x and y and the height at the origin, from points in the base frame. None if no floor shows."""
    ground = points[~above_ground(points)].astype(float)
    if len(ground) < _FEWEST_POINTS:
        return None
    # No floor is a plane for long, and the vehicle stands on the near part.
    reach = np.hypot(ground[:, 0], ground[:, 1])
    ground = ground[reach <= 2 * np.median(reach)]
    terms, heights = np.column_stack([ground[:, :2], np.ones(len(ground))]), ground[:, 2]
    weights = np.ones(len(ground))
    for width in _WIDTHS:
        plane = np.linalg.lstsq(terms * weights[:, None], heights * weights, rcond=None)[0]
        weights = 1 / (1 + ((heights - terms @ plane) / width) ** 2)
    on = ground[weights > 0.5, :2]
    if len(on) < _FEWEST_POINTS or np.linalg.eigvalsh(np.cov(on.T))[0] < _LEAST_SPREAD**2:
        return None
    return plane[0], plane[1], plane[2]
