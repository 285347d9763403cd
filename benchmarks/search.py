"""Finding a kidnapped vehicle, in a warehouse and in one ten times as large."""

from __future__ import annotations

import itertools
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import ours, peers
from benchmarks.feed import Feed
from benchmarks.tables import Cell, Table
from benchmarks.tracking import OURS, racks
from registration_ros.io.cloud_files import read_cloud
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.recording import write_recording
from registration_ros.simulation.scoring import WRONG_METRES, score
from registration_ros.simulation.sensors import lidar
from registration_ros.simulation.site import Site, warehouse

_PLACES, _LEG_SCANS = 20, 20


def search(scratch: Path) -> list[Table]:
    found: list[dict[str, Cell]] = []
    costs: list[dict[str, Cell]] = []
    for name, site, voxels, tries in (
        ("warehouse", racks(), (0.3, 0.5), _PLACES),
        ("ten times larger", warehouse(seed=2, rows=18, bays=40), (0.5,), 5),
    ):
        with tempfile.TemporaryDirectory(dir=scratch) as temporary:
            folder, drive = Path(temporary), _kidnapped(site)
            write_recording(drive, folder)
            first, run = ours.localize(folder, "--duration", "0.5"), ours.localize(folder)
            prior, summary = read_cloud(folder / "map.pcd"), run.summary
            found.append({"map": name, **places(OURS, run.trajectory, drive, _PLACES, summary["search_median_ms"])})
            refine = peers.SmallGicp(prior, 0.1).gicp(0.25)
            feed = Feed(folder / "bag", folder / "scans", every=_LEG_SCANS)
            for voxel in voxels:
                step = peers.open3d_search(prior, voxel, refine)
                trajectory, ms = peers.follow(step, itertools.islice(feed, tries), np.eye(4))
                method = f"Open3D FPFH + RANSAC, {voxel} m"
                found.append({"map": name, **places(method, trajectory, drive, tries, float(np.median(ms)))})
        costs.append(
            {
                "map": name,
                "points": len(prior),
                "median ms per scan": summary["median_ms"],
                "set-up s, new map": first.summary["setup_s"],
                "set-up s, seen map": summary["setup_s"],
                "peak MB, new map": first.peak_mb,
                "peak MB, seen map": run.peak_mb,
            }
        )
    return [
        Table("search", f"32 x 1024, with {_LEG_SCANS} scans at each place.", found),
        Table("scale", "Our whole process on the same recordings, with its report.", costs),
    ]


def _kidnapped(site: Site) -> Drive:
    carried = np.random.default_rng(0).uniform(0.1, 0.9, _PLACES - 1) * site.route_length
    kidnaps = tuple((leg * _LEG_SCANS / 10, metres) for leg, metres in enumerate(carried, 1))
    return Drive(site, _PLACES * _LEG_SCANS / 10, (lidar(32, 1024),), kidnaps=kidnaps)


def places(method: str, trajectory: np.ndarray, drive: Drive, tries: int, search_ms: float) -> dict[str, Cell]:
    """A place is found if a pose given there is right."""
    result = score(trajectory, drive.truth(), drive.scans)
    legs = np.searchsorted([when for when, _ in drive.kidnaps], trajectory[:, 0] - drive.start_ns / 1e9)
    return {
        "method": method,
        "found": f"{len(set(legs[result.errors <= WRONG_METRES]))} of {tries}",
        "wrong poses": result.wrong,
        "median ms per search": search_ms,
    }
