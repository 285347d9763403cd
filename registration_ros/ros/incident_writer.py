"""From the flight recorder's tape to a folder: a bag, the settings, and what else a replay needs."""

from __future__ import annotations

import array
import dataclasses
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from geometry_msgs.msg import PoseWithCovarianceStamped, TransformStamped
from rclpy.serialization import serialize_message
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.io import incident
from registration_ros.io.atomic import atomic_write, prepare_folder, write_text
from registration_ros.io.bag_writer import write_bag
from registration_ros.io.parameters import settings_yaml
from registration_ros.localization.messages import Cloud, Transform
from registration_ros.ros import runtime
from registration_ros.ros.conversions import pose_message
from registration_ros.ros.tape import TF, TF_STATIC, Entry, FellSilent, Hinted, MapUsed, Opening, Scanned, SearchedAgain

LEAD_IN_NS = 500_000_000  # of odometry, before the first scan
_HINTS, _TF_TYPE = "/initialpose", "tf2_msgs/msg/TFMessage"
_CLOUD, _SCAN, _ODOMETRY = "sensor_msgs/msg/PointCloud2", "sensor_msgs/msg/LaserScan", "nav_msgs/msg/Odometry"
_IMU = "sensor_msgs/msg/Imu"
_TYPES = {TF: _TF_TYPE, TF_STATIC: _TF_TYPE, _HINTS: "geometry_msgs/msg/PoseWithCovarianceStamped"}


def write_incident(
    folder: Path,
    opening: Opening,
    tape: Sequence[tuple[int, int, str, Any]],
    types: Mapping[str, str],
    stops: Sequence[incident.Stop],
    room: float,
) -> None:
    """The folder appears whole. Older ones go, so that together they take at most `room` bytes."""
    entries, start = [Entry(*entry) for entry in tape], None
    if opening.under_way:
        opening, entries, start = _from_a_known_state(opening, entries, types)
    heard = {entry.topic for entry in entries}
    named = {kind: [name for name in types if types[name] == kind and name in heard] for kind in types.values()}
    incident.make_room(prepare_folder(folder.parent), room - 1.1 * sum(entry.size for entry in entries))
    draft = prepare_folder(incident.draft_of(folder))
    try:
        used = _describe(opening.map, draft)
        settings = dataclasses.replace(
            opening.settings,
            map_path=used["path"] and str(folder / used["path"]),
            cloud_topics=tuple(named.get(_CLOUD, ())),
            scan_topics=tuple(named.get(_SCAN, ())),
            odom_topic="".join(named.get(_ODOMETRY, ())),
            imu_topic="".join(named.get(_IMU, ())),
        )
        if opening.under_way:
            settings = dataclasses.replace(settings, initial_pose=tuple(start or ()))
        facts = {
            "format": incident.FORMAT,
            "stops": [{"time": stop.time, **stop._asdict()} for stop in stops],
            "map": used,
            "start": start,
            "events": list(_events(opening, entries, start is not None, draft)),
        }
        write_bag(draft, {**types, **_TYPES}, _messages(opening, entries))
        write_text(draft / incident.SETTINGS, settings_yaml(settings))
        write_text(draft / incident.FACTS, json.dumps(facts, indent=2) + "\n")
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    incident.make_room(folder.parent, room)


def _from_a_known_state(
    opening: Opening, entries: list[Entry], types: Mapping[str, str]
) -> tuple[Opening, list[Entry], list[float] | None]:
    """Cuts the scans so that the first has its odometry, and gives the pose that it had, if it was trusted."""
    cut, start = 0, None
    for index, (time_ns, _, _, content) in enumerate(entries):
        if isinstance(content, Scanned):
            if cut and (content.T_map_base is not None or not content.trusted):
                start = None if content.T_map_base is None else list(se3.to_xyz_rpy(content.T_map_base))
                break
            cut = index + 1 if time_ns >= entries[0].time_ns + LEAD_IN_NS else 0
    for entry in entries[:cut]:
        opening = opening.after(entry.content)
    lead_in = [entry for entry in entries[:cut] if entry.topic and types.get(entry.topic) not in (_CLOUD, _SCAN)]
    return opening, lead_in + entries[cut:], start


