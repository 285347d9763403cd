"""The files that a replay leaves: trajectory.tum, scans.csv, summary.json and the settings used."""

from __future__ import annotations

import array
import collections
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
from registration_ros.localization.estimate import Estimate, State

STATES = list(State)
_COLUMNS = np.dtype([(name, float) for name in ("time", "state", "fitness", "rmse", "ms", "x", "y", "z")])
_SHOWN_SCANS, _SHOWN_POINTS = 16, 3000
_TUM_ROW = "{} {:.6f} {:.6f} {:.6f} {:.9f} {:.9f} {:.9f} {:.9f}\n"
_NOWHERE = (math.nan,) * 3


def _seconds(stamp_ns: int) -> str:
    whole, part = divmod(abs(stamp_ns), 10**9)
    return f"{'-' * (stamp_ns < 0)}{whole}.{part:09d}"


def _cell(text: str) -> str:
    """A reason may quote a frame's name, which a spreadsheet must not take for a formula."""
    text = " ".join(text.split()).replace('"', '""')
    return f'''"{"'" * (text[0] in "=+-@")}{text}"''' if text else ""


def _percentile(values: Any, percent: float) -> float | None:
    return round(float(np.percentile(values, percent)), 4) if len(values) else None


class Results:
    """Writes rows as they come, and keeps only what the report draws: 64 bytes a scan, and a few whole scans."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = prepare_folder(folder)
        self.aligned: list[tuple[np.ndarray, np.ndarray]] = []  # T_map_base, and the points in the map
        self.last_reason = ""
        self._rows = array.array("d")

    @property
    def scans(self) -> np.ndarray:
        """A row for each scan, by the names in _COLUMNS. The position is NaN where it is not trusted."""
        return np.frombuffer(self._rows, _COLUMNS)

    def record(self, estimates: Iterable[tuple[Estimate, float]]) -> None:
        trusted, every = 0, 1
        with atomic_write(self.folder / "trajectory.tum") as tum, atomic_write(self.folder / "scans.csv") as table:
            table.write(b"stamp,state,reason,fitness,rmse,iterations,ms,deviation\n")
            for e, ms in estimates:
                stamp, position = _seconds(e.stamp_ns), _NOWHERE
                numbers = f"{e.fitness:.4f},{e.rmse:.5f},{e.iterations},{ms:.4f},{e.deviation:.5f}".replace("nan", "")
                table.write(f"{stamp},{e.state.value},{_cell(e.reason)},{numbers}\n".encode(errors="replace"))
                self.last_reason = e.reason or self.last_reason
                if e.T_map_base is not None and e.state.trusted:
                    pose = to_xyz_quaternion(e.T_map_base)
                    position = pose[0], pose[1], pose[2]
                    tum.write(_TUM_ROW.format(stamp, *pose).encode())
                    if trusted % every == 0 and e.points is not None:
                        self.aligned.append(
                            (e.T_map_base.copy(), transform(e.T_map_base, e.points[:_SHOWN_POINTS, :3]))
                        )
                        if len(self.aligned) > _SHOWN_SCANS:  # stays evenly spread, however long the bag
                            self.aligned, every = self.aligned[::2], 2 * every
                    trusted += 1
                self._rows.extend((e.stamp_ns * 1e-9, STATES.index(e.state), e.fitness, e.rmse, ms, *position))

    def summarize(
        self, settings: Settings, searches: int, search_seconds: Iterable[float], setup_s: float, **more: Any
    ) -> dict[str, Any]:
        scans = self.scans
        ms = scans["ms"][scans["state"] != STATES.index(State.WAITING)]  # a skipped scan costs next to nothing
        counts = collections.Counter(STATES[int(state)].value for state in scans["state"])
        summary = {
            "scans": len(scans),
            "trusted": int(np.isfinite(scans["x"]).sum()),
            "median_ms": _percentile(ms, 50),
            "p99_ms": _percentile(ms, 99),
            "searches": searches,
            "search_median_ms": _percentile([1e3 * seconds for seconds in search_seconds], 50),
            "setup_s": round(setup_s, 3),
            "states": dict(counts),
            **more,
        }
        write_text(self.folder / "summary.json", json.dumps(summary, indent=2) + "\n")
        write_text(self.folder / "settings_used.yaml", settings_yaml(settings))
        return summary
