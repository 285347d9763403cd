"""Robust point-to-plane ICP against a Surface.

Twelve unknowns, all in the source's frame: the pose, and the velocity that the source's deskewing missed. Finding
patches is the costly part, so each matching serves several reweighted solves of the same linear model.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from registration_ros.fitting.observability import Z, weak_axes, weak_projector
from registration_ros.fitting.plane_model import (
    HELD,
    NOISE_BINS,
    RANGE,
    ROW_MATCHED,
    ROW_RESIDUAL,
    ROW_SIDE,
    ROW_TILT,
    ROW_TOLERANCE,
    ROW_VARIANCE,
    ROW_WEIGHT,
    SENSOR,
    TIME,
    linearize,
    normal_equations,
    placed,
    shared_error,
    weigh,
)
from registration_ros.geometry.cells import nearest
from registration_ros.geometry.patches import LEVEL
from registration_ros.geometry.se3 import between, compose, exp
from registration_ros.geometry.small_matrices import congruent, corner, inverse
from registration_ros.geometry.surface import Surface
from registration_ros.jit import inner, kernel, leaf, single, whole

_GROUND = 0.05  # the share of its weight that the ground keeps, when asking what else fixes the pose
ROUGH = 0.007  # the variance of normals at which a matching holds half as far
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
    errors: np.ndarray  # for each point, how many deviations it lies beyond its plane, as seen from the sensor
    placed: np.ndarray  # 3 x N: the points in the target's frame, about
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
    return Prior(np.diag([(30 * surface.size) ** 2] * 3 + [1.0] * 3 + [HELD] * 6), np.zeros(6), planar)


def align(
    surface: Surface,
    source: np.ndarray,
    guess: np.ndarray,
    reach: float,
    prior: Prior,
    noise: np.ndarray,
    depth: float = 0.0,
    recent: bool = False,
) -> Fit:
    """Fit N x 8 float32 points that the guess leaves up to about `reach` from their planes (at most 16 cells).

    `depth` is how far behind its face a wall returns a ray, in a map whose walls are drawn too thick. A map
    of `recent` scans is not matched afresh any sooner in foliage: that would slide each ring of a scan onto the last.
    """
    T, velocity, information, (bias, correlation), weak, hits, errors, moved, inliers, squares, iterations = _align(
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
        depth,
        recent,
    )
    fitness, rmse = inliers / max(len(source), 1), math.sqrt(squares / max(inliers, 1))
    axes = weak_axes(weak)
    return Fit(T, velocity, information, bias, correlation, weak, axes, hits, errors, moved, fitness, rmse, iterations)


@kernel
def mean_range(source: np.ndarray) -> float:
    total = 0.0
    for i in range(len(source)):
        total += source[i, RANGE]
    return total / len(source)


@kernel
def deskewed(source: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """3 x N: the points with a constant velocity taken out, to the second order."""
    xyz = np.empty((3, len(source)), np.float32)
    vx, vy, vz = single(velocity[0]), single(velocity[1]), single(velocity[2])
    wx, wy, wz, half = single(velocity[3]), single(velocity[4]), single(velocity[5]), single(0.5)
    for i in range(len(source)):
        x, y, z, t = source[i, 0], source[i, 1], source[i, 2], source[i, TIME]
        dx, dy, dz = t * (vx + wy * z - wz * y), t * (vy + wz * x - wx * z), t * (vz + wx * y - wy * x)
        xyz[0, i] = x + dx + half * t * (wy * dz - wz * dy)
        xyz[1, i] = y + dy + half * t * (wz * dx - wx * dz)
        xyz[2, i] = z + dz + half * t * (wx * dy - wy * dx)
    return xyz


@inner
def _shortened(xyz: np.ndarray, source: np.ndarray, metres: float) -> np.ndarray:
    """So that a point inside a thick wall is matched with the face that the sensor is in front of."""
    ends = xyz.copy()
    for k in range(3):
        for i in range(len(source)):
            ends[k, i] -= metres * (source[i, k] - source[i, SENSOR + k]) / source[i, RANGE]
    return ends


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


@leaf
def _rank(projector: np.ndarray) -> int:
    trace = 0.5
    for k in range(6):
        trace += projector[k, k]
    return whole(trace)


@inner
def _weak(H: np.ndarray, model: np.ndarray, xyz: np.ndarray, covariance: np.ndarray, planar: bool) -> np.ndarray:
    """The projector onto the weak motions. The noise of rough ground can drown the few things that stand on it, so
    they are asked again with the ground's weight all but gone."""
    weights, tilts = model[ROW_WEIGHT], model[ROW_TILT]
    weak = weak_projector(H, xyz, weights, tilts, covariance)
    if not _rank(weak):
        return weak
    for i in range(len(weights)):
        weights[i] *= _GROUND if abs(model[Z, i]) > LEVEL else 1.0
    standing = weak_projector(normal_equations(model, planar), xyz, weights, tilts, covariance)
    return standing if _rank(standing) < _rank(weak) else weak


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
def _evenness(model: np.ndarray) -> float:
    """From 1 on planes, which hold for a cell and more, toward 0 in foliage, where each patch faces its own way."""
    tilts = total = single(1e-20)
    for i in range(model.shape[1]):
        weight = model[ROW_MATCHED, i] / model[ROW_VARIANCE, i]
        tilts, total = tilts + weight * model[ROW_TILT, i], total + weight
    return 1 / (1 + tilts / total / ROUGH)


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
    depth: float,
    recent: bool,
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
        moved = placed(T, xyz)
        found = nearest(table, cells, size, placed(T, _shortened(xyz, source, depth)) if depth else moved, levels)
        model = linearize(patches, size, roughness, found, source, xyz, moved, T, noise, depth)
        even = 1.0 if recent else _evenness(model)
        so_far, step, departure, judged = between(guess, T), np.zeros(12), np.zeros(12), False
        while True:
            weigh(model, step, gate)
            H = normal_equations(model, planar)
            if gate == 0:
                if not judged:
                    weak, judged = _weak(H, model, xyz, covariance, planar), True
                if _rank(weak):
                    H = _without(H, weak)
            for k in range(6):
                departure[k], departure[6 + k] = so_far[k] + step[k], velocity[k] + step[6 + k] - expected_velocity[k]
            change = _solve(H, covariance, departure, 0.1 * gate, lever, correlation)
            for k in range(12):
                step[k] += change[k]
            iterations += 1
            changed, stale = _length(change, lever, span), _length(step, lever, span) > 0.4 * (size * even + gate)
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
    so_far = between(guess, T)
    for i in range(6):  # what the weak directions gained is noise
        departure[i] = so_far[i]
        for j in range(6):
            departure[i] -= weak[i, j] * so_far[j]
    T = compose(guess, exp(departure))
    weigh(model, step, 0.0)
    bias = shared_error(model, moved, H, weak, size, lever)
    errors, inliers, squares = np.empty(n, np.float32), 0, 0.0
    for i in range(n):
        square = model[ROW_RESIDUAL, i] ** 2
        inside = (found[i] >= 0) & (square < model[ROW_TOLERANCE, i])
        errors[i] = model[ROW_RESIDUAL, i] * model[ROW_SIDE, i] / math.sqrt(model[ROW_VARIANCE, i])
        found[i] = found[i] if inside else -1
        inliers, squares = inliers + inside, squares + inside * square
    return (
        T,
        velocity,
        _pose_information(H, covariance, correlation),
        bias,
        weak,
        found,
        errors,
        moved,
        inliers,
        squares,
        iterations,
    )
