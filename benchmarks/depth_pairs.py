"""`register_depth` beside Open3D's RGB-D odometry: python -m benchmarks.depth_pairs [RECORDING] [--gap N].

A recording is a folder with `bag/`, of one depth camera's clouds, and `truth.tum`, with a row for each of them.
Without one, the pairs are generated.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import shapes
from benchmarks.tables import Cell, Table
from registration_ros import register_depth
from registration_ros.geometry import se3
from registration_ros.geometry.depth import Camera, points_to_depth


class Images(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    camera: Camera
    T_target_source: np.ndarray


def generated(count: int = 30) -> Iterator[Images]:
    random = np.random.default_rng(0)
    for _ in range(count):
        source, target, T = shapes.room_images(random, 0.03, 0.03)
        yield Images(source.astype(np.float32), target.astype(np.float32), Camera(*shapes.WIDE_CAMERA), T)


def recorded(folder: Path, gap: int = 1) -> Iterator[Images]:
    """Each frame onto the one `gap` before it."""
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    clouds = []
    with AnyReader([folder / "bag"], default_typestore=get_typestore(Stores.LATEST)) as bag:
        for topic, _, raw in bag.messages([one for one in bag.connections if one.msgtype.endswith("PointCloud2")]):
            message: Any = bag.deserialize(raw, topic.msgtype)
            points = message.data.reshape(-1, message.point_step)[:, :12].copy().view(np.float32).astype(float)
            clouds.append(points[np.isfinite(points).all(axis=1)])
    poses = [se3.from_xyz_quaternion(row) for row in np.loadtxt(folder / "truth.tum")[:, 1:]]
    for k in range(gap, len(clouds)):
        yield Images(*points_to_depth(clouds[k], clouds[k - gap]), se3.invert(poses[k - gap]) @ poses[k])


def ours(pair: Images) -> Callable[[], np.ndarray]:
    return lambda: register_depth(pair.source, pair.target, *pair.camera).transform


def open3d_tensor(pair: Images) -> Callable[[], np.ndarray]:
    """Point to plane, with the default pyramid. There is no colour, so both images are one grey."""
    import open3d as o3d

    api: Any = o3d.t  # its type stubs lack the default arguments
    (fx, fy, cx, cy), odometry = pair.camera, api.pipelines.odometry
    grey = api.geometry.Image(np.zeros((*pair.source.shape, 3), np.float32))
    images = [api.geometry.RGBDImage(grey, api.geometry.Image(depth)) for depth in (pair.source, pair.target)]
    camera = o3d.core.Tensor.from_numpy(np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]))
    return lambda: odometry.rgbd_odometry_multi_scale(
        *images, camera, depth_scale=1.0, depth_max=10.0, method=odometry.Method.PointToPlane
    ).transformation.numpy()


def open3d_legacy(pair: Images) -> Callable[[], np.ndarray]:
    import open3d as o3d

    geometry: Any = o3d.geometry
    odometry: Any = o3d.pipelines.odometry
    grey = geometry.Image(np.full(pair.source.shape, 128, np.uint8))
    images = [
        geometry.RGBDImage.create_from_color_and_depth(grey, geometry.Image(depth), 1.0, 10.0)
        for depth in (pair.source, pair.target)
    ]
    camera = o3d.camera.PinholeCameraIntrinsic(*pair.source.shape[::-1], *pair.camera)
    option = odometry.OdometryOption(depth_diff_max=0.07, depth_max=10.0)
    return lambda: odometry.compute_rgbd_odometry(*images, camera, option=option)[1]


METHODS = {"ours": ours, "Open3D, point to plane": open3d_tensor, "Open3D, hybrid": open3d_legacy}


def table(pairs: Sequence[Images], clock: Callable[[], float] = time.perf_counter) -> Table:
    rows: list[dict[str, Cell]] = []
    for name, prepare in METHODS.items():
        prepare(pairs[0])()
        figures = []
        for pair in pairs:
            run, start = prepare(pair), clock()
            T = run()
            figures.append((clock() - start, *se3.separation(T, pair.T_target_source)))
        ms, mm, degrees = np.transpose(np.multiply(figures, (1000, 1000, math.degrees(1))))
        rows.append(
            {
                "method": name,
                "median ms": float(np.median(ms)),
                "RMS mm": math.sqrt(np.mean(mm**2)),
                "RMS degrees": math.sqrt(np.mean(degrees**2)),
            }
        )
    return Table("depth_pairs", f"{len(pairs)} pairs of depth images, from the identity.", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?", type=Path)
    parser.add_argument("--gap", type=int, default=1)
    args = parser.parse_args()
    print(table(list(recorded(args.recording, args.gap) if args.recording else generated())).markdown())


if __name__ == "__main__":
    main()
