"""What two surfaces say for and against a pose."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from registration_ros.geometry import se3
from registration_ros.geometry.cells import patch_near
from registration_ros.geometry.patches import THICKNESS
from registration_ros.jit import kernel
from registration_ros.registration.prepared import Prepared


@dataclass(frozen=True, eq=False)
class Evidence:
    """Rightly aligned surfaces coincide until one of them ends. Wrongly aligned, they cross and drift apart."""

    T: np.ndarray  # between the prepared clouds
    overlap: float  # share of the smaller cloud that lies on the other, facing the same way
    conflict: float  # of the patches that stand over the other surface, the share that stand clear of it
    shared: np.ndarray  # for each overlapping patch: its position, its normal, and the other surface's normal
    patches: float  # how many overlap, in the whole clouds

    @property
    def score(self) -> float:
        """For ranking. Grip and detail count a little, since any plane or corner lies cleanly on any other."""
        return self.overlap * (1 - self.conflict) ** 4 * (self.grip + 0.003) ** 0.1 * (self.detail + 0.03) ** 0.2

    @functools.cached_property
    def grip(self) -> float:
        """How much of the overlap resists the least resisted motion: 0 for a plane or a corridor, at most 1/3."""
        if len(self.shared) < 6:
            return 0.0
        points = self.shared[:, :3] - self.shared[:, :3].mean(axis=0)
        x, y, z = points.T / (np.sqrt(np.vdot(points, points) / len(points)) or 1.0)
        # With one normal from each cloud, their noise averages out and cannot pass for shape.
        A, B = (
            np.array([u, v, w, y * w - z * v, z * u - x * w, x * v - y * u])
            for u, v, w in self.shared.T[3:].reshape(2, 3, -1)
        )
        return max(float(np.linalg.eigvalsh(A @ B.T + B @ A.T)[0]) / (2 * len(points)), 0.0)

    @functools.cached_property
    def detail(self) -> float:
        """The share of the overlap that is not on its three largest planes."""
        rest = self.shared[:: len(self.shared) // 400 + 1]
        total = max(len(rest), 1)
        for _ in range(3):
            if len(rest):
                seeds = rest[:: len(rest) // 40 + 1]
                heights = seeds[:, 3:6] @ rest[:, :3].T - (seeds[:, 3:6] * seeds[:, :3]).sum(axis=1, keepdims=True)
                on = np.abs(heights) < 0.6
                rest = rest[~on[on.sum(axis=1).argmax()]]
        return len(rest) / total


def weigh(source: Prepared, target: Prepared, T: np.ndarray) -> Evidence:
    sides, on, off, overlap = [], 0.0, 0.0, []
    for cloud, other, T_other_cloud in ((source, target.surface, T), (target, source.surface, se3.invert(T))):
        shared, clashes = _compare(cloud.sample, other.table, other.cells, other.patches, T_other_cloud)
        share = len(cloud.surface) / len(cloud.sample) / 2
        on, off = on + share * len(shared), off + share * clashes
        sides.append(shared)
        overlap.append(len(shared) / len(cloud.sample))
    return Evidence(T, max(overlap), off / max(on + off, 1), max(sides, key=len), on)


@kernel
def _compare(
    own: np.ndarray, table: np.ndarray, cells: np.ndarray, patches: np.ndarray, T: np.ndarray
) -> tuple[np.ndarray, int]:
    """The rows of `Evidence.shared`, and the number of patches in conflict. Cells are one unit long."""
    shared, count, clashes = np.empty((len(own), 9)), 0, 0
    for i in range(len(own)):
        row = shared[count]
        for k in range(3):
            row[k] = T[k, 0] * own[i, 0] + T[k, 1] * own[i, 1] + T[k, 2] * own[i, 2] + T[k, 3]
            row[3 + k] = T[k, 0] * own[i, 3] + T[k, 1] * own[i, 4] + T[k, 2] * own[i, 5]
        x, y, z = row[0], row[1], row[2]
        found = patch_near(table, cells, 1.0, x, y, z, 0)
        if found < 0:
            found = patch_near(table, cells, 1.0, x, y, z, 1)
        if found < 0:
            continue
        # The lookup is rough at a distance, so drop onto the plane that it gave and look again.
        near = patches[found]
        height = (x - near[0]) * near[3] + (y - near[1]) * near[4] + (z - near[2]) * near[5]
        foot = patch_near(table, cells, 1.0, x - height * near[3], y - height * near[4], z - height * near[5], 0)
        near = patches[foot if foot >= 0 else found]
        x, y, z = x - near[0], y - near[1], z - near[2]
        across, thickness = (x * near[3] + y * near[4] + z * near[5]) ** 2, own[i, THICKNESS] + near[THICKNESS]
        if x * x + y * y + z * z - across > 1.0 or across > 3.0**2 or thickness > 0.5:
            continue  # beyond the other's edge, too far off to be the same thing, or no surface at all
        facing = row[3] * near[3] + row[4] * near[4] + row[5] * near[5]
        if across > 0.2**2 + 2 * thickness:
            clashes += 1
        elif abs(facing) > 0.8:
            for k in range(3):
                row[6 + k] = near[3 + k] if facing > 0 else -near[3 + k]
            count += 1
    return shared[:count], clashes
