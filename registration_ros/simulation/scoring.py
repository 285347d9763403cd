"""Poses against truth. A trajectory is rows of stamp in seconds, x, y, z, qx, qy, qz, qw."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from registration_ros.geometry import se3
from registration_ros.localization.estimate import Estimate

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

WRONG_METRES, WRONG_RADIANS = 0.5, math.radians(5)


class Poses(NamedTuple):
    positions: np.ndarray
    rotations: Rotation


class Score(NamedTuple):
    coverage: float  # trusted poses per scan
    rmse: float
    worst: float
    wrong: int  # trusted poses more than 0.5 m or 5 degrees off
    errors: np.ndarray  # of each pose, in metres


def trajectory_of(estimates: Iterable[Estimate]) -> np.ndarray:
    """The trusted ones."""
    rows = [(e.stamp_ns / 1e9, *se3.to_xyz_quaternion(e.T_map_base)) for e in estimates if e.T_map_base is not None]
    return np.array(rows).reshape(-1, 8)


def poses_at(trajectory: np.ndarray, stamps: np.ndarray) -> Poses:
    """Interpolated, and held beyond its ends. Its own stamps ascend, unless they are the ones asked for."""
    from scipy.spatial.transform import Rotation, Slerp

    known, rotations = trajectory[:, 0], Rotation.from_quat(trajectory[:, 4:])
    if np.array_equal(known, stamps):
        return Poses(trajectory[:, 1:4], rotations)
    stamps = np.clip(stamps, known[0], known[-1])
    positions = np.column_stack([np.interp(stamps, known, trajectory[:, k]) for k in (1, 2, 3)])
    return Poses(positions, Slerp(known, rotations)(stamps))


def aligned(poses: Poses, truth: Poses) -> Poses:
    """Moved rigidly onto the truth."""
    from scipy.spatial.transform import Rotation

    centred, true_centre = poses.positions - poses.positions.mean(axis=0), truth.positions.mean(axis=0)
    # The poses' own axes fix the turn about a straight path, which its positions leave free.
    ours, theirs = (one.rotations.as_matrix().transpose(0, 2, 1).reshape(-1, 3) * 0.3 for one in (poses, truth))
    turn = Rotation.align_vectors(np.vstack([truth.positions - true_centre, theirs]), np.vstack([centred, ours]))[0]
    return Poses(turn.apply(centred) + true_centre, turn * poses.rotations)


def wrong_poses(poses: Poses, truth: Poses) -> np.ndarray:
    far = np.linalg.norm(poses.positions - truth.positions, axis=1) > WRONG_METRES
    return far | ((truth.rotations.inv() * poses.rotations).magnitude() > WRONG_RADIANS)


def score(trajectory: np.ndarray, truth: np.ndarray, scans: int, align: bool = False) -> Score:
    """`align` first moves the trajectory rigidly onto the truth, for a run that had no prior map."""
    if not len(trajectory):
        return Score(0.0, math.nan, math.nan, 0, np.zeros(0))
    poses, true_poses = poses_at(trajectory, trajectory[:, 0]), poses_at(truth, trajectory[:, 0])
    poses = aligned(poses, true_poses) if align else poses
    errors = np.linalg.norm(poses.positions - true_poses.positions, axis=1)
    wrong = int(wrong_poses(poses, true_poses).sum())
    return Score(len(errors) / scans, math.sqrt(np.mean(errors**2)), float(errors.max()), wrong, errors)
