"""The faults that only the node can see. The localizer names those that are in the data."""

from __future__ import annotations

import time

from registration_ros.localization.estimate import Fault

LASTING, ONCE = 2.0, 10.0  # seconds to show a fault that is reported for as long as it lasts, and a single event
_SAME_SPELL = 30.0  # seconds within which a fault that returns is taken to be intermittent


class Faults:
    """Each ends by itself once it is no longer reported. One that comes back stays on through such gaps."""

    def __init__(self) -> None:
        self._reported: dict[str, tuple[Fault, float, float]] = {}  # with when it was reported, and for how long

    def report(self, name: str, message: str, seconds: float = LASTING) -> None:
        now = time.monotonic()
        if name in self._reported:
            _, then, shown = self._reported[name]
            if now - then < _SAME_SPELL:
                seconds = max(seconds, min(shown, _SAME_SPELL), 1.5 * (now - then))
        self._reported[name] = Fault(name, message), now, seconds

    def clear(self, name: str) -> None:
        self._reported.pop(name, None)

    def current(self) -> tuple[Fault, ...]:
        now = time.monotonic()
        return tuple(fault for fault, then, seconds in self._reported.values() if now < then + seconds)
