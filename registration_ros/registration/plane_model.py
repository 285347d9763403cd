"""The linear model of a point-to-plane fit: one column a point, stored by rows so that every pass vectorizes."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.geometry.cells import voxel_hash
from registration_ros.geometry.patches import THICKNESS, TILT
from registration_ros.geometry.se3 import compose
from registration_ros.geometry.small_matrices import congruent, corner, inverse
from registration_ros.jit import inner, leaf, single, whole

# Columns of a source point, after x, y, z: seconds from the pose's instant, the sensor's position (4 to 6), and range.
TIME, RANGE = 3, 7
NOISE_BINS = 16
# Rows of the linear model, after the six of the Jacobian.
ROW_TIME, ROW_OFFSET, ROW_VARIANCE, ROW_TILT, ROW_MATCHED, ROW_TOLERANCE, ROW_RESIDUAL, ROW_WEIGHT = range(6, 14)

_KERNEL_WIDTH = 3.0  # of the Geman-McClure weight, in deviations


@leaf
def noise_bin(distance: float) -> int:
    return min(int(3 * math.sqrt(distance)), NOISE_BINS - 1)


@inner
def placed(T: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    moved = np.empty(xyz.shape, np.float32)
    for k in range(3):
        a, b, c, d = single(T[k, 0]), single(T[k, 1]), single(T[k, 2]), single(T[k, 3])
        for i in range(xyz.shape[1]):
            moved[k, i] = a * xyz[0, i] + b * xyz[1, i] + c * xyz[2, i] + d
    return moved


@inner
def linearize(
    patches: np.ndarray,
    size: float,
    roughness: float,
    found: np.ndarray,
    source: np.ndarray,
    xyz: np.ndarray,
    moved: np.ndarray,
    T: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    n = len(found)
    model = np.empty((14, n), np.float32)
    for i in range(n):  # a gather of its own, so that its cache misses overlap
        for k in range(8):
            model[k + 6, i] = patches[max(found[i], 0), k]
    for i in range(n):
        dx, dy, dz = moved[0, i] - model[6, i], moved[1, i] - model[7, i], moved[2, i] - model[8, i]
        mx, my, mz = model[9, i], model[10, i], model[11, i]
        thickness, tilt = model[6 + THICKNESS, i], model[6 + TILT, i]
        nx = single(T[0, 0]) * mx + single(T[1, 0]) * my + single(T[2, 0]) * mz
        ny = single(T[0, 1]) * mx + single(T[1, 1]) * my + single(T[2, 1]) * mz
        nz = single(T[0, 2]) * mx + single(T[1, 2]) * my + single(T[2, 2]) * mz
        x, y, z, distance = xyz[0, i], xyz[1, i], xyz[2, i], source[i, RANGE]
        model[0, i], model[1, i], model[2, i] = nx, ny, nz
        model[3, i], model[4, i], model[5, i] = y * nz - z * ny, z * nx - x * nz, x * ny - y * nx
        # Range noise lies along the ray, so a plane seen at a slant is measured more exactly.
        along = nx * (x - source[i, 4]) + ny * (y - source[i, 5]) + nz * (z - source[i, 6])
        facing = (along / distance) ** 2 if distance > 0 else single(1)
        sensed = single(noise[noise_bin(distance)]) ** 2 * (single(0.2) + single(0.8) * facing)
        matched = single(found[i] >= 0)
        model[ROW_TIME, i], model[ROW_OFFSET, i] = source[i, TIME], matched * (mx * dx + my * dy + mz * dz)
        model[ROW_VARIANCE, i] = (
            sensed + single(roughness**2) + single(4) * thickness + matched * tilt * (dx * dx + dy * dy + dz * dz)
        )
        model[ROW_TILT, i], model[ROW_MATCHED, i] = tilt, matched
        model[ROW_TOLERANCE, i] = max(single(9) * (sensed + thickness), single(0.25 * size * size))
    return model


@leaf
def weigh(model: np.ndarray, step: np.ndarray, gate: float) -> None:
    residual, weight, time = model[ROW_RESIDUAL], model[ROW_WEIGHT], model[ROW_TIME]
    for i in range(len(residual)):
        residual[i] = model[ROW_OFFSET, i]
    for k in range(6):
        row, shift, rate = model[k], single(step[k]), single(step[6 + k])
        for i in range(len(residual)):
            residual[i] += row[i] * (shift + time[i] * rate)
    widening, width = single((gate / _KERNEL_WIDTH) ** 2), single(_KERNEL_WIDTH**2)
    for i in range(len(residual)):
        variance = model[ROW_VARIANCE, i] + widening
        share = width / (width * variance + residual[i] * residual[i])
        weight[i] = model[ROW_MATCHED, i] * variance * share * share


@inner
def normal_equations(model: np.ndarray) -> np.ndarray:
    """13 x 13: the Hessian, with the gradient as its last row and column."""
    H, time, weight = np.zeros((13, 13)), model[ROW_TIME], model[ROW_WEIGHT]
    for a in range(6):
        for b in range(a, 7):
            first, second = model[a], model[b if b < 6 else ROW_RESIDUAL]
            still = once = twice = single(0)
            for i in range(len(time)):
                product = weight[i] * first[i] * second[i]
                still, once, twice = still + product, once + product * time[i], twice + product * time[i] * time[i]
            if b < 6:
                H[a, b] = H[b, a] = still
                H[a, b + 6] = H[b, a + 6] = H[a + 6, b] = H[b + 6, a] = once
                H[a + 6, b + 6] = H[b + 6, a + 6] = twice
            else:
                H[a, 12] = H[12, a] = still
                H[a + 6, 12] = H[12, a + 6] = once
    return H


@inner
def shared_error(
    model: np.ndarray, moved: np.ndarray, H: np.ndarray, weak: np.ndarray, size: float, lever: float
) -> tuple[np.ndarray, float]:
    """The sandwich estimate, with regions as its samples: a pallet set down a little aside pulls as one."""
    pulls, spread, regions = np.zeros((128, 8), np.float32), np.zeros((6, 6)), np.empty(moved.shape[1], np.int32)
    for i in range(len(regions)):
        regions[i] = voxel_hash(moved[0, i], moved[1, i], moved[2, i], 0.1 / size) & 127
    for i in range(len(regions)):
        pull = model[ROW_WEIGHT, i] * model[ROW_RESIDUAL, i]
        for k in range(6):
            pulls[regions[i], k] += pull * model[k, i]
    A, keep = corner(H, whole(0), whole(6)), np.zeros((6, 6))
    for i in range(6):
        A[i, i] += ((lever if i > 2 else 1.0) / size) ** 2
        for j in range(6):
            keep[j, i] = (i == j) - weak[i, j]
            for region in range(len(pulls)):
                spread[i, j] += pulls[region, i] * pulls[region, j]
    response = compose(inverse(A), keep)
    shared, independent = congruent(response, spread), congruent(response, corner(H, whole(0), whole(6)))
    return shared, (shared[0, 0] + shared[1, 1]) / (independent[0, 0] + independent[1, 1] + 1e-30)