def _describe(used: MapUsed, draft: Path) -> dict[str, str]:
    """A grid that came on a topic is in no file, so it is written into the folder."""
    path = used.path and os.path.abspath(os.path.expanduser(used.path))
    if used.grid:
        (grid, cells), path = used.grid, f"grid_{used.hash}.yaml"
        with atomic_write((draft / path).with_suffix(".pgm")) as file:
            file.write(f"P5\n{cells.shape[1]} {len(cells)}\n255\n".encode() + cells[::-1].tobytes())
        write_text(draft / path, yaml.safe_dump(dataclasses.asdict(grid) | {"image": f"grid_{used.hash}.pgm"}))
    return {"path": path, "id": used.id, "hash": used.hash}


def _events(opening: Opening, entries: list[Entry], found: bool, draft: Path) -> Iterator[dict[str, Any]]:
    """What was done to the localizer, each after the scan that has the stamp `after_ns`."""
    after_ns, scanned_ns, settings = 0, entries[0].time_ns if entries else 0, opening.settings
    if opening.next_map:
        yield {"after_ns": after_ns, "map": _describe(opening.next_map, draft)}
    for time_ns, _, _, content in entries:
        if isinstance(content, Scanned):
            after_ns, scanned_ns = content.stamp_ns, time_ns
            if content.T_map_base is not None and not found:  # perhaps by what it had seen before the tape begins
                found = True
                yield {"after_ns": after_ns, "found": list(se3.to_xyz_rpy(content.T_map_base))}
        elif isinstance(content, FellSilent):
            yield {"after_ns": after_ns, "silence_ns": time_ns - scanned_ns}
        elif isinstance(content, Hinted):
            pose = list(se3.to_xyz_rpy(content.T_map_base))
            yield {"after_ns": after_ns, "hint": pose, "stamp_ns": content.stamp_ns, "saved": content.saved}
        elif isinstance(content, SearchedAgain):
            yield {"after_ns": after_ns, "search_again": True}
        elif isinstance(content, MapUsed):
            yield {"after_ns": after_ns, "map": _describe(content, draft)}
        elif isinstance(content, Settings):
            changed = dict(dataclasses.asdict(content).items() - dataclasses.asdict(settings).items())
            changed.pop("map_path", None)
            settings = content
            if changed:
                yield {"after_ns": after_ns, "settings": changed}


def _messages(opening: Opening, entries: list[Entry]) -> Iterator[tuple[int, str, bytes]]:
    if opening.statics and entries:
        edges = [_stamped(edge) for edge in opening.statics.values()]
        yield entries[0].time_ns, TF_STATIC, serialize_message(TFMessage(transforms=edges))
    for time_ns, _, topic, content in entries:
        if topic:
            yield time_ns, topic, _cloud_bytes(content) if isinstance(content, Cloud) else content
        elif isinstance(content, Hinted) and not content.saved:
            hint = PoseWithCovarianceStamped(header=_header(content.stamp_ns or 0, opening.settings.global_frame_id))
            hint.pose.pose = pose_message(content.T_map_base)
            yield time_ns, _HINTS, serialize_message(hint)


def _cloud_bytes(cloud: Cloud) -> bytes:
    count = len(cloud.points)
    fields = [
        PointField(name=name, offset=4 * k, datatype=PointField.FLOAT32, count=1)
        for k, name in enumerate(("x", "y", "z", "time"))
    ]
    message = PointCloud2(header=_header(cloud.stamp_ns, cloud.frame), height=1, width=count, fields=fields)
    message.point_step, message.row_step, message.is_dense = 16, 16 * count, True
    message.data = array.array("B", cloud.points.tobytes())
    return bytes(serialize_message(message))


def _stamped(edge: Transform) -> TransformStamped:
    message = TransformStamped(header=_header(edge.stamp_ns, edge.parent), child_frame_id=edge.child)
    p, q = message.transform.translation, message.transform.rotation
    p.x, p.y, p.z, q.x, q.y, q.z, q.w = edge.pose
    return message


def _header(stamp_ns: int, frame: str) -> Header:
    return Header(stamp=runtime.time_message(stamp_ns), frame_id=frame)
