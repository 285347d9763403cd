"""RANSAC over feature matches, returning rival poses as well as the best."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from registration_ros.geometry.distinct import distinct
from registration_ros.jit import kernel, leaf
from registration_ros.registration.fpfh import Features
from registration_ros.registration.kabsch import fit_pairs
from registration_ros.registration.matching import match, match_elsewhere, matched_points, subset

_TOLERANCE = 1.5  # voxels between the ends of a match that counts as right
_DISTINCT = 5.0  # voxels, RMS over the source, between poses that count as rivals
_TRIALS = 24  # triangles for each match


@dataclass(frozen=True, eq=False)
class Proposal:
    """A rough pose, good to a voxel or two, for ICP to refine."""

    T_target_source: np.ndarray
    inliers: int  # matches that agree with it
    overlap: float  # 0 to 1: how closely a sample of the source lies on the target


def propose(
    source: Features, target: Features, count: int = 8, dense: bool = True, seed: int = 0, matches: int = 1500
) -> list[Proposal]:
    """Up to `count` distinct poses, best first: by overlap and matches if `dense`, or by matches alone."""
    rows = match(source, target, mutual=False, limit=matches)
    voxel = max(source.voxel, target.voxel)
    paired = source.points[rows[:, 0]], target.points[rows[:, 1]]
    poses, inliers = ransac(*paired, _TOLERANCE * voxel, max(3 * count, matches // 32) if dense else count, seed)
    if not len(poses):
        return []
    if count > 1 and inliers[0] > 0.3 * len(rows):
        # Copies of one cloud match point for point, which would hide every symmetry.
        rows = match_elsewhere(source, target, poses[0], 3 * voxel, matches // 3)
        others, votes = ransac(
            source.points[rows[:, 0]], target.points[rows[:, 1]], _TOLERANCE * voxel, min(count, 16), seed
        )
        poses, inliers = np.vstack([poses, others]), np.concatenate([inliers, votes])
    sample = source.points[subset(len(source.points), max(matches // 12, 64))]
    distances = target.tree.query(_move(poses, sample), distance_upper_bound=2 * voxel)[0]
    overlap = np.maximum(1 - (distances / (2 * voxel)) ** 2, 0).mean(axis=1)
    order = np.argsort(-(overlap**2 * np.sqrt(inliers) if dense else inliers), kind="stable")
    order = order[distinct(poses[order], sample, _DISTINCT * voxel, count)]
    return [Proposal(poses[k], int(inliers[k]), float(overlap[k])) for k in order]


def ransac(
    source: np.ndarray, target: np.ndarray, tolerance: float, count: int = 1, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """From matched rows of points, up to `count` distinct transforms and their inlier counts, most first.

    Every match starts some triangles, whose other corners are drawn only from the matches that pass the edge-length
    test against it. That finds a pose from a few percent of right matches, in time quadratic in the matches.
    """
    source, target = matched_points(source, target, tolerance)
    if len(source) < 3:
        return np.zeros((0, 4, 4)), np.zeros(0, int)
    source_centre, target_centre = source.mean(axis=0), target.mean(axis=0)
    source, target = source - source_centre, target - target_centre
    draws = np.random.default_rng(seed).random((len(source), _TRIALS, 2))
    poses, votes = np.zeros((len(source), 4, 4)), np.zeros(len(source), np.int64)
    _best_triangles(
        np.ascontiguousarray(np.vstack([source.T, target.T]), np.float32), float(tolerance), draws, poses, votes
    )
    poses = poses[np.argsort(-votes, kind="stable")[: np.count_nonzero(votes)]]
    apart = tolerance * _DISTINCT / _TOLERANCE
    poses = poses[distinct(poses, source, apart, count + 4)]
    for reach in (1.5, 1.0):
        agree = _squared_gaps(poses, source, target) < (reach * tolerance) ** 2
        agree = agree[agree.sum(axis=1) >= 3]
        poses = fit_pairs(source, target, agree.astype(float))
    inliers = agree.sum(axis=1)
    order = np.argsort(-inliers, kind="stable")
    order = order[distinct(poses[order], source, apart, count)]
    poses = poses[order]
    poses[:, :3, 3] += target_centre - poses[:, :3, :3] @ source_centre
    return poses, inliers[order]


def _move(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ poses[:, :3, :3].transpose(0, 2, 1) + poses[:, None, :3, 3]


def _squared_gaps(poses: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    gaps = (poses[:, :3].reshape(-1, 4) @ np.vstack([source.T, np.ones(len(source))])).reshape(-1, 3, len(source))
    gaps -= np.ascontiguousarray(target.T)
    return np.einsum("kij,kij->kj", gaps, gaps)


@kernel
def _best_triangles(
    ends: np.ndarray, tolerance: float, draws: np.ndarray, poses: np.ndarray, votes: np.ndarray
) -> None:
    """`ends` has a column for each match: x, y, z in the source, then in the target."""
    total = ends.shape[1]
    slack, near = np.empty(total, np.float32), np.empty((6, total), np.float32)
    frames, R = np.empty((6, 3)), np.empty((3, 3), np.float32)
    rows, bound = np.empty(total, np.uint32), np.float32(tolerance)
    for i in range(total):
        for j in range(total):
            x, y, z = ends[0, j] - ends[0, i], ends[1, j] - ends[1, i], ends[2, j] - ends[2, i]
            u, v, w = ends[3, j] - ends[3, i], ends[4, j] - ends[4, i], ends[5, j] - ends[5, i]
            slack[j] = abs(np.sqrt(x * x + y * y + z * z) - np.sqrt(u * u + v * v + w * w))
        size = 0
        for j in range(total):
            rows[size] = j  # with no branch, which would be mispredicted
            size += slack[j] < bound
        for k in range(6):
            for j in range(size):
                near[k, j] = ends[k, rows[j]] - ends[k, i]
        for trial in range(draws.shape[1]):
            a, b = int(draws[i, trial, 0] * size), int(draws[i, trial, 1] * size)
            x, y, z = near[0, a] - near[0, b], near[1, a] - near[1, b], near[2, a] - near[2, b]
            u, v, w = near[3, a] - near[3, b], near[4, a] - near[4, b], near[5, a] - near[5, b]
            if abs(np.sqrt(x * x + y * y + z * z) - np.sqrt(u * u + v * v + w * w)) >= tolerance:
                continue
            if min(_frame(near, a, b, frames, 0), _frame(near, a, b, frames, 3)) < tolerance:
                continue
            for r in range(3):
                for c in range(3):
                    R[r, c] = 0.0
                    for k in range(3):
                        R[r, c] += frames[3 + k, r] * frames[k, c]
            agree, limit = 0, np.float32(2.0 * tolerance * tolerance)
            for j in range(size):
                x = R[0, 0] * near[0, j] + R[0, 1] * near[1, j] + R[0, 2] * near[2, j] - near[3, j]
                y = R[1, 0] * near[0, j] + R[1, 1] * near[1, j] + R[1, 2] * near[2, j] - near[4, j]
                z = R[2, 0] * near[0, j] + R[2, 1] * near[1, j] + R[2, 2] * near[2, j] - near[5, j]
                agree += x * x + y * y + z * z < limit
            if agree > votes[i]:
                votes[i] = agree
                for r in range(3):
                    poses[i, r, 3] = ends[3 + r, i] - R[r, 0] * ends[0, i] - R[r, 1] * ends[1, i] - R[r, 2] * ends[2, i]
                    for c in range(3):
                        poses[i, r, c] = R[r, c]


@leaf
def _frame(edges: np.ndarray, a: int, b: int, axes: np.ndarray, top: int) -> float:
    """In three rows from `top`: reads edges a and b, and writes their triangle's axes. Returns about its height."""
    for k in range(3):
        m, n = (k + 1) % 3, (k + 2) % 3
        axes[top, k] = edges[top + k, a] + edges[top + k, b]
        axes[top + 1, k] = edges[top + m, a] * edges[top + n, b] - edges[top + n, a] * edges[top + m, b]
    length = math.sqrt(axes[top, 0] ** 2 + axes[top, 1] ** 2 + axes[top, 2] ** 2)
    area = math.sqrt(axes[top + 1, 0] ** 2 + axes[top + 1, 1] ** 2 + axes[top + 1, 2] ** 2)
    if area == 0.0 or length == 0.0:
        return 0.0
    for k in range(3):
        axes[top, k] /= length
        axes[top + 1, k] /= area
    for k in range(3):
        m, n = (k + 1) % 3, (k + 2) % 3
        axes[top + 2, k] = axes[top, m] * axes[top + 1, n] - axes[top, n] * axes[top + 1, m]
    return 2.0 * area / length
