"""Open3D's robust pose graph (Choi, Zhou and Koltun, 2015), in this package's conventions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from registration_ros.errors import InputError
from registration_ros.geometry import se3

_ROTATION_FIRST = np.ix_([3, 4, 5, 0, 1, 2], [3, 4, 5, 0, 1, 2])


@dataclass(frozen=True, eq=False)
class Edge:
    source: int
    target: int
    T_target_source: np.ndarray
    information: np.ndarray  # 6 x 6, of a step (translation, rotation) in the source's frame
    uncertain: bool = False  # a loop closure, which may be wrong and is then dropped


def point_information(points: np.ndarray) -> np.ndarray:
    """The information of an edge that holds these source points in place."""
    jacobians = np.zeros((len(points), 3, 6))
    jacobians[:, :, :3] = np.eye(3)
    jacobians[:, :, 3:] = np.cross(points[:, None, :], np.eye(3))
    return jacobians.reshape(-1, 6).T @ jacobians.reshape(-1, 6)


def optimize(
    poses: Sequence[np.ndarray], edges: Sequence[Edge], tolerance: float
) -> tuple[list[np.ndarray], list[bool]]:
    """Each T_world_node, the first held still, and for each edge whether it was kept.

    An uncertain edge is dropped if the solution leaves its points more than about `tolerance` from where it puts them.
    The solver is dense: time grows with the cube of the number of poses.
    """
    import open3d as o3d

    if any(not 0 <= node < len(poses) for edge in edges for node in (edge.source, edge.target)):
        raise InputError(f"an edge names a pose that does not exist; number the poses from 0 to {len(poses) - 1}")
    if not edges:
        return [np.array(pose, float) for pose in poses], []
    api = o3d.pipelines.registration
    T_world_first = np.array(poses[0], float)
    graph = api.PoseGraph()
    for pose in poses:  # about the first pose, since the solver turns everything about the origin
        graph.nodes.append(api.PoseGraphNode(se3.invert(T_world_first) @ pose))
    for edge in edges:
        information = edge.information[_ROTATION_FIRST]
        graph.edges.append(
            api.PoseGraphEdge(edge.source, edge.target, edge.T_target_source, information, edge.uncertain)
        )
    option = api.GlobalOptimizationOption(tolerance, edge_prune_threshold=0.25, reference_node=0)
    with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
        method, criteria = api.GlobalOptimizationLevenbergMarquardt(), api.GlobalOptimizationConvergenceCriteria()
        api.global_optimization(graph, method, criteria, option)
    kept = {(edge.source_node_id, edge.target_node_id, edge.transformation.tobytes()) for edge in graph.edges}
    return (
        [T_world_first @ node.pose for node in graph.nodes],
        [(edge.source, edge.target, np.asarray(edge.T_target_source, float).tobytes()) in kept for edge in edges],
    )
