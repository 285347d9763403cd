"""Time per scan and error, ours and the peers', on any recording with a truth file."""

from __future__ import annotations

import itertools
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks import ours, peers
from benchmarks.feed import Feed
from benchmarks.tables import Cell, Table
from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.io.cloud_files import read_cloud
from registration_ros.io.text_table import read_numbers
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.recording import write_recording
from registration_ros.simulation.scoring import score
from registration_ros.simulation.sensors import lidar
from registration_ros.simulation.site import Site, corridor, warehouse

OURS, PRIOR = "ours", "prior"
_OPEN3D_SCANS = 5  # it indexes the whole map again for each


def racks() -> Site:
    return warehouse(seed=1, rows=5, bays=10)


def tracking(scratch: Path) -> list[Table]:
    site = racks()  # from the start of its route KISS-ICP loses track, so the drives begin further on
    drives = {
        "tracking-64": ("Warehouse, 64 x 1024", Drive(site, 12, (lidar(64, 1024),), speed=2.5, start=60)),
        "tracking-128": ("Warehouse, 128 x 1024", Drive(site, 8, (lidar(128, 1024),), speed=2.5, start=60)),
        "corridor": ("Corridor, 32 x 1024", Drive(corridor(seed=1), 32, (lidar(32, 1024, reach=20),), speed=2.5)),
    }
    tables = []
    for name, (title, drive) in drives.items():
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            write_recording(drive, Path(folder))
            tables.append(compare(Path(folder), ours.first_pose(drive), name, title, only_prior=name == "corridor"))
    return tables


def compare(recording: Path, initial_pose: str, name: str, title: str, only_prior: bool = False) -> Table:
    truth = read_numbers(recording / "truth.tum")
    if truth.shape[1] != 8 or len(truth) < 2 or (np.diff(truth[:, 0]) <= 0).any():
        raise InputError(f"{recording / 'truth.tum'} needs rows of stamp x y z qx qy qz qw, in order of time")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        feed = Feed(recording / "bag", Path(scratch, "scans"))
        first = next(iter(feed)).stamp
        if not truth[0, 0] - 1 < first < truth[-1, 0]:
            raise InputError(f"the first scan is stamped {first:.1f} s, outside truth.tum; give both the same clock")
        # The peers have no search, so they start from the truth.
        start = se3.from_xyz_quaternion(truth[np.abs(truth[:, 0] - first).argmin(), 1:])
        modes = [True] * (recording / "map.pcd").exists() + [False] * (not only_prior)
        for with_map in modes:
            run = ours.localize(recording, with_map=with_map, initial_pose=initial_pose if with_map else "")
            times = run.summary["median_ms"], run.summary["p99_ms"]
            rows.append(scored(OURS, None, with_map, times, run.trajectory, truth, run.summary["scans"]))
            for method, voxel, step, most in _peers(recording, feed, with_map):
                print(f"{title}: {method} {voxel:g}", file=sys.stderr)
                trajectory, ms = peers.follow(step, itertools.islice(feed, most), start)
                rows.append(scored(method, voxel, with_map, np.percentile(ms, (50, 99)), trajectory, truth, len(ms)))
    return Table(name, f"{title}.", rows)


def _peers(recording: Path, feed: Feed, with_map: bool) -> Iterator[tuple[str, float, peers.Step, int | None]]:
    if not with_map:
        for voxel in feed.scale * np.array([0.5, 1.0]):
            yield "KISS-ICP", voxel, peers.kiss_icp(voxel), None
        return
    prior = read_cloud(recording / "map.pcd")
    library = peers.SmallGicp(prior, 0.1 * feed.scale)
    for method, make in (("small_gicp GICP", library.gicp), ("small_gicp VGICP", library.vgicp)):
        for voxel in feed.scale * np.array([0.25, 0.5, 1.0, 2.0]):
            yield method, voxel, make(voxel), None
    yield "Open3D point-to-plane", 0.25 * feed.scale, peers.open3d_plane(prior, 0.25 * feed.scale), _OPEN3D_SCANS


def scored(
    method: str,
    voxel: float | None,
    with_map: bool,
    ms: Sequence[float] | np.ndarray,
    trajectory: np.ndarray,
    truth: np.ndarray,
    scans: int,
) -> dict[str, Cell]:
    """`ms` is the median and the 99th percentile. With no map, the trajectory is first laid onto the truth."""
    result = score(trajectory, truth, scans, align=not with_map)
    return {
        "map": PRIOR if with_map else "none",
        "method": method,
        "voxel m": voxel and f"{voxel:g}",
        "median ms": ms[0],
        "p99 ms": ms[1],
        "RMSE cm": 100 * result.rmse,
        "scans": scans,
        "coverage %": 100 * result.coverage,
        "wrong": result.wrong,
    }
