"""A drive as serialized ROS 2 messages, and as a recording on disk."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from registration_ros.io.cloud_files import write_cloud
from registration_ros.localization.messages import Transform
from registration_ros.simulation.drive import Capture, Drive

_FLOAT32 = 7


class Message(NamedTuple):
    arrival_ns: int
    topic: str  # with no leading slash
    type: str
    data: bytes  # CDR


def messages(drive: Drive, odometry: tuple[str, ...] = ("odom", "tf")) -> Iterator[Message]:
    """In order of arrival. `odometry` says on which of the two topics the wheels report."""
    yield serialized(drive.start_ns, "tf_static", tf_message(*drive.mounts()))
    for arrival_ns, event in drive.events():
        if isinstance(event, Capture):
            yield serialized(arrival_ns, event.sensor.topic, sweep_message(event))
        else:
            for topic in odometry:
                yield serialized(arrival_ns, topic, tf_message(event) if topic == "tf" else odometry_message(event))


def write_recording(drive: Drive, folder: Path, odometry: tuple[str, ...] = ("odom", "tf")) -> None:
    """Writes bag/, map.pcd and truth.tum."""
    folder.mkdir(parents=True, exist_ok=True)
    with Writer(folder / "bag", version=8) as bag:
        connections = {}
        for message in messages(drive, odometry):
            if message.topic not in connections:
                connections[message.topic] = bag.add_connection(f"/{message.topic}", message.type, typestore=_types())
            bag.write(connections[message.topic], message.arrival_ns, message.data)
    write_cloud(folder / "map.pcd", drive.site.survey())
    np.savetxt(folder / "truth.tum", drive.truth(), "%.6f")


def serialized(arrival_ns: int, topic: str, message: Any) -> Message:
    kind = message.__msgtype__
    return Message(arrival_ns, topic, kind, bytes(_types().serialize_cdr(message, kind)))


def sweep_message(sweep: Capture) -> Any:
    """A LaserScan, or an organized PointCloud2 of x, y, z and time."""
    sensor, header = sweep.sensor, _header(sweep.stamp_ns, sweep.sensor.frame)
    rows, columns = sweep.ranges.shape
    if sensor.flat:
        first, last = (math.atan2(y, x) for x, y, _ in sensor.directions[0, [0, -1]])
        angles = first, last, (last - first) / (columns - 1)
        ranges = np.nan_to_num(sweep.ranges[0], nan=np.inf).astype(np.float32)
        return _new(
            "sensor_msgs/LaserScan", header, *angles, sensor.times[1], 0.1, 0.05, sensor.reach, ranges, ranges[:0]
        )
    names = ("x", "y", "z", "time" if sensor.times.any() else "intensity")
    fields = [_new("sensor_msgs/PointField", name, 4 * k, _FLOAT32, 1) for k, name in enumerate(names)]
    data = sweep.points().view(np.uint8).ravel()
    return _new("sensor_msgs/PointCloud2", header, rows, columns, fields, False, 16, 16 * columns, data, False)


def tf_message(*edges: Transform) -> Any:
    def stamped(edge: Transform) -> Any:
        parts = _new("geometry_msgs/Vector3", *edge.pose[:3]), _new("geometry_msgs/Quaternion", *edge.pose[3:])
        header = _header(edge.stamp_ns, edge.parent)
        return _new("geometry_msgs/TransformStamped", header, edge.child, _new("geometry_msgs/Transform", *parts))

    return _new("tf2_msgs/TFMessage", [stamped(edge) for edge in edges])


def odometry_message(edge: Transform) -> Any:
    """Its twist and covariances are left at zero."""
    parts = _new("geometry_msgs/Point", *edge.pose[:3]), _new("geometry_msgs/Quaternion", *edge.pose[3:])
    zero = _new("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
    pose = _new("geometry_msgs/PoseWithCovariance", _new("geometry_msgs/Pose", *parts), np.zeros(36))
    twist = _new("geometry_msgs/TwistWithCovariance", _new("geometry_msgs/Twist", zero, zero), np.zeros(36))
    return _new("nav_msgs/Odometry", _header(edge.stamp_ns, edge.parent), edge.child, pose, twist)


def _header(stamp_ns: int, frame: str) -> Any:
    return _new("std_msgs/Header", _new("builtin_interfaces/Time", *divmod(stamp_ns, 10**9)), frame)


def _new(name: str, *fields: Any) -> Any:
    return _types().types[name.replace("/", "/msg/")](*fields)


@functools.cache
def _types() -> Typestore:
    return get_typestore(Stores.ROS2_JAZZY)
