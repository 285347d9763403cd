"""What two surfaces say for and against a pose."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from registration_ros.geometry import se3
from registration_ros.geometry.cells import patch_near
from registration_ros.geometry.patches import THICKNESS
from registration_ros.jit import kernel, whole
from registration_ros.registration.prepared import Prepared

# Lengths are in voxels.
_REACH = 3.0  # surfaces farther apart are different things
_SLACK = 0.35  # between surfaces that coincide, besides their thickness: depth cameras warp by about this
_CLEAR = 2.0  # a patch that stands this much beyond the slack conflicts fully; a nearer one, in proportion
_THICKEST = 0.5  # the summed variance of two patches beyond which they are no surface
_PARALLEL = 0.8  # the cosine between the normals of patches that face the same way
_ON_PLANE = 0.6
# Where each vector starts in a row of shared surface. The first two are as in a patch.
_POSITION, _NORMAL, _OTHER_NORMAL = 0, 3, 6
_IN_PLANE = np.ix_([0, 1, 5], [0, 1, 5])  # of the six motions: x, y and yaw


class Agreement(NamedTuple):
    """Rightly aligned surfaces coincide until one of them ends. Wrongly aligned, they cross and drift apart."""

    T: np.ndarray  # between the prepared clouds
    patches: float  # how many lie on the other surface, facing the same way
    overlap: float  # their share of one cloud, whichever is higher
    conflict: float  # of the patches that stand over the other surface, the share that stand clear of it
    edges: float  # patches that touch the other surface but face another way, for each one that lies on it
    grip: float  # how much of the overlap resists the least resisted motion: 0 for a plane or a corridor
    detail: float  # the share of the overlap that is not on its three largest planes, or in 2D its two longest lines


def examine(source: Prepared, target: Prepared, T: np.ndarray) -> Agreement:
    sides = []
    for own, other, T_other_own in ((source, target, T), (target, source, se3.invert(T))):
        surface = other.surface
        sides.append(_compare(own.patches, surface.table, surface.cells, other.patches, other.radius, T_other_own))
    shared, lying, feet, weights, edges = zip(*sides, strict=True)
    # What stands on a floor that both clouds show is clutter, and says nothing against the pose.
    against = sum(float(weights[k][~lying[1 - k][feet[k]]].sum()) for k in (0, 1)) / 2
    patches, most = (len(shared[0]) + len(shared[1])) / 2, max(shared, key=len)
    return Agreement(
        T,
        patches,
        overlap=max(len(shared[k]) / len(lying[k]) for k in (0, 1)),
        conflict=against / max(patches + against, 1),
        edges=sum(edges) / 2 / (patches + 1),
        grip=grip_of(most, source.flat),
        detail=_detail(most, 2 if source.flat else 3),
    )


def grip_of(shared: np.ndarray, flat: bool = False) -> float:
    """From rows of a position, in voxels, and the normals of both surfaces there."""
    resistance = _resistance(shared)
    return max(float(np.linalg.eigvalsh(resistance[_IN_PLANE] if flat else resistance)[0]), 0.0)


@kernel
def _compare(
    own: np.ndarray, table: np.ndarray, cells: np.ndarray, patches: np.ndarray, radius: float, T: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """One cloud's patches against a surface of unit cells that ends within `radius` of its origin.

    Returns the rows of shared surface; which patches they are; for each patch that stands clear, the one beneath it
    and the weight of that conflict; and the number of edges.
    """
    shared, lying, count = np.empty((len(own), 9)), np.zeros(len(own), np.bool_), 0
    feet, weights, clashes, edges = np.empty(len(own), np.int64), np.empty(len(own)), 0, 0
    for i in range(len(own)):
        x = T[0, 0] * own[i, 0] + T[0, 1] * own[i, 1] + T[0, 2] * own[i, 2] + T[0, 3]
        y = T[1, 0] * own[i, 0] + T[1, 1] * own[i, 1] + T[1, 2] * own[i, 2] + T[1, 3]
        z = T[2, 0] * own[i, 0] + T[2, 1] * own[i, 1] + T[2, 2] * own[i, 2] + T[2, 3]
        if x * x + y * y + z * z > (radius + _REACH) ** 2:
            continue
        foot = patch_near(table, cells, 1.0, x, y, z, whole(0))
        if foot < 0:
            foot = patch_near(table, cells, 1.0, x, y, z, whole(1))
        if foot < 0:
            continue
        # The lookup is rough at a distance, so drop onto the plane that it gave and look again.
        nx, ny, nz = patches[foot, _NORMAL], patches[foot, _NORMAL + 1], patches[foot, _NORMAL + 2]
        height = (x - patches[foot, 0]) * nx + (y - patches[foot, 1]) * ny + (z - patches[foot, 2]) * nz
        nearer = patch_near(table, cells, 1.0, x - height * nx, y - height * ny, z - height * nz, whole(0))
        foot = nearer if nearer >= 0 else foot
        nx, ny, nz = patches[foot, _NORMAL], patches[foot, _NORMAL + 1], patches[foot, _NORMAL + 2]
        dx, dy, dz = x - patches[foot, 0], y - patches[foot, 1], z - patches[foot, 2]
        height, thickness = abs(dx * nx + dy * ny + dz * nz), own[i, THICKNESS] + patches[foot, THICKNESS]
        if dx * dx + dy * dy + dz * dz - height**2 > 1.0 or height > _REACH or thickness > _THICKEST:
            continue  # the first: beyond the other's border
        clearance = height - math.sqrt(_SLACK**2 + 2 * thickness)
        if clearance > 0:
            feet[clashes], weights[clashes] = foot, min(clearance / _CLEAR, 1.0)
            clashes += 1
            continue
        facing = 0.0
        for k in range(3):
            turned = T[k, 0] * own[i, _NORMAL] + T[k, 1] * own[i, _NORMAL + 1] + T[k, 2] * own[i, _NORMAL + 2]
            shared[count, _NORMAL + k] = turned
            facing += turned * patches[foot, _NORMAL + k]
        if abs(facing) <= _PARALLEL:
            edges += 1
            continue
        shared[count, _POSITION], shared[count, _POSITION + 1], shared[count, _POSITION + 2] = x, y, z
        for k in range(3):
            shared[count, _OTHER_NORMAL + k] = math.copysign(1.0, facing) * patches[foot, _NORMAL + k]
        lying[i] = True
        count += 1
    return shared[:count], lying, feet[:clashes], weights[:clashes], edges


@kernel
def _resistance(shared: np.ndarray) -> np.ndarray:
    """6 x 6: the mean information of the rows about a motion, with turns measured at their RMS radius."""
    total, centre, squares, rows = np.zeros((6, 6)), np.zeros(3), 0.0, np.zeros((2, 6))
    for i in range(len(shared)):
        for k in range(3):
            centre[k] += shared[i, k] / len(shared)
            squares += shared[i, k] ** 2 / len(shared)
    scale = 1 / math.sqrt(max(squares - centre[0] ** 2 - centre[1] ** 2 - centre[2] ** 2, 1.0))
    for i in range(len(shared)):
        x, y, z = (
            (shared[i, 0] - centre[0]) * scale,
            (shared[i, 1] - centre[1]) * scale,
            (shared[i, 2] - centre[2]) * scale,
        )
        for side in range(2):
            first = _OTHER_NORMAL if side else _NORMAL
            u, v, w = shared[i, first], shared[i, first + 1], shared[i, first + 2]
            rows[side, 0], rows[side, 1], rows[side, 2] = u, v, w
            rows[side, 3], rows[side, 4], rows[side, 5] = y * w - z * v, z * u - x * w, x * v - y * u
        # With one normal from each cloud, their noise averages out and cannot pass for shape.
        for a in range(6):
            for b in range(6):
                total[a, b] += (rows[0, a] * rows[1, b] + rows[1, a] * rows[0, b]) * (0.5 / len(shared))
    return total


@kernel
def _detail(shared: np.ndarray, planes: int) -> float:
    stride = len(shared) // 400 + 1
    total = left = len(shared) // stride
    rest, on = np.empty((6, total), np.float32), np.zeros((2, total), np.bool_)
    for i in range(total):
        for k in range(6):
            rest[k, i] = shared[i * stride, k]
    for _ in range(planes):
        most, best = -1, 0  # `on[best]` marks the largest plane so far
        for seed in range(0, left, left // 40 + 1):
            nx, ny, nz = rest[_NORMAL, seed], rest[_NORMAL + 1, seed], rest[_NORMAL + 2, seed]
            offset, count, marks = nx * rest[0, seed] + ny * rest[1, seed] + nz * rest[2, seed], 0, on[1 - best]
            for i in range(left):
                marks[i] = abs(nx * rest[0, i] + ny * rest[1, i] + nz * rest[2, i] - offset) < np.float32(_ON_PLANE)
                count += marks[i]
            if count > most:
                most, best = count, 1 - best
        kept = 0
        for i in range(left):
            for k in range(6):
                rest[k, kept] = rest[k, i]
            kept += not on[best, i]
        left = kept
    return left / max(total, 1)
