"""The rhythm of one sensor's stamps: its period, its gaps, and its steps backward."""

from __future__ import annotations

import enum
from collections import deque

from registration_ros.localization.frames import JUMP_NS

_OUTAGE_NS = 5 * 10**9  # a longer gap is an outage or a step of the clock, not lost messages


class Order(enum.Enum):
    NEXT = enum.auto()
    LATE = enum.auto()
    JUMPED = enum.auto()


class Cadence:
    def __init__(self) -> None:
        self.last_ns: int | None = None
        self.period_ns = 0
        self.missed = 0  # just before the last message
        self.excused = 0  # messages since the last one that came, but unreadable
        self._intervals: deque[int] = deque(maxlen=9)
        self._late_ns: int | None = None

    def add(self, stamp_ns: int) -> Order:
        order, self.missed = Order.NEXT, 0
        if self.last_ns is not None and stamp_ns <= self.last_ns:
            # One message from the past is late. A second, following on from it, means that the clock was set back.
            follows = self._late_ns is not None and self._late_ns < stamp_ns < self.last_ns - JUMP_NS // 2
            if not follows:
                self._late_ns = stamp_ns
                return Order.LATE
            order = Order.JUMPED
        elif self.last_ns is not None:
            interval = stamp_ns - self.last_ns
            if len(self._intervals) > 2 and interval < _OUTAGE_NS:
                self.missed = max(0, int(interval / self.period_ns + 0.3) - 1 - self.excused)
            self._intervals.append(interval)
            self.period_ns = sorted(self._intervals)[(len(self._intervals) - 1) // 2]
        self.last_ns, self._late_ns, self.excused = stamp_ns, None, 0
        return order
