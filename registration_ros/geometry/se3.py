"""Rigid motions as 4 x 4 float64 matrices. Quaternions are x, y, z, w; angles are about fixed x, y, z."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from registration_ros.errors import InputError
from registration_ros.jit import kernel


def from_xyz_rpy(pose: Sequence[float]) -> np.ndarray:
    x, y, z, roll, pitch, yaw = pose
    cr, sr, cp, sp, cy, sy = (f(angle) for angle in (roll, pitch, yaw) for f in (math.cos, math.sin))
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr, x],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr, y],
            [-sp, cp * sr, cp * cr, z],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


def to_xyz_rpy(T: np.ndarray) -> tuple[float, ...]:
    level = math.hypot(T[0, 0], T[1, 0])
    if level > 1e-9:
        roll, yaw = math.atan2(T[2, 1], T[2, 2]), math.atan2(T[1, 0], T[0, 0])
    else:  # pointing straight up or down, where roll and yaw are one
        roll, yaw = math.atan2(-T[1, 2], T[1, 1]), 0.0
    return (*T[:3, 3].tolist(), roll, math.atan2(-T[2, 0], level), yaw)


def check_xyz_quaternion(pose: Sequence[float]) -> None:
    if not (math.isfinite(pose[0] + pose[1] + pose[2]) and 0.9 < math.hypot(*pose[3:]) < 1.1):
        raise InputError(f"pose {tuple(pose)} is not valid; it needs finite numbers and a quaternion of length 1")


def from_xyz_quaternion(pose: Sequence[float]) -> np.ndarray:
    check_xyz_quaternion(pose)
    return matrix_of(np.array(pose, float))


def to_xyz_quaternion(T: np.ndarray) -> tuple[float, ...]:
    return tuple(row_of(np.ascontiguousarray(T, float)).tolist())


def transform(T: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Rows of x, y, z, moved by T."""
    return points @ T[:3, :3].T + T[:3, 3]


def separation(T_a: np.ndarray, T_b: np.ndarray) -> tuple[float, float]:
    """Metres and radians between two poses."""
    step = between(np.ascontiguousarray(T_a, float), np.ascontiguousarray(T_b, float)).tolist()
    return math.hypot(*step[:3]), math.hypot(*step[3:])


# Kernels call what follows too. Each takes C-contiguous float64 arrays.


@kernel
def identity() -> np.ndarray:
    T = np.zeros((4, 4))
    for k in range(4):
        T[k, k] = 1.0
    return T


@kernel
def compose(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """A @ B for matrices of any size, with no BLAS call."""
    C = np.zeros((A.shape[0], B.shape[1]))
    for i in range(A.shape[0]):
        for k in range(A.shape[1]):
            for j in range(B.shape[1]):
                C[i, j] += A[i, k] * B[k, j]
    return C


@kernel
def invert(T: np.ndarray) -> np.ndarray:
    inverse = identity()
    for i in range(3):
        for j in range(3):
            inverse[i, j] = T[j, i]
            inverse[i, 3] -= T[j, i] * T[j, 3]
    return inverse


@kernel
def matrix_of(row: np.ndarray) -> np.ndarray:
    """From x, y, z and a quaternion of any length."""
    x, y, z, w = row[3], row[4], row[5], row[6]
    s = 2.0 / (x * x + y * y + z * z + w * w)
    T = identity()
    T[0, 0], T[0, 1], T[0, 2], T[0, 3] = 1 - s * (y * y + z * z), s * (x * y - z * w), s * (x * z + y * w), row[0]
    T[1, 0], T[1, 1], T[1, 2], T[1, 3] = s * (x * y + z * w), 1 - s * (x * x + z * z), s * (y * z - x * w), row[1]
    T[2, 0], T[2, 1], T[2, 2], T[2, 3] = s * (x * z - y * w), s * (y * z + x * w), 1 - s * (x * x + y * y), row[2]
    return T


@kernel
def row_of(T: np.ndarray) -> np.ndarray:
    """To x, y, z and a unit quaternion with w >= 0."""
    row = np.zeros(7)
    i = 0 if T[0, 0] >= max(T[1, 1], T[2, 2]) else 1 if T[1, 1] >= T[2, 2] else 2
    j, k = (i + 1) % 3, (i + 2) % 3
    trace = T[0, 0] + T[1, 1] + T[2, 2]
    if trace >= T[i, i]:  # start from the largest component, so that nothing cancels
        row[3], row[4], row[5], row[6] = T[2, 1] - T[1, 2], T[0, 2] - T[2, 0], T[1, 0] - T[0, 1], 1 + trace
    else:
        row[3 + i], row[3 + j], row[3 + k] = 1 - trace + 2 * T[i, i], T[j, i] + T[i, j], T[k, i] + T[i, k]
        row[6] = T[k, j] - T[j, k]
    length = math.copysign(math.sqrt(row[3] ** 2 + row[4] ** 2 + row[5] ** 2 + row[6] ** 2), row[6])
    for n in range(7):
        row[n] = T[n, 3] if n < 3 else row[n] / length
    return row


@kernel
def exp(step: np.ndarray) -> np.ndarray:
    """From a translation and a rotation vector, which are kept apart: this is not a screw motion."""
    angle = math.sqrt(step[3] ** 2 + step[4] ** 2 + step[5] ** 2)
    share = math.sin(angle / 2) / angle if angle > 1e-12 else 0.5
    row = np.zeros(7)
    for k in range(3):
        row[k], row[3 + k] = step[k], share * step[3 + k]
    row[6] = math.cos(angle / 2)
    return matrix_of(row)


@kernel
def log(T: np.ndarray) -> np.ndarray:
    """The inverse of `exp`."""
    row, step = row_of(T), np.zeros(6)
    sine = math.sqrt(row[3] ** 2 + row[4] ** 2 + row[5] ** 2)
    share = 2 * math.atan2(sine, row[6]) / sine if sine > 1e-12 else 2.0
    for k in range(3):
        step[k], step[3 + k] = row[k], share * row[3 + k]
    return step


@kernel
def between(T_a: np.ndarray, T_b: np.ndarray) -> np.ndarray:
    """The step from one pose to another, in the first one's frame."""
    return log(compose(invert(T_a), T_b))
