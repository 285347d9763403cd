"""The two experiments by which a method is tuned."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.registration.matching import subset
from registration_ros.registration.metrics import point_error
from registration_ros.registration.options import Options
from registration_ros.registration.pairwise import register_points
from registration_ros.registration.scale import choose_voxel


class BasinPoint(NamedTuple):
    angle: float  # of the initial error
    success: float  # share of trials that ended within the clouds' natural voxel size, RMS, of the truth


class VoxelPoint(NamedTuple):
    voxel: float
    seconds: float
    error: float  # RMS distance of the source's points from where they belong
    accepted: bool


def basin(
    source: np.ndarray, target: np.ndarray, T_true: np.ndarray, options: Options, trials: int = 10
) -> list[BasinPoint]:
    """Success against initial error.

    Each trial turns the source about a random axis through its centre, and shifts it by a quarter of that arc at its
    RMS radius. The source itself is moved, so methods that take no initial guess are tried as well.
    """
    random, placed, points = np.random.default_rng(0), se3.transform(T_true, source), []
    centre, radius = placed.mean(axis=0), math.sqrt(placed.var(axis=0).sum())
    few, voxel = placed[subset(len(placed), 1000)], choose_voxel(source, target)
    for angle in np.radians([0, 10, 20, 30, 45, 60, 90, 135, 180]).tolist():
        successes = 0
        for _ in range(trials):
            shift, axis = (direction / np.linalg.norm(direction) for direction in random.normal(size=(2, 3)))
            error = se3.exp(angle * np.concatenate([radius / 4 * shift, axis]))
            error[:3, 3] += centre - error[:3, :3] @ centre
            result = register_points(se3.transform(error, placed), target, options)
            successes += point_error(few, result.transform @ error, np.eye(4)) < voxel
        points.append(BasinPoint(angle, successes / trials))
    return points


def voxel_sweep(
    source: np.ndarray, target: np.ndarray, T_true: np.ndarray, options: Options, init: np.ndarray | None = None
) -> list[VoxelPoint]:
    """Error against time, from a third of the voxel size to three times it, less sizes that the clouds refuse."""
    middle, points = options.voxel or choose_voxel(source, target), []
    for voxel in np.geomspace(middle / 3, middle * 3, 7).tolist():
        try:
            result = register_points(source, target, dataclasses.replace(options, voxel=voxel), init)
        except InputError:
            continue
        points.append(VoxelPoint(voxel, result.seconds, point_error(source, result.transform, T_true), result.accepted))
    return points
