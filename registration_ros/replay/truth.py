"""A run's errors against a reference trajectory, as a vehicle feels them: lengthways, sideways and in heading."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.io.text_table import read_numbers
from registration_ros.simulation.scoring import aligned, poses_at, wrong_poses

_LONGEST_GAP = 1.1  # seconds that may be interpolated


class Errors(NamedTuple):
    scans: np.ndarray  # for each pair of poses, the run's nearest one
    lengthways: np.ndarray  # along the true x axis of the base; metres
    sideways: np.ndarray  # along its y axis
    heading: np.ndarray  # about its z axis; radians
    level: np.ndarray  # the horizontal distance, which `deviation` bounds
    wrong: np.ndarray


def read_truth(path: str | Path) -> np.ndarray:
    """A TUM trajectory, in the order of its stamps."""
    rows, form = read_numbers(path), "give a TUM trajectory, with `stamp x y z qx qy qz qw` on each line"
    if rows.shape[1] != 8:
        raise InputError(f"{path} has {rows.shape[1]} columns; {form}")
    valid = np.isfinite(rows).all(axis=1) & (np.abs(np.linalg.norm(rows[:, 4:], axis=1) - 1) < 0.1)
    if not valid.all():
        raise InputError(f"{path}: pose {np.argmin(valid) + 1} needs finite numbers and a unit quaternion; {form}")
    rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
    if len(rows) < 2:
        raise InputError(f"{path} has only one stamp; {form}, and write the stamps with all their digits")
    return rows


def _covered(stamps: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which stamps are known ones, or lie between two that are close together."""
    after = np.clip(np.searchsorted(known, stamps), 1, len(known) - 1)
    since, until = stamps - known[after - 1], known[after] - stamps
    between = (since >= 0) & (until >= 0) & (since + until <= _LONGEST_GAP)
    return between | (np.minimum(np.abs(since), np.abs(until)) < 1e-3)


def compare(trajectory: np.ndarray, truth: np.ndarray, unbroken: np.ndarray, align: bool) -> Errors | None:
    """None if they share no time. `unbroken` marks the poses that follow on from the one before, with no stop."""
    stamps, order = np.unique(trajectory[:, 0], return_index=True)
    if len(stamps) > 1 and np.median(np.diff(truth[:, 0])) > 1.5 * np.median(np.diff(stamps)):
        # A sparse reference, such as a total station's, would add errors of its own between its poses.
        after = order[np.clip(np.searchsorted(stamps, truth[:, 0]), 1, len(stamps) - 1)]
        inside = _covered(truth[:, 0], stamps) & unbroken[after]
        scans, instants, ours = after[inside], truth[inside, 0], trajectory[order]
    else:
        scans = np.flatnonzero(_covered(trajectory[:, 0], truth[:, 0]))
        instants, ours = trajectory[scans, 0], trajectory[scans]
    if not len(scans):
        return None
    true_poses, poses = poses_at(truth, instants), poses_at(ours, instants)
    poses = aligned(poses, true_poses) if align else poses
    offsets, back = poses.positions - true_poses.positions, true_poses.rotations.inv()
    lengthways, sideways, _ = back.apply(offsets).T
    heading, level = (back * poses.rotations).as_rotvec()[:, 2], np.hypot(*offsets[:, :2].T)
    return Errors(scans, lengthways, sideways, heading, level, wrong_poses(poses, true_poses))


def error_summary(errors: Errors, deviation: np.ndarray | None) -> dict[str, Any]:
    """`deviation` is that of each compared pose, if it is a bound in the reference's frame."""
    summary: dict[str, Any] = {"poses": len(errors.scans), "wrong": int(errors.wrong.sum())}
    named = {
        "sideways_m": errors.sideways,
        "lengthways_m": errors.lengthways,
        "heading_deg": np.degrees(errors.heading),
    }
    for name, values in named.items():
        p95, worst = np.percentile(np.abs(values), [95, 100]).round(4).tolist()
        summary[name] = {"p95": p95, "worst": worst}
    return summary | {"in_bound": None if deviation is None else round(float(np.mean(errors.level <= deviation)), 4)}
