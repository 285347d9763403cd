"""The linear model of a point-to-plane fit: one column a point, stored by rows so that every pass vectorizes."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.geometry.cells import voxel_hash
from registration_ros.geometry.patches import THICKNESS, TILT
from registration_ros.geometry.se3 import compose
from registration_ros.geometry.small_matrices import congruent, corner, inverse
from registration_ros.jit import inner, leaf, single, whole

# Columns of a source point, after x, y, z: seconds from the pose's instant, the sensor's x, y, z, and range.
TIME, SENSOR, RANGE = 3, 4, 7
NOISE_BINS = 16
HELD = 1e-10  # the variance of what a fit must not change
# Rows of the linear model, after the six of the Jacobian.
ROW_TIME, ROW_OFFSET, ROW_VARIANCE, ROW_TILT, ROW_MATCHED, ROW_TOLERANCE, ROW_SIDE, ROW_RESIDUAL, ROW_WEIGHT = range(
    6, 15
)

_KERNEL_WIDTH = 3.0  # of the Geman-McClure weight, in deviations


@leaf
def noise_bin(distance: float) -> int:
    return whole(np.uint32(min(single(3) * math.sqrt(distance), single(NOISE_BINS - 1))))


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
    depth: float,
) -> np.ndarray:
    n = len(found)
    model, normal, ray = np.empty((15, n), np.float32), np.empty((3, n), np.float32), np.empty(n, np.float32)
    for i in range(n):  # a gather of its own, so that its cache misses overlap
        model[ROW_TILT, i], model[ROW_MATCHED, i] = patches[max(found[i], 0), TILT], found[i] >= 0
    # Each later loop writes few rows, since one that writes many is not vectorized.
    # The rows that `weigh` fills serve as scratch until then.
    variance, thickness, sensed = model[ROW_VARIANCE], model[ROW_RESIDUAL], model[ROW_WEIGHT]
    for i in range(n):
        patch, matched = np.uint32(max(found[i], 0)), model[ROW_MATCHED, i]
        dx, dy, dz = moved[0, i] - patches[patch, 0], moved[1, i] - patches[patch, 1], moved[2, i] - patches[patch, 2]
        mx, my, mz = patches[patch, 3], patches[patch, 4], patches[patch, 5]
        normal[0, i], normal[1, i], normal[2, i], thickness[i] = mx, my, mz, patches[patch, THICKNESS]
        model[ROW_OFFSET, i], variance[i] = matched * (mx * dx + my * dy + mz * dz), dx * dx + dy * dy + dz * dz
    for k in range(3):
        a, b, c, row = single(T[0, k]), single(T[1, k]), single(T[2, k]), model[k]
        for i in range(n):
            row[i] = a * normal[0, i] + b * normal[1, i] + c * normal[2, i]
    for k in range(3):
        u, v, row = (k + 1) % 3, (k + 2) % 3, model[3 + k]
        for i in range(n):
            row[i] = xyz[u, i] * model[v, i] - xyz[v, i] * model[u, i]
    for i in range(n):
        along = model[0, i] * (xyz[0, i] - source[i, 4]) + model[1, i] * (xyz[1, i] - source[i, 5])
        sensed[i] = along + model[2, i] * (xyz[2, i] - source[i, 6])
        model[ROW_TIME, i], ray[i] = source[i, TIME], source[i, RANGE]
    for i in range(n):  # 1 if the normal points away from the sensor
        model[ROW_SIDE, i] = single(1) if sensed[i] > 0 else single(-1)
        model[ROW_OFFSET, i] -= model[ROW_MATCHED, i] * model[ROW_SIDE, i] * single(depth)
    for i in range(n):  # range noise lies along the ray, so a plane seen at a slant is measured more exactly
        sensed[i] = single(0.2) + single(0.8) * ((sensed[i] / ray[i]) ** 2 if ray[i] > 0 else single(1))
    for i in range(n):
        sensed[i] *= single(noise[noise_bin(ray[i])]) ** 2
    for i in range(n):
        sideways = model[ROW_MATCHED, i] * model[ROW_TILT, i] * variance[i]
        variance[i] = sensed[i] + single(roughness**2) + single(4) * thickness[i] + sideways
    for i in range(n):
        model[ROW_TOLERANCE, i] = max(single(9) * (sensed[i] + thickness[i]), single(0.25 * size * size))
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
def normal_equations(model: np.ndarray, planar: bool) -> np.ndarray:
    """13 x 13: the Hessian, with the gradient as its last row and column. `planar` holds z, roll and pitch."""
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
    for k in range(2, 5 if planar else 2):
        for j in range(13):
            H[k, j] = H[j, k] = H[k + 6, j] = H[j, k + 6] = 0.0
        H[k, k] = H[k + 6, k + 6] = HELD**-2
    return H


@inner
def shared_error(
    model: np.ndarray, moved: np.ndarray, H: np.ndarray, weak: np.ndarray, size: float, lever: float
) -> tuple[np.ndarray, float]:
    """The sandwich estimate, with regions as its samples: a pallet set down a little aside pulls as one."""
    pulls, spread, regions = np.zeros((128, 8), np.float32), np.zeros((6, 6)), np.empty(moved.shape[1], np.uint32)
    for i in range(len(regions)):
        regions[i] = voxel_hash(moved[0, i], moved[1, i], moved[2, i], 0.02 / size) & 127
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
