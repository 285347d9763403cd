"""The files that a replay leaves: trajectory.tum, scans.csv, summary.json and the settings used."""

from __future__ import annotations

import array
import bisect
import collections
import datetime
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.geometry.se3 import to_xyz_quaternion, transform
from registration_ros.io.atomic import atomic_write, prepare_folder, write_text
from registration_ros.io.parameters import settings_yaml
from registration_ros.io.version import version
from registration_ros.localization.estimate import Estimate, State
from registration_ros.replay.stops import Stop, Stretch, Timeline, find_stops, timeline_of

STATES = list(State)
POSE = ("x", "y", "z", "qx", "qy", "qz", "qw")
_COLUMNS = np.dtype([(name, float) for name in ("time", "state", "fitness", "rmse", "ms", "deviation", *POSE, "yaw")])
_STRIDE = 0.25  # metres between the poses that distance is measured over, so that a parked vehicle's noise adds none
_SHOWN_SCANS, _SHOWN_POINTS = 16, 3000
_TUM_ROW = "{} {:.6f} {:.6f} {:.6f} {:.9f} {:.9f} {:.9f} {:.9f}\n"
_NOWHERE: tuple[float, ...] = (math.nan,) * 8


def _seconds(stamp_ns: int) -> str:
    whole, part = divmod(abs(stamp_ns), 10**9)
    return f"{'-' * (stamp_ns < 0)}{whole}.{part:09d}"


def _cell(text: str) -> str:
    """A reason may quote a frame's name, which a spreadsheet must not take for a formula."""
    text = " ".join(text.split()).replace('"', '""')
    return f'''"{"'" * (text[0] in "=+-@")}{text}"''' if text else ""


def _percentile(values: Any, percent: float) -> float | None:
    return round(float(np.percentile(values, percent)), 4) if len(values) else None


def _metres(positions: np.ndarray) -> float:
    """Along one unbroken stretch of poses."""
    rows = positions.tolist()
    metres, anchor = 0.0, rows[0]
    for row in rows:
        if (stride := math.dist(anchor, row)) > _STRIDE:
            metres, anchor = metres + stride, row
    return metres + math.dist(anchor, rows[-1])


