"""The parts of a report that tell of a drive: its path, its stops, and how each scan went."""

from __future__ import annotations

import datetime
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from registration_ros.localization.estimate import State
from registration_ros.replay.charts import Series, charts
from registration_ros.replay.page import Page, Place
from registration_ros.replay.plan import Plan
from registration_ros.replay.results import STATES, Results

_BEST_LAST = (State.LOST, State.SEARCHING, State.AMBIGUOUS, State.WAITING, State.DEGRADED, State.TRACKING)
_TOLD_ELSEWHERE = ("notes", "faults", "stop_list", "truth", "version", "availability", "stops", "stops_per_km")
_LABELS = {
    "trusted": "trusted poses",
    "metres": "metres localized",
    "first_pose_s": "seconds to the first pose",
    "median_ms": "median ms per scan",
    "p99_ms": "99th percentile ms per scan",
    "search_median_ms": "median ms per search",
    "setup_s": "seconds to start",
    "replay_s": "seconds to replay",
}


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{seconds / 60:.1f} min"


def _clock(stop: Mapping[str, Any]) -> str:
    return str(stop["time"][:21].replace("T", " "))


def stop_places(results: Results, summary: Mapping[str, Any]) -> list[Place]:
    positions = results.columns("x", "y", "z")
    return [
        Place(
            str(number),
            f"Stop at {_clock(told)}, for {duration(told['seconds'])}: {told['reason']}",
            positions[stop.last],
            (stop.start, stop.end),
        )
        for number, (stop, told) in enumerate(zip(results.stops, summary["stop_list"], strict=True), 1)
    ]


def draw_drive(plan: Plan, results: Results, coloured: bool = True) -> None:
    """A line across a stop would show a drive that never was."""
    legs, rows = results.legs, results.columns("x", "y", "z", "yaw", "deviation")
    if legs:
        scans = np.concatenate([np.append(leg, leg[-1]) for leg in legs])
        rows = rows[scans]
        rows[np.cumsum([len(leg) + 1 for leg in legs]) - 1] = np.nan
        plan.path(rows[:, :3], results.timeline.seconds[scans], rows[:, 3], rows[:, 4] if coloured else None)


def add_stops(page: Page, summary: Mapping[str, Any], places: Sequence[Place]) -> None:
    if places:
        page.section("Stops", "Click one to see it on the plan and in the charts.")
        rows = (
            (_clock(stop), duration(stop["seconds"]), f"{stop['x']:.1f}, {stop['y']:.1f}", stop["reason"])
            for stop in summary["stop_list"]
        )
        page.table((f"Time (UTC{summary['stop_list'][0]['time'][23:]})", "For", "x, y (m)", "Reason"), rows, places)


def add_scans(page: Page, results: Results, places: Sequence[Place], first: Sequence[Series] = ()) -> None:
    """`first` stands above the charts that every drive has."""
    scans, seconds = results.scans, results.timeline.seconds
    if not len(scans):
        return
    levels = np.array([_BEST_LAST.index(state) for state in STATES], float)[scans["state"].astype(int)]
    own = [
        Series("deviation (cm)", seconds, 100 * scans["deviation"]),
        Series("state", seconds, levels, levels=[state.value for state in _BEST_LAST]),
        Series("on the map (%)", seconds, 100 * scans["fitness"]),
        Series("fit RMSE (cm)", seconds, 100 * scans["rmse"]),
        Series("time per scan (ms)", seconds, scans["ms"]),
    ]
    began = results.clock(0) - datetime.timedelta(seconds=seconds[0])
    page.section(
        "Scan by scan",
        f"Times are in {began:%Z}, and stops are shaded. Drag to zoom, which marks that part of the path on the plan.",
    )
    outages = seconds[:-1][np.diff(seconds) > results.timeline.silence]
    page.figure(charts([_broken(one, outages) for one in (*first, *own)], places, began))


def _broken(series: Series, after: np.ndarray) -> Series:
    at = np.searchsorted(series.seconds, after, "right")
    return series._replace(seconds=np.insert(series.seconds, at, after), values=np.insert(series.values, at, np.nan))


def add_details(page: Page, summary: Mapping[str, Any]) -> None:
    if summary.get("faults"):
        page.section("Faults")
        page.table(("Fault", "Cause and remedy"), summary["faults"].items())
    page.section("Details")
    page.facts({_LABELS.get(name, name): value for name, value in summary.items() if name not in _TOLD_ELSEWHERE})
