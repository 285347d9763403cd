"""How soon the program is ready, and what replay costs beyond reading the bag."""

from __future__ import annotations

import contextlib
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rosbags.highlevel import AnyReader

from benchmarks import ours
from benchmarks.tables import Table
from benchmarks.tracking import racks
from registration_ros.io.cloud_files import write_cloud
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.recording import write_recording
from registration_ros.simulation.sensors import lidar

_MAP_POINTS, _REPEATS = 1_000_000, 3


@contextlib.contextmanager
def cache_in(folder: Path) -> Iterator[None]:
    """For the processes started inside."""
    before = dict(os.environ)
    os.environ["REGISTRATION_ROS_CACHE"] = str(folder)
    try:
        yield
    finally:
        del os.environ["REGISTRATION_ROS_CACHE"]
        os.environ.update(before)


def start(scratch: Path) -> list[Table]:
    drive = Drive(racks(), 30, (lidar(64, 1024),), speed=2.5)
    write_recording(drive, scratch)
    survey = drive.site.survey(spacing=0.06)
    write_cloud(scratch / "map.pcd", survey[np.sort(np.random.default_rng(0).permutation(len(survey))[:_MAP_POINTS])])
    with cache_in(scratch / "empty"):
        compiling = ours.command("compile").seconds
    new, *seen = (ours.localize(scratch, initial_pose=ours.first_pose(drive)).summary for _ in range(1 + _REPEATS))
    size = f"{min(len(survey), _MAP_POINTS):,} points"
    seconds = {
        "--help": statistics.median(ours.command("--help").seconds for _ in range(_REPEATS)),
        "compile, into an empty cache": compiling,
        f"setup_s, a new map of {size}": new["setup_s"],
        "setup_s, that map again": statistics.median(run["setup_s"] for run in seen),
        f"replay_s, {drive.scans} scans of 64 x 1024": statistics.median(run["replay_s"] for run in seen),
        "rosbags, only reading the same messages": statistics.median(_read(scratch / "bag") for _ in range(_REPEATS)),
    }
    rows = [{"step": step, "seconds": value} for step, value in seconds.items()]
    return [Table("start", f"Medians of {_REPEATS} runs, except for what happens only once.", rows)]


def _read(bag: Path) -> float:
    with AnyReader([bag]) as reader:
        began = time.perf_counter()
        for _ in reader.messages():
            pass
        return time.perf_counter() - began
