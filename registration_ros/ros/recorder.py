"""The flight recorder: when to keep the tape, and the thread that writes it."""

from __future__ import annotations

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rclpy.node import Node

from registration_ros.config.configuration import Configuration
from registration_ros.io.incident import Stop
from registration_ros.localization.messages import Cloud
from registration_ros.ros.faults import ONCE, Faults
from registration_ros.ros.folders import dated, ros_home
from registration_ros.ros.incident_writer import LEAD_IN_NS, write_incident
from registration_ros.ros.map_loader import LoadedMap
from registration_ros.ros.tape import MapUsed, Tape

_BEFORE_NS, _AFTER_NS = 30 * 10**9, 10 * 10**9
_NO_SCAN_NS = 10**9  # after which a due incident no longer waits for one
_MOST_MEMORY = 200e6  # bytes
_WHOLE_BYTES = 150_000  # of a larger cloud, only the points that the localizer took are kept


@dataclass
class _Incident:
    folder: Path
    began_ns: int
    due_ns: int = 0
    stops: list[Stop] = field(default_factory=list)


class Recorder:
    """Nothing is copied or written on the scans' thread."""

    def __init__(self, node: Node, configuration: Configuration, loaded: LoadedMap, faults: Faults) -> None:
        self.types: dict[str, str] = {}  # of each topic
        settings, clock = configuration.node, node.get_clock()
        self._room, self._faults = settings.incident_megabytes * 1e6, faults
        self._parent = Path(settings.incident_folder or ros_home() / "incidents").expanduser().absolute()
        self._name = node.get_fully_qualified_name().replace("/", "_")
        most = min(_MOST_MEMORY, self._room / 2)
        now_ns = (lambda: clock.now().nanoseconds) if node.get_parameter("use_sim_time").value else time.time_ns
        self._tape = Tape(now_ns, configuration.localizer, MapUsed.of(loaded), most)
        self._incident: _Incident | None = None
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[str] | None = None
        self._watched = 0, time.monotonic_ns()  # by the tape's clock, and by the wall's

    def message(self, topic: str, raw: bytes) -> None:
        if self._room:
            self._tape.add(topic, raw, len(raw))

    def scan(self, topic: str, raw: bytes, cloud: Cloud | None) -> None:
        """`cloud` is None if the message could not be decoded."""
        if len(raw) <= _WHOLE_BYTES or (cloud and cloud.flat):
            self.message(topic, raw)
        elif cloud is None:
            self.message(topic, raw[:4096])
        elif self._room:
            self._tape.add(topic, cloud, cloud.points.nbytes)

    def note(self, event: Any) -> None:
        """One of the tape's events, new Settings, or a LoadedMap."""
        if self._room and isinstance(event, LoadedMap):
            self._tape.add("", MapUsed.of(event), event.grid[1].nbytes if event.grid else 0)
        elif self._room:
            self._tape.add("", event)

    def keep(self, stop: Stop | None = None) -> Path | None:
        """Gives the folder that will be written, if the recorder is on. Stops in quick succession share one."""
        if not self._room:
            return None
        now_ns = self._tape.now_ns()
        incident = self._incident = self._incident or _Incident(dated(self._parent, self._name), now_ns)
        incident.due_ns = min(now_ns + _AFTER_NS, incident.began_ns + _BEFORE_NS)
        incident.stops += [stop] if stop else []
        return incident.folder

    def watch(self) -> None:
        (then_ns, wall_ns), incident = self._watched, self._incident
        now_ns, _ = self._watched = self._tape.now_ns(), time.monotonic_ns()
        if incident and not incident.began_ns:  # it was asked for before a simulated clock began
            incident.began_ns, incident.due_ns = now_ns, incident.due_ns + now_ns
        self._tape.forget_before((incident.began_ns if incident else now_ns) - _BEFORE_NS - LEAD_IN_NS)
        if self._writing and self._writing.done():
            trouble, self._writing = self._writing.result(), None
            if trouble:
                self._faults.report("incident_not_saved", trouble, ONCE)
        if incident and now_ns == then_ns:  # the bag has ended, or the simulator is paused
            incident.due_ns -= self._watched[1] - wall_ns
        self.write_if_due(_NO_SCAN_NS)

    def write_if_due(self, overdue_ns: int = 0) -> None:
        """Call just after a scan: the writer's first milliseconds are Python's, and would compete with the next."""
        incident = self._incident
        if incident and not self._writing and self._tape.now_ns() >= incident.due_ns + overdue_ns:
            self._write(incident)

    def close(self) -> None:
        """An incident whose last seconds have not come is written without them."""
        if self._incident:
            self._write(self._incident)
        self._writer.shutdown(wait=False)

    def _write(self, incident: _Incident) -> None:
        def job() -> str:
            try:
                write_incident(incident.folder, opening, entries, types, incident.stops, self._room)
            except Exception as error:  # whatever went wrong with the recording, the vehicle must go on tracking
                trouble = f"{incident.folder} was not written: {error}; see incident_folder"
                logging.getLogger("registration_ros").warning(trouble)
                return trouble
            logging.getLogger("registration_ros").info("wrote the incident %s", incident.folder)
            return ""

        (opening, entries), types = self._tape.copy(), dict(self.types)
        self._incident, self._writing = None, self._writer.submit(job)
