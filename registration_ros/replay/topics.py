"""Which topics and frames of a bag to use, where the settings leave that open."""

from __future__ import annotations

import logging
import os

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io.map_sources import find_map
from registration_ros.io.occupancy import is_grid
from registration_ros.io.storage.base import Topic
from registration_ros.replay.survey import CLOUD, IMU, ODOMETRY, SCAN, Survey

_log = logging.getLogger("registration_ros")
_UNDECODED = {
    "CustomMsg": "Livox's own message; record with the driver's xfer_format at 0, which sends PointCloud2",
    "VelodyneScan": "raw packets; play them through the driver, and record its PointCloud2",
    "PacketMsg": "raw packets; play them through the driver, and record its PointCloud2",
}


def _names(topics: list[Topic]) -> str:
    return ", ".join(topic.name for topic in topics)


def _refuse_undecoded(topic: Topic) -> None:
    if remedy := _UNDECODED.get(topic.type.rpartition("/")[2]):
        raise InputError(f"{topic.name} holds {remedy}")


def _named(survey: Survey, name: str, kind: str) -> Topic:
    """A relative name also matches inside a namespace, as it would in the node."""
    topics = list(survey.bag.topics.values())
    found = [topic for topic in topics if topic.name.lstrip("/") == name.lstrip("/")]
    found = found or [topic for topic in topics if topic.name.endswith(f"/{name}")]
    if len(found) == 1 and found[0].type == kind and found[0].count:
        return found[0]
    if len(found) == 1:
        _refuse_undecoded(found[0])
    short, others = kind.rpartition("/")[2], _names(survey.of_type(kind))
    remedy = f"name one of {others}" if others else "it has none at all, so leave that setting empty"
    raise InputError(f"no {short} on {name} in this bag; {remedy}")


def _candidates(survey: Survey, settings: Settings) -> list[Topic]:
    planar = os.path.isdir(settings.map_path) and is_grid(find_map(settings.map_path))
    for kind in (SCAN, CLOUD) if planar or is_grid(settings.map_path) else (CLOUD, SCAN):
        # A cloud in a world frame is some other node's output, or a map.
        world = (settings.global_frame_id, settings.odom_frame_id)
        found = [topic for topic in survey.of_type(kind) if not survey.glimpse(topic).error]
        if found := [topic for topic in found if survey.glimpse(topic).frame not in world]:
            return [topic for topic in found if topic.count > 1] or found
    for topic in survey.of_type(CLOUD, SCAN):
        first = survey.glimpse(topic)
        cause = first.error or f"it is in the world frame {first.frame}; record the sensor's own topic"
        raise InputError(f"{topic.name} cannot be used: {cause}")
    for topic in survey.bag.topics.values():
        _refuse_undecoded(topic)
    raise InputError("no PointCloud2 or LaserScan in this bag; record the sensor's topic too")


def _one_per_sensor(survey: Survey, found: list[Topic], base: str) -> list[Topic]:
    by_frame: dict[str, Topic] = {}
    for topic in sorted(found, key=lambda topic: len(topic.name)):  # a filtered copy has the longer name
        by_frame.setdefault(survey.glimpse(topic).frame, topic)
    chosen = [topic for frame, topic in by_frame.items() if survey.linked(frame, base)] or list(by_frame.values())
    if len(chosen) > 1 and not survey.linked(survey.glimpse(chosen[0]).frame, base):
        raise InputError(f"TF links none of {_names(chosen)} to {base}; choose one with --topic")
    if len(found) > 1:
        _log.info("using %s, of %s; --topic chooses otherwise", _names(chosen), _names(found))
    return chosen


def _odometry(survey: Survey, settings: Settings) -> Topic | None:
    if settings.odom_topic:
        return _named(survey, settings.odom_topic, ODOMETRY)
    # A pose in the map is some localizer's answer, not odometry.
    found = [topic for topic in survey.of_type(ODOMETRY) if not survey.glimpse(topic).error]
    found = [topic for topic in found if survey.glimpse(topic).frame != settings.global_frame_id]
    found = [topic for topic in found if survey.glimpse(topic).frame == settings.odom_frame_id] or found
    found = [topic for topic in found if topic.name.rpartition("/")[2] == "odom"] or found
    if len(found) > 1:
        if survey.linked(settings.odom_frame_id, settings.base_frame_id):
            return None
        raise InputError(f"there is odometry on {_names(found)}; choose one with odom_topic in --config")
    return found[0] if found else None


def _imu(survey: Survey, settings: Settings, base: str) -> str:
    """Of several, the first that TF places on the vehicle."""
    if settings.imu_topic:
        return _named(survey, settings.imu_topic, IMU).name
    found = [topic for topic in survey.of_type(IMU) if survey.linked(survey.glimpse(topic).frame, base)]
    return found[0].name if found else ""


def _base(survey: Survey, settings: Settings, sensor_frame: str, odometry: Topic | None) -> str:
    base, above = settings.base_frame_id, survey.ancestors(sensor_frame)
    if survey.linked(sensor_frame, base) or base != Settings().base_frame_id:
        return base
    driven = [survey.glimpse(odometry).child] if odometry else []
    if settings.odom_frame_id in above[1:]:
        driven.append(above[above.index(settings.odom_frame_id) - 1])
    if not driven and not survey.linked(settings.odom_frame_id, base):
        driven = ["base_footprint", sensor_frame]
    for frame in driven:
        if frame and survey.linked(sensor_frame, frame):
            _log.info("TF does not link %s to %s, so poses are those of %s", sensor_frame, base, frame)
            return frame
    return base


def choose(survey: Survey, settings: Settings) -> Settings:
    """The settings, with the bag's topics and base frame filled in."""
    named = [_named(survey, name, CLOUD) for name in settings.cloud_topics]
    named += [_named(survey, name, SCAN) for name in settings.scan_topics]
    found = named or _candidates(survey, settings)
    survey.read_tf(found[0].name)
    sensors = named or _one_per_sensor(survey, found, settings.base_frame_id)
    for topic in sensors:
        if survey.glimpse(topic).error:
            raise InputError(f"{topic.name} cannot be used: {survey.glimpse(topic).error}")
    odometry = _odometry(survey, settings)
    base = _base(survey, settings, survey.glimpse(sensors[0]).frame, odometry)
    return settings.updated(
        {
            "cloud_topics": [topic.name for topic in sensors if topic.type == CLOUD],
            "scan_topics": [topic.name for topic in sensors if topic.type == SCAN],
            "odom_topic": odometry.name if odometry else "",
            "imu_topic": _imu(survey, settings, base),
            "base_frame_id": base,
        }
    )
