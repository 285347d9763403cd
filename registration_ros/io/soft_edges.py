"""The walls of a grid whose image was scaled, turned or blurred, as in a paint program.

A band of greys then parts each wall from the free space, and a thin wall may be too faint to count as occupied.
"""

from __future__ import annotations

from typing import Any

import numpy as np

REACH = 12  # cells; what lies farther off has no effect on a cell
FEWEST_SHADES = 8  # in an image with soft edges. A crisp one has three, and a few more where it was painted on
_HALF_DARK = 128  # blurring leaves this shade where the edge was
_FAINTEST_WALL, _CONTRAST = 85, 25  # a wall of a third of a cell; how much lighter it must be on both its sides
_NEIGHBOURS: list[tuple[Any, Any]] = [
    (np.s_[1:], np.s_[:-1]),
    (np.s_[:-1], np.s_[1:]),
    (np.s_[:, 1:], np.s_[:, :-1]),
    (np.s_[:, :-1], np.s_[:, 1:]),
]


def sharpen(darkness: np.ndarray, occupied: np.ndarray, free: np.ndarray) -> None:
    """Gives the greys to the one mask or the other, in place. An even grey, such as unknown space, stays in neither."""
    grey = ~(occupied | free)
    occupied |= grey & _ridges(darkness)
    _spread(occupied, grey & (darkness >= _HALF_DARK), darkness)
    _spread(free, grey & ~occupied & (darkness < _HALF_DARK), 255 - darkness)


def _ridges(darkness: np.ndarray) -> np.ndarray:
    found, around = np.zeros(darkness.shape, bool), np.pad(darkness, 2, "edge").astype(np.int16)
    for strip, ridge in ((around[:, 2:-2], found), (around[2:-2].T, found.T)):
        middle = strip[2:-2]
        highest = (middle >= strip[1:-3]) & (middle >= strip[3:-1])
        before, after = np.minimum(strip[:-4], strip[1:-3]), np.minimum(strip[3:-1], strip[4:])
        ridge |= highest & (middle - np.maximum(before, after) >= _CONTRAST)
    return found & (darkness >= _FAINTEST_WALL)


def _spread(mask: np.ndarray, allowed: np.ndarray, height: np.ndarray) -> None:
    """Downhill only, so that free space never passes over a wall."""
    steps = [(to, origin, allowed[to] & (height[to] < height[origin])) for to, origin in _NEIGHBOURS]
    for _ in range(REACH - 3):
        before = mask.copy()
        for to, origin, downhill in steps:
            mask[to] |= before[origin] & downhill
        if np.array_equal(before, mask):
            return
