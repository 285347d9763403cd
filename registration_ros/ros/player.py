"""Serialized messages, published at the pace of their times, with /clock."""

from __future__ import annotations

import importlib
import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rosgraph_msgs.msg import Clock

from registration_ros.errors import InputError
from registration_ros.io.bag import Bag
from registration_ros.ros import runtime

_CLOCK_STEP_NS = 20_000_000
_MATCH_SECONDS = 4.0  # discovery takes up to three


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


def _qos(topic: str) -> QoSProfile:
    return (
        runtime.TF_STATIC
        if topic.endswith("tf_static")
        else runtime.TF
        if topic.endswith("tf")
        else QoSProfile(depth=10)
    )


def play_bag(path: Path, rate: float, loop: bool) -> None:
    with Bag(path) as bag, runtime.plain_node("player") as node:
        types = {name: topic.type for name, topic in bag.topics.items() if message_class(topic.type)}
        if left_out := sorted(bag.topics.keys() - types.keys()):
            logging.getLogger("registration_ros").warning(f"types not installed, so not played: {' '.join(left_out)}")
        types.pop("/clock", None)
        if not types:
            raise InputError(f"{path} has no topic that can be played; install its message packages")
        player = Player(node, types)
        deadline = time.monotonic() + _MATCH_SECONDS
        while time.monotonic() < deadline and not any(p.get_subscription_count() for p in player.publishers.values()):
            time.sleep(0.05)
        time.sleep(0.5)  # for the same subscriber's other topics
        while True:
            for _ in player.play(_as_cdr(bag, types), rate):
                pass
            if not loop:
                break
        for publisher in player.publishers.values():
            publisher.wait_for_all_acked(Duration(seconds=1))


def _as_cdr(bag: Bag, types: Mapping[str, str]) -> Iterator[tuple[int, str, bytes]]:
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.LATEST)
    for time_ns, topic, raw in bag.messages(list(types)):
        try:
            data = bytes(store.ros1_to_cdr(raw, types[topic]) if bag.topics[topic].ros1 else raw)
        except Exception:  # damaged bytes can raise anything
            logging.getLogger("registration_ros").warning(f"skipped a message on {topic} that cannot be converted")
            continue
        yield time_ns, topic, data
