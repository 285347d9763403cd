"""Point-to-plane ICP between depth images, with pairs found by projection (KinectFusion: Newcombe et al., 2011)."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.geometry.depth import Camera, halved, surface_map
from registration_ros.geometry.small_matrices import inverse
from registration_ros.jit import kernel, leaf, single, whole
from registration_ros.registration.agreement import grip_of
from registration_ros.registration.result import Registration

_FINEST, _COARSEST = 40_000, 2000  # pixels, at most, of the first and last level of the pyramid
_FEWEST = 80  # pixels
_ITERATIONS = 20  # at each level
_SAMPLE = 5000  # source pixels, at most, in an iteration
# These are in pixel widths at the point's depth, so that they hold in any unit and widen with the level.
_GATE, _KERNEL_WIDTH, _SETTLED = 8.0, 1.0, 0.03
_ON = 0.02  # of a point's depth: its distance from a surface that it lies on
_LEAST_OVERLAP, _MOST_CONFLICT, _LEAST_GRIP = 0.3, 0.06, 0.003


class _Level(NamedTuple):
    """Both images at one size."""

    source: np.ndarray
    target: np.ndarray
    camera: Camera


def register_images(source: np.ndarray, target: np.ndarray, camera: Camera, T: np.ndarray) -> Registration:
    """From checked depth images and a guess. No rival poses are sought: the guess is trusted."""
    levels = [_Level(source, target, camera)]
    while levels[-1].source.size > _COARSEST and min(levels[-1].source.shape) >= 16:
        last = levels[-1]
        levels.append(_Level(halved(last.source), halved(last.target), last.camera.halved()))
    levels = [level for level in levels[:-1] if level.source.size <= _FINEST] + levels[-1:]
    depths = levels[-1].source[levels[-1].source > 0]
    if not len(depths) or not levels[-1].target.any():
        raise InputError("a depth image has no depths; give distances along the camera's axis, and 0 where unknown")
    depth, errors, maps = float(depths.mean()), list[float](), []
    for level in reversed(levels):
        maps.append(surface_map(level.target, level.camera))
        residuals, stride = np.zeros(_ITERATIONS), math.ceil(math.sqrt(level.source.size / _SAMPLE))
        T = _descend(level.source, maps[-1], np.array(level.camera), T, stride, depth, residuals)
        errors += residuals[residuals > 0].tolist()
    return _judged(levels[-2:][0], maps[:2][-1], T, depth, tuple(errors))


def _judged(level: _Level, target: np.ndarray, T: np.ndarray, depth: float, errors: tuple[float, ...]) -> Registration:
    source, camera = surface_map(level.source, level.camera), np.array(level.camera)
    shared, points, close, squares, ahead = _overlay(source, target, camera, T)
    shared_back, points_back, _, _, ahead_back = _overlay(target, source, camera, se3.invert(T))
    pixel = depth / level.camera.fx
    overlap = max(len(shared) / max(points, 1), len(shared_back) / max(points_back, 1))
    conflict = (ahead + ahead_back) / max(ahead + ahead_back + len(shared) + len(shared_back), 1)
    shared[:, :3] /= pixel
    grip = grip_of(shared)
    refusals = {
        "too few points": min(points, points_back) * _LEAST_OVERLAP < _FEWEST,
        "low overlap": overlap < _LEAST_OVERLAP,
        "poor fit": conflict > _MOST_CONFLICT * overlap,
        "degenerate": grip < _LEAST_GRIP,
    }
    reason = next((reason for reason, holds in refusals.items() if holds), "accepted")
    fitness, rmse = close / max(points, 1), math.sqrt(squares / max(close, 1))
    figures = fitness, rmse, overlap, conflict, grip
    return Registration(T, reason == "accepted", reason, *figures, "projective", pixel, _ON * depth, errors=errors)


@leaf
def _moved(T: np.ndarray, x: float, y: float, z: float, w: float) -> tuple[float, float, float]:
    """A point if w is 1, and a direction if it is 0."""
    return (
        T[0, 0] * x + T[0, 1] * y + T[0, 2] * z + T[0, 3] * w,
        T[1, 0] * x + T[1, 1] * y + T[1, 2] * z + T[1, 3] * w,
        T[2, 0] * x + T[2, 1] * y + T[2, 2] * z + T[2, 3] * w,
    )


@leaf
def _pixel(image: np.ndarray, camera: np.ndarray, x: float, y: float, z: float) -> tuple[int, int]:
    """The row and column that a point falls on; if none, the corner, which never has a surface."""
    row, column = camera[1] * y / z + camera[3] + 0.5, camera[0] * x / z + camera[2] + 0.5
    inside = z > 0 and 0 <= row < image.shape[1] and 0 <= column < image.shape[2]
    return (whole(row), whole(column)) if inside else (0, 0)


@kernel
def _descend(
    source: np.ndarray,
    target: np.ndarray,
    camera: np.ndarray,
    T: np.ndarray,
    stride: int,
    depth: float,
    residuals: np.ndarray,
) -> np.ndarray:
    """Gauss-Newton from a depth image onto a `surface_map`, with lengths in units of `depth`. Fills `residuals`."""
    fx, fy, cx, cy = camera[0], camera[1], camera[2], camera[3]
    # A column for each pair: the Jacobian and the residual, weighted.
    model, H, step = np.empty((7, source.size), np.float32), np.zeros((6, 6)), np.zeros(6)
    for iteration in range(len(residuals)):
        count, squares = 0, 0.0
        for v in range(0, source.shape[0], stride):
            for u in range(v // stride % stride, source.shape[1], stride):
                z = source[v, u]
                x, y, z = _moved(T, (u - cx) / fx * z, (v - cy) / fy * z, z, 1.0)
                row, column = _pixel(target, camera, x, y, z)
                nx, ny, nz = target[3, row, column], target[4, row, column], target[5, row, column]
                dx, dy, dz = x - target[0, row, column], y - target[1, row, column], z - target[2, row, column]
                if source[v, u] == 0 or nz == 0 or dx * dx + dy * dy + dz * dz > (_GATE * z / fx) ** 2:
                    continue
                gap = dx * nx + dy * ny + dz * nz
                # Cauchy's weight, for a deviation that grows with depth.
                root = depth / (fx * math.sqrt((_KERNEL_WIDTH * z / fx) ** 2 + gap * gap))
                model[0, count], model[1, count], model[2, count] = root * nx, root * ny, root * nz
                root /= depth
                model[3, count], model[4, count] = root * (y * nz - z * ny), root * (z * nx - x * nz)
                model[5, count], model[6, count] = root * (x * ny - y * nx), root * gap
                count, squares = count + 1, squares + gap * gap
        if count < _FEWEST // 4:
            break
        gradient, residuals[iteration] = np.zeros(6), math.sqrt(squares / count)
        for a in range(6):
            for b in range(a, 7):
                total = single(0)
                for i in range(count):
                    total += model[a, i] * model[b, i]
                if b < 6:
                    H[a, b] = H[b, a] = total + (a == b) * 1e-4 * count  # damped, so that a free direction stays put
                else:
                    gradient[a] = total
        covariance, length = inverse(H), 0.0
        for a in range(6):
            step[a] = 0.0
            for b in range(6):
                step[a] -= covariance[a, b] * gradient[b]
            length += step[a] ** 2
            step[a] *= depth if a < 3 else 1.0
        T = se3.compose(se3.exp(step), T)
        if length < (_SETTLED / fx) ** 2:
            break
    return T


@kernel
def _overlay(
    own: np.ndarray, other: np.ndarray, camera: np.ndarray, T: np.ndarray
) -> tuple[np.ndarray, int, int, float, int]:
    """Half the pixels of one `surface_map` against another.

    Returns the rows of shared surface that `grip_of` takes; the number of points; how many are close to the other
    surface, and their squared distances; and how many stand where the other camera saw through.
    """
    shared, count, points, close, squares, ahead = np.empty((own[0].size, 9)), 0, 0, 0, 0.0, 0
    for v in range(own.shape[1]):
        for u in range(v % 2, own.shape[2], 2):
            if own[5, v, u] == 0:
                continue
            points += 1
            x, y, z = _moved(T, own[0, v, u], own[1, v, u], own[2, v, u], 1.0)
            row, column = _pixel(other, camera, x, y, z)
            nx, ny, nz = other[3, row, column], other[4, row, column], other[5, row, column]
            if nz == 0:
                continue
            gap = (x - other[0, row, column]) * nx + (y - other[1, row, column]) * ny + (z - other[2, row, column]) * nz
            if abs(gap) > _ON * z:
                ahead += z < other[2, row, column]
                continue
            close, squares = close + 1, squares + gap * gap
            mx, my, mz = _moved(T, own[3, v, u], own[4, v, u], own[5, v, u], 0.0)
            shared[count, 0], shared[count, 1], shared[count, 2] = x, y, z
            shared[count, 3], shared[count, 4], shared[count, 5] = mx, my, mz
            shared[count, 6], shared[count, 7], shared[count, 8] = nx, ny, nz
            count += mx * nx + my * ny + mz * nz > 0.7
    return shared[:count], points, close, squares, ahead
