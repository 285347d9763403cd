"""The plane of each patch."""

from __future__ import annotations

import math

import numpy as np

from registration_ros.geometry.cells import block_at, cell_of, place_in_block
from registration_ros.jit import kernel, leaf, whole

# Columns of a patch, after its position (0 to 2) and the rest of its unit normal (3 and 4). The last two are variances.
NORMAL_Z, THICKNESS, TILT = 5, 6, 7
THIN = 0.25  # cells: a patch that is thicker is an edge or a bush
LEVEL = 0.8  # a normal with more than this in z is of a floor or a ceiling, which fit wherever the vehicle is


@leaf
def plane_of(xx: float, xy: float, xz: float, yy: float, yz: float, zz: float) -> tuple[float, ...]:
    """The unit normal of a covariance, then its least and its middle eigenvalue."""
    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    spread = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-60
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = math.acos(min(1.0, max(-1.0, determinant / (2 * spread**3)))) / 3
    least, most = mean + 2 * spread * math.cos(angle + 2 * math.pi / 3), mean + 2 * spread * math.cos(angle)
    a, b, c = xx - least, yy - least, zz - least
    # Each row of the adjugate is a multiple of the normal; the one with the largest diagonal is the most exact.
    ax, ay, az = b * c - yz * yz, a * c - xz * xz, a * b - xy * xy
    if ax >= ay and ax >= az:
        x, y, z = ax, xz * yz - xy * c, xy * yz - xz * b
    elif ay >= az:
        x, y, z = xz * yz - xy * c, ay, xy * xz - a * yz
    else:
        x, y, z = xy * yz - xz * b, xy * xz - a * yz, az
    length = math.sqrt(x * x + y * y + z * z)
    if not length > 0:
        return 0.0, 0.0, 1.0, 0.0, 0.0
    return x / length, y / length, z / length, max(least, 0.0), max(3 * mean - least - most, 0.0)


@leaf
def _gather(
    table: np.ndarray, cells: np.ndarray, centre: np.ndarray, size: float, ring: int, found: np.ndarray, count: int
) -> int:
    """Add neighbours to `found`: those in the adjacent cells, then ever farther ones. Its last 8 are scratch."""
    level, stride = whole(ring == 2), 1 + whole(ring == 1)
    per_metre = 1 / (size * (1 << 2 * level))
    x, y, z = cell_of(centre[0], per_metre), cell_of(centre[1], per_metre), cell_of(centre[2], per_metre)
    x, y, z, blocks = x - stride, y - stride, z - stride, len(found) - 8  # the cells lie in the corners' blocks
    for n in range(8):
        i, j, k = 2 * stride * (n >> 2), 2 * stride * (n >> 1 & 1), 2 * stride * (n & 1)
        found[blocks + n] = block_at(table, x + i, y + j, z + k, level)
    for i in range(x, x + 3 * stride, stride):
        for j in range(y, y + 3 * stride, stride):
            for k in range(z, z + 3 * stride, stride):
                corner = 4 * (i >> 2 != x >> 2) + 2 * (j >> 2 != y >> 2) + (k >> 2 != z >> 2)
                entry = cells[found[blocks + corner], place_in_block(i, j, k)]
                new = entry >= 0 and (ring > 0 or entry & 1 == 1)
                if new and ring:
                    for known in range(count):
                        new &= found[known] != entry >> 1
                found[count] = entry >> 1
                count += new
    return count


@kernel
def fit_planes(
    table: np.ndarray,
    cells: np.ndarray,
    centroids: np.ndarray,
    patches: np.ndarray,
    size: float,
    flat: bool,
    chosen: np.ndarray,
) -> None:
    """Fit each chosen patch to the nearest neighbours that span a plane. In a flat map, planes stand upright."""
    found = np.empty(3 * 27 + 1 + 8, np.int64)
    for patch in chosen:
        own, count = centroids[patch], whole(0)
        for column in range(8):  # unless a plane is found: a blob, which counts for fitness and barely pulls
            patches[patch, column] = own[column] if column < 3 else column == 4
        patches[patch, THICKNESS], patches[patch, TILT] = size * size, 1.0
        for ring in range(2 if flat else 3):
            count = _gather(table, cells, own, size, ring, found, count)
            if count < (3 if flat else 6):
                continue
            total = mx = my = mz = xx = xy = xz = yy = yz = zz = 0.0
            for k in range(count):
                other = centroids[found[k]]
                w, x, y, z = other[3], other[0] - own[0], other[1] - own[1], other[2] - own[2]
                total, mx, my, mz = total + w, mx + w * x, my + w * y, mz + w * z
                xx, xy, xz = xx + w * x * x, xy + w * x * y, xz + w * x * z
                yy, yz, zz = yy + w * y * y, yz + w * y * z, zz + w * z * z
            mx, my, mz = mx / total, my / total, mz / total
            xx, xy, xz = xx / total - mx * mx, xy / total - mx * my, xz / total - mx * mz
            yy, yz, zz = yy / total - my * my, yz / total - my * mz, zz / total - mz * mz
            nx, ny, nz, least, middle = plane_of(xx, xy, xz, yy, yz, 2 * (xx + yy) if flat else zz)
            if middle < 0.12 * size * size * (1 + ring) ** 2:  # a line: one ring of a scan, or a pole
                continue
            offset = mx * nx + my * ny + mz * nz
            shift = offset if abs(offset) < 0.5 * size else 0.0
            row = patches[patch]
            row[0], row[1], row[2] = own[0] + shift * nx, own[1] + shift * ny, own[2] + shift * nz
            row[3], row[4], row[5] = nx, ny, nz
            least = least * count / (count - (2 if flat else 3)) + (offset - shift) ** 2
            row[THICKNESS], row[TILT] = min(least, size * size), min(1.0, least / (middle * count))
            break
