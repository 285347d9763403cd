"""Poses against truth. A trajectory is rows of stamp in seconds, x, y, z, qx, qy, qz, qw."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from registration_ros.geometry import se3
from registration_ros.localization.estimate import Estimate

WRONG_METRES, WRONG_RADIANS = 0.5, math.radians(5)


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


def score(trajectory: np.ndarray, truth: np.ndarray, scans: int, align: bool = False) -> Score:
    """`align` first moves the trajectory rigidly onto the truth, for a run that had no prior map."""
    from scipy.spatial.transform import Rotation, Slerp

    if not len(trajectory):
        return Score(0.0, math.nan, math.nan, 0, np.zeros(0))
    stamps = np.clip(trajectory[:, 0], truth[0, 0], truth[-1, 0])
    true_positions = np.column_stack([np.interp(stamps, truth[:, 0], truth[:, k]) for k in (1, 2, 3)])
    true_rotations = Slerp(truth[:, 0], Rotation.from_quat(truth[:, 4:]))(stamps)
    positions, rotations = trajectory[:, 1:4], Rotation.from_quat(trajectory[:, 4:])
    if align:
        centred, true_centre = positions - positions.mean(axis=0), true_positions.mean(axis=0)
        # The poses' own axes fix the turn about a straight path, which its positions leave free.
        ours, theirs = (r.as_matrix().transpose(0, 2, 1).reshape(-1, 3) * 0.3 for r in (rotations, true_rotations))
        turn = Rotation.align_vectors(np.vstack([true_positions - true_centre, theirs]), np.vstack([centred, ours]))[0]
        positions, rotations = turn.apply(centred) + true_centre, turn * rotations
    errors = np.linalg.norm(positions - true_positions, axis=1)
    wrong = (errors > WRONG_METRES) | ((true_rotations.inv() * rotations).magnitude() > WRONG_RADIANS)
    return Score(len(errors) / scans, math.sqrt(np.mean(errors**2)), float(errors.max()), int(wrong.sum()), errors)
