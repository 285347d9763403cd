"""Depth images, and the clouds that they show."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.jit import kernel, single

_STEP = 0.05  # of the depth: neighbouring pixels that differ by more are on different things
_MOST_PIXELS = 50_000_000


class Camera(NamedTuple):
    """A pinhole, in pixels."""

    fx: float
    fy: float
    cx: float
    cy: float

    def halved(self) -> Camera:
        return Camera(self.fx / 2, self.fy / 2, self.cx / 2 - 0.25, self.cy / 2 - 0.25)


def depth_to_points(depth: np.ndarray, fx: float, fy: float, cx: float, cy: float, unit: float = 1.0) -> np.ndarray:
    """N x 3 points in the optical frame: x right, y down, z forward. Pixels without a positive depth are dropped.

    `unit` is the metres in one step of depth: 0.001 for the usual 16-bit image.
    """
    depth = checked_depth(depth, Camera(fx, fy, cx, cy), unit, float)
    rows, columns = np.nonzero(depth)
    z = depth[rows, columns]
    return np.column_stack([(columns - cx) * z / fx, (rows - cy) * z / fy, z])


def checked_depth(depth: Any, camera: Camera, unit: float, kind: type = np.float32) -> np.ndarray:
    """A copy in metres, with 0 wherever the depth is unknown."""
    depth = np.asarray(depth)
    if depth.ndim != 2 or depth.dtype.kind not in "uif":
        raise InputError(f"the depth image has shape {depth.shape}; give one channel of numbers, as rows by columns")
    if not (min(camera.fx, camera.fy, unit) > 0 and math.isfinite(sum(camera) + unit)):
        raise InputError("the camera is not valid; give positive focal lengths in pixels, and a positive unit")
    depth = np.multiply(depth, unit, dtype=kind, order="C")
    depth[~((depth > 0) & (depth < math.inf))] = 0
    return depth


def points_to_depth(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, Camera]:
    """The depth images and the camera behind two clouds, whose points are in the optical frame, row by row."""
    advice = "give both as one depth camera wrote them (z forward, row by row), or use the method plane"
    if min(source[:, 2].min(), target[:, 2].min()) < 0 or not (source[:, 2].any() and target[:, 2].any()):
        raise InputError(f"these clouds are not depth images: they have points behind the camera; {advice}")
    clouds = [points[points[:, 2] > 0] for points in (source, target)]
    both = np.vstack(clouds)
    (columns, fx, cx), (rows, fy, cy) = (_lattice(both[:, axis] / both[:, 2]) for axis in (0, 1))
    if not (fx and fy and (rows.max() + 1.0) * (columns.max() + 1.0) <= _MOST_PIXELS):
        raise InputError(f"these clouds are not depth images: their points fall on no grid of pixels; {advice}")
    # With a border, since the outermost pixels get no normals.
    images = np.zeros((2, rows.max() + 3, columns.max() + 3), np.float32)
    images[np.repeat([0, 1], [len(points) for points in clouds]), rows + 1, columns + 1] = both[:, 2]
    return images[0], images[1], Camera(fx, fy, cx + 1, cy + 1)


def _lattice(slopes: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Each ray's pixel along one axis, the focal length and the centre; or a focal length of 0."""
    lowest, span, steps = float(slopes.min()), float(np.ptp(slopes)), np.diff(slopes)
    steps = steps[steps > span / 8000]  # smaller ones are rounding
    if not len(steps):
        return np.zeros(1, int), 0.0, 0.0
    usual = np.median(steps)
    focal = max(round(span / steps[np.abs(steps - usual) <= usual / 2].mean()), 1) / span
    pixels = (slopes - lowest) * focal
    nearest = np.rint(pixels)
    return nearest.astype(int), focal if np.abs(pixels - nearest).mean() < 0.1 else 0.0, -lowest * focal


@kernel
def halved(depth: np.ndarray) -> np.ndarray:
    """Each square of four pixels as one: the mean of those on the nearest thing."""
    half = np.empty((depth.shape[0] // 2, depth.shape[1] // 2), np.float32)
    for v in range(half.shape[0]):
        for u in range(half.shape[1]):
            four = depth[2 * v, 2 * u], depth[2 * v, 2 * u + 1], depth[2 * v + 1, 2 * u], depth[2 * v + 1, 2 * u + 1]
            nearest, total, count = single(math.inf), single(0), single(0)
            for z in four:
                nearest = z if 0 < z < nearest else nearest
            for z in four:
                on = single((z > 0) & (z <= nearest * single(1 + 2 * _STEP)))
                total, count = total + on * z, count + on
            half[v, u] = total / max(count, single(1))
    return half


def surface_map(depth: np.ndarray, camera: Camera) -> np.ndarray:
    """6 x rows x columns: each pixel's x, y, z and its normal, whose z is 0 where there is no surface."""
    return _surface_map(depth, *np.array(camera, np.float32))


@kernel
def _surface_map(depth: np.ndarray, fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    out = np.zeros((6, depth.shape[0], depth.shape[1]), np.float32)
    for v in range(1, depth.shape[0] - 1):
        above, row, below, down = depth[v - 1], depth[v], depth[v + 1], (single(v) - cy) / fy
        xs, ys, zs, nxs, nys, nzs = out[0, v], out[1, v], out[2, v], out[3, v], out[4, v], out[5, v]
        for u in range(len(row)):
            xs[u], ys[u], zs[u] = (single(u) - cx) / fx * row[u], down * row[u], row[u]
        for u in range(len(row) - 2):
            z, left, right, up, low = row[u + 1], row[u], row[u + 2], above[u + 1], below[u + 1]
            nx, ny = (right - left) * fx, (low - up) * fy
            nz = single(-2) * z - nx * (single(u + 1) - cx) / fx - ny * down
            # A plane at any slant has no bend; a border has.
            smooth = (abs(left + right - z - z) + abs(up + low - z - z) < single(_STEP) * z) & (
                min(min(left, right), min(up, low)) > 0
            )
            scale = single(smooth) / math.sqrt(nx * nx + ny * ny + nz * nz + single(1e-30))
            nxs[u + 1], nys[u + 1], nzs[u + 1] = nx * scale, ny * scale, nz * scale
    return out
