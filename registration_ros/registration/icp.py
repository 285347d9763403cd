"""The textbook local methods. They share one loop and differ in how a pair's gap is measured.

The loop is not Open3D's because that has no trimming, no kernel for `point`, and no error per iteration.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from registration_ros.geometry import se3
from registration_ros.geometry.neighbours import kd_tree
from registration_ros.geometry.normals import estimate_normals
from registration_ros.registration.kabsch import fit_pairs
from registration_ros.registration.ndt import gaussians

# The weight of a residual of r kernel widths.
KERNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": np.ones_like,
    "huber": lambda r: 1 / np.maximum(r, 1),
    "cauchy": lambda r: 1 / (1 + r**2),
    "geman-mcclure": lambda r: 1 / (1 + r**2) ** 2,
    "tukey": lambda r: np.maximum(1 - r**2, 0) ** 2,
    "welsch": lambda r: np.exp(-(r**2) / 2),
}
_LONGEST_STEP = 0.3  # in RMS radii; the linear model overshoots beyond it
_FLATNESS = 1e-3  # GICP's variance across a surface, over that along it


@dataclass(frozen=True, eq=False)
class Descent:
    T_target_source: np.ndarray
    errors: tuple[float, ...]  # RMS residual of the pairs, at the start of each iteration


class Icp:
    """A target made ready for one method. Both clouds should be reduced to voxels, and near their origins."""

    def __init__(self, target: np.ndarray, method: str, voxel: float) -> None:
        self.method, self.voxel, self.target = method, voxel, target
        if method == "ndt":
            self.target, self.metrics = gaussians(target, 4 * voxel)
        elif method != "point":
            self.normals = estimate_normals(target, 2 * voxel)
        self.tree = kd_tree(self.target)

    def fit(
        self,
        source: np.ndarray,
        T: np.ndarray,
        cutoff: float,
        iterations: int = 30,
        trim: float = 0.0,
        kernel: str = "none",
    ) -> Descent:
        """Drops pairs beyond `cutoff`, then the worst share `trim` of the rest. Kernels are half a voxel wide."""
        source_normals = estimate_normals(source, 2 * self.voxel) if self.method == "gicp" else np.zeros_like(source)
        # A cell's mean may be half a cell from a point that lies on its surface.
        reach = cutoff + 2 * self.voxel if self.method == "ndt" else cutoff
        errors, moved = [], se3.transform(T, source)
        for _ in range(iterations):
            distances, nearest = self.tree.query(moved, distance_upper_bound=reach)
            rows = np.flatnonzero(np.isfinite(distances))
            if trim:
                rows = rows[np.argsort(distances[rows], kind="stable")[: math.ceil((1 - trim) * len(rows))]]
            if len(rows) < 6:
                break
            points, partners = moved[rows], self.target[nearest[rows]]
            if self.method == "point":
                residuals = distances[rows]
                step = fit_pairs(points, partners, KERNELS[kernel](2 * residuals / self.voxel))
            else:
                metrics = self._metrics(nearest[rows], source_normals[rows] @ T[:3, :3].T)
                residuals = np.sqrt(np.abs(np.einsum("ni,nij,nj->n", partners - points, metrics, partners - points)))
                weights = KERNELS[kernel](2 * residuals / self.voxel)
                step = _gauss_newton(points, partners, metrics * weights[:, None, None])
            errors.append(math.sqrt((residuals**2).mean()))
            T, before = step @ T, moved
            moved = se3.transform(T, source)
            cycling = any(math.isclose(errors[-1], earlier, rel_tol=1e-6) for earlier in errors[-9:-1])
            if cycling or np.abs(moved - before).max() < 1e-3 * self.voxel:
                break
        return Descent(T, tuple(errors))

    def _metrics(self, nearest: np.ndarray, source_normals: np.ndarray) -> np.ndarray:
        """For each pair, M such that its squared residual is gap^T M gap; about 1 across the surface."""
        if self.method == "ndt":
            return self.metrics[nearest]
        across = self.normals[nearest, :, None] * self.normals[nearest, None, :]
        if self.method == "plane":
            return across
        across += source_normals[:, :, None] * source_normals[:, None, :]
        return 2 * _FLATNESS * np.linalg.inv(2 * np.eye(3) - (1 - _FLATNESS) * across)


def _gauss_newton(points: np.ndarray, partners: np.ndarray, metrics: np.ndarray) -> np.ndarray:
    """The motion that best closes the gaps. It does not move along a direction that they leave free."""
    centre, size = points.mean(axis=0), math.sqrt(points.var(axis=0).sum()) or 1.0
    jacobians = np.zeros((len(points), 3, 6))
    jacobians[:, :, :3] = np.eye(3)
    jacobians[:, :, 3:] = np.cross((points - centre)[:, None, :] / size, np.eye(3))
    weighted = (metrics @ jacobians).reshape(-1, 6).T
    step = np.linalg.lstsq(weighted @ jacobians.reshape(-1, 6), weighted @ (partners - points).ravel(), rcond=1e-9)[0]
    step *= min(1.0, _LONGEST_STEP * size / (np.linalg.norm(step) + 1e-300))
    step[3:] /= size
    T = se3.exp(step)
    T[:3, 3] += centre - T[:3, :3] @ centre
    return T
