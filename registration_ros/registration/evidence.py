"""What two surfaces say for and against a pose."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from registration_ros.geometry import se3
from registration_ros.geometry.patches import THICKNESS
from registration_ros.geometry.surface import Surface
from registration_ros.registration.prepared import Prepared


@dataclass(frozen=True, eq=False)
class Evidence:
    """Surfaces that are rightly aligned coincide until one of them ends. Wrongly aligned, they cross and drift apart."""

    T: np.ndarray  # between the prepared clouds
    overlap: float  # share of the smaller cloud that lies on the other, facing the same way
    conflict: float  # of the patches that stand over the other surface, the share that stand clear of it
    shared: np.ndarray  # for each overlapping patch: its position, its normal, and the other surface's normal
    patches: float  # how many overlap, in the whole clouds

    @property
    def score(self) -> float:
        """For ranking. Grip counts a little, since any plane lies cleanly on any other."""
        return self.overlap * (1 - self.conflict) ** 4 * (self.grip + 0.003) ** 0.1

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

    @property
    def detail(self) -> float:
        """The share of the overlap that is not on its three largest planes."""
        rest = self.shared[:: len(self.shared) // 400 + 1]
        total = max(len(rest), 1)
        for _ in range(3):
            if len(rest):
                seeds = rest[:: len(rest) // 40 + 1]
                heights = seeds[:, 3:6] @ rest[:, :3].T - _dots(seeds[:, 3:6], seeds[:, :3])[:, None]
                on = np.abs(heights) < 0.6
                rest = rest[~on[on.sum(axis=1).argmax()]]
        return len(rest) / total


def weigh(source: Prepared, target: Prepared, T: np.ndarray) -> Evidence:
    sides, on, off, overlap = [], 0.0, 0.0, []
    for cloud, other, T_other_cloud in ((source, target, T), (target, source, se3.invert(T))):
        shared, clashes = _compare(cloud.sample, other.surface, T_other_cloud)
        share = len(cloud.surface) / len(cloud.sample) / 2
        on, off = on + share * len(shared), off + share * clashes
        sides.append(shared)
        overlap.append(len(shared) / len(cloud.sample))
    return Evidence(T, max(overlap), off / max(on + off, 1), max(sides, key=len), on)


def _compare(patches: np.ndarray, surface: Surface, T: np.ndarray) -> tuple[np.ndarray, int]:
    """The rows of `Evidence.shared`, and the number of patches in conflict."""
    points = se3.transform(T, patches[:, :3])
    rough = surface.nearest(points, 2)
    rows = np.flatnonzero(rough >= 0)
    patches, points, near = patches.take(rows, 0), points.take(rows, 0), surface.patches.take(rough[rows], 0)
    # The lookup is rough at a distance, so drop onto the plane that it gave and look again.
    found = surface.nearest(points - _dots(points - near[:, :3], near[:, 3:6])[:, None] * near[:, 3:6])
    near = surface.patches.take(np.where(found >= 0, found, rough[rows]), 0)
    normals, gaps = patches[:, 3:6] @ T[:3, :3].T, points - near[:, :3]
    across, thickness = _dots(gaps, near[:, 3:6]) ** 2, patches[:, THICKNESS] + near[:, THICKNESS]
    over = (_dots(gaps, gaps) - across < 1.0) & (across < 3.0**2) & (thickness < 0.5)
    close, facing = across < 0.2**2 + 2 * thickness, _dots(normals, near[:, 3:6])
    shared = np.hstack([points, normals * np.sign(facing)[:, None], near[:, 3:6]])
    return shared.compress(over & close & (np.abs(facing) > 0.8), 0), int(np.count_nonzero(over & ~close))


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)
