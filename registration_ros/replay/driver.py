"""Moves a bag's messages into a localizer, as the node would."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io.bag import Bag
from registration_ros.io.decode import imu_from_bytes, odometry_from_bytes, restamped, stamp_from_bytes, tf_from_bytes
from registration_ros.io.read_ahead import read_ahead
from registration_ros.localization.estimate import Estimate
from registration_ros.replay.survey import SENSOR_DECODERS, Survey
from registration_ros.replay.topics import choose

if TYPE_CHECKING:
    from registration_ros.localization.localizer import Localizer

_log = logging.getLogger("registration_ros")


class Replay:
    """A stretch of a bag. Build the localizer from `settings`, which has the topics and the base frame as chosen."""

    def __init__(self, bag: Bag, settings: Settings, start: float = 0.0, duration: float | None = None) -> None:
        length, duration = (bag.end_ns - bag.start_ns) / 1e9, math.inf if duration is None else duration
        if not 0 <= start <= length:
            raise InputError(f"--start is {start:g}; give seconds from the bag's start, between 0 and {length:.1f}")
        if not duration > 0:
            raise InputError(f"--duration is {duration:g}; give a number of seconds above 0")
        self.bag = bag
        self.start_ns = bag.start_ns + round(start * 1e9)
        self.stop_ns = self.start_ns + round(min(duration, length + 1) * 1e9)
        self.survey = Survey(bag, self.start_ns)
        self.settings = choose(self.survey, settings)
        self.sensors = [bag.topics[name] for name in self.settings.cloud_topics + self.settings.scan_topics]
        share = min(duration, length - start) / length if length else 1.0
        self.scans = round(share * max(topic.count for topic in self.sensors))  # as expected
        self.faults: dict[str, str] = {}  # each that has shown so far, with its first message
        self._decoding = 0.0  # seconds since the last estimate, which may join several sensors' clouds

    @property
    def upright(self) -> bool:
        """False where poses are those of a bare sensor, whose z need not point up."""
        return bool(self.settings.scan_topics or self.settings.odom_topic or self.survey.parents())

    def _fault(self, name: str, message: str) -> None:
        if name not in self.faults:
            self.faults[name] = message
            _log.warning("%s: %s", name, message)

    def run(self, localizer: Localizer) -> Iterator[tuple[Estimate, float]]:
        """Each scan's estimate, with the milliseconds from its serialized message to its pose."""
        for count, estimate in enumerate(self._estimates(localizer)):
            if estimate.T_map_base is None or count % 10 == 0:
                for fault in localizer.status.faults:
                    self._fault(*fault)
            decoding, self._decoding = self._decoding, 0.0
            yield estimate, 1e3 * (estimate.seconds + decoding)

    def _estimates(self, localizer: Localizer) -> Iterator[Estimate]:
        settings, survey, topics = self.settings, self.survey, self.bag.topics
        # What hangs from the map was some other localizer's answer.
        recorded = settings.global_frame_id if settings.global_frame_id != settings.odom_frame_id else None
        for edge in survey.statics.values():
            if edge.parent != recorded:
                localizer.add_transform(edge, True)
        decoders = {topic.name: SENSOR_DECODERS[topic.type] for topic in self.sensors}
        names = [
            *decoders,
            *survey.tf_topics,
            *survey.static_topics,
            *filter(None, [settings.odom_topic, settings.imu_topic]),
        ]
        for time_ns, name, raw in read_ahead(self.bag.messages(names, self.start_ns, self.stop_ns)):
            ros1 = topics[name].ros1
            if name in decoders:
                began = time.perf_counter()
                try:
                    cloud = decoders[name](raw, localizer.points_wanted, ros1)
                except InputError as error:
                    self._decoding += time.perf_counter() - began
                    localizer.add_bad_cloud(stamp_from_bytes(raw, ros1) or time_ns, str(error), name)
                else:
                    cloud = restamped(cloud, time_ns) if settings.restamp else cloud
                    self._decoding += time.perf_counter() - began
                    localizer.add_cloud(cloud, name)
            else:
                try:
                    if name == settings.odom_topic:
                        localizer.add_odometry(odometry_from_bytes(raw, ros1))
                    elif name == settings.imu_topic:
                        localizer.add_imu(imu_from_bytes(raw, ros1))
                    else:
                        for edge in tf_from_bytes(raw, ros1):
                            if edge.parent != recorded:
                                localizer.add_transform(edge, name in survey.static_topics)
                except InputError as error:
                    self._fault("bad_imu" if name == settings.imu_topic else "bad_transform", f"on {name}, {error}")
                if not localizer.holding:
                    continue
            yield from localizer.poll()
        yield from localizer.flush()
