"""Our side of each comparison: the real command, in a process of its own, with default settings."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.io.text_table import read_numbers
from registration_ros.simulation.drive import Drive

# A child's peak memory starts from its parent's, so a small process stands between.
_METER = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call([sys.executable, "-m", "registration_ros", *sys.argv[1:]], stdout=sys.stderr)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


class Run(NamedTuple):
    summary: dict[str, Any]
    trajectory: np.ndarray
    peak_mb: float


def command(*arguments: str | Path) -> Cost:
    done = subprocess.run([sys.executable, "-c", _METER, *arguments], capture_output=True, text=True)
    if done.returncode == 2:
        raise InputError(done.stderr.rpartition("error: ")[2].strip())
    # Finding no pose is a result; a crash has the same status.
    if done.returncode and not (done.returncode == 1 and "no pose was found" in done.stderr):
        raise RuntimeError(f"registration-ros {arguments[0]} failed: {done.stderr.strip()}")
    return Cost(*map(float, done.stdout.split()))


def first_pose(drive: Drive) -> str:
    return " ".join(map(str, drive.initial_pose))


def localize(recording: Path, *options: str, with_map: bool = True, initial_pose: str = "") -> Run:
    if with_map:
        options += ("--map", str(recording / "map.pcd"))
    if initial_pose:
        options += ("--initial-pose", initial_pose)
    with tempfile.TemporaryDirectory() as out:
        cost = command("localize", recording / "bag", "--out", out, *options)
        summary = json.loads(Path(out, "summary.json").read_text())
        trajectory = read_numbers(Path(out, "trajectory.tum")) if summary["trusted"] else np.zeros((0, 8))
    return Run(summary, trajectory, cost.peak_mb)
