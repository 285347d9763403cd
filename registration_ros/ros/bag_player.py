"""A bag, published as a localizer needs it."""

from __future__ import annotations

import itertools
import logging
import statistics
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import TransformStamped
from rclpy.duration import Duration
from rclpy.exceptions import NameValidationException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.serialization import deserialize_message, serialize_message
from rclpy.validate_topic_name import validate_topic_name
from tf2_msgs.msg import TFMessage

from registration_ros.errors import InputError
from registration_ros.io.bag import Bag
from registration_ros.io.decode import stamp_from_bytes
from registration_ros.ros import runtime
from registration_ros.ros.player import Player, is_static, message_class

Message = tuple[int, str, bytes]  # time, topic and CDR

_TF, _OLD_TF = "tf2_msgs/msg/TFMessage", "tf/msg/tfMessage"
_MATCH_SECONDS = 4.0  # discovery takes up to three
_SETTLE_SECONDS = 0.5  # for a subscriber's other topics, and for its work on the last message
_STRAY_NS = 10**9  # a stamp that leaps by more than this is a glitch, which the clock must not follow
_log = logging.getLogger("registration_ros")


@dataclass(frozen=True)
class Playback:
    rate: float = 1.0
    loop: bool = False
    delay: float = 0.0
    topics: Mapping[str, str] = field(default_factory=dict)  # the name to publish each under; empty: all, as recorded
    without_frame: str = ""  # transforms with this parent are left out
    clock_from: str = ""  # /clock follows this topic's stamps, not the times of recording
    wait_for: str = ""  # the name of a localizer


def play_bag(path: Path, playback: Playback, ros_arguments: Sequence[str] = ()) -> None:
    with Bag(path) as bag, runtime.ros_context(ros_arguments) as context:
        names = _playable(bag, playback)
        node = Node("player", context=context, start_parameter_services=False)
        try:
            player = Player(node, {names[topic]: _type_of(bag, topic) for topic in names})
            if playback.wait_for:
                _wait_for_localizer(node, playback.wait_for)
            _wait_for_subscribers(node, player)
            time.sleep(playback.delay)
            while True:
                for _ in player.play(_messages(bag, names, playback), playback.rate):
                    pass
                if not playback.loop:
                    break
            for publisher in player.publishers.values():
                publisher.wait_for_all_acked(Duration(seconds=1))
            time.sleep(_SETTLE_SECONDS)
        finally:
            node.destroy_node()


def _type_of(bag: Bag, topic: str) -> str:
    return _TF if bag.topics[topic].type == _OLD_TF else bag.topics[topic].type


def _playable(bag: Bag, playback: Playback) -> dict[str, str]:
    """The name to publish each of the bag's topics under."""
    asked = playback.topics or {topic: topic for topic in bag.topics if topic.lstrip("/") != "clock"}
    for topic in filter(None, (*asked, playback.clock_from)):
        if topic not in bag.topics:
            raise InputError(f"there is no {topic} in {bag.path}; name one of {', '.join(sorted(bag.topics))}")
    names = {topic: name for topic, name in asked.items() if message_class(_type_of(bag, topic)) and _is_valid(name)}
    if left_out := sorted(asked.keys() - names.keys()):
        _log.warning("not played, since the type is not installed or ROS 2 refuses the name: %s", " ".join(left_out))
    if not names:
        raise InputError(f"{bag.path} has no topic that can be played; install its message packages")
    return names


def _is_valid(topic: str) -> bool:
    try:
        return bool(validate_topic_name(topic))
    except NameValidationException:
        return False


def _wait_for_localizer(node: Node, name: str) -> None:
    """Its status has the figures of a scan once it is active and has its map."""
    _log.info("waiting for %s to be ready", name)
    keys: set[str] = set()
    subscription = node.create_subscription(
        DiagnosticStatus, f"{name}/status", lambda status: keys.update(p.key for p in status.values), runtime.LATCHED
    )
    executor = SingleThreadedExecutor(context=node.context)
    executor.add_node(node)
    while "fitness" not in keys:
        executor.spin_once(0.2)
    executor.remove_node(node)
    node.destroy_subscription(subscription)


