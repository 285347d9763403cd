"""Finding the patches in a box without reading the rest. In `Surface.of`, consecutive patches lie close together."""

from __future__ import annotations

import numpy as np

from registration_ros.geometry import pages
from registration_ros.geometry.surface import Surface

_GROUP = 1024  # patches; it divides pages.RUN


def group_bounds(surface: Surface) -> np.ndarray:
    """N x 2 x 2: the least and the greatest x and y of each group."""
    places, boxes = surface.points[:, :2], []
    for run in pages.runs(len(places)):
        firsts = np.arange(0, len(places[run]), _GROUP)
        boxes.append(np.stack([bound.reduceat(places[run], firsts) for bound in (np.minimum, np.maximum)], axis=1))
    return np.vstack(boxes)


def groups_near(surface: Surface, bounds: np.ndarray, centre: np.ndarray, reach: float) -> list[np.ndarray]:
    """Views of the patches, among them all that are within `reach` of the centre in both x and y."""
    near = ((bounds[:, 1] >= centre[:2] - reach) & (bounds[:, 0] <= centre[:2] + reach)).all(axis=1)
    return [surface.patches[first : min(first + _GROUP, len(surface))] for first in _GROUP * np.flatnonzero(near)]
