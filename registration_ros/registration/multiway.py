"""Several clouds into one frame: every pair is registered, and a pose graph reconciles them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.registration.checks import checked_cloud
from registration_ros.registration.matching import subset
from registration_ros.registration.options import Options
from registration_ros.registration.pairwise import register_points
from registration_ros.registration.pose_graph import Edge, optimize, point_information
from registration_ros.registration.result import Registration

MAX_CLOUDS = 100  # the pairs grow with their number squared


@dataclass(frozen=True, eq=False)
class Multiway:
    transforms: list[np.ndarray | None]  # T_first_cloud; None where no accepted pairs lead to the first cloud
    pairs: dict[tuple[int, int], Registration]  # by source and target
    used: list[tuple[int, int]]  # the accepted pairs that agree with the rest


def register_multiway(clouds: Sequence[np.ndarray], options: Options) -> Multiway:
    if not 2 <= len(clouds) <= MAX_CLOUDS:
        raise InputError(f"there are {len(clouds)} clouds; give 2 to {MAX_CLOUDS}, or for a drive use the map command")
    clouds = [checked_cloud(cloud, f"cloud {number}") for number, cloud in enumerate(clouds)]
    pairs = {
        (source, target): register_points(clouds[source], clouds[target], options)
        for target, source in itertools.combinations(range(len(clouds)), 2)
    }
    accepted = sorted((key for key in pairs if pairs[key].accepted), key=lambda key: -pairs[key].overlap)
    poses = _chain(pairs, accepted)
    nodes = list(poses)
    accepted = [key for key in accepted if key[0] in poses]
    # The solver's stopping rules are absolute, so it gets centred clouds, measured in voxels.
    voxel = max(result.voxel for result in pairs.values())
    frames = [np.vstack([np.column_stack([voxel * np.eye(3), cloud.mean(axis=0)]), [0, 0, 0, 1]]) for cloud in clouds]
    edges = []
    for source, target in accepted:
        points = se3.transform(np.linalg.inv(frames[source]), clouds[source][subset(len(clouds[source]), 1000)])
        T = np.linalg.solve(frames[target], pairs[source, target].transform @ frames[source])
        information = pairs[source, target].overlap * point_information(points)
        edges.append(Edge(nodes.index(source), nodes.index(target), T, information, uncertain=True))
    solved, kept = optimize([np.linalg.solve(frames[0], poses[k] @ frames[k]) for k in nodes], edges, 1.5)
    used = list(itertools.compress(accepted, kept))
    transforms: list[np.ndarray | None] = [None] * len(clouds)
    for k in _chain(pairs, used):
        transforms[k] = frames[0] @ solved[nodes.index(k)] @ np.linalg.inv(frames[k])
    return Multiway(transforms, pairs, used)


def _chain(pairs: dict[tuple[int, int], Registration], keys: list[tuple[int, int]]) -> dict[int, np.ndarray]:
    """T_first_cloud for each cloud that the pairs reach, by the earliest pairs that do."""
    poses = {0: np.eye(4)}
    while key := next((key for key in keys if (key[0] in poses) != (key[1] in poses)), None):
        (source, target), T = key, pairs[key].transform
        if target in poses:
            poses[source] = poses[target] @ T
        else:
            poses[target] = poses[source] @ se3.invert(T)
    return poses
