"""A first look at a bag: its sensors, its odometry and its TF tree."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from registration_ros.errors import InputError
from registration_ros.io.bag import Bag
from registration_ros.io.decode import (
    cloud_from_bytes,
    imu_from_bytes,
    odometry_from_bytes,
    scan_from_bytes,
    tf_from_bytes,
)
from registration_ros.io.storage.base import END, Topic
from registration_ros.io.wire import Raw
from registration_ros.localization.frames import lineage
from registration_ros.localization.messages import Transform

CLOUD, SCAN, ODOMETRY = "sensor_msgs/msg/PointCloud2", "sensor_msgs/msg/LaserScan", "nav_msgs/msg/Odometry"
IMU = "sensor_msgs/msg/Imu"
SENSOR_DECODERS = {CLOUD: cloud_from_bytes, SCAN: scan_from_bytes}
_TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_TF_LOOK_NS = 2 * 10**9

Decoded = TypeVar("Decoded")


class Glimpse(NamedTuple):
    """An early message of a sensor or odometry topic. Not the first, which may have been latched long before."""

    frame: str = ""  # of a sensor, or the parent of odometry
    child: str = ""
    lead_ns: int = 0  # of its stamp over the time of recording
    raw: bytes = b""
    error: str = ""  # if none was readable


class Survey:
    def __init__(self, bag: Bag, start_ns: int = 0) -> None:
        self.bag, self._start_ns = bag, start_ns
        tf = [topic.name for topic in self.of_type(*_TF_TYPES)]
        # Other TF topics, such as /tf_old, are copies. A namespaced vehicle has its own pair.
        self.tf_topics = [name for name in tf if name.rpartition("/")[2] == "tf"]
        self.static_topics = [name for name in tf if name.rpartition("/")[2] == "tf_static"]
        self._glimpses: dict[str, Glimpse] = {}
        self.statics: dict[str, Transform] = {}  # by child: as it stood at the start, or else as first recorded
        self.moving: dict[str, tuple[Transform, int]] = {}  # by child: an early one, and its stamp's lead

    def of_type(self, *types: str) -> list[Topic]:
        return [topic for _, topic in sorted(self.bag.topics.items()) if topic.type in types and topic.count]

    def read_tf(self, vehicle: str = "") -> None:
        """Where the bag has several vehicles' TF topics, keeps those in a namespace above the topic `vehicle`."""
        for names in (self.tf_topics, self.static_topics):
            own = [
                name
                for name in names
                if f"/{vehicle.lstrip('/')}".startswith(f"/{name.lstrip('/')}".rpartition("/")[0] + "/")
            ]
            names[:] = own or names
        for time_ns, edges in self._decoded(self.static_topics, 0, tf_from_bytes):
            for edge in edges:
                if time_ns < self._start_ns or edge.child not in self.statics:
                    self.statics[edge.child] = edge
        stop_ns = END
        for time_ns, edges in self._decoded(self.tf_topics, self._start_ns, tf_from_bytes):
            stop_ns = min(stop_ns, time_ns + _TF_LOOK_NS)
            if time_ns > stop_ns:
                break
            for edge in edges:
                self.moving[edge.child] = edge, edge.stamp_ns - time_ns

    def _decoded(
        self, names: list[str], start_ns: int, decode: Callable[[Raw, bool], Decoded]
    ) -> Iterator[tuple[int, Decoded]]:
        for time_ns, name, raw in self.bag.messages(names, start_ns):
            with contextlib.suppress(InputError):
                yield time_ns, decode(raw, self.bag.topics[name].ros1)

    def glimpse(self, topic: Topic) -> Glimpse:
        if topic.name not in self._glimpses:
            found = Glimpse(error="it has no messages after the start")
            early = itertools.islice(self.bag.messages([topic.name], self._start_ns), 50)
            for count, (time_ns, _, raw) in enumerate(early):
                try:
                    if topic.type == ODOMETRY:
                        frame, child, stamp_ns, _ = odometry_from_bytes(raw, topic.ros1)
                    elif topic.type == IMU:
                        (stamp_ns, frame, _), child = imu_from_bytes(raw, topic.ros1), ""
                    else:
                        (stamp_ns, frame, *_), child = SENSOR_DECODERS[topic.type](raw, 0, topic.ros1), ""
                except InputError as error:
                    found = Glimpse(error=str(error)) if found.error else found
                else:
                    found = Glimpse(frame, child, stamp_ns - time_ns, bytes(raw))
                    if count >= 2:
                        break
            self._glimpses[topic.name] = found
        return self._glimpses[topic.name]

    def parents(self) -> dict[str, str]:
        return {edge.child: edge.parent for edge in (*self.statics.values(), *(e for e, _ in self.moving.values()))}

    def ancestors(self, frame: str) -> list[str]:
        return lineage(frame, self.parents().get)

    def linked(self, one: str, other: str) -> bool:
        return not set(self.ancestors(one)).isdisjoint(self.ancestors(other))
