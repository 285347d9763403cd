"""What the readers of all bag files share."""

from __future__ import annotations

import heapq
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from registration_ros.io.wire import Raw

END = 2**63 - 1
LARGEST_RECORD = 2 << 30
CUT_SHORT = "was cut short, as by a power loss; reading what it holds"

Message = tuple[int, str, Raw]  # when it was recorded, its topic, its serialized bytes


class Topic(NamedTuple):
    name: str
    type: str  # as ROS 2 spells it
    count: int  # type: ignore[assignment]
    ros1: bool


class Storage(ABC):
    """One file of a bag. `report` is told of any damage."""

    def __init__(self, path: Path, report: Callable[[str], None]) -> None:
        self.path, self.report = path, report
        self.topics: list[Topic] = []
        self.start_ns, self.end_ns = END, 0

    @abstractmethod
    def messages(self, names: Collection[str], start_ns: int, stop_ns: int) -> Iterator[Message]:
        """Those of these topics from `start_ns` until before `stop_ns`, in time order."""

    def close(self) -> None:  # noqa: B027, since it is optional
        """Most readers hold their file only while they give messages, since a bag may have thousands."""

    def _add_topic(self, name: str, kind: str, count: int, ros1: bool) -> None:
        self.topics.append(Topic(name, kind.replace("/", "/msg/") if kind.count("/") == 1 else kind, count, ros1))

    def _cover(self, first_ns: int, last_ns: int) -> None:
        self.start_ns, self.end_ns = min(self.start_ns, first_ns), max(self.end_ns, last_ns)


def in_time_order(runs: Iterable[tuple[int, Iterator[Message]]]) -> Iterator[Message]:
    """Merges ordered runs, given in the order of their start times. None is begun before its time."""
    heap: list[tuple[int, int, Any, Iterator[Message]]] = [
        (start_ns, rank, None, run) for rank, (start_ns, run) in enumerate(runs)
    ]
    while heap:
        _, rank, message, run = heapq.heappop(heap)
        if message:
            yield message
        until = heap[0][0] if heap else END
        for message in run:
            if message[0] >= until:
                heapq.heappush(heap, (message[0], rank, message, run))
                break
            yield message