class Results:
    """Writes rows as they come, and keeps only what the report draws: 120 bytes a scan, and a few whole scans."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = prepare_folder(folder)
        self.aligned: list[tuple[np.ndarray, np.ndarray]] = []  # T_map_base, and the points in the map
        self.last_reason = ""
        self.timeline = Timeline(np.zeros(0), 0.0, math.inf)
        self.stops: list[Stop] = []
        self._rows = array.array("d")
        self._reasons: list[tuple[int, str]] = []  # of the scans that gave no pose, each where it changes

    @property
    def scans(self) -> np.ndarray:
        """A row for each scan, by the names in _COLUMNS. The pose is NaN where it is not trusted."""
        return np.frombuffer(self._rows, _COLUMNS)

    def columns(self, *names: str) -> np.ndarray:
        return np.column_stack([self.scans[name] for name in names])

    @property
    def trusted(self) -> np.ndarray:
        return np.isfinite(self.scans["x"])

    @property
    def legs(self) -> list[np.ndarray]:
        """The trusted scans, divided at the stops."""
        poses = np.flatnonzero(self.trusted)
        legs = np.split(poses, np.searchsorted(poses, [stop.last for stop in self.stops], "right"))
        return [leg for leg in legs if len(leg)]

    def record(self, estimates: Iterable[tuple[Estimate, float]], stretch: Stretch | None = None) -> None:
        """Without `stretch`, an outage at either end of the run goes unseen."""
        trusted, every = 0, 1
        with atomic_write(self.folder / "trajectory.tum") as tum, atomic_write(self.folder / "scans.csv") as table:
            table.write(b"stamp,state,reason,fitness,rmse,iterations,ms,deviation,x,y,yaw\n")
            for count, (e, ms) in enumerate(estimates):
                stamp, pose = _seconds(e.stamp_ns), _NOWHERE
                self.last_reason = e.reason or self.last_reason
                if e.T_map_base is not None and e.state.trusted:
                    pose = (*to_xyz_quaternion(e.T_map_base), math.atan2(e.T_map_base[1, 0], e.T_map_base[0, 0]))
                    tum.write(_TUM_ROW.format(stamp, *pose).encode())
                    if trusted % every == 0 and e.points is not None:
                        self.aligned.append(
                            (e.T_map_base.copy(), transform(e.T_map_base, e.points[:_SHOWN_POINTS, :3]))
                        )
                        if len(self.aligned) > _SHOWN_SCANS:  # stays evenly spread, however long the bag
                            self.aligned, every = self.aligned[::2], 2 * every
                    trusted += 1
                elif not self._reasons or self._reasons[-1][1] != e.reason:
                    self._reasons.append((count, e.reason))
                numbers = f"{e.fitness:.4f},{e.rmse:.5f},{e.iterations},{ms:.4f},{e.deviation:.5f}"
                numbers = f"{numbers},{pose[0]:.4f},{pose[1]:.4f},{pose[7]:.5f}".replace("nan", "")
                table.write(f"{stamp},{e.state.value},{_cell(e.reason)},{numbers}\n".encode(errors="replace"))
                self._rows.extend((e.stamp_ns / 1e9, STATES.index(e.state), e.fitness, e.rmse, ms, e.deviation, *pose))
        self.timeline = timeline_of(self.scans["time"], stretch or Stretch())
        self.stops = find_stops(self.timeline, self.trusted, self.scans["state"] == STATES.index(State.WAITING))

    def clock(self, scan: int) -> datetime.datetime:
        """A scan's stamp, in the time zone that this computer had at the first one."""
        epoch = datetime.datetime.fromtimestamp(0, datetime.timezone.utc)
        first, stamp = (epoch + datetime.timedelta(seconds=self.scans["time"][k]) for k in (0, scan))
        return stamp.astimezone(first.astimezone().tzinfo)

    def _describe(self, stop: Stop) -> dict[str, Any]:
        last = self.scans[stop.last]
        if stop.cause is None:
            gaps = np.diff(np.append(self.timeline.seconds[stop.last :], self.timeline.length))
            gap = int(np.argmax(gaps > self.timeline.silence))
            ending = ", until the recording ends" * (gap == len(gaps) - 1)
            reason = f"no scans came for {gaps[gap]:.1f} s{ending}; check the sensor, its driver and the network"
        else:
            reason = self._reasons[bisect.bisect(self._reasons, stop.cause, key=lambda entry: entry[0]) - 1][1]
        return {
            "time": self.clock(stop.last).isoformat(timespec="milliseconds"),
            "stamp": round(float(last["time"]), 3),
            "seconds": round(float(stop.end - stop.start), 3),
            **{name: round(float(last[name]), 3) for name in ("x", "y")},
            "outage": stop.cause is None,
            "reason": reason,
        }

    def _availability(self) -> dict[str, Any]:
        legs, seconds, length = self.legs, self.timeline.seconds, self.timeline.length
        positions = self.columns("x", "y", "z")
        metres = sum((_metres(positions[leg]) for leg in legs), 0.0)
        first = float(seconds[legs[0][0]]) if legs else length
        without = first + sum(float(stop.end - stop.start) for stop in self.stops)
        return {
            "seconds": round(length, 3),
            "metres": round(metres, 2),
            "availability": round(max(1 - without / length, 0.0), 6) if length else float(bool(legs)),
            "first_pose_s": round(first, 3) if legs else None,
            "stops": len(self.stops),
            "stops_per_km": round(1000 * len(self.stops) / metres, 3) if metres >= 1 else None,
        }

    def summarize(
        self, settings: Settings, searches: int, search_seconds: Iterable[float], setup_s: float, **more: Any
    ) -> dict[str, Any]:
        scans = self.scans
        ms = scans["ms"][scans["state"] != STATES.index(State.WAITING)]  # a skipped scan costs next to nothing
        counts = collections.Counter(STATES[int(state)].value for state in scans["state"])
        summary = {
            "scans": len(scans),
            "trusted": int(self.trusted.sum()),
            **self._availability(),
            "median_ms": _percentile(ms, 50),
            "p99_ms": _percentile(ms, 99),
            "searches": searches,
            "search_median_ms": _percentile([1e3 * seconds for seconds in search_seconds], 50),
            "setup_s": round(setup_s, 3),
            "states": dict(counts),
            **more,
            "version": version(),
            "stop_list": [self._describe(stop) for stop in self.stops],
        }
        write_text(self.folder / "summary.json", json.dumps(summary, indent=2) + "\n")
        write_text(self.folder / "settings_used.yaml", settings_yaml(settings))
        return summary