def _wait_for_subscribers(node: Node, player: Player) -> None:
    """Until someone listens, and everyone known to listen is connected."""
    deadline = time.monotonic() + _MATCH_SECONDS
    while time.monotonic() < deadline:
        counts = [
            (p.get_subscription_count(), node.count_subscribers(p.topic_name)) for p in player.publishers.values()
        ]
        if any(connected for connected, _ in counts) and all(connected >= known for connected, known in counts):
            break
        time.sleep(0.05)
    time.sleep(_SETTLE_SECONDS)


def _messages(bag: Bag, names: Mapping[str, str], playback: Playback) -> Iterator[Message]:
    """One pass. Each static transform is there from the start, however early or late it was recorded."""
    static = {topic for topic, name in names.items() if is_static(name) and _type_of(bag, topic) == _TF}
    mounts: dict[str, dict[str, TransformStamped]] = {names[topic]: {} for topic in static}
    for _, topic, data in _as_cdr(bag, static):
        for edge in _edges(data, playback.without_frame):
            mounts[names[topic]].setdefault(edge.child_frame_id, edge)
    recorded, started = _as_cdr(bag, names), False
    for time_ns, topic, data in _on_clock_of(bag, playback.clock_from, recorded) if playback.clock_from else recorded:
        name = names[topic]
        if topic in static:
            mounts[name] |= {edge.child_frame_id: edge for edge in _edges(data, playback.without_frame)}
            if started:
                yield time_ns, name, _tf_bytes(mounts[name].values())
            continue
        if not started:
            started = True
            yield from ((time_ns, latched, _tf_bytes(edges.values())) for latched, edges in mounts.items())
        if playback.without_frame and _type_of(bag, topic) == _TF and playback.without_frame.encode() in data:
            data = _tf_bytes(_edges(data, playback.without_frame))
        yield time_ns, name, data
    if not started:
        yield from ((bag.end_ns, latched, _tf_bytes(edges.values())) for latched, edges in mounts.items())


def _edges(data: bytes, without_frame: str) -> list[TransformStamped]:
    try:
        edges = deserialize_message(data, TFMessage).transforms
    except Exception:  # damaged bytes can raise anything
        _log.warning("skipped a damaged TF message")
        return []
    return [edge for edge in edges if edge.header.frame_id.lstrip("/") != without_frame]


def _tf_bytes(edges: Iterable[TransformStamped]) -> bytes:
    return bytes(serialize_message(TFMessage(transforms=list(edges))))


def _on_clock_of(bag: Bag, sensor: str, messages: Iterable[Message]) -> Iterator[Message]:
    """For a bag that was recorded by another clock than its stamps', as a simulator's often is."""
    early = itertools.islice(_as_cdr(bag, [sensor]), 5)
    lead_ns = statistics.median_low([(stamp_from_bytes(data) or 0) - time_ns for time_ns, _, data in early] or [0])
    last_ns = 0
    for time_ns, topic, data in messages:
        if topic == sensor and abs((seen_ns := (stamp_from_bytes(data) or 0) - time_ns) - lead_ns) < _STRAY_NS:
            lead_ns = seen_ns
        last_ns = max(last_ns, time_ns + lead_ns)
        yield last_ns, topic, data


def _as_cdr(bag: Bag, topics: Iterable[str]) -> Iterator[Message]:
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.LATEST) if any(topic.ros1 for topic in bag.topics.values()) else None
    for time_ns, topic, raw in bag.messages(list(topics)):
        try:
            data = bytes(store.ros1_to_cdr(raw, _type_of(bag, topic)) if store and bag.topics[topic].ros1 else raw)
        except Exception:  # damaged bytes can raise anything
            _log.warning("skipped a message on %s that cannot be converted", topic)
            continue
        yield time_ns, topic, data
