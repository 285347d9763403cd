"""The faults that only the node can see. The localizer names those that are in the data."""

from __future__ import annotations

import time

from registration_ros.localization.estimate import Fault

LASTING, ONCE = 2.0, 10.0  # seconds to show a fault that is reported for as long as it lasts, and a single event


class Faults:
    """Each ends by itself once it is no longer reported."""

    def __init__(self) -> None:
        self._reported: dict[str, tuple[Fault, float]] = {}

    def report(self, name: str, message: str, seconds: float = LASTING) -> None:
        self._reported[name] = Fault(name, message), time.monotonic() + seconds

    def clear(self, name: str) -> None:
        self._reported.pop(name, None)

    def current(self) -> tuple[Fault, ...]:
        now = time.monotonic()
        return tuple(fault for fault, until in self._reported.values() if now < until)
