"""The faults on show, timed by the wall clock, since they must also end while there are no scans and no localizer."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

from registration_ros.localization.estimate import Fault

LASTING, ONCE = 2.0, 10.0  # seconds to show a fault that is reported for as long as it lasts, and a single event
_SAME_SPELL = 10.0  # seconds within which a fault that returns is taken to be intermittent


class Faults:
    """Each ends by itself once it is no longer reported. One that comes back stays on through such gaps."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._reported: dict[str, tuple[Fault, float, float]] = {}  # with when it was reported, and for how long

    def report(self, name: str, message: str, seconds: float = LASTING) -> None:
        now = self._clock()
        if name in self._reported:
            _, then, shown = self._reported[name]
            if now - then < max(_SAME_SPELL, shown):
                seconds = max(seconds, min(max(shown, 1.5 * (now - then)), 1.5 * _SAME_SPELL))
        self._reported[name] = Fault(name, message), now, seconds

    def clear(self, name: str) -> None:
        self._reported.pop(name, None)

    def current(self, holding: Iterable[Fault] = ()) -> tuple[Fault, ...]:
        """`holding` are the localizer's, which are steadied like the node's own."""
        now = self._clock()
        for fault in holding:
            self.report(*fault, 0.0)
        return tuple(fault for fault, then, seconds in self._reported.values() if now <= then + seconds)
