"""A large map's features, a square at a time: describing takes ten times the memory of its result."""

from __future__ import annotations

import numpy as np

from registration_ros.geometry import pages
from registration_ros.geometry.groups import groups_near
from registration_ros.geometry.surface import Surface
from registration_ros.registration.fpfh import LENGTH, Features, describe

_SIDE = 96  # voxels
_HALO = 10  # voxels: a descriptor sums its neighbours', which reach as far again


def describe_in_squares(surface: Surface, bounds: np.ndarray, step: int, voxel: float) -> Features:
    """Of one patch in `step`."""
    side, reach = _SIDE * voxel, (_SIDE / 2 + _HALO) * voxel
    squares = [np.unique(_square(surface.points[run], side)) for run in pages.runs(len(surface), step=step)]
    descriptors = pages.zeros((len(surface) // step + len(bounds), LENGTH), np.float32, surface.folder)
    parts, count = [], 0
    for square in pages.visiting(np.unique(np.concatenate(squares))):
        centre = side * (np.array([square.real, square.imag]) + 0.5)
        some = np.vstack([group[::step, :3] for group in groups_near(surface, bounds, centre, reach)])
        found = describe(some[(np.abs(some[:, :2] - centre) <= reach).all(axis=1)], voxel)
        own = _square(found.points, side) == square
        parts.append(found.points[own])
        descriptors[count : count + len(parts[-1])] = found.descriptors[own]
        count += len(parts[-1])
    return Features(np.vstack(parts), descriptors[:count], voxel)


def _square(points: np.ndarray, side: float) -> np.ndarray:
    """Its column and row as one complex number, which sorts quickly."""
    return np.asarray(np.floor(points[:, 0] / side) + 1j * np.floor(points[:, 1] / side))
