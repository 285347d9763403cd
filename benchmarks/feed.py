"""A recording's scans as the peers are handed them: decoded, cropped, in the base frame and deskewed."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.io.bag import Bag
from registration_ros.io.decode import cloud_from_bytes, odometry_from_bytes, tf_from_bytes
from registration_ros.localization.frames import FrameHistory
from registration_ros.localization.messages import Cloud
from registration_ros.replay.driver import Replay

_NEAREST = 1.5  # nearer returns may be of the vehicle itself
_ROOM, _ROOM_SCALE = 5.0, 0.2  # a scene within this range gets finer voxels
_KNOTS = 7  # odometry poses across a sweep; odd, so that one is at its middle


class Scan(NamedTuple):
    stamp: float  # of the sweep's middle
    points: np.ndarray  # in the base frame at that instant
    T_odom_base: np.ndarray  # the identity where there is no odometry


class Feed:
    """Prepared once, and kept in `file`, since a long recording does not fit in memory."""

    def __init__(self, bag_path: Path, file: Path, every: int = 1) -> None:
        self._file, self._count, self.scale = file, 0, 0.0
        with Bag(bag_path) as bag, file.open("wb") as out:
            for cloud, T_base_sensor, T_odom_base in _placed(Replay(bag, Settings()), every):
                ranges = np.linalg.norm(cloud.points[:, :3], axis=1)
                self.scale = self.scale or (_ROOM_SCALE if np.percentile(ranges, 95) < _ROOM else 1.0)
                pickle.dump(_deskewed(cloud, ranges > _NEAREST * self.scale, T_base_sensor, T_odom_base), out)
                self._count += 1
        if not self._count:
            raise InputError(f"no cloud in {bag_path} can be placed on the vehicle; try `registration-ros inspect`")

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Scan]:
        with self._file.open("rb") as file:
            for _ in range(self._count):
                scan = pickle.load(file)
                yield scan._replace(points=scan.points.astype(float))


def _knots(cloud: Cloud) -> np.ndarray:
    return np.linspace(float(cloud.points[:, 3].min()), float(cloud.points[:, 3].max()), _KNOTS)


def _placed(replay: Replay, every: int) -> Iterator[tuple[Cloud, np.ndarray, np.ndarray]]:
    """The first sensor's clouds that odometry covers, each with its mounting and the odometry at its knots."""
    bag, survey, settings = replay.bag, replay.survey, replay.settings
    if not settings.cloud_topics:
        raise InputError(f"the peers need a PointCloud2 topic, and {bag.path} has none")
    sensor, base, odom = settings.cloud_topics[0], settings.base_frame_id, settings.odom_frame_id
    frames, wheels = FrameHistory(), FrameHistory()
    for edge in survey.statics.values():
        frames.add(edge, static=True)
    waiting: list[Cloud] = []
    count = 0
    for _, name, raw in bag.messages([sensor, *survey.tf_topics, *filter(None, [settings.odom_topic])]):
        ros1 = bag.topics[name].ros1
        if name == sensor:
            count += 1
            if count % every == 0 and len((cloud := cloud_from_bytes(raw, ros1=ros1)).points):
                waiting = [*waiting[-10:], cloud]
        elif name == settings.odom_topic:
            wheels.add(odometry_from_bytes(raw, ros1)._replace(parent=odom, child=base))
        else:
            for edge in tf_from_bytes(raw, ros1):
                frames.add(edge)
        history = frames if frames.connects(odom, base) else wheels
        while waiting:
            cloud, poses = waiting[0], np.array([np.eye(4)] * _KNOTS)
            if settings.odom_topic or history is frames:
                stamps = [cloud.stamp_ns + round(knot * 1e9) for knot in _knots(cloud)]
                if (history.newest(odom, base) or 0) < stamps[-1]:
                    break
                poses = history.lookup_each(odom, base, stamps)
            del waiting[0]
            mount = frames.lookup(base, cloud.frame, cloud.stamp_ns)
            if poses is not None and mount is not None:
                yield cloud, mount, poses


def _deskewed(cloud: Cloud, kept: np.ndarray, T_base_sensor: np.ndarray, T_odom_base: np.ndarray) -> Scan:
    knots, middle, rows = _knots(cloud), T_odom_base[_KNOTS // 2], cloud.points[kept]
    # Our decoder scatters the points; the peers are quicker with neighbours side by side, as a sensor sends them.
    rows = rows[np.argsort(np.arctan2(rows[:, 1], rows[:, 0]))].astype(float)
    points = se3.transform(T_base_sensor, rows[:, :3])
    if knots[-1] > knots[0]:
        moves = se3.invert(middle) @ T_odom_base
        entries = [[np.interp(rows[:, 3], knots, moves[:, i, j]) for j in range(4)] for i in range(3)]
        points = np.column_stack([a * points[:, 0] + b * points[:, 1] + c * points[:, 2] + d for a, b, c, d in entries])
    return Scan(cloud.stamp_ns / 1e9 + knots[_KNOTS // 2], points.astype(np.float32), middle)
