"""Robust point-to-plane ICP against a Surface.

Twelve unknowns, all in the source's frame: the pose, and the velocity that the source's deskewing missed. Finding
patches is the costly part, so each matching serves several reweighted solves of the same linear model.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from registration_ros.geometry.cells import nearest, voxel_hash
from registration_ros.geometry.patches import THICKNESS, TILT
from registration_ros.geometry.se3 import compose, exp, invert, log
from registration_ros.geometry.small_matrices import congruent, corner, inverse
from registration_ros.geometry.surface import Surface
from registration_ros.jit import inner, kernel, leaf, single, whole
from registration_ros.registration.observability import weak_axes, weak_projector

# Columns of a source point, after x, y, z: seconds from the pose's instant, the sensor's position (4 to 6), and range.
TIME, RANGE = 3, 7
NOISE_BINS = 16
# Rows of the linear model, after the six of the Jacobian.
_TIME, _OFFSET, _VARIANCE, _TILT, _MATCHED, _TOLERANCE, _RESIDUAL, _WEIGHT = range(6, 14)

_KERNEL_WIDTH = 3.0  # of the Geman-McClure weight, in deviations
_MOST_ITERATIONS = 40


class Prior(NamedTuple):
    """What is believed before the fit, about the guess and in its frame."""

    covariance: np.ndarray  # 12 x 12, of the pose and the velocity; none between the two
    velocity: np.ndarray  # linear and angular, still to be taken out of the points
    planar: bool = False  # z, roll and pitch stay as guessed
    correlation: float = 4.0  # points share their errors, so that this many count as one


class Fit(NamedTuple):
    T_target_source: np.ndarray
    velocity: np.ndarray
    information: np.ndarray  # 6 x 6 in the source's frame, from the points alone; none in weak directions
    bias: np.ndarray  # 6 x 6: the covariance of the error that whole regions share, which more scans do not shrink
    correlation: float  # how many times that exceeds what independent points would leave, in x and y
    unfixed: np.ndarray  # 6 x 6: the projector onto the motions that the points do not fix
    weak: tuple[str, ...]  # the source's axes that take part in those
    hits: np.ndarray  # for each point, the patch that it lies on, or -1
    errors: np.ndarray  # for each point, its distance from the plane in deviations
    fitness: float
    rmse: float
    iterations: int


def as_source(points: np.ndarray) -> np.ndarray:
    """N x 3 points with no times and no known viewpoint, in the columns that `align` takes."""
    source = np.zeros((len(points), 8), np.float32)
    source[:, :3] = points
    return source


def usual_noise(surface: Surface) -> np.ndarray:
    """Range noise for each `noise_bin`, where nothing is known of the sensor."""
    return np.full(NOISE_BINS, 0.25 * surface.size)


def loose_prior(surface: Surface, planar: bool = False) -> Prior:
    """Holds the pose only where the points do not, and the velocity at zero."""
    return Prior(np.diag([(30 * surface.size) ** 2] * 3 + [1.0] * 3 + [1e-10] * 6), np.zeros(6), planar)


def align(
    surface: Surface, source: np.ndarray, guess: np.ndarray, reach: float, prior: Prior, noise: np.ndarray
) -> Fit:
    """Fit N x 8 float32 points that the guess leaves up to about `reach` from their planes (at most 16 cells)."""
    T, velocity, information, (bias, correlation), weak, hits, errors, inliers, squares, iterations = _align(
        surface.table,
        surface.cells,
        surface.patches,
        surface.size,
        surface.roughness,
        source,
        guess,
        reach,
        *prior,
        noise,
    )
    fitness, rmse = inliers / max(len(source), 1), math.sqrt(squares / max(inliers, 1))
    return Fit(
        T, velocity, information, bias, correlation, weak, weak_axes(weak), hits, errors, fitness, rmse, iterations
    )


@leaf
def noise_bin(distance: float) -> int:
    return min(int(3 * math.sqrt(distance)), NOISE_BINS - 1)


@kernel
def deskewed(source: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """3 x N: the points with a constant velocity taken out, to the second order."""
    xyz = np.empty((3, len(source)), np.float32)
    vx, vy, vz, wx, wy, wz = velocity[0], velocity[1], velocity[2], velocity[3], velocity[4], velocity[5]
    for i in range(len(source)):
        x, y, z, t = source[i, 0], source[i, 1], source[i, 2], source[i, TIME]
        dx, dy, dz = t * (vx + wy * z - wz * y), t * (vy + wz * x - wx * z), t * (vz + wx * y - wy * x)
        xyz[0, i] = x + dx + 0.5 * t * (wy * dz - wz * dy)
        xyz[1, i] = y + dy + 0.5 * t * (wz * dx - wx * dz)
        xyz[2, i] = z + dz + 0.5 * t * (wx * dy - wy * dx)
    return xyz


@inner
def _placed(T: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    moved = np.empty(xyz.shape, np.float32)
    for k in range(3):
        a, b, c, d = single(T[k, 0]), single(T[k, 1]), single(T[k, 2]), single(T[k, 3])
        for i in range(xyz.shape[1]):
            moved[k, i] = a * xyz[0, i] + b * xyz[1, i] + c * xyz[2, i] + d
    return moved


@inner
def _linearize(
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
        model[_TIME, i], model[_OFFSET, i] = source[i, TIME], matched * (mx * dx + my * dy + mz * dz)
        model[_VARIANCE, i] = (
            sensed + single(roughness**2) + single(4) * thickness + matched * tilt * (dx * dx + dy * dy + dz * dz)
        )
        model[_TILT, i], model[_MATCHED, i] = tilt, matched
        model[_TOLERANCE, i] = max(single(9) * (sensed + thickness), single(0.25 * size * size))
    return model


@leaf
def _weigh(model: np.ndarray, step: np.ndarray, gate: float) -> None:
    residual, weight, time = model[_RESIDUAL], model[_WEIGHT], model[_TIME]
    for i in range(len(residual)):
        residual[i] = model[_OFFSET, i]
    for k in range(6):
        row, shift, rate = model[k], single(step[k]), single(step[6 + k])
        for i in range(len(residual)):
            residual[i] += row[i] * (shift + time[i] * rate)
    widening, width = single((gate / _KERNEL_WIDTH) ** 2), single(_KERNEL_WIDTH**2)
    for i in range(len(residual)):
        variance = model[_VARIANCE, i] + widening
        share = width / (width * variance + residual[i] * residual[i])
        weight[i] = model[_MATCHED, i] * variance * share * share


@inner
def _normal_equations(model: np.ndarray) -> np.ndarray:
    """13 x 13: the Hessian, with the gradient as its last row and column."""
    H, time, weight = np.zeros((13, 13)), model[_TIME], model[_WEIGHT]
    for a in range(6):
        for b in range(a, 7):
            first, second = model[a], model[b if b < 6 else _RESIDUAL]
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
def _solve(
    H: np.ndarray, covariance: np.ndarray, departure: np.ndarray, slack: float, lever: float, correlation: float
) -> np.ndarray:
    """The step that balances the points against the prior, which yields where the points plainly disagree."""
    A, gradient, step = corner(H, whole(0), whole(12)), np.zeros(12), np.zeros(12)
    for start in range(0, 12, 6):
        loosened = corner(covariance, start, whole(6))
        for k in range(6):
            loosened[k, k] += (slack / lever if k > 2 else slack) ** 2 * (start == 0)
        stiffness, surprise = inverse(loosened), 0.0
        for i in range(6):
            for j in range(6):
                surprise += departure[start + i] * stiffness[i, j] * departure[start + j]
        share = correlation / (1 + surprise / 25)
        for i in range(6):
            gradient[start + i] = H[start + i, 12]
            for j in range(6):
                A[start + i, start + j] += share * stiffness[i, j]
                gradient[start + i] += share * stiffness[i, j] * departure[start + j]
    A = inverse(A)
    for i in range(12):
        for j in range(12):
            step[i] -= A[i, j] * gradient[j]
    return step


@inner
def _pose_information(H: np.ndarray, covariance: np.ndarray, correlation: float) -> np.ndarray:
    """What the points say of the pose, whatever the velocity is."""
    six = whole(6)
    of_velocity, coupling = inverse(corner(covariance, six, six)), np.zeros((6, 6))
    for i in range(6):
        for j in range(6):
            of_velocity[i, j] += H[6 + i, 6 + j] / correlation
            coupling[i, j] = H[i, 6 + j] / correlation
    information = congruent(coupling, inverse(of_velocity))
    for i in range(6):
        for j in range(6):
            information[i, j] = H[i, j] / correlation - information[i, j]
    return information


@inner
def _shared_error(
    model: np.ndarray, moved: np.ndarray, H: np.ndarray, weak: np.ndarray, size: float, lever: float
) -> tuple[np.ndarray, float]:
    """The sandwich estimate, with regions as its samples: a pallet set down a little aside pulls as one."""
    pulls, spread, regions = np.zeros((128, 8), np.float32), np.zeros((6, 6)), np.empty(moved.shape[1], np.int32)
    for i in range(len(regions)):
        regions[i] = voxel_hash(moved[0, i], moved[1, i], moved[2, i], 0.1 / size) & 127
    for i in range(len(regions)):
        pull = model[_WEIGHT, i] * model[_RESIDUAL, i]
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


@inner
def _without(H: np.ndarray, weak: np.ndarray) -> np.ndarray:
    """The normal equations, silent about the weak motions and their rates."""
    keep = np.zeros((13, 13))
    keep[12, 12] = 1.0
    for i in range(6):
        for j in range(6):
            keep[j, i] = keep[6 + j, 6 + i] = (i == j) - weak[i, j]
    return congruent(keep, H)


@leaf
def _length(step: np.ndarray, lever: float, span: float) -> float:
    """About how far a step moves a typical point."""
    total = 0.0
    for k in range(12):
        total += (step[k] * (lever if k % 6 > 2 else 1.0) * (span if k > 5 else 1.0)) ** 2
    return math.sqrt(total)


@kernel
def _align(
    table: np.ndarray,
    cells: np.ndarray,
    patches: np.ndarray,
    size: float,
    roughness: float,
    source: np.ndarray,
    guess: np.ndarray,
    reach: float,
    covariance: np.ndarray,
    expected_velocity: np.ndarray,
    planar: bool,
    correlation: float,
    noise: np.ndarray,
) -> tuple[Any, ...]:
    n, lever, span = len(source), 0.0, 0.0
    for i in range(n):
        lever += source[i, 0] ** 2 + source[i, 1] ** 2 + source[i, 2] ** 2
        span += source[i, TIME] ** 2
    lever, span = math.sqrt(lever / max(n, 1)) + size, math.sqrt(span / max(n, 1))
    T, velocity, gate = guess, expected_velocity.copy(), reach
    iterations, settled, weak = 0, False, np.zeros((6, 6))
    while True:
        levels = 1 + whole(gate > size) + whole(gate > 4 * size)
        xyz = deskewed(source, velocity)
        moved = _placed(T, xyz)
        found = nearest(table, cells, size, moved, levels)
        model = _linearize(patches, size, roughness, found, source, xyz, moved, T, noise)
        so_far, step, departure, judged = log(compose(invert(guess), T)), np.zeros(12), np.zeros(12), False
        while True:
            _weigh(model, step, gate)
            H = _normal_equations(model)
            for k in range(2, 5 if planar else 2):
                for j in range(13):
                    H[k, j] = H[j, k] = H[k + 6, j] = H[j, k + 6] = 0.0
                H[k, k] = H[k + 6, k + 6] = 1e14
            if gate == 0:
                if not judged:
                    weak, judged = weak_projector(H, xyz, model[_WEIGHT], model[_TILT]), True
                if weak[0, 0] + weak[1, 1] + weak[2, 2] + weak[3, 3] + weak[4, 4] + weak[5, 5] > 0.5:
                    H = _without(H, weak)
            for k in range(6):
                departure[k], departure[6 + k] = so_far[k] + step[k], velocity[k] + step[6 + k] - expected_velocity[k]
            change = _solve(H, covariance, departure, 0.1 * gate, lever, correlation)
            for k in range(12):
                step[k] += change[k]
            iterations += 1
            changed, stale = _length(change, lever, span), _length(step, lever, span) > 0.4 * (size + gate)
            settled = gate == 0 and ((changed < 0.004 * size and not stale) or iterations >= _MOST_ITERATIONS)
            if changed < 0.15 * gate or iterations > _MOST_ITERATIONS - 12:
                gate = 0.5 * gate if gate > 0.6 * size else 0.0
            if settled or stale or levels != 1 + (gate > size) + (gate > 4 * size):
                break
        T = compose(T, exp(step))
        for k in range(6):
            velocity[k] += step[6 + k]
        if settled:
            break
    so_far = log(compose(invert(guess), T))
    for i in range(6):  # what the weak directions gained is noise
        departure[i] = so_far[i]
        for j in range(6):
            departure[i] -= weak[i, j] * so_far[j]
    T = compose(guess, exp(departure))
    _weigh(model, step, 0.0)
    bias = _shared_error(model, moved, H, weak, size, lever)
    errors, inliers, squares = np.empty(n, np.float32), 0, 0.0
    for i in range(n):
        square = model[_RESIDUAL, i] ** 2
        inside = (found[i] >= 0) & (square < model[_TOLERANCE, i])
        errors[i], found[i] = math.sqrt(square / model[_VARIANCE, i]), found[i] if inside else -1
        inliers, squares = inliers + inside, squares + inside * square
    return (
        T,
        velocity,
        _pose_information(H, covariance, correlation),
        bias,
        weak,
        found,
        errors,
        inliers,
        squares,
        iterations,
    )
