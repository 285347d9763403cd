"""Which directions of motion a fit leaves open."""

from __future__ import annotations

import numpy as np

from registration_ros.geometry.se3 import compose
from registration_ros.geometry.small_matrices import congruent, corner, diagonalize, inverse, whitener
from registration_ros.jit import inner, single, whole

AXES = ("x", "y", "z", "roll", "pitch", "yaw")
X, Y, Z, ROLL, PITCH, YAW = range(6)
_LEAST_SUPPORT = 1.5  # points that must face a direction before it counts as seen
_MARGIN = 1.5  # by which they must outweigh the noise in the normals


@inner
def weak_projector(
    H: np.ndarray, xyz: np.ndarray, weights: np.ndarray, tilts: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """The 6 x 6 projector onto the motions about which H[:6, :6] knows no more than noisy normals would claim.

    Each motion is measured by how far it moves the points (3 x N), whose normals have the variances `tilts`.
    `covariance` is that of the guess.
    """
    total = squares = single(1e-20)
    for i in range(len(weights)):
        total, squares = total + weights[i], squares + weights[i] * weights[i]
    least = single(_LEAST_SUPPORT * (squares / total) / total)
    mass = sx = sy = sz = xx = yy = zz = xy = xz = yz = single(0)
    for i in range(len(weights)):
        w, x, y, z = weights[i] * (single(_MARGIN) * tilts[i] + least), xyz[0, i], xyz[1, i], xyz[2, i]
        mass, sx, sy, sz = mass + w, sx + w * x, sy + w * y, sz + w * z
        xx, yy, zz = xx + w * x * x, yy + w * y * y, zz + w * z * z
        xy, xz, yz = xy + w * x * y, xz + w * x * z, yz + w * y * z
    noise = np.zeros((6, 6))  # its lower half
    noise[3, 3], noise[4, 4], noise[5, 5] = yy + zz, xx + zz, xx + yy
    noise[4, 3], noise[5, 3], noise[5, 4] = -xy, -xz, -yz
    noise[3, 1], noise[3, 2], noise[4, 0], noise[4, 2], noise[5, 0], noise[5, 1] = -sz, sy, sz, -sx, -sy, sx
    for k in range(6):
        noise[k, k] = (noise[k, k] * 1.001 + 1e-4 * (xx + yy + zz) if k > 2 else mass) + 1e-9
        for j in range(k):
            noise[j, k] = noise[k, j]
    whiten = whitener(noise)
    ratios = congruent(whiten, corner(H, whole(0), whole(6)))
    motions, count = compose(diagonalize(ratios), whiten), 0
    for k in range(6):
        count += ratios[k, k] <= 1
        for j in range(6):
            motions[k, j] *= ratios[k, k] <= 1
    return _projector(motions, noise, corner(covariance, whole(0), whole(6))) if count else motions


@inner
def _projector(motions: np.ndarray, displacement: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Onto the rows that are not zero. A weak slide may turn a little too. If the heading was far less certain than
    the position, then to correct it is not to slide; so an axis counts for less, the vaguer the guess is along it."""
    stiffness, spread, variance = congruent(motions, inverse(covariance)), inverse(displacement), 0.0
    for k in range(6):
        variance = max(variance, 1 / stiffness[k, k] if stiffness[k, k] > 0 else 0.0)
    for i in range(6):
        for j in range(6):
            spread[i, j] += covariance[i, j] / variance
    metric = inverse(spread)
    lengths, columns = congruent(motions, metric), np.empty((6, 6))
    for i in range(6):
        lengths[i, i] += stiffness[i, i] == 0
        for j in range(6):
            columns[i, j] = motions[j, i]
    return compose(congruent(columns, inverse(lengths)), metric)


def weak_axes(projector: np.ndarray) -> tuple[str, ...]:
    """The names of the axes that take a real part in the weak motions."""
    return tuple(name for name, share in zip(AXES, projector.diagonal().tolist(), strict=True) if share > 0.15)
