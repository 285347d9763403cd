"""`register` beside Open3D's FPFH, RANSAC and ICP: python -m benchmarks.pairs [FOLDER] [--poses N] [--method M].

Without a folder the pairs are generated. A folder is searched for directories that hold two clouds and their truth:
T_target_source.txt beside source.* and target.*; or gt.log or bun.conf, which put the second cloud on the first.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from benchmarks import shapes
from benchmarks.tables import Cell, Table
from registration_ros import register
from registration_ros.geometry import se3
from registration_ros.io.cloud_files import read_cloud
from registration_ros.registration import metrics
from registration_ros.registration.matching import subset
from registration_ros.registration.warm_up import warm_up


class Score(NamedTuple):
    median_ms: float
    worst_degrees: float
    mean_rmse: float  # of the source's points, in diameters of the target
    within_2_degrees: int


class Comparison(NamedTuple):
    voxel: float
    accepted: int
    ours: Score
    open3d: Score


def generated_pairs() -> Iterator[tuple[str, shapes.Pair]]:
    random = np.random.default_rng(0)
    yield "object", shapes.object_pair(random)
    yield "terrain", shapes.terrain_pair(random)
    yield "terrain, 1M points", shapes.terrain_pair(random, 1_000_000)


def folder_pairs(folder: Path) -> Iterator[tuple[str, shapes.Pair]]:
    for truth in sorted(folder.rglob("*")):
        if truth.name not in ("T_target_source.txt", "gt.log", "bun.conf"):
            continue
        target, source = sorted(path for path in truth.parent.iterdir() if path.suffix in (".ply", ".pcd"))
        if truth.name == "T_target_source.txt":
            source, target, T = target, source, np.loadtxt(truth)
        elif truth.name == "gt.log":
            T = np.loadtxt(truth, skiprows=1, max_rows=4)
        else:
            row = next(line.split()[2:] for line in truth.read_text().splitlines() if source.name in line)
            T = se3.from_xyz_quaternion([float(word) for word in row])
            T[:3, :3] = T[:3, :3].T.copy()
        yield truth.parent.relative_to(folder.parent).as_posix(), (read_cloud(source), read_cloud(target), T)


def open3d_cloud(points: np.ndarray) -> Any:
    import open3d as o3d

    return o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points))


def open3d_features(cloud: Any, voxel: float) -> tuple[Any, Any]:
    """The reduced cloud, and its FPFH."""
    import open3d as o3d

    search, cloud = o3d.geometry.KDTreeSearchParamHybrid, cloud.voxel_down_sample(voxel)
    cloud.estimate_normals(search(2 * voxel, 30))
    return cloud, o3d.pipelines.registration.compute_fpfh_feature(cloud, search(5 * voxel, 100))


def open3d_ransac(source: tuple[Any, Any], target: tuple[Any, Any], voxel: float) -> np.ndarray:
    import open3d as o3d

    api: Any = o3d.pipelines.registration  # its type stubs lack the default arguments
    checks = [api.CorrespondenceCheckerBasedOnEdgeLength(0.9), api.CorrespondenceCheckerBasedOnDistance(1.5 * voxel)]
    estimate, criteria = api.TransformationEstimationPointToPoint(False), api.RANSACConvergenceCriteria(100_000, 0.999)
    with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
        return api.registration_ransac_based_on_feature_matching(
            source[0], target[0], source[1], target[1], True, 1.5 * voxel, estimate, 3, checks, criteria
        ).transformation


def open3d_recipe(source: np.ndarray, target: np.ndarray, voxel: float) -> tuple[np.ndarray, float]:
    """The transform and the seconds of Open3D's global registration tutorial, with ICP on the reduced clouds."""
    import open3d as o3d

    api: Any = o3d.pipelines.registration
    clouds = open3d_cloud(source), open3d_cloud(target)
    start = time.perf_counter()
    moving, fixed = (open3d_features(cloud, voxel) for cloud in clouds)
    T = open3d_ransac(moving, fixed, voxel)
    T = api.registration_icp(moving[0], fixed[0], voxel, T, api.TransformationEstimationPointToPlane()).transformation
    return np.array(T), time.perf_counter() - start


def compare(
    pair: shapes.Pair,
    poses: int = 20,
    method: str = "auto",
    peer: Callable[[np.ndarray, np.ndarray, float], tuple[np.ndarray, float]] = open3d_recipe,
) -> Comparison:
    """Both on the same random poses of the source. The peer gets the voxel size that `register` chose."""
    random, diameter = np.random.default_rng(0), pdist(pair[1][subset(len(pair[1]), 2000)]).max()
    warm_up(method)
    ours, theirs, accepted = list[tuple[float, ...]](), list[tuple[float, ...]](), 0
    for _ in range(poses):
        source, target, T_true = shapes.scrambled(pair, random)
        result = register(source, target, method)
        accepted += result.accepted
        for rows, (T, seconds) in (
            (ours, (result.transform, result.seconds)),
            (theirs, peer(source, target, result.voxel)),
        ):
            angle = math.degrees(metrics.rotation_error(T, T_true))
            rows.append((1000 * seconds, angle, metrics.point_error(source, T, T_true) / diameter))
    return Comparison(result.voxel, accepted, _score(ours), _score(theirs))


def _score(rows: list[tuple[float, ...]]) -> Score:
    ms, degrees, errors = np.transpose(rows)
    return Score(float(np.median(ms)), float(degrees.max()), float(errors.mean()), int((degrees < 2).sum()))


def table(named: Iterable[tuple[str, shapes.Pair]], poses: int, method: str = "auto") -> Table:
    rows: list[dict[str, Cell]] = []
    columns = ("median ms", "worst degrees", "mean RMSE, diameters", "within 2 degrees")
    for name, pair in named:
        result = compare(pair, poses, method)
        for who, score, accepted in (
            (f"ours, {method}", result.ours, result.accepted),
            ("Open3D", result.open3d, None),
        ):
            figures = dict(zip(columns, score, strict=True))
            rows.append({"pair": name, "voxel": result.voxel, "method": who, **figures, "accepted": accepted})
    return Table("pairs", f"{poses} random poses of each pair.", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--poses", type=int, default=20)
    parser.add_argument("--method", default="auto")
    args = parser.parse_args()
    named = folder_pairs(args.folder.resolve()) if args.folder else generated_pairs()
    print(table(named, args.poses, args.method).markdown())


if __name__ == "__main__":
    main()
