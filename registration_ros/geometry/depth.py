"""Depth images as clouds."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.errors import InputError


def depth_to_points(depth: np.ndarray, fx: float, fy: float, cx: float, cy: float, unit: float = 1.0) -> np.ndarray:
    """N x 3 points in the optical frame: x right, y down, z forward. Pixels without a positive depth are dropped.

    `unit` is the metres in one step of depth: 0.001 for the usual 16-bit image.
    """
    depth = np.asarray(depth, float)
    if depth.ndim != 2:
        raise InputError(f"the depth image has shape {depth.shape}; give one channel, as rows by columns")
    if not (min(fx, fy, unit) > 0 and math.isfinite(fx + fy + cx + cy + unit)):
        raise InputError("the camera is not valid; give positive focal lengths in pixels, and a positive unit")
    rows, columns = np.nonzero((depth > 0) & (depth < math.inf))
    z = depth[rows, columns] * unit
    return np.column_stack([(columns - cx) * z / fx, (rows - cy) * z / fy, z])
