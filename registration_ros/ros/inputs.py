"""Sensor, odometry and TF messages, from their serialized bytes into the localizer."""

from __future__ import annotations

import collections
import functools
import time
from collections.abc import Callable

from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import Imu, LaserScan, PointCloud2
from tf2_msgs.msg import TFMessage

from registration_ros.config.configuration import Configuration
from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io import decode
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Cloud
from registration_ros.ros import runtime
from registration_ros.ros.correction import Correction
from registration_ros.ros.faults import Faults
from registration_ros.ros.recorder import Recorder
from registration_ros.ros.subscriptions import Following, backlog
from registration_ros.ros.tape import TF, TF_STATIC

_SCAN_QUEUE = 8
_OTHER_CLOCK_NS = 2 * 10**9
_TOGETHER_NS = 50_000_000  # sensors that share a topic send this close together, and that is no backlog


def topics_of(settings: Settings) -> tuple[tuple[str, ...], tuple[str, ...], str, str]:
    """Of clouds, 2D scans, odometry and the IMU."""
    clouds = settings.cloud_topics or (() if settings.scan_topics else ("points",))
    return clouds, settings.scan_topics, settings.odom_topic or "odom", settings.imu_topic or "imu"


class Inputs:
    """Calls `work` whenever the localizer may have something to do."""

    def __init__(
        self,
        node: Node,
        configuration: Configuration,
        localizer: Localizer,
        correction: Correction,
        faults: Faults,
        recorder: Recorder,
        work: Callable[[], None],
    ) -> None:
        self.configuration = configuration
        self.decoding_seconds = 0.0  # of the last scan
        self._node, self._localizer, self._correction, self._faults = node, localizer, correction, faults
        self._recorder, self._work = recorder, work
        self._overloads: collections.deque[float] = collections.deque(maxlen=3)
        self._static_rival = False
        self._tf = node.create_subscription(TFMessage, "/tf", self._on_tf, runtime.TF, raw=True)
        self._subscribe_to_static()
        clouds, scans, odometry, imu = topics_of(configuration.localizer)
        self._odometry = Following(node, faults, Odometry, odometry, self._on_odometry, 100)
        self._imu = Following(node, faults, Imu, imu, self._on_imu, 100)
        self._sensors: dict[str, Following] = {}
        for kind, read, topics in (
            (PointCloud2, decode.cloud_from_bytes, clouds),
            (LaserScan, decode.scan_from_bytes, scans),
        ):
            for topic in set(topics) - set(self._sensors):
                callback = functools.partial(self._on_scan, topic, read)
                reliability = configuration.node.sensor_reliability
                self._sensors[topic] = Following(node, faults, kind, topic, callback, _SCAN_QUEUE, reliability)
        self._followed = self._odometry, self._imu, *self._sensors.values()
        recorder.types = {following.name: following.type_name for following in self._followed}

    def watch(self) -> None:
        for following in self._followed:
            following.watch()
        if self._static_rival:  # it is sent once, so only asking again tells whether its publisher is still there
            self._node.destroy_subscription(self._tf_static)
            self._subscribe_to_static()

    def close(self) -> None:
        for following in self._followed:
            following.close()
        self._node.destroy_subscription(self._tf)
        self._node.destroy_subscription(self._tf_static)

    def _subscribe_to_static(self) -> None:
        self._static_rival = False
        self._tf_static = self._node.create_subscription(
            TFMessage, "/tf_static", lambda raw: self._on_tf(raw, static=True), runtime.TF_STATIC, raw=True
        )

    def _on_scan(self, topic: str, read: Callable[[bytes, int], Cloud], first: bytes) -> None:
        sensor = self._sensors[topic]
        waiting = [first, *backlog(sensor.subscription)]
        if len(waiting) > 1:  # the newest scan jumps the queue, so the odometry that it needs must too
            for raw in backlog(self._tf):
                self._on_tf(raw)
            for raw in backlog(self._odometry.subscription):
                self._on_odometry(raw)
            for raw in backlog(self._imu.subscription):
                self._on_imu(raw)
        stamps = [decode.stamp_from_bytes(raw) or 0 for raw in waiting]
        for raw, stamp_ns in zip(waiting, stamps, strict=True):
            if abs(stamps[-1] - stamp_ns) > _TOGETHER_NS:
                self._localizer.add_dropped_cloud(stamp_ns, sensor.name)
                self._note_overload()
                continue
            started = time.perf_counter()
            try:
                cloud = read(raw, self._localizer.points_wanted)
            except InputError as error:
                self._recorder.scan(sensor.name, raw, None)
                self._localizer.add_bad_cloud(stamp_ns, str(error), sensor.name)
                continue
            self._recorder.scan(sensor.name, raw, cloud)
            now_ns = self._node.get_clock().now().nanoseconds
            if self.configuration.localizer.restamp:
                cloud = decode.restamped(cloud, now_ns)
            elif now_ns and abs(stamp_ns - now_ns) > _OTHER_CLOCK_NS:
                self._faults.report(
                    "clock_offset",
                    f"{sensor.name} is stamped {(stamp_ns - now_ns) / 1e9:+.1f} s from this node's clock; synchronize "
                    "the sensor's clock or set restamp to true, and for a bag or a simulator set use_sim_time",
                )
            self.decoding_seconds = time.perf_counter() - started
            self._localizer.add_cloud(cloud, sensor.name)
        self._work()

    def _note_overload(self) -> None:
        self._overloads.append(time.monotonic())
        if len(self._overloads) == self._overloads.maxlen and self._overloads[-1] - self._overloads[0] < 2.0:
            message = "scans come faster than they are handled, so old ones are dropped; free CPU or lower max_points"
            self._faults.report("overload", message)

    def _on_imu(self, raw: bytes) -> None:
        self._recorder.message(self._imu.name, raw)
        try:
            self._localizer.add_imu(decode.imu_from_bytes(raw))
        except InputError as error:
            self._faults.report("bad_imu", str(error))
        if self._localizer.holding:
            self._work()

    def _on_odometry(self, raw: bytes) -> None:
        self._recorder.message(self._odometry.name, raw)
        try:
            self._localizer.add_odometry(decode.odometry_from_bytes(raw))
        except InputError as error:
            self._faults.report("bad_transform", str(error))
        if self._localizer.holding:
            self._work()

    def _on_tf(self, raw: bytes, static: bool = False) -> None:
        try:
            edges = decode.tf_from_bytes(raw)
        except InputError as error:
            self._faults.report("bad_transform", str(error))
            return
        used = False
        for edge in edges:
            if not self._correction.concerns(edge):
                used = True
                self._localizer.add_transform(edge, static)
            elif self._correction.is_rival(edge):
                self._static_rival |= static
                self._faults.report(
                    "second_publisher",
                    f"another node publishes {edge.parent} -> {edge.child} on {'/tf_static' if static else '/tf'}; "
                    "stop it (AMCL, a SLAM node, a static publisher), or set tf_broadcast to false here",
                )
        if used:
            self._recorder.message(TF_STATIC if static else TF, raw)
        if self._localizer.holding:
            self._work()
