"""The rhythm of one sensor's stamps: its period, its gaps, and its steps backward."""

from __future__ import annotations

import enum
from collections import deque

from registration_ros.localization.frames import JUMP_NS

_OUTAGE_NS = 5 * 10**9  # a longer gap is an outage or a step of the clock, not lost messages


class Order(enum.Enum):
    NEXT = enum.auto()
    STRAY = enum.auto()
    JUMPED = enum.auto()


class Cadence:
    def __init__(self) -> None:
        self.last_ns: int | None = None
        self.period_ns = 0
        self.missed = 0  # just before the last message
        self.excused = 0  # messages since the last one that came, but were of no use
        self._intervals: deque[int] = deque(maxlen=9)
        self._stray_ns: int | None = None

    def leaps(self, stamp_ns: int) -> bool:
        return self.last_ns is not None and stamp_ns - self.last_ns > max(JUMP_NS, 3 * self.period_ns)

    def add(self, stamp_ns: int, confirmed: bool) -> Order:
        """A stamp that is past, or far ahead and not `confirmed`, is a stray. If the next follows on, it was true."""
        order, last_ns, stray_ns, self.missed = Order.NEXT, self.last_ns, self._stray_ns, 0
        if last_ns is not None and stamp_ns <= last_ns:
            follows = stray_ns is not None and stray_ns < stamp_ns < last_ns - JUMP_NS // 2
            order = Order.JUMPED if follows else Order.STRAY
        elif last_ns is not None:
            follows = stray_ns is not None and last_ns < stray_ns < stamp_ns
            if self.leaps(stamp_ns) and not (confirmed or follows):
                order = Order.STRAY
            else:
                self._measure(stamp_ns - last_ns)
        if order is Order.STRAY:
            self._stray_ns, self.excused = stamp_ns, self.excused + 1
        else:
            self.last_ns, self._stray_ns, self.excused = stamp_ns, None, 0
        return order

    def _measure(self, interval_ns: int) -> None:
        if len(self._intervals) > 2 and interval_ns < _OUTAGE_NS:
            self.missed = max(0, int(interval_ns / self.period_ns + 0.3) - 1 - self.excused)
        self._intervals.append(interval_ns)
        self.period_ns = sorted(self._intervals)[(len(self._intervals) - 1) // 2]
