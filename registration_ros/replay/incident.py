"""Replays a folder of the node's flight recorder: from the same state, with the same hints, settings and maps."""

from __future__ import annotations

import collections
import contextlib
import json
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.io.incident import FACTS, FORMAT, SETTINGS, Stop
from registration_ros.io.maps import load_map
from registration_ros.io.parameters import read_settings
from registration_ros.io.reading import SMALL_FILE, reading
from registration_ros.localization.belief import CONTINUITY
from registration_ros.localization.estimate import Estimate
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.prior_map import PriorMap

_SAME_STOP_NS = 2 * 10**9
_log = logging.getLogger("registration_ros")


class Incident:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.replayed: list[Stop] = []
        with reading(folder / FACTS, SMALL_FILE) as file, self._reading():
            facts = json.loads(file.read_bytes())
            if facts["format"] != FORMAT:
                raise ValueError(f"its format is {facts['format']!r}, and this version reads {FORMAT}")
            self.recorded = [Stop(*(stop[name] for name in Stop._fields)) for stop in facts["stops"]]
            self._lines = [f"the node stopped on {stop}" for stop in self.recorded]
            self._map, self._events = facts["map"], collections.deque(facts["events"])
            self.settings = read_settings(folder / SETTINGS).updated({"map_path": self._path(self._map)})
            self._start = _pose(facts["start"]) if facts["start"] else None
            if self._start is not None:  # it is no mere hint
                self.settings = self.settings.updated({"initial_pose": ()})

    @classmethod
    def at(cls, bag: str | Path) -> Incident | None:
        """None for any other bag."""
        folder = Path(os.path.abspath(os.path.expanduser(bag)))
        return cls(folder) if (folder / FACTS).is_file() else None

    def load_map(self, settings: Settings) -> PriorMap | None:
        """The map that `settings` name, which is the node's unless another was chosen."""
        with self._reading():
            if settings.map_path == self.settings.map_path:
                return self._load(self._map, settings)
            prior = load_map(settings.map_path, settings) if settings.map_path else None
            if (prior.identity if prior else "") != self._map["hash"]:
                _log.warning("%s is not the map that the node used, so the replay may differ", settings.map_path)
            return prior

    def follow(
        self, estimates: Iterable[tuple[Estimate, float]], localizer: Localizer
    ) -> Iterator[tuple[Estimate, float]]:
        """Passes a replay's estimates on. Between them, does to the localizer what was done to the node's."""
        last: Estimate | None = None  # while the pose is trusted
        if self._start is not None and not localizer.settings.initial_pose:
            localizer.set_initial_pose(self._start, odds=CONTINUITY)
        self._catch_up(localizer, 0)
        for estimate, ms in estimates:
            yield estimate, ms
            last = last if estimate.T_map_base is None else estimate
            waited_ns = self._catch_up(localizer, estimate.stamp_ns)
            status = localizer.status
            if last and last.T_map_base is not None and not status.state.trusted:
                x, y, _, _, _, yaw = se3.to_xyz_rpy(last.T_map_base)
                why = status.state.value, status.reason
                self.replayed.append(Stop(estimate.stamp_ns + waited_ns, *why, (x, y, yaw), last.stamp_ns))
                last = None

    def verdict(self) -> list[str]:
        """A line for each stop of the node's, and for what the replay did at that time."""
        lines, unmatched = list[str](), list(self.replayed)
        for line, stop in zip(self._lines, self.recorded, strict=True):
            twin = min(unmatched, key=lambda other: abs(other.pose_ns - stop.pose_ns), default=None)
            if twin and abs(twin.pose_ns - stop.pose_ns) < _SAME_STOP_NS:
                unmatched.remove(twin)
                lines += line, f"the replay stops there too, on {twin}"
            else:
                lines += line, "the replay does not stop there"
        return lines + [f"only the replay stops on {stop}" for stop in unmatched]

    def _catch_up(self, localizer: Localizer, stamp_ns: int) -> int:
        """Gives the time that the node then waited in vain for a scan."""
        waited_ns = 0
        with self._reading():
            while self._events and self._events[0]["after_ns"] <= stamp_ns:
                event = self._events.popleft()
                if "hint" in event:
                    localizer.set_initial_pose(_pose(event["hint"]), event["stamp_ns"], event["saved"])
                elif "found" in event and not localizer.status.state.trusted:
                    localizer.set_initial_pose(_pose(event["found"]), event["after_ns"], odds=CONTINUITY)
                elif "search_again" in event:
                    localizer.search_again()
                elif "settings" in event:
                    localizer.configure(localizer.settings.updated(event["settings"]))
                elif "map" in event:
                    localizer.set_map(self._load(event["map"], localizer.settings))
                elif "silence_ns" in event:
                    waited_ns = event["silence_ns"]
                    for now_ns in (stamp_ns, stamp_ns + 2 * waited_ns):  # twice, since stamps precede arrivals
                        localizer.poll(now_ns)
        return waited_ns

    def _path(self, used: dict[str, str]) -> str:
        return used["path"] and str(self.folder / used["path"])

    def _load(self, used: dict[str, str], settings: Settings) -> PriorMap | None:
        path = self._path(used)
        remedy = f"give the map with the hash {used['hash']} with --map" if used is self._map else "put it back"
        if path and not os.path.exists(path):
            raise InputError(f"the node used the map {path}, which is not here; {remedy}")
        prior = load_map(path, settings) if path else None
        if prior and os.path.isabs(used["path"]) and prior.identity != used["hash"]:
            raise InputError(f"{path} has changed since the node used it; {remedy}")
        return prior

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{self.folder / FACTS} cannot be used: {cause}; copy the folder again") from None


def _pose(numbers: Any) -> np.ndarray:
    x, y, z, roll, pitch, yaw = map(float, numbers)
    return se3.from_xyz_rpy((x, y, z, roll, pitch, yaw))
