"""Scores recordings against their truth, with default settings: one row each.

A recording is a folder with bag/ and truth.tum, and perhaps map.yaml or map.pcd. Its scenario.json, if there is one,
may give `initial_pose`, the reference's own error as `reference_metres`, and the `wrong_metres` and `wrong_degrees`
that so rough a reference allows.
"""

from __future__ import annotations

import json
import math
import time
from pathlib import Path

import numpy as np

from benchmarks.tables import Cell, Table
from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io.bag import Bag
from registration_ros.io.maps import load_map
from registration_ros.io.text_table import read_numbers
from registration_ros.localization.estimate import Estimate, State
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.warm_up import warm_up
from registration_ros.replay.driver import Replay
from registration_ros.replay.stops import find_stops, stretch_of, timeline_of
from registration_ros.simulation import scoring


def recordings(folders: list[Path]) -> Table:
    """Each folder is a recording, or holds some."""
    found = [
        truth.parent
        for folder in folders
        for pattern in ("", "*/")
        for truth in sorted(folder.glob(f"{pattern}truth.tum"))
    ]
    if not found:
        raise InputError(f"there is no truth.tum in {folders[0]} or its subfolders; give a folder of recordings")
    warm_up()
    return Table("recordings", "Default settings, from the given initial pose.", [replayed(one) for one in found])


def replayed(folder: Path) -> dict[str, Cell]:
    described = folder / "scenario.json"
    facts = json.loads(described.read_text(encoding="utf-8")) if described.exists() else {}
    path = next((str(one) for one in (folder / "map.yaml", folder / "map.pcd") if one.exists()), "")
    settings = Settings(map_path=path, initial_pose=facts.get("initial_pose") or ())
    prior, estimates, ms = load_map(path, settings) if path else None, [], []
    with Bag(folder / "bag") as bag:
        replay, began = Replay(bag, settings), time.perf_counter()
        for estimate, took in replay.run(Localizer(replay.settings, prior)):
            estimates.append(estimate._replace(points=None))
            ms.append(took)
        pace = (bag.end_ns - bag.start_ns) / 1e9 / (time.perf_counter() - began)
        timeline = timeline_of(np.array([one.stamp_ns / 1e9 for one in estimates]), stretch_of(replay))
    marks = np.array([(one.state.trusted, one.state is State.WAITING) for one in estimates], bool).reshape(-1, 2)
    truth, stops = read_numbers(folder / "truth.tum"), len(find_stops(timeline, *marks.T))
    legs = np.linalg.norm(np.diff(truth[:, 1:4], axis=0), axis=1)
    kilometres = legs[np.diff(np.searchsorted(facts.get("jumps", []), truth[:, 0])) == 0].sum() / 1000  # not carried
    row: dict[str, Cell] = {"recording": folder.name if prior else f"{folder.name}, no map", "km": float(kilometres)}
    trusted = [one for one in estimates if one.state.trusted and truth[0, 0] <= one.stamp_ns / 1e9 <= truth[-1, 0]]
    row |= {
        "coverage": len(trusted) / facts.get("scans", len(estimates)),
        "stops": stops,
        "stops per km": stops / kilometres,
    }
    row |= _errors(trusted, truth, facts, prior is None)
    return row | {"median ms": float(np.median(ms)), "times real time": round(pace), "faults": " ".join(replay.faults)}


def _errors(trusted: list[Estimate], truth: np.ndarray, facts: dict[str, float], align: bool) -> dict[str, Cell]:
    if not trusted:
        return {"wrong": 0, "RMSE cm": math.nan, "in bound": math.nan}
    trajectory = scoring.trajectory_of(trusted)
    poses, true = scoring.poses_at(trajectory, trajectory[:, 0]), scoring.poses_at(truth, trajectory[:, 0])
    poses = scoring.aligned(poses, true) if align else poses
    misses, radians = poses.positions - true.positions, (true.rotations.inv() * poses.rotations).magnitude()
    metres, bounds = np.linalg.norm(misses, axis=1), np.array([one.deviation for one in trusted])
    wrong = metres > facts.get("wrong_metres", scoring.WRONG_METRES)
    wrong |= np.degrees(radians) > facts.get("wrong_degrees", math.degrees(scoring.WRONG_RADIANS))
    inside = np.linalg.norm(misses[:, :2], axis=1) <= bounds + facts.get("reference_metres", 0)
    rmse = math.sqrt(np.mean(metres**2))
    return {"wrong": int(wrong.sum()), "RMSE cm": 100 * rmse, "in bound": math.nan if align else float(inside.mean())}
