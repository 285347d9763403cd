"""Serialized messages, published at the pace of their times, with /clock."""

from __future__ import annotations

import importlib
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile
from rosgraph_msgs.msg import Clock

from registration_ros.ros import runtime

_CLOCK_STEP_NS = 20_000_000


def message_class(type_name: str) -> Any:
    """None where it is not installed."""
    module, _, name = type_name.rpartition("/")
    try:
        return (
            getattr(importlib.import_module(module.replace("/", ".")), name, None) if module.endswith("/msg") else None
        )
    except ImportError:
        return None


class Player:
    """`types` gives each topic's type name. Publishers are reliable, which every subscriber can match."""

    def __init__(self, node: Node, types: Mapping[str, str]) -> None:
        self.publishers = {
            topic: node.create_publisher(message_class(kind), topic, _qos(topic)) for topic, kind in types.items()
        }
        self._clock = node.create_publisher(Clock, "/clock", 1)

    @property
    def heard(self) -> bool:
        """Whether every topic has a subscriber."""
        return all(publisher.get_subscription_count() for publisher in (self._clock, *self.publishers.values()))

    def play(self, messages: Iterable[tuple[int, str, bytes]], rate: float = 1.0) -> Iterator[int]:
        """Takes time, topic and bytes, and yields each time that it has put on /clock."""
        clock_ns, due = None, time.monotonic()
        for time_ns, topic, data in messages:
            while clock_ns is None or time_ns - clock_ns >= _CLOCK_STEP_NS:
                clock_ns = time_ns if clock_ns is None else clock_ns + _CLOCK_STEP_NS
                # After a stall the pace resumes, since a burst would look like overload to the subscribers.
                due = max(due + _CLOCK_STEP_NS / 1e9 / rate, time.monotonic() - _CLOCK_STEP_NS / 1e9 / rate)
                time.sleep(max(0.0, due - time.monotonic()))
                self._clock.publish(Clock(clock=runtime.time_message(clock_ns)))
                yield clock_ns
            time.sleep(max(0.0, due + (time_ns - clock_ns) / 1e9 / rate - time.monotonic()))
            self.publishers[topic].publish(data)


def is_static(topic: str) -> bool:
    return topic.endswith("tf_static")


def _qos(topic: str) -> QoSProfile:
    if is_static(topic):
        return runtime.TF_STATIC
    return runtime.TF if topic.endswith("tf") else QoSProfile(depth=10)
