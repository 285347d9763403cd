"""Areas as users type them."""

from __future__ import annotations

import re

import numpy as np

from registration_ros.errors import InputError

_MOST_CORNERS = 1000


def parse_polygon(text: str) -> np.ndarray:
    """Rows of x and y, from "x y x y ...". Two corners mean a box."""
    form = f'the polygon {text[:60]!r} must read "x y x y ...", with its corners in order around it, or two for a box'
    words = re.findall(r"[^\s,;()\[\]]+", text.replace("\u2212", "-"))
    try:
        corners = np.array([float(word) for word in words]).reshape(-1, 2)
    except ValueError:
        raise InputError(form) from None
    if not 2 <= len(corners) <= _MOST_CORNERS or not np.abs(corners).max() < 1e12:
        raise InputError(f"{form}; it takes up to {_MOST_CORNERS} corners, in finite numbers")
    if len(corners) == 2:
        corners = np.column_stack([corners[[0, 1, 1, 0], 0], corners[[0, 0, 1, 1], 1]])
    starts = corners - corners[0]
    edges = np.roll(starts, -1, axis=0) - starts
    sides = _cross(edges[:, None], starts - starts[:, None])  # of each edge, on which each corner lies
    straddles = sides * np.roll(sides, -1, axis=1) < 0
    if (straddles & straddles.T).any():
        raise InputError(f"{form}; its edges cross")
    if abs(_cross(starts, edges).sum()) < 1e-9:
        raise InputError(f"{form}; it has no area")
    return corners


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def inside(polygons: list[np.ndarray], x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Whether each place is in any of them. A row of x and a column of y give a grid."""
    found = np.zeros(np.broadcast_shapes(x.shape, y.shape), bool)
    for corners in polygons:
        odd = np.zeros_like(found)
        for (x0, y0), (x1, y1) in zip(corners, np.roll(corners, -1, axis=0), strict=True):
            if y0 != y1:
                odd ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * ((x1 - x0) / (y1 - y0)))
        found |= odd
    return found
