"""The other libraries, each as a step from a scan's points and a guess to its pose. Their set-up is never timed."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from benchmarks import pairs
from benchmarks.feed import Scan
from registration_ros.geometry import se3

Step = Callable[[np.ndarray, np.ndarray], np.ndarray]
THREADS = 2


def follow(step: Step, scans: Iterable[Scan], T_map_base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The trajectory, and the milliseconds of each step. The guess is the last pose, moved on by the odometry."""
    from threadpoolctl import threadpool_limits

    rows, ms, T_odom_last = [], [], None
    with threadpool_limits(1, "blas"):  # its idle workers spin on the cores that the peer needs
        for scan in scans:
            guess = T_map_base if T_odom_last is None else T_map_base @ se3.invert(T_odom_last) @ scan.T_odom_base
            began = time.perf_counter()
            T_map_base = step(scan.points, guess)
            ms.append(1e3 * (time.perf_counter() - began))
            rows.append((scan.stamp, *se3.to_xyz_quaternion(np.array(T_map_base, order="C"))))
            T_odom_last = scan.T_odom_base
    return np.array(rows), np.array(ms)


class SmallGicp:
    """`spacing` is the voxel size of the map's points."""

    def __init__(self, prior: np.ndarray, spacing: float) -> None:
        import small_gicp

        self._library, self._reach = small_gicp, 5 * spacing
        self._target, self._tree = small_gicp.preprocess_points(prior, spacing, num_threads=THREADS)

    def gicp(self, voxel: float) -> Step:
        return lambda points, guess: self._align(self._target, self._source(points, voxel), self._tree, guess, "GICP")

    def vgicp(self, voxel: float) -> Step:
        gaussians = self._library.GaussianVoxelMap(self._reach)
        gaussians.insert(self._target)
        return lambda points, guess: self._align(gaussians, self._source(points, voxel), guess)

    def _source(self, points: np.ndarray, voxel: float) -> Any:
        return self._library.preprocess_points(points, voxel, num_threads=THREADS)[0]

    def _align(self, *arguments: Any) -> np.ndarray:
        result = self._library.align(*arguments, max_correspondence_distance=self._reach, num_threads=THREADS)
        return result.T_target_source


def kiss_icp(voxel: float) -> Step:
    """It keeps a map of its own, and makes its own guess."""
    from kiss_icp.config import KISSConfig
    from kiss_icp.kiss_icp import KissICP

    odometry = KissICP(
        KISSConfig(data={"deskew": False}, mapping={"voxel_size": voxel}, registration={"max_num_threads": THREADS})
    )

    def step(points: np.ndarray, _: np.ndarray) -> np.ndarray:
        odometry.register_frame(points, np.zeros(0))
        return odometry.last_pose

    return step


def open3d_plane(prior: np.ndarray, voxel: float) -> Step:
    import open3d as o3d

    api: Any = o3d.pipelines.registration
    target, plane = pairs.open3d_cloud(prior), api.TransformationEstimationPointToPlane()
    target.estimate_normals(o3d.geometry.KDTreeSearchParamKNN(20))

    def step(points: np.ndarray, guess: np.ndarray) -> np.ndarray:
        source = pairs.open3d_cloud(points).voxel_down_sample(voxel)
        return api.registration_icp(source, target, 2 * voxel, guess, plane).transformation

    return step


def open3d_search(prior: np.ndarray, voxel: float, refine: Step) -> Step:
    """FPFH and RANSAC, which take no guess."""
    target = pairs.open3d_features(pairs.open3d_cloud(prior), voxel)

    def step(points: np.ndarray, _: np.ndarray) -> np.ndarray:
        source = pairs.open3d_features(pairs.open3d_cloud(points), voxel)
        return refine(points, pairs.open3d_ransac(source, target, voxel))

    return step
