"""Subscriptions that follow their publishers' QoS, and say when nothing can arrive."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from registration_ros.errors import InputError
from registration_ros.ros.faults import Faults


def resolved(node: Node, topic: str) -> str:
    try:
        return str(node.resolve_topic_name(topic))
    except RuntimeError:
        raise InputError(f"{topic!r} is not a topic name; use letters, digits, _ and /") from None


def backlog(subscription: Any) -> list[bytes]:
    """Takes the messages that are waiting. The executor would hand them over one at a time, oldest first."""
    waiting: list[bytes] = []
    with subscription.handle:
        for _ in range(subscription.qos_profile.depth):
            taken = subscription.handle.take_message(subscription.msg_type, True)
            if taken is None:
                break
            waiting.append(taken[0])
    return waiting


class Following:
    """Reliable while every publisher is, since best effort can lose every large cloud; else best effort."""

    def __init__(
        self,
        node: Node,
        faults: Faults,
        kind: Any,
        topic: str,
        callback: Callable[[bytes], None],
        depth: int,
        reliability: str = "auto",
    ) -> None:
        self.name = resolved(node, topic)
        self._node, self._faults, self._depth = node, faults, depth
        self.type_name = f"{kind.__module__.split('.')[0]}/msg/{kind.__name__}"
        self._follows, self._reliable = reliability == "auto", reliability != "best_effort"
        self._subscribe = lambda: node.create_subscription(kind, topic, callback, self._qos(), raw=True)
        self.subscription: Any = self._subscribe()

    def watch(self) -> None:
        offers = []
        for publisher in self._node.get_publishers_info_by_topic(self.name):
            if publisher.topic_type == self.type_name:
                offers.append(publisher.qos_profile.reliability == ReliabilityPolicy.RELIABLE)
            else:
                self._faults.report("wrong_type", self._about_wrong_type(publisher.topic_type))
        if offers and self._follows and all(offers) != self._reliable:
            self._reliable = all(offers)
            self.close()
            self.subscription = self._subscribe()
            self._node.get_logger().info(f"{self.name} is now {'reliable' if self._reliable else 'best effort'}")
        elif self._reliable and not all(offers):
            message = f"{self.name} is published best effort, so nothing arrives; set sensor_reliability to auto"
            self._faults.report("qos_mismatch", message)

    def close(self) -> None:
        self._node.destroy_subscription(self.subscription)

    def _qos(self) -> QoSProfile:
        policy = ReliabilityPolicy.RELIABLE if self._reliable else ReliabilityPolicy.BEST_EFFORT
        return QoSProfile(depth=self._depth, reliability=policy)

    def _about_wrong_type(self, found: str) -> str:
        if found.endswith("/CustomMsg"):
            remedy = "set the Livox driver's xfer_format to 0, which sends PointCloud2"
        elif found.endswith(("/LaserScan", "/PointCloud2")):
            remedy = "name a LaserScan in scan_topics, and a PointCloud2 in cloud_topics"
        else:
            remedy = "point the node at another topic"
        return f"{self.name} carries {found}, not {self.type_name}; {remedy}"
