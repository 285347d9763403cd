"""What a cloud and a transform must be before any method sees them."""

from __future__ import annotations

from typing import Any

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry.voxels import as_rows
from registration_ros.registration.kabsch import nearest_rotation

MIN_POINTS = 10
_LARGEST = 1e12  # far beyond any survey's coordinates, and far below where squares overflow


def checked_cloud(cloud: Any, name: str) -> np.ndarray:
    """As N x 3 float64, if it can fix a pose. Rows of x and y get z = 0."""
    try:
        points = np.asarray(cloud, float)
        points = as_rows(np.pad(points, ((0, 0), (0, 1))) if points.shape[1:] == (2,) else points)
    except (TypeError, ValueError) as error:
        what = f"has shape {cloud.shape}" if hasattr(cloud, "shape") else f"is a {type(cloud).__name__}"
        raise InputError(f"the {name} {what}; give N rows of the numbers x, y, z, or of x, y") from error
    if len(points) < MIN_POINTS:
        raise InputError(f"the {name} has {len(points)} points; give at least {MIN_POINTS}, or paired ones to kabsch")
    if not np.vdot(points, points) < _LARGEST**2 * len(points):
        raise InputError(
            f"the {name} has NaN, infinite or absurdly large coordinates; drop them, "
            "as with points[np.isfinite(points).all(axis=1)]"
        )
    # A few points nearly always settle it, which spares a pass over millions.
    if _on_a_line(points[:: len(points) // 100 + 1]) and _on_a_line(points):
        raise InputError(f"the {name}'s points lie on one line or one spot, which fixes no rotation; give a surface")
    return points


def checked_transform(T: Any, name: str) -> np.ndarray:
    """As an exactly rigid 4 x 4, if it is one to the few digits that people type."""
    try:
        T = np.array(T, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a matrix of numbers; give a 4 x 4 rigid transform") from error
    if T.shape == (3, 3) and np.array_equal(T[2], (0, 0, 1)):  # of the plane, as `kabsch` gives in 2D
        T, planar = np.eye(4), T
        T[np.ix_([0, 1, 3], [0, 1, 3])] = planar
    if T.shape != (4, 4) or not np.abs(T).max() < _LARGEST:
        raise InputError(f"{name} is not a 4 x 4 matrix of finite numbers; give a rigid transform")
    if not np.allclose(T[3], [0, 0, 0, 1], atol=1e-6):
        raise InputError(f"{name} does not end in the row 0 0 0 1; put the translation in the last column")
    R = nearest_rotation(T[:3, :3])
    if np.abs(R - T[:3, :3]).max() > 0.01:
        raise InputError(f"{name} scales, shears or mirrors; give a rotation and a translation only")
    T[:3, :3], T[3] = R, (0, 0, 0, 1)
    return T


def _on_a_line(points: np.ndarray) -> bool:
    offsets = points - np.sort(points, axis=0)[len(points) // 2]
    lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
    if lengths.any():  # next to one far stray, any cloud would look like a line
        offsets /= np.maximum(lengths, np.sort(lengths[lengths > 0])[np.count_nonzero(lengths) // 2])
    spread = np.linalg.eigvalsh(offsets.T @ offsets)
    return bool(spread[1] <= 1e-10 * spread[2])
